"""Imports a folder of exports, each into the input of the repository that its name matches."""

import os
import shlex
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cupola.catalog.records import Version
from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.core.redaction import redact
from cupola.core.tracebacks import describe_error
from cupola.engine.discovery.repository import Repository
from cupola.engine.planning.plan import aliases_of, load_repository
from cupola.engine.planning.source_inputs import SourceInput
from cupola.fileio.extensions import FORMATS, dataset_name, is_compressed, is_schema, suffix_of
from cupola.fileio.options import ReadOptions
from cupola.fileio.user_paths import UserPath, user_path
from cupola.project import files, linking, planning
from cupola.workspace import Workspace

if TYPE_CHECKING:
    from cupola.fileio.export_folder import Export

Status = Literal["imported", "unchanged", "planned", "skipped", "unmatched", "ambiguous", "failed"]

_TYPE_FLAGS = ("--text", "--type", "--schema")
_FOR_ONE_FILE = ("--columns", "--rename", *_TYPE_FLAGS)


@dataclass(frozen=True)
class ExportImport:
    """Says what became of one file or subfolder. In a dry run, one to import is "planned"."""

    path: str
    """It is relative to the folder."""
    status: Status
    alias: str | None = None
    is_raw: bool = False
    version: Version | None = None
    notes: list[str] = field(default_factory=list)
    """Says why it was not imported, or else how it was read."""


@dataclass(frozen=True)
class FolderImportResult:
    """Lists what became of each export, and the inputs that still have no data."""

    exports: list[ExportImport]
    missing: list[SourceInput]

    @property
    def problems(self) -> list[ExportImport]:
        """Return the exports that failed, or that fit no input or several."""
        return [e for e in self.exports if e.status in ("unmatched", "ambiguous", "failed")]


@dataclass(frozen=True)
class RepositoryDatasets:
    """Describes the datasets that a repository reads and writes."""

    names: dict[str, list[str]]
    """Lists each dataset's path, RID and readable names, by its alias."""
    inputs: dict[str, SourceInput]
    """Holds the inputs that no transform builds."""
    unbuilt_incremental_outputs: set[str]


def repository_datasets(repo: Path, workspace: Workspace) -> RepositoryDatasets:
    """Import the user's code, and describe its datasets."""
    sources = planning.source_inputs(repo, workspace)
    _, transforms = load_repository(Repository(repo), workspace)
    writers = [(alias, each) for each in transforms for alias in aliases_of(each.outputs)]
    rids = {alias: workspace.names.rids.get(alias) for alias, _ in writers}
    rids |= {each.alias: each.rid for each in sources}
    names = {}
    for alias, rid in rids.items():
        shown = workspace.names.name_of(alias)
        label = shown.rpartition("~")[0] if shown != alias else None
        names[alias] = [name for name in dict.fromkeys([alias, rid, shown, label]) if name]
    return RepositoryDatasets(
        names,
        {each.alias: each for each in sources},
        {alias for alias, transform in writers if transform.incremental}
        - workspace.catalog.heads().keys(),
    )


def import_folder(
    repo: Path,
    workspace: Workspace,
    folder: str | os.PathLike[str],
    find_datasets: Callable[[], RepositoryDatasets],
    append: bool,
    dry_run: bool,
    reading: ReadOptions,
    on_export: Callable[[ExportImport], None] = lambda export: None,
) -> FolderImportResult:
    """Import each export that has changed. One that cannot be imported stops no other."""
    from cupola.fileio.export_folder import ExportMatcher

    if flag := next((name for name in _FOR_ONE_FILE if name in reading.flags), None):
        raise CupolaError(
            f"{flag} is for one file. Import that file alone, or put NAME.schema.json or "
            "NAME.ddl beside it."
        )
    if not (root := user_path(folder)).is_dir():
        raise CupolaError(f"There is no folder {root}. Give the folder that holds the exports.")
    datasets = find_datasets()
    exports = list(ExportMatcher(datasets.names, datasets.inputs).exports_in(root))
    claims = Counter(export.aliases[0] for export in exports if len(export.aliases) == 1)
    results = []
    for export in exports:
        name = export.path.relative_to(root).as_posix()
        if not (result := _without_importing(name, export, datasets, claims)):
            [alias] = export.aliases
            source = datasets.inputs[alias]
            result = ExportImport(name, "planned", alias, source.read_as_files)
            try:
                linking.check_not_linked(repo, workspace, alias)
                result = _import(
                    workspace, export.path, result, source.read_as_rows, append, dry_run, reading
                )
            except (CupolaError, OSError) as error:
                result = replace(result, status="failed", notes=[redact(describe_error(error))])
        on_export(result)
        results.append(result)
    arrived = {each.alias for each in results if each.status in ("imported", "planned")}
    inputs = datasets.inputs.values()
    return FolderImportResult(
        results, [i for i in inputs if i.is_missing and i.alias not in arrived]
    )


def _without_importing(
    name: str, export: "Export", datasets: RepositoryDatasets, claims: Mapping[str, int]
) -> ExportImport | None:
    """Say why an export is not imported, or return None if it is the only one of one input."""
    path, aliases = export
    if not aliases:
        if is_schema(path):
            return ExportImport(name, "unmatched", notes=["No export beside it has this name."])
        if not (path.is_dir() or suffix_of(path) in FORMATS or is_compressed(path)):
            return ExportImport(
                name, "skipped", notes=["It is no table, and no input has its name."]
            )
        endings = [n.rpartition("/")[2] for alias in datasets.inputs for n in datasets.names[alias]]
        hint = did_you_mean(dataset_name(path), endings)
        return ExportImport(name, "unmatched", notes=[f"No input has this name.{hint}"])
    if not datasets.inputs.keys() & set(aliases):
        note = f"The repository builds {listed(aliases)}."
        if len(aliases) == 1 and aliases[0] in datasets.unbuilt_incremental_outputs:
            file, alias = shlex.quote(str(path)), shlex.quote(aliases[0])
            note += (
                f" To keep this history, run `cupola import {file} {alias}`, with --raw if it is "
                f"no table, and then `cupola adopt {alias}`."
            )
        return ExportImport(name, "skipped", notes=[note])
    if len(aliases) > 1:
        note = (
            f"It may be {listed(aliases)}. Name it by more of its path or by its RID, or import it "
            "alone."
        )
        return ExportImport(name, "ambiguous", notes=[note])
    if (count := claims[aliases[0]]) > 1:
        note = f"{count} exports fit {aliases[0]}. Keep one, or put its parts in one subfolder."
        return ExportImport(name, "ambiguous", notes=[note])
    return None


def _import(
    workspace: Workspace,
    path: UserPath,
    planned: ExportImport,
    needs_rows: bool,
    append: bool,
    dry_run: bool,
    reading: ReadOptions,
) -> ExportImport:
    from cupola.fileio.appending.files_and_rows import form_of
    from cupola.fileio.appending.raw_files import RawImport
    from cupola.fileio.appending.unchanged import is_unchanged
    from cupola.fileio.read import FileReader

    alias, catalog = str(planned.alias), workspace.catalog
    current = catalog.current(alias)
    form = current and current.kind == "dataset" and form_of(catalog, current)
    needs_files = planned.is_raw or form == "raw"
    keep_files = form == "both" or (needs_files and needs_rows)
    planned = replace(planned, is_raw=needs_files and not keep_files)
    imports = [version.metadata for version in catalog.transactions(current)] if current else []
    own_flags = sorted({flag for each in imports for flag in each.own_flags or ()})
    declared = {name for each in imports for name in each.declared_columns or ()}
    stored = current.schema.to_arrow() if current and current.schema else ()
    types = {column.name: column.type for column in stored if column.name in declared}
    notes: list[str] = []
    if planned.is_raw:
        reading = ReadOptions()
        is_held = current and form == "raw" and RawImport(path).is_unchanged(catalog, current)
    elif current and current.schema and form == ("both" if keep_files else "table"):
        reader = FileReader(path, reading, types)
        is_held = reader.declared.agree_with(current.schema) and (
            RawImport(path).is_unchanged(catalog, current)
            if keep_files
            else is_unchanged(reader, catalog, current, append, notes)
        )
    else:
        is_held = False
    # Only reading the rows tells whether the flags change them. To read them again would drop
    # the file's own flags, or the rows from elsewhere that `notes` tells of.
    if is_held and (append or own_flags or notes or not reading.flags):
        return replace(planned, status="unchanged", version=current, notes=notes)
    if is_held and dry_run:
        notes.append("The file is unchanged, and gets a version only if the flags change its rows.")
    if not planned.is_raw and (lost := [f for f in own_flags if f not in _TYPE_FLAGS]):
        notes.append(
            f"It was imported with its own {', '.join(lost)} before, which --all does not repeat. "
            "If it still needs that, import it alone."
        )
    if dry_run:
        return replace(planned, notes=notes)
    done = files.import_file(
        workspace,
        path,
        alias,
        append,
        False,
        planned.is_raw,
        reading,
        is_one_of_all=True,
        keep_files=keep_files,
        earlier_types=None if append else types,  # An append takes all the stored types.
    )
    if not done.is_new:
        return replace(planned, status="unchanged", version=done.version)
    return replace(planned, status="imported", version=done.version, notes=[*notes, *done.notes])
