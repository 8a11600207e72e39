"""`cupola import` and `cupola export`."""

from dataclasses import replace
from hashlib import file_digest
from pathlib import Path
from typing import Annotated

import typer

from cupola.catalog.entries import Staged
from cupola.catalog.staging import StagingArea
from cupola.catalog.workspace import Workspace
from cupola.cli.common import Branches, Reference, Repo, find_version, output, size_of
from cupola.core.errors import CupolaError, listed
from cupola.core.view import DatasetView

File = Annotated[Path, typer.Argument(help="A .csv or .parquet file.")]
SkipLines = Annotated[int, typer.Option(min=0, help="CSV lines above the header.")]
Verbatim = Annotated[
    bool, typer.Option("--verbatim", help="In CSV, leave text that begins like a formula as is.")
]


def import_file(
    file: File,
    alias: Annotated[str, typer.Argument(help="The dataset's path, such as /project/raw.")],
    append: Annotated[bool, typer.Option("--append", help="Add to the rows there.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Append a file that is there already.")
    ] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Store a file or folder as it is.")] = False,
    skip_lines: SkipLines = 0,
    repo: Repo = Path(),
    branch: Branches = None,
) -> None:
    """Store a file as a new version of a dataset."""
    from cupola.catalog.files import read_file

    workspace = Workspace.of_repository(repo, branch)
    alias = workspace.names.path_of(alias)
    current = workspace.catalog.current(alias) if append else None
    digest = _digest(file)
    earlier = workspace.catalog.version_from(current, digest) if current and digest else None
    if earlier and not force:
        output.print(
            f"{earlier} holds this file already, so nothing was added. --force adds it again."
        )
        return

    def write(area: StagingArea) -> Staged:
        if raw:
            staged = area.copy_in(file)
            stored = dict(workspace.catalog.view(current).entries) if current and not force else {}
            if same := [each.path for each in staged.files if each.path in stored]:
                raise CupolaError(f"{alias} has {listed(same)} already. Rename it, or use --force.")
            return replace(staged, details={"source": digest})
        with read_file(file, current.schema if current else None, skip_lines) as rows:
            return replace(area.write_arrow(rows), details={"source": digest})

    version = workspace.add_version(
        alias, "dataset", write, "APPEND" if current else "SNAPSHOT", after=current
    )
    output.print(f"{version}: {size_of(version)}")
    types = version.schema.types if version.schema else {}
    output.print(", ".join(f"{name} {kind}" for name, kind in types.items()), style="dim")


def export_file(
    alias: Reference,
    file: File,
    verbatim: Verbatim = False,
    repo: Repo = Path(),
    branch: Branches = None,
) -> None:
    """Write a dataset to a file, in the format of its extension; or a model to a new folder."""
    workspace = Workspace.of_repository(repo, branch)
    version = find_version(workspace, alias)
    if version.kind == "dataset":
        write_out(workspace.catalog.view(version), file, verbatim)
        return
    from cupola.tracking.handover import export_model

    export_model(workspace.model(version.alias, version.number), file.resolve())
    output.print(f"{file}: {version} as an MLflow model")


def _digest(file: Path) -> str | None:
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        return file_digest(stream, "sha256").hexdigest()


def write_out(view: DatasetView, file: Path, verbatim: bool) -> None:
    from cupola.catalog.files import write_file

    marked = write_file(view.batches(), file, verbatim)
    output.print(f"{file}: {view.rows:,} row(s)")
    if marked:
        output.print(
            f"{marked:,} cell(s) that a spreadsheet would run as formulas begin with an added "
            "apostrophe. Use --verbatim if a program will read the file."
        )
