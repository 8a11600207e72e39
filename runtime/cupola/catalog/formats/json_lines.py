"""JSON Lines. A first pass finds the nesting; numbers stay text until their column has a type."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import pyarrow as pa

from cupola.catalog.formats.options import ReadOptions
from cupola.catalog.formats.source import (
    Chunk,
    Notes,
    Source,
    at_lines,
    check_width,
    untyped,
)
from cupola.catalog.formats.streams import open_text
from cupola.core.errors import CupolaError

_BLOCK = 1 << 22
# A number is held as the bytes that spell it: a float would round a long id.
_Number = bytes
_WORDS = {True: "true", False: "false", None: "null"}


class _Shape:
    """What the values at one place in the rows have been."""

    def __init__(self, path: str = "") -> None:
        self.path = path
        self.kinds: set[type] = set()
        self.keys: dict[str, _Shape] = {}
        self.items: _Shape | None = None

    def take_in(self, values: Sequence[Any]) -> None:
        self.kinds |= set(map(type, values)) - {type(None)}
        if self.kinds == {dict}:
            objects = list(filter(None, values))
            keys = dict.fromkeys(chain.from_iterable(objects))
            check_width(
                len(self.keys | keys), f"Column {self.path!r}" if self.path else "The table"
            )
            for key in keys:
                path = f"{self.path}.{key}" if self.path else key
                self.keys.setdefault(key, _Shape(path)).take_in(_under(key, objects))
        elif self.kinds == {list}:
            self.items = self.items or _Shape(self.path)
            self.items.take_in([item for value in filter(None, values) for item in value])

    def field(self, name: str, notes: Notes, is_nested: bool = True) -> pa.Field:
        if self.kinds == {dict} and self.keys:
            return pa.field(name, pa.struct(s.field(key, notes) for key, s in self.keys.items()))
        if self.kinds == {list} and self.items:
            return pa.field(name, pa.list_(self.items.field("element", notes)))
        if self.kinds & {dict, list}:
            notes.add(f"Column {self.path!r} has no one shape, so it is stored as JSON text.")
        elif self.kinds - {str}:
            return untyped(name, "literals")
        elif not is_nested:
            return untyped(name, "strings")
        return pa.field(name, pa.string())

    def fitted(self, values: list[Any]) -> list[Any]:
        """The values as `field` describes them."""
        if self.kinds <= {str, _Number}:
            return values
        if self.kinds == {dict} and self.keys:
            rows = zip(*self.columns(values), strict=True)
            return [None if value is None else row for value, row in zip(values, rows, strict=True)]
        if self.kinds == {list} and self.items:
            return [value and self.items.fitted(value) for value in values]
        keeps_strings = not self.kinds & {dict, list}
        return [
            value if value is None or (keeps_strings and type(value) is str) else _json(value)
            for value in values
        ]

    def columns(self, rows: list[Any]) -> list[list[Any]]:
        objects = [row or {} for row in rows]
        return [shape.fitted(_under(key, objects)) for key, shape in self.keys.items()]


def read_json_lines(files: Sequence[Path], options: ReadOptions, notes: Notes) -> list[Source]:
    """The files share one shape."""
    shape = _Shape()
    for file in files:
        for rows, _ in _blocks(file, options.encoding):
            shape.take_in(rows)
    if not shape.keys:
        raise CupolaError(f"{files[0]} is empty. It needs at least one object with a key.")
    fields = [each.field(key, notes, is_nested=False) for key, each in shape.keys.items()]

    def chunks(file: Path) -> Iterator[Chunk]:
        for rows, lines in _blocks(file, options.encoding):
            try:
                columns = list(map(pa.array, shape.columns(rows), (f.type for f in fields)))
            except UnicodeError as error:
                raise CupolaError(
                    f"{file} has half of a \\u surrogate pair in lines {lines[0]:,} to "
                    f"{lines[-1]:,}. Mend or remove that text."
                ) from error
            yield Chunk(columns, at_lines(lines, file))

    return [Source(file, fields, partial(chunks, file)) for file in files]


def _blocks(file: Path, encoding: str | None) -> Iterator[tuple[list[Any], list[int]]]:
    decode = json.JSONDecoder(
        parse_int=str.encode,
        parse_float=str.encode,
        parse_constant=str.encode,
        object_pairs_hook=_object,
    ).decode
    number = 0
    with open_text(file, encoding) as text:
        while block := text.readlines(_BLOCK):
            rows, lines = [], []
            for line in block:
                number += 1
                if line.isspace():
                    continue
                try:
                    if not isinstance(row := decode(line), dict):
                        raise ValueError("not an object")
                except (ValueError, RecursionError) as error:
                    raise CupolaError(
                        f"Line {number:,} of {file} is not a row of JSON Lines "
                        f"({getattr(error, 'msg', error)}): {line.strip()[:60]!r}. "
                        "Each line must be one whole object; `jq -c '.[]'` converts an array."
                    ) from error
                rows.append(row)
                lines.append(number)
            if rows:
                yield rows, lines


def _under(key: str, objects: list[dict[str, Any]]) -> list[Any]:
    return list(map(dict.get, objects, repeat(key)))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(keys, key=keys.count)!r} is repeated")
    return found


def _json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(key)}:{_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_json, value)) + "]"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return value.decode() if isinstance(value, _Number) else _WORDS[value]
