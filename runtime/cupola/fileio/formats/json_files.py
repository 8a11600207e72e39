"""Reads JSON Lines files, and JSON files that hold one array of objects.

A first pass finds the rows' shape, and a second gives their columns.
"""

import glob
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cupola.core.errors import CupolaError
from cupola.data.parquet import rows_per_batch
from cupola.fileio.compression import MAX_RECORD_SIZE, open_text, read_line
from cupola.fileio.formats.json_shapes import Shape
from cupola.fileio.formats.json_values import Kind, Level, Parser
from cupola.fileio.options import ReadOptions
from cupola.fileio.source import (
    ColumnBlock,
    FileSource,
    Locate,
    Notes,
    at_lines,
    check_width,
    from_numpy,
    texts,
)
from cupola.fileio.type_inference.columns import Wanted
from cupola.fileio.user_paths import UserPath

_BLOCK = 1 << 21
_ITEMS_PER_FETCH = 1024
_MAX_CACHED_BYTES = 192 << 20
_MAX_SPARSE_CELLS = 20_000_000
_MAX_CELLS_PER_VALUE = 500
_READ_ARRAY = (
    "FROM read_json_objects(?, format='array', compression='uncompressed', "
    f"hive_partitioning=false, maximum_object_size={MAX_RECORD_SIZE})"
)


class _Block(NamedTuple):
    level: Level
    row_count: int
    locate: Locate


def read_json(
    files: Sequence[UserPath], options: ReadOptions, wanted: Mapping[str, Wanted], notes: Notes
) -> list[FileSource]:
    """Read files that share one shape."""
    parser = Parser()
    stored = pa.struct({k: kind for k, kind in wanted.items() if isinstance(kind, pa.DataType)})
    shape, cached = Shape("", stored), dict[UserPath, list[_Block]]()
    rows = values = size = width = 0
    for file in files:
        cached[file] = []
        for block in _blocks(file, options, parser, keep_spelling=False):
            shape.observe(block.level, np.arange(block.row_count))
            rows, values = rows + block.row_count, values + block.level.value_count
            width = sum(1 for _ in shape.leaves())
            _check_size(file, rows, width, values)
            size += block.level.nbytes
            if size <= _MAX_CACHED_BYTES:
                cached[file].append(block)
        if size > _MAX_CACHED_BYTES:
            del cached[file]
    if not shape.keys:
        raise CupolaError(f"{files[0]} is empty. It needs at least one object with a key.")
    fields = [each.field(key, notes, is_nested=False) for key, each in shape.keys.items()]
    if keep_spelling := _needs_spelling(shape, options, wanted):
        cached.clear()

    def chunks(file: UserPath) -> Iterator[ColumnBlock]:
        step = rows_per_batch(width)
        for level, count, locate in cached.get(file) or _blocks(
            file, options, parser, keep_spelling
        ):
            for start in range(0, count, step):
                at = np.arange(start, min(start + step, count))
                yield ColumnBlock(
                    shape.columns(level, at, fields, parser), _from_row(start, locate)
                )

    return [FileSource(file, fields, partial(chunks, file)) for file in files]


def _check_size(file: UserPath, rows: int, width: int, values: int) -> None:
    check_width(width, file)
    if rows * width > max(_MAX_SPARSE_CELLS, _MAX_CELLS_PER_VALUE * values):
        raise CupolaError(
            f"The rows of {file} have {width:,} different keys, and each row has very few of them. "
            "If the keys are ids, put them inside one object, or import the file with --raw."
        )


def _needs_spelling(shape: Shape, options: ReadOptions, wanted: Mapping[str, Wanted]) -> bool:
    """Tell whether a number may be stored as text or as a decimal, where its digits matter."""
    if options.text or (wanted and options.rename):
        return True
    for key, column in shape.keys.items():
        is_exact = any(word in str(wanted.get(key)) for word in ("text", "string", "decimal"))
        for leaf in column.leaves():
            if leaf.may_store_numbers_as_text or (is_exact and Kind.NUMBER in leaf.kinds):
                return True
    return False


def _from_row(start: int, locate: Locate) -> Locate:
    return lambda row: locate(start + row)


def _blocks(
    file: UserPath, options: ReadOptions, parser: Parser, keep_spelling: bool
) -> Iterator[_Block]:
    with open_text(file, options.encoding) as text:
        start = text.read(_BLOCK)
        if start.lstrip().startswith("["):
            blocks = _array_items(start, text, file, parser)
        else:
            blocks = _lines(start, text, file)
        for rows, locate in blocks:
            yield _Block(parser.parse(rows, locate, keep_spelling), len(rows), locate)


def _lines(block: str, text: IO[str], file: UserPath) -> Iterator[tuple[pa.Array, Locate]]:
    first = 1
    while block := block + read_line(text, file):
        if "\r" in block:
            block = block.replace("\r\n", "\n").replace("\r", "\n")
        lines = pc.utf8_trim_whitespace(pc.split_pattern(texts([block]), "\n").flatten())
        if len(filled := np.flatnonzero(np.from_dlpack(pc.binary_length(lines)))):
            yield lines.take(from_numpy(filled)), at_lines((first + filled).data, file)
        first += len(lines) - 1
        block = text.read(_BLOCK)


def _array_items(
    block: str, text: IO[str], file: UserPath, parser: Parser
) -> Iterator[tuple[pa.Array, Locate]]:
    """DuckDB streams the array from a copy, since it reads only some encodings and archives."""
    import duckdb

    remedy = "A file must be one whole array of objects, or have one object on each line."
    with TemporaryDirectory(prefix="cupola-") as folder, parser.database.cursor() as cursor:
        copy, last = Path(folder) / "array.json", ""
        with copy.open("wb") as stream:
            while block:
                stream.write(block.encode())
                last, block = block.rstrip()[-1:] or last, text.read(_BLOCK)
        if last != "]":  # DuckDB accepts an array that is cut off after a comma.
            raise CupolaError(f"{file} begins with [ and does not end with ]. {remedy}")
        try:
            items = cursor.sql(_READ_ARRAY, params=[glob.escape(str(copy))])
            yield from _joined(items.to_arrow_reader(_ITEMS_PER_FETCH), file)
        except duckdb.Error as error:
            problem = str(error).splitlines()[0].replace(f' in file "{copy}"', "")
            if "maximum_object_size" in problem:
                problem = f"an item is over {MAX_RECORD_SIZE >> 20} MB."
            problem = problem.removeprefix("Invalid Input Error: ").strip()
            raise CupolaError(f"Cannot read {file}: {problem} {remedy}") from error


def _joined(batches: pa.RecordBatchReader, file: UserPath) -> Iterator[tuple[pa.Array, Locate]]:
    """Join an array's items into blocks of about the size that lines are read in."""
    first = 1
    for batch in batches:
        parts, size = [batch[0]], batch.get_total_buffer_size()
        while size < _BLOCK and (more := next(batches, None)) is not None:
            parts.append(more[0])
            size += more.get_total_buffer_size()
        items = pa.concat_arrays(parts)
        yield items, at_lines(range(first, first + len(items)), file, "item")
        first += len(items)
