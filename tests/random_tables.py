"""Arrow tables of random nested types and awkward values."""

import math
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa

ID = 1234567890123456789
TIMES = [datetime(1, 1, 1), datetime(2024, 3, 10, 2, 30, 0, 7), datetime(9999, 12, 31)]
SAMPLES = {
    pa.bool_(): [True, False],
    pa.int8(): [-128, 0, 127],
    pa.int16(): [-3, 32767],
    pa.int32(): [2**31 - 1, 5],
    pa.int64(): [ID, -(2**63), 1],
    pa.float32(): [0.1, 2.0, math.nan, -math.inf],
    pa.float64(): [0.1, 2.0, math.nan, -0.0],
    pa.string(): ["", "é", "1"],
    pa.binary(): [b"", b"\xff"],
    pa.date32(): [time.date() for time in TIMES],
    pa.timestamp("us"): TIMES,
    pa.timestamp("us", "UTC"): [time.replace(tzinfo=UTC) for time in TIMES],
    pa.decimal128(18, 2): [Decimal("1.10"), Decimal("-25.00")],
    pa.decimal128(38, 0): [Decimal(10**38 - 1), Decimal(0)],
}


def random_type(rng, depth):
    shape = rng.choice(["list", "struct", "map", "leaf"]) if depth else "leaf"
    if shape == "list":
        return pa.list_(random_type(rng, depth - 1))
    if shape == "struct":
        return pa.struct({name: random_type(rng, depth - 1) for name in "ab"})
    if shape == "map":
        key = rng.choice([pa.string(), pa.int64(), pa.int32(), pa.date32()])
        return pa.map_(key, random_type(rng, depth - 1))
    return rng.choice(list(SAMPLES))


def random_value(rng, kind, nulls):
    if rng.random() < nulls:
        return None
    if pa.types.is_map(kind):
        keys = rng.sample(SAMPLES[kind.key_type], rng.randrange(3))
        return [(key, random_value(rng, kind.item_type, nulls)) for key in keys]
    if pa.types.is_list(kind):
        return [random_value(rng, kind.value_type, nulls) for _ in range(rng.randrange(3))]
    if pa.types.is_struct(kind):
        return {field.name: random_value(rng, field.type, nulls) for field in kind}
    return rng.choice(SAMPLES[kind])


def random_table(rng, kinds, rows):
    def column(kind):
        nulls = rng.choice([0, 0.3, 0.3, 1])
        return pa.array([random_value(rng, kind, nulls) for _ in range(rows)], kind)

    return pa.table({f"c{i}": column(kind) for i, kind in enumerate(kinds)})


def random_types(rng):
    return [*SAMPLES, *(random_type(rng, 3) for _ in range(25))]


def contents(table):
    """As text, in which NaN equals itself and differs from null."""
    return {name: repr(table[name].to_pylist()) for name in table.column_names}
