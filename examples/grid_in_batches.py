"""A grid of nine points as three Spark tasks, each point an MLflow run with its model."""

from pyspark.sql import SparkSession

import housing
from cupola import tune

rows, label = housing.load()
spark = SparkSession.builder.getOrCreate()

result = tune(
    rows,
    label,
    space={"rounds": [50, 100, 150], "subsample": [0.8, 0.9, 0.95]},
    metric="rmse",
    validation=0.2,
    where="executors",
    concurrency=3,
    batch_size=3,
    experiment="/Shared/Search",
    log_models=True,
)
print(result.trials.pivot(index="rounds", columns="subsample", values="score"))
