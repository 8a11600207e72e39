"""Converts types between Arrow and Spark's JSON, without the half second of importing Spark."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

SCALAR_TYPES = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
}
# The nearest type that both Spark and Arrow read from Parquet.
_NEAREST = {kind: name for name, kind in SCALAR_TYPES.items()} | {
    pa.uint8(): "short",
    pa.uint16(): "integer",
    pa.uint32(): "long",
    pa.uint64(): "decimal(20,0)",
    pa.float16(): "float",
    pa.date64(): "date",
    pa.null(): "string",
    pa.large_string(): "string",
    pa.string_view(): "string",
    pa.large_binary(): "binary",
    pa.binary_view(): "binary",
}


def spark_field(field: pa.Field) -> dict[str, Any]:
    """Convert an Arrow field to Spark's JSON, or raise `TypeError` if Spark has no such type."""
    return {"name": field.name, "type": _spark_type(field.type), "nullable": True, "metadata": {}}


def arrow_field(field: dict[str, Any]) -> pa.Field:
    """Convert a field of Spark's JSON to Arrow.

    Raises:
        KeyError: Only Spark can convert it, as with a vector and its feature names.
    """
    if field["metadata"]:
        raise KeyError(field["name"])
    return pa.field(field["name"], _arrow_type(field["type"]))


def common_field(versions: Sequence[pa.Field]) -> pa.Field:
    """Find the type for a column that files have in different types, or raise Arrow's error."""
    kinds = [field.type for field in versions if not pa.types.is_null(field.type)]
    decimals = list(filter(pa.types.is_decimal, kinds))
    integers = list(filter(pa.types.is_integer, kinds))
    if decimals and integers and len(decimals) + len(integers) == len(kinds):
        # Arrow's own choice has too few digits for the integers.
        digits = [len(str(2**kind.bit_width)) for kind in integers]
        digits += [kind.precision - kind.scale for kind in decimals]
        scale = max(kind.scale for kind in decimals)
        return pa.field(versions[0].name, pa.decimal128(min(38, max(digits) + scale), scale))
    schemas = [pa.schema([field.with_nullable(True)]) for field in versions]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0)


def in_utc(kind: pa.DataType) -> pa.DataType:
    """Return a type in which each timestamp, at any depth, has the zone UTC."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp(kind.unit, "UTC")
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(in_utc(field.type)) for field in kind)
    if pa.types.is_map(kind):
        return pa.map_(in_utc(kind.key_type), in_utc(kind.item_type))
    return pa.list_(in_utc(kind.value_type)) if pa.types.is_list(kind) else kind


def _spark_type(kind: pa.DataType) -> Any:
    is_a = pa.types
    if is_a.is_dictionary(kind):
        return _spark_type(kind.value_type)
    if is_a.is_map(kind):
        key, value = _spark_type(kind.key_type), _spark_type(kind.item_type)
        return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
    if is_a.is_list(kind) or is_a.is_large_list(kind) or is_a.is_fixed_size_list(kind):
        return {"type": "array", "elementType": _spark_type(kind.value_type), "containsNull": True}
    if is_a.is_struct(kind) and len({field.name.lower() for field in kind}) == kind.num_fields > 0:
        return {"type": "struct", "fields": list(map(spark_field, kind))}
    if is_a.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= 38:
        return f"decimal({kind.precision},{kind.scale})"
    if is_a.is_timestamp(kind):
        return "timestamp" if kind.tz else "timestamp_ntz"
    if is_a.is_fixed_size_binary(kind):
        return "binary"
    if isinstance(kind, pa.BaseExtensionType) or kind not in _NEAREST:
        raise TypeError(kind)
    return _NEAREST[kind]


def _arrow_type(kind: Any) -> pa.DataType:
    if isinstance(kind, str):
        decimal = re.fullmatch(r"decimal\((\d+),(\d+)\)", kind)
        return pa.decimal128(int(decimal[1]), int(decimal[2])) if decimal else SCALAR_TYPES[kind]
    match kind["type"]:
        case "array":
            return pa.list_(pa.field("element", _arrow_type(kind["elementType"])))
        case "map":
            return pa.map_(_arrow_type(kind["keyType"]), _arrow_type(kind["valueType"]))
        case "struct":
            return pa.struct(map(arrow_field, kind["fields"]))
        case other:
            raise KeyError(other)
