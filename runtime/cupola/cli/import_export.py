"""`cupola import` and `cupola export`."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import partial, wraps
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from cupola.catalog.catalog import Catalog
from cupola.catalog.formatting import counted, size_of
from cupola.catalog.records import Staged, Version
from cupola.catalog.staging import StagingArea
from cupola.cli.console import Branches, Reference, Repo, find_version, output
from cupola.core.errors import CupolaError
from cupola.data.dataset_view import DatasetView
from cupola.fileio.appending.history import NothingNew
from cupola.fileio.options import ReadOptions
from cupola.workspace import Workspace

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
    """Gives a command one flag for each field of its `reading: ReadOptions`."""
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
        Path,
        typer.Argument(help="CSV, TSV, Parquet, Arrow, JSON or xlsx; a folder; or a Delta table."),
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
    if raw and reading != ReadOptions():
        raise CupolaError("--raw stores files unread. Leave out --raw, or the flags for reading.")
    workspace = Workspace.of_repository(repo, branch)
    alias = workspace.names.path_of(alias)
    stage: Callable[[StagingArea, Catalog, Version | None, bool], Staged]
    if raw:
        from cupola.fileio.appending.raw_files import RawImport

        stage, notes = (files := RawImport(file)).stage, files.notes
    else:
        from cupola.fileio.appending.tables import stage_table
        from cupola.fileio.read import FileReader

        reader = FileReader(file, reading)
        stage, notes = partial(stage_table, reader), reader.notes

    with workspace.write_lock(alias):
        current = workspace.catalog.current(alias) if append else None
        try:
            version = workspace.add_version(
                alias,
                "dataset",
                lambda area: stage(area, workspace.catalog, current, force),
                "APPEND" if current else "SNAPSHOT",
                after=current,
            )
        except NothingNew as outcome:
            what = f"all of {file}" if file.is_dir() else "this file"
            again = "" if raw else " --force adds it again."
            output.print(f"{outcome.holder} holds {what} already, so nothing was added.{again}")
            return
    output.print(f"{version}: {size_of(version)}")
    types = version.schema.types if version.schema else {}
    shown = [f"{name} {kind}" for name, kind in islice(types.items(), _MAX_TYPES)]
    rest = f" and {len(types) - len(shown):,} more" if len(types) > len(shown) else ""
    output.print(", ".join(shown) + rest, style="dim")
    print_notes(notes)


def print_notes(notes: Iterable[str]) -> None:
    sentences = list(notes)
    for sentence in sentences[:_MAX_NOTES]:
        output.print(sentence, style="yellow")
    if len(sentences) > _MAX_NOTES:
        output.print(f"There are {len(sentences) - _MAX_NOTES:,} more such notes.", style="yellow")


def export_file(
    alias: Reference,
    file: Annotated[
        Path, typer.Argument(help="A name ending in .csv, .tsv, .parquet, .jsonl or .delta.")
    ],
    verbatim: Verbatim = False,
    overwrite_schema: OverwriteSchema = False,
    repo: Repo = Path(),
    branch: Branches = None,
) -> None:
    """Write a dataset to a file, in the format of its extension; or a model to a new folder."""
    workspace = Workspace.of_repository(repo, branch)
    version = find_version(workspace, alias)
    if version.kind == "dataset":
        write_out(workspace.catalog.view(version).checked(), file, verbatim, overwrite_schema)
        return
    from cupola.tracking.export import export_stored

    export_stored(workspace.catalog.folder(version), file.resolve())
    output.print(f"{file}: {version} as an MLflow model")


def write_out(view: DatasetView, file: Path, verbatim: bool, overwrite_schema: bool) -> None:
    from cupola.fileio.write import write_file

    marked = write_file(view.batches(), file, verbatim, overwrite_schema)
    output.print(f"{file}: {counted(view.rows, 'row')}")
    if marked:
        output.print(
            f"{marked:,} cell(s) that a spreadsheet would run as formulas begin with an added "
            "apostrophe, which `cupola import` removes. Use --verbatim if another program will "
            " read the file."
        )
