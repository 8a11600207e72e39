"""Defines the stored schema, and the rules that make Spark and Arrow read the same values.

A schema is stored as Spark's JSON, which keeps vector columns and their feature names.
"""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cupola.core.errors import CupolaError

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql.types import StructType

_SPARK_ONLY_TYPE = re.compile(r"variant|interval (year|month).*")


@dataclass(frozen=True)
class Schema:
    """Holds a dataset's column names and types as Spark's JSON. Every column is nullable."""

    json: str = '{"type": "struct", "fields": []}'

    @classmethod
    def from_spark(cls, schema: StructType) -> Schema:
        """Convert a Spark schema, making every field nullable."""
        check_column_names(schema.names)
        return cls(json.dumps(_nullable(schema.jsonValue())))

    @classmethod
    def from_arrow(cls, schema: pa.Schema) -> Schema:
        """Return the schema that such a table is stored with. `to_arrow` gives the cast."""
        from cupola.data.arrow_types import spark_field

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
        """Convert Spark's, Arrow's or Polars' kind, or a dict of pandas' dtypes."""
        import pyarrow as pa

        if hasattr(schema, "jsonValue"):
            return cls.from_spark(schema)
        if isinstance(schema, pa.Schema):
            return cls.from_arrow(schema)
        if isinstance(schema, Mapping) and any(map(_is_pandas_dtype, schema.values())):
            import pandas as pd

            from cupola.data.pandas_conversion import from_pandas

            empty = pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in schema.items()})
            return cls.from_arrow(from_pandas(empty).schema)
        import polars

        return cls.from_arrow(polars.DataFrame(schema=schema).to_arrow().schema)

    @classmethod
    def concatenated(cls, schemas: Iterable[Schema]) -> Schema:
        """Put the columns of several schemas side by side, refusing a repeated name."""
        fields = [field for schema in schemas for field in schema._fields]
        check_column_names(field["name"] for field in fields)
        return cls._of(fields)

    @property
    def plain_types(self) -> list[tuple[str, str]]:
        """List each column's name and type in order, with all timestamps as one type.

        Libraries differ on whether a timestamp has a zone.
        """
        return [(name, kind.replace("_ntz", "")) for name, kind in self.types.items()]

    def by_column(self) -> dict[str, Schema]:
        """Split into a schema for each column, without its metadata."""
        return {field["name"]: self._of([field | {"metadata": {}}]) for field in self._fields}

    def with_ml_attributes(self, attributes: Mapping[str, Any]) -> Schema:
        """Return this schema with Spark ML's metadata on the columns that are named."""
        fields = self._fields
        for field in fields:
            if field["name"] in attributes:
                field["metadata"] = {"ml_attr": attributes[field["name"]]}
        return self._of(fields)

    def is_read_as(self, field: pa.Field) -> bool:
        """Tell whether this one column, be it a vector or an interval, has that type in Arrow."""
        import pyarrow as pa

        from cupola.data.arrow_types import spark_field

        [own] = self.to_arrow()
        with suppress(TypeError):
            return spark_field(own) == spark_field(field)
        return bool(own.type == field.type == pa.duration("us"))

    def without_spark_only_columns(self) -> Schema:
        """Drop the columns that Arrow cannot read: variants and year-month intervals."""
        return self._of([field for field in self._fields if not _is_spark_only(field["type"])])

    def check_readable_without_spark(self) -> None:
        """Raise `CupolaError` if a column has a type that only Spark can read."""
        for field in self._fields:
            if _is_spark_only(field["type"]):
                raise CupolaError(
                    f"Column {field['name']!r} has type {_describe(field['type'])}, which only "
                    "Spark can read. Drop it or cast it to text in a Spark transform."
                )

    @property
    def types(self) -> dict[str, str]:
        """Map each column's name to its type in words, without importing Spark."""
        return {field["name"]: _describe(field["type"]) for field in self._fields}

    def to_spark(self) -> StructType:
        """Convert to a Spark schema."""
        from pyspark.sql.types import StructType

        return StructType.fromJson(json.loads(self.json))

    def to_arrow(self) -> pa.Schema:
        """Convert to an Arrow schema, importing Spark only for such types as vectors."""
        import pyarrow as pa

        from cupola.data.arrow_types import arrow_field

        with suppress(KeyError):
            return pa.schema(map(arrow_field, self._fields))
        from pyspark.sql.pandas.types import to_arrow_schema

        takes_zone = "timezone" in inspect.signature(to_arrow_schema).parameters  # Else it is UTC.
        options: dict[str, Any] = {"timezone": "UTC"} if takes_zone else {}
        try:
            return to_arrow_schema(self.to_spark(), **options)
        except TypeError:
            self.check_readable_without_spark()
            raise

    def extended_by(self, added: Schema) -> Schema:
        """Return the schema after an append, which may only add columns and widen decimals.

        Raises:
            CupolaError: The new rows lack a stored column, or have it in another type.
        """
        old, new = self.types, added.types
        if not new:
            return self
        widened = {name for name in old.keys() & new.keys() if _widens(old[name], new[name])}
        for name, kind in old.items():
            if new.get(name) != kind and name not in widened:
                found = f"have it as {new[name]}" if name in new else "lack it"
                raise CupolaError(
                    f"Cannot append: column {name!r} is stored as {kind}, and the new rows "
                    f"{found}. Match the stored columns, or replace the dataset."
                )
        kept = [f | {"type": new[f["name"]]} if f["name"] in widened else f for f in self._fields]
        return self._of(kept).joined(added.select(name for name in new if name not in old))

    def select(self, names: Iterable[str]) -> Schema:
        """Return the schema of these columns, in the given order."""
        by_name = {field["name"]: field for field in self._fields}
        return self._of([by_name[name] for name in names])

    def joined(self, other: Schema) -> Schema:
        """Return these columns followed by those of `other`."""
        return self.concatenated([self, other])

    @staticmethod
    def _of(fields: list[dict[str, Any]]) -> Schema:
        return Schema(json.dumps({"type": "struct", "fields": fields}))

    @property
    def _fields(self) -> list[dict[str, Any]]:
        return list(json.loads(self.json)["fields"])


def check_column_names(names: Iterable[str]) -> None:
    """Raise `CupolaError` if two names are the same to Spark, which ignores case."""
    seen: dict[str, str] = {}
    for name in names:
        if name.lower() in seen:
            raise CupolaError(
                f"Columns {seen[name.lower()]!r} and {name!r} are the same name to Spark, "
                "which ignores case. Rename or drop one."
            )
        seen[name.lower()] = name


def quoted(column: str) -> str:
    """Quote a column's name for Spark, so that a dot is not read as nesting."""
    return "`" + column.replace("`", "``") + "`"


def cast_if_lossless(values: Any, kind: pa.DataType) -> Any:
    """Cast an Arrow column within its family of types, or return None if a value would change."""
    import pyarrow as pa

    from cupola.data.nested_types import nulls, same_values

    if values.type == kind:
        return values
    if values.null_count == len(values):
        return nulls(len(values), kind)
    if pa.types.is_dictionary(values.type):
        return cast_if_lossless(values.cast(values.type.value_type), kind)
    if not _is_of_family(values, kind):
        return None
    with suppress(pa.ArrowException):
        # Arrow casts an integer only to a decimal with room for every value of its type.
        is_widened = pa.types.is_integer(values.type) and pa.types.is_decimal(kind)
        cast = (values.cast(pa.decimal128(20, 0)) if is_widened else values).cast(kind)
        if same_values(cast.cast(values.type), values):
            return cast
    return None


def _widens(old: str, new: str) -> bool:
    """Tell whether the second is a decimal with more digits before the point than the first."""
    before, after = (re.fullmatch(r"decimal\((\d+),(\d+)\)", kind) for kind in (old, new))
    return bool(before and after and before[2] == after[2] and int(before[1]) < int(after[1]))


def _is_pandas_dtype(kind: Any) -> bool:
    module = (kind if isinstance(kind, type) else type(kind)).__module__
    return isinstance(kind, str) or module.partition(".")[0] in ("numpy", "pandas")


def _is_spark_only(kind: str | dict[str, Any]) -> bool:
    if isinstance(kind, str):
        return bool(_SPARK_ONLY_TYPE.fullmatch(kind))
    inner = [kind[key] for key in ("elementType", "keyType", "valueType") if key in kind]
    return any(map(_is_spark_only, inner + [field["type"] for field in kind.get("fields", ())]))


def _is_of_family(values: pa.Array, kind: pa.DataType) -> bool:
    """Check every level, since Arrow would cast a nested number to text and back unchanged."""
    import pyarrow as pa

    if isinstance(values, pa.ChunkedArray):
        return all(_is_of_family(chunk, kind) for chunk in values.chunks)
    if values.type == kind or values.null_count == len(values):
        return True
    if pa.types.is_dictionary(values.type):
        return _is_of_family(values.dictionary, kind)
    if _family(values.type) != _family(kind):
        return False
    if pa.types.is_struct(kind):
        fields = dict(zip((field.name for field in values.type), values.flatten(), strict=True))
        return all(_is_of_family(fields[f.name], f.type) for f in kind if f.name in fields)
    if pa.types.is_map(kind):
        pairs = [(values.keys, kind.key_type), (values.items, kind.item_type)]
        return all(_is_of_family(*pair) for pair in pairs)
    return not pa.types.is_nested(kind) or _is_of_family(values.flatten(), kind.value_type)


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
