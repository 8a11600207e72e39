"""Detects a version that holds the data of an earlier one, where that is cheap to know."""

import re
from collections.abc import Iterable

from cupola.catalog.catalog import Catalog
from cupola.catalog.records import Head, Staged, StoredFile, Version
from cupola.data import storage
from cupola.data.checksums import content_digest

_RANDOM_NAME = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}")


def has_input_changed(now: Version, read: Version | None, outputs: Iterable[Head]) -> bool:
    """Tell whether an input has changed for the job that read it and last ran for these outputs.

    A job that aborted an output has work left, so any new version counts as a change for it.
    """
    wrote_all = all(head.version and head.version.job_id == head.job_id for head in outputs)
    return not read or (now.content != read.content if wrote_all else now.id != read.id)


def has_same_data(catalog: Catalog, staged: Staged, before: Version) -> bool:
    """Tell whether staged files hold a version's rows, in the same order and layout.

    Only files of equal sizes are read, and only if they have no stored digest.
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
    old, folder = catalog.files(before), catalog.storage.location(staged.folder)
    new = sorted(staged.files, key=lambda file: file.path)
    if _layout(new) != _layout(old):
        return False
    try:
        return all(
            _digest(new_file, storage.join(folder, new_file.path))
            == _digest(old_file, old_file.location)
            for new_file, old_file in zip(new, old, strict=True)
        )
    except OSError:  # The earlier files are gone, and this version mends that.
        return False


def _layout(files: Iterable[StoredFile]) -> list[tuple[str, int, int | None]]:
    return [
        (file.path if file.rows is None else _RANDOM_NAME.sub("", file.path), file.size, file.rows)
        for file in files
    ]


def _digest(file: StoredFile, location: str) -> str:
    return file.digest or content_digest(location, is_table=file.rows is not None)
