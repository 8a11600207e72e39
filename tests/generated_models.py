"""Fitted models, generated from a seed, each with its own library's answer for its rows."""

from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost
from pyspark.ml import Pipeline, feature
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import Vectors
from xgboost.spark import SparkXGBClassifier, SparkXGBRegressor

from cupola import BoosterModelAdapter, train

ROWS = 400
EPOCH = pd.Timestamp("1970-01-01", tz="UTC")


@dataclass
class Case:
    """`expected` has a column for each class's probability, or for the one prediction."""

    description: str
    adapter: BoosterModelAdapter
    rows: pd.DataFrame
    frame: Any
    expected: pd.DataFrame
    udf_columns: list[str]


def _with_nulls(random, values):
    return values.mask(random.random(len(values)) < 0.1)


def _choice(random, values):
    return values[random.integers(len(values))]


# Each makes a column from whole numbers between 0 and 9.
NATIVE_COLUMNS = {
    "float64": lambda random, n: _with_nulls(random, n + random.random(ROWS)),
    "float32": lambda random, n: _with_nulls(random, n * 0.1).astype("float32"),
    "int64": lambda random, n: n * 1000 - 3000,
    "int16": lambda random, n: n.astype("int16"),
    "nullable": lambda random, n: _with_nulls(random, n.astype("Int64")),
    "bool": lambda random, n: n % 3 == 0,
    "text category": lambda random, n: _with_nulls(
        random,
        n.map("shop {}".format).astype(_shuffled_dtype(random, map("shop {}".format, range(10)))),
    ),
    "digit category": lambda random, n: n.map("0{}".format).astype("category"),
    "number category": lambda random, n: (n * 101).astype(
        _shuffled_dtype(random, range(0, 1010, 101))
    ),
}
TRAINED_COLUMNS = NATIVE_COLUMNS | {
    "text": lambda random, n: _with_nulls(random, n.map("Zürich {}".format)),
    "decimal": lambda random, n: n.map(lambda each: Decimal(int(each)) / 10).map(
        lambda each: each.quantize(Decimal("0.01"))
    ),
    "date": lambda random, n: n.map(lambda each: date(2024, 2, 25) + timedelta(int(each))),
    "timestamp": lambda random, n: _with_nulls(
        random, pd.Timestamp("2024-03-10", tz="UTC") + pd.to_timedelta(n * 2, "h")
    ),
}

LABELS = {
    "real": lambda signal: signal,
    "positive": lambda signal: np.exp(signal / 2),
    "count": lambda signal: np.round(np.exp(signal + 1)),
    "share": lambda signal: 1 / (1 + np.exp(-signal)),
    "two": lambda signal: (signal > 0.3) * 1,
    "three": lambda signal: np.digitize(signal, [-0.4, 0.5]),
}
OBJECTIVES = {
    "xgboost": [
        ("real", {"objective": "reg:squarederror"}),
        ("real", {"objective": "reg:absoluteerror"}),
        ("real", {"objective": "reg:pseudohubererror"}),
        ("real", {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
        ("real", {"objective": "reg:squarederror", "booster": "dart", "rate_drop": 0.4}),
        ("real", {"objective": "reg:squarederror", "num_parallel_tree": 3, "subsample": 0.7}),
        ("positive", {"objective": "reg:gamma"}),
        ("positive", {"objective": "reg:tweedie"}),
        ("positive", {"objective": "reg:squaredlogerror"}),
        ("positive", {"objective": "survival:cox"}),
        ("count", {"objective": "count:poisson"}),
        ("share", {"objective": "reg:logistic"}),
        ("two", {"objective": "binary:logistic"}),
        ("three", {"objective": "multi:softprob"}),
    ],
    "lightgbm": [
        ("real", {"objective": "regression"}),
        ("real", {"objective": "regression", "reg_sqrt": True}),
        ("real", {"objective": "regression", "linear_tree": True}),
        ("real", {"objective": "huber", "boosting_type": "dart"}),
        ("real", {"objective": "l1", "boosting_type": "rf", "colsample_bytree": 0.7}),
        ("real", {"objective": "quantile", "alpha": 0.2}),
        ("positive", {"objective": "gamma"}),
        ("positive", {"objective": "tweedie", "zero_as_missing": True}),
        ("count", {"objective": "poisson"}),
        ("share", {"objective": "cross_entropy"}),
        ("share", {"objective": "cross_entropy_lambda"}),
        ("two", {"objective": "binary", "sigmoid": 0.7}),
        ("three", {"objective": "multiclass"}),
        ("three", {"objective": "multiclassova"}),
    ],
}
WRAPPERS = {
    "xgboost": (xgboost.XGBRegressor, xgboost.XGBClassifier, {"enable_categorical": True}),
    "lightgbm": (lightgbm.LGBMRegressor, lightgbm.LGBMClassifier, {"verbosity": -1}),
}
CLASS_NAMES = {"two": ["legit", "fraud"], "three": ["low", "medium", "high"]}


def _shuffled_dtype(random, values):
    return pd.CategoricalDtype(random.permutation(list(values)).tolist())


def _table(random, columns, label_kind):
    kinds = random.choice(list(columns), 4, replace=False).tolist()
    levels = [pd.Series(random.integers(10, size=ROWS)) for _ in kinds]
    signal = sum(random.normal(size=10)[level] for level in levels) / 2
    rows = pd.DataFrame(
        {
            kind.replace(" ", "_"): columns[kind](random, level)
            for kind, level in zip(kinds, levels, strict=True)
        }
    )
    return rows, pd.Series(LABELS[label_kind](signal + random.normal(0, 0.1, ROWS)))


def _as_users_hold_it(random, features, labels, spark, folder):
    """Return the rows in pandas and in Spark, with the columns in another order."""
    rows = features.assign(y=labels, id=range(ROWS))
    table = pa.Table.from_pandas(rows[random.permutation(rows.columns)], preserve_index=False)
    plain = pa.schema((f.name, getattr(f.type, "value_type", f.type)) for f in table.schema)
    pq.write_table(table.cast(plain), folder / "rows.parquet", coerce_timestamps="us")
    return rows[table.column_names], spark.read.parquet((folder / "rows.parquet").as_uri())


def _named(answer, classes):
    if not classes:
        return pd.DataFrame({"prediction": answer})
    if answer.ndim == 1:
        answer = np.column_stack([1 - answer, answer])
    return pd.DataFrame(answer, columns=[f"probability_{label}" for label in classes])


def wrapped_estimator(random, spark, folder):
    """Fit a scikit-learn wrapper on a pandas frame."""
    learner = _choice(random, list(OBJECTIVES))
    label_kind, params = _choice(random, OBJECTIVES[learner])
    features, labels = _table(random, NATIVE_COLUMNS, label_kind)
    regressor, classifier, fixed = WRAPPERS[learner]
    classes = CLASS_NAMES.get(label_kind)
    estimator = (classifier if classes else regressor)(n_estimators=8, n_jobs=1, **fixed, **params)
    estimator.fit(features, labels)
    answer = estimator.predict_proba(features) if classes else estimator.predict(features)
    # Before 3.1, XGBoost keeps no categories.
    keeps_categories = learner == "lightgbm" or not xgboost.__version__.startswith(("2.", "3.0."))
    coded = features.select_dtypes("category")
    categories = None if keeps_categories else {n: c.cat.categories for n, c in coded.items()}
    adapter = BoosterModelAdapter(estimator, categories=categories, classes=classes)
    labels = labels.map(classes.__getitem__) if classes else labels
    rows, frame = _as_users_hold_it(random, features, labels, spark, folder)
    description = f"{type(estimator).__name__} {params} on {list(features)}"
    return Case(description, adapter, rows, frame, _named(answer, classes), list(features))


def trained_on_columns(random, spark, folder):
    """Call `train` on a pandas or Spark frame, and ask its booster about columns encoded here."""
    learner = _choice(random, list(OBJECTIVES))
    label_kind, params = _choice(random, OBJECTIVES[learner])
    features, labels = _table(random, TRAINED_COLUMNS, label_kind)
    labels = (
        labels.map(CLASS_NAMES[label_kind].__getitem__) if label_kind in CLASS_NAMES else labels
    )
    rows, frame = _as_users_hold_it(random, features, labels, spark, folder)
    data = _choice(random, [rows, frame])
    adapter = train(
        data, "y", exclude="id", learner=learner, params=params, rounds=8, verbose=False
    )

    def encoded(name):
        if name in adapter.categories:
            codes = {value: code for code, value in enumerate(adapter.categories[name])}
            return rows[name].astype(object).map(codes)
        if name in ("date", "timestamp"):
            return (pd.to_datetime(rows[name], utc=True) - EPOCH) / pd.Timedelta(days=1)
        return rows[name]

    matrix = np.column_stack([encoded(name).astype(float) for name in adapter.features])
    description = f"train {learner} {params} on {list(features)} in {type(data).__module__}"
    expected = _named(_booster_answer(adapter.booster, matrix), adapter.classes)
    return Case(description, adapter, rows, frame, expected, list(features))


def _booster_answer(booster, matrix):
    if isinstance(booster, lightgbm.Booster):
        return booster.predict(matrix)
    return booster.inplace_predict(matrix, validate_features=False)


# Each reads the vector "assembled", of three slots or more, and writes the vector "changed".
VECTOR_STAGES = {
    "VectorIndexer": lambda: feature.VectorIndexer(maxCategories=12),
    "StandardScaler": lambda: feature.StandardScaler(withMean=True),
    "MinMaxScaler": feature.MinMaxScaler,
    "Normalizer": feature.Normalizer,
    "PCA": lambda: feature.PCA(k=3),
    "VectorSlicer": lambda: feature.VectorSlicer(indices=[2, 0, 1]),
    "Binarizer": lambda: feature.Binarizer(threshold=2.5),
}


def spark_ml_pipeline(random, spark, folder):
    """Run Spark ML stages, then fit SparkXGB or call `train` on the vector that they give."""
    label_kind = _choice(random, ["real", "two", "three"])
    levels = random.integers(10, size=(4, ROWS))
    signal = sum(random.normal(size=10)[level] for level in levels) / 2
    features = pd.DataFrame(
        {
            "amount": levels[0] + random.random(ROWS),
            "store": levels[1] * 7 - 14,
            "flag": levels[2] % 2,
            "city": [f"city {level % 5}" for level in levels[3]],
        }
    )
    _, raw = _as_users_hold_it(random, features, LABELS[label_kind](signal), spark, folder)
    slots = ["amount", "store", "flag"]
    stages = []
    if (coded := _choice(random, [None, "index", "hot"])) is not None:
        stages.append(feature.StringIndexer(inputCol="city", outputCol="index"))
        stages.append(feature.OneHotEncoder(inputCol="index", outputCol="hot"))
        slots.append(coded)
    vector = _choice(random, ["features", "inputs"])
    stage = _choice(random, [None, "ElementwiseProduct", *VECTOR_STAGES])
    slots = random.permutation(slots).tolist()
    stages.append(
        feature.VectorAssembler(inputCols=slots, outputCol="assembled" if stage else vector)
    )
    if stage == "ElementwiseProduct":
        scales = Vectors.dense(random.normal(size=len(slots) + (3 if coded == "hot" else 0)))
        stages.append(feature.ElementwiseProduct(scalingVec=scales))
    elif stage:
        stages.append(VECTOR_STAGES[stage]())
    if stage:
        stages[-1].setInputCol("assembled").setOutputCol(vector)
    frame = Pipeline(stages=stages).fit(raw).transform(raw).drop("assembled", "hot")
    frame = frame.localCheckpoint()
    rows = frame.withColumn(vector, vector_to_array(vector)).orderBy("id").toPandas()

    fitter = _choice(random, ["SparkXGB", "xgboost", "lightgbm"])
    if fitter == "SparkXGB":
        kind = SparkXGBRegressor if label_kind == "real" else SparkXGBClassifier
        fitted = kind(features_col=vector, label_col="y", n_estimators=8).fit(frame)
        width = len(rows[vector][0])
        adapter = BoosterModelAdapter(fitted, features=[f"slot_{k}" for k in range(width)])
        output = "prediction" if label_kind == "real" else vector_to_array("probability")
        answer = np.array(
            [row[0] for row in fitted.transform(frame).orderBy("id").select(output).collect()]
        )
    else:
        adapter = train(frame, "y", features=vector, learner=fitter, rounds=8, verbose=False)
        answer = _booster_answer(adapter.booster, np.stack(rows[vector]))
    description = f"{fitter} for {label_kind} on {vector!r}, after {slots} and {stage}"
    return Case(description, adapter, rows, frame, _named(answer, adapter.classes), [vector])
