"""Exports a dataset's rows to a user's file, which appears whole or not at all."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from cupola.core.atomic import atomic_write
from cupola.core.errors import CupolaError
from cupola.data.out_of_range_dates import far_dates_as_text
from cupola.data.parquet import write_parquet
from cupola.data.storage import upload_whole
from cupola.fileio.extensions import FORMATS, Format, is_delta_table
from cupola.fileio.formats.csv_formulas import header_line, needs_guard
from cupola.fileio.formats.delta import deltalake
from cupola.fileio.formats.delta_export import (
    can_write_to,
    check_writable_path,
    overwrite_delta,
    write_delta,
)
from cupola.fileio.user_paths import UserPath, user_path


def output_format(target: UserPath | str) -> Format:
    """Return the format to write, from the target's name.

    It refuses a name that cannot be written, so call it before any long work.
    """
    target = user_path(target)
    kind = "delta" if is_delta_table(target) else FORMATS.get(target.suffix.lower())
    if kind is None or kind in ("xlsx", "arrow"):
        raise CupolaError(
            f"Cannot tell the format to write from the name {target}. "
            "End it in .csv, .tsv, .parquet, .jsonl or .delta, or give a Delta table's folder."
        )
    if kind == "delta":
        deltalake()
        is_empty_folder = isinstance(target, Path) and target.is_dir() and not any(target.iterdir())
        if target.exists() and not (is_delta_table(target) or is_empty_folder):
            raise CupolaError(f"{target} exists, and is not a Delta table. Choose another name.")
        if isinstance(target, Path) and is_delta_table(target):
            check_writable_path(target)
    elif target.is_dir():
        raise CupolaError(f"{target} is a folder. Choose another name.")
    parents = target.parents if isinstance(target, Path) else ()
    if blocking := next((parent for parent in parents if parent.is_file()), None):
        raise CupolaError(f"{blocking} is a file, so it cannot hold {target}. Choose another name.")
    return kind


def check_writable(schema: pa.Schema, kind: Format) -> None:
    """Raise `CupolaError` if the format cannot hold one of the columns."""
    for field in schema:
        is_nested = kind in ("csv", "tsv") and pa.types.is_nested(field.type)
        if is_nested or (kind not in ("parquet", "delta") and _has_bytes(field.type)):
            raise CupolaError(
                f"{kind.upper()} cannot hold column {field.name!r}. Write a .parquet file instead."
            )


def write_file(
    rows: pa.RecordBatchReader,
    target: UserPath | str,
    verbatim: bool = False,
    overwrite_schema: bool = False,
) -> int:
    """Write the rows to `target`, and return how many cells got a formula guard.

    Args:
        rows: The rows to write.
        target: The file or Delta table. Its name decides the format.
        verbatim: Whether to leave out the apostrophe before CSV cells that look like formulas.
        overwrite_schema: Whether an existing Delta table may lose what its schema declares.

    Raises:
        CupolaError: The target cannot be written, or its format cannot hold the columns.
    """
    kind = output_format(target := user_path(target))
    if not len(rows.schema):
        raise CupolaError(f"The dataset has no columns, so there is no table to write to {target}.")
    check_writable(rows.schema, kind)
    place = target if isinstance(target, Path) else target.uri
    if is_delta_table(target):
        overwrite_delta(rows, place, overwrite_schema)  # Its log makes that appear at once.
        return 0
    if kind == "delta" and isinstance(place, str):
        write_delta(rows, place)
        return 0
    with atomic_write(place) if isinstance(place, Path) else _uploading(place) as draft:
        if kind in ("csv", "tsv"):
            return _write_delimited(rows, draft, "," if kind == "csv" else "\t", verbatim)
        if kind == "parquet":
            write_parquet(rows, rows.schema, draft)
        elif kind == "jsonl":
            _write_json_lines(rows, draft)
        elif can_write_to(draft):
            write_delta(rows, draft)
        else:
            with TemporaryDirectory(prefix="cupola-") as elsewhere:
                write_delta(rows, Path(elsewhere, "table"))
                shutil.move(Path(elsewhere, "table"), draft)
    return 0


@contextmanager
def _uploading(uri: str) -> Iterator[Path]:
    """Yield a path for a local file, and upload it if the block succeeds."""
    with TemporaryDirectory(prefix="cupola-") as scratch:
        yield Path(scratch, "draft")
        upload_whole(Path(scratch, "draft"), uri)


def _write_delimited(rows: pa.RecordBatchReader, file: Path, delimiter: str, verbatim: bool) -> int:
    marked = 0

    def as_text(values: pa.Array) -> pa.Array:
        """Put an apostrophe before each cell that a spreadsheet would run as a formula."""
        nonlocal marked
        if verbatim or not pa.types.is_string(values.type):
            return values
        is_formula = needs_guard(values)
        marked += is_formula.true_count
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", values, ""), values)

    names = as_text(pa.array(rows.schema.names, pa.string())).to_pylist()
    options = csv.WriteOptions(include_header=False, delimiter=delimiter)
    with file.open("wb") as stream:
        stream.write(header_line(names, delimiter, is_guarded=not verbatim).encode())
        for batch in rows:
            columns = [far_dates_as_text(as_text(values)) for values in batch.columns]
            lines = pa.BufferOutputStream()
            csv.write_csv(pa.record_batch(columns, rows.schema.names), lines, options)
            text = lines.getvalue()
            has_null_row = all(values.null_count for values in columns) and (
                reduce(pc.and_, map(pc.is_null, columns)).true_count
            )
            stream.write(_with_null_rows_quoted(text.to_pybytes()) if has_null_row else text)
    return marked


def _with_null_rows_quoted(lines: bytes) -> bytes:
    """Start each row of only nulls with `""`, since readers pass over a blank line."""
    return re.sub(rb'(?m)("[^"]*")|^(?=[,\t]*\n)', lambda match: match[1] or b'""', lines)


def _write_json_lines(rows: pa.RecordBatchReader, file: Path) -> None:
    import duckdb

    with duckdb.connect() as database, file.open("w", encoding="utf-8", newline="") as text:
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        row = "cupola_row"
        for batch in rows:
            table = pa.table({row: batch.to_struct_array()})
            lines = database.from_arrow(table).select(f"to_json({row})").fetchall()
            text.writelines(f"{line}\n" for (line,) in lines)


def _has_bytes(kind: pa.DataType) -> bool:
    inner = (kind.field(position).type for position in range(kind.num_fields))
    return pa.types.is_binary(kind) or any(map(_has_bytes, inner))
