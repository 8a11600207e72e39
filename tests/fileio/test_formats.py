"""JSON, Arrow files, workbooks, folders and Delta tables."""

import gzip
import json
import struct
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random
from uuid import uuid4

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import feather

from cupola import CupolaError
from cupola.data.schema import Schema
from cupola.fileio.formats.delta import DeltaSnapshot
from files_support import imported, saved


def test_json_lines_keep_their_values(tmp_path):
    result = imported(
        tmp_path / "a.jsonl",
        '\ufeff{"zip": "12", "id": 1234567890123456789, "mixed": 1234567890123456789, "late": 1.50,'
        ' "day": "2024-01-05", "in": {"n": [1, null], "ok": true}, "odd": [1.0]}\r\n\n'
        '{"id": 1, "mixed": 0.5, "late": "x", "in": null, "odd": "a", "new": [{"k": 2.5}]}\n',
    )
    assert result.values == {
        "zip": ["12", None],
        "id": [1234567890123456789, 1],
        "mixed": ["1234567890123456789", "0.5"],
        "late": ["1.50", "x"],
        "day": [date(2024, 1, 5), None],
        "in": [{"n": [1, None], "ok": True}, None],
        "odd": ["[1.0]", '"a"'],
        "new": [None, [{"k": 2.5}]],
    }
    assert "'late' stays text: line 3" in result.notes
    assert "'odd' has no one shape" in result.notes


@pytest.mark.parametrize("line", ['{"a": ', "[1]", '{"a": 1, "a": 2}'])
def test_a_bad_json_line_is_named(tmp_path, line):
    with pytest.raises(CupolaError, match="Line 2 of"):
        imported(tmp_path / "a.jsonl", '{"a": 1}\n' + line)


def test_json_of_any_shape_is_read_back(tmp_path):
    random = Random(0)

    def maker(depth):
        scalars = [
            lambda: random.randrange(-(2**63), 2**63),
            random.random,
            lambda: random.random() < 0.5,
            lambda: random.choice(["", "null", 'q"\\', "é\n", "1.50", "\u2028", "{"]),
        ]
        if (kind := random.randrange(6 if depth else 4)) == 4:
            item = maker(depth - 1)
            scalars.append(lambda: [item() for _ in range(random.randrange(3))])
        elif kind == 5:
            members = {key: maker(depth - 1) for key in ("a", "b.c", "*")}
            scalars.append(lambda: {key: make() for key, make in members.items()})
        make = scalars[min(kind, 4)]
        return lambda: None if random.random() < 0.1 else make()

    columns = {f"c{n}": maker(3) for n in range(40)}
    rows = [{name: make() for name, make in columns.items()} for _ in range(60)]
    lines = "\n".join(map(json.dumps, rows))
    assert imported(tmp_path / "a.jsonl", lines).table.to_pylist() == rows
    array = gzip.compress(json.dumps(rows, indent=1, ensure_ascii=False).encode("utf-16"))
    assert imported(tmp_path / "a[1].json.gz", array).table.to_pylist() == rows


def test_json_numbers_keep_their_digits_where_they_matter(tmp_path):
    file = saved(tmp_path / "a.json", '[{"v": 1.10, "price": 99999999999999.99}]')
    assert imported(file, text=["v"]).values["v"] == ["1.10"]
    stored = Schema.from_arrow(pa.schema({"price": pa.decimal128(18, 2)}))
    assert imported(file, appended_to=stored).values["price"] == [Decimal("99999999999999.99")]
    assert imported(file, '{"id": 1234567890123456789.0}').values["id"] == ["1234567890123456789.0"]


def test_json_objects_keyed_by_ids_are_maps(tmp_path):
    saved(tmp_path / "1.jsonl", '{"by": {"first": {"note": "x"}}}')
    saved(
        tmp_path / "2.jsonl", "".join(f'{{"by": {{"u{n}": {{"n": {n}}}}}}}\n' for n in range(300))
    )
    result = imported(tmp_path)
    assert result.values["by"][::300] == [
        [("first", {"note": "x", "n": None})],
        [("u299", {"note": None, "n": 299})],
    ]
    few = imported(tmp_path / "3.jsonl", '{"by": {"u": {"note": "y", "n": 1}}}', result.schema)
    assert few.values["by"] == [[("u", {"note": "y", "n": 1})]]


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.json", lambda: '[{"a": 1},', "does not end with ]"),
        ("a.json", lambda: '[{"a": 1} {"a": 2}]', r"Cannot read .*a\.json: Malformed"),
        ("a.json", lambda: '[{"a": 1}, 2]', "Item 2 of .* not a valid JSON object"),
        ("a.json", lambda: "[]", "is empty"),
        (
            "a.jsonl",
            lambda: '{"a": 1}\n\n{"a": [{"k": 1, "k": 2}]}',
            "Line 3 .* repeats the key 'k'",
        ),
        ("a.jsonl", lambda: '{"a":' * 400 + "1" + "}" * 400, "nested more than 32 deep"),
        ("a.jsonl", lambda: "".join(f'{{"u{n}": 1}}\n' for n in range(5000)), "5,000 different"),
        ("a.jsonl", lambda: '{"a": "' + "x" * (69 << 20), "a line of over 64 MB"),
        ("a.csv", lambda: "a,b\n1," + "x" * (65 << 20), "a line of over 64 MB"),
        ("a.arrow", lambda: "a,b\n", "Cannot read"),
    ],
)
def test_a_bad_or_oversized_file_is_refused(tmp_path, name, contents, message):
    with pytest.raises(CupolaError, match=message):
        imported(tmp_path / name, contents())


def test_arrow_files_and_streams(tmp_path):
    rows = pa.table({"n": [1, None], "s": pa.array(["a", "a"]).dictionary_encode(), "l": [[1], []]})
    rows = rows.append_column("view", pa.array(["x", None], pa.string_view()))
    feather.write_feather(rows, tmp_path / "a.feather", chunksize=1)
    with pa.ipc.new_stream(tmp_path / "a.arrow", rows.schema) as stream:
        stream.write(rows)
    saved(tmp_path / "a.arrows.gz", gzip.compress((tmp_path / "a.arrow").read_bytes()))
    for name in ("a.feather", "a.arrow", "a.arrows.gz"):
        assert imported(tmp_path / name).values == rows.to_pydict()
    assert len(imported(tmp_path).table) == 6


def test_a_sheet_with_a_stray_cell_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "n", 1
    book.create_sheet("Stray")["XFD1048576"] = "x"
    book.save(file := tmp_path / "a.xlsx")
    with pytest.raises(CupolaError, match=r"'Stray' .* reaches to XFD1048576"):
        imported(file)
    assert imported(file, sheet="Sheet").values == {"n": [1]}


def test_later_parquet_files_keep_their_columns_and_fields(tmp_path):
    pq.write_table(pa.table({"s": [{"a": 1}], "late": [None]}), tmp_path / "1.parquet")
    later = {"new": [2], "late": ["x"], "s": [{"b": "y", "a": 3}]}
    pq.write_table(pa.table(later), tmp_path / "2.parquet")
    assert imported(tmp_path).table.to_pylist() == [
        {"s": {"a": 1, "b": None}, "late": None, "new": None},
        {"s": {"a": 3, "b": "y"}, "late": "x", "new": 2},
    ]


def test_an_iceberg_tables_files_are_refused(tmp_path):
    saved(tmp_path / f"t/metadata/00001-{uuid4()}.metadata.json", "{}")
    saved(tmp_path / "t/data/day=1/part.parquet", "live and deleted rows")
    for folder in ("", "t", "t/data", "t/data/day=1"):
        with pytest.raises(CupolaError, match="is an Iceberg table"):
            imported(tmp_path / folder)


def test_a_workbook_is_typed_as_a_csv_file_is(tmp_path):
    book = openpyxl.Workbook()
    book.create_sheet("Empty")
    for row in [
        [],
        [None, "Report"],
        [None, "zip", "id", "native", "typed", "at", "ok", "broken", "long"],
        [None, "007", "1234567890123456789", 1.234, "2,5", datetime(2024, 1, 5, 8), True, 1, 1e18],
        [],
        [None, 12, 1, 2, 3, "31.12.2024", False, "#DIV/0!", 1],
    ]:
        book.active.append(row)
    book.save(file := tmp_path / "a.xlsx")
    result = imported(file)
    assert result.values == {
        "zip": ["007", "12"],
        "id": [1234567890123456789, 1],
        "native": [1.234, 2],
        "typed": [2.5, 3],
        "at": [datetime(2024, 1, 5, 8, tzinfo=UTC), datetime(2024, 12, 31, tzinfo=UTC)],
        "ok": [True, False],
        "broken": ["1", "#DIV/0!"],
        "long": [1e18, 1],
    }
    for note in ("lines 1-2", "'broken' stays text: line 6", "'long' has a number of over 15"):
        assert note in result.notes

    book.create_sheet("More")["C2"] = "n"
    book["More"]["C3"] = 5
    book.save(file)
    with pytest.raises(CupolaError, match=r"'Sheet', 'More'\. Choose one with --sheet"):
        imported(file)
    assert imported(file, sheet="More").values == {"n": [5]}
    with pytest.raises(CupolaError, match="Cannot read"):
        imported(file, "a,b\n")


def test_a_partitioned_folder_keeps_its_values(tmp_path):
    parts = {
        "year=2024/zip=007": {"n": pa.array([1], pa.int32())},
        "year=__HIVE_DEFAULT_PARTITION__/zip=a%2Fb": {"n": [2], "new": ["x"]},
    }
    for folder, columns in parts.items():
        saved(tmp_path / folder / ".part-0.parquet.crc", "x")
        pq.write_table(pa.table(columns), tmp_path / folder / "part-0.snappy.parquet")
    saved(tmp_path / "_SUCCESS", "")
    saved(tmp_path / "README.txt", "About")
    result = imported(tmp_path)
    assert result.values == {
        "n": [1, 2],
        "new": [None, "x"],
        "year": [2024, None],
        "zip": ["007", "a/b"],
    }
    assert "Passed over 'README.txt' in" in result.notes
    assert imported(tmp_path / "year=2024").values["year"] == [2024]

    pq.write_table(pa.table({"n": [3], "zip": ["8"]}), tmp_path / "year=2024/zip=007/b.parquet")
    with pytest.raises(CupolaError, match="differs from the folder's name, zip=007"):
        imported(tmp_path)
    pq.write_table(pa.table({"n": ["x"]}), tmp_path / "c.parquet")
    with pytest.raises(CupolaError, match="'n' has the types"):
        imported(tmp_path)


def test_the_csv_files_of_a_folder_are_typed_together(tmp_path):
    saved(tmp_path / "1.csv", "code,day\n12,01/02/2024\n")
    saved(tmp_path / "2.csv", "day;code\n31/01/2024;007\n")
    days = [date(2024, 2, 1), date(2024, 1, 31)]
    assert imported(tmp_path).values == {"code": ["12", "007"], "day": days}
    saved(tmp_path / "3.csv", "code,date\n1,\n")
    with pytest.raises(CupolaError, match=r"3\.csv has 'date', 'day'"):
        imported(tmp_path)
    assert len(imported(tmp_path, rename=["date=day"]).table) == 3
    saved(tmp_path / "4.jsonl", '{"code": 1}')
    with pytest.raises(CupolaError, match="several formats"):
        imported(tmp_path)


def test_only_a_delta_tables_live_rows_are_read(tmp_path):
    table = tmp_path / "my table"
    write_deltalake(
        table, pa.table({"n": [1, 2, 3], "zip": ["007", "007", "8"]}), partition_by="zip"
    )
    DeltaTable(table).delete("n = 2")
    rows = imported(table).table.sort_by("n")
    assert rows.to_pydict() == {"n": [1, 3], "zip": ["007", "8"]}
    for folder in (table / "zip=007", tmp_path):
        with pytest.raises(CupolaError, match=r"which files .* are live"):
            imported(folder)


def delta_table(folder, feature, stored_as="n", settings=None, column=None, **added):
    """One file of the numbers 0 to 3, under a log as Databricks writes it."""
    pq.write_table(pa.table({stored_as: range(4)}), file := folder / "part.parquet")
    fields = [{"name": "n", "type": "long", "nullable": True, "metadata": column or {}}]
    features = {"readerFeatures": [feature], "writerFeatures": [feature]}
    metadata = {
        "id": str(uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": [],
        "configuration": settings or {},
    }
    added |= {"path": file.name, "size": file.stat().st_size, "stats": '{"numRecords": 4}'}
    actions = {
        "protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features},
        "metaData": metadata,
        "add": {"partitionValues": {}, "modificationTime": 0, "dataChange": True, **added},
    }
    log = "\n".join(json.dumps({name: action}) for name, action in actions.items())
    saved(folder / "_delta_log" / f"{0:020}.json", log)
    return folder


def test_delta_deletion_vectors_are_honoured(tmp_path):
    # The format's magic number, then a roaring bitmap that holds row 2.
    bitmap = struct.pack("<iqiiiHHiH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 2)
    framed = struct.pack(">bi", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    vector = {
        "storageType": "p",
        "pathOrInlineDv": saved(tmp_path / "deleted.bin", framed).as_uri(),
        "offset": 1,
        "sizeInBytes": len(bitmap),
        "cardinality": 1,
    }
    table = delta_table(tmp_path, "deletionVectors", deletionVector=vector)
    assert imported(table).values == {"n": [0, 1, 3]}


def test_rows_added_to_a_column_mapped_table_are_read_alone(tmp_path):
    column = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1"}
    table = delta_table(
        tmp_path, "columnMapping", "col-1", {"delta.columnMapping.mode": "name"}, column
    )
    pq.write_table(pa.table({"col-1": [9]}), file := table / "more.parquet")
    add = {"path": file.name, "size": file.stat().st_size, "dataChange": True}
    add |= {"partitionValues": {}, "modificationTime": 0}
    saved(table / "_delta_log" / f"{1:020}.json", json.dumps({"add": add}))
    with DeltaSnapshot(table).added_since(0) as added:
        assert [chunk.columns[0].to_pylist() for chunk in added.source().chunks()] == [[9]]


def test_delta_column_mapping_is_honoured_and_unknown_features_are_refused(tmp_path):
    column = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1"}
    settings = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "1"}
    table = delta_table(tmp_path, "columnMapping", "col-1", settings, column)
    assert imported(table).values == {"n": [0, 1, 2, 3]}
    with pytest.raises(CupolaError, match=r"Cannot read the Delta table .*ofTheFuture"):
        imported(delta_table(tmp_path, "ofTheFuture"))
