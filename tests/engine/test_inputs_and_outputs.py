"""Files, write options, aborts, parameters and lightweight transforms."""

import time
from datetime import date
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cupola import CupolaError
from cupola.data.dataset_view import DatasetView
from cupola.data.parquet import write_as_stored
from transforms.api import (
    BooleanParam,
    FloatParam,
    Input,
    IntegerParam,
    Markings,
    Output,
    Pipeline,
    StringParam,
    configure,
    lightweight,
    transform,
    transform_df,
    transform_polars,
)
from transforms.verbs.dataframes import sanitize_schema_for_parquet, union_many
from transforms.verbs.testing.datastores import InMemoryDatastore
from transforms.verbs.testing.TransformRunner import TransformRunner

ROWS = pd.DataFrame({"n": [3, 1, 2, 4], "kind": ["a", "a", "b", "b"]})


def test_files_are_listed_and_opened_on_the_driver_and_on_executors(workspace):
    workspace.put_files("/raw", {"a [1].csv": "n\n1\n", "b.csv": "n\n0\n", "_hidden": ""})
    workspace.put_files(
        "/raw", {"b.csv": "n\n2\n", "deep/c.csv": "n\n3\n", "é.txt": b"x"}, append=True
    )

    @transform(raw=Input("/raw"), out=Output("/out"), copies=Output("/copies"))
    def parse(ctx, raw, out, copies):
        files = raw.filesystem()

        def listed(**filters):
            return [file.path for file in files.ls(**filters)]

        assert listed(glob="*.csv") == ["a [1].csv", "b.csv"]
        assert listed(glob="**/*.csv") == ["a [1].csv", "b.csv", "deep/c.csv"]
        assert listed(regex="d|_", show_hidden=True) == ["_hidden", "deep/c.csv"]
        [status] = files.ls("é.txt")
        assert (status.size, status.modified) == (1, pytest.approx(time.time() * 1000, abs=6e5))
        by_spark = ctx.spark_session.read.csv(f"{files.hadoop_path}/*.csv", header=True)
        assert sorted(row.n for row in by_spark.collect()) == ["1", "2"]

        def read(status):
            with (
                raw.filesystem().open(status.path) as file,
                copies.filesystem().open(status.path, "w") as copy,
            ):
                copy.write(text := file.read())
            return (int(text.split()[1]),)

        out.write_dataframe(files.files("**/*.csv").rdd.map(read).toDF("n long"))
        for attempt, message in [
            (lambda: files.open("new", "w"), "read-only"),
            (lambda: files.open("../../catalog.db"), "not a file inside"),
            (lambda: copies.filesystem().open("a/../../x", "w"), "not a file inside"),
            (lambda: files.open("b.cvs"), "Did you mean 'b.csv'"),
        ]:
            with pytest.raises((CupolaError, FileNotFoundError), match=message):
                attempt()

    workspace.build(parse)
    assert sorted(workspace.dataset("/out").pandas()["n"]) == [1, 2, 3]
    assert list(dict(workspace.dataset("/copies").entries)) == ["a [1].csv", "b.csv", "deep/c.csv"]
    assert len(list((workspace.path / "data").iterdir())) == 4


def test_write_options(workspace):
    outputs = {
        name: Output(f"/{name}") for name in ("parts", "buckets", "csv", "json", "orc", "text")
    }

    @transform(rows=Input("/rows"), **outputs)
    def write(rows, parts, buckets, csv, text, **others):
        frame = rows.dataframe().checkpoint()
        described = {
            "column_descriptions": {"n": "A number", "gone": "?"},
            "column_typeclasses": {"n": [{"kind": "k", "name": "v"}]},
        }
        parts.write_dataframe(frame, ["kind"], options={"compression": "gzip"}, **described)
        buckets.write_dataframe(frame, bucket_cols=["kind"], bucket_count=1, sort_by=["n"])
        csv.write_dataframe(frame, output_format="csv", options={"header": "true", "sep": ";"})
        text.write_dataframe(frame.select("kind"), output_format="text")
        for kind, output in others.items():
            output.write_dataframe(frame, output_format=kind)

    @transform(parts=Input("/parts"), csv=Input("/csv"), out=Output("/out"))
    def read(parts, csv, out):
        assert (parts.column_descriptions, list(parts.column_typeclasses)) == (
            {"n": "A number"},
            ["n"],
        )
        assert parts.start_transaction_rid == parts.end_transaction_rid
        assert (parts.path, parts.rid[:24]) == ("/parts", "ri.foundry.main.dataset.")
        assert [file.path[:7] for file in parts.filesystem().ls("*/*.gz.parquet")] == [
            "kind=a/",
            "kind=b/",
        ]
        [file] = csv.filesystem().ls(show_hidden=True)
        assert csv.filesystem().open(file.path).readline() == "n;kind\n"
        out.write_dataframe(csv.dataframe())

    workspace.put("/rows", ROWS)
    workspace.build([write, read])
    assert workspace.dataset("/buckets").pandas()["n"].tolist() == [1, 2, 3, 4]
    assert workspace.dataset("/out").pandas().equals(ROWS)
    for kind, suffix in {"json": ".json", "orc": ".orc", "text": ".txt"}.items():
        assert any(path.endswith(suffix) for path, _ in workspace.dataset(f"/{kind}").entries)


def test_aborts_commit_nothing_and_leave_consumers_fresh(workspace):
    @transform.using(
        kept=Output("/kept"),
        log=Output("/log"),
        how=StringParam("none", allowed_values=["none", "output", "job"]),
    )
    def produce(ctx, kept, log, how):
        log.set_mode("append")
        for output in (kept, log):
            output.write_table(ROWS)
        if how.value == "job":
            ctx.abort_job()
        if how.value == "output":
            kept.abort()

    consume = transform_polars(Output("/out"), rows=Input("/kept"))(lambda rows: rows)
    workspace.build([produce, consume])
    for how in ("output", "job"):
        results = workspace.build([produce, consume], params={"how": how})
        assert [result.status for result in results] == ["built", "fresh"]
        assert (workspace.catalog.version("/kept").number, workspace.dataset("/log").rows) == (1, 8)


def test_parameters_are_typed_recorded_and_count_in_staleness(workspace):
    @transform_polars(
        Output("/out"),
        n=IntegerParam(1),
        x=FloatParam(0.5),
        on=BooleanParam(True),
        s=StringParam("a", allowed_values=["a"]),
    )
    def row(n, x, on, s):
        return pl.DataFrame({"n": [n.value], "x": x.value, "on": on.value})

    workspace.build(row)
    [result] = workspace.build(row, params={"on": "False"})
    assert result.reason == "the parameter on changed"
    assert workspace.dataset("/out").arrow().to_pylist() == [{"n": 1, "x": 0.5, "on": False}]
    assert workspace.catalog.job(result.versions["/out"].job_id).metadata.parameters["on"] is False
    for params, message in [
        ({"n": "1.5"}, "does not suit"),
        ({"s": "b"}, "not among"),
        ({"onn": 1}, "mean 'on'"),
    ]:
        with pytest.raises(CupolaError, match=message):
            workspace.build(row, params=params)


def test_a_lightweight_transform_reads_and_writes_every_kind_of_table(workspace):
    names = ["pandas", "arrow", "polars", "lazy", "duckdb", "path", "files"]
    workspace.put("/rows", ROWS[:2][["n"]])
    workspace.append("/rows", ROWS[2:])
    expected = workspace.dataset("/rows").arrow()

    @transform.using(
        rows=Input("/rows"), **{name: Output(f"/{name}") for name in names}
    ).with_resources(cpu_cores=4)
    def convert(ctx, rows, **outputs):
        outputs["pandas"].write_pandas(rows.dataframe())
        outputs["arrow"].write_table(rows.arrow(), column_descriptions={"n": "A number"})
        outputs["polars"].write_table(rows.polars())
        outputs["lazy"].write_table(rows.polars(lazy=True))
        outputs["duckdb"].write_table(ctx.duckdb({rows: "current"}).conn.sql("FROM rows"))
        pq.write_table(expected, outputs["path"].path_for_write_table)
        outputs["path"].write_table(outputs["path"].path_for_write_table)
        with outputs["files"].filesystem().open("own.parquet", "wb") as file:
            pq.write_table(expected, file)
        outputs["files"].put_metadata()
        assert len(list(Path(rows.path()).glob("*.parquet"))) == 2
        with pytest.raises(CupolaError, match="has no Spark"):
            _ = ctx.spark_session

    assert "resources are not applied" in workspace.build(convert)[0].notes[0]
    for name in names:
        assert workspace.dataset(f"/{name}").arrow().equals(expected), name


def writes_files(files, how):
    @transform.using(out=Output("/out"))
    def write(out):
        for path, columns in files.items():
            if how == "put_metadata":
                with out.filesystem().open(path, "wb") as file:
                    pq.write_table(pa.table(columns), file)
            else:
                (file := how / path).parent.mkdir(parents=True, exist_ok=True)
                pq.write_table(pa.table(columns), file)
        return out.put_metadata() if how == "put_metadata" else out.write_table(how)

    return write


@pytest.mark.parametrize("how", ["put_metadata", "folder"])
def test_written_files_give_all_their_columns_and_those_of_their_folders(workspace, tmp_path, how):
    how = tmp_path if how == "folder" else how
    files = {
        "_temporary/0.parquet": {"k": [0]},
        "day=2024-01-02/shop=007/n=1/a.parquet": {"k": pa.array([1], pa.int8()), "late": [None]},
        "day=2024-01-03/shop=a%2Fb/n=__HIVE_DEFAULT_PARTITION__/b.parquet": {
            "extra": ["x"],
            "k": [2**60 + 1],
            "late": [1.5],
        },
    }
    workspace.build(writes_files(files, how))
    assert workspace.dataset("/out").arrow().to_pydict() == {
        "k": [1, 2**60 + 1],
        "late": [None, 1.5],
        "extra": [None, "x"],
        "day": [date(2024, 1, 2), date(2024, 1, 3)],
        "shop": ["007", "a/b"],
        "n": [1, None],
    }
    for other, message in [(["text"], "does not match"), ([0.5], "values would change")]:
        with pytest.raises(CupolaError, match=message):
            workspace.build(writes_files(files | {"z.parquet": {"k": other}}, how), force=True)


def test_duckdb_spills_into_the_workspace_and_may_copy_to_the_output(workspace):
    @transform.using(rows=Input("/rows"), out=Output("/out"))
    def query(ctx, rows, out):
        connection = ctx.duckdb().conn
        [(spill,)] = connection.sql("SELECT current_setting('temp_directory')").fetchall()
        assert Path(spill).is_relative_to(workspace.path)
        connection.sql(f"COPY (FROM rows) TO '{out.path_for_object_store_write_table}'")
        out.put_metadata()

    workspace.put("/rows", ROWS)
    workspace.build(query)
    assert workspace.dataset("/out").pandas().equals(ROWS)


@pytest.mark.parametrize("repeats", [True, False])
def test_long_texts_are_written_and_read_in_batches_of_bounded_size(tmp_path, monkeypatch, repeats):
    monkeypatch.setattr("cupola.data.parquet.MAX_BYTES_PER_BATCH", limit := 1 << 18)
    texts = pa.table({"text": [f"{0 if repeats else i:01000}" for i in range(4000)]})
    write_as_stored(texts.to_reader(), ours := tmp_path / "ours.parquet")
    pq.write_table(texts, theirs := tmp_path / "theirs.parquet")
    assert pq.read_metadata(ours).num_row_groups >= texts.nbytes / limit
    for file in (ours, theirs):
        batches = list(DatasetView.of_files([file]).batches())
        assert max(batch.nbytes for batch in batches) <= 1.01 * limit
        assert pa.Table.from_batches(batches) == texts


def test_declarations_that_cannot_be_are_refused():
    plain = transform(out=Output("/out"))(lambda out: None)
    for attempt, error in [
        (lambda: lightweight(memory_mb=1, memory_gb=1), ValueError),
        (lambda: lightweight(container_image="x"), ValueError),
        (lambda: configure("NUM_EXECUTORS_2")(lightweight(plain)), TypeError),
    ]:
        with pytest.raises(error):
            attempt()
    on_spark = transform.spark.using(out=Output("/out")).with_config(profiles=["ARROW_ENABLED"])
    assert on_spark(lambda out: None).profiles == ("ARROW_ENABLED",)


def test_an_input_may_be_allowed_to_fail_and_markings_are_recorded(workspace):
    workspace.put("/flaky", ROWS)
    flaky = transform_polars(Output("/flaky"))(lambda: 1 / 0)
    rows = Input(
        "/flaky", failure_strategy="continue", stop_propagating=Markings(["m"], ["master"])
    )
    results = workspace.build(
        [flaky, transform_polars(Output("/out"), rows=rows)(lambda rows: rows)], check=False
    )
    assert [result.status for result in results] == ["failed", "built"]
    job = workspace.catalog.job(results[1].versions["/out"].job_id)
    assert job.metadata.markings[0]["marking_ids"] == ["m"]


def test_verbs_and_the_runner(spark_session):
    @transform_df(Output("/wide"), a=Input("/a"), b=Input("/b"))
    def wide(a, b):
        assert union_many(a, b, how="narrow").columns == ["n"]
        return union_many(a, b, how="wide")

    pipeline, store = Pipeline(), InMemoryDatastore()
    pipeline.add_transforms(
        wide,
        transform_df(Output("/clean"), rows=Input("/wide"))(
            lambda rows: sanitize_schema_for_parquet(rows)
        ),
    )
    store.store_dataframe("/a", spark_session.createDataFrame([(1, 2)], ["n", "x (y)"]))
    store.store_dataframe("/b", spark_session.createDataFrame([(3,)], ["n"]))
    built = TransformRunner(pipeline, datastore=store).build_dataset(spark_session, "/clean")
    assert built.orderBy("n").toPandas().fillna(0).to_dict("list") == {"n": [1, 3], "x__y_": [2, 0]}
