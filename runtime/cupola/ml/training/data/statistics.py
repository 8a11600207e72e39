"""Gathers a table's statistics in one pass.

Their size is bounded, and they do not depend on the order of the rows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cupola.data.parquet import rebatched, rows_per_batch
from cupola.ml.training.data.chunks import Chunk, to_chunk
from cupola.ml.training.data.columns import Columns
from cupola_adapters.arrays import Hashes
from cupola_adapters.encoder import family, to_numbers

MAX_CLASSES = 1000
MAX_CATEGORIES = 100_000
_SAMPLED_VALUES = 1_000_000


@dataclass
class TableStatistics:
    """Holds a table's counts, ranges and sample, which merge across chunks and tasks."""

    rows: int = 0
    unlabelled: int = 0
    held_out: int = 0
    has_missing: bool = False
    fingerprint: int = 0
    counts: dict[str, Counter[Any] | None] = field(default_factory=dict)
    """Value counts of the label and each categorical position; None where there are too many."""
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest value of a numeric label, the weights and the time."""
    sample: Chunk | None = None
    """The distinct rows with the lowest keys, each with its number of `copies`."""

    @property
    def sample_is_full(self) -> bool:
        """Tell whether the sample has reached its size limit."""
        return self.sample is not None and len(self.sample) == _sample_size(self.sample)

    def add(self, chunk: Chunk) -> None:
        """Add a chunk's rows to the statistics."""
        self.absorb(self._of(chunk))

    def absorb(self, other: TableStatistics) -> None:
        """Merge the statistics of other rows into these."""
        self.rows += other.rows
        self.unlabelled += other.unlabelled
        self.held_out += other.held_out
        self.has_missing |= other.has_missing
        self.fingerprint = (self.fingerprint + other.fingerprint) % 2**64
        for name, added in other.counts.items():
            counts = self.counts.setdefault(name, Counter())
            if counts is not None:
                counts.update(added)
                if added is None or len(counts) > _limit(name):
                    self.counts[name] = None
        for name, (low, high) in other.ranges.items():
            ends = (low, high, *self.ranges.get(name, ()))
            self.ranges[name] = min(ends), max(ends)
        if other.sample:
            self.sample = _sampled(Chunk.joined([other.sample, *filter(None, [self.sample])]))

    def _of(self, chunk: Chunk) -> TableStatistics:
        extras = dict(zip(chunk.extras.schema.names, chunk.extras.columns, strict=True))
        counted = [name for name in extras if name == "label" or name.isdecimal()]
        ranges = {}
        for name in extras.keys() & {"label", "weight", "time"}:
            if family(extras[name].type) in ("numbers", "bool"):
                numbers = to_numbers(name, extras[name])
                ranges[name] = float(numbers.min()), float(numbers.max())
        return TableStatistics(
            rows=len(chunk),
            held_out=extras["held_out"].true_count,
            has_missing=bool(np.isnan(chunk.matrix.min()))
            or any(c.null_count for c in extras.values()),
            fingerprint=fingerprint_of(chunk),
            counts={
                name: _counted(extras[name], _limit(name))
                for name in counted
                if self.counts.get(name, ()) is not None
            },
            ranges=ranges,
            sample=_sampled(chunk),
        )


@dataclass(frozen=True)
class ChunkReader:
    """Turns a table's batches into chunks."""

    columns: Columns
    seed: int
    dtype: type[Any]
    held_out: bool

    def chunks(self, batches: Iterable[pa.RecordBatch], stats: TableStatistics) -> Iterator[Chunk]:
        """Yield the labelled rows as chunks, adding each to `stats` as it passes."""
        for batch in rebatched(batches, rows_per_batch(len(self.columns.features))):
            chunk = to_chunk(batch, self.columns, self.seed, self.held_out)
            stats.unlabelled += len(batch) - len(chunk)
            if len(chunk):
                stats.add(chunk)
                yield chunk.as_type(self.dtype)


def fingerprint_of(chunk: Chunk) -> int:
    """Return a digest of a chunk's rows. Those of several chunks add up, modulo 2**64."""
    return int((chunk["row_key"] >> chunk["held_out"].astype(np.uint64)).sum())


def _limit(name: str) -> int:
    return MAX_CLASSES if name == "label" else MAX_CATEGORIES


def _counted(values: pa.Array, limit: int) -> Counter[Any] | None:
    if values.null_count == len(values):
        return Counter()
    counts = pc.value_counts(values.drop_null())
    if len(counts) > limit:
        return None
    return Counter(dict(zip(*(part.to_pylist() for part in counts.flatten()), strict=True)))


def _sample_size(chunk: Chunk) -> int:
    return min(10_000, max(200, _SAMPLED_VALUES // int(chunk.matrix.shape[1])))


def _sampled(chunk: Chunk) -> Chunk:
    """Return the distinct rows with the lowest keys, preferring copies that are not held out."""
    keys, size = chunk["row_key"], _sample_size(chunk)
    distinct = _distinct(np.sort(keys))[:size]
    low = np.flatnonzero(keys <= distinct[-1])
    order = low[np.lexsort([chunk["held_out"][low], keys[low]])]
    firsts = np.searchsorted(keys[order], distinct)
    is_counted = "copies" in chunk.extras.schema.names
    copies = np.add.reduceat(chunk["copies"][order] if is_counted else np.ones(len(order)), firsts)
    kept = chunk.take(order[firsts])
    extras = kept.extras.drop_columns(["copies"] if is_counted else [])
    return Chunk(kept.matrix, extras.append_column("copies", pa.array(copies)))


def _distinct(ordered: Hashes) -> Hashes:
    kept: Hashes = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    return kept
