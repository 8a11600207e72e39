"""Converts batches of rows into the chunks that travel to workers.

Each row gets a key from its contents alone. Workers take ranges of keys and sort by them, so
neither the files' layout nor the rows' order reaches the model, and every shard is a random one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cupola.ml.column_values import of_role, plain
from cupola.ml.training.data.columns import Columns
from cupola_adapters import vectors
from cupola_adapters.arrays import Floats, Hashes, Ints
from cupola_adapters.encoder import to_days, to_numbers

_LARGEST_FLOAT32 = 1e38  # XGBoost refuses infinity, and doubles the largest value for its last cut.
_LARGEST_FLOAT64 = 1e299  # LightGBM cannot cut between a number and infinity.


@dataclass(frozen=True)
class Chunk:
    """Holds a batch of rows as a feature matrix and a few extra columns."""

    matrix: Floats
    """Categorical features are left at zero until all their values are known."""
    extras: pa.RecordBatch
    """`key`, `row_key`, `held_out`, a column per role, and one per categorical position."""

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, name: str) -> NDArray[Any]:
        values: NDArray[Any] = self.extras[name].to_numpy(zero_copy_only=False)
        return values

    def take(self, rows: Ints) -> Chunk:
        """Return the rows at these positions."""
        return Chunk(self.matrix.take(rows, axis=0), self.extras.take(rows))

    def as_type(self, dtype: type[np.floating[Any]]) -> Chunk:
        """Return the chunk with its features in this float type."""
        return Chunk(narrowed(self.matrix, dtype), self.extras)

    def by_worker(self, workers: int) -> Iterator[tuple[int, Chunk]]:
        """Yield each worker's number and rows. The chunk must be sorted by key."""
        owners = (self["key"] >> np.uint64(32)) * np.uint64(workers) >> np.uint64(32)
        edges = np.searchsorted(owners, np.arange(workers + 1, dtype=np.uint64))
        for worker, (start, stop) in enumerate(pairwise(edges)):
            if start < stop:
                # A slice of an Arrow batch would pickle with all of its buffer.
                yield (
                    worker,
                    Chunk(self.matrix[start:stop], self.extras.take(np.arange(start, stop))),
                )

    @staticmethod
    def joined(chunks: Sequence[Chunk]) -> Chunk:
        """Concatenate chunks into one."""
        tables = [pa.table(chunk.extras) for chunk in chunks]
        extras = pa.concat_tables(tables, promote_options="permissive").combine_chunks()
        return Chunk(np.concatenate([chunk.matrix for chunk in chunks]), extras.to_batches()[0])


def narrowed(matrix: Floats, dtype: type[np.floating[Any]]) -> Floats:
    """Convert a matrix to a float type, clipping the values that 32 bits cannot hold."""
    if matrix.dtype == dtype:
        return matrix
    with np.errstate(over="ignore"):
        narrow = matrix.astype(dtype)
    return narrow.clip(-_LARGEST_FLOAT32, _LARGEST_FLOAT32, out=narrow)


def to_chunk(batch: pa.RecordBatch, columns: Columns, seed: int, held_out: bool) -> Chunk:
    """Return the rows that have a label, sorted by key."""
    label = columns.roles["label"]
    if (labelled := pc.is_valid(plain(batch[label]))).false_count:
        batch = batch.filter(labelled)
    extras = {role: of_role(role, name, batch[name]) for role, name in columns.roles.items()}
    extras["held_out"] = extras.pop("validation", pa.array(np.full(len(batch), held_out)))

    matrix = np.zeros((len(columns.features), len(batch)))
    if columns.vector:
        matrix[:] = vectors.unpack(columns.vector, batch[columns.vector], len(matrix))
    for position, name in enumerate(() if columns.vector else columns.features):
        if name in columns.categorical_set:
            extras[str(position)] = plain(batch[name])
        else:
            matrix[position] = (to_days if name in columns.time_set else to_numbers)(
                name, batch[name]
            )

    hashed = [values for name, values in extras.items() if name != "held_out"]
    row_key = _keys([*matrix, *map(_comparable, hashed)], seed)
    key = _keys([_comparable(extras.pop("group"))], seed) if "group" in extras else row_key
    extras |= {"key": pa.array(key), "row_key": pa.array(row_key)}
    matrix.clip(-_LARGEST_FLOAT64, _LARGEST_FLOAT64, out=matrix)
    return Chunk(np.ascontiguousarray(matrix.T), pa.record_batch(extras)).take(np.argsort(key))


def _comparable(values: pa.Array) -> Floats | Hashes:
    """Return floats for numbers of any type; a hash for each other value."""
    if pa.types.is_floating(values.type) or pa.types.is_boolean(values.type):
        return to_numbers("", values).astype(np.float64)
    if pa.types.is_integer(values.type):
        numbers = to_numbers("", values)
        if not (np.abs(numbers) >= 2**53).any():
            return numbers
        return np.where(np.abs(numbers) >= 2**53, _hashed_as_text(values), _bits(numbers))
    return _hashed_as_text(values)


def _hashed_as_text(values: pa.Array) -> Hashes:
    coded = values.dictionary_encode()
    texts = coded.dictionary.cast(pa.string()).to_numpy(zero_copy_only=False)
    hashes = np.append(pd.util.hash_array(texts, categorize=False), _bits(np.array([np.nan])))
    found: Hashes = hashes[coded.indices.fill_null(len(texts)).to_numpy()]
    return found


def _bits(values: NDArray[Any]) -> Hashes:
    if values.dtype == np.uint64:
        return values
    bits: Hashes = np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
    return bits


def _keys(columns: Sequence[Floats | Hashes], seed: int) -> Hashes:
    keys = np.full(len(columns[0]), seed % 2**64, np.uint64)
    for column in columns:
        keys ^= _bits(column)
        keys ^= keys >> np.uint64(32)
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    mixed: Hashes = pd.util.hash_array(keys)
    return mixed
