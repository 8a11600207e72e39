"""However a model is used, it gives the answer of the object that was fitted.

`-m slow --seeds=100` tries that many models of each kind.
"""

import mlflow
import numpy as np
import pytest
from sklearn import metrics

from cupola import BoosterModelAdapter, evaluate, register, score
from cupola.tracking.export import export_model
from generated_models import spark_ml_pipeline, trained_on_columns, wrapped_estimator
from support import through_udf

KINDS = [wrapped_estimator, trained_on_columns, spark_ml_pipeline]


def pytest_generate_tests(metafunc):
    later = range(1, metafunc.config.getoption("seeds"))
    metafunc.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in later)])


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
        yield
        mlflow.set_tracking_uri(None)


@pytest.fixture
def zoned_session(spark_session):
    spark_session.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    yield spark_session
    spark_session.conf.set("spark.sql.session.timeZone", "UTC")


@pytest.mark.parametrize("kind", KINDS)
def test_every_route_gives_the_fitted_objects_answer(
    kind, seed, zoned_session, workspace, registry, tmp_path
):
    case = kind(np.random.default_rng([seed, KINDS.index(kind)]), zoned_session, tmp_path)
    print(case.description)
    adapter, rows, frame = case.adapter, case.rows, case.frame
    assert (case.expected.nunique() > 1).all()
    adapter.save_to(tmp_path / "saved")
    export_model(adapter, tmp_path / "exported")
    version = register(adapter, f"{kind.__name__}-{seed}")
    workspace.put("/rows", frame)
    score(workspace.dataset("/rows"), adapter, "id", into=tmp_path / "scores")

    def in_order(scored):
        return scored.orderBy("id").toPandas()

    def served(uri):
        return mlflow.pyfunc.load_model(uri).predict(rows)

    routes = {
        "predict": adapter.predict(rows),
        "udf": through_udf(adapter, frame, *case.udf_columns),
        "score of a frame": in_order(score(frame, adapter, "id")),
        "score of a dataset": in_order(zoned_session.read.parquet((tmp_path / "scores").as_uri())),
        "reloaded": BoosterModelAdapter.load_from(tmp_path / "saved").predict(rows),
        "registered": served(f"models:/{version.name}/{version.version}"),
        "exported": served(str(tmp_path / "exported")),
    }
    for route, scored in routes.items():
        np.testing.assert_allclose(
            scored[case.expected.columns], case.expected, rtol=1e-5, atol=1e-6, err_msg=route
        )
        if adapter.classes:
            winners = np.array(adapter.classes)[case.expected.to_numpy().argmax(axis=1)]
            assert scored["prediction"].tolist() == winners.tolist(), route

    name, figure = expected_metric(case)
    for data in (rows, frame, workspace.dataset("/rows")):
        assert evaluate(data, adapter, label="y")[name] == pytest.approx(figure, rel=1e-4)


def expected_metric(case):
    labels, classes = case.rows["y"], case.adapter.classes
    if not classes:
        return "mae", metrics.mean_absolute_error(labels, case.expected["prediction"])
    of_label = case.expected.to_numpy()[range(len(labels)), labels.map(classes.index)]
    return "logloss", -np.log(of_label).mean()
