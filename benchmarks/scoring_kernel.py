"""The kernel beside other tree scorers on one thread, and `predict` beside the native call."""

import os

os.environ["OMP_NUM_THREADS"] = os.environ.get("THREADS", "1")  # Before any library reads it.

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost

from common import (
    CACHE,
    FLIGHT_TEXT,
    WIDE,
    best_seconds,
    flights,
    print_heading,
    print_row,
    wide_booster,
    wide_rows,
)
from cupola import BoosterModelAdapter

Predict = Callable[[], Any]


def native(booster: Any, data: Any) -> Predict:
    if isinstance(booster, xgboost.Booster):
        return lambda: booster.inplace_predict(data, validate_features=False)
    return lambda: booster.predict(data)


def treelite_model(booster: Any) -> Any:
    import treelite

    is_xgboost = isinstance(booster, xgboost.Booster)
    return (treelite.frontend.from_xgboost if is_xgboost else treelite.frontend.from_lightgbm)(
        booster
    )


def by_treelite(booster: Any, matrix: np.ndarray, name: str) -> Predict:
    import treelite

    model = treelite_model(booster)
    return lambda: treelite.gtil.predict(model, matrix, nthread=1)


def by_tl2cgen(booster: Any, matrix: np.ndarray, name: str) -> Predict:
    import tl2cgen

    library = CACHE / f"{name}.so"
    if not library.exists():
        params = {"quantize": 1, "parallel_comp": 16}
        tl2cgen.export_lib(treelite_model(booster), "gcc", library, params, nthread=os.cpu_count())
    predictor = tl2cgen.Predictor(library, nthread=1)
    data = tl2cgen.DMatrix(matrix)
    return lambda: predictor.predict(data)


def by_onnx(booster: Any, matrix: np.ndarray, name: str) -> Predict | None:
    import onnxmltools
    import onnxruntime
    from onnxmltools.convert.common.data_types import FloatTensorType

    if not isinstance(booster, xgboost.Booster):
        return None  # It rounds LightGBM's thresholds to 32 bits, so its scores differ.
    types = [("x", FloatTensorType([None, matrix.shape[1]]))]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    model = onnxmltools.convert_xgboost(booster, initial_types=types).SerializeToString()
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, {"x": matrix})[1][:, 1]


def by_lleaves(booster: Any, matrix: np.ndarray, name: str) -> Predict | None:
    if isinstance(booster, xgboost.Booster):
        return None
    try:
        import lleaves

        booster.save_model(CACHE / f"{name}.txt")
        model = lleaves.Model(str(CACHE / f"{name}.txt"))
        model.compile(cache=str(CACHE / f"{name}.lleaves"))
    except (RuntimeError, AttributeError, ImportError) as error:
        print(f"lleaves does not run with this llvmlite: {str(error)[:100]}")
        return None
    return lambda: model.predict(matrix, n_jobs=1)


def wide_lightgbm(leaves: int) -> lightgbm.Booster:
    rows = wide_rows(100_000)
    params = {"objective": "binary", "num_leaves": leaves, "verbose": -1}
    return lightgbm.train(params, lightgbm.Dataset(rows[WIDE].to_numpy(), rows["label"]), 300)


def ready(booster: Any, frame: pd.DataFrame) -> Predict:
    adapter = BoosterModelAdapter(booster, features=list(frame))
    adapter.scorer.router.prepare()
    return lambda: adapter.predict(frame)


def timed_and_compared(theirs: Predict, scores: pd.DataFrame, repeats: int) -> float:
    expected = np.reshape(theirs(), (len(scores), -1))
    np.testing.assert_allclose(scores.iloc[:, -expected.shape[1] :], expected, rtol=0, atol=1e-5)
    return best_seconds(theirs, repeats)


def peers(rows: int) -> None:
    others = {
        "Treelite": by_treelite,
        "TL2cgen": by_tl2cgen,
        "ONNX Runtime": by_onnx,
        "lleaves": by_lleaves,
    }
    models = {
        "XGBoost, depth 6": wide_booster(300, 6),
        "XGBoost, depth 8": wide_booster(300, 8),
        "LightGBM, 31 leaves": wide_lightgbm(31),
    }
    frame = wide_rows(rows, seed=1)[WIDE]
    print_heading(
        ["300 trees", "Native", *others, "Cupola", "Against native", "Against the fastest"]
    )
    for name, booster in models.items():
        matrix = np.ascontiguousarray(frame, "f4" if "XGBoost" in name else "f8")
        ours = ready(booster, frame)
        file_name = "".join(filter(str.isalnum, name))
        theirs = [
            native(booster, matrix),
            *(by(booster, matrix, file_name) for by in others.values()),
        ]
        times = [predict and timed_and_compared(predict, ours(), 1) for predict in theirs]
        seconds = best_seconds(ours, 2)
        ratios = [f"{taken / seconds:.1f}x" for taken in (times[0], min(filter(None, times)))]
        print_row([name, *(f"{t:.2f} s" if t else "" for t in [*times, seconds]), *ratios])


def other_shapes(rows: int) -> Iterator[tuple[str, Any, pd.DataFrame, Any]]:
    """A name, a booster, our input, and the input that suits the native call best."""
    for name, settings in {
        "10 trees, depth 6": (10, 6),
        "2,000 trees, depth 6": (2000, 6),
        "300 trees, depth 3": (300, 3),
        "100 trees, depth 12": (100, 12),
        "500 features": (100, 6, 500),
        "7 classes, 100 rounds": (100, 6, len(WIDE), 7),
    }.items():
        booster = wide_booster(*settings)
        frame = wide_rows(rows, seed=1, width=booster.num_features()).filter(like="x")
        yield name, booster, frame, np.ascontiguousarray(frame, "f4")
    frame = wide_rows(rows, seed=1)[WIDE]
    yield "LightGBM, 1,000 leaves", wide_lightgbm(1000), frame, np.ascontiguousarray(frame)

    frame = flights()
    labels, coded = frame.pop("label"), frame.astype(dict.fromkeys(FLIGHT_TEXT, "category"))
    for depth in (6, 10):
        model = xgboost.XGBClassifier(n_estimators=100, max_depth=depth, enable_categorical=True)
        yield (
            f"Flights, XGBoost depth {depth}",
            model.fit(coded, labels).get_booster(),
            frame,
            coded,
        )
    model = lightgbm.LGBMClassifier(verbose=-1).fit(coded, labels)
    yield "Flights, LightGBM", model.booster_, frame, coded


def shapes(rows: int) -> None:
    print_heading(["Model", "Native", "Cupola", "Ratio"])
    for name, booster, frame, data in other_shapes(rows // 5):
        ours = ready(booster, frame)
        theirs, seconds = (
            timed_and_compared(native(booster, data), ours(), 2),
            best_seconds(ours, 2),
        )
        print_row([name, f"{theirs:.3f} s", f"{seconds:.3f} s", f"{theirs / seconds:.1f}x"])


def sizes(rows: int) -> None:
    """The first call of a new adapter, and later calls, against the native call on that frame."""
    print_heading(["Model", "Rows", "Native", "First call", "Later calls"])
    for name, booster in {"XGBoost": wide_booster(300, 6), "LightGBM": wide_lightgbm(31)}.items():
        for count in (1, 100, 10_000, 100_000, 2 * rows):
            frame = wide_rows(count, seed=1)[WIDE]
            repeats = min(200, max(1, 200_000 // count))
            ours = ready(booster, frame)
            theirs = timed_and_compared(native(booster, frame), ours(), repeats)
            fresh = [BoosterModelAdapter(booster, features=WIDE) for _ in range(min(repeats, 3))]
            first = best_seconds(lambda: fresh.pop().predict(frame), len(fresh))  # noqa: B023
            ratios = [f"{theirs / taken:.1f}x" for taken in (first, best_seconds(ours, repeats))]
            print_row([name, f"{count:,}", f"{theirs * 1000:,.2f} ms", *ratios])


if __name__ == "__main__":
    tables = {table.__name__: table for table in (peers, shapes, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=list(tables), default=list(tables))
    parser.add_argument("--rows", type=int, default=500_000)
    options = parser.parse_args()
    for table in options.tables:
        tables[table](options.rows)
