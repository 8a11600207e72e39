"""Types on their way in and out, and the commands that move files."""

import csv
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from deltalake import DeltaTable, convert_to_deltalake, write_deltalake
from pyspark.sql.pandas.types import to_arrow_schema

from cupola import BoosterModelAdapter, CupolaError
from cupola.data.schema import Schema
from cupola.fileio.write import write_file
from files_support import cupola_command, imported, saved  # noqa: F401
from support import run_python

# What Arrow has, and the value that is stored for it.
DISPUTED = {
    "u8": (pa.array([255], pa.uint8()), 255),
    "u16": (pa.array([65535], pa.uint16()), 65535),
    "u32": (pa.array([2**32 - 1], pa.uint32()), 2**32 - 1),
    "u64": (pa.array([2**64 - 1], pa.uint64()), Decimal(2**64 - 1)),
    "nanos": (pa.array([1_500], pa.timestamp("ns")), datetime(1970, 1, 1, microsecond=1)),
    "zoned": (pa.array([0], pa.timestamp("ms", "Asia/Tokyo")), datetime(1970, 1, 1, tzinfo=UTC)),
    "decimal": (pa.array([Decimal("9" * 38)], pa.decimal256(38, 0)), Decimal("9" * 38)),
    "nothing": (pa.nulls(1), None),
    "dictionary": (pa.array(["a"]).dictionary_encode(), "a"),
    "half": (pa.array(np.array([1.5], np.float16)), 1.5),
    "uuid": (pa.array([UUID(int=1).bytes], pa.uuid()), str(UUID(int=1))),
    "a time.of day": (pa.array([time(1, 2, 3)]), "01:02:03.000000"),
}


def test_spark_and_arrow_read_the_same_values(cupola, workspace, spark_session, tmp_path):
    given, expected = {}, {}
    for name, (values, stored) in DISPUTED.items():
        given[name], expected[name] = values, [stored]
        inner = pa.StructArray.from_arrays([values], ["v"])
        given[f"{name} list"] = pa.ListArray.from_arrays([0, 1], inner)
        given[f"{name} map"] = pa.MapArray.from_arrays([0, 1], ["k"], values)
        expected |= {f"{name} list": [[{"v": stored}]], f"{name} map": [[("k", stored)]]}
    pq.write_table(pa.table(given), "in.parquet")
    assert "Cut to microseconds" in cupola("import in.parquet /rows")
    view = workspace.dataset("/rows")
    assert view.arrow().to_pydict() == expected
    assert view.dataframe(spark_session).toArrow().to_pydict() == expected
    assert view.schema == Schema.from_spark(view.schema.to_spark())
    assert view.schema.to_arrow() == to_arrow_schema(view.schema.to_spark(), timezone="UTC")

    spark_session.sql("SELECT array(INTERVAL 1 DAY) AS span").write.parquet(f"{tmp_path}/spans")
    with pytest.raises(CupolaError, match=r"'span' .* is a Spark interval"):
        cupola("import spans /spans")


def test_int96_timestamps_do_not_overflow(tmp_path):
    rows = pa.table({"end": [datetime(9999, 12, 31, tzinfo=UTC)]})
    pq.write_table(rows, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert imported(tmp_path / "a.parquet").table == rows


@pytest.mark.parametrize(
    "values",
    [
        pa.array([1], pa.duration("s")),
        pa.array([[Decimal(1)]], pa.list_(pa.decimal256(39, 0))),
        pa.array([{"a": 1, "A": 2}]),
    ],
)
def test_what_spark_cannot_read_is_refused(cupola, workspace, values):
    pq.write_table(pa.table({"x": values}), "in.parquet")
    with pytest.raises(CupolaError, match=r"'x' has type .* which Spark cannot read"):
        cupola("import in.parquet /rows")
    assert not workspace.catalog.heads()


def test_appended_parquet_takes_the_stored_types_where_lossless(cupola, workspace):
    workspace.put("/rows", pa.table({"n": [1], "x": [0.5], "day": [date(2024, 1, 1)]}))
    nearly = {"n": [2.0], "x": pa.array([np.inf], pa.float32()), "day": [None]}
    pq.write_table(pa.table(nearly), "a.parquet")
    cupola("import a.parquet /rows --append")
    assert workspace.dataset("/rows").arrow()[1:].to_pylist() == [
        {"n": 2, "x": np.inf, "day": None}
    ]
    pq.write_table(pa.table(nearly | {"n": [2.5]}), "a.parquet")
    with pytest.raises(CupolaError, match=r"'n' is stored as long, but row 1 .* double '2.5'"):
        cupola("import a.parquet /rows --append")


def test_a_folder_is_appended_once(cupola, workspace, tmp_path):
    saved(tmp_path / "parts/a.csv", "Title\n\nn;x\n1;1,500\n")
    assert "Passed over lines 1-2" in cupola("import parts /rows --decimal comma --rename n=id")
    assert "already" in cupola("import parts /rows --append")
    assert workspace.dataset("/rows").arrow().to_pydict() == {"id": [1], "x": [1.5]}


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl", "delta"])
def test_an_export_imports_as_the_same_table(cupola, workspace, tmp_path, suffix):
    columns = {
        "id": [1234567890123456789, None],
        "huge": pa.array([Decimal("9" * 30), None], pa.decimal128(38, 0)),
        "zip.code": ["007", 'a,\t"b"\né'],
        "x": [0.1, -np.inf],
        "ok": [True, None],
        "day": [date(2024, 1, 2), None],
        "local": [datetime(2024, 1, 2, 3, 4, 5, 6), None],
        "at": [datetime(2024, 1, 2, tzinfo=UTC), None],
    }
    if suffix not in ("csv", "tsv"):
        columns["nested"] = [[{"n": 1}], []]
    workspace.put("/rows", pa.table(columns))
    cupola(f"export /rows [1]/out.{suffix}")
    types = None if suffix in ("parquet", "delta") else ["local=timestamp_ntz"]
    result = imported(tmp_path / f"[1]/out.{suffix}", type=types)
    assert result.table == workspace.dataset("/rows").arrow()


def test_an_existing_delta_table_gets_a_new_version(cupola, workspace, tmp_path):
    workspace.put("/rows", pa.table({"n": [1]}))
    cupola("export /rows out.delta")
    (tmp_path / "out.delta").rename("table")
    workspace.put("/rows", pa.table({"text": ["a"]}))
    cupola("export /rows table")
    assert DeltaTable("table").version() == 1
    assert imported(tmp_path / "table").values == {"text": ["a"]}


@pytest.mark.parametrize("name", ["old.csv", "old.jsonl", "new.delta"])
def test_a_failed_export_changes_nothing(tmp_path, name):
    def batches():
        yield pa.record_batch({"n": [1]})
        raise CupolaError("lost")

    before = {saved(tmp_path / old, "old"): "old" for old in ("old.csv", "old.jsonl")}
    rows = pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches())
    with pytest.raises(CupolaError, match="lost"):
        write_file(rows, tmp_path / name)
    assert {file: file.read_text() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_exported_text_is_not_a_formula(tmp_path, suffix):
    rows = pa.table({"=a": ["=1+1", " @x", "-5", "'-ve", "'tis"], "n": [-1e-9, -np.inf, 3, 4, 5]})
    file = tmp_path / f"out.{suffix}"
    assert write_file(rows.to_reader(), file) == 4
    cells = csv.reader(file.read_text().splitlines(), delimiter="," if suffix == "csv" else "\t")
    guarded = ["'=a", "'=1+1", "' @x", "-5", "''-ve", "'tis"]
    assert [row[0] for row in cells] == guarded
    assert imported(file).table == rows
    assert imported(file, keep_apostrophes=True).values["'=a"] == guarded[1:]
    write_file(rows.to_reader(), file, verbatim=True)
    assert imported(file).table == rows


@pytest.mark.parametrize("text", ["a\n'@ann\n@bo\n", '"a"\n"\'@ann"\n"@bo"\n', "a\n'@ann\nbo\n"])
def test_other_files_keep_their_apostrophes(tmp_path, text):
    assert imported(tmp_path / "a.csv", text).values["a"][0] == "'@ann"


def test_an_export_keeps_what_a_delta_table_declares(cupola, workspace):
    inner = pa.struct([pa.field("k", pa.int32(), False)])
    schema = pa.schema(
        [
            pa.field("n", pa.int32(), False, {"comment": "units"}),
            pa.field("s", pa.list_(inner)),
            pa.field("m", pa.map_(pa.string(), pa.int64())),
        ]
    )
    write_deltalake("t", pa.table({"n": [1], "s": [[{"k": 1}]], "m": [None]}, schema))
    DeltaTable("t").alter.add_constraint({"positive": "n > 0"})

    def declared():
        table = DeltaTable("t")
        return table.schema().to_json(), table.metadata().configuration, table.protocol()

    def export(flag="", **columns):
        rest = {"m": pa.array([[("a", 1)]], schema.field("m").type), "s": [[{"k": 2}]]}
        workspace.put("/rows", pa.table(rest | columns))
        cupola(f"export /rows t {flag}")

    before = declared()
    export(n=[5])
    for columns, message in [
        ({"n": [-1]}, "positive"),
        ({"n": pa.nulls(1, pa.int64())}, "non-nullable"),
        ({"n": [0.5]}, "^Column 'n' of t is integer, which cannot hold these double"),
        ({"n": [6], "more": [1]}, "'more'.*--overwrite-schema, which would drop its NOT NULL"),
    ]:
        with pytest.raises(CupolaError, match=message):
            export(**columns)
    assert declared() == before
    assert pa.table(DeltaTable("t").scan()).to_pylist() == [
        {"n": 5, "s": [{"k": 2}], "m": [("a", 1)]}
    ]
    export("--overwrite-schema", n=[6], more=[1])
    assert pa.table(DeltaTable("t").scan())["more"].to_pylist() == [1]


def test_an_export_does_not_raise_a_delta_tables_protocol(cupola, workspace):
    write_deltalake("t", pa.table({"at": [datetime(2020, 1, 1, tzinfo=UTC)]}))
    workspace.put("/rows", pa.table({"at": [datetime(2024, 1, 1)]}))
    cupola("export /rows t")
    workspace.put("/rows", pa.table({"other": [datetime(2024, 1, 1)]}))
    with pytest.raises(CupolaError, match="lock older readers out"):
        cupola("export /rows t")
    assert DeltaTable("t").protocol().min_reader_version == 1
    assert pa.table(DeltaTable("t").scan())["at"].to_pylist() == [datetime(2024, 1, 1, tzinfo=UTC)]


def test_sparks_legacy_calendar_gives_the_dates_that_spark_wrote(tmp_path, spark_session):
    query = "SELECT DATE'0001-01-01' day, array(TIMESTAMP'1500-01-01 10:00:00Z') at"
    modes = [f"spark.sql.parquet.{kind}RebaseModeInWrite" for kind in ("datetime", "int96")]
    try:
        for mode in modes:
            spark_session.conf.set(mode, "LEGACY")
        spark_session.sql(query).write.parquet(str(table := tmp_path / "t"))
    finally:
        for mode in modes:
            spark_session.conf.unset(mode)

    def read():
        [row] = imported(table).table.to_pylist()
        return row["day"], row["at"][0].replace(tzinfo=None)

    assert read() == (date(1, 1, 1), datetime(1500, 1, 1, 10))
    convert_to_deltalake(table)
    assert read() == (date(1, 1, 1), datetime(1500, 1, 1, 10))
    write_deltalake(table, pa.table(DeltaTable(table).scan()), mode="append")
    with pytest.raises(CupolaError, match=r"'day' .* only some are in Spark's legacy calendar"):
        read()


def test_score_resolves_a_rid_as_import_does(cupola, workspace, tmp_path):
    rids = {name: f"ri.foundry.main.dataset.{name}" for name in ("rows", "scores")}
    mappings = [{"rid": rid, "alias": f"/{name}", "path": f"/{name}"} for name, rid in rids.items()]
    saved(tmp_path / "transforms-shrinkwrap.yml", json.dumps({"mappings": mappings}))
    fitted = xgboost.XGBRegressor(n_estimators=1).fit([[0], [1]], [0, 1])
    workspace.put("/model", BoosterModelAdapter(fitted, ["x"]))
    workspace.put("/rows", pa.table({"x": [1.0]}))
    cupola(f"score /model {rids['rows']} {rids['scores']}")
    assert set(workspace.catalog.heads()) == {"/model", "/rows", "/scores"}


def test_a_scored_file_is_read_as_the_model_expects(cupola, workspace, tmp_path):
    fitted = xgboost.XGBRegressor(n_estimators=30).fit([[0, 1], [1, 1], [1, 2]] * 9, [0, 5, 9] * 9)
    workspace.put("/model", BoosterModelAdapter(fitted, ["code", "month"], {"code": ["7", "12"]}))
    saved(tmp_path / "in/a.csv", "id;code;month\n007;12;02\n008;7;01\n")
    cupola("score /model in out.jsonl --keep id")
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [(row["id"], round(row["prediction"])) for row in rows] == [("007", 9), ("008", 0)]

    saved(tmp_path / "bad.csv", "code,month\n7,1\n7,May\n")
    with pytest.raises(CupolaError, match=r"needs numbers in column 'month', but line 3 .* 'May'"):
        cupola("score /model bad.csv out.csv")
    for target, message in [("out.xlsx", "Cannot tell the format"), ("/model", "is a model")]:
        with pytest.raises(CupolaError, match=message):
            cupola(f"score /absent absent.csv {target}")


def test_commands_import_only_what_they_need(tmp_path):
    saved(tmp_path / "a.csv", "n,x,day,name\n1,NA,2024-01-01,a\n2,0.5,,b\n")
    code = """
        import sys
        from cupola.cli import app
        for line in ("ls", "import a.csv /rows"):
            app(line.split(), standalone_mode=False)
            print("loaded", *sorted({"pyarrow", "pandas", "duckdb", "pyspark"} & set(sys.modules)))
    """
    lines = run_python(code, tmp_path).splitlines()
    assert [line for line in lines if line.startswith("loaded")] == ["loaded", "loaded pyarrow"]
