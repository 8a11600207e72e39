"""Defines `cupola import` and `cupola export`."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import wraps
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from cupola.catalog.formatting import counted, size_of
from cupola.cli.console import Branches, Reference, Repo, output
from cupola.cli.project import CommandProject
from cupola.fileio.options import ReadOptions
from cupola.fileio.user_paths import user_path
from cupola.project.results import ExportResult

_MAX_NOTES = 20
_MAX_TYPES = 60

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
    alias: Annotated[str, typer.Argument(help="The dataset's path, such as /project/raw.")],
    append: Annotated[
        bool, typer.Option("--append", help="Add what is new to the rows there.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Append it all, even what is there already.")
    ] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Store a file or folder as it is.")] = False,
    repo: Repo = Path(),
    branch: Branches = None,
    *,
    reading: ReadOptions,
) -> None:
    """Store a file or folder as a new version of a dataset."""
    result = CommandProject(repo, branch).import_file(
        file, alias, append=append, force=force, raw=raw, **vars(reading)
    )
    version = result.version
    if not result.is_new:
        what = f"all of {source}" if (source := user_path(file)).is_dir() else "this file"
        again = "" if raw else " --force adds it again."
        output.print(f"{version} holds {what} already, so nothing was added.{again}")
        return
    output.print(f"{version}: {size_of(version)}")
    types = version.schema.types if version.schema else {}
    shown = [f"{name} {kind}" for name, kind in islice(types.items(), _MAX_TYPES)]
    rest = f" and {len(types) - len(shown):,} more" if len(types) > len(shown) else ""
    output.print(", ".join(shown) + rest, style="dim")
    print_notes(result.notes)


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
