"""`train` beside SparkXGBClassifier at the same settings, and its memory as tables grow."""

import argparse
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.sql import DataFrame
from sklearn.metrics import roc_auc_score
from xgboost.spark import SparkXGBClassifier

from common import (
    CACHE,
    FLIGHT_NUMBERS,
    FLIGHT_TEXT,
    WIDE,
    flights,
    local_session,
    print_heading,
    print_row,
    wide_rows,
    wide_table,
)
from cupola import BoosterModelAdapter, train
from cupola.core.conf import usable_cores
from cupola.data.dataset_view import DatasetView

WORKERS = usable_cores()
SETTINGS = {"n_estimators": 100, "max_depth": 6}


def sparkxgb(frame: DataFrame, features: list[str], as_vector: bool) -> BoosterModelAdapter:
    categories = {}
    if texts := [name for name in features if name in FLIGHT_TEXT]:
        indexer = StringIndexer(inputCols=texts, outputCols=[f"{name}_" for name in texts]).fit(
            frame
        )
        categories = dict(zip(texts, indexer.labelsArray, strict=True))
        frame = indexer.transform(frame)
    columns = [f"{name}_" if name in texts else name for name in features]
    if as_vector:
        frame = VectorAssembler(
            inputCols=columns, outputCol="features", handleInvalid="keep"
        ).transform(frame)
    estimator = SparkXGBClassifier(
        features_col="features" if as_vector else columns, num_workers=WORKERS, **SETTINGS
    )
    return BoosterModelAdapter(estimator.fit(frame).get_booster(), features, categories)


def stored(name: str, rows: pd.DataFrame) -> DatasetView:
    CACHE.mkdir(exist_ok=True)
    files = [CACHE / f"{name}-{part}.parquet" for part in range(WORKERS)]
    for part, file in enumerate(files):
        rows[part::WORKERS].to_parquet(file, index=False)
    return DatasetView.of_files(files)


def tables() -> dict[str, Callable[[], tuple[DatasetView, pd.DataFrame, list[str]]]]:
    """Each gives training rows, test rows and the features."""

    def of_flights() -> tuple[DatasetView, pd.DataFrame, list[str]]:
        rows = flights()
        return stored("flights", rows[rows.index % 5 > 0]), rows[::5], FLIGHT_TEXT + FLIGHT_NUMBERS

    def of_500() -> tuple[DatasetView, pd.DataFrame, list[str]]:
        rows = wide_rows(100_000, width=500)
        return stored("500", rows[:50_000]), rows[50_000:], list(rows.filter(like="x"))

    test = wide_rows(200_000, seed=999)
    return {
        "100k rows": lambda: (wide_table(100_000), test, WIDE),
        "1M rows": lambda: (wide_table(1_000_000), test, WIDE),
        "Flights": of_flights,
        "500 columns, 50k rows": of_500,
    }


def speed(options: argparse.Namespace) -> None:
    def ways(
        view: DatasetView, features: list[str]
    ) -> dict[str, Callable[[], BoosterModelAdapter]]:
        frame, common = (
            view.dataframe(spark),
            {"features": features, "params": SETTINGS, "verbose": False},
        )
        return {
            "SparkXGB, vector": lambda: sparkxgb(frame, features, as_vector=True),
            "SparkXGB, columns": lambda: sparkxgb(frame, features, as_vector=False),
            "`train`": lambda: train(view, "label", **common),
            f"`workers={WORKERS}`": lambda: train(view, "label", workers=WORKERS, **common),
            "The same, from any frame": lambda: train(
                frame.where("true"), "label", workers=WORKERS, **common
            ),
        }

    warm_up = ways(wide_table(20_000), WIDE)
    print_heading(["Table", *warm_up, "AUC, SparkXGB", "AUC, `train`"])
    for name, table in tables().items():
        if options.only and name not in options.only:
            continue
        view, test, features = table()
        seconds, areas = [], []
        for way, fit in ways(view, features).items():
            warm_up[way]()  # Spark stops a Python worker that has idled for a minute.
            times = []
            for _ in range(options.repeats):
                started = time.perf_counter()
                model = fit()
                times.append(time.perf_counter() - started)
            seconds.append(min(times))
            areas.append(roc_auc_score(test["label"], model.predict(test)["probability_1"]))
        ours = [f"{taken:.1f} s, {min(seconds[:2]) / taken:.1f}x" for taken in seconds[2:]]
        spread = [f"{min(part):.4f} to {max(part):.4f}" for part in (areas[:2], areas[2:])]
        print_row([name, *(f"{taken:.1f} s" for taken in seconds[:2]), *ours, *spread])


@contextmanager
def peak_megabytes() -> Iterator[dict[str, int]]:
    """Of memory that no file backs, for this process and the largest Python worker. Linux only."""
    peaks, done = {"driver": 0, "worker": 0}, threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
                with suppress(OSError, psutil.Error, IndexError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    if "python" in process.name():
                        role = "driver" if process == psutil.Process() else "worker"
                        peaks[role] = max(
                            peaks[role], int(status.split("RssAnon:")[1].split()[0]) >> 10
                        )

    threading.Thread(target=watch).start()
    try:
        yield peaks
    finally:
        done.set()


def memory(options: argparse.Namespace) -> None:
    print_heading(["Rows", "Learner", "Rounds", "Time", "Driver's peak", "A worker's peak"])
    views = {rows: wide_table(rows, files=rows // 125_000) for rows in (1_000_000, 10_000_000)}
    for rows, view in views.items():
        for learner, limit in (("xgboost", None), ("xgboost", "1g"), ("lightgbm", None))[
            :: 1 if rows > 1e6 else 2
        ]:
            with peak_megabytes() as peaks:
                started = time.perf_counter()
                train(
                    view,
                    "label",
                    features=WIDE,
                    learner=learner,
                    rounds=20,
                    memory=limit,
                    verbose=False,
                )
            name = learner + (f", `memory={limit!r}`" if limit else "")
            print_row(
                [
                    f"{rows:,}",
                    name,
                    20,
                    f"{time.perf_counter() - started:.1f} s",
                    *(f"{peak} MB" for peak in peaks.values()),
                ]
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["speed", "memory"])
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    spark = local_session(WORKERS)
    {"speed": speed, "memory": memory}[arguments.table](arguments)
