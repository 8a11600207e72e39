"""Defines `cupola diff`."""

from __future__ import annotations

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cupola.catalog.formatting import size_of
from cupola.cli.console import AsJson, Branches, Repo, output, print_json, print_table
from cupola.cli.inspect import workspace_to_read
from cupola.cli.rows import print_rows
from cupola.project import diffing

if TYPE_CHECKING:
    from cupola.data.row_diff import RowDiff

DIFFERENT = 3
_MAX_LINES = 100


def diff(
    old: Annotated[str, typer.Argument(help="An alias, ALIAS@N, ALIAS@BRANCH or MODEL@champion.")],
    new: Annotated[
        str | None, typer.Argument(help="Without it, OLD is compared with the version before.")
    ] = None,
    key: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column that identifies a row; repeat it for more."),
    ] = None,
    rows: Annotated[int, typer.Option(min=0, help="How many rows of each kind to show.")] = 10,
    repo: Repo = Path(),
    branch: Branches = None,
    json: AsJson = False,
) -> None:
    """Compare two versions or branches of a dataset or model. Exits with 3 if they differ."""
    result = diffing.diff(repo, workspace_to_read(repo, branch), old, new, key or (), rows)
    if json:
        print_json(_as_json(result))
    else:
        _print(result)
    if not result.is_same:
        raise typer.Exit(DIFFERENT)


def _print(result: diffing.DiffResult) -> None:
    old, new = result.old, result.new
    output.print(" → ".join(f"{v} ({v.branch}, {size_of(v)})" for v in (old, new)), style="bold")
    for title, changes in result.changes.items():
        lines = [(name, *map(_cell, pair)) for name, pair in changes.items()]
        _print_section([title, str(old), str(new)], lines)
    _print_section(["files", ""], list(result.files.items()))
    if result.rows and not result.is_same:
        _print_rows(result.rows, str(old), str(new))
    if result.notes or result.is_same:
        output.print()
    for note in result.notes:
        output.print(note, style="yellow")
    if result.is_same:
        what = "files, settings and metrics" if old.kind == "model" else "data"
        output.print(f"They hold the same {what}.", style="green")


def _print_rows(rows: RowDiff, old: str, new: str) -> None:
    from cupola.data.display import cell_texts

    output.print()
    output.print(
        "Rows: " + ", ".join(f"{n:,} {how}" for how, n in rows.counts.items()), style="bold"
    )
    changed = [(name, f"{count:,}") for name, count in rows.changed_columns.items()]
    _print_section(["column", "rows changed"], changed)
    keys = list(zip(*(cell_texts(rows.changed_to[name]) for name in rows.key), strict=True))
    texts = {
        name: [cell_texts(side[name], None) for side in (rows.changed_from, rows.changed_to)]
        for name in rows.changed_columns
    }
    cells = [
        (*key, name, before[row], after[row])
        for row, key in enumerate(keys)
        for name, (before, after) in texts.items()
        if before[row] != after[row]
    ]
    _print_section([*rows.key, "column", old, new], cells, len(cells))
    for how, table in {"removed": rows.removed_rows, "added": rows.added_rows}.items():
        if len(table):
            part = f", the first {len(table):,}" if len(table) < rows.counts[how] else ""
            output.print(f"\n{how.capitalize()}{part}:", style="bold")
            print_rows(table)


def _print_section(headings: list[str], lines: list[Any], most: int = _MAX_LINES) -> None:
    if lines:
        output.print()
        print_table(headings, islice(lines, most))
    if len(lines) > most:
        output.print(f"and {len(lines) - most:,} more, which --json lists", style="dim")


def _cell(value: object) -> str:
    return "(none)" if value is None else str(value)


def _as_json(result: diffing.DiffResult) -> dict[str, Any]:
    facts: dict[str, Any] = {"old": str(result.old), "new": str(result.new)}
    facts |= {"is_same": result.is_same, "files": result.files, "notes": result.notes, "rows": None}
    for title, changes in result.changes.items():
        facts[title] = {name: {"old": old, "new": new} for name, (old, new) in changes.items()}
    if rows := result.rows:
        from cupola.data.display import json_rows

        pairs = zip(json_rows(rows.changed_from), json_rows(rows.changed_to), strict=True)
        facts["rows"] = rows.counts | {
            "key": rows.key,
            "ambiguous_keys": rows.ambiguous_keys,
            "changed_columns": rows.changed_columns,
            "removed_rows": json_rows(rows.removed_rows),
            "added_rows": json_rows(rows.added_rows),
            "changed_rows": [{"old": old, "new": new} for old, new in pairs],
        }
    return facts
