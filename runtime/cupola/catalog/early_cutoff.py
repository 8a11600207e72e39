"""Detects a version that holds the data of an earlier one, where that is cheap to know."""

import re
from collections.abc import Iterable
from pathlib import Path

from cupola.catalog.catalog import Catalog
from cupola.catalog.records import Head, Staged, StoredFile, Version
from cupola.data.checksums import footer_start

_RANDOM_NAME = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}")
_BLOCK = 1 << 20


def has_input_changed(now: Version, read: Version | None, outputs: Iterable[Head]) -> bool:
    """Tell whether an input has changed for the job that read it and last ran for these outputs.

    A job that aborted an output has work left, so any new version counts as a change for it.
    """
    wrote_all = all(head.version and head.version.job_id == head.job_id for head in outputs)
    return not read or (now.content != read.content if wrote_all else now.id != read.id)


def has_same_data(catalog: Catalog, staged: Staged, before: Version) -> bool:
    """Tell whether staged files hold a version's rows, in the same order and layout.

    Only files of equal sizes are read.
    """
    if before.kind != "dataset" or staged.schema is None or before.is_read_in_place:
        return False
    if (
        staged.metadata.column_descriptions != before.metadata.column_descriptions
        or staged.metadata.column_typeclasses != before.metadata.column_typeclasses
    ):
        return False
    if staged.transaction != "SNAPSHOT":
        adds_nothing = all(file.rows == 0 for file in staged.files)
        return adds_nothing and (staged.schema == before.schema or not staged.schema.types)
    if staged.schema != before.schema or sum(f.rows or 0 for f in staged.files) != before.rows:
        return False
    old, folder = catalog.files(before), catalog.storage / staged.folder
    new = sorted(staged.files, key=lambda file: file.path)
    if _layout(new) != _layout(old):
        return False
    try:
        return all(
            _same_bytes(
                folder / new_file.path,
                Path(old_file.location),
                is_parquet=new_file.rows is not None,
            )
            for new_file, old_file in zip(new, old, strict=True)
        )
    except OSError:  # The earlier files are gone, and this version mends that.
        return False


def _layout(files: Iterable[StoredFile]) -> list[tuple[str, int, int | None]]:
    return [
        (file.path if file.rows is None else _RANDOM_NAME.sub("", file.path), file.size, file.rows)
        for file in files
    ]


def _same_bytes(new: Path, old: Path, is_parquet: bool) -> bool:
    """Tell whether two files of equal size have the same contents.

    Spark lists a column's encodings in any order, so Parquet's footer is left out.
    """
    with new.open("rb") as new_file, old.open("rb") as old_file:
        left = footer_start(new_file) if is_parquet else new.stat().st_size
        new_file.seek(0)
        sizes = (min(_BLOCK, left - start) for start in range(0, left, _BLOCK))
        return all(new_file.read(size) == old_file.read(size) for size in sizes)
