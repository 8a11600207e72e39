"""Imports files into a workspace, and exports datasets and models from it."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from cupola.catalog.catalog import Catalog
from cupola.catalog.records import Staged, Version
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.data.dataset_view import DatasetView
from cupola.fileio.appending.history import NothingNew
from cupola.fileio.options import ReadOptions
from cupola.project.results import ExportResult, ImportResult
from cupola.workspace import Workspace


def read_options(given: Mapping[str, Any]) -> ReadOptions:
    """Return keyword arguments as options for reading, refusing what no flag would accept."""
    types = {field.name: (*get_args(field.type), field.type)[0] for field in fields(ReadOptions)}
    for name, value in given.items():
        if name not in types:
            raise CupolaError(f"There is no option {name!r}.{did_you_mean(name, types)}")
        if value is None:
            continue
        kind: Any = get_origin(types[name]) or types[name]
        if kind is Literal:
            if value not in (choices := get_args(types[name])):
                raise CupolaError(f"{name} is one of {listed(choices)}; got {value!r}.")
        elif not isinstance(value, kind):
            raise CupolaError(f"{name} takes a value of type {kind.__name__}; got {value!r}.")
    return ReadOptions(**given)


def import_file(
    workspace: Workspace,
    file: Path,
    alias: str,
    append: bool,
    force: bool,
    raw: bool,
    reading: ReadOptions,
) -> ImportResult:
    """Store a file or folder as a new version of a dataset."""
    if raw and reading != ReadOptions():
        raise CupolaError("--raw stores files unread. Leave out --raw, or the flags for reading.")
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
        except NothingNew as nothing_new:
            holder = nothing_new.holder
            assert holder  # Only an append can find nothing new.
            return ImportResult(holder, is_new=False, notes=[])
    return ImportResult(version, is_new=True, notes=list(notes))


def export(
    workspace: Workspace, reference: str, file: Path, verbatim: bool, overwrite_schema: bool
) -> ExportResult:
    """Write a dataset to a file, or a model to a new folder."""
    version = workspace.find_version(reference)
    if version.kind == "dataset":
        view = workspace.catalog.view(version).checked()
        return replace(write_view(view, file, verbatim, overwrite_schema), version=version)
    from cupola.tracking.export import export_stored

    export_stored(workspace.catalog.folder(version), file.resolve())
    return ExportResult(file, rows=None, version=version)


def write_view(
    view: DatasetView, file: Path, verbatim: bool, overwrite_schema: bool
) -> ExportResult:
    """Write rows to a file, in the format of its extension."""
    from cupola.fileio.write import write_file

    escaped_cells = write_file(view.batches(), file, verbatim, overwrite_schema)
    return ExportResult(file, view.rows, escaped_cells)
