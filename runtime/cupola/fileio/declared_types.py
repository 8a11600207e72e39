"""Reads the column types that a user declares: by flag, as DDL, or in Foundry's or Spark's JSON."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.data.arrow_types import SCALAR_TYPES
from cupola.data.schema import Schema, check_column_names
from cupola.data.storage import AccessDeniedError
from cupola.fileio.extensions import SCHEMA_SUFFIXES, dataset_name, is_schema
from cupola.fileio.options import ReadOptions
from cupola.fileio.source import Notes
from cupola.fileio.user_paths import UserPath, user_path

# The names that sqlglot gives to Spark's types, where they are not Spark's own.
_PARSED_NAMES = {
    "tinyint": "byte",
    "smallint": "short",
    "int": "integer",
    "bigint": "long",
    "text": "string",
    "varchar": "string",
    "char": "string",
    "timestamptz": "timestamp",
    "timestampltz": "timestamp",
    "timestampntz": "timestamp_ntz",
}
_TYPES = f"The types are {', '.join(SCALAR_TYPES)}, decimal(P,S), array, map and struct."
_FORMS = (
    "Give Foundry's JSON, with fieldSchemaList; Spark's JSON, with fields; "
    "or DDL such as 'id long, zip string'."
)


@dataclass(frozen=True)
class DeclaredTypes:
    """Holds the type of each column that has one declared."""

    types: dict[str, pa.DataType] = field(default_factory=dict)
    schema: str | None = None
    """Names the schema that gave them, for messages."""
    by_flag: frozenset[str] = frozenset()
    columns: Sequence[str] = ()
    """Lists the schema's columns, in its order."""
    not_in_files: frozenset[str] = frozenset()
    """Names the columns whose types the next import would not find beside the file."""
    earlier: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, path: UserPath, options: ReadOptions, notes: Notes, earlier: Mapping[str, pa.DataType]
    ) -> "DeclaredTypes":
        """Collect the types of a file or folder.

        A flag for one column overrides the schema, and so do the types of `earlier` flags.
        """
        flags, text = dict(map(_name_and_type, options.type or ())), set(options.text or ())
        if both := flags.keys() & text:
            raise CupolaError(f"Both --type and --text name {min(both)!r}. Leave one out.")
        if earlier:
            notes.add(f"Kept the types that an earlier import declared for {listed(earlier)}.")
        flags, given = {**earlier, **flags}, options.schema
        types: dict[str, pa.DataType] = {}
        where = None
        if given and re.search(r"[\s<{]", given) and not _names_a_file(given):
            types, where = _parse_schema(given, "--schema"), "--schema"
        elif given:
            types, where = _read_schema(file := user_path(given)), str(file)
        elif beside := schema_beside(path):
            try:
                types, where = _read_schema(beside), str(beside)
            except CupolaError as error:
                raise CupolaError(
                    f"{error} It was read because it has the name of {path}. If it is not meant as "
                    "that file's schema, rename or move it."
                ) from error
            notes.add(f"Took the columns' types from {beside}.")
        kept = {name: kind for name, kind in types.items() if name not in text}
        not_in_files = frozenset([*flags, *text, *(types if given else ())])
        order = list(types or earlier)
        return cls(kept | flags, where, frozenset(flags), order, not_in_files, frozenset(earlier))

    def agree_with(self, stored: Schema) -> bool:
        """Tell whether a dataset has each of these columns, in its declared type."""
        declared = Schema.from_arrow(pa.schema(self.types))
        return declared.types.items() <= stored.types.items()

    def check_present(self, names: Sequence[str], path: UserPath) -> None:
        """Raise `CupolaError` if a declared column is not among a file's."""
        if absent := [name for name in self.types if name not in names]:
            name = absent[0]
            if name in self.earlier:
                raise CupolaError(
                    f"An earlier import declared the type of {name!r}, which {path} lacks. "
                    "Import that file alone, with the flags that it needs now."
                )
            is_flag = name in self.by_flag
            remedy = "" if is_flag else " If the file has no header, pass --columns A,B,C."
            raise CupolaError(
                f"{'--type' if is_flag else self.schema} names {name!r}, which {path} lacks."
                + (did_you_mean(name, names) or f" It has {listed(names)}.{remedy}")
            )


def schema_beside(path: UserPath) -> UserPath | None:
    """Find `orders.schema.json` or `orders.ddl`, beside `orders.csv` or beside or in `orders/`."""
    path = path.resolve() if path.name in ("", "..") else path
    folders = [path.parent, path] if path.is_dir() else [path.parent]
    names = dict.fromkeys([dataset_name(path), path.name])
    places = (f / (name + suffix) for f in folders for name in names for suffix in SCHEMA_SUFFIXES)
    found = list(filter(_is_readable_file, places))
    if not found and isinstance(path, Path):  # To list a bucket's folder may take many requests.
        found = [file for f in folders for file in _schemas_in_other_case(Path(f), list(names))]
    if len(found) > 1:
        raise CupolaError(
            f"Both {found[0]} and {found[1]} are schemas for {path}. Remove one, or pass --schema."
        )
    return found[0] if found else None


def _schemas_in_other_case(folder: Path, names: Sequence[str]) -> list[Path]:
    """Find the schemas that have these names in another case, and are not another file's."""
    wanted = {(name + suffix).casefold() for name in names for suffix in SCHEMA_SUFFIXES}
    with suppress(PermissionError):
        present = os.listdir(folder)  # noqa: PTH208
        if found := [folder / name for name in sorted(present) if name.casefold() in wanted]:
            stems = {dataset_name(Path(name)) for name in present if not is_schema(Path(name))}
            taken = {stem + suffix for stem in stems for suffix in SCHEMA_SUFFIXES}
            return [file for file in found if file.name not in taken and file.is_file()]
    return []


def _is_readable_file(file: UserPath) -> bool:
    """Unlike `Path.is_file`, answer no for a name that is too long to be a file's."""
    try:
        return os.path.isfile(file) if isinstance(file, Path) else file.is_file()  # noqa: PTH113
    except AccessDeniedError:  # The user may have rights to the source alone.
        return False


def _names_a_file(text: str) -> bool:
    return text.lower().endswith((".json", ".ddl")) or _is_readable_file(Path(text))


def _name_and_type(flag: str) -> tuple[str, pa.DataType]:
    name, _, kind = flag.rpartition("=")
    if not (name and kind):
        raise CupolaError(f"--type takes COLUMN=TYPE, such as zip=string; got {flag!r}.")
    try:
        return name, _from_ddl(_parse_ddl(kind))
    except ValueError as error:
        hint = did_you_mean(kind, SCALAR_TYPES) or f" {_TYPES}"
        raise CupolaError(f"--type {flag}: {kind!r} is not a type to import.{hint}") from error


def _read_schema(file: UserPath) -> dict[str, pa.DataType]:
    if not file.is_file():
        raise CupolaError(f"There is no schema file {file}. {_FORMS}")
    contents = file.read_bytes()
    try:
        text = contents.decode(json.detect_encoding(contents))
    except UnicodeError as error:
        raise CupolaError(f"{file} is not UTF-8 text. Save it as that.") from error
    return _parse_schema(text, str(file))


def _parse_schema(text: str, where: str) -> dict[str, pa.DataType]:
    try:
        if text.lstrip().startswith(("{", "[")):
            columns = _from_json(json.loads(text))
        elif re.search(r"^\s*create\s[\w\s]*?\b(table|view)\s", text, re.IGNORECASE | re.MULTILINE):
            raise ValueError("it holds a CREATE statement, not just the list of columns")
        else:
            is_struct = text.lstrip().lower().startswith("struct<")
            columns = list(_from_ddl(_parse_ddl(text if is_struct else f"struct<{text}\n>")))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        problem = f"it lacks the key {error}" if isinstance(error, KeyError) else str(error)
        raise CupolaError(f"Cannot read the schema in {where}: {problem}. {_FORMS}") from error
    if not columns:
        raise CupolaError(f"The schema in {where} has no columns. {_FORMS}")
    check_column_names(column.name for column in columns)
    return {column.name: column.type for column in columns}


def _from_json(document: Any) -> list[pa.Field]:
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    document = document.get("schema", document)  # As Foundry's API returns it.
    if "fieldSchemaList" in document:
        return _fields_from_foundry(document["fieldSchemaList"])
    return list(_from_spark({"type": "struct", "fields": document["fields"]}))


def _fields_from_foundry(fields: Iterable[dict[str, Any]]) -> list[pa.Field]:
    columns = []
    for each in fields:
        try:
            columns.append(pa.field(each["name"], _from_foundry(each)))
        except ValueError as error:
            raise ValueError(f"in {each['name']!r}, {error}") from error
    return columns


def _from_foundry(kind: dict[str, Any]) -> pa.DataType:
    match name := kind["type"].lower():
        case "array":
            return _array(_from_foundry(kind["arraySubtype"]))
        case "map":
            return pa.map_(_from_foundry(kind["mapKeyType"]), _from_foundry(kind["mapValueType"]))
        case "struct":
            return pa.struct(_fields_from_foundry(kind["subSchemas"]))
        case "decimal":
            if kind.get("precision") is None or kind.get("scale") is None:
                raise ValueError("DECIMAL needs numbers for precision and scale, such as 38 and 18")
            return _decimal(kind["precision"], kind["scale"])
    return _scalar(name)


def _from_spark(kind: Any) -> pa.DataType:
    if isinstance(kind, str):
        return SCALAR_TYPES[kind] if kind in SCALAR_TYPES else _from_ddl(_parse_ddl(kind))
    match name := kind["type"]:
        case "array":
            return _array(_from_spark(kind["elementType"]))
        case "map":
            return pa.map_(_from_spark(kind["keyType"]), _from_spark(kind["valueType"]))
        case "struct":
            return pa.struct(pa.field(f["name"], _from_spark(f["type"])) for f in kind["fields"])
    return _scalar(name)


def _parse_ddl(text: str) -> Any:
    import sqlglot

    try:
        return sqlglot.parse_one(text, read="spark", into=sqlglot.exp.DataType)
    except sqlglot.errors.SqlglotError as error:
        start = text.removeprefix("struct<").removesuffix("\n>")[:60].strip()
        hint = "a name that is a keyword or has spaces needs backticks"
        raise ValueError(f"{start!r} is neither JSON nor DDL, in which {hint}") from error


def _from_ddl(kind: Any) -> pa.DataType:
    if kind is None or kind.key != "datatype" or not hasattr(kind.this, "value"):
        raise ValueError(f"{kind} is not a type that can be imported")
    inner = kind.expressions
    name = kind.this.value.lower()
    match name, len(inner):
        case "array", 1:
            return _array(_from_ddl(inner[0]))
        case "map", 2:
            return pa.map_(*map(_from_ddl, inner))
        case "struct", _:
            if untyped := [each.name for each in inner if not each.args.get("kind")]:
                raise ValueError(f"{untyped[0]!r} has no type")
            return pa.struct(pa.field(each.name, _from_ddl(each.args["kind"])) for each in inner)
        case "decimal", 0 | 1 | 2:
            return _decimal(*(int(each.name) for each in inner))
    return _scalar(_PARSED_NAMES.get(name, name))


def _array(items: pa.DataType) -> pa.DataType:
    return pa.list_(pa.field("element", items))


def _decimal(precision: int = 10, scale: int = 0) -> pa.DataType:
    is_whole = isinstance(precision, int) and isinstance(scale, int)
    if not (is_whole and 0 <= scale <= precision <= 38):
        raise ValueError(f"there is no type decimal({precision!r},{scale!r})")
    return pa.decimal128(precision, scale)


def _scalar(name: str) -> pa.DataType:
    if name not in SCALAR_TYPES:
        raise ValueError(f"{name!r} is not a type that can be imported")
    return SCALAR_TYPES[name]
