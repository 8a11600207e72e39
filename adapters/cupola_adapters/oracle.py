"""Checks Cupola's kernel and link function against the library that trained the model.

Importing the library takes longer than most tasks do. So its answers on made-up rows are kept in
the spec, and a process that agrees with them never opens it.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cupola_adapters.arrays import Floats
from cupola_adapters.learners import LEARNERS
from cupola_adapters.links import apply_link
from cupola_adapters.native.base import NativeModel
from cupola_adapters.native.versions import installed_version
from cupola_adapters.spec import ModelSpec, Probe

if TYPE_CHECKING:
    from cupola_adapters.kernel.runner import Kernel, ShapKernel

_MAX_PROBE_ROWS, _MIN_PROBE_ROWS = 512, 16
_MAX_PROBE_VALUES = 1 << 20
_SHARE_MISSING = 0.05
_MARGIN_TOLERANCE, _LINK_TOLERANCE = 1e-6, 1e-5
_EXPLAINED_ROWS = 4
_SHAP_TOLERANCE = 1e-4  # Of the largest value, since XGBoost adds them up in 32 bits.


class Oracle:
    """Gives the library's answers for one model, and opens the library only when it must."""

    def __init__(self, spec: ModelSpec, model_file: bytes) -> None:
        self._spec = spec
        self._model_file = model_file
        self._learner = LEARNERS[spec.learner].model

    @cached_property
    def native(self) -> NativeModel:
        """Open the model in its own library."""
        return self._learner(self._model_file, self._spec)

    @property
    def is_library_open(self) -> bool:
        """Tell whether `native` costs nothing now."""
        return "native" in vars(self)

    @cached_property
    def probe(self) -> Probe:
        """Return the answers that the spec holds or, if it has none that are current, new ones."""
        if stored := self._stored_probe():
            return stored
        checksums = _checksums(self.native.margins(self.rows, None))
        return Probe(self._library_version(), self.link_agrees, tuple(checksums.tolist()))

    @cached_property
    def link_agrees(self) -> bool:
        """Tell whether Cupola's link gives the library's predictions.

        If it does not, the library must score.
        """
        if stored := self._stored_probe():
            return stored.link_agrees
        objective = self._spec.objective
        if objective.link == "native":
            return False
        if not self.native.has_link:
            return True
        # Offsets reach margins that the trees seldom give, such as quantiles that cross.
        random = np.random.RandomState(0)
        rows = random.normal(size=(_MIN_PROBE_ROWS, len(self._spec.features)))
        offsets = random.normal(scale=2, size=(len(rows), objective.margins))
        offset = offsets if self._learner.takes_offset else None
        actual = apply_link(objective, self.native.margins(rows, offset).T).T
        return are_close(actual, self.native.predictions(rows, offset), _LINK_TOLERANCE)

    def agrees_with(self, kernel: Kernel) -> bool:
        """Tell whether the kernel gives the library's margins."""
        rows = self.rows
        margins = np.array(self._spec.base_margins, rows.dtype)[:, None].repeat(len(rows), axis=1)
        kernel.add_trees(rows.T, margins)
        stored = self._stored_probe()
        if stored and are_close(
            _checksums(margins.T), np.array(stored.checksums), _MARGIN_TOLERANCE
        ):
            return True
        return are_close(margins.T, self.native.margins(rows, None), _MARGIN_TOLERANCE)

    def explains_like(self, kernel: ShapKernel) -> bool:
        """Tell whether the kernel gives the library's SHAP values."""
        rows, bases = self.rows[:_EXPLAINED_ROWS], self._spec.base_margins
        found = kernel.contributions(rows.T, range(len(bases))).transpose(2, 0, 1)
        found[..., -1] += bases
        expected = self.native.contributions(rows, None)
        return np.allclose(found, expected, 0, _SHAP_TOLERANCE * np.abs(expected).max())

    @cached_property
    def rows(self) -> Floats:
        """Make up rows on and beside the model's own split points, the same in every process."""
        width, dtype = len(self._spec.features), self._spec.dtype
        shape = min(_MAX_PROBE_ROWS, max(_MIN_PROBE_ROWS, _MAX_PROBE_VALUES // width)), width
        features, points = self._learner.split_points(self._model_file)
        is_usable = np.abs(points) < np.finfo(dtype).max
        # Zero is a point of every feature, since LightGBM can read it as missing.
        features = np.append(features[is_usable], np.arange(width))
        points = np.append(points[is_usable], np.zeros(width)).astype(dtype)
        points, counts = points[np.argsort(features, kind="stable")], np.bincount(features)

        random = np.random.RandomState(0)  # Its stream is the same in every version of NumPy.
        rows = points[counts.cumsum() - counts + (random.rand(*shape) * counts).astype(np.int64)]
        towards = np.choose(random.randint(3, size=shape), [rows, -np.inf, np.inf])
        rows = np.nextafter(rows, towards.astype(dtype))
        rows[random.rand(*shape) < _SHARE_MISSING] = np.nan
        return np.asarray(rows)

    def _stored_probe(self) -> Probe | None:
        """Return the spec's answers, unless a newer library, which may differ, is installed."""
        probe = self._spec.probe
        return probe if probe and self._library_version() <= probe.library_version else None

    def _library_version(self) -> tuple[int, ...]:
        return installed_version(self._spec.learner, self._learner.version_file)


def are_close(actual: Floats, expected: Floats, tolerance: float) -> bool:
    """Compare in the library's precision. The absolute tolerance shrinks with tiny predictions."""
    if actual.shape != expected.shape:
        return False
    scale = min(1.0, float(np.abs(expected[np.isfinite(expected)]).max(initial=0)))
    with np.errstate(over="ignore"):
        rounded = actual.astype(expected.dtype)
    return np.allclose(rounded, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def _checksums(margins: Floats) -> Floats:
    """Reduce each row's margins to one number, which changes if two of them trade places."""
    sums: Floats = (margins * np.linspace(1, 2, margins.shape[1])).sum(axis=1)
    return sums
