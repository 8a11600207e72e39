"""The three models side by side, on months that none of them saw."""

import pandas as pd

from cupola import BoosterModelAdapter
from flights.features import LABEL
from palantir_models.transforms import ModelInput
from transforms.api import Input, Output, transform_pandas


@transform_pandas(
    Output("/flights/comparison"),
    rows=Input("/flights/test"),
    sparkxgb=ModelInput("/flights/model"),
    with_routes=ModelInput("/flights/model_with_routes"),
    tuned=ModelInput("/flights/model_tuned"),
)
def compare_models(rows: pd.DataFrame, **models: BoosterModelAdapter) -> pd.DataFrame:
    from sklearn.metrics import roc_auc_score  # Slow to import.

    late = {name: model.predict(rows)["probability_1"] for name, model in models.items()}
    return pd.DataFrame(
        [{f"{name}_auc": roc_auc_score(rows[LABEL], p) for name, p in late.items()}]
    )
