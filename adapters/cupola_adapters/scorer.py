"""Scores batches with a model, on the driver or on a worker."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from cupola.core.conf import gpu_of_task
from cupola.core.errors import CupolaError
from cupola_adapters.arrays import Floats
from cupola_adapters.encoder import Column, Encoded, FeatureEncoder
from cupola_adapters.learners import LEARNERS
from cupola_adapters.links import apply_link
from cupola_adapters.native.base import NativeModel
from cupola_adapters.oracle import Oracle
from cupola_adapters.outputs import Outputs
from cupola_adapters.routing import Router
from cupola_adapters.spec import ModelSpec

if TYPE_CHECKING:
    from cupola_adapters.kernel.runner import Kernel, ShapKernel

MAX_MODEL_BYTES = 2_000_000_000


class Scorer:
    """Encodes rows, computes margins with the kernel or the library, and builds the outputs.

    It pickles as its two stored files, and is opened once in each process that receives it.
    """

    def __init__(self, spec: ModelSpec, model_file: bytes) -> None:
        if len(model_file) > MAX_MODEL_BYTES:
            raise CupolaError(
                f"The booster takes {len(model_file) / 1e9:.1f} GB, and the limit is "
                f"{MAX_MODEL_BYTES / 1e9:g} GB, since every worker holds a copy. "
                "Use fewer rounds or shallower trees."
            )
        self.spec = spec
        self.model_file = model_file
        self.encoder = FeatureEncoder(spec)
        self.outputs = Outputs(spec)
        self.oracle = Oracle(spec, model_file)
        self.router = Router(spec, model_file, self.oracle)
        self._on_gpu: dict[int, NativeModel | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # With the library's answers in hand, a worker need not import the library.
        spec = replace(self.spec, probe=self.oracle.probe)
        return _shared_scorer, (spec.to_json(), self.model_file)

    @cached_property
    def native(self) -> NativeModel:
        """Return the model as its own library opens it, which imports that library."""
        return self.oracle.native

    def score(
        self, columns: Mapping[str, Column], of_rows: int | None = None
    ) -> tuple[list[pa.Array], Encoded]:
        """Score a batch of a table, and return its output columns and its encoded features.

        `of_rows` is the table's size, if it is known.
        """
        encoded = self.encoder.encode_arrow(columns)
        gpu = gpu_of_task()
        route = (None if gpu is None else self.on_gpu(gpu)) or self.router.kernel_for_batches(
            of_rows
        )
        return self.predict_arrow(encoded, route), encoded

    def predict_arrow(
        self, encoded: Encoded, route: "Kernel | NativeModel | None"
    ) -> list[pa.Array]:
        """Return the output columns. With no route, the native library scores on the CPU."""
        return self.outputs.arrow_columns(self.predictions(encoded, route))

    def predict_pandas(self, encoded: Encoded, route: "Kernel | None", index: Any) -> Any:
        """Return the output columns as a pandas frame on this index."""
        return self.outputs.pandas_frame(self.predictions(encoded, route), index)

    def predictions(self, encoded: Encoded, route: "Kernel | NativeModel | None") -> Floats:
        """Return the margins after the link, with shape (margins, rows)."""
        if self.oracle.link_agrees:
            return apply_link(self.spec.objective, self.margins(encoded, route))
        if not encoded.rows:
            return np.empty((self.spec.objective.margins, 0))
        library = route if isinstance(route, NativeModel) else self.native
        predicted = library.predictions(encoded.matrix(self.spec.dtype), encoded.offset)
        return np.ascontiguousarray(predicted.T, np.float64)

    def margins(self, encoded: Encoded, route: "Kernel | NativeModel | None") -> Floats:
        """Return the raw scores, with shape (margins, rows).

        With no route, the native library scores on the CPU.
        """
        spec = self.spec
        margins = np.empty((spec.objective.margins, encoded.rows), spec.dtype)
        if not encoded.rows:
            return margins
        if route is None or isinstance(route, NativeModel):
            return (route or self.native).margins(encoded.matrix(spec.dtype), encoded.offset).T
        margins[:] = self._before_trees(encoded)
        route.add_trees(encoded.columns, margins)
        return margins

    def contributions(
        self, encoded: Encoded, kernel: "ShapKernel | None", margins: Sequence[int]
    ) -> Floats:
        """Return these margins' SHAP values, with shape (margins, features + 1, rows).

        The last is the bias, offset included. With no kernel, the native library explains.
        """
        if not kernel:
            found = self.native.contributions(encoded.matrix(self.spec.dtype), encoded.offset)
            return found.take(margins, axis=1).astype(np.float64, copy=False).transpose(1, 2, 0)
        found = kernel.contributions(encoded.columns, margins)
        found[:, -1] += self._before_trees(encoded).take(margins, axis=0)
        return found

    def _before_trees(self, encoded: Encoded) -> Floats:
        """Return what each margin starts from: the base, or each row's offset."""
        bases, offset = np.array(self.spec.base_margins), encoded.offset
        return (
            bases[:, None] if offset is None else np.broadcast_to(offset, (len(bases), len(offset)))
        )

    def on_gpu(self, ordinal: int) -> NativeModel | None:
        """Return the library's predictor on this GPU, or None if it cannot score there."""
        if ordinal not in self._on_gpu:
            model = LEARNERS[self.spec.learner].model
            self._on_gpu[ordinal] = model.on_gpu(self.model_file, self.spec, ordinal)
        return self._on_gpu[ordinal]


def _shared_scorer(spec: str, model_file: bytes) -> Scorer:
    """Unpickle a scorer, once per process.

    Stored pickles name this function. It must stay plain: Dill would copy a cached one's bytecode.
    """
    return _cached_scorer(spec, model_file)


@lru_cache(maxsize=4)
def _cached_scorer(spec: str, model_file: bytes) -> Scorer:
    return Scorer(ModelSpec.from_json(spec), model_file)
