"""Identifies a file's contents, so that an append can tell whether it has seen them."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from threading import Event

_BLOCK = 1 << 22
_CLOCK_TICK_NS = 20_000_000
_COARSE_CLOCK_TICK_NS = 2_000_000_000


def stat_key(file: Path) -> str:
    """Return what the file system changes whenever the file is written or replaced."""
    stat = file.stat()
    return f"{stat.st_size} {stat.st_ino} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def is_settled(file: Path) -> bool:
    """Tell whether the clock has moved since the last write, so that the next changes the key."""
    changed = file.stat().st_ctime_ns
    tick = _CLOCK_TICK_NS if changed % 1_000_000_000 else _COARSE_CLOCK_TICK_NS
    return time.time_ns() - changed > tick


@contextmanager
def digests_in_background(
    files: Sequence[Path], sheet: str | None
) -> Iterator[Future[dict[Path, str]]]:
    """Hash the files while the import runs. Each sheet of a workbook has its own digest."""
    is_abandoned = Event()

    def digest_of(file: Path) -> str:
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
