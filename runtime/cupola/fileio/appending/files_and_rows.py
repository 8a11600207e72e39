"""Imports files as they are, together with their rows, as Foundry keeps an uploaded CSV file."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from cupola.catalog.catalog import Catalog
from cupola.catalog.records import Staged, Version
from cupola.catalog.staging import TABLE_COPY, StagingArea
from cupola.core.errors import CupolaError

if TYPE_CHECKING:
    from cupola.fileio.read import FileReader

Form = Literal["table", "raw", "both"]

_APPENDS: dict[Form, str] = {
    "table": "is a table, stored without --raw or --keep-files. Append without those flags",
    "raw": "holds raw files and no rows. Append with --raw",
    "both": "was stored with --keep-files, as files and rows. Append with that flag",
}


def form_of(catalog: Catalog, version: Version) -> Form:
    """Tell whether a dataset is a table, raw files, or files that were kept beside their rows."""
    if not (version.schema and version.schema.types):
        return "raw"
    return "both" if catalog.transactions(version)[0].metadata.stat_keys else "table"


def check_same_form(catalog: Catalog, current: Version, appended: Form) -> None:
    """Refuse an append that would add files without their rows, or rows without their files."""
    if current.kind == "dataset" and (form := form_of(catalog, current)) != appended:
        raise CupolaError(
            f"Cannot append: {current} {_APPENDS[form]}, or leave out --append to replace it."
        )


def stage_files_and_rows(
    reader: FileReader, area: StagingArea, catalog: Catalog, current: Version | None, force: bool
) -> Staged:
    """Stage the files that `current` lacks, and the rows of those files."""
    from cupola.fileio.appending.raw_files import RawImport

    if reader.delta:
        raise CupolaError("--keep-files does not take a Delta table. Import it without that flag.")
    if force and current:
        raise CupolaError("--keep-files cannot append a file twice. Leave out --force or --append.")
    raw = RawImport(reader.path, may_force=False).stage(area, catalog, current, force)
    names = {file.path for file in raw.files}
    if any(name.partition("/")[0] == TABLE_COPY for name in names):
        raise CupolaError(f"{reader.path} holds {TABLE_COPY}, a name that is reserved. Rename it.")
    root = reader.path if reader.path.is_dir() else reader.path.parent
    tables = [file for file in reader.files if file.relative_to(root).as_posix() in names]
    stored = current.schema if current else None
    if not tables:
        return replace(raw, schema=stored)
    rows = reader.stage(StagingArea(area.path / TABLE_COPY), stored, files=tables)
    parts = [replace(file, path=f"{TABLE_COPY}/{file.path}") for file in rows.files]
    return replace(raw, files=(*parts, *raw.files), schema=rows.schema)
