"""What filling missing values costs in quality and gains in time, against XGBoost's own handling.

Give it real tables as FILE:LABEL. Their own gaps are kept, and more are made in several ways.
"""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from common import WIDE, flights, print_heading, print_row, wide_rows
from cupola import evaluate, train
from cupola.ml.learners import xgboost_missing

SEEDS = range(3)
Gaps = Callable[[pd.Series, pd.Series, pd.Series], pd.Series | float]
"""Gives the chance of a gap, from the ranks of the value, of another feature and of the label."""
GAPS: dict[str, Gaps] = {
    "As it is": lambda own, other, label: 0.0,
    "5% at random": lambda own, other, label: 0.05,
    "30% at random": lambda own, other, label: 0.3,
    "High values": lambda own, other, label: 0.3 * (own > 0.8),
    "By the label": lambda own, other, label: 0.1 * label,
    "By label and another feature": lambda own, other, label: 0.1 * ((label > 0.5) ^ (other > 0.5)),
}


def tables() -> Iterator[tuple[str, pd.DataFrame, str]]:
    yield "wide", wide_rows(200_000)[[*WIDE, "label"]], "label"
    yield "flights", flights(), "label"
    for file, label in (argument.rsplit(":", 1) for argument in sys.argv[1:]):
        rows = (pd.read_csv if file.endswith(".csv") else pd.read_parquet)(file)
        yield Path(file).stem, rows, label


def with_gaps(rows: pd.DataFrame, label: str, gaps: Gaps, seed: int) -> pd.DataFrame:
    """Blank values in every third feature."""
    random, features = np.random.default_rng(seed), rows.columns.drop(label)
    ranks = rows.rank(pct=True)
    for name, other in zip(features[::3], features[1::3], strict=False):
        is_gap = random.random(len(rows)) < gaps(ranks[name], ranks[other], ranks[label])
        rows = rows.assign(**{name: rows[name].mask(is_gap)})
    return rows


def fit(rows: pd.DataFrame, label: str, seed: int, fills: bool) -> tuple[float, float]:
    """Return the held-out loss and the seconds. Tables of any width are filled, to have more."""
    is_test = np.random.default_rng(seed).random(len(rows)) < 0.25
    with patch.object(xgboost_missing, "MIN_VALUES", 0 if fills else np.inf):
        started = time.perf_counter()
        model = train(rows[~is_test], label, seed=seed, verbose=False)
        seconds = time.perf_counter() - started
    return evaluate(rows[is_test], model)["logloss" if model.classes else "rmse"], seconds


if __name__ == "__main__":
    print_heading(["Change in loss, and speed", *GAPS])
    for name, rows, label in tables():
        cells = []
        for gaps in GAPS.values():
            versions = [with_gaps(rows, label, gaps, seed) for seed in SEEDS]
            own, filled = (
                np.mean([fit(versions[seed], label, seed, fills) for seed in SEEDS], axis=0)
                for fills in (False, True)
            )
            cells.append(f"{filled[0] / own[0] - 1:+.2%}, {own[1] / filled[1]:.1f}x")
        print_row([name, *cells])
