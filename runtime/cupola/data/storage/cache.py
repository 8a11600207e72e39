"""Keeps local copies of immutable objects, in a folder of bounded size that processes share.

An entry is a folder, named by a digest of its location, that appears whole and verified. Each
process lists the entries that it uses in a file that it keeps locked. When room is needed, the
entries that no living process lists are removed, the least recently used first.
"""

import fcntl
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import TextIO
from uuid import uuid4

from cupola.core.atomic import sync
from cupola.core.errors import CupolaError
from cupola.core.user_cache import user_cache
from cupola.data.storage.locations import Location, is_remote, name_of
from cupola.data.storage.operations import download

LIMIT_VARIABLE = "CUPOLA_CACHE_GB"

_DEFAULT_LIMIT_GB = 10
_pin_files: dict[tuple[int, Path], TextIO] = {}
_bytes_since_eviction: dict[Path, float] = {}


def local_copy(
    location: Location,
    cache: Path | None = None,
    verify: Callable[[Path], None] | None = None,
    key: str | None = None,
) -> Path:
    """Return a local path that holds an immutable file for as long as this process lives.

    Args:
        location: The file. A local one is returned as it is.
        cache: The cache's folder. The default is in the user's cache folder.
        verify: Raises `CupolaError` if the copy at the path that it is given is damaged.
        key: Identifies the contents, if the location alone does not.
    """
    if not is_remote(location):
        return Path(location)
    name = name_of(location)
    entry = cached_folder(
        key or str(location),
        lambda folder: download(location, folder / name, durably=False),
        cache,
        (lambda folder: verify(folder / name)) if verify else None,
    )
    return entry / name


def cached_folder(
    key: str,
    fill: Callable[[Path], None],
    cache: Path | None = None,
    verify: Callable[[Path], None] | None = None,
) -> Path:
    """Return the cache's folder for a key. `fill` writes it if it is missing or fails `verify`."""
    cache, name = _created(cache or user_cache("files")), _entry_name(key)
    entry, draft = cache / "entries" / name, cache / "drafts" / name
    _pin(cache, name)
    with _locked(cache / "locks" / name[:2]):
        if entry.exists():
            with suppress(CupolaError, FileNotFoundError):
                if verify:
                    verify(entry)
                os.utime(entry)
                return entry
            _remove(cache, entry)
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        fill(draft)
        if verify:
            verify(draft)
        for each in [*draft.rglob("*"), draft]:
            sync(each)
        draft.rename(entry)
    # Eviction looks at every entry, so it does not follow each small download.
    added = _bytes_since_eviction.get(cache, math.inf) + _size_of(entry)
    _bytes_since_eviction[cache] = added
    if added >= _limit() / 100:
        _bytes_since_eviction[cache] = 0
        _evict(cache)
    return entry


def is_cached(key: str, cache: Path | None = None) -> bool:
    """Tell whether the cache has an entry for a key or a location, at this moment."""
    return ((cache or user_cache("files")) / "entries" / _entry_name(key)).exists()


def fits_in_cache(sizes: Mapping[str, int], cache: Path | None = None) -> bool:
    """Tell whether files of these keys and sizes fit beside the entries that are in use."""
    cache = _created(cache or user_cache("files"))
    wanted = {_entry_name(key): size for key, size in sizes.items()}
    with _locked(cache / "locks" / "eviction"):
        in_use = sum(_size_of(cache / "entries" / name) for name in _pinned(cache) - wanted.keys())
        missing = sum(n for name, n in wanted.items() if not (cache / "entries" / name).exists())
    return (
        in_use + sum(wanted.values()) <= _limit() and missing <= shutil.disk_usage(cache).free / 2
    )


def _entry_name(key: str) -> str:
    return sha256(key.encode()).hexdigest()[:32]


def _size_of(entry: Path) -> int:
    with suppress(FileNotFoundError):  # Its user may be replacing a damaged entry.
        return sum(file.stat().st_size for file in entry.rglob("*") if file.is_file())
    return 0


def _limit() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_LIMIT_GB)
    if not text.replace(".", "", 1).isdecimal():
        raise CupolaError(f"{LIMIT_VARIABLE} must be a number of gigabytes; got {text!r}.")
    return float(text) * 1e9


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    with file.open("a") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(stream, fcntl.LOCK_UN)  # A forked child would keep it past the close.


def _created(cache: Path) -> Path:
    for folder in ("entries", "drafts", "locks", "pins"):
        (cache / folder).mkdir(parents=True, exist_ok=True)
    if not (cache / ".gitignore").exists():  # A read may be the first thing to make the workspace.
        (cache / ".gitignore").write_text("*\n")
    return cache


def _pin(cache: Path, name: str) -> None:
    with _locked(cache / "locks" / "eviction"):
        pins = _pin_files.get((os.getpid(), cache))
        if not pins or not Path(pins.name).exists():
            pins = _pin_files[os.getpid(), cache] = (cache / "pins" / uuid4().hex).open("w")
            fcntl.flock(pins, fcntl.LOCK_EX)
        pins.write(f"{name}\n")
        pins.flush()


def _pinned(cache: Path) -> set[str]:
    """Return the entries that living processes use, and forget those of the dead."""
    names: set[str] = set()
    for file in (cache / "pins").iterdir():
        with file.open() as stream:
            try:
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
                file.unlink()
            except BlockingIOError:
                names.update(stream.read().split())
    return names


def _evict(cache: Path) -> None:
    limit = _limit()
    with _locked(cache / "locks" / "eviction"):
        pinned = _pinned(cache)
        for draft in (cache / "drafts").iterdir():
            if draft.name not in pinned:
                shutil.rmtree(draft, ignore_errors=True)
        sizes = {entry: _size_of(entry) for entry in (cache / "entries").iterdir()}
        total = sum(sizes.values())
        unused = [entry for entry in sizes if entry.name not in pinned]
        for entry in sorted(unused, key=lambda entry: entry.stat().st_mtime):
            if total > limit:
                _remove(cache, entry)
                total -= sizes[entry]


def _remove(cache: Path, entry: Path) -> None:
    """Rename an entry before deleting it, so that a kill leaves no half of it in use."""
    shutil.rmtree(entry.rename(cache / "drafts" / uuid4().hex), ignore_errors=True)
