"""Carries Python objects in the rows of a Spark frame, so that no RDD is needed.

An object is pickled and cut into pieces, one to a row. Spark limits a batch by its rows, so small
rows keep a batch within Arrow's 2 GB and within a Spark Connect message.
"""

import pickle
from collections.abc import Iterable, Iterator
from secrets import randbits
from typing import Any

import numpy as np
import pyarrow as pa

from cupola.data.schema import Schema

_PIECE_BYTES = 1 << 14
_PIECES_PER_BATCH = 1 << 10
_FIELDS = pa.schema(
    {
        "key": pa.int64(),
        "object": pa.int64(),
        "position": pa.int64(),
        "pieces": pa.int64(),
        "piece": pa.binary(),
    }
)
OBJECT_SCHEMA = Schema.from_arrow(_FIELDS)
"""A frame of objects may be filtered, sorted and repartitioned by `key`, and by nothing else."""


def pack(keyed: Iterable[tuple[int, Any]]) -> Iterator[pa.RecordBatch]:
    """Turn pairs of a key and an object into batches of `OBJECT_SCHEMA`."""
    for key, value in keyed:
        pickled = pa.py_buffer(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        identity, pieces = randbits(63), -(-len(pickled) // _PIECE_BYTES)
        for first in range(0, pieces, _PIECES_PER_BATCH):
            count = min(_PIECES_PER_BATCH, pieces - first)
            data = pickled[first * _PIECE_BYTES : (first + count) * _PIECE_BYTES]
            offsets = np.minimum(np.arange(count + 1) * _PIECE_BYTES, len(data)).astype(np.int32)
            columns = [
                np.full(count, key),
                np.full(count, identity),
                np.arange(first, first + count),
                np.full(count, pieces),
                pa.Array.from_buffers(pa.binary(), count, [None, pa.py_buffer(offsets), data]),
            ]
            yield pa.record_batch(columns, schema=_FIELDS)


def unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    """Yield each key and object that `pack` made, as soon as its last piece has arrived."""
    arrived: dict[int, dict[int, pa.Buffer]] = {}
    for batch in batches:
        headers = (batch[name].to_pylist() for name in _FIELDS.names[:-1])
        for key, identity, position, pieces, piece in zip(*headers, batch["piece"], strict=True):
            found = arrived.setdefault(identity, {})
            found[position] = piece.as_buffer()
            if len(found) == pieces:
                del arrived[identity]
                yield key, pickle.loads(b"".join(found.pop(i) for i in range(pieces)))
    if arrived:
        raise ValueError("Some pieces of an object are in another partition.")
