"""Imports files into a workspace, and exports datasets and models from it."""

import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from cupola.catalog.catalog import Catalog
from cupola.catalog.early_cutoff import has_same_data
from cupola.catalog.ownership import check_not_stored
from cupola.catalog.records import Staged, Transaction, Version
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.data import storage
from cupola.data.dataset_view import DatasetView
from cupola.fileio.appending.files_and_rows import check_same_form, stage_files_and_rows
from cupola.fileio.appending.history import NothingNew
from cupola.fileio.options import ReadOptions
from cupola.fileio.user_paths import UserPath, user_path
from cupola.links.replaced_files import unreplaced_batches
from cupola.project.results import ExportResult, ImportResult
from cupola.workspace import Workspace

if TYPE_CHECKING:
    import pyarrow as pa


def read_options(given: Mapping[str, Any]) -> ReadOptions:
    """Return keyword arguments as options for reading, refusing what no flag would accept."""
    types = {field.name: (*get_args(field.type), field.type)[0] for field in fields(ReadOptions)}
    given = dict(given)
    if isinstance(by_column := given.get("type"), Mapping):
        given["type"] = [f"{column}={spark_type}" for column, spark_type in by_column.items()]
    if isinstance(schema := given.get("schema"), os.PathLike):
        given["schema"] = os.fspath(schema)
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
    file: str | os.PathLike[str],
    alias: str,
    append: bool,
    force: bool,
    raw: bool,
    reading: ReadOptions,
    is_one_of_all: bool = False,
    keep_files: bool = False,
    earlier_types: Mapping[str, "pa.DataType"] | None = None,
) -> ImportResult:
    """Store a file or folder as a new version of a dataset.

    With `is_one_of_all`, the flags are a whole folder's and not the file's own, and a version that
    would hold the same data as the current one is not added.
    """
    if raw and reading != ReadOptions():
        raise CupolaError("--raw stores files unread. Leave out --raw, or the flags for reading.")
    if raw and keep_files:
        raise CupolaError("--raw stores only files, and --keep-files their rows too. Choose one.")
    alias = workspace.names.path_of(alias)
    stage: Callable[[StagingArea, Catalog, Version | None, bool], Staged]
    declared: list[str] = []
    own_flags = [] if is_one_of_all else reading.flags
    if raw:
        from cupola.fileio.appending.raw_files import RawImport

        stage, notes = (files := RawImport(user_path(file))).stage, files.notes
    else:
        from cupola.fileio.appending.tables import stage_table
        from cupola.fileio.read import FileReader

        reader = FileReader(user_path(file), reading, earlier_types)
        declared = sorted(reader.declared.not_in_files)
        stage = partial(stage_files_and_rows if keep_files else stage_table, reader)
        notes = reader.notes

    with workspace.write_lock(alias):
        catalog = workspace.catalog
        latest = catalog.current(alias)
        current = latest if append else None
        if current:
            check_same_form(catalog, current, "raw" if raw else "both" if keep_files else "table")

        def write(area: StagingArea) -> Staged:
            # An append may rewrite its rows, so they are uploaded only when they are final.
            staged = area.upload(stage(StagingArea(area.path), catalog, current, force))
            if is_one_of_all and latest and not append and has_same_data(catalog, staged, latest):
                raise NothingNew(latest)
            details = replace(
                staged.metadata, declared_columns=declared or None, own_flags=own_flags or None
            )
            return replace(staged, metadata=details)

        try:
            transaction: Transaction = "APPEND" if current else "SNAPSHOT"
            version = workspace.add_version(alias, "dataset", write, transaction, after=current)
        except NothingNew as nothing_new:
            holder = nothing_new.holder
            assert holder  # A first version is always new.
            return ImportResult(holder, is_new=False, notes=[])
    return ImportResult(version, is_new=True, notes=[*_changed_types(latest, version), *notes])


def _changed_types(before: Version | None, now: Version) -> list[str]:
    """Say which columns of a dataset that was replaced have another type now."""
    if not (before and before.schema and now.schema):
        return []
    old = before.schema.types
    return [
        f"Column {name!r} is now {kind}, and was {old[name]} in {before}. To keep that type, "
        f"import the file with --type {shlex.quote(f'{name}={old[name]}')}."
        for name, kind in now.schema.types.items()
        if old.get(name, kind) != kind
    ]


def export(
    workspace: Workspace,
    reference: str,
    file: str | os.PathLike[str],
    verbatim: bool,
    overwrite_schema: bool,
) -> ExportResult:
    """Write a dataset to a file, or a model to a new folder."""
    target, version = user_path(file), workspace.find_version(reference)
    check_not_stored(workspace.catalog.storage, workspace.storage_uri, storage.as_location(file))
    if version.kind == "dataset":
        view = workspace.catalog.view(version)
        rows = unreplaced_batches(workspace.catalog, version, view)
        written = _write_rows(rows, view.rows, target, verbatim, overwrite_schema)
        return replace(written, version=version)
    from cupola.tracking.export import export_stored

    if isinstance(target, Path):
        export_stored(workspace.catalog.folder(version), target.resolve())
        return ExportResult(target, rows=None, version=version)
    if target.exists():
        raise CupolaError(f"{target} exists already. Choose another name, or delete it.")
    with TemporaryDirectory(prefix="cupola-") as scratch:
        export_stored(workspace.catalog.folder(version), draft := Path(scratch, "model"))
        _upload_model(draft, target.uri)
    return ExportResult(target.uri, rows=None, version=version)


def _upload_model(folder: Path, uri: str) -> None:
    """Upload an exported model. MLmodel goes last, so that a part of one cannot be loaded."""
    names = [file.path for file in storage.list_files(folder) if file.path != "MLmodel"]
    storage.in_parallel(lambda name: storage.upload(folder / name, storage.join(uri, name)), names)
    storage.upload_whole(folder / "MLmodel", storage.join(uri, "MLmodel"))


def write_view(
    view: DatasetView, file: str | os.PathLike[str], verbatim: bool, overwrite_schema: bool
) -> ExportResult:
    """Write rows to a file, in the format of its extension."""
    return _write_rows(view.batches(), view.rows, user_path(file), verbatim, overwrite_schema)


def _write_rows(
    rows: "pa.RecordBatchReader",
    count: int,
    target: UserPath,
    verbatim: bool,
    overwrite_schema: bool,
) -> ExportResult:
    from cupola.fileio.write import write_file

    escaped_cells = write_file(rows, target, verbatim, overwrite_schema)
    return ExportResult(target if isinstance(target, Path) else target.uri, count, escaped_cells)
