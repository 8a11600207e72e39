"""Compiles the kernels, once in a process, and runs them on a model's tables."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupola.core.conf import task_threads
from cupola_adapters.arrays import Floats
from cupola_adapters.kernel.llvm import DOUBLE, FLOAT, Compiled, Function
from cupola_adapters.kernel.program import Program
from cupola_adapters.kernel.rank_tables import BLOCK
from cupola_adapters.kernel.shap_program import ROWS_AT_ONCE, ShapProgram
from cupola_adapters.kernel.shap_tables import ShapTables
from cupola_adapters.kernel.tables import Tables

_CACHE_LINE = 64
_WORK_WORTH_A_THREAD = 1 << 24  # Rows times swept splits: about half a millisecond.
_SWEEPS_PER_VISIT = 50
_compiling = Lock()

Columns = Sequence[NDArray[Any]] | NDArray[Any]


class _Runner:
    """Runs a program on one model's tables, on several threads if that pays."""

    def __init__(
        self,
        tables: Tables | ShapTables,
        cpu: str | None,
        program: Callable[..., Function],
        *options: bool,
    ) -> None:
        ranks = tables.ranks
        with _compiling:
            self._function = _compiled(cpu, program, ranks.cuts.dtype == np.float64, *options)
        arrays = (vars(ranks) | vars(tables)).items()
        self._arguments = {name: a.ctypes.data for name, a in arrays if isinstance(a, np.ndarray)}
        self._arguments["source_count"] = len(ranks.sources)
        self._lane_count = ranks.lane_count

    def _run(
        self, columns: Columns, sweeps: int, scratch: Mapping[str, int], **arguments: int
    ) -> None:
        """Run on all rows. Each thread gets its own arrays, of the bytes that `scratch` gives."""
        layout, rows = _layout(columns), len(columns[0])
        arguments |= self._arguments | {"columns": layout.ctypes.data}
        sizes = {**scratch, "lanes": self._lane_count * BLOCK}

        def run(span: tuple[int, int]) -> None:
            memory = np.empty(sum(sizes.values()) + _CACHE_LINE, np.uint8)
            address = memory.ctypes.data
            own, address = {}, address + -address % _CACHE_LINE
            for name, size in sizes.items():
                own[name], address = address, address + size
            self._function(arguments | own | {"start": span[0], "stop": span[1]})

        work, blocks = rows * (sweeps + 100 * self._lane_count), -(-rows // BLOCK)
        threads = min(task_threads(), work // _WORK_WORTH_A_THREAD, rows // BLOCK)
        if threads < 2:
            run((0, rows))
            return
        edges = [min(rows, blocks * part // threads * BLOCK) for part in range(threads + 1)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, pairwise(edges)))


class Kernel(_Runner):
    """Scores rows with one model's trees."""

    def __init__(self, tables: Tables, cpu: str | None = None) -> None:
        super().__init__(tables, cpu, Program, tables.is_masked)
        self.tables = tables

    def add_trees(self, columns: Columns, margins: NDArray[Any]) -> None:
        """Add the trees' leaf values to `margins` in place.

        `margins` is contiguous, with shape (margins, rows). Columns are floats of any stride.
        """
        self._run(
            columns,
            len(self.tables.steps),
            {},
            margins=margins.ctypes.data,
            rows=margins.shape[1],
            tree_count=len(self.tables.trees),
        )


class ShapKernel(_Runner):
    """Computes the SHAP values of one model's trees."""

    def __init__(self, tables: ShapTables, cpu: str | None = None) -> None:
        super().__init__(tables, cpu, ShapProgram)
        self.tables = tables

    def contributions(self, columns: Columns, margins: Sequence[int]) -> Floats:
        """Return these margins' SHAP values, with shape (margins, features + 1, rows).

        The last is the mean of the trees alone.
        """
        tables, rows = self.tables, len(columns[0])
        found = np.zeros((len(margins), len(columns) + 1, rows + -rows % ROWS_AT_ONCE))
        slots = tables.slot_count * BLOCK
        for margin, values in zip(margins, found, strict=True):
            self._run(
                columns,
                _SWEEPS_PER_VISIT * len(tables.visits) // len(tables.means),
                {"products": slots * found.itemsize, "passes": slots},
                contributions=values.ctypes.data,
                rows=found.shape[2],
                first_tree=int(tables.first_trees[margin]),
                end_tree=int(tables.first_trees[margin + 1]),
            )
            values[-1] = tables.means[margin]
        return found[..., :rows]


def _layout(columns: Columns) -> NDArray[np.int64]:
    """Return each column's address, stride and item size."""
    if not isinstance(columns, np.ndarray):
        return np.array([(c.ctypes.data, c.strides[0], c.itemsize) for c in columns], np.int64)
    layout = np.empty((len(columns), 3), np.int64)
    layout[:, 0] = columns.ctypes.data + columns.strides[0] * np.arange(len(columns))
    layout[:, 1:] = columns.strides[1], columns.itemsize
    return layout


@cache
def _compiled(
    cpu: str | None, program: Callable[..., Function], in_doubles: bool, *options: bool
) -> Compiled:
    return program(DOUBLE if in_doubles else FLOAT, *options).compile(cpu)
