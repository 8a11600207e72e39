"""`tune` beside FLAML, and `train` beside the native libraries. Every fifth row is held out.

Each table is given as FILE:LABEL, or FILE:LABEL:GROUP for ranking. Flights is always included.
"""

import argparse
import logging
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.metrics import accuracy_score, ndcg_score, r2_score, roc_auc_score

from common import flights, local_session, print_heading, print_row
from cupola import train, tune


class Table:
    def __init__(self, name: str, rows: pd.DataFrame, label: str, group: str | None = None) -> None:
        self.name, self.label, self.group = name, label, group
        rows = rows.sort_values(group, kind="stable") if group else rows
        is_test = (pd.factorize(rows[group])[0] if group else np.arange(len(rows))) % 5 == 0
        self.training, self.test = rows[~is_test], rows[is_test]
        kinds = rows[label].nunique()
        self.metric = (
            "ndcg" if group else "auc" if kinds == 2 else "accuracy" if kinds < 20 else "r2"
        )
        # The peers take text as pandas categories, and labels as codes.
        texts = rows.select_dtypes(exclude=["number", "bool"]).columns
        coded = rows.astype(dict.fromkeys(texts, "category"))
        labels = (
            pd.Series(pd.factorize(rows[label], sort=True)[0], rows.index)
            if self.classifies
            else rows[label]
        )
        features = coded.drop(columns=[label, *filter(None, [group])])
        self.x, self.y, self.test_x, self.test_y = (
            features[~is_test],
            labels[~is_test],
            features[is_test],
            labels[is_test],
        )
        self.sizes = self.training.groupby(group, sort=False).size().to_numpy() if group else None

    @property
    def classifies(self) -> bool:
        return self.metric in ("auc", "accuracy")

    def grade(self, predicted: np.ndarray) -> float:
        """Of probabilities by class, or of plain predictions."""
        if self.metric == "auc":
            return roc_auc_score(self.test_y, predicted[:, 1])
        if self.metric == "accuracy":
            return accuracy_score(self.test_y, predicted.argmax(axis=1))
        if not self.group:
            return r2_score(self.test_y, predicted)
        queries = self.test.assign(score=predicted).groupby(self.group)
        return np.mean(
            [
                ndcg_score([2 ** q[self.label] - 1], [q["score"]])
                for _, q in queries
                if len(q) > 1 and q[self.label].any()
            ]
        )

    def grade_peer(self, model: object) -> float:
        return self.grade((model.predict_proba if self.classifies else model.predict)(self.test_x))

    def grade_ours(self, adapter: object) -> float:
        scored = adapter.predict(self.test)
        return self.grade(
            (scored.iloc[:, 1:] if self.classifies else scored["prediction"]).to_numpy()
        )


def by_flaml(table: Table, seconds: float, seed: int) -> float:
    from flaml import AutoML

    automl = AutoML()
    task = "rank" if table.group else "classification" if table.classifies else "regression"
    groups = {"groups": pd.factorize(table.training[table.group])[0]} if table.group else {}
    metric = table.metric.replace("auc", "roc_auc")
    automl.fit(
        table.x.reset_index(drop=True),
        table.y.reset_index(drop=True),
        task=task,
        metric=metric,
        time_budget=seconds,
        seed=seed,
        n_jobs=-1,
        verbose=0,
        mlflow_logging=False,
        **groups,
    )
    return table.grade_peer(automl)


def by_tune(table: Table, seconds: float, seed: int) -> float:
    options = {"metric": table.metric, "group": table.group, "seed": seed, "verbose": False}
    return table.grade_ours(
        tune(table.training, table.label, time_budget=seconds, **options).adapter
    )


def automl(tables: list[Table], options: argparse.Namespace) -> None:
    runs = {
        "FLAML, 30 s": (by_flaml, 30),
        "`tune`, 15 s": (by_tune, 15),
        "`tune`, 30 s": (by_tune, 30),
    }
    print_heading(["Table", "Metric", *runs])
    for table in tables:
        cells = []
        for run, seconds in runs.values():
            scores, longest = [], 0.0
            for seed in range(options.seeds):
                started = time.perf_counter()
                scores.append(run(table, seconds, seed))
                longest = max(longest, time.perf_counter() - started)
            cells.append(f"{np.mean(scores):.4f} ± {np.ptp(scores) / 2:.4f} ({longest:.0f} s)")
        print_row([table.name, table.metric, *cells])


def quality(tables: list[Table], options: argparse.Namespace) -> None:
    local_session(2)
    print_heading(["Table", "Metric", "Learner", "Native", "`train`", "`train`, two workers"])
    for table in tables:
        kind = "Ranker" if table.group else "Classifier" if table.classifies else "Regressor"
        natives = {
            "xgboost": getattr(xgboost, f"XGB{kind}")(enable_categorical=True),
            "lightgbm": getattr(lightgbm, f"LGBM{kind}")(verbose=-1),
        }
        for learner, native in natives.items():
            native.fit(table.x, table.y, **({"group": table.sizes} if table.group else {}))
            common = {"learner": learner, "group": table.group, "verbose": False}
            ours = [
                table.grade_ours(train(table.training, table.label, workers=n, **common))
                for n in (1, 2)
            ]
            print_row(
                [
                    table.name,
                    table.metric,
                    learner,
                    *(f"{s:.4f}" for s in [table.grade_peer(native), *ours]),
                ]
            )


def read(argument: str) -> Table:
    file, *columns = argument.split(":")
    rows = pd.read_csv(file) if file.endswith(".csv") else pd.read_parquet(file)
    return Table(Path(file).stem, rows, *columns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["automl", "quality"])
    parser.add_argument("files", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    given = [*map(read, arguments.files), Table("flights", flights(), "label")]
    {"automl": automl, "quality": quality}[arguments.table](given, arguments)
