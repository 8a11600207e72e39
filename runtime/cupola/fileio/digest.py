"""Identifies a file's contents, so that an append can tell whether it has seen them."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from hashlib import sha256
from threading import Event

from cupola.core.digests import text_digest
from cupola.fileio.user_paths import ObjectPath, UserPath

_BLOCK = 1 << 22
_CLOCK_TICK_NS = 20_000_000
_COARSE_CLOCK_TICK_NS = 2_000_000_000


def stat_key(file: UserPath) -> str:
    """Return what the file system changes whenever the file is written or replaced."""
    if isinstance(file, ObjectPath):  # Its name takes the place of the inode.
        size, time_ns = file.stat()
        return f"{size} {text_digest(file.uri)} {time_ns} {time_ns}"
    stat = file.stat()
    return f"{stat.st_size} {stat.st_ino} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def is_settled(file: UserPath) -> bool:
    """Tell whether the clock has moved since the last write, so that the next changes the key."""
    if isinstance(file, ObjectPath):
        return time.time_ns() - file.stat().st_mtime_ns > _COARSE_CLOCK_TICK_NS
    changed = file.stat().st_ctime_ns
    tick = _CLOCK_TICK_NS if changed % 1_000_000_000 else _COARSE_CLOCK_TICK_NS
    return time.time_ns() - changed > tick


@contextmanager
def digests_in_background(
    files: Sequence[UserPath], sheet: str | None
) -> Iterator[Future[dict[UserPath, str]]]:
    """Hash the files while the import runs. Each sheet of a workbook has its own digest."""
    is_abandoned = Event()

    def digest_of(file: UserPath) -> str:
        digest = sha256()
        with file.open("rb") as stream:
            while not is_abandoned.is_set() and (block := stream.read(_BLOCK)):
                digest.update(block)
        return digest.hexdigest() + (f":{sheet}" if sheet else "")

    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(lambda: {file: digest_of(file) for file in files})
        finally:
            is_abandoned.set()
