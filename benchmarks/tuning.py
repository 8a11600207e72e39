"""`tune` beside the searches that people write today. It takes the California housing CSV file."""

import argparse
import logging
import os
import time
from collections.abc import Callable
from itertools import product
from tempfile import TemporaryDirectory

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import lightgbm
import mlflow
import optuna
import pandas as pd
import xgboost
from pyspark.ml.evaluation import RegressionEvaluator
from sklearn.metrics import r2_score, root_mean_squared_error
from xgboost.spark import SparkXGBRegressor

from common import local_session, print_heading, print_row
from cupola import loguniform, randint, split, tune, uniform
from cupola.core.conf import usable_cores

SPACE = {
    "max_depth": randint(3, 8),
    "learning_rate": loguniform(0.03, 0.3),
    "subsample": uniform(0.6, 1),
}
GRID = {"subsample": [0.8, 0.9, 0.95], "rounds": [50, 100, 150]}
QUANTILES = {
    "alpha": uniform(0, 1),
    "learning_rate": uniform(0.001, 1),
    "num_leaves": randint(30, 100),
    "n_estimators": randint(100, 300),
}
TRACKED = {"experiment": "benchmark", "verbose": False}


def suggested(trial: optuna.Trial, space: dict) -> dict:
    return {name: trial._suggest(name, distribution) for name, distribution in space.items()}


def xgboost_rmse(
    training: pd.DataFrame, validation: pd.DataFrame, **params: object
) -> tuple[float, object]:
    model = xgboost.XGBRegressor(n_jobs=1, **params).fit(
        training.drop(columns="target"), training["target"]
    )
    return root_mean_squared_error(
        validation["target"], model.predict(validation.drop(columns="target"))
    ), model


def around_sparkxgb(trials: int) -> float:
    features = [name for name in training if name != "target"]

    def objective(trial: optuna.Trial) -> float:
        estimator = SparkXGBRegressor(
            features_col=features,
            label_col="target",
            num_workers=usable_cores(),
            n_estimators=200,
            **suggested(trial, SPACE),
        )
        return RegressionEvaluator(labelCol="target").evaluate(
            estimator.fit(frames[0]).transform(frames[1])
        )

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective, n_trials=trials)
    return study.best_value


def mlflow_study(trials: int) -> float:
    from mlflow.optuna.storage import MlflowStorage
    from mlflow.pyspark.optuna.study import MlflowSparkStudy

    parts = training, validation
    storage = MlflowStorage(experiment_id=mlflow.get_experiment_by_name("benchmark").experiment_id)
    study = MlflowSparkStudy(f"study-{time.time()}", storage, optuna.samplers.RandomSampler(0))
    study.optimize(
        lambda trial: xgboost_rmse(*parts, n_estimators=200, **suggested(trial, SPACE))[0],
        n_trials=max(2, trials),
        n_jobs=usable_cores(),
    )
    return study.best_value


def sampled(trials: int, **options: object) -> float:
    sampler = optuna.samplers.RandomSampler(0)
    return tune(
        frames[0],
        "target",
        SPACE,
        validation=frames[1],
        rounds=200,
        trials=trials,
        sampler=sampler,
        refit=False,
        **TRACKED,
        **options,
    ).best_score


def glom(log_models: bool) -> float:
    shipped, uri = spark.sparkContext.broadcast((training, validation)), mlflow.get_tracking_uri()

    def batch(points: list[tuple[float, int]]) -> list[float]:
        mlflow.set_tracking_uri(uri)
        mlflow.set_experiment("benchmark")
        errors = []
        for subsample, rounds in points:
            with mlflow.start_run():
                error, model = xgboost_rmse(
                    *shipped.value, subsample=subsample, n_estimators=rounds
                )
                mlflow.log_params({"subsample": subsample, "rounds": rounds})
                mlflow.log_metric("rmse", error)
                if log_models:
                    mlflow.xgboost.log_model(model, name="model")
            errors.append(error)
        return errors

    return min(
        spark.sparkContext.parallelize(list(product(*GRID.values())), 3)
        .glom()
        .flatMap(batch)
        .collect()
    )


def grid(**options: object) -> float:
    return tune(
        training, "target", GRID, validation=validation, refit=False, **TRACKED, **options
    ).best_score


def plain_optuna(seed: int, trials: int) -> float:
    def fit(rows: pd.DataFrame, params: dict) -> lightgbm.LGBMRegressor:
        return lightgbm.LGBMRegressor(objective="quantile", verbose=-1, **params).fit(
            rows.drop(columns="target"), rows["target"]
        )

    def r2(model: lightgbm.LGBMRegressor, rows: pd.DataFrame) -> float:
        return r2_score(rows["target"], model.predict(rows.drop(columns="target")))

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(
        lambda trial: r2(fit(training, suggested(trial, QUANTILES)), validation), n_trials=trials
    )
    return r2(fit(known, study.best_params), test)


def quantiles(seed: int, trials: int) -> float:
    result = tune(
        training,
        "target",
        QUANTILES,
        learner="lightgbm",
        task="quantile",
        validation=validation,
        metric="r2",
        trials=trials,
        seed=seed,
        **TRACKED,
    )
    return r2_score(test["target"], result.adapter.predict(test))


def compare(job: str, ways: dict[str, Callable[[int], float]], repeats: int) -> None:
    """The first way is the peer. Each is given the number of the repeat, or -1 to warm up."""
    peer = None
    for name, way in ways.items():
        way(-1)
        started = time.perf_counter()
        scores = [way(repeat) for repeat in range(repeats)]
        seconds = (time.perf_counter() - started) / repeats
        peer = peer or seconds
        print_row(
            [
                job,
                name,
                f"{seconds:.2f} s",
                f"{peer / seconds:.1f}x",
                f"{sum(scores) / repeats:.4f}",
            ]
        )


def main(jobs: list[str]) -> None:
    in_tasks = {"where": "executors"}
    in_batches = in_tasks | {"concurrency": 3, "batch_size": 3}
    print_heading(["Job", "Way", "Time", "Against the first", "Score"])
    if "sampled" in jobs:
        ways = {
            "Optuna around SparkXGB, untracked": lambda n: around_sparkxgb(1 if n < 0 else 8),
            "MLflow's Spark study": lambda n: mlflow_study(1 if n < 0 else 8),
            "`tune`": lambda n: sampled(2 if n < 0 else 8),
            "`tune`, as Spark tasks": lambda n: sampled(2 if n < 0 else 8, **in_tasks),
        }
        compare("8 trials of 200 rounds, RMSE", ways, 1)
    for models in [models for models, job in ((False, "grid"), (True, "models")) if job in jobs]:
        ways = {
            "`glom()`": lambda n, models=models: glom(models and n >= 0),
            "`tune`": lambda n, models=models: grid(log_models=models),
            "`tune`, as three Spark tasks": lambda n, models=models: grid(
                log_models=models, **in_batches
            ),
        }
        compare(f"3 x 3 grid{', with models' * models}, RMSE", ways, 1 if models else 3)
    if "quantiles" in jobs:
        ways = {
            "Optuna in one process, untracked": lambda n: plain_optuna(abs(n), 2 if n < 0 else 100),
            "`tune`": lambda n: quantiles(abs(n), 2 if n < 0 else 100),
        }
        compare("100 LightGBM trials, test R2", ways, 3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("housing")
    parser.add_argument("--jobs", nargs="+", default=["sampled", "grid", "models", "quantiles"])
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    known, test = split(pd.read_csv(arguments.housing), 0.85, seed=41)
    training, validation = split(known, 0.85, seed=41)
    spark = local_session(usable_cores())
    frames = [spark.createDataFrame(part).cache() for part in (training, validation)]
    with TemporaryDirectory() as folder:
        mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
        mlflow.create_experiment("benchmark", f"{folder}/artifacts")
        main(arguments.jobs)
