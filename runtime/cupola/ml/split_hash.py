"""Hashes each row to a place between 0 and 1.

The hash is frozen: a change would move rows between users' parts.

It is Spark's xxhash64 of the seed and then the key's values, each as 64 bits, skipping nulls and
NaN. A whole number of any type is itself; another number is its double; a date or timestamp is its
microseconds since 1970; text is the first 60 bits of its MD5.
"""

from __future__ import annotations

from hashlib import md5
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cupola.core.errors import CupolaError
from cupola.data.pandas_conversion import column_to_arrow
from cupola.data.schema import Schema, quoted
from cupola_adapters.arrays import Floats, Hashes
from cupola_adapters.encoder import family, to_numbers

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

_PLAIN = ("numbers", "bool", "text", "date32", "timestamp", "null")
_MAX_WHOLE = 2.0**62
_SPARK_SEED = 42
_PRIMES = np.array(
    [
        0x9E3779B185EBCA87,
        0xC2B2AE3D27D4EB4F,
        0x165667B19E3779F9,
        0x85EBCA77C2B2AE63,
        0x27D4EB2F165667C5,
    ],
    np.uint64,
)


def of_spark(frame: DataFrame, keys: list[str], seed: int) -> Column:
    """Return a Spark column of each row's place. With no keys, all plain columns count."""
    from pyspark.sql import functions as F

    words = [F.lit(seed).cast("long")]
    types = {field.name: field.type for field in Schema.from_spark(frame.schema).to_arrow()}
    for name in _chosen(keys, types):
        column, kind = F.col(quoted(name)), types[name]
        if family(kind) == "text":
            words.append(F.conv(F.substring(F.md5(column), 1, 15), 16, 10).cast("long"))
        elif pa.types.is_timestamp(kind) and kind.tz:
            words.append(F.unix_micros(column))
        elif pa.types.is_temporal(kind):
            epoch, moment = "TIMESTAMP_NTZ'1970-01-01'", f"CAST({quoted(name)} AS TIMESTAMP_NTZ)"
            words.append(F.expr(f"timestampdiff(MICROSECOND, {epoch}, {moment})"))
        elif pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            number = column.cast("double")
            is_whole = (F.abs(number) < _MAX_WHOLE) & (number == F.rint(number))
            words += [
                F.when(is_whole, number.cast("long")),
                F.when(~is_whole & ~F.isnan(number), number),
            ]
        else:
            words.append(column.cast("long"))
    return F.shiftrightunsigned(F.xxhash64(*words), 11) / 2.0**53


def of_pandas(frame: pd.DataFrame, keys: list[str], seed: int) -> Floats:
    """Return each row's place, exactly as `of_spark` computes it."""
    columns = {name: _plain(frame[name], required=bool(keys)) for name in keys or frame.columns}
    hashes = _xxhash64(np.full(len(frame), seed).view(np.uint64), np.uint64(_SPARK_SEED))
    for name in _chosen(keys, {name: values.type for name, values in columns.items()}):
        words = _words(columns[name])
        mixed = _xxhash64(words.fill_null(0).to_numpy().view(np.uint64), hashes)
        hashes = np.where(words.is_valid(), mixed, hashes)
    places: Floats = (hashes >> np.uint64(11)) / 2.0**53
    return places


def _chosen(keys: list[str], types: dict[str, pa.DataType]) -> list[str]:
    plain = [name for name in keys or sorted(types, key=str) if family(types[name]) in _PLAIN]
    if len(plain) < max(1, len(keys)):
        raise CupolaError("key= must name columns of numbers, text, booleans, dates or timestamps.")
    return plain


def _plain(column: pd.Series, required: bool) -> pa.Array:
    try:
        values = pa.chunked_array(column_to_arrow(column)).combine_chunks()
    except CupolaError:
        if required:
            raise
        return pa.array([], pa.binary())
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _words(values: pa.Array) -> pa.Array:
    if family(values.type) == "text":
        coded = values.dictionary_encode()
        digests = (
            md5(text.encode(), usedforsecurity=False) for text in coded.dictionary.to_pylist()
        )
        return pa.array([int(d.hexdigest()[:15], 16) for d in digests], pa.int64()).take(
            coded.indices
        )
    if pa.types.is_temporal(values.type):
        values = values.cast(pa.timestamp("us", getattr(values.type, "tz", None)), safe=False)
    elif pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        numbers = to_numbers("", values).astype(np.float64)
        is_whole = (np.abs(numbers) < _MAX_WHOLE) & (numbers == np.rint(numbers))
        whole = np.where(is_whole, numbers, 0).astype(np.int64)
        return pa.array(np.where(is_whole, whole, numbers.view(np.int64)), mask=np.isnan(numbers))
    return values.cast(pa.int64(), safe=False)


def _xxhash64(words: Hashes, seeds: Any) -> Hashes:
    def rotated(value: Hashes, bits: int) -> Hashes:
        turned: Hashes = (value << np.uint64(bits)) | (value >> np.uint64(64 - bits))
        return turned

    one, two, three, four, five = _PRIMES
    hashes = (
        rotated((seeds + five + np.uint64(8)) ^ (rotated(words * two, 31) * one), 27) * one + four
    )
    for shift, prime in ((33, two), (29, three), (32, np.uint64(1))):
        hashes = (hashes ^ (hashes >> np.uint64(shift))) * prime
    return np.asarray(hashes)
