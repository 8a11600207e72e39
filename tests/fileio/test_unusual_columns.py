"""Rows and columns that a file holds in an unusual way are neither lost nor refused."""

import json
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from cupola import CupolaError
from files_support import cupola_command, imported  # noqa: F401


@pytest.mark.parametrize("name", ["in.parquet", "in.feather"])
@pytest.mark.parametrize("ids", [range(10, 13), range(9, 0, -3)])
def test_an_index_that_pandas_wrote_as_a_range_is_a_column(cupola, workspace, name, ids):
    frame = pd.DataFrame({"v": [1, 2, 3]}, pd.RangeIndex(ids, name="id"))
    (frame.to_parquet if "parquet" in name else lambda f: feather.write_feather(frame, f))(name)
    cupola(f"import {name} /rows")
    assert workspace.dataset("/rows").arrow().to_pydict() == {"v": [1, 2, 3], "id": list(ids)}


def test_a_range_that_describes_other_rows_is_no_column(cupola, workspace):
    frame = pd.DataFrame({"v": [1, 2, 3]}, pd.RangeIndex(3, name="id"))
    pq.write_table(pa.Table.from_pandas(frame)[1:], "in.parquet")
    cupola("import in.parquet /rows")
    assert workspace.dataset("/rows").arrow().to_pydict() == {"v": [2, 3]}


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
@pytest.mark.parametrize(
    "columns",
    [
        {"s": [None, "a", None, 'b"\n\n,\nc', None]},
        {"n": [1, None, None, 2]},
        {"n": [None, 1, None], "s": [None, None, "a"]},
    ],
)
def test_rows_of_nulls_survive_an_export(cupola, workspace, name, columns):
    workspace.put("/rows", pa.table(columns))
    cupola(f"export /rows {name}")
    cupola(f"import {name} /again")
    assert workspace.dataset("/again").arrow().to_pydict() == columns


def test_dates_that_python_lacks_are_shown_and_exported(cupola, workspace):
    rows = duckdb.sql(
        "select x::date d, x::timestamp t from (values ('infinity'), ('-infinity'),"
        " ('50000-01-02'), ('2024-01-02'), (null)) v(x)"
    )
    workspace.put("/rows", pa.table(rows))
    shown = json.loads(cupola("show /rows --json"))["first_rows"]
    assert shown["d"] == ["infinity", "-infinity", "50000-01-02", "2024-01-02", None]
    cupola("export /rows out.csv")
    again = duckdb.sql("from read_csv('out.csv', header=true, columns={d: date, t: timestamp})")
    assert pa.table(again) == pa.table(rows)
    with pytest.raises(CupolaError, match="'d' has a date outside the years 1 to 9999"):
        workspace.dataset("/rows").pandas()

    workspace.put("/nested", pa.table(duckdb.sql("select ['infinity'::date] as days")))
    assert "array<date>" in cupola("show /nested")


@pytest.mark.parametrize("kind", [pa.decimal128(3, 2), pa.decimal128(38, 30)])
def test_a_folder_may_mix_integers_and_decimals(cupola, workspace, kind):
    Path("parts").mkdir()
    pq.write_table(pa.table({"n": [12345]}), "parts/a.parquet")
    pq.write_table(pa.table({"n": pa.array([Decimal("1.25")], kind)}), "parts/b.parquet")
    cupola("import parts /rows")
    assert workspace.dataset("/rows").arrow()["n"].to_pylist() == [12345, Decimal("1.25")]


def test_a_folder_whose_numbers_fit_no_one_type_names_the_column(cupola):
    Path("parts").mkdir()
    pq.write_table(pa.table({"n": [2**60 + 1]}), "parts/a.parquet")
    pq.write_table(pa.table({"n": [0.5]}), "parts/b.parquet")
    with pytest.raises(CupolaError, match=r"'n' is int64 in .*a.parquet, .* do not fit double"):
        cupola("import parts /rows")


def test_spark_ml_attributes_are_imported_and_files_must_agree_on_them(tmp_path):
    def written(name, labels):
        metadata = {"ml_attr": {"type": "nominal", "vals": labels}}
        field = {"name": "code", "type": "double", "nullable": True, "metadata": metadata}
        footer = {"org.apache.spark.sql.parquet.row.metadata": json.dumps({"fields": [field]})}
        pq.write_table(pa.table({"code": [0.0, 1.0]}, metadata=footer), tmp_path / name)
        return metadata

    written("a.parquet", ["Bern", "Oslo"])
    metadata = written("b.parquet", ["Bern", "Oslo"])
    rows = imported(tmp_path, rename=["code=city"])
    assert rows.schema.to_spark()["city"].metadata == metadata
    assert rows.values == {"city": [0, 1, 0, 1]}

    written("c.parquet", ["Oslo", "Bern"])
    with pytest.raises(CupolaError, match=r"other slots or labels in .*c\.parquet"):
        imported(tmp_path)
