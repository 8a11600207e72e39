"""A model ready to score batches, on the driver or on a worker."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from cupola_adapters.encoder import Column, Encoded, FeatureEncoder
from cupola_adapters.native import LEARNERS
from cupola_adapters.native.base import Floats, NativeModel
from cupola_adapters.outputs import Outputs
from cupola_adapters.spec import ModelSpec


class Scorer:
    """Pickles as its two stored files, and is opened once in each process that receives it."""

    def __init__(self, spec: ModelSpec, model_file: bytes) -> None:
        self.spec = spec
        self.model_file = model_file
        self.encoder = FeatureEncoder(spec)
        self.outputs = Outputs(spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared_scorer, (self.spec.to_json(), self.model_file)

    @cached_property
    def native(self) -> NativeModel:
        return LEARNERS[self.spec.learner](self.model_file, self.spec)

    def score(self, columns: Mapping[str, Column]) -> tuple[list[pa.Array], dict[str, int]]:
        """The output columns, and the count of unseen categories per feature."""
        encoded = self.encoder.encode_arrow(columns)
        return self.outputs.to_arrow(self.margins(encoded)), encoded.unseen

    def margins(self, encoded: Encoded) -> Floats:
        """Shape (margins, rows)."""
        if not len(encoded.columns[0]):
            return np.empty((self.spec.objective.margins, 0))
        return self.native.margins(encoded.matrix(self.spec.dtype), encoded.offset).T


@lru_cache(maxsize=4)
def _shared_scorer(spec: str, model_file: bytes) -> Scorer:
    return Scorer(ModelSpec.from_json(spec), model_file)
