"""Compiles the kernel, once in a process, and runs it on a model's tables."""

import ctypes
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupola.core.conf import task_threads
from cupola_adapters.kernel.program import INTEGERS, Program, array_types
from cupola_adapters.kernel.tables import BLOCK, Tables

_CACHE_LINE = 64
_WORK_WORTH_A_THREAD = 1 << 24  # Rows times swept splits: about half a millisecond.
_ARRAYS = list(array_types(None))
_compiling = Lock()

Columns = Sequence[NDArray[Any]] | NDArray[Any]


class Kernel:
    """Runs the compiled kernel on one model's tables."""

    def __init__(self, tables: Tables, cpu: str | None = None) -> None:
        self.tables = tables
        with _compiling:
            _, self._function = _compiled(tables.cuts.dtype == np.float64, tables.is_masked, cpu)
        self._addresses = {
            name: array.ctypes.data for name, array in vars(tables).items() if name in _ARRAYS
        }

    def add_trees(self, columns: Columns, margins: NDArray[Any]) -> None:
        """Add the trees' leaf values to `margins` in place, on several threads if that pays.

        `margins` is contiguous, with shape (margins, rows). Columns are floats of any stride.
        """
        tables, rows = self.tables, margins.shape[1]
        layout = _layout(columns)

        def run(span: tuple[int, int]) -> None:
            lanes = np.empty(tables.lane_count * BLOCK + _CACHE_LINE, np.uint8)
            first_lane = lanes.ctypes.data
            addresses = self._addresses | {
                "columns": layout.ctypes.data,
                "margins": margins.ctypes.data,
                "lanes": first_lane + -first_lane % _CACHE_LINE,
            }
            counts = (rows, len(tables.sources), len(tables.trees))
            self._function(*span, *counts, *(addresses[name] for name in _ARRAYS))

        work = rows * (len(tables.steps) + 100 * tables.lane_count)
        threads = min(task_threads(), work // _WORK_WORTH_A_THREAD, rows // BLOCK)
        if threads < 2:
            run((0, rows))
            return
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, pairwise(rows * part // threads for part in range(threads + 1))))


def _layout(columns: Columns) -> NDArray[np.int64]:
    """Return each column's address, stride and item size."""
    if not isinstance(columns, np.ndarray):
        return np.array([(c.ctypes.data, c.strides[0], c.itemsize) for c in columns], np.int64)
    layout = np.empty((len(columns), 3), np.int64)
    layout[:, 0] = columns.ctypes.data + columns.strides[0] * np.arange(len(columns))
    layout[:, 1:] = columns.strides[1], columns.itemsize
    return layout


@cache
def _compiled(in_doubles: bool, is_masked: bool, cpu: str | None) -> tuple[Any, Any]:
    engine, address = Program(in_doubles, is_masked).compile(cpu)
    kinds = [ctypes.c_int64] * len(INTEGERS) + [ctypes.c_void_p] * len(_ARRAYS)
    return engine, ctypes.CFUNCTYPE(None, *kinds)(address)
