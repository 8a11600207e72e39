"""`explain` and `score(explain=)` beside the libraries' own SHAP values and the shap package.

Everything runs on one core. The peers are timed on fewer rows, since their time is by the row.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # Before any library reads it.

from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import shap
import xgboost

from common import (
    FLIGHT_TEXT,
    WIDE,
    best_seconds,
    flights,
    print_heading,
    print_row,
    wide_booster,
    wide_rows,
)
from cupola import BoosterModelAdapter, score

ROWS, PEER_ROWS = 50_000, 500


def models() -> Iterator[tuple[str, Any, pd.DataFrame]]:
    for name, settings in {
        "XGBoost, depth 6": (100, 6),
        "XGBoost, depth 10": (100, 10),
        "XGBoost, 500 features": (100, 6, 500),
        "XGBoost, 7 classes": (100, 6, len(WIDE), 7),
    }.items():
        booster = wide_booster(*settings)
        yield name, booster, wide_rows(ROWS, 1, booster.num_features()).filter(like="x")
    rows = wide_rows(ROWS)
    for depth, leaves in ((6, 63), (10, 500)):
        model = lightgbm.LGBMClassifier(max_depth=depth, num_leaves=leaves, verbose=-1)
        yield f"LightGBM, depth {depth}", model.fit(rows[WIDE], rows["label"]).booster_, rows[WIDE]

    rows = flights().astype(dict.fromkeys(FLIGHT_TEXT, "category"))
    labels = rows.pop("label")
    fitted = xgboost.XGBClassifier(enable_categorical=True).fit(rows, labels)
    yield "Flights, XGBoost with categories", fitted.get_booster(), rows[:ROWS]
    model = lightgbm.LGBMClassifier(max_depth=6, verbose=-1).fit(rows, labels)
    yield "Flights, LightGBM with categories", model.booster_, rows[:ROWS]


def native(booster: Any, rows: pd.DataFrame) -> np.ndarray:
    if isinstance(booster, lightgbm.Booster):
        return booster.predict(rows, pred_contrib=True)
    data = xgboost.DMatrix(rows, enable_categorical=True)
    return booster.predict(data, pred_contribs=True, validate_features=False)


def by_shap(explainer: Any, rows: pd.DataFrame) -> Any:
    return explainer.shap_values(rows, check_additivity=False)


def explained(booster: Any, rows: pd.DataFrame) -> pd.DataFrame:
    return BoosterModelAdapter(booster, features=list(rows)).explain(rows)


def with_reasons(booster: Any, rows: pd.DataFrame) -> None:
    with TemporaryDirectory() as folder:
        model = BoosterModelAdapter(booster, features=list(rows))
        score(rows, model, [], into=f"{folder}/scores", explain=3, verbose=False)


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print_heading(
        ["100 rounds", "Native", "shap", "`explain`", "`score(explain=3)`", "Largest difference"]
    )
    for name, booster, rows in models():
        few = rows[:PEER_ROWS]
        peers = partial(native, booster, few), partial(by_shap, shap.TreeExplainer(booster), few)
        theirs = [best_seconds(peer, 1) / PEER_ROWS for peer in peers]
        expected = native(booster, few).reshape(PEER_ROWS, -1)
        error = np.abs(explained(booster, rows)[:PEER_ROWS].to_numpy() - expected).max()
        ours = [
            best_seconds(partial(f, booster, rows), 1) / ROWS for f in (explained, with_reasons)
        ]
        print_row(
            [
                name,
                *(f"{each * 1e6:,.0f} µs" for each in theirs),
                *(f"{each * 1e6:,.0f} µs, {min(theirs) / each:.0f}x" for each in ours),
                f"{error:.0e}",
            ]
        )
