"""A LightGBM baseline, a search, a fair comparison of the two, and the winner in the registry."""

import mlflow
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession

import housing
from cupola import randint, register, score, split, train, tune, uniform

rows, label = housing.load()
spark = SparkSession.builder.getOrCreate()
columns = [name for name in rows if name != label]
assembler = VectorAssembler(inputCols=columns, outputCol="features", handleInvalid="keep")
frame = assembler.transform(spark.createDataFrame(rows))

known, test = split(frame, [0.85, 0.15], seed=41)
training, validation = split(known, [0.85, 0.15], seed=41)

quantiles = {"label": label, "learner": "lightgbm", "task": "quantile"}
settings = {"alpha": 0.2, "learningRate": 0.3, "numLeaves": 31, "numIterations": 100}
space = {
    "alpha": uniform(0, 1),
    "learningRate": uniform(0.001, 1),
    "numLeaves": randint(30, 100),
    "numIterations": randint(100, 300),
}

mlflow.set_experiment("housing")
with mlflow.start_run(run_name="baseline and search"):
    baseline = train(known, params=settings, **quantiles)
    result = tune(
        training,
        space=space,
        validation=validation,
        metric="r2",
        trials=100,
        time_budget=120,
        **quantiles,
    )

    r2 = RegressionEvaluator(labelCol=label, metricName="r2")
    for name, model in {"baseline": baseline, "tuned": result.adapter}.items():
        mlflow.log_metric(f"{name}_test_r2", grade := r2.evaluate(score(test, model, keep=label)))
        print(f"Test R2 of the {name} model: {grade:.4f}")

version = register(result.adapter, "housing_model", experiment="housing")
print(f"Registered {version.name}, version {version.version}")
