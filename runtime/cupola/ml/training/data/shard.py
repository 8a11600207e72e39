"""Holds one worker's rows, with the features in a file so that only the learner's take memory."""

from collections import defaultdict
from collections.abc import Iterable
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from cupola.core.conf import scratch_folder
from cupola.data.parquet import rows_per_batch
from cupola.ml.learners.base import Rows, Table
from cupola.ml.training.data.chunks import Chunk
from cupola.ml.training.data.holdout import Holdout
from cupola.ml.training.task import Problem
from cupola_adapters.arrays import Floats, Mask

_CARRIED = ("key", "row_key", "held_out", "time", "weight", "offset")


class Shard:
    """Holds one worker's encoded rows, in the order of their keys."""

    def __init__(self, chunks: Iterable[Chunk], problem: Problem, dtype: type[Any]) -> None:
        self._problem, self._dtype = problem, dtype
        parts: dict[str, list[Any]] = defaultdict(list)

        def encoded() -> Iterable[Floats]:
            for chunk in chunks:
                parts["label"].append(problem.label(chunk))
                for name in set(_CARRIED) & set(chunk.extras.schema.names):
                    parts[name].append(chunk[name])
                yield problem.matrix(chunk.as_type(dtype))

        self._matrix = self._spooled(encoded())
        extras = {name: np.concatenate(values) for name, values in parts.items()}
        self._is_grouped = problem.task == "ranking"
        if self._is_grouped and "validation" not in problem.columns.roles:
            # A validation frame's queries are its own, even where training has the same ids.
            extras["key"] ^= extras["held_out"]
        self._order = (
            np.lexsort([extras["row_key"], extras["key"]])
            if self._is_grouped
            else np.argsort(extras["key"], kind="stable")
        )
        self._extras = {name: values[self._order] for name, values in extras.items()}

    def table(self, holdout: Holdout | None) -> Table:
        """Divide the rows into training and validation. With no holdout, all are for training."""
        counts = self._problem.category_counts
        if not holdout:
            return Table(self._rows(np.ones(len(self._order), bool)), None, counts)
        strata = self._extras["label"] if self._problem.classes else None
        held_out = holdout.marks(self._extras, strata, self._is_grouped)
        return Table(self._rows(~held_out), self._rows(held_out), counts)

    def _rows(self, chosen: Mask) -> Rows:
        order, page = self._order[chosen], rows_per_batch(self._matrix.shape[1])
        pages = (self._matrix.take(order[at : at + page], 0) for at in range(0, len(order), page))
        label, weight, offset = (
            self._extras[name][chosen] if name in self._extras else None
            for name in ("label", "weight", "offset")
        )
        sizes = None
        if self._is_grouped:
            sizes = np.unique(self._extras["key"][chosen], return_counts=True)[1]
        return Rows(self._spooled(pages), np.asarray(label), weight, offset, sizes)

    def _spooled(self, pages: Iterable[Floats]) -> Floats:
        """Write pages of rows to a temporary file, and return them mapped into memory.

        The file has no name, so it goes with its last reader, even one that is killed.
        """
        width = len(self._problem.columns.features)
        with TemporaryFile(dir=scratch_folder()) as file:
            if not sum(file.write(page.data) for page in pages):
                return np.empty((0, width), self._dtype)
            file.flush()
            return np.asarray(np.memmap(file, self._dtype, "r")).reshape(-1, width)
