"""Writes a workspace with each stored form in it: python tests/stored/make.py NEW.zip

Run it once when a format changes. The archives that exist are never made again.
"""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

JOBS = """
import palantir_models as pm
import pandas as pd
from cupola import score, train, tune
from palantir_models.serializers import DillSerializer, JsonSerializer, XGBoostSerializer
from palantir_models.transforms import ModelInput, ModelOutput
from transforms import expectations as E
from transforms.api import Check, Input, IntegerParam, Output, incremental, transform

MODELS = ["xgboost", "lightgbm", "own", "wrapping"]
SPACE = {"max_depth": [1, 2], "rounds": [3]}


class Own(pm.ModelAdapter):
    @pm.auto_serialize(booster=XGBoostSerializer(), scale=DillSerializer(), shift=JsonSerializer())
    def __init__(self, booster, scale, shift):
        self.booster, self.scale, self.shift = booster, scale, shift

    @classmethod
    def api(cls):
        return {"df": pm.Pandas()}, {"out": pm.Pandas()}

    def predict(self, df):
        value = self.booster.inplace_predict(df[["x"]].to_numpy())
        return pd.DataFrame({"prediction": value * self.scale["by"] + self.shift})


class Wrapping(pm.ModelAdapter):
    @pm.auto_serialize(inner=DillSerializer())
    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def api(cls):
        return {"df": pm.Pandas()}, {"out": pm.Pandas()}

    def predict(self, df):
        return self.inner.predict(df)[["prediction"]] * 2


@transform.using(rows=Input("/rows"), **{name: ModelOutput("/" + name) for name in MODELS})
def fit(rows, xgboost, lightgbm, own, wrapping):
    rows = rows.pandas()
    xgboost.publish(train(rows, "kind", exclude="id", rounds=3), promote=True)
    lightgbm.publish(train(rows, "x", exclude="id", rounds=3, learner="lightgbm"))
    own.publish(Own(train(rows, "id", features="x", rounds=3).booster, {"by": 2}, 1))
    wrapping.publish(Wrapping(train(rows, "x", exclude="id", rounds=3)))


def scorer(name):
    @transform.using(rows=Input("/rows"), model=ModelInput("/" + name), out=Output("/by/" + name))
    def predict(rows, model, out):
        score(rows, model, keep="id", into=out)

    return predict


SCORERS = [scorer(name) for name in MODELS]


@incremental()
@transform.using(rows=Input("/log"), out=Output("/copy"))
def copy(rows, out):
    out.write_table(rows.arrow())


CHECKS = [
    Check(E.primary_key("id"), "key"),
    Check(E.col("kind").is_in("a", "b", "c"), "kinds"),
    Check(E.col("group").rlike("^[uv]$"), "groups"),
    Check(E.col("x").null_percentage().lt(0.1), "filled"),
    Check(E.when(E.col("id").gt(5), E.col("x").lt(4)).otherwise(E.true()), "small", "WARN"),
]


@transform.using(rows=Input("/rows"), out=Output("/checked", checks=CHECKS), by=IntegerParam(2))
def checked(rows, out, by):
    with open("offset.txt") as file:
        offset = int(file.read())
    out.write_table(rows.pandas().assign(more=offset * by.value))


@transform.using(rows=Input("/rows"), model=ModelOutput("/tuned"))
def tuned(rows, model):
    model.publish(tune(rows.pandas(), "x", SPACE, exclude="id", storage="trials").adapter)
"""


def make(archive):
    def cupola(command):
        subprocess.run([sys.executable, "-m", "cupola", *command.split()], cwd=folder, check=True)

    def imported(text, arguments):
        (folder / "in.csv").write_text(text)
        cupola(f"import in.csv {arguments}")
        (folder / "in.csv").unlink()

    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "stored_jobs.py").write_text(JOBS)
        (folder / "offset.txt").write_text("5")
        lines = [
            f"{n},{n * 0.37 % 5:.2f},{'abc'[n % 3]},{'uv'[n % 3 > 0]},2024-01-{n % 28 + 1:02}"
            for n in range(120)
        ]
        imported("\n".join(["id,x,kind,group,day", *lines]), "/rows")
        imported("raw", "/raw --raw")
        imported("n\n1\n", "/log")
        imported("n,note\n2,two\n", "/log --append")
        imported("n\n9\n", "/log --branch trial")
        # MLflow's store is MLflow's to migrate, and the logs hold this machine's paths.
        os.environ["MLFLOW_TRACKING_URI"] = "none://"
        cupola("build")
        for litter in ("mlflow", "logs", "locks", "cache", "../__pycache__"):
            shutil.rmtree(folder / ".cupola" / litter, ignore_errors=True)
        with closing(sqlite3.connect(folder / ".cupola/catalog.db")) as catalog:
            catalog.execute("VACUUM")  # The pages of released leases hold this machine's name.
        shutil.make_archive(archive.removesuffix(".zip"), "zip", folder)


if __name__ == "__main__":
    make(sys.argv[1])
