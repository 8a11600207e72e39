"""The stored form of a schema, and the rules that make Spark and Arrow read the same values.

A schema is stored as Spark's JSON, which keeps vector columns and their feature names.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cupola.core.errors import CupolaError

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql.types import StructType


@dataclass(frozen=True)
class Schema:
    """Column names and types. Every column is nullable."""

    json: str = '{"type": "struct", "fields": []}'

    @classmethod
    def from_spark(cls, schema: StructType) -> Schema:
        check_column_names(schema.names)
        return cls(json.dumps(_nullable(schema.jsonValue())))

    @classmethod
    def from_arrow(cls, schema: pa.Schema) -> Schema:
        """The schema that a table of this shape is stored with; `to_arrow` gives the cast."""
        from pyspark.errors import PySparkTypeError
        from pyspark.sql.pandas.types import from_arrow_type
        from pyspark.sql.types import StructType

        stored = StructType()
        for field in schema:
            try:
                kind = from_arrow_type(_storable(field.type), prefer_timestamp_ntz=True)
            except (PySparkTypeError, TypeError) as error:
                raise CupolaError(
                    f"Column {field.name!r} has type {field.type}, which Spark cannot read. "
                    "Convert it to text or a number first."
                ) from error
            stored.add(field.name, kind)
        return cls.from_spark(stored)

    @property
    def types(self) -> dict[str, str]:
        """Each column's type in words, without importing Spark."""
        return {field["name"]: _describe(field["type"]) for field in self._fields}

    def to_spark(self) -> StructType:
        from pyspark.sql.types import StructType

        return StructType.fromJson(json.loads(self.json))

    def to_arrow(self) -> pa.Schema:
        from pyspark.sql.pandas.types import to_arrow_schema

        takes_zone = "timezone" in inspect.signature(to_arrow_schema).parameters  # Else it is UTC.
        options: dict[str, Any] = {"timezone": "UTC"} if takes_zone else {}
        return to_arrow_schema(self.to_spark(), **options)

    def extended_by(self, added: Schema) -> Schema:
        """The schema after an append, which may add columns but not drop or retype one."""
        old, new = self.types, added.types
        for name, kind in old.items():
            if new.get(name) != kind:
                found = f"have it as {new[name]}" if name in new else "lack it"
                raise CupolaError(
                    f"Cannot append: column {name!r} is stored as {kind}, and the new rows "
                    f"{found}. Match the stored columns, or replace the dataset."
                )
        return self.joined(added.select(name for name in new if name not in old))

    def select(self, names: Iterable[str]) -> Schema:
        by_name = {field["name"]: field for field in self._fields}
        return self._of([by_name[name] for name in names])

    def joined(self, other: Schema) -> Schema:
        check_column_names([*self.types, *other.types])
        return self._of(self._fields + other._fields)

    @staticmethod
    def _of(fields: list[dict[str, Any]]) -> Schema:
        return Schema(json.dumps({"type": "struct", "fields": fields}))

    @property
    def _fields(self) -> list[dict[str, Any]]:
        return list(json.loads(self.json)["fields"])


def check_column_names(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if name.lower() in seen:
            raise CupolaError(
                f"Columns {seen[name.lower()]!r} and {name!r} are the same name to Spark, "
                "which ignores case. Rename or drop one."
            )
        seen[name.lower()] = name


def quoted(column: str) -> str:
    """A column name as Spark must be given it, so that a dot is not read as nesting."""
    return "`" + column.replace("`", "``") + "`"


def _storable(kind: pa.DataType) -> pa.DataType:
    """The nearest type that both Spark and Arrow read from Parquet."""
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        return _storable(kind.value_type)
    if pa.types.is_map(kind):
        return pa.map_(_storable(kind.key_type), _storable(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_storable(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _storable(field.type)) for field in kind])
    if pa.types.is_decimal(kind) and kind.precision > 38:
        raise TypeError(kind)
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        raise TypeError(kind)
    return {
        pa.uint8(): pa.int16(),
        pa.uint16(): pa.int32(),
        pa.uint32(): pa.int64(),
        pa.uint64(): pa.decimal128(20, 0),
        pa.float16(): pa.float32(),
        pa.date64(): pa.date32(),
        pa.null(): pa.string(),
        pa.string_view(): pa.string(),
    }.get(kind, kind)


def _nullable(kind: Any) -> Any:
    if isinstance(kind, list):
        return list(map(_nullable, kind))
    if not isinstance(kind, dict) or kind.get("type") == "udt":
        return kind
    flags = dict.fromkeys(kind.keys() & {"nullable", "containsNull", "valueContainsNull"}, True)
    return {k: v if k == "metadata" else _nullable(v) for k, v in kind.items()} | flags


def _describe(kind: str | dict[str, Any]) -> str:
    if isinstance(kind, str):
        return kind
    match kind["type"]:
        case "array":
            return f"array<{_describe(kind['elementType'])}>"
        case "map":
            return f"map<{_describe(kind['keyType'])}, {_describe(kind['valueType'])}>"
        case "struct":
            fields = (f"{field['name']}: {_describe(field['type'])}" for field in kind["fields"])
            return f"struct<{', '.join(fields)}>"
        case _:
            return str(kind["pyClass"]).rpartition(".")[2].removesuffix("UDT").lower()
