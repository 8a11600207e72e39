"""Converts a file's blocks to batches of the types that will be stored."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.data.arrow_types import in_utc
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
    first_null_word,
)

Convert = Callable[[pa.Array, Locate], pa.Array]

_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|summe|gesamt):?\s*", re.IGNORECASE)


class TypesChanged(Exception):
    """Signals that later rows changed the inferred types, so the file must be read again."""


class Conversion:
    """Infers the types of a file's columns while it converts them.

    Most files take one pass, with the types of their first chunk checked against the rest.
    With `assumes_utc`, text times that have no zone become UTC timestamps, as Spark reads them.
    """

    def __init__(
        self,
        source: FileSource,
        wanted: Mapping[str, Wanted],
        unnamed: set[str],
        options: ReadOptions,
        notes: Notes,
        declared: Mapping[str, pa.DataType],
        assumes_utc: bool,
    ) -> None:
        self._source, self._options, self._notes = source, options, notes
        self._names = [field.name for field in source.fields]
        if unknown := set(options.text or ()) - set(self._names):
            name = min(unknown)
            raise CupolaError(
                f"--text names {name!r}, which {source.path} lacks."
                + (did_you_mean(name, self._names) or f" It has {listed(self._names)}.")
            )
        self._left_out = unnamed - {*wanted, *declared}  # Until they show a value.
        self._declared, self._assumes_utc = declared, assumes_utc
        self._has_null_words: set[str] = set()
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
        elif field.name in self._declared:
            convert = self._for_declared(field, field.name, self._declared[field.name])
        else:
            convert = self._for_field(field, field.name, wanted)
        if not isinstance(wanted, pa.DataType):
            return convert
        return partial(_cast, convert, wanted, partial(_not_appendable, field.name, wanted))

    def _for_declared(self, field: pa.Field, name: str, kind: pa.DataType) -> Convert:
        """Convert a column, or a part of a nested one, to its declared type without loss."""
        own = field.type
        convert: Convert | None = None
        if pa.types.is_dictionary(own):
            decoded = self._for_declared(field.with_type(own.value_type), name, kind)
            return lambda values, locate: decoded(values.dictionary_decode(), locate)
        if pa.types.is_string(kind) and not pa.types.is_nested(own):
            convert = partial(_as_text, name)
        elif own in (pa.string(), pa.large_string()):
            origin = "literals" if origin_of(field) == "literals" else "cells"
            formats = candidate_formats(origin, kind, self._options, is_declared=True)
            self._columns.append(column := ColumnParser(name, formats, is_required=True))
            convert = partial(self._read_declared, column, kind)
        elif pa.types.is_struct(own) and pa.types.is_struct(kind):
            parts = {each.name: each.type for each in kind}
            converters = [
                self._for_declared(each, f"{name}.{each.name}", parts.get(each.name, each.type))
                for each in own
            ]
            convert = partial(_in_struct, converters)
        elif (pa.types.is_list(own) or pa.types.is_large_list(own)) and pa.types.is_list(kind):
            convert = partial(_in_list, self._for_declared(own.value_field, name, kind.value_type))
        elif pa.types.is_map(own) and pa.types.is_map(kind):
            keys = self._for_declared(own.key_field, name, kind.key_type)
            items = self._for_declared(own.item_field, name, kind.item_type)
            convert = partial(_in_list, partial(_in_struct, [keys, items]))
        elif pa.types.is_timestamp(own):  # `_for_field` would cut nanoseconds off.
            convert = _unchanged
        convert = convert or self._for_field(field, name)
        return partial(_cast, convert, kind, partial(self._not_as_declared, name, kind))

    def _not_as_declared(
        self, name: str, kind: pa.DataType, found: str, advice: str = ""
    ) -> CupolaError:
        if self._source.delimiter and (pa.types.is_nested(kind) or pa.types.is_binary(kind)):
            advice += " CSV cannot hold such a column, so export it as Parquet."
        return CupolaError(
            f"Column {name!r} is declared as {_in_words(kind)}, but {found}. "
            f"Mend the value, or declare another type.{advice}"
        )

    def _read_declared(
        self, column: ColumnParser, kind: pa.DataType, values: pa.Array, locate: Locate
    ) -> pa.Array:
        typed = column.read(values := values.cast(pa.string()), locate)
        if found := column.first_bad_value or column.truncated_value:
            raise self._not_as_declared(column.name, kind, str(found), ambiguity.advice(column))
        if column.name not in self._has_null_words and (
            word := first_null_word(values, typed, locate)
        ):
            self._has_null_words.add(column.name)
            self._notes.add(f"In column {column.name!r}, {word}. Such words were read as null.")
        return typed

    def _for_field(self, field: pa.Field, name: str, wanted: Wanted | None = None) -> Convert:
        kind = field.type
        if origin := origin_of(field):
            column = ColumnParser(
                name, candidate_formats(origin, wanted, self._options), wanted is not None
            )
            self._columns.append(column)
            read = partial(_read_text, column, wanted)
            return partial(_in_utc, read) if self._assumes_utc and wanted is None else read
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
        return _unchanged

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


def _unchanged(values: pa.Array, _: Locate) -> pa.Array:
    return values


def _in_utc(convert: Convert, values: pa.Array, locate: Locate) -> pa.Array:
    typed = convert(values, locate)
    return typed.cast(in_utc(typed.type)) if pa.types.is_timestamp(typed.type) else typed


def _cast(
    convert: Convert,
    kind: pa.DataType,
    refusal: Callable[[str], CupolaError],
    values: pa.Array,
    locate: Locate,
) -> pa.Array:
    values = convert(values, locate)
    if (stored := cast_if_lossless(values, kind)) is not None:
        return stored
    row = first_failure(len(values), lambda rows: cast_if_lossless(values[:rows], kind) is not None)
    found = f"{locate(row)} has the {_in_words(values.type)} {str(values[row])[:60]!r}"
    raise refusal(found)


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
