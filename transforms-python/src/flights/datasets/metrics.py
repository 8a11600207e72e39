"""How well the model did on months that it never saw."""

import pandas as pd

from flights.features import LABEL
from transforms.api import Input, Output, transform_pandas


@transform_pandas(Output("/flights/metrics"), scored=Input("/flights/scored"))
def held_out_metrics(scored: pd.DataFrame) -> pd.DataFrame:
    from sklearn.metrics import log_loss, roc_auc_score  # Slow to import.

    late, probability = scored[LABEL], scored["probability_1"]
    metrics = {
        "rows": len(scored),
        "auc": roc_auc_score(late, probability),
        "logloss": log_loss(late, probability),
        "late_share": late.mean(),
    }
    return pd.DataFrame([metrics])
