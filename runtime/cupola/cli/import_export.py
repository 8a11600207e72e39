"""Defines `cupola import` and `cupola export`."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import wraps
from itertools import islice
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import typer

from cupola.catalog.formatting import counted, size_of
from cupola.cli.console import AsJson, Branches, Reference, Repo, output, print_json
from cupola.cli.project import CommandProject
from cupola.core.errors import listed
from cupola.core.terminal import printable
from cupola.fileio.options import ReadOptions
from cupola.fileio.user_paths import user_path
from cupola.project.folder_import import ExportImport
from cupola.project.results import ExportResult

_MAX_NOTES = 20
_MAX_TYPES = 60
_STYLES = {"imported": "green", "unmatched": "red", "ambiguous": "red", "failed": "red"}

Verbatim = Annotated[
    bool,
    typer.Option("--verbatim", help="In CSV and TSV, leave text that begins like a formula as is."),
]
OverwriteSchema = Annotated[
    bool,
    typer.Option(
        "--overwrite-schema",
        help="Let a Delta table lose its NOT NULL rules and comments, and need newer readers.",
    ),
]


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one flag for each field of its `reading: ReadOptions`."""
    flags = []
    for field in fields(ReadOptions):
        name = "--" + field.name.replace("_", "-")
        option = typer.Option(name, rich_help_panel="Reading a file", **field.metadata)
        kind = inspect.Parameter.KEYWORD_ONLY
        annotation = Annotated[field.type, option]  # type: ignore[name-defined]
        flags.append(
            inspect.Parameter(field.name, kind, default=field.default, annotation=annotation)
        )

    @wraps(command)
    def run(**given: Any) -> None:
        reading = ReadOptions(**{flag.name: given.pop(flag.name) for flag in flags})
        command(**given, reading=reading)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    vars(run)["__signature__"] = inspect.Signature([*own, *flags])
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *flags]}
    return run


@with_reading_flags
def import_file(
    file: Annotated[
        str,
        typer.Argument(
            help="CSV, TSV, Parquet, Arrow, JSON or xlsx; a folder; a Delta table; or a URI of one."
        ),
    ],
    alias: Annotated[
        str | None, typer.Argument(help="The dataset's path, such as /project/raw.")
    ] = None,
    is_all: Annotated[
        bool,
        typer.Option("--all", help="Import each export in a folder into the input of its name."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="With --all, only show what would be imported.")
    ] = False,
    as_json: AsJson = False,
    append: Annotated[
        bool, typer.Option("--append", help="Add what is new to the rows there.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Append it all, even what is there already.")
    ] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Store a file or folder as it is.")] = False,
    keep_files: Annotated[
        bool, typer.Option("--keep-files", help="Store the files as they are, and their rows too.")
    ] = False,
    repo: Repo = Path(),
    branch: Branches = None,
    *,
    reading: ReadOptions,
) -> None:
    """Store a file or folder as a new version of a dataset; or with --all, a folder of exports."""
    project = CommandProject(repo, branch)
    if is_all:
        if alias is not None or force or raw or keep_files:
            raise typer.BadParameter("--all takes no alias, --force, --raw or --keep-files.")
        _import_all(project, file, append, dry_run, as_json, reading)
        return
    if alias is None:
        raise typer.BadParameter("Give the dataset's path, or --all for a folder of exports.")
    if dry_run or as_json:
        raise typer.BadParameter("--dry-run and --json go with --all.")
    result = project.import_file(
        file, alias, append=append, force=force, raw=raw, keep_files=keep_files, **vars(reading)
    )
    version = result.version
    if not result.is_new:
        what = f"all of {source}" if (source := user_path(file)).is_dir() else "this file"
        again = "" if raw or keep_files else " --force adds it again."
        output.print(f"{version} holds {what} already, so nothing was added.{again}")
        return
    output.print(f"{version}: {size_of(version)}")
    types = version.schema.types if version.schema else {}
    shown = [f"{name} {kind}" for name, kind in islice(types.items(), _MAX_TYPES)]
    rest = f" and {len(types) - len(shown):,} more" if len(types) > len(shown) else ""
    output.print(", ".join(shown) + rest, style="dim")
    print_notes(result.notes)


def _import_all(
    project: CommandProject,
    folder: str,
    append: bool,
    dry_run: bool,
    as_json: bool,
    reading: ReadOptions,
) -> None:
    workspace = project.workspace

    def show(export: ExportImport) -> None:
        if as_json:
            return
        line = printable(export.path)
        if export.alias:
            line += f" -> {workspace.names.name_of(export.alias)}"
        if export.version:
            line += f"@{export.version.number}"
            line += "" if export.is_raw else f": {size_of(export.version)}"
        output.print(f"{export.status:<10}", style=_STYLES.get(export.status), end="")
        output.print(line + (" (raw)" if export.is_raw else ""))
        print_notes(indent(note, " " * 10) for note in export.notes)

    result = project.import_folder(
        folder, append=append, dry_run=dry_run, on_export=show, **vars(reading)
    )
    if as_json:
        exports = [vars(e) | {"version": e.version and e.version.number} for e in result.exports]
        print_json(
            {"exports": exports, "missing_inputs": [each.as_json() for each in result.missing]}
        )
    elif result.missing:
        output.print(f"\nStill missing {counted(len(result.missing), 'input')}:")
        for each in result.missing:
            output.print(f"  {printable(each.name)}, read by {listed(each.readers)}")
    else:
        output.print("\nNo input would be missing." if dry_run else "\nNo input is missing.")
    if result.problems:
        raise typer.Exit(1)


def print_notes(notes: Iterable[str]) -> None:
    """Print the first notes on reading a file, and count the rest."""
    sentences = list(notes)
    for sentence in sentences[:_MAX_NOTES]:
        output.print(sentence, style="yellow")
    if len(sentences) > _MAX_NOTES:
        output.print(f"There are {len(sentences) - _MAX_NOTES:,} more such notes.", style="yellow")


def export_file(
    alias: Reference,
    file: Annotated[
        str, typer.Argument(help="A path or URI ending in .csv, .tsv, .parquet, .jsonl or .delta.")
    ],
    verbatim: Verbatim = False,
    overwrite_schema: OverwriteSchema = False,
    repo: Repo = Path(),
    branch: Branches = None,
) -> None:
    """Write a dataset to a file, in the format of its extension; or a model to a new folder."""
    project = CommandProject(repo, branch)
    print_export(project.export(alias, file, verbatim=verbatim, overwrite_schema=overwrite_schema))


def print_export(result: ExportResult) -> None:
    """Say what was written to a file or folder."""
    if result.rows is None:
        output.print(f"{result.path}: {result.version} as an MLflow model")
        return
    output.print(f"{result.path}: {counted(result.rows, 'row')}")
    if marked := result.escaped_cells:
        output.print(
            f"{marked:,} cell(s) that a spreadsheet would run as formulas begin with an added "
            "apostrophe, which `cupola import` removes. Use --verbatim if another program will "
            " read the file."
        )
