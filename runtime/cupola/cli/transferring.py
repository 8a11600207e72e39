"""`cupola import` and `cupola export`."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from functools import wraps
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from cupola.catalog.entries import Staged
from cupola.catalog.formats.digest import digest_beside
from cupola.catalog.formats.options import ReadOptions
from cupola.catalog.staging import StagingArea
from cupola.catalog.wording import counted, size_of
from cupola.catalog.workspace import Workspace
from cupola.cli.common import Branches, Reference, Repo, find_version, output
from cupola.core.errors import CupolaError, listed
from cupola.core.view import DatasetView

_MOST_NOTES = 20
_MOST_TYPES = 60

Verbatim = Annotated[
    bool,
    typer.Option("--verbatim", help="In CSV and TSV, leave text that begins like a formula as is."),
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
        typer.Argument(help="CSV, TSV, Parquet, JSON Lines or xlsx; a folder; or a Delta table."),
    ],
    alias: Annotated[str, typer.Argument(help="The dataset's path, such as /project/raw.")],
    append: Annotated[bool, typer.Option("--append", help="Add to the rows there.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Append a file that is there already.")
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
    reader = None
    if not raw:
        from cupola.catalog.formats.reading import Reader

        reader = Reader(file, reading)

    def write(area: StagingArea) -> Staged:
        if reader:
            staged = reader.stage(area, current.schema if current else None)
        else:
            staged = area.copy_in(file)
            stored = dict(workspace.catalog.view(current).entries) if current and not force else {}
            if same := [each.path for each in staged.files if each.path in stored]:
                raise CupolaError(f"{alias} has {listed(same)} already. Rename it, or use --force.")
        return replace(staged, details={**staged.details, "source": digest.result()})

    with (
        digest_beside(file, reader.files if reader else [], reading.sheet) as digest,
        workspace.turn_to_write(alias),
    ):
        current = workspace.catalog.current(alias) if append else None
        source = digest.result() if current and not force else None
        if current and source and (earlier := workspace.catalog.version_from(current, source)):
            output.print(
                f"{earlier} holds this file already, so nothing was added. --force adds it again."
            )
            return
        version = workspace.add_version(
            alias, "dataset", write, "APPEND" if current else "SNAPSHOT", after=current
        )
    output.print(f"{version}: {size_of(version)}")
    types = version.schema.types if version.schema else {}
    shown = [f"{name} {kind}" for name, kind in islice(types.items(), _MOST_TYPES)]
    rest = f" and {len(types) - len(shown):,} more" if len(types) > len(shown) else ""
    output.print(", ".join(shown) + rest, style="dim")
    print_notes(reader.notes if reader else ())


def print_notes(notes: Iterable[str]) -> None:
    sentences = list(notes)
    for sentence in sentences[:_MOST_NOTES]:
        output.print(sentence, style="yellow")
    if len(sentences) > _MOST_NOTES:
        output.print(f"There are {len(sentences) - _MOST_NOTES:,} more such notes.", style="yellow")


def export_file(
    alias: Reference,
    file: Annotated[
        Path, typer.Argument(help="A name ending in .csv, .tsv, .parquet, .jsonl or .delta.")
    ],
    verbatim: Verbatim = False,
    repo: Repo = Path(),
    branch: Branches = None,
) -> None:
    """Write a dataset to a file, in the format of its extension; or a model to a new folder."""
    workspace = Workspace.of_repository(repo, branch)
    version = find_version(workspace, alias)
    if version.kind == "dataset":
        write_out(workspace.catalog.view(version).checked(), file, verbatim)
        return
    from cupola.tracking.handover import export_model

    export_model(workspace.model(version.alias, version.number), file.resolve())
    output.print(f"{file}: {version} as an MLflow model")


def write_out(view: DatasetView, file: Path, verbatim: bool) -> None:
    from cupola.catalog.formats.writing import write_file

    marked = write_file(view.batches(), file, verbatim)
    output.print(f"{file}: {counted(view.rows, 'row')}")
    if marked:
        output.print(
            f"{marked:,} cell(s) that a spreadsheet would run as formulas begin with an added "
            "apostrophe. Use --verbatim if a program will read the file."
        )
