"""Defines `cupola sql`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cupola.catalog.formatting import counted
from cupola.cli.console import AsJson, Branches, Repo, errors, json_text, output
from cupola.cli.import_export import Verbatim, print_export
from cupola.cli.inspect import workspace_to_read
from cupola.cli.rows import print_rows
from cupola.core.errors import CupolaError

if TYPE_CHECKING:
    import pyarrow as pa

_DEFAULT_ROWS = 100
_CELL_LENGTH = 80


def sql(
    query: Annotated[
        str, typer.Argument(help="One query, with aliases in backticks. With -, standard input.")
    ],
    file: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write all rows to a file, as `export` does."
        ),
    ] = None,
    rows: Annotated[
        int | None,
        typer.Option(
            min=1, help=f"The most rows that the table shows; {_DEFAULT_ROWS} if not given."
        ),
    ] = None,
    verbatim: Verbatim = False,
    repo: Repo = Path(),
    branch: Branches = None,
    json: AsJson = False,
) -> None:
    """Query datasets in DuckDB's SQL, with no Spark.

    Name a dataset in backticks, as ALIAS, ALIAS@N or ALIAS@BRANCH. A shell runs what is in
    backticks between double quotes, so there write FROM '/shop/orders'.
    """
    from cupola.project.query.running import run_query, write_result

    if rows and (json or file is not None):
        raise typer.BadParameter("--rows goes with the table. Put a LIMIT in the query.")
    workspace = workspace_to_read(repo, branch)
    with run_query(repo, workspace, _standard_input() if query == "-" else query) as result:
        if file is not None:
            written = write_result(workspace, result.batches, file, verbatim)
            if json:
                print(json_text({"path": str(written.path), "rows": written.rows}))
            else:
                print_export(written)
        elif json:
            _print_json_rows(result.batches)
        else:
            _print_first_rows(result.batches, rows or _DEFAULT_ROWS)
    for note in result.notes:
        errors.print(note, style="yellow")


def _standard_input() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise CupolaError("The query is not in UTF-8. Save it in that encoding.") from None


def _print_json_rows(batches: pa.RecordBatchReader) -> None:
    """Print a list with a row on each line, so that the rows need not fit in memory."""
    import pyarrow as pa

    from cupola.data.display import json_rows

    opening = "["
    for batch in filter(len, batches):
        lines = map(json_text, json_rows(pa.Table.from_batches([batch])))
        print(opening + "\n  " + ",\n  ".join(lines), end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _print_first_rows(batches: pa.RecordBatchReader, most: int) -> None:
    import pyarrow as pa

    read, count = [], 0
    for batch in batches:
        read.append(batch)
        if (count := count + len(batch)) > most:
            break
    first = pa.Table.from_batches(read, batches.schema)[:most]
    print_rows(first, longest=_CELL_LENGTH if output.is_terminal else None)
    if count > most:
        more = f"These are the first {counted(most, 'row')}. --rows, --json and --output give more."
        errors.print(more, style="yellow")
    elif output.is_terminal:
        output.print(counted(count, "row"), style="dim")
