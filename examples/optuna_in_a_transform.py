"""Optuna inside a transform, around fits that are themselves distributed: three ways.

Run as a program, it makes the repository `housing` in the current folder, and builds it.
"""

import optuna
from pyspark.ml.evaluation import RegressionEvaluator
from xgboost.spark import SparkXGBRegressor

from cupola import BoosterModelAdapter, loguniform, randint, search, split, tune
from palantir_models.transforms import ModelOutput
from transforms.api import Input, configure, transform

DISTRIBUTED = ["KUBERNETES_OPEN_PORTS_ALL", "DYNAMIC_ALLOCATION_DISABLED", "NUM_EXECUTORS_2"]
SPACE = {"max_depth": randint(3, 8), "learning_rate": loguniform(0.05, 0.3)}
TRIALS = 3


def fit(rows, params):
    features = [name for name in rows.columns if name != "label"]
    return SparkXGBRegressor(features_col=features, num_workers=2, **params).fit(rows)


def rmse(model, rows):
    return RegressionEvaluator().evaluate(model.transform(rows))


@configure(profile=DISTRIBUTED)
@transform(rows=Input("/housing/rows"), model=ModelOutput("/housing/tuned"))
def with_tune(rows, model):
    """Left to itself, `tune` would see that this table is small, and run a trial per core."""
    model.publish(tune(rows, "label", SPACE, trials=TRIALS, where="distributed").adapter)


@configure(profile=DISTRIBUTED)
@transform(rows=Input("/housing/rows"), model=ModelOutput("/housing/searched"))
def with_search(rows, model):
    """The objective uses Spark frames, so `search` keeps it on the driver."""
    training, validation = split(rows, 0.8)
    result = search(
        lambda params: rmse(fit(training, params), validation), SPACE, trials=TRIALS, metric="rmse"
    )
    model.publish(BoosterModelAdapter(fit(rows, result.best_params)), experiment=result)


@configure(profile=DISTRIBUTED)
@transform(rows=Input("/housing/rows"), model=ModelOutput("/housing/studied"))
def with_a_study_of_your_own(rows, model):
    training, validation = split(rows, 0.8)

    def objective(trial):
        return rmse(fit(training, {"max_depth": trial.suggest_int("max_depth", 3, 8)}), validation)

    study = optuna.create_study()
    study.optimize(objective, n_trials=TRIALS)
    model.publish(BoosterModelAdapter(fit(rows, study.best_params)))


if __name__ == "__main__":
    import shutil
    import subprocess
    import sys
    from pathlib import Path

    import housing

    table, label = housing.load()
    Path("housing").mkdir(exist_ok=True)
    shutil.copy(__file__, "housing/jobs.py")
    table.rename(columns={label: "label"}).to_parquet("housing/rows.parquet")
    for command in (["import", "rows.parquet", "/housing/rows"], ["build"]):
        subprocess.run([sys.executable, "-m", "cupola", *command], cwd="housing", check=True)
