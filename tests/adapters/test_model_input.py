"""A model reads what it was trained on, or refuses the table."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import feature as stages
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from typer.testing import CliRunner
from xgboost.spark import SparkXGBRegressor

from cupola import BoosterModelAdapter, CupolaError, compare, drift, evaluate, score, train
from cupola.cli import app
from cupola.data.dataset_view import DatasetView
from cupola.data.schema import Schema
from cupola_adapters.scorer import _shared_scorer
from support import assembled, through_udf

RAW = ["quarter", "heat"]


def make_rows(seed=0, count=200):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "id": range(count),
            "quarter": random.integers(1, 5, count).astype(float),
            "heat": random.normal(15, 8, count),
            "town": random.choice(["a", "b", "c"], count, p=[0.6, 0.3, 0.1]),
        }
    )
    by_quarter = rows["quarter"].map({1: 10, 2: 50, 3: 20, 4: 80})
    return rows.assign(y=by_quarter + rows["heat"] + 30 * (rows["town"] == "b"))


ROWS = make_rows()


def fit(data, **options):
    return train(data, "y", rounds=5, verbose=False, **options)


def on_vector(model, rows, name):
    return model.booster.inplace_predict(np.array([vector.toArray() for vector in rows[name]]))


def assemble(columns, name):
    return stages.VectorAssembler(inputCols=columns, outputCol=name)


def index(name, order):
    return stages.StringIndexer(inputCol="town", outputCol=name, stringOrderType=order)


@pytest.fixture(scope="module")
def frame(spark_session):
    steps = [
        assemble(RAW, "plain"),
        assemble(RAW[::-1], "swapped"),
        stages.VectorIndexer(inputCol="plain", outputCol="indexed", maxCategories=4),
        stages.ElementwiseProduct(
            scalingVec=Vectors.dense(3, -1), inputCol="plain", outputCol="scaled"
        ),
        index("code", "alphabetAsc"),
        index("recoded", "alphabetDesc"),
        assemble(["heat", "code"], "coded"),
    ]
    rows = spark_session.createDataFrame(ROWS).coalesce(1)
    rows = Pipeline(stages=steps).fit(rows).transform(rows)
    # Only the last row differs, and the metadata is that of a plain assembly.
    edited = F.when(F.col("id") == len(ROWS) - 1, F.col("scaled")).otherwise(F.col("plain"))
    return rows.withColumn("edited", edited).withMetadata("edited", rows.schema["plain"].metadata)


@pytest.fixture(scope="module")
def collected(frame):
    return pd.DataFrame(frame.collect(), columns=frame.columns)


@pytest.fixture(scope="module")
def view(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors") / "rows"
    frame.write.parquet(f"file://{folder}")
    return DatasetView.of_files(list(folder.glob("*.parquet")), Schema.from_spark(frame.schema))


def only(view, *names):
    return replace(view, schema=view.schema.select(["id", "y", *names]))


def described_as(view, name, other):
    """The view, with one column's metadata taken from another."""
    schema = view.schema.to_spark()
    schema[name].metadata = schema[other].metadata
    return replace(view, schema=Schema.from_spark(schema))


def scored(data, model, folder):
    score(data, model, keep="id", into=folder)
    return pd.read_parquet(folder).sort_values("id")["prediction"]


@pytest.mark.parametrize("vector", ["indexed", "scaled", "edited"])
def test_a_changed_vector_is_read_and_nothing_stands_in_for_it(vector, view, collected, tmp_path):
    fit(view, features=vector).save_to(tmp_path / "model")
    model = BoosterModelAdapter.load_from(tmp_path / "model")
    expected = on_vector(model, collected, vector)
    assert_allclose(scored(view, model, tmp_path / "scores"), expected, rtol=1e-6)
    assert_allclose(model.predict(collected)["prediction"], expected, rtol=1e-6)
    assert evaluate(view, model, label="y")["mae"] == pytest.approx(
        abs(expected - ROWS["y"]).mean()
    )
    with pytest.raises(CupolaError, match=f"trained on the vector '{vector}', which the input"):
        score(only(view, *RAW, "plain"), model, into=tmp_path / "refused")
    for rows in (ROWS, collected[["plain"]].rename(columns={"plain": "features"})):
        with pytest.raises(CupolaError, match="which the input lacks"):
            model.predict(rows)


def test_columns_stand_in_for_their_plain_assembly(view, collected, tmp_path):
    model = fit(view, features="plain")
    expected = on_vector(model, collected, "plain")
    assert_allclose(model.predict(ROWS)["prediction"], expected, rtol=1e-6)
    assert_allclose(model.predict(collected.assign(heat=0))["prediction"], expected, rtol=1e-6)
    of_another_model = described_as(view, "plain", "swapped")
    assert_allclose(scored(of_another_model, model, tmp_path / "scores"), expected, rtol=1e-6)
    with pytest.raises(CupolaError, match="train with those columns beside it"):
        fit(only(view, "plain"), features="plain").predict(ROWS)


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        ("plain", "swapped", "order of training"),
        ("plain", "scaled", "2 slots without names"),
        ("scaled", "plain", "2 slots without names"),
        ("indexed", "plain", "'quarter' are coded otherwise"),
        ("code", "recoded", "stand for other values"),
    ],
)
def test_every_caller_refuses_what_was_made_otherwise(trained, given, message, view, tmp_path):
    right = only(view, trained)
    model, wrong = fit(right, features=trained), only(described_as(view, trained, given), trained)
    for use in (
        lambda: score(wrong, model, into=tmp_path / "scores"),
        lambda: evaluate(wrong, model, label="y"),
        lambda: compare(wrong, model, model, label="y"),
        lambda: drift(wrong, model),
        lambda: fit(right, features=trained, validation=wrong),
        lambda: fit(wrong, init_model=model),
    ):
        with pytest.raises(CupolaError, match=message):
            use()


def test_the_command_checks_the_vector_in_a_file(frame, view, collected, tmp_path):
    model = fit(view, features="indexed")
    model.save_to(tmp_path / "model")
    frame.select(F.col("plain").alias("indexed")).write.parquet(f"file://{tmp_path}/wrong")

    def run(source):
        names = [tmp_path / "model", source, tmp_path / "out.parquet", "--repo", tmp_path]
        return CliRunner().invoke(app, ["score", *map(str, names)])

    assert "coded otherwise" in str(run(tmp_path / "wrong").exception)
    assert run(view.files[0]).exit_code == 0
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert_allclose(written["prediction"], on_vector(model, collected, "indexed"), rtol=1e-6)


def test_the_labels_of_an_indexer_are_not_stored(view):
    labels = fit(view, features="coded").scorer.spec.training_input.labels
    assert list(labels) == ["code"]
    assert len(labels["code"]) == 16


@pytest.mark.filterwarnings("ignore:toPandas attempted")
def test_the_udf_checks_a_vector(frame, view, collected):
    model = fit(view, features="indexed")
    expected = on_vector(model, collected, "indexed")
    assert_allclose(through_udf(model, frame, frame)["prediction"], expected, rtol=1e-6)
    if hasattr(F, "arrow_udf"):  # Older versions send a UDF no metadata.
        assert_allclose(through_udf(model, frame)["prediction"], expected, rtol=1e-6)
    with pytest.raises(CupolaError, match="which the input lacks"):
        model.udf()(*RAW)
    wrong = frame.select("id", F.col("plain").alias("indexed"))
    with pytest.raises(CupolaError, match="coded otherwise"):
        model.udf()(wrong)
    with pytest.raises(Exception, match=r"coded otherwise|Pass the frame itself"):
        through_udf(model, wrong, "indexed")


def test_a_fitted_pipeline_is_refused_plainly(spark_session):
    with pytest.raises(CupolaError, match=r"stages\[-1\]"):
        BoosterModelAdapter(PipelineModel([]))


def test_a_vector_without_a_known_fit_is_taken_at_the_users_word(collected):
    booster = xgboost.XGBRegressor(n_estimators=5).fit(ROWS[RAW].to_numpy(), ROWS["y"])
    expected = booster.predict(ROWS[RAW].to_numpy())
    stated = BoosterModelAdapter(booster, RAW, vector="plain")
    assert_allclose(stated.predict(ROWS)["prediction"], expected, rtol=1e-6)
    for options in ({}, {"features": RAW, "assembled": False}):
        model = BoosterModelAdapter(booster, vector="plain", **options)
        assert_allclose(model.predict(collected)["prediction"], expected, rtol=1e-6)
        with pytest.raises(CupolaError, match="which the input lacks"):
            model.predict(ROWS)


def test_a_model_of_the_first_format_scores_as_it_did(view, collected):
    model = fit(view, features="plain")
    stored = json.loads(model.scorer.spec.to_json())
    del stored["training_input"], stored["probe"]
    old = _shared_scorer(
        json.dumps(stored | {"format": 1, "vector": "plain"}), model.scorer.model_file
    )
    model.scorer = pickle.loads(pickle.dumps(old))
    for rows in (ROWS, collected[["plain"]]):
        assert_allclose(
            model.predict(rows)["prediction"], on_vector(model, collected, "plain"), rtol=1e-6
        )


def test_a_vector_of_values_is_not_read_as_category_codes(collected):
    model = fit(ROWS[[*RAW, "y"]], categorical="quarter")
    with pytest.raises(CupolaError, match="needs 'quarter' as columns"):
        model.predict(collected[["plain"]].rename(columns={"plain": "features"}))


def test_an_absent_entry_is_missing_to_a_model_of_sparse_rows():
    values = np.array([[0.0, 1], [-1, 1], [1, 1]] * 20)
    matrix = scipy.sparse.csr_matrix(values)
    fitted = xgboost.XGBRegressor(n_estimators=5).fit(matrix, [9, 0, 1] * 20)
    rows = pd.DataFrame({"features": [Vectors.sparse(2, {1: 1}), Vectors.dense(-1, 1)]})
    model = BoosterModelAdapter(fitted, ["a", "b"])
    assert_allclose(model.predict(rows)["prediction"], fitted.predict(matrix[:2]), rtol=1e-6)


@pytest.mark.parametrize("count", [300, 2500])
def test_sparse_and_binned_columns_score_as_their_plain_forms(count, tmp_path):
    rows = make_rows(count=count)
    bins = pd.cut(rows["heat"].where(rows["id"] > 0), [-50, 10, 20, 90])
    towns = pd.get_dummies(rows["town"], dtype=int)
    plain = towns.assign(band=bins.astype(object).map(str, na_action="ignore"), y=rows["y"])
    special = towns.astype(pd.SparseDtype(int, 0)).assign(band=bins, y=rows["y"])
    model = fit(special)
    expected = fit(plain).predict(plain)["prediction"]
    assert model.features == ["a", "b", "c", "band"]
    assert_array_equal(model.predict(special)["prediction"], expected)
    assert_array_equal(scored(special.assign(id=rows["id"]), model, tmp_path / "out"), expected)


@pytest.mark.parametrize(("name", "left_out"), [("features", "'heat'"), ("embedding", "'embed")])
def test_a_column_that_is_left_out_beside_a_list_is_named(name, left_out):
    rows = ROWS[["heat", "y"]].assign(**{name: ROWS[RAW].to_numpy().tolist()})
    assert any(f"Left out {left_out}" in note for note in fit(rows).training.notes)


def random_stages(random):
    """Stages that end in `features`, and whether that is a plain assembly of `RAW`."""
    to_features = {"inputCol": "packed", "outputCol": "features"}
    packed = assemble(list(random.permutation(RAW)), "packed")
    code = index("code", str(random.choice(["alphabetAsc", "frequencyAsc"])))
    splits = [-np.inf, random.uniform(5, 25), np.inf]
    return [
        ([assemble(packed.getInputCols(), "features")], True),
        ([packed, stages.VectorSlicer(indices=[1, 0], **to_features)], True),
        ([packed, stages.VectorIndexer(maxCategories=4, **to_features)], False),
        ([packed, stages.StandardScaler(**to_features)], False),
        ([packed, stages.Normalizer(**to_features)], False),
        ([packed, stages.PCA(k=2, **to_features)], False),
        ([stages.Interaction(inputCols=RAW, outputCol="features")], False),
        (
            [
                stages.Bucketizer(splits=splits, inputCol="heat", outputCol="band"),
                code,
                stages.OneHotEncoder(inputCol="code", outputCol="hot"),
                assemble(["quarter", "band", "hot"], "features"),
            ],
            False,
        ),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_every_route_gives_the_answer_of_a_fitted_pipeline(seed, spark_session, tmp_path):
    steps, is_plain = random_stages(np.random.default_rng(seed))[seed]
    rows = make_rows(seed)
    raw = spark_session.createDataFrame(rows).repartition(1).cache()
    frame = Pipeline(stages=steps).fit(raw).transform(raw)
    fitted = SparkXGBRegressor(label_col="y", n_estimators=5).fit(frame.select("features", "y"))
    collected = pd.DataFrame(
        fitted.transform(frame).collect(), columns=[*frame.columns, "by_spark"]
    )
    expected = collected["by_spark"]

    adapter = BoosterModelAdapter(fitted)
    adapter.save_to(tmp_path)
    model = BoosterModelAdapter.load_from(tmp_path)
    assert_allclose(model.predict(collected)["prediction"], expected, rtol=1e-6)
    assert_allclose(score(frame, model, "id").toPandas()["prediction"], expected, rtol=1e-6)
    assert evaluate(frame, model, label="y")["mae"] == pytest.approx(
        abs(expected - rows["y"]).mean()
    )
    if is_plain:
        assert_allclose(model.predict(rows)["prediction"], expected, rtol=1e-6)
        return
    named = [BoosterModelAdapter(fitted, RAW)] if len(model.features) == len(RAW) else []
    for each in (model, *named):
        with pytest.raises(CupolaError, match="which the input lacks"):
            each.predict(rows)
        with pytest.raises(CupolaError, match="fitted for training"):
            score(assembled(raw, RAW), each)
