"""Chooses between the kernels and the native library, which give the same answers.

The figures are rough costs on one core. They need only be right to within a factor of two.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from threading import Lock, Thread
from typing import TYPE_CHECKING, Generic, TypeVar

from cupola.core.conf import task_threads
from cupola_adapters.arrays import Ints
from cupola_adapters.kernel.forest import Forest, damaged
from cupola_adapters.kernel.lanes import TooLargeError
from cupola_adapters.kernel.rank_tables import BLOCK
from cupola_adapters.kernel.shap_tables import lay_out_shap
from cupola_adapters.kernel.tables import lay_out
from cupola_adapters.learners import LEARNERS
from cupola_adapters.oracle import Oracle
from cupola_adapters.spec import ModelSpec

if TYPE_CHECKING:
    from cupola_adapters.kernel.runner import Kernel, ShapKernel

K = TypeVar("K")

_SECONDS_TO_COMPILE = 0.3
_SECONDS_PER_MODEL_BYTE = 40e-9
_NATIVE_SECONDS_PER_CALL = 200e-6
_NATIVE_SECONDS_PER_TREE = 20e-9
_NATIVE_SHAP_SECONDS_PER_MODEL_BYTE = 1e-9
_SECONDS_PER_STEP = 4e-9  # For a whole block, however few rows it has.
_SECONDS_PER_LANE = 0.5e-9


class Router:
    """Compiles a model's kernels when that pays, and picks the faster way for a batch."""

    def __init__(self, spec: ModelSpec, model_file: bytes, oracle: Oracle) -> None:
        self._spec = spec
        self._model_file = model_file
        self._oracle = oracle
        cost = _SECONDS_TO_COMPILE + len(model_file) * _SECONDS_PER_MODEL_BYTE
        self._scoring = _OnDemand(self._checked_kernel, cost)
        self._explaining = _OnDemand(self._checked_shap_kernel, cost)

    def kernel_for_call(self, rows: int) -> Kernel | None:
        """Return the kernel for one `predict` call, or None if the library should score it."""
        if not self._oracle.link_agrees:
            return None
        return self._if_faster(self._scoring.if_repaid(self._native_cost(rows)), rows)

    def kernel_for_batches(self, rows: int | None = None) -> Kernel | None:
        """Return the kernel for batches of `rows` in all, or None if the library should score them.

        It compiles unless the rows are few and the library is at hand: on a worker, the kernel is
        ready sooner than the library is imported.
        """
        if rows is not None and self._oracle.is_library_open:
            return self.kernel_for_call(rows)
        return self._if_faster(self.prepare(), 100 * BLOCK) if self._oracle.link_agrees else None

    def shap_kernel_for_call(self, rows: int) -> ShapKernel | None:
        """Return the kernel that explains these rows, or None if the library should."""
        seconds = rows * len(self._model_file) * _NATIVE_SHAP_SECONDS_PER_MODEL_BYTE
        return self._explaining.if_repaid(seconds)

    def prepare(self) -> Kernel | None:
        """Compile and return the kernel, or None if it cannot run this model or disagrees."""
        return self._scoring.prepare()

    def prepare_shap(self) -> ShapKernel | None:
        """Do as `prepare` for the kernel that explains."""
        return self._explaining.prepare()

    def _checked_kernel(self) -> Kernel | None:
        if not (tables := self._laid_out(lay_out)):
            return None
        from cupola_adapters.kernel.runner import Kernel

        kernel = Kernel(tables)
        return kernel if self._trusted(self._oracle.agrees_with(kernel), "scores") else None

    def _checked_shap_kernel(self) -> ShapKernel | None:
        margins = self._spec.objective.margins
        if not (tables := self._laid_out(partial(lay_out_shap, margins=margins))):
            return None
        from cupola_adapters.kernel.runner import ShapKernel

        kernel = ShapKernel(tables)
        return kernel if self._trusted(self._oracle.explains_like(kernel), "explains") else None

    def _trusted(self, agrees: bool, verb: str) -> bool:
        if not agrees:
            warnings.warn(
                f"Cupola's kernel and {self._spec.learner} disagree on this model, so the library "
                f"{verb} it, more slowly. Please report this, with the library's version.",
                stacklevel=1,
            )
        return agrees

    def _laid_out(self, lay_out: Callable[[Forest, Sequence[Ints]], K]) -> K | None:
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

    def _if_faster(self, kernel: Kernel | None, rows: int) -> Kernel | None:
        if not kernel:
            return None
        tables = kernel.tables
        sweeping = -(-rows // BLOCK) * len(tables.steps) * _SECONDS_PER_STEP
        cost = sweeping + rows * tables.ranks.lane_count * _SECONDS_PER_LANE
        return kernel if cost < self._native_cost(rows) else None

    def _native_cost(self, rows: int) -> float:
        trees = self._spec.rounds * self._spec.objective.margins
        return _NATIVE_SECONDS_PER_CALL + rows * trees * _NATIVE_SECONDS_PER_TREE


class _OnDemand(Generic[K]):
    """Makes a kernel once, at a cost of about `seconds`."""

    def __init__(self, make: Callable[[], K | None], seconds: float) -> None:
        self._make, self._seconds = make, seconds
        self._lock = Lock()
        self._is_prepared = False
        self._kernel: K | None = None
        self._native_seconds = 0.0
        self._preparing: Thread | None = None

    def prepare(self) -> K | None:
        with self._lock:
            if not self._is_prepared:
                self._kernel = self._make()
                self._is_prepared = True
        return self._kernel

    def if_repaid(self, native_seconds: float) -> K | None:
        """Return the kernel, waiting for it only if this one call repays that.

        Many small calls start the compilation in the background.
        """
        if not self._is_prepared:
            seconds = native_seconds / task_threads()
            self._native_seconds += seconds
            if seconds > 1.5 * self._seconds:
                self.prepare()
            elif self._native_seconds > 2 * self._seconds and not self._preparing:
                self._preparing = Thread(target=self.prepare, name="cupola-kernel")
                self._preparing.start()
        return self._kernel
