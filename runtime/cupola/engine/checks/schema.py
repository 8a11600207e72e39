"""Compares a schema with the PySpark or Polars types that a check expects."""

from collections.abc import Iterator, Mapping
from typing import Any

from cupola.core.errors import CupolaError
from cupola.data.schema import Schema


def schema_differences(schema: Schema, relation: str, expected: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence for each way in which a schema fails its `relation` to `expected`."""
    stored = dict(schema.plain_types)
    for name, kind in expected.items():
        if name not in stored:
            if relation != "is_subset_of":
                yield f"There is no column {name!r}."
        elif stored[name] != (wanted := _in_words(kind)):
            yield f"Column {name!r} is {stored[name]}, not {wanted}."
    if relation != "contains":
        yield from (f"Column {name!r} is not expected." for name in stored if name not in expected)


def _in_words(kind: Any) -> str:
    from pyspark.sql.types import DataType, StructType

    is_polars = getattr(kind, "__module__", "").startswith("polars")
    if is_polars:
        schema = Schema.of({"a": kind})
    else:
        instance = kind() if isinstance(kind, type) and issubclass(kind, DataType) else kind
        if not isinstance(instance, DataType):
            raise CupolaError(f"{kind!r} is not a PySpark or Polars type. Use one of those.")
        schema = Schema.of(StructType().add("a", instance))
    return schema.plain_types[0][1]
