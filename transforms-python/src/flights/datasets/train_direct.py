"""The same question through `train` and `tune`, which take the text columns as they are."""

from datetime import timedelta

import cupola
from flights.datasets.train import DISTRIBUTED
from flights.features import FEATURES, LABEL, ROUTE
from palantir_models.transforms import ModelOutput, WritableModel
from transforms.api import Input, TransformInput, configure, transform

# Judged on the last month that it knows, since it will be used on later ones.
LAST_MONTH = timedelta(days=30)


@configure(profile=[*DISTRIBUTED, "NUM_EXECUTORS_2"])
@transform(rows=Input("/flights/train"), model=ModelOutput("/flights/model_with_routes"))
def train_with_routes(rows: TransformInput, model: WritableModel) -> None:
    adapter = cupola.train(
        rows,
        LABEL,
        features=FEATURES + ROUTE,
        params={"max_depth": 5, "learning_rate": 0.08, "min_child_weight": 50},
        time="date",
        validation=LAST_MONTH,
        metric="auc",
        early_stopping=20,
        refit=True,
        workers=2,
    )
    model.publish(adapter)


@transform(rows=Input("/flights/train"), model=ModelOutput("/flights/model_tuned"))
def tune_with_routes(rows: TransformInput, model: WritableModel) -> None:
    result = cupola.tune(
        rows,
        LABEL,
        features=FEATURES + ROUTE,
        time="date",
        validation=LAST_MONTH,
        metric="auc",
        time_budget=10,
    )
    model.publish(result.adapter)
