"""Converts rows into XGBoost's matrices."""

from collections.abc import Callable
from tempfile import gettempdir
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import xgboost

from cupola.core.conf import scratch_folder
from cupola.ml.learners.base import Part, Rows, Table, WorkerResources
from cupola.ml.learners.xgboost_missing import DenseLayout, Filling, dense_layout
from cupola_adapters.arrays import Floats

_POINTS_PER_BIN = 16
_MAX_VALUES_SORTED = 1 << 24
_MIN_ROWS_SORTED = 1 << 16
_VALUES_PER_PAGE = 1 << 23


class Binned(NamedTuple):
    """Holds the training and validation matrices, and their columns if gaps were filled."""

    matrices: dict[Part, Any]
    layout: DenseLayout | None


def bin_table(
    table: Table, worker_resources: WorkerResources, max_bin: int, filling: Filling, classes: int
) -> Binned:
    """Return the table's matrices, binned at exact quantiles where needed."""
    summary, on_disk = _summary(table, max_bin), worker_resources.on_disk
    is_on_cpu = worker_resources.gpu is None
    layout = dense_layout(table, summary, max_bin, filling, classes) if is_on_cpu else None
    features = layout.features if layout else range(summary.shape[1])
    types = ["c" if position in table.category_counts else "q" for position in features]
    common: dict[str, Any] = {"nthread": worker_resources.threads, "enable_categorical": True}
    cuts = xgboost.QuantileDMatrix(
        layout.bin_starts if layout else summary, feature_types=types, max_bin=max_bin, **common
    )

    def binned(rows: Rows) -> Any:
        kind = xgboost.ExtMemQuantileDMatrix if on_disk else xgboost.QuantileDMatrix
        return kind(_Pages(rows, types, on_disk, layout), ref=cuts, max_bin=max_bin, **common)

    def plain(rows: Rows) -> Any:
        matrix = layout.filled(rows.matrix) if layout else rows.matrix
        return xgboost.DMatrix(matrix, feature_types=types, **common)

    found: dict[Part, Any] = {"training": _labelled(binned(table.training), table.training)}
    if (held_out := table.validation) is not None:
        # Plain values are quicker to predict on.
        found["validation"] = _labelled((binned if on_disk else plain)(held_out), held_out)
    return Binned(found, layout)


def _labelled(matrix: Any, rows: Rows) -> Any:
    matrix.set_info(
        label=rows.label, weight=rows.weight, base_margin=rows.offset, group=rows.group_sizes
    )
    return matrix


def _summary(table: Table, max_bin: int) -> Floats:
    """Return exact quantiles of each feature, for XGBoost to cut at.

    Sorting takes a fraction of the time of XGBoost's own sketch. Rows come in random order, so
    the first of a very large table stand for all.
    """
    matrix = table.training.matrix
    points = _POINTS_PER_BIN * max_bin
    height = max([min(len(matrix), points) + max_bin + 2, *table.category_counts.values()])
    summary = np.full((matrix.shape[1], height), np.nan, np.float32)
    sample = matrix[: max(_MIN_ROWS_SORTED, _MAX_VALUES_SORTED // matrix.shape[1])]
    if len(sample) < len(matrix):
        summary[:, -2:] = np.transpose([np.fmin.reduce(matrix), np.fmax.reduce(matrix)])
    for position, column in enumerate(summary):
        if position in table.category_counts:
            values = np.arange(table.category_counts[position], dtype=np.float32)
        else:
            values = _quantiles(np.sort(sample[:, position]), points, max_bin)
        column[: len(values)] = values
    return summary.T


def _quantiles(ordered: Floats, points: int, max_bin: int) -> Floats:
    values = ordered[: np.searchsorted(ordered, np.float32("nan"))]
    if len(values) <= points:
        return values
    distinct = values[np.append(True, values[1:] != values[:-1])]
    rare_too = distinct if len(distinct) <= max_bin else distinct[:0]
    return np.append(values[np.linspace(0, len(values) - 1, points).astype(int)], rare_too)


class _Pages(xgboost.DataIter):
    """Feeds rows to XGBoost, in pages if they are to be kept on disk or must be copied."""

    def __init__(
        self, rows: Rows, types: list[str], on_disk: bool, layout: DenseLayout | None
    ) -> None:
        # XGBoost removes the files when the matrix goes.
        prefix = f"{scratch_folder() or gettempdir()}/cupola-pages-{uuid4().hex}"
        super().__init__(cache_prefix=prefix if on_disk else None, on_host=False)
        self._matrix, self._types, self._layout = rows.matrix, types, layout
        self._size = max(1, _VALUES_PER_PAGE // len(types) if on_disk or layout else len(rows))
        self._start = 0

    def reset(self) -> None:
        self._start = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._start >= max(1, len(self._matrix)):
            return False
        page = self._matrix[self._start : self._start + self._size]
        input_data(
            data=self._layout.filled(page) if self._layout else page, feature_types=self._types
        )
        self._start += self._size
        return True
