"""Opens, lists, copies and deletes what is at a location. Local paths need no PyArrow."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar, cast

from cupola.core.atomic import atomic_write
from cupola.data.storage.file_systems import (
    StorageError,
    check_bucket,
    file_system,
    naming_failures,
)
from cupola.data.storage.locations import Location, is_remote, split_uri
from cupola.data.storage.streams import ObjectReader, ObjectWriter

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_FILES_AT_ONCE = 8
_COPY_BYTES = 8 << 20
_MAX_STORE_COPY_BYTES = 5 << 30


class ListedFile(NamedTuple):
    """Describes a file by its path within the folder that was listed."""

    path: str
    size: int
    modified_ns: int


def open_input(location: Location) -> BinaryIO:
    """Open a file to read and seek in. The caller closes it."""
    if is_remote(location):
        return cast("BinaryIO", ObjectReader(str(location)))
    return Path(location).open("rb")


@contextmanager
def open_output(location: Location) -> Iterator[BinaryIO]:
    """Yield a new file to write, which is complete when the block ends. Its folder is created.

    If the block raises, part of the file may remain, so use a name that nothing refers to yet.
    """
    if is_remote(location):
        with ObjectWriter(str(location)) as writer:
            yield cast("BinaryIO", writer)
            writer.finish()
    else:
        Path(location).parent.mkdir(parents=True, exist_ok=True)
        with Path(location).open("wb") as stream:
            yield stream


def size(location: Location) -> int:
    """Return a file's size in bytes."""
    with open_input(location) as stream:
        return stream.seek(0, os.SEEK_END)


def exists(location: Location) -> bool:
    """Tell whether there is a file at a location. A folder does not count."""
    try:
        size(location)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return False
    return True


def file_info(uri: str) -> ListedFile | None:
    """Describe the object at a URI, or return None if there is none."""
    system, path = file_system(uri)
    with naming_failures(uri, "read"):
        entry = system.get_file_info(path)
    return ListedFile(entry.base_name, entry.size, entry.mtime_ns or 0) if entry.is_file else None


def list_folder(uri: str) -> tuple[list[str], list[str]]:
    """Return the names of the folders, and of the objects, directly under a URI."""
    entries = _listed(uri, recursive=False)
    folders = sorted(entry.base_name for entry in entries if not entry.is_file)
    return folders, sorted(entry.base_name for entry in entries if entry.is_file)


def list_files(folder: Location) -> list[ListedFile]:
    """List the files in a folder and below it, sorted by path. A missing folder has none."""
    if not is_remote(folder):
        found = {file: file.stat() for file in Path(folder).rglob("*") if file.is_file()}
        return sorted(
            ListedFile(file.relative_to(folder).as_posix(), facts.st_size, facts.st_mtime_ns)
            for file, facts in found.items()
        )
    prefix = f"{file_system(folder)[1]}/"
    return sorted(
        ListedFile(entry.path.removeprefix(prefix), entry.size, entry.mtime_ns or 0)
        for entry in _listed(str(folder), recursive=True)
        if entry.is_file
    )


def _listed(uri: str, recursive: bool) -> list[Any]:
    from pyarrow.fs import FileSelector

    system, path = file_system(uri)
    with naming_failures(uri, "list"):
        entries = system.get_file_info(
            FileSelector(path, allow_not_found=True, recursive=recursive)
        )
    if not entries:
        check_bucket(uri)
    return list(entries)


def delete(location: Location) -> None:
    """Delete a file, if it exists."""
    if not is_remote(location):
        Path(location).unlink(missing_ok=True)
        return
    system, path = file_system(location)
    with suppress(FileNotFoundError), naming_failures(str(location), "delete"):
        system.delete_file(path)


def delete_tree(folder: Location) -> None:
    """Delete a folder and all that it holds, if it exists."""
    with suppress(FileNotFoundError):
        if is_remote(folder):
            system, path = file_system(folder)
            with naming_failures(str(folder), "delete"):
                system.delete_dir(path)
        else:
            shutil.rmtree(folder)


def upload(file: Location, location: Location) -> None:
    """Copy a file to a location, and check that all of it arrived."""
    with open_input(file) as source, open_output(location) as target:
        shutil.copyfileobj(source, target, _COPY_BYTES)
        sent = source.tell()
    check_size(location, sent)


def upload_whole(file: Path, uri: str) -> None:
    """Upload to a name that others read, where all of the file appears or nothing changes.

    Arrow completes an upload that is cut short, so this one runs where Ctrl-C cannot cut it.
    """
    with ThreadPoolExecutor(1) as thread:
        thread.submit(upload, file, uri).result()


def copy(source: Location, target: Location) -> None:
    """Copy a file. Within one bucket, the store does it without sending the bytes here."""
    remote = [split_uri(str(each))[:2] for each in (source, target) if is_remote(each)]
    if len(remote) == 2 and remote[0] == remote[1] and size(source) <= _MAX_STORE_COPY_BYTES:
        system, path = file_system(source)
        with naming_failures(str(target), "write"):
            system.copy_file(path, file_system(target)[1])
    else:
        upload(source, target)


def check_size(location: Location, written: int) -> None:
    """Raise `StorageError` unless a file that was just written has the size that it should."""
    try:
        found = f"{size(location):,} bytes"
    except FileNotFoundError:
        found = "nothing"
    if found != f"{written:,} bytes":
        raise StorageError(
            f"{written:,} bytes were written to {location}, but the store has {found} there. "
            "Check the store, and run this again."
        )


def download(location: Location, file: Path, durably: bool = True) -> None:
    """Copy a file to a local path. If `durably`, it appears whole or not at all."""
    with open_input(location) as source, atomic_write(file) if durably else nullcontext(file) as to:
        with to.open("wb") as target:
            shutil.copyfileobj(source, target, _COPY_BYTES)
        # Each range is a request of its own, so two of them could come from different objects.
        if isinstance(source, ObjectReader):
            with ObjectReader(source.name) as now:
                if now.revision != source.revision:
                    raise StorageError(f"{location} changed while it was read. Run this again.")


def in_parallel(
    function: Callable[[_Item], _Result], items: Iterable[_Item], only_if: bool = True
) -> list[_Result]:
    """Call a function that waits on a store for each item, several at a time, and keep the order.

    After a failure, the calls that have not started are dropped. Without `only_if`, the calls
    are made one by one, which is quicker for local files.
    """
    waiting = list(items)
    if len(waiting) < 2 or not only_if:
        return list(map(function, waiting))
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        return list(pool.map(function, waiting))
