"""Sends rows to chosen partitions, as `repartitionById` does from Spark 4.1 on."""

from itertools import count

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

_SEED = 42
_MASK = 0xFFFFFFFF


def partition_by_id(frame: DataFrame, column: str, partitions: int) -> DataFrame:
    """Put each row in the partition whose number, from 0, this column holds.

    Spark partitions by a hash, so each number is replaced by an integer that hashes to it.
    """
    hashing_to: dict[int, int] = {}
    for candidate in count():
        hashing_to.setdefault(_murmur3(candidate) % partitions, candidate)
        if len(hashing_to) == partitions:
            break
    integers = ", ".join(str(hashing_to[number]) for number in range(partitions))
    return frame.repartition(partitions, F.expr(f"array({integers})[int(`{column}`)]"))


def _murmur3(integer: int) -> int:
    """Return Spark's `hash` of a 32-bit integer. Bucketed tables keep it from ever changing."""
    mixed = _rotated(integer * 0xCC9E2D51 & _MASK, 15) * 0x1B873593 & _MASK
    hashed = (_rotated(_SEED ^ mixed, 13) * 5 + 0xE6546B64 & _MASK) ^ 4
    for factor, shift in ((0x85EBCA6B, 16), (0xC2B2AE35, 13), (1, 16)):
        hashed = (hashed ^ hashed >> shift) * factor & _MASK
    return int.from_bytes(hashed.to_bytes(4), signed=True)


def _rotated(value: int, bits: int) -> int:
    return (value << bits | value >> 32 - bits) & _MASK
