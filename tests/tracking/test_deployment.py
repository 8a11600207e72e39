"""A registered or exported model, used through MLflow, gives its adapter's answer."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import venv
from datetime import date
from decimal import Decimal
from importlib.metadata import distributions
from pathlib import Path
from urllib.request import Request, urlopen
from zipfile import ZipFile

import mlflow
import numpy as np
import pandas as pd
import py4j
import pyspark
import pytest
from mlflow.pyfunc.scoring_server import invocations
from mlflow.store._unity_catalog.registry.rest_store import UcModelRegistryStore
from pandas.testing import assert_frame_equal
from pyspark.errors import PythonException
from sklearn.linear_model import LinearRegression

import palantir_models as pm
from cupola import CupolaError, Workspace, train
from cupola.tracking.export import export_model
from support import free_port, serving


def mixed_rows(count=400):
    random = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 60, count), unit="D")
    rows = pd.DataFrame(
        {
            "x": random.normal(size=count),
            "visits": pd.array(random.integers(0, 9, count), "Int64"),
            "member": pd.array(random.random(count) < 0.5, "boolean"),
            "price": [Decimal(int(cents)) / 100 for cents in random.integers(1, 999, count)],
            "zip": random.choice(["01234", "1234", "99501"], count),
            "shop": pd.Categorical(random.choice([101, 205, 7], count)),
            "day": days.date,
            "seen": pd.Timestamp("2024-01-01", tz="UTC")
            + pd.to_timedelta(random.integers(0, 24, count), unit="h"),
        }
    )
    signal = rows["x"] + rows["visits"] / 3 + rows["member"] * 2 + rows["price"].astype(float) / 3
    signal += (rows["zip"] == "1234") * 2 + (rows["shop"] == 205) * 2
    signal += days.dayofyear / 20 + rows["seen"].dt.hour / 6
    for position, name in enumerate(rows):
        rows.loc[rows.index % 11 == position + 1, name] = None
    return rows.assign(left=np.where(signal > signal.median(), "yes", "no"))


TRAINING = mixed_rows()
ROWS = TRAINING.drop(columns="left").head(22)
# Its server reads no CSV for an array, and in `inputs` and `instances` makes "None" of null text.
IS_OLD_MLFLOW = mlflow.__version__.startswith("3.0.")


@pytest.fixture(scope="module")
def booster():
    model = train(TRAINING, "left", features=list(ROWS), rounds=30, verbose=False)
    assert model.importance().min() > 0  # So that a column that is misread changes the answer.
    return model


@pytest.fixture(scope="module")
def exported(booster, tmp_path_factory):
    export_model(booster, folder := tmp_path_factory.mktemp("exported") / "model")
    return folder


def json_body(rows, form="dataframe_records", **more):
    orient = "split" if form == "dataframe_split" else "records"
    data = json.loads(rows.to_json(orient=orient, date_format="iso", double_precision=15))
    if form == "inputs":
        data = {name: [record[name] for record in data] for name in rows}
    return json.dumps({form: data, **more}), "application/json"


def csv_body(rows):
    return rows.to_csv(index=False), "text/csv"


def request(model, body, content_type):
    """What the scoring server does with a request."""
    reply = invocations(body, content_type, model, model.metadata.get_input_schema())
    return pd.DataFrame(json.loads(reply.response)["predictions"])


def assert_same(scored, expected):
    assert_frame_equal(scored, expected, check_dtype=False, atol=1e-6, rtol=0)


def types_in(schema):
    return {column["name"]: column["type"] for column in schema.to_dict()}


def requirements_of(folder):
    return [
        line.partition("==")[0] for line in (folder / "requirements.txt").read_text().split("\n")
    ]


def test_a_boosters_signature_is_typed_and_its_requirements_are_few(exported):
    signature = mlflow.models.Model.load(exported).signature
    text = ("zip", "day", "seen")
    assert types_in(signature.inputs) == {n: "string" if n in text else "double" for n in ROWS}
    assert types_in(signature.outputs) == {
        "prediction": "string",
        "probability_no": "double",
        "probability_yes": "double",
    }
    UcModelRegistryStore._validate_model_signature(None, str(exported))
    xgboosts = ["xgboost-cpu", "xgboost"] if any(distributions(name="xgboost-cpu")) else ["xgboost"]
    expected = ["mlflow", "numpy", "pandas", "pyarrow", *xgboosts]
    assert requirements_of(exported) == expected


def test_mlflow_takes_each_frame_that_the_adapter_takes(booster, exported):
    model, whole = mlflow.pyfunc.load_model(str(exported)), ROWS.dropna()
    frames = [
        TRAINING,
        ROWS.astype({"x": "float32", "visits": "Int32", "zip": "category"}),
        whole.astype({"x": "int64", "visits": "int32", "member": bool, "shop": "int64"}),
        ROWS.head(0),
        *(ROWS.assign(**dict.fromkeys(list(ROWS)[1:], null)) for null in (None, np.nan)),
    ]
    for rows in frames:
        assert_same(model.predict(rows), booster.predict(rows))
    with pytest.raises(CupolaError, match="'zip'"):
        model.predict(ROWS.drop(columns="zip"))


def test_json_and_csv_requests_are_read_as_the_rows_that_they_hold(booster, exported):
    model = mlflow.pyfunc.load_model(str(exported))
    forms = ["dataframe_records", "dataframe_split"]
    forms += [] if IS_OLD_MLFLOW else ["inputs", "instances"]
    # Each of the single rows has another column that is all null.
    for rows in [ROWS.assign(extra="e"), *(ROWS.iloc[[n]].reset_index() for n in range(9))]:
        for body in [csv_body(rows), *(json_body(rows, form) for form in forms)]:
            assert_same(request(model, *body), booster.predict(rows))
    spelled = ["2024-01-01T04:00:00-08:00", "2024-01-01 03:00", "2024-01-01T20:00:00.000Z"]
    seen = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta([12, 3, 20], unit="h")
    assert_same(
        request(model, *json_body(ROWS.head(3).assign(seen=spelled))),
        booster.predict(ROWS.head(3).assign(seen=seen)),
    )


def test_other_models_keep_mlflows_schema_enforcement(exported, tmp_path):
    mlflow.pyfunc.load_model(str(exported))
    shutil.copytree(exported, other := tmp_path / "other")
    metadata = mlflow.models.Model.load(other)
    metadata.flavors["python_function"]["loader_module"] = "cupola.tracking.pyfunc"
    metadata.save(other / "MLmodel")
    with pytest.raises(mlflow.MlflowException, match="Failed to enforce schema"):
        mlflow.pyfunc.load_model(str(other)).predict(ROWS)


def test_a_model_that_the_first_release_registered_still_loads(booster, tmp_path):
    booster.save_to(tmp_path / "stored")
    mlflow.pyfunc.save_model(
        tmp_path / "model",
        loader_module="cupola.tracking.pyfunc",
        data_path=str(tmp_path / "stored"),
        pip_requirements=[],
    )
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    assert_same(model.predict(TRAINING), booster.predict(TRAINING))


def test_a_model_of_a_vector_takes_lists(tmp_path):
    rows = pd.DataFrame({"features": [[n % 7, n % 3] for n in range(60)], "y": range(60)})
    adapter = train(rows, "y", rounds=3, verbose=False)
    export_model(adapter, tmp_path / "model")
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    assert types_in(model.metadata.get_input_schema()) == {"features": "array"}
    bodies = [json_body(rows), json_body(rows, "instances")]
    for body in bodies if IS_OLD_MLFLOW else [*bodies, csv_body(rows)]:
        assert_same(request(model, *body), adapter.predict(rows))
    fields = {
        "type": [0, 1],
        "size": [2, np.nan],
        "indices": [[0], None],
        "values": [[6.0], [1, 2.0]],
    }
    same = pd.DataFrame({"features": [[6, 0], [1, 2]]})
    assert_same(model.predict(pd.DataFrame(fields)), adapter.predict(same))  # As from spark_udf.
    sample, scores = (tmp_path / f"model/sample_{name}.json" for name in ("input", "predictions"))
    assert_same(model.predict(json.loads(sample.read_text())), pd.read_json(scores))


def test_categories_that_a_float_cannot_hold_keep_their_digits(tmp_path):
    codes = pd.array([2**60 + 1, 2**60 + 2, None] * 20, "Int64")
    rows = pd.DataFrame({"code": pd.Categorical(codes), "x": 1.0, "y": [1.5, 5.5, 9.5] * 20})
    adapter = train(rows, "y", features=["code", "x"], rounds=5, verbose=False)
    export_model(adapter, tmp_path / "model")
    model, expected = mlflow.pyfunc.load_model(str(tmp_path / "model")), adapter.predict(rows)
    assert expected["prediction"].nunique() == 3
    assert_same(model.predict(rows), expected)
    assert_same(request(model, *csv_body(rows.assign(code=codes))), expected)
    with pytest.raises(CupolaError, match="Pass them as text"):
        model.predict(rows.assign(code=codes.astype(float)))


def own_adapter():
    class Late(pm.ModelAdapter):
        @pm.auto_serialize
        def __init__(self, line):
            self.line = line

        @classmethod
        def api(cls):
            inputs = {
                "rows": pm.Pandas([("x", float), ("day", date), ("zip", str)]),
                "factor": pm.Parameter(float, 1),
                "since": pm.Parameter(date, date(2024, 1, 1)),
            }
            return inputs, {"out": pm.Pandas([("score", float), ("is_late", bool), ("zip", str)])}

        def predict(self, rows, factor, since):
            import tqdm  # noqa: F401 - a requirement that only this line shows

            score = self.line.predict(rows[["x"]].fillna(0).to_numpy()) * factor
            is_late = [isinstance(day, date) and day > since for day in rows["day"]]
            return rows[["zip", "visits"]].assign(score=score, is_late=is_late)

    return Late(LinearRegression().fit([[0], [1]], [1, 3]))


def test_a_users_adapter_has_a_signature_parameters_and_requirements(tmp_path):
    export_model(adapter := own_adapter(), tmp_path / "model")
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    signature = model.metadata.signature
    assert types_in(signature.inputs) == {"x": "double", "day": "string", "zip": "string"}
    assert types_in(signature.outputs) == {"score": "double", "is_late": "boolean", "zip": "string"}
    assert types_in(signature.params) == {"factor": "double", "since": "datetime"}
    UcModelRegistryStore._validate_model_signature(None, str(tmp_path / "model"))
    needed = {"cloudpickle", "dill", "mlflow", "numpy", "pandas", "pyarrow", "scikit-learn", "tqdm"}
    assert set(requirements_of(tmp_path / "model")) == needed

    rows = ROWS.dropna().reset_index(drop=True)
    expected = adapter.predict(rows, 10, date(2024, 2, 1))
    assert expected["is_late"].nunique() == 2
    body = json_body(rows, params={"factor": 10, "since": "2024-02-01"})
    assert_same(request(model, *body), expected)
    assert_same(request(model, *csv_body(rows)), adapter.transform(rows).out)


def echo(inputs, outputs):
    class Echo(pm.ModelAdapter):
        @pm.auto_serialize
        def __init__(self):
            pass

        @classmethod
        def api(cls):
            kinds = {"rows": pm.Pandas(inputs), "sort_by": pm.Parameter(str, "")}
            return kinds, {"out": pm.Pandas(outputs)}

        def predict(self, rows, sort_by):
            return rows.sort_values(sort_by) if sort_by else rows

    return Echo()


def test_a_users_adapter_gets_exact_values_or_none(tmp_path):
    columns = [("id", int), ("day", date)]
    export_model(echo(columns, columns), tmp_path / "model")
    model, ids = mlflow.pyfunc.load_model(str(tmp_path / "model")), [2**60 + 1, None]
    records = [{"id": each, "day": "2024-01-02", "x": each and 1.5} for each in ids]
    assert model.predict(records)["id"].tolist() == ids
    assert model.predict({"id": [str(ids[0]), None]})["id"].dropna().tolist() == ids[:1]
    wrapped = np.array([np.array(1.5), np.array(None)])  # As the server gives `instances`.
    assert model.predict({"x": wrapped})["x"].dtype == float
    for rows, cause in [
        (pd.DataFrame(records), "lose digits"),
        ({"day": [1704153600000]}, "holds numbers"),
        ({"day": ["2024-01-02T00:00:00+09:00"]}, "offset from UTC"),
    ]:
        with pytest.raises(CupolaError, match=cause):
            model.predict(rows)


def test_an_offset_is_refused_where_training_had_no_zone(tmp_path):
    rows = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=24, freq="h"), "y": range(24)})
    export_model(adapter := train(rows, "y", rounds=3, verbose=False), tmp_path / "model")
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    for ending in ("", "Z", "+00:00"):
        assert_same(model.predict({"at": rows["at"].astype(str) + ending}), adapter.predict(rows))
    with pytest.raises(CupolaError, match="offset from UTC"):
        model.predict({"at": ["2024-01-01T10:00:00+09:00"]})


@pytest.mark.slow
def test_spark_udf_neither_misplaces_rows_nor_fills_nulls(spark_session, tmp_path):
    columns = [("x", float), ("city", str), ("day", date)]
    export_model(echo(columns, columns), tmp_path / "model")
    values = [(2.0, "Oslo", date(2024, 1, 2)), (1.0, "Bern", date(2024, 1, 1))]

    def scored(rows, **params):
        udf = mlflow.pyfunc.spark_udf(spark_session, str(tmp_path / "model"), params=params)
        frame = spark_session.createDataFrame(rows, "x double, city string, day date")
        return [tuple(row[0]) for row in frame.coalesce(1).select(udf()).collect()]

    assert scored(values) == [(2.0, "Oslo", "2024-01-02"), (1.0, "Bern", "2024-01-01")]
    with pytest.raises(PythonException, match="reordered the rows"):
        scored(values, sort_by="x")
    with pytest.raises(PythonException, match="'city' has nulls"):
        scored([*values, (3.0, None, date(2024, 1, 3))])


def as_another_version(folder, factor):
    """Make a model's bundled code multiply its probabilities, as another release's might."""
    [package] = (folder / "code").iterdir()
    with ZipFile(package / "runtime.zip") as archive:
        sources = {name: archive.read(name).decode() for name in archive.namelist()}
    sources["cupola_adapters/scorer.py"] += textwrap.dedent(f"""
        plain = Scorer.predict_pandas
        Scorer.predict_pandas = lambda *args: plain(*args).filter(like="prob") * {factor}
    """)
    with ZipFile(package / "runtime.zip", "w") as archive:
        for name, source in sources.items():
            archive.writestr(name, source)
    package.rename(f"{package}_{factor}")
    metadata = folder / "MLmodel"
    metadata.write_text(metadata.read_text().replace(package.name, f"{package.name}_{factor}"))
    return str(folder)


def test_bundled_code_clashes_with_neither_cupola_nor_another_model(booster, exported, tmp_path):
    before, expected = sys.modules["cupola_adapters"], booster.predict(ROWS)["probability_yes"]
    models = {
        factor: mlflow.pyfunc.load_model(
            as_another_version(shutil.copytree(exported, tmp_path / str(factor)), factor)
        )
        for factor in (2, 3)
    }
    shutil.rmtree(tmp_path / "2")
    for factor, model in [*models.items(), (1, booster)]:
        assert model.predict(ROWS)["probability_yes"].tolist() == pytest.approx(expected * factor)
    assert sys.modules["cupola_adapters"] is before


WRAPPER = """
    import palantir_models as pm


    class Doubled(pm.ModelAdapter):
        @pm.auto_serialize
        def __init__(self, booster):
            self.booster = booster

        @classmethod
        def api(cls):
            return {"rows": pm.Pandas([("x", float)])}, {"out": pm.Pandas([("p", float)])}

        def predict(self, rows):
            from cupola import BoosterModelAdapter

            assert isinstance(self.booster, BoosterModelAdapter)
            return self.booster.predict(rows)[["probability_yes"]].set_axis(["p"], axis=1) * 2
"""

IN_SPARK = """
    import sys, mlflow
    from pyspark.sql import SparkSession, functions as F

    spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", False).getOrCreate()
    spark.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    rows, udf = spark.read.parquet("rows.parquet"), mlflow.pyfunc.spark_udf(spark, sys.argv[1])
    for name, columns in {"struct": [F.struct("*")], "columns": rows.columns}.items():
        rows.select(udf(*columns).alias("s")).select("s.*").toPandas().to_json(f"{name}.json")
"""


@pytest.mark.slow
def test_a_registered_model_serves_and_scores_in_an_environment_of_its_own(
    booster, tmp_path, monkeypatch
):
    """It installs the models' requirements with pip, from the configured index."""
    (tmp_path / "source").mkdir()
    (tmp_path / "source/doubling.py").write_text(textwrap.dedent(WRAPPER))
    monkeypatch.syspath_prepend(tmp_path / "source")
    workspace = Workspace(tmp_path / "workspace")
    workspace.publish("/leavers", booster, promote=True)
    workspace.publish("/doubled", __import__("doubling").Doubled(booster), promote=True)
    store = f"sqlite:///{workspace.path}/mlflow/mlflow.db"
    client, expected = mlflow.MlflowClient(store, store), booster.predict(ROWS)

    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    env = {"PATH": f"{python.parent}:/usr/bin:/bin", "PYTHONPATH": "", "MLFLOW_TRACKING_URI": store}

    def install_requirements(name):
        folder = client.get_model_version_by_alias(name, "champion").source.removeprefix("file://")
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet"]
        subprocess.run([*pip, "--no-compile", "-r", f"{folder}/requirements.txt"], check=True)

    def run(code, *args, **more):
        command = [python, "-c", textwrap.dedent(code), *args]
        subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | env | more)

    install_requirements("leavers")
    [packages] = tmp_path.glob("env/lib/python*/site-packages")
    unwanted = ("cupola", "llvmlite", "nvidia", "pyspark")
    assert [entry.name for entry in packages.iterdir() if entry.name.startswith(unwanted)] == []
    port = free_port()
    serve = [python, "-m", "mlflow", "models", "serve", "--env-manager", "local", "-p", str(port)]
    with serving([*serve, "-m", "models:/leavers@champion"], port, **env):
        for body, content_type in (json_body(ROWS), csv_body(ROWS)):
            url, headers = f"http://127.0.0.1:{port}/invocations", {"Content-Type": content_type}
            with urlopen(Request(url, body.encode(), headers)) as reply:
                assert_same(pd.DataFrame(json.load(reply)["predictions"]), expected)

    ROWS.astype({"shop": "Int64"}).to_parquet(tmp_path / "rows.parquet", coerce_timestamps="us")
    for module in (pyspark, py4j):  # A cluster brings these.
        (packages / module.__name__).symlink_to(Path(module.__file__).parent)
    run(IN_SPARK, "models:/leavers@champion", PYSPARK_PYTHON=str(python))
    for name in ("struct", "columns"):
        assert_same(pd.read_json(tmp_path / f"{name}.json"), expected)

    install_requirements("doubled")
    run("""
        import mlflow, pandas as pd
        model = mlflow.pyfunc.load_model("models:/doubled@champion")
        model.predict(pd.read_parquet("rows.parquet")).to_json("doubled.json")
    """)
    doubled = pd.read_json(tmp_path / "doubled.json")["p"]
    assert doubled.tolist() == pytest.approx(expected["probability_yes"] * 2, abs=1e-6)
