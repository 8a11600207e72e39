"""Users' CSV and Parquet files, in and out, as streams of Arrow batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from cupola.core.errors import CupolaError
from cupola.core.parquet import open_parquet, write_parquet
from cupola.core.schema import Schema

_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[+-]?[\d.]*$"


@contextmanager
def read_file(
    file: Path, appended_to: Schema | None = None, skip_lines: int = 0
) -> Iterator[pa.RecordBatchReader]:
    if not file.is_file():
        raise CupolaError(f"There is no file {file}. Check the path.")
    if is_csv(file):
        from cupola.catalog.csv_reader import read_csv

        with read_csv(file, appended_to, skip_lines) as rows:
            yield rows
        return
    try:
        parquet = open_parquet(file)
        yield pa.RecordBatchReader.from_batches(parquet.schema_arrow, parquet.iter_batches())
    except pa.ArrowException as error:
        raise CupolaError(f"Cannot read {file}: {error}") from error


def write_file(rows: pa.RecordBatchReader, file: Path, verbatim: bool = False) -> int:
    """The file appears whole or not at all. Returns how many cells were marked as text."""
    as_csv, marked = is_csv(file), 0
    file.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=file.parent, prefix=".cupola-") as folder:
        draft = Path(folder) / file.name
        if as_csv:
            marked = _write_csv(rows, draft, verbatim)
        else:
            write_parquet(rows, rows.schema, draft)
        draft.replace(file)
    return marked


def is_csv(file: Path) -> bool:
    if file.suffix.lower() not in (".csv", ".parquet"):
        raise CupolaError(f"Cannot tell the format of {file}. Name it .csv or .parquet.")
    return file.suffix.lower() == ".csv"


def _write_csv(rows: pa.RecordBatchReader, file: Path, verbatim: bool) -> int:
    for field in rows.schema:
        if pa.types.is_nested(field.type) or pa.types.is_binary(field.type):
            raise CupolaError(f"CSV cannot hold column {field.name!r}. Export to .parquet instead.")
    marked = 0

    def as_text(values: pa.Array) -> pa.Array:
        """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
        nonlocal marked
        if verbatim or not pa.types.is_string(values.type):
            return values
        matches = pc.match_substring_regex
        is_formula = pc.and_not(matches(values, _FORMULA), matches(values, _NUMBER))
        marked += is_formula.true_count
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", values, ""), values)

    names = as_text(pa.array(rows.schema.names, pa.string())).to_pylist()
    with csv.CSVWriter(file, pa.schema(zip(names, rows.schema.types, strict=True))) as writer:
        for batch in rows:
            writer.write_batch(pa.record_batch(list(map(as_text, batch.columns)), names=names))
    return marked
