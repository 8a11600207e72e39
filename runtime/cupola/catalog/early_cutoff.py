"""Whether a version holds the data of an earlier one, where that is cheap to know."""

import re
from collections.abc import Iterable
from pathlib import Path

from cupola.catalog.catalog import Catalog
from cupola.catalog.records import Head, Staged, StoredFile, Version
from cupola.data.checksums import footer_start

_RANDOM_NAME = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}")
_BLOCK = 1 << 20


def has_input_changed(now: Version, read: Version | None, outputs: Iterable[Head]) -> bool:
    """To the job that read the one version and answers for these outputs.

    If it aborted an output it has work left, and any new version is its next chance.
    """
    wrote_all = all(head.version and head.version.job_id == head.job_id for head in outputs)
    return not read or (now.content != read.content if wrote_all else now.id != read.id)


def repeats(catalog: Catalog, staged: Staged, before: Version) -> bool:
    """The same rows in the same order and layout. Only files of equal sizes are read."""
    if before.kind != "dataset" or staged.schema is None:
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
            _same_bytes(folder / ours.path, Path(theirs.location), is_parquet=ours.rows is not None)
            for ours, theirs in zip(new, old, strict=True)
        )
    except OSError:  # The earlier files are gone, and this version mends that.
        return False


def _layout(files: Iterable[StoredFile]) -> list[tuple[str, int, int | None]]:
    return [
        (file.path if file.rows is None else _RANDOM_NAME.sub("", file.path), file.size, file.rows)
        for file in files
    ]


def _same_bytes(new: Path, old: Path, is_parquet: bool) -> bool:
    """Spark lists a column's encodings in any order, so Parquet's footer is left out."""
    with new.open("rb") as ours, old.open("rb") as theirs:
        left = footer_start(ours) if is_parquet else new.stat().st_size
        ours.seek(0)
        sizes = (min(_BLOCK, left - start) for start in range(0, left, _BLOCK))
        return all(ours.read(size) == theirs.read(size) for size in sizes)
