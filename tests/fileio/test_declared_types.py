"""Types that the user gives by flag or schema, and the type of an imported time."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cupola import CupolaError, Project
from cupola.data.schema import Schema
from files_support import imported, saved

ROWS = "n,zip,price,at\n007,01,1.5,2024-01-02 03:04:05\n"
TYPES = {"zip": "string", "n": "integer", "price": "decimal(5,2)", "at": "timestamp_ntz"}
FOUNDRY = {
    "fieldSchemaList": [
        {"type": "STRING", "name": "zip", "nullable": None, "arraySubtype": None},
        {"type": "INTEGER", "name": "n"},
        {"type": "DECIMAL", "name": "price", "precision": 5, "scale": 2},
        {"type": "TIMESTAMP_NTZ", "name": "at"},
    ]
}
SPARK = {"type": "struct", "fields": [{"name": n, "type": kind} for n, kind in TYPES.items()]}
DDL = "zip STRING NOT NULL, `n` INT COMMENT 'a, b',\r\n price DECIMAL(5, 2), at TIMESTAMP_NTZ\r\n"


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("a.schema.json", json.dumps(FOUNDRY)),
        ("a.schema.json", json.dumps({"schema": FOUNDRY}).encode("utf-16")),
        ("a.csv.schema.json", "\ufeff" + json.dumps(SPARK)),
        ("a.ddl", DDL),
        ("a.ddl", "struct<zip:string,n:int,price:decimal(5,2),at:timestamp_ntz>"),
    ],
)
def test_a_schema_beside_a_file_gives_types_and_order(tmp_path, name, schema):
    saved(tmp_path / name, schema)
    result = imported(tmp_path / "a.csv", ROWS)
    assert list(result.schema.types.items()) == list(TYPES.items())
    assert result.table.to_pylist() == [
        {"zip": "01", "n": 7, "price": Decimal("1.50"), "at": datetime(2024, 1, 2, 3, 4, 5)}
    ]
    assert name in result.notes


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("int", "1", "2147483648"),
        ("long", "1", "1.5"),
        ("long", "1", "0x10"),
        ("byte", "1", "many"),
        ("float", "1", "16777217"),
        ("double", "1", "1234567890123456789"),
        ("decimal(5,2)", "1", "1.005"),
        ("decimal(5,2)", "1", "1000"),
        ("boolean", "true", "2"),
        ("date", "2024-01-02", "2024-01-02 03:04"),
        ("date", "2024-01-02", "2024-02-30"),
        ("timestamp", "2024-01-02 03:04", "2024-01-02 03:04:05.0000001"),
        ("timestamp_ntz", "2024-01-02 03:04", "2024-01-02 03:04+01:00"),
        ("array<int>", "", "[1]"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_with_its_line(tmp_path, kind, good, bad):
    rows = f"k;v\n1;{good}\n2;{bad}\n"
    with pytest.raises(CupolaError, match=r"'v' is declared as .*, but line 3 of"):
        imported(tmp_path / "a.csv", rows, type=[f"v={kind}"], decimal="point")


def test_json_takes_nested_types_and_has_the_columns_that_are_always_null(tmp_path):
    rows = '{"m": {"a": 1}, "s": {"day": "2024-01-02"}, "l": [1.10], "id": 12}\n'
    schema = "id string, gone date, l array<decimal(4,2)>, m map<string,int>, s struct<day:date>"
    result = imported(tmp_path / "a.jsonl", rows, schema=schema)
    assert result.table.to_pylist() == [
        {
            "id": "12",
            "gone": None,
            "l": [Decimal("1.10")],
            "m": [("a", 1)],
            "s": {"day": date(2024, 1, 2)},
        }
    ]
    assert result.schema.types["gone"] == "date"


def test_a_struct_does_not_lose_a_field_that_the_schema_lacks(tmp_path):
    with pytest.raises(CupolaError, match="line 1"):
        imported(tmp_path / "a.jsonl", '{"s": {"a": 1, "b": 2}}', schema="s struct<a:int>")


def test_parquet_is_cast_only_without_loss(tmp_path):
    pq.write_table(pa.table({"n": [1, 300], "t": ["1", "2"]}), file := tmp_path / "a.parquet")
    result = imported(file, schema="n long, t int", type=["n=short"])
    assert result.schema.types == {"n": "short", "t": "integer"}
    with pytest.raises(CupolaError, match=r"row 2 of .* '300'"):
        imported(file, type=["n=byte"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": ["n"]}, "COLUMN=TYPE"),
        ({"type": ["n=integr"]}, "integer"),
        ({"type": ["zipp=int"]}, "'zipp', which .* lacks.*'zip'"),
        ({"type": ["n=int"], "text": ["n"]}, "Both --type and --text"),
        ({"schema": "missing.json"}, "no schema file"),
        ({"schema": "n int, other int"}, "'other', which .* lacks"),
        ({"schema": "n int, N int"}, "same name"),
        ({"schema": "n int, zip"}, "Cannot read the schema"),
        ({"schema": '{"columns": []}'}, "lacks the key 'fields'"),
    ],
)
def test_a_wrong_declaration_is_named(tmp_path, options, message):
    with pytest.raises(CupolaError, match=message):
        imported(tmp_path / "a.csv", ROWS, **options)


def test_python_takes_a_dict_of_types_and_a_path(tmp_path):
    schema, file = (
        saved(tmp_path / "other.json", json.dumps(SPARK)),
        saved(tmp_path / "a.csv", ROWS),
    )
    result = Project(tmp_path).import_file(file, "/a", schema=schema, type={"n": "short"})
    assert result.version.schema.types == TYPES | {"n": "short"}


def test_a_time_with_no_zone_is_utc_unless_it_joins_stored_times_that_have_none(tmp_path):
    at, file = datetime(2024, 1, 2, 3, 4, 5), saved(tmp_path / "a.csv", ROWS)
    assert imported(file).values["at"] == [at.replace(tzinfo=UTC)]
    stored = Schema.from_arrow(pa.schema({"at": pa.timestamp("us")}))
    assert imported(file, appended_to=stored).values["at"] == [at]
    mixed = imported(
        file, "at\n2024-01-02 03:04:05\n2024-01-02 04:04:05+01\n", type=["at=timestamp"]
    )
    assert mixed.values["at"] == [at.replace(tzinfo=UTC)] * 2


def test_sparks_parquet_keeps_both_kinds_of_timestamp(spark_session, tmp_path):
    frame = spark_session.sql(
        "SELECT array(named_struct('n', 1, 'at', t)) a, TIMESTAMP_NTZ'2024-01-02' local, t, "
        "map('k', t) m FROM VALUES (TIMESTAMP'2024-01-02') AS rows(t)"
    )
    before = spark_session.conf.get(setting := "spark.sql.parquet.outputTimestampType")
    spark_session.conf.set(setting, "INT96")
    try:
        frame.write.parquet(str(tmp_path / "rows"))
    finally:
        spark_session.conf.set(setting, before)
    assert imported(tmp_path / "rows").schema.types == Schema.from_spark(frame.schema).types


def test_a_hidden_folder_is_not_read_even_if_it_looks_like_a_partition(tmp_path):
    for folder in ("day=1", ".day=2", "_temporary"):
        saved(tmp_path / folder / "part.csv", "n\n1\n")
    assert imported(tmp_path).values == {"n": [1], "day": [1]}


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        ("-- Orders\nCREATE TABLE orders (n INT);", "it holds a CREATE statement"),
        ("Ask Ann about these.", "Cannot read the schema"),
        ("", "schema in"),
        (
            '{"fieldSchemaList": [{"name": "n", "type": "DECIMAL", "precision": null}]}',
            "in 'n', DECIMAL needs numbers for precision and scale",
        ),
    ],
)
def test_a_file_that_is_named_as_a_schema_and_is_none_gets_a_next_step(tmp_path, schema, problem):
    saved(tmp_path / "a.ddl", schema)
    with pytest.raises(CupolaError, match=f"(?s){problem}.*rename or move it"):
        Project(tmp_path).import_file(saved(tmp_path / "a.csv", "n\n1\n"), "/a")


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "s\nx\n"), ("a.json", '{"s": "x"}'), ("a.json", '{"s": {"b": 1}}')]
)
def test_only_csv_is_said_to_hold_no_struct(tmp_path, name, text):
    with pytest.raises(CupolaError, match="is declared as") as raised:
        Project(tmp_path).import_file(saved(tmp_path / name, text), "/a", schema="s struct<a:int>")
    assert ("CSV cannot hold" in str(raised.value)) == (name == "a.csv")
