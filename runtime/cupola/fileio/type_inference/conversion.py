"""Converts a file's blocks to batches of the types that will be stored."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.data.schema import Schema, cast_if_lossless
from cupola.fileio.options import ReadOptions
from cupola.fileio.source import (
    ColumnBlock,
    FileSource,
    Locate,
    Notes,
    at_lines,
    origin_of,
    prefetch,
)
from cupola.fileio.type_inference import ambiguity
from cupola.fileio.type_inference.columns import (
    ColumnParser,
    Wanted,
    candidate_formats,
    first_failure,
)

Convert = Callable[[pa.Array, Locate], pa.Array]

_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|summe|gesamt):?\s*", re.IGNORECASE)


class TypesChanged(Exception):
    """Signals that later rows changed the inferred types, so the file must be read again."""


class Conversion:
    """Infers the types of a file's columns while it converts them.

    Most files take one pass, with the types of their first chunk checked against the rest.
    """

    def __init__(
        self,
        source: FileSource,
        wanted: Mapping[str, Wanted],
        unnamed: set[str],
        options: ReadOptions,
        notes: Notes,
    ) -> None:
        self._source, self._options, self._notes = source, options, notes
        self._names = [field.name for field in source.fields]
        if unknown := set(options.text or ()) - set(self._names):
            name = min(unknown)
            raise CupolaError(
                f"--text names {name!r}, which {source.path} lacks."
                + (did_you_mean(name, self._names) or f" It has {listed(self._names)}.")
            )
        self._left_out = unnamed - set(wanted)  # Until they show a value.
        self._columns: list[ColumnParser] = []
        self._converters = [self._converter(f, wanted.get(f.name)) for f in source.fields]

    def rows(self) -> pa.RecordBatchReader:
        """Stream the converted rows. Reading them to the end may raise `TypesChanged`."""
        batches = self._batches()
        first = next(batches)
        return pa.RecordBatchReader.from_batches(first.schema, chain([first], prefetch(batches)))

    def _batches(self) -> Iterator[pa.RecordBatch]:
        chunks = prefetch(self._source.chunks())
        empty = [pa.nulls(0, field.type) for field in self._source.fields]
        last = next(chunks, None) or ColumnBlock(empty, at_lines((), self._source.path))
        first = self._convert(last)
        initial_state = self._state()
        yield first
        for last in chunks:
            batch = self._convert(last)
            if self._state() == initial_state:
                yield batch
        ambiguity.resolve(self._columns, self._source.delimiter)
        if self._state() != initial_state:
            raise TypesChanged
        ambiguity.report(self._columns, self._notes)
        if self._left_out:
            self._notes.add(f"Left out {len(self._left_out)} column(s) with no name and no values.")
        self._mention_total(last)

    def _state(self) -> object:
        return [column.reading for column in self._columns], len(self._left_out)

    def _convert(self, chunk: ColumnBlock) -> pa.RecordBatch:
        converted = {}
        for name, convert, values in zip(self._names, self._converters, chunk.columns, strict=True):
            if values.null_count < len(values):
                self._left_out.discard(name)
            if name not in self._left_out:
                converted[name] = convert(values, chunk.locate)
        return pa.RecordBatch.from_arrays(list(converted.values()), list(converted))

    def _converter(self, field: pa.Field, wanted: Wanted | None) -> Convert:
        if field.name in (self._options.text or ()):
            convert: Convert = partial(_as_text, field.name)
        else:
            convert = self._for_field(field, field.name, wanted)
        if not isinstance(wanted, pa.DataType):
            return convert
        return lambda values, locate: _as_stored(
            field.name, convert(values, locate), wanted, locate
        )

    def _for_field(self, field: pa.Field, name: str, wanted: Wanted | None = None) -> Convert:
        kind = field.type
        if origin := origin_of(field):
            column = ColumnParser(
                name, candidate_formats(origin, wanted, self._options), wanted is not None
            )
            self._columns.append(column)
            return partial(_read_text, column, wanted)
        if pa.types.is_struct(kind) and kind.num_fields:
            return partial(_in_struct, [self._for_field(f, f"{name}.{f.name}") for f in kind])
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return partial(_in_list, self._for_field(kind.value_field, name))
        if pa.types.is_map(kind):
            pair = [self._for_field(each, name) for each in (kind.key_field, kind.item_field)]
            return partial(_in_list, partial(_in_struct, pair))
        if pa.types.is_time(kind) or kind == pa.uuid():
            self._notes.add(f"Column {name!r} is stored as text, since Spark lacks {kind}.")
            return partial(_as_text, name)
        if getattr(kind, "extension_name", None) == "arrow.json":
            return lambda values, _: values.storage
        if pa.types.is_null(kind):
            return partial(_as_text, name)
        if pa.types.is_timestamp(kind) and kind.unit == "ns":
            return partial(self._as_microseconds, name)
        return lambda values, _: values

    def _as_microseconds(self, name: str, values: pa.Array, _: Locate) -> pa.Array:
        cut = values.cast(pa.timestamp("us", values.type.tz), safe=False)
        if not cut.cast(values.type).equals(values):
            self._notes.add(ambiguity.cut_to_microseconds([name]))
        return cut

    def _mention_total(self, last: ColumnBlock) -> None:
        if origin_of(self._source.fields[0]) == "cells" and (rows := len(last.columns[0])):
            label = last.columns[0][rows - 1].as_py() or ""
            if _TOTAL.fullmatch(label):
                self._notes.add(
                    f"The last row, {last.locate(rows - 1)}, begins {label!r} and was kept. "
                    "If it sums the others, remove it."
                )


def _read_text(
    column: ColumnParser, wanted: Wanted | None, values: pa.Array, locate: Locate
) -> pa.Array:
    typed = column.read(values, locate)
    if column.first_bad_value and isinstance(wanted, str):
        raise CupolaError(
            f"The model needs {wanted} in column {column.name!r}, but {column.first_bad_value}. "
            f"Mend that value, or leave it empty.{ambiguity.advice(column)}"
        )
    if column.first_bad_value and wanted is not None:
        raise _not_appendable(
            column.name, wanted, str(column.first_bad_value), ambiguity.advice(column)
        )
    return typed


def _as_stored(name: str, values: pa.Array, kind: pa.DataType, locate: Locate) -> pa.Array:
    if (stored := cast_if_lossless(values, kind)) is not None:
        return stored
    row = first_failure(len(values), lambda rows: cast_if_lossless(values[:rows], kind) is not None)
    found = f"{locate(row)} has the {_in_words(values.type)} {str(values[row])[:60]!r}"
    raise _not_appendable(name, kind, found)


def _not_appendable(name: str, kind: pa.DataType, found: str, advice: str = "") -> CupolaError:
    return CupolaError(
        f"Cannot append: column {name!r} is stored as {_in_words(kind)}, but {found}. "
        f"Mend the value, or replace the dataset.{advice}"
    )


def _in_words(kind: pa.DataType) -> str:
    return Schema.from_arrow(pa.schema({"column": kind})).types["column"]


def _as_text(name: str, values: pa.Array, _: Locate) -> pa.Array:
    if values.type == pa.uuid():
        spelt = [each and str(UUID(bytes=each)) for each in values.storage.to_pylist()]
        return pa.array(spelt, pa.string())
    try:
        return values.cast(pa.string())
    except pa.ArrowException as error:
        raise CupolaError(f"Column {name!r} cannot be text. Leave it out of --text.") from error


def _in_struct(converters: list[Convert], values: pa.Array, locate: Locate) -> pa.Array:
    children = [f(child, locate) for f, child in zip(converters, values.flatten(), strict=True)]
    names = [field.name for field in values.type]
    return pa.StructArray.from_arrays(children, names, mask=values.is_null())


def _in_list(convert: Convert, values: pa.Array, locate: Locate) -> pa.Array:
    """Convert the items of a list column, or of a map, which is a list of pairs."""
    values = pa.concat_arrays([values])  # A slice would share its neighbours' items.
    items = convert(
        values.values, lambda item: locate(pc.list_parent_indices(values)[item].as_py())
    )
    contents = items.flatten() if pa.types.is_map(values.type) else [items]
    return type(values).from_arrays(values.offsets, *contents, mask=values.is_null())
