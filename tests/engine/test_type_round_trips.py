"""A column keeps its values and its type through pandas, Polars, DuckDB, Arrow and Spark."""

import math
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors

import palantir_models as pm
from cupola import CupolaError, score
from cupola.data import parquet
from cupola.spark.arrow import to_arrow
from random_tables import (
    ID,
    contents,
    random_table,
    random_types,
)
from transforms.api import (
    Input,
    Output,
    configure,
    incremental,
    transform,
    transform_df,
    transform_pandas,
)

ENGINES = {
    "pandas": lambda ctx, rows: rows.pandas(),
    "arrow": lambda ctx, rows: rows.arrow(),
    "polars": lambda ctx, rows: rows.polars(),
    "lazy": lambda ctx, rows: rows.polars(lazy=True),
    "duckdb": lambda ctx, rows: ctx.duckdb().conn.sql("FROM rows"),
}


def copies(*engines, source="/rows"):
    @transform.using(rows=Input(source), **{name: Output(f"/{name}") for name in engines})
    def copy(ctx, rows, **outputs):
        for name, output in outputs.items():
            output.write_table(ENGINES[name](ctx, rows))

    return copy


def assert_copied(workspace, *names):
    source = workspace.dataset("/rows")
    for name in names:
        copy = workspace.dataset(f"/{name}")
        assert copy.schema.types == source.schema.types, name
        assert contents(copy.arrow()) == contents(source.arrow()), name


def through_pandas(function, is_incremental=False):
    job = transform.using(rows=Input("/rows"), out=Output("/out"))(
        lambda rows, out: out.write_table(function(rows.pandas()))
    )
    return incremental()(job) if is_incremental else job


@pytest.mark.parametrize(("seed", "rows"), list(enumerate([0, 1, 2, 6, 6, 20])))
def test_an_identity_transform_changes_nothing(workspace, seed, rows):
    rng = random.Random(seed)
    kinds, job = random_types(rng), incremental()(copies(*ENGINES))
    for count in (rows, 3):
        workspace.append("/rows", random_table(rng, kinds, count))
        workspace.build(job)
        assert_copied(workspace, *ENGINES)


def test_spark_reads_what_the_others_write_and_they_read_what_it_writes(workspace):
    rng = random.Random(7)
    workspace.put("/first", random_table(rng, random_types(rng), 8))
    workspace.build(
        [
            transform_pandas(Output("/second"), rows=Input("/first"))(lambda rows: rows),
            transform_df(Output("/rows"), rows=Input("/second"))(lambda rows: rows),
            copies(*ENGINES),
        ]
    )
    assert_copied(workspace, "first", *ENGINES)


def test_vectors_intervals_and_an_empty_name_survive(workspace, spark_session):
    vectors = [Vectors.dense(1, 2), None, Vectors.sparse(2, [1], [3])]
    frame = spark_session.createDataFrame(list(enumerate(vectors)), ["n", "vector"])
    workspace.put("/rows", frame.selectExpr("n as ``", "vector", "array(1, 2) as never_null"))
    workspace.build(copies(*ENGINES))
    assert_copied(workspace, *ENGINES)
    assert [
        r.vector for r in workspace.dataset("/pandas").dataframe(spark_session).collect()
    ] == vectors

    workspace.put("/rows", frame.where("n = 1"))
    workspace.build(copies(*ENGINES))
    assert_copied(workspace, *ENGINES)

    workspace.put("/rows", spark_session.sql("select interval 36 hours as span"))
    workspace.build(copies("pandas", "arrow", "polars", "lazy"))
    assert_copied(workspace, "pandas", "arrow", "polars", "lazy")
    assert workspace.dataset("/lazy").dataframe(spark_session).first().span == timedelta(hours=36)


@pytest.mark.parametrize("value", ["parse_json('[1]')", "array(interval 14 months)"])
def test_a_type_of_spark_alone_is_refused_by_name(workspace, spark_session, value):
    workspace.put("/rows", spark_session.sql(f"select 1 as n, {value} as odd"))
    for engine in ENGINES:
        with pytest.raises(CupolaError, match=r"'odd' has type .*only Spark can read"):
            workspace.build(copies(engine))
    assert workspace.dataset("/rows").arrow_dataset().to_table().to_pylist() == [{"n": 1}]


def test_every_engine_reads_a_stored_legacy_calendar(workspace):
    @configure(["LEGACY_DATETIME_REBASE_MODE"])
    @transform_df(Output("/rows"))
    def old(ctx):
        return ctx.spark_session.sql("select date'0001-01-01' d, array(timestamp'1500-01-01') t")

    workspace.build([old, copies(*ENGINES)])
    assert (
        b"org.apache.spark.legacyDateTime"
        in pq.read_metadata(workspace.dataset("/rows").files[0]).metadata
    )
    assert workspace.dataset("/rows").arrow().to_pylist() == [
        {"d": date(1, 1, 1), "t": [datetime(1500, 1, 1, tzinfo=UTC)]}
    ]
    assert_copied(workspace, *ENGINES)


def test_a_column_that_the_code_changed_keeps_its_new_values_and_type(workspace):
    tags = pa.array([{"a": 1}, {"b": ID}, None], pa.map_(pa.string(), pa.int64()))
    columns = {
        "halved": [2, None, 8],
        "as_float": [1, 2, 3],
        "masked": [1, 2, 3],
        "zoned": [datetime(2024, 1, 1)] * 3,
        "day": [date(2024, 1, 1)] * 3,
        "money": pa.array([Decimal("1.10")] * 3, pa.decimal128(5, 2)),
        "point": pa.array([{"x": 1}] * 3, pa.struct({"x": pa.int8()})),
        "sizes": pa.array([[1]] * 3, pa.list_(pa.int8())),
        "tags": tags,
        "ratio": [math.nan, None, 0.0],
    }

    def change(rows):
        assert rows["tags"].tolist() == [{"a": 1}, {"b": ID}, None]
        return rows.assign(
            halved=rows["halved"] / 2,
            as_float=rows["as_float"].astype(float),
            masked=rows["masked"].where(rows["masked"] > 1),
            zoned=rows["zoned"].dt.tz_localize("Europe/Paris"),
            day=datetime(2024, 1, 1, 12),
            money=rows["money"] / 8,
            point=[{"x": 1.5, "y": "new"}] * 3,
            sizes=[[1000]] * 3,
            renamed=rows["tags"],
            record=[{"other": 1}] * 3,
            ratio=rows["ratio"] / rows["ratio"],
        ).drop(columns="tags")

    workspace.put("/rows", pa.table(columns))
    workspace.build(through_pandas(change))
    out = workspace.dataset("/out")
    first = out.arrow().to_pylist()[0]
    assert {name: (kind, first[name]) for name, kind in out.schema.types.items()} == {
        "halved": ("double", 1.0),
        "as_float": ("double", 1.0),
        "masked": ("double", None),
        "zoned": ("timestamp", datetime(2023, 12, 31, 23, tzinfo=UTC)),
        "day": ("timestamp", datetime(2024, 1, 1, 12, tzinfo=UTC)),
        "money": ("decimal(38,18)", Decimal("0.1375")),
        "point": ("struct<x: double, y: string>", {"x": 1.5, "y": "new"}),
        "sizes": ("array<long>", [1000]),
        "renamed": ("map<string, long>", [("a", 1)]),
        "record": ("struct<other: long>", {"other": 1}),
        "ratio": ("double", pytest.approx(math.nan, nan_ok=True)),
    }
    assert out.arrow()["ratio"].is_null().to_pylist() == [False, True, True]


@pytest.mark.parametrize("first", [[2, None], [None, None]])
def test_a_computed_float_does_not_take_its_type_from_the_first_day(workspace, first):
    def compute(rows):
        rows.loc[:, "in_place"] = rows["in_place"] * rows["rate"]
        return rows.assign(
            scaled=rows["scaled"] * rows["rate"],
            filled=rows["filled"].fillna(rows["filled"].mean()),
        ).rename(columns={"kept": "renamed"})

    job = through_pandas(compute, is_incremental=True)
    names = ["scaled", "filled", "in_place", "kept"]
    for quantities, rate in [(first, 1.0), ([3, None, 4], 0.5)]:
        columns = dict.fromkeys(names, pa.array(quantities, pa.int32()))
        workspace.append("/rows", pa.table(columns | {"rate": [rate] * len(quantities)}))
        workspace.build(job)
    out = workspace.dataset("/out")
    assert out.schema.types["renamed"] == "integer"
    assert out.arrow()[2:].drop_columns("rate").to_pydict() == {
        "scaled": [1.5, None, 2.0],
        "filled": [3.0, 3.5, 4.0],
        "in_place": [1.5, None, 2.0],
        "renamed": [3, None, 4],
    }


def test_selected_integer_columns_with_nulls_keep_their_type(workspace):
    workspace.put("/rows", pa.table({name: [1, None] for name in "abcde"} | {"f": [0.5, 1.0]}))
    workspace.build(through_pandas(lambda rows: rows[["e", "f", "a", "b"]]))
    types = workspace.dataset("/out").schema.types
    assert types == {"e": "long", "f": "double", "a": "long", "b": "long"}


def test_a_renamed_column_keeps_types_that_its_first_values_do_not_show(workspace):
    def rename(rows):
        return rows[["day"]].join(rows.drop(columns="day")[[True] * len(rows)]).add_suffix("2")

    job = through_pandas(rename, is_incremental=True)
    for number, day in [(None, None), (2.5, date(2024, 1, 1)), (math.nan, None)]:
        columns = {
            "day": pa.array([day], pa.date32()),
            "point": pa.array([{"x": number}], pa.struct({"x": pa.float64()})),
            "sizes": pa.array([[number]], pa.list_(pa.float64())),
        }
        workspace.append("/rows", pa.table(columns))
        workspace.build(job)
    out = workspace.dataset("/out").arrow().rename_columns(list(columns))
    assert contents(out) == contents(workspace.dataset("/rows").arrow())


@pytest.mark.parametrize("wrap", [lambda x: {"x": x}, lambda x: [x], lambda x: [{"x": [x]}]])
def test_a_nested_number_is_not_appended_as_text(workspace, wrap):
    job = through_pandas(lambda rows: pd.DataFrame({"new": [wrap(rows["x"].max() or None)]}), True)
    workspace.append("/rows", pa.table({"x": [0.0]}))
    workspace.build(job)
    workspace.append("/rows", pa.table({"x": [2.5]}))
    with pytest.raises(CupolaError, match=r"'new' is stored as .*string.* have it as .*double"):
        workspace.build(job)


def test_new_dicts_are_structs_and_times_among_dates_stay(workspace):
    day, moment = date(2024, 1, 1), datetime(2024, 1, 1, 5, 6)
    made = {"new": [{"a": 1}] * 2, "when": [day, moment], "nested": [[day, moment], None]}
    workspace.put("/rows", pa.table({"m": pa.array([{"a": 1}], pa.map_(pa.string(), pa.int64()))}))
    workspace.build(through_pandas(lambda rows: pd.DataFrame(made)))
    out = workspace.dataset("/out").arrow().to_pydict()
    times = [datetime(2024, 1, 1, tzinfo=UTC), moment.replace(tzinfo=UTC)]
    assert out == {"new": [{"a": 1}] * 2, "when": times, "nested": [times, None]}


def test_parquet_that_a_transform_wrote_keeps_its_index_and_mixed_numbers(workspace, tmp_path):
    @transform.using(out=Output("/out"))
    def write(out):
        (folder := tmp_path / "parts").mkdir()
        for start, amount in [(10, ID), (11, Decimal("1.25"))]:
            index = pd.RangeIndex(start, start + 1, name="id")
            pd.DataFrame({"amount": [amount]}, index).to_parquet(folder / f"{start}.parquet")
        out.write_table(folder)

    workspace.build(write)
    rows = workspace.dataset("/out").arrow().to_pydict()
    assert rows == {"amount": [ID, Decimal("1.25")], "id": [10, 11]}


def test_a_column_description_is_stored_without_its_password(workspace):
    @transform.using(out=Output("/out"))
    def write(out):
        text = "From postgresql://ann:" + "Zx9qL" * 2 + "@db/shop"
        out.write_table(pa.table({"n": [1]}), column_descriptions={"n": text})

    workspace.build(write)
    [version] = workspace.catalog.history("/out")
    stored = version.metadata.column_descriptions["n"]
    assert "@db/shop" in stored
    assert "Zx9qL" not in stored


def test_a_wide_table_is_not_opened_once_for_each_column(workspace, monkeypatch):
    opened, open_parquet = [], parquet.open_parquet
    monkeypatch.setattr(
        parquet, "open_parquet", lambda *args: opened.append(args) or open_parquet(*args)
    )
    workspace.put("/rows", pa.table({f"c{i}": [i, None] for i in range(200)}))
    workspace.build(copies("pandas"))
    assert 0 < len(opened) < 5
    assert_copied(workspace, "pandas")


def test_a_computed_decimal_has_room_for_later_days(workspace):
    job = through_pandas(lambda rows: rows.assign(price=rows["text"].map(Decimal)), True)
    for text in ("1.1", "2500.005"):
        workspace.append("/rows", pa.table({"text": [text]}))
        workspace.build(job)
    assert workspace.dataset("/out").pandas()["price"].tolist() == [
        Decimal("1.1"),
        Decimal("2500.005"),
    ]


def test_an_output_stored_with_a_narrow_decimal_goes_on_appending(workspace, spark_session):
    @incremental()
    @transform.using(rows=Input("/rows"), out=Output("/out"))
    def copy(ctx, rows, out):
        narrow = pa.schema({"price": pa.decimal128(3, 2)})
        out.write_table(rows.pandas() if ctx.is_incremental else rows.arrow().cast(narrow))

    prices = [Decimal("1.10"), Decimal("2.20"), Decimal("123456789012.00")]
    for price in prices:
        workspace.append("/rows", pa.table({"price": pa.array([price], pa.decimal128(18, 2))}))
        workspace.build(copy)
    assert_copied(workspace, "out")
    out = workspace.dataset("/out")
    frame = out.dataframe(spark_session)
    assert len(out.files) == 3
    assert to_arrow(frame.where("price < 999999999999").sort("price"), ["price"]) == out.arrow()
    workspace.build(copies("lazy", "duckdb", source="/out"))
    assert_copied(workspace, "lazy", "duckdb")


def test_previous_rows_take_pandas_dtypes_as_their_schema(workspace):
    @incremental()
    @transform.using(rows=Input("/rows"), out=Output("/out"))
    def total(rows, out):
        previous = out.pandas("previous", {"Value": "float64", "n": np.int32})
        assert previous.dtypes.tolist() == [np.float64, np.int32]
        out.set_mode("replace")
        out.write_pandas(pd.concat([previous, rows.pandas()]))

    for value in (1.5, 2.5):
        workspace.append("/rows", pa.table({"Value": [value], "n": pa.array([1], pa.int32())}))
        workspace.build(total)
    assert_copied(workspace, "out")


class Applies(pm.ModelAdapter):
    @pm.auto_serialize
    def __init__(self, function):
        self.function = function

    @classmethod
    def api(cls):
        return {"df_in": pm.Pandas()}, {"df_out": pm.Pandas()}

    def predict(self, df_in):
        return self.function(df_in)


def test_an_adapter_of_the_user_gets_and_returns_the_same_values(workspace, tmp_path):
    rng = random.Random(3)
    workspace.put("/rows", random_table(rng, random_types(rng), 12))
    rows = workspace.dataset("/rows")
    score(rows, Applies(lambda frame: frame.assign(price=Decimal("1.5"))), into=tmp_path / "out")
    scored = pq.read_table(tmp_path / "out")
    assert contents(scored.drop_columns("price")) == contents(rows.arrow())
    assert scored["price"].type == pa.decimal128(38, 18)
