"""`evaluate` and `compare`, beside pandas and scikit-learn on the native predictions."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from sklearn import metrics

from common import WIDE, best_seconds, print_heading, print_row, wide_booster, wide_rows
from cupola import BoosterModelAdapter, compare, evaluate

BLOCKS = 20


def figures(label: np.ndarray, probability: np.ndarray) -> dict[str, float]:
    """The metrics that `evaluate` gives by default, but for lift."""
    predicted = probability > 0.5
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        label, predicted, average="binary", zero_division=0
    )
    return {
        "auc": metrics.roc_auc_score(label, probability),
        "logloss": metrics.log_loss(label, probability),
        "accuracy": metrics.accuracy_score(label, predicted),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "average_precision": metrics.average_precision_score(label, probability),
        "brier": metrics.brier_score_loss(label, probability),
    }


def evaluate_by_hand(rows: pd.DataFrame, booster: xgboost.Booster, by: str | None) -> float:
    label, probability = rows["label"].to_numpy(), booster.inplace_predict(rows[WIDE])
    for chosen in rows.groupby(by).indices.values() if by else ():
        figures(label[chosen], probability[chosen])
    return figures(label, probability)["auc"]


def compare_by_hand(rows: pd.DataFrame, boosters: list[xgboost.Booster], blocks: int) -> float:
    """The difference in AUC and, with blocks, the same jackknife as `compare` makes."""
    label, scores = rows["label"].to_numpy(), [b.inplace_predict(rows[WIDE]) for b in boosters]

    def difference(chosen: Any) -> float:
        first, second = (metrics.roc_auc_score(label[chosen], each[chosen]) for each in scores)
        return first - second

    for block in range(blocks):
        difference(np.arange(len(rows)) % blocks != block)
    return difference(slice(None))


def main() -> None:
    boosters = [wide_booster(300, 6), wide_booster(100, 6)]
    models = [BoosterModelAdapter(booster, features=WIDE) for booster in boosters]
    print_heading(["Job", "Rows", "By hand", "First call", "Ratio", "Later calls", "Ratio"])
    for count, by in ((2000, None), (500_000, "segment")):
        rows = wide_rows(count, seed=1).assign(segment=lambda rows: rows["id"] % 300)

        def evaluated(models: list, rows: pd.DataFrame = rows, by: str | None = by) -> float:
            found = evaluate(rows, models[0], by, label="label")
            assert not by or len(found.segments) == 300
            return found["auc"]

        def compared(models: list, rows: pd.DataFrame = rows) -> float:
            return compare(rows, *models, label="label").difference

        jobs = {
            "`evaluate`" + ", 300 segments" * bool(by): (
                partial(evaluate_by_hand, rows, boosters[0], by),
                evaluated,
            ),
            "`compare`": (partial(compare_by_hand, rows, boosters, BLOCKS), compared),
            "`compare`, against no interval": (
                partial(compare_by_hand, rows, boosters, 0),
                compared,
            ),
        }
        for name, (by_hand, ours) in jobs.items():
            np.testing.assert_allclose(ours(models), by_hand(), rtol=0, atol=1e-5)
            theirs = best_seconds(by_hand, 3)
            new = [
                [BoosterModelAdapter(each, features=WIDE) for each in boosters] for _ in range(3)
            ]
            first = min(best_seconds(partial(ours, each), 1) for each in new)
            cells = [
                cell
                for seconds in (first, best_seconds(partial(ours, models), 3))
                for cell in (f"{seconds:.3f} s", f"{theirs / seconds:.1f}x")
            ]
            print_row([name, f"{count:,}", f"{theirs:.3f} s", *cells])


if __name__ == "__main__":
    main()
