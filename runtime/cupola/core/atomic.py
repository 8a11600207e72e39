"""Writes files and folders that appear whole or not at all, even after a power cut."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def sync(entry: Path) -> None:
    """Flush a file's contents, or a folder's list of names, to the disk."""
    descriptor = os.open(entry, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a path at which to create a file or folder, then sync it and rename it to `target`.

    The draft lies in a private folder beside the target, which is removed afterwards. If the block
    raises, the target is left as it was. A folder can only replace an empty one.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent.resolve(), prefix=".cupola-") as scratch:
        draft = Path(scratch, "draft")
        yield draft
        # Without the syncs, a power cut could leave empty files in place of the old target.
        for entry in draft.rglob("*"):
            if os.access(entry, os.R_OK):  # A Spark executor may have written it as another user.
                sync(entry)
        sync(draft)
        draft.replace(target)


def write_durably(file: Path, text: str) -> None:
    """Replace a file's text, so that readers see the old text or the new and never a part."""
    with atomic_write(file) as draft:
        draft.write_text(text, encoding="utf-8")
