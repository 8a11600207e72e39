"""The stored form of a schema, and the rules that make Spark and Arrow read the same values.

A schema is stored as Spark's JSON, which keeps vector columns and their feature names.
"""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Iterable
from contextlib import suppress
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
        from cupola.core.arrow_types import spark_field

        check_column_names(schema.names)
        fields = []
        for field in schema:
            try:
                fields.append(spark_field(field))
            except TypeError as error:
                raise CupolaError(
                    f"Column {field.name!r} has type {field.type}, which Spark cannot read. "
                    "Convert it to text or a number first."
                ) from error
        return cls._of(fields)

    @classmethod
    def of(cls, schema: Any) -> Schema:
        """From Spark's, Arrow's or Polars' kind."""
        import pyarrow as pa

        if hasattr(schema, "jsonValue"):
            return cls.from_spark(schema)
        if isinstance(schema, pa.Schema):
            return cls.from_arrow(schema)
        import polars

        return cls.from_arrow(polars.DataFrame(schema=schema).to_arrow().schema)

    @property
    def plain_types(self) -> list[tuple[str, str]]:
        """In order, and with timestamps as one type, since libraries differ on their zone."""
        return [(name, kind.replace("_ntz", "")) for name, kind in self.types.items()]

    def cast_where_lossless(self, table: pa.Table) -> pa.Table:
        """Give a table's columns these types, wherever that changes no value."""
        for field in (field for field in self.to_arrow() if field.name in table.column_names):
            if (cast := cast_if_lossless(table[field.name], field.type)) is not None:
                table = table.set_column(table.column_names.index(field.name), field, cast)
        return table

    @property
    def types(self) -> dict[str, str]:
        """Each column's type in words, without importing Spark."""
        return {field["name"]: _describe(field["type"]) for field in self._fields}

    def to_spark(self) -> StructType:
        from pyspark.sql.types import StructType

        return StructType.fromJson(json.loads(self.json))

    def to_arrow(self) -> pa.Schema:
        import pyarrow as pa

        from cupola.core.arrow_types import arrow_field

        with suppress(KeyError):
            return pa.schema(map(arrow_field, self._fields))
        from pyspark.sql.pandas.types import to_arrow_schema

        takes_zone = "timezone" in inspect.signature(to_arrow_schema).parameters  # Else it is UTC.
        options: dict[str, Any] = {"timezone": "UTC"} if takes_zone else {}
        return to_arrow_schema(self.to_spark(), **options)

    def extended_by(self, added: Schema) -> Schema:
        """The schema after an append, which may add columns but not drop or retype one."""
        old, new = self.types, added.types
        if not new:
            return self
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


def cast_if_lossless(values: Any, kind: pa.DataType) -> Any:
    """An Arrow column in another type of its family; None if that would change a value."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if values.type == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if pa.types.is_dictionary(values.type):
        return cast_if_lossless(values.cast(values.type.value_type), kind)
    if _family(values.type) != _family(kind):
        return None
    with suppress(pa.ArrowException):
        cast = values.cast(kind)
        back = cast.cast(values.type)
        if pa.types.is_floating(values.type):  # NaN does not equal itself.
            is_number = pc.invert(pc.is_nan(values))
            back, values = back.filter(is_number), values.filter(is_number)
        if back.equals(values):
            return cast
    return None


def _family(kind: pa.DataType) -> str:
    import pyarrow as pa

    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "number"
    name = re.split(r"[^a-z_]", str(kind))[0]
    return name.removeprefix("large_").removeprefix("fixed_size_").removesuffix("_view")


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
