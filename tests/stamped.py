"""A repository whose outputs all carry the stamp of the build that made them."""

import json
import sqlite3
from contextlib import closing

from cupola.data.storage import list_files

JOBS = """
    import palantir_models as pm
    import pandas as pd
    from palantir_models.serializers import JsonSerializer
    from palantir_models.transforms import ModelOutput
    from transforms.api import Input, IntegerParam, Output, transform

    class Stamp(pm.ModelAdapter):
        @pm.auto_serialize(stamp=JsonSerializer())
        def __init__(self, stamp):
            self.stamp = stamp

        @classmethod
        def api(cls):
            return {"df": pm.Pandas()}, {"out": pm.Pandas()}

        def predict(self, df):
            return df.assign(stamp=self.stamp)

    @DECORATOR(left=Output("/left"), right=Output("/right"), model=ModelOutput("/model"), stamp=IntegerParam(0))
    def make(ctx, left, right, model, stamp):
        rows = pd.DataFrame({"n": range(ROWS), "stamp": stamp.value})
        left.write_pandas(rows)
        model.publish(Stamp(stamp.value))
        WRITE

    @transform.using(rows=Input("/right"), out=Output("/copy"))
    def copy(rows, out):
        out.write_table(rows.arrow())
"""  # noqa: E501
ROWS = 200_000
ON_SPARK = (
    "right.write_dataframe(ctx.spark_session.createDataFrame(rows).repartition(4)"
    '.mapInPandas(lambda parts: parts, "n long, stamp long"))'
)


def write_repository(repo, on_spark=False):
    code = JOBS.replace("DECORATOR", "transform" if on_spark else "transform.using")
    code = code.replace("WRITE", ON_SPARK if on_spark else "right.write_pandas(rows)")
    repo.write("stamped_jobs.py", code.replace("ROWS", str(ROWS)))
    return repo


def stamp_of(workspace, version):
    """It reads all of the version, and fails unless that is whole."""
    if version.kind == "model":
        return workspace.model(version.alias, version.number).stamp
    rows = workspace.dataset(version.alias, version.number).arrow()
    assert len(rows) == len(rows["n"].unique()) == version.rows == ROWS
    [stamp] = rows["stamp"].unique().to_pylist()
    return stamp


def stamps(workspace):
    """That of the first job's outputs, which must agree, and that of the copy."""
    heads = workspace.catalog.heads(["/left", "/right", "/model", "/copy"])
    found = {alias: stamp_of(workspace, head.version) for alias, head in heads.items()}
    assert found.get("/left") == found.get("/right") == found.get("/model")
    return found.get("/left"), found.get("/copy")


def check_mlflow(workspace):
    """Each model version is there once, with one finished run and one logged model."""
    expected = sorted(version.folder for version in workspace.catalog.history("/model"))
    queries = [
        "SELECT value FROM model_version_tags WHERE key = 'cupola.id'",
        "SELECT value || iif(status = 'FINISHED', '', status) FROM runs "
        "LEFT JOIN tags USING (run_uuid) WHERE key = 'cupola.id' AND lifecycle_stage = 'active'",
        "SELECT tag_value FROM logged_models JOIN logged_model_tags USING (model_id) "
        "WHERE tag_key = 'cupola.id' AND lifecycle_stage = 'active'",
    ]
    with closing(sqlite3.connect(workspace.path / "mlflow/mlflow.db")) as database:
        for query in queries:
            assert sorted(row[0] for row in database.execute(query)) == expected


def check_gc_leaves_only_versions(repo):
    json.loads(repo.cupola("gc", "--json").stdout)
    workspace = repo.workspace
    named = {version.folder for version in workspace.catalog.history()}
    if workspace.catalog.storage.is_remote:
        stored = {file.path.split("/")[0] for file in list_files(workspace.catalog.storage.root)}
        assert list(workspace.path.glob("staging/*")) == []
    else:
        stored = {folder.name for folder in (workspace.path / "data").iterdir()}
    assert stored == named
