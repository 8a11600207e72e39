"""Chooses between the kernel and the native library, which give the same margins.

The figures are rough costs on one core. They need only be right to within a factor of two.
"""

from __future__ import annotations

import warnings
from threading import Lock, Thread
from typing import TYPE_CHECKING

from cupola.core.conf import task_threads
from cupola_adapters.kernel.forest import damaged
from cupola_adapters.kernel.lanes import TooLargeError
from cupola_adapters.kernel.tables import BLOCK, Tables, lay_out
from cupola_adapters.learners import LEARNERS
from cupola_adapters.oracle import Oracle
from cupola_adapters.spec import ModelSpec

if TYPE_CHECKING:
    from cupola_adapters.kernel.runner import Kernel

_SECONDS_TO_COMPILE = 0.3
_SECONDS_PER_MODEL_BYTE = 40e-9
_NATIVE_SECONDS_PER_CALL = 200e-6
_NATIVE_SECONDS_PER_TREE = 20e-9
_SECONDS_PER_STEP = 4e-9  # For a whole block, however few rows it has.
_SECONDS_PER_LANE = 0.5e-9


class Router:
    """Compiles a model's kernel when that pays, and picks the faster way to score a batch."""

    def __init__(self, spec: ModelSpec, model_file: bytes, oracle: Oracle) -> None:
        self._spec = spec
        self._model_file = model_file
        self._oracle = oracle
        self._lock = Lock()
        self._is_prepared = False
        self._kernel: Kernel | None = None
        self._native_seconds = 0.0
        self._preparing: Thread | None = None

    def kernel_for_call(self, rows: int) -> Kernel | None:
        """Return the kernel for one `predict` call, or None if the library should score it.

        It waits for compilation only if this one call repays it. Many small calls start the
        compilation in the background.
        """
        if not self._oracle.link_agrees:
            return None
        if not self._is_prepared:
            cost = _SECONDS_TO_COMPILE + len(self._model_file) * _SECONDS_PER_MODEL_BYTE
            seconds = self._native_cost(rows) / task_threads()
            self._native_seconds += seconds
            if seconds > 1.5 * cost:
                self.prepare()
            elif self._native_seconds > 2 * cost and not self._preparing:
                self._preparing = Thread(target=self.prepare, name="cupola-kernel")
                self._preparing.start()
        return self._if_faster(rows)

    def kernel_for_batches(self) -> Kernel | None:
        """Return the kernel for a long run of batches, or None if the library should score them.

        It always compiles: on a worker, the kernel is ready sooner than the library is imported.
        """
        if not self._oracle.link_agrees:
            return None
        self.prepare()
        return self._if_faster(100 * BLOCK)

    def prepare(self) -> Kernel | None:
        """Compile and return the kernel, or None if it cannot run this model or disagrees."""
        with self._lock:
            if not self._is_prepared:
                self._kernel = self._checked_kernel()
                self._is_prepared = True
        return self._kernel

    def _checked_kernel(self) -> Kernel | None:
        if not (tables := self._tables()):
            return None
        from cupola_adapters.kernel.runner import Kernel

        kernel = Kernel(tables)
        if self._oracle.agrees_with(kernel):
            return kernel
        warnings.warn(
            f"Cupola's kernel and {self._spec.learner} disagree on this model, so the library "
            "scores it, more slowly. Please report this, with the library's version.",
            stacklevel=1,
        )
        return None

    def _tables(self) -> Tables | None:
        spec = self._spec
        try:
            forest = LEARNERS[spec.learner].model.read_forest(self._model_file, spec)
        except (ValueError, LookupError, TypeError, OverflowError) as error:
            raise damaged() from error
        if forest is None:
            return None
        try:
            return lay_out(forest, forest.levels(len(spec.features), spec.objective.margins))
        except TooLargeError:
            return None

    def _if_faster(self, rows: int) -> Kernel | None:
        if not self._kernel:
            return None
        tables = self._kernel.tables
        sweeping = -(-rows // BLOCK) * len(tables.steps) * _SECONDS_PER_STEP
        cost = sweeping + rows * tables.lane_count * _SECONDS_PER_LANE
        return self._kernel if cost < self._native_cost(rows) else None

    def _native_cost(self, rows: int) -> float:
        trees = self._spec.rounds * self._spec.objective.margins
        return _NATIVE_SECONDS_PER_CALL + rows * trees * _NATIVE_SECONDS_PER_TREE
