"""What a transform can do with its inputs and outputs, wherever the data and Spark are.

Each scenario takes a harness and its session. As a script, it runs them through Spark Connect.
"""

import random
import sys
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark import TaskContext
from pyspark.errors import AnalysisException
from pyspark.ml.feature import StringIndexer
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

import palantir_models as pm
from cupola import CupolaError
from cupola.data import storage
from cupola.spark.writing import write_dataframe
from cupola.testing.harness import Harness
from palantir_models.serializers import SparkMLAutoSerializer
from palantir_models.transforms import ModelInput, ModelOutput
from random_tables import contents, random_table, random_types
from transforms.api import Input, Output, incremental, transform

PEOPLE = pa.table({"id": [1, 2, 3], "boss": [None, 1, 1], "a.b": ["x", "y", "z"]})


def rows_of(frame):
    return sorted(map(tuple, frame.collect()))


def values_and_types_survive(workspace, spark):
    rng = random.Random(1)
    kinds = random_types(rng)

    @incremental()
    @transform(rows=Input("/rows"), out=Output("/copy"))
    def copy(rows, out):
        out.write_dataframe(rows.dataframe())
        assert out.dataframe().count() == rows.dataframe("current").count()

    for count in (0, 20):
        workspace.append("/rows", random_table(rng, kinds, count))
        workspace.build(copy)
    source, copied = workspace.dataset("/rows"), workspace.dataset("/copy")
    assert copied.schema.types == source.schema.types
    assert contents(copied.arrow()) == contents(source.arrow())


def vectors_and_intervals_survive(workspace, spark):
    row = Vectors.sparse(3, [1], [2.0]), timedelta(hours=36)
    frame = spark.createDataFrame([row, (None, None)], ["v", "span"])
    workspace.put("/vectors", frame.withMetadata("v", {"note": "kept"}).coalesce(1))
    again = workspace.dataset("/vectors").dataframe(spark)
    assert again.schema["v"].metadata == {"note": "kept"}
    assert list(map(tuple, again.collect())) == [row, (None, None)]


def files_pass_through_tasks(workspace, spark):
    workspace.put_files("/raw", {"a [1].csv": "1", "b.csv": "0", "_hidden": ""})
    workspace.put_files("/raw", {"b.csv": "2", "deep/é %41.csv": "3"}, append=True)

    @transform(raw=Input("/raw"), out=Output("/parsed"), copies=Output("/copies"))
    def parse(raw, out, copies):
        def read(frames):
            for path in (path for frame in frames for path in frame["path"]):
                with raw.filesystem().open(path) as file, copies.filesystem().open(path, "w") as to:
                    to.write(text := file.read())
                yield pd.DataFrame({"n": [int(text)]})

        out.write_dataframe(raw.filesystem().files("**/*.csv").mapInPandas(read, "n long"))
        assert rows_of(out.dataframe()) == [(1,), (2,), (3,)]
        files = copies.filesystem()
        with files.open("b.csv", "a") as file:
            file.write("0")
        with pytest.raises(FileExistsError):
            files.open("b.csv", "x")
        with pytest.raises(FileNotFoundError, match=r"Did you mean 'b\.csv'"):
            files.open("b.cvs")
        assert [file.size for file in files.ls()] == [1, 2, 1]
        copies.write_pandas(pd.DataFrame({"n": [7]}))

    workspace.build(parse)
    copies = workspace.dataset("/copies")
    assert copies.pandas()["n"].tolist() == [7]
    texts = {path: copies.local_copy(at).read_text() for path, at in copies.entries[:-1]}
    assert texts == {"a [1].csv": "1", "b.csv": "20", "deep/é %41.csv": "3"}


def columns_of_any_read_fit_any_other(workspace, spark):
    workspace.put("/people", PEOPLE)

    @transform(x=Input("/people"), out=Output("/bosses"))
    def job(x, out):
        a, b = x.dataframe(), x.dataframe()
        assert rows_of(a.where(b.id > 2).select(x.id, b["`a.b`"])) == [(3, "z")]
        rank = F.row_number().over(Window.partitionBy(x.boss).orderBy(b.id.desc()))
        assert rows_of(a.select(b.id, rank)) == [(1, 1), (2, 2), (3, 1)]
        assert rows_of(x.where(x.boss > 0).groupBy(x.boss).agg(F.sum(a.id))) == [(1, 5)]
        assert a.drop(b.boss).columns == ["id", "a.b"]
        pairs = a.join(b.where(x.id < 3), a.boss == b.id)
        assert rows_of(pairs.select(a.id, b["`a.b`"])) == [(2, "x"), (3, "x")]
        with pytest.raises(CupolaError, match="'id' is ambiguous"):
            a.join(x, a.boss == x.id)
        hidden = b.select(b.id.alias("k"), "`a.b`").localCheckpoint()
        with pytest.raises((AnalysisException, CupolaError)):
            a.join(hidden, F.col("boss") == F.col("k")).select(x["`a.b`"]).collect()
        # Moved to `b`, the column would give no rows and no error.
        if hasattr(type(a.id), "outer"):
            with pytest.raises(AnalysisException):
                a.where(b.where(b.boss == a.id.outer()).exists()).collect()
        out.write_dataframe(a)

    workspace.build(job)


def written_by(frame, location, **layout):
    """The contents of the files of each folder, in order."""
    found = []
    for file in write_dataframe(frame, location, **layout):
        folder, _, name = storage.relative_to(file.location, location).rpartition("/")
        with storage.open_input(file.location) as stream:
            is_parquet = name.endswith(".parquet")
            held = pq.read_table(stream).to_pylist() if is_parquet else stream.read()
        found.append((folder, name.removeprefix(name.split(".")[0]).replace(".c000", ""), held))
    return found


def tasks_write_what_spark_writes(workspace, spark):
    frame = spark.sql("""
        SELECT id, id % 3 / 2 AS `x.y`, date'2024-01-02' AS day,
            timestamp'2024-01-02 03:04:05' AS at,
            element_at(array('a/b: 5%', '', null, 'é "q", ;', ' pad '), int(id % 5) + 1) AS kind
        FROM range(0, 40, 1, 2)""")
    by_id = {"sort_by": ["id"]}
    layouts = [
        {"partition_cols": ["kind", "at"], "options": {"compression": "gzip"}, **by_id},
        {"sort_by": ["x.y", "id"], "options": {"maxRecordsPerFile": 7}},
        {"file_format": "csv", "options": {"header": True, "sep": ";"}},
        {"file_format": "json", "partition_cols": ["day"], **by_id},
    ]
    cases = [(frame, layout) for layout in layouts]
    cases += [(frame.select("kind"), {"file_format": "text"}), (frame.where("id < 0"), {})]
    for number, (rows, layout) in enumerate(cases):
        in_bucket = workspace.catalog.storage.location(f"layout-{number}")
        on_disk = str(workspace.path / f"layout-{number}")
        ours, sparks = written_by(rows, in_bucket, **layout), written_by(rows, on_disk, **layout)
        if "kind" in layout.get("partition_cols", ()):  # Null and "" share a folder.
            ours, sparks = (
                [(*file[:2], sorted(file[2], key=str)) for file in files]
                for files in (ours, sparks)
            )
        assert ours == sparks, layout


def a_failed_attempt_doubles_no_row(workspace, spark):
    def fail_late(batches):
        yield from batches
        if not TaskContext.get().attemptNumber():
            raise RuntimeError("The first attempt fails")

    @transform(out=Output("/retried"))
    def job(out):
        out.filesystem().open("note.txt", "w").close()
        frame = spark.range(100_000, numPartitions=1).mapInArrow(fail_late, "id long")
        out.write_dataframe(frame, options={"maxRecordsPerFile": 25_000})

    workspace.build(job)
    view = workspace.dataset("/retried")
    assert view.arrow()["id"].to_pylist() == list(range(100_000))
    assert len(view.entries) == 5 < len(storage.list_files(view.files[0].rpartition("/")[0]))


def what_needs_a_connector_is_refused_by_name(workspace, spark):
    workspace.put_files("/notes", {"a.txt": "a"})

    @transform(raw=Input("/notes"), out=Output("/refused"))
    def job(raw, out):
        frame = spark.range(1)
        for attempt, named in [
            (lambda: raw.filesystem().hadoop_path, "hadoop_path of /notes"),
            (lambda: out.write_dataframe(frame, output_format="orc"), "the format 'orc'"),
            (lambda: out.write_dataframe(frame, options={"parquet.block.size": 9}), "block.size"),
            (lambda: out.write_dataframe(spark.sql("SELECT interval 1 year AS n")), "column 'n'"),
        ]:
            with pytest.raises(CupolaError, match=f"{named}.* no connector"):
                attempt()

    workspace.build(job)
    assert workspace.dataset("/refused").entries == ()


def a_file_left_open_fails_the_job(workspace, spark):
    @transform(out=Output("/unclosed"))
    def job(out):
        (file := out.filesystem().open("a.txt", "w")).write("a")
        return file

    with pytest.raises(CupolaError, match=r"a\.txt was never closed"):
        workspace.build(job)


class Indexing(pm.ModelAdapter):
    @pm.auto_serialize(stage=SparkMLAutoSerializer())
    def __init__(self, stage):
        self.stage = stage

    @classmethod
    def api(cls):
        return {"df_in": pm.Spark()}, {"df_out": pm.Spark()}

    def predict(self, df_in):
        return self.stage.transform(df_in)


def spark_ml_models_are_stored(workspace, spark):
    workspace.put("/words", pa.table({"word": ["b", "a", "b"]}))

    @transform(words=Input("/words"), model=ModelOutput("/indexer"))
    def fit(words, model):
        model.publish(Indexing(StringIndexer(inputCol="word", outputCol="n").fit(words)))

    @transform(words=Input("/words"), model=ModelInput("/indexer"), out=Output("/indexed"))
    def index(words, model, out):
        model.transform_write(words, out)

    workspace.build([fit, index])
    assert workspace.dataset("/indexed").pandas()["n"].tolist() == [0, 1, 0]


def spark_itself_opens_the_files(workspace, spark):
    workspace.put_files("/lines", {"a [1].csv": "1", "b.csv": "0"})
    workspace.put_files("/lines", {"b.csv": "2", "c %41.csv": "3"}, append=True)
    outputs = {name: Output(f"/{name}") for name in ("own", "orc", "spans")}

    @transform(raw=Input("/lines"), **outputs)
    def job(raw, own, orc, spans):
        frame = spark.read.csv(f"{raw.filesystem().hadoop_path}/*.csv", "n long").coalesce(1)
        assert rows_of(frame) == [(1,), (2,), (3,)]
        frame.write.json(f"{own.filesystem().hadoop_path}/json".replace("\\", ""))
        orc.write_dataframe(frame, output_format="orc")
        years = frame.selectExpr("n", "string(n) || ' %' AS k", "make_ym_interval(int(n)) AS span")
        spans.write_dataframe(years, partition_cols=["k"])

    workspace.build(job)
    for name, suffix in {"own": ".json", "orc": ".orc"}.items():
        assert any(path.endswith(suffix) for path, _ in workspace.dataset(f"/{name}").entries)
    spans = workspace.dataset("/spans")
    assert [path.split("/")[0] for path, _ in spans.entries] == [f"k={n} %25" for n in "123"]
    years = spans.dataframe(spark).selectExpr("extract(year FROM span)")
    assert rows_of(years) == [(1,), (2,), (3,)]


def a_connector_carries_spark_ml_models(workspace, spark):
    with patch("cupola.spark.executors.hosts_without", return_value=["far"]):
        spark_ml_models_are_stored(workspace, spark)
    assert workspace.dataset("/words").dataframe(spark).inputFiles()[0].startswith("s3a://")


if __name__ == "__main__":
    url, folder, bucket, *names = sys.argv[1:]
    session = SparkSession.builder.remote(url).getOrCreate()
    session.conf.set("spark.sql.session.timeZone", "UTC")
    session.conf.set("spark.sql.shuffle.partitions", 2)
    session.conf.set("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
    try:
        harness = Harness(Path(folder), lambda: session, Path(folder), storage=bucket)
        for name in names:
            globals()[name](harness, session)
    finally:
        session.stop()
