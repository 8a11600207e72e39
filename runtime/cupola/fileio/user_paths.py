"""Gives an object in a bucket the part of `Path`'s interface that importing needs."""

from __future__ import annotations

import os
import shutil
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath
from tempfile import mkdtemp
from threading import Lock
from typing import IO, Literal, NamedTuple, TypeAlias
from uuid import uuid4

from cupola.core.errors import CupolaError
from cupola.data import storage


class ObjectStat(NamedTuple):
    """Holds what a listing says of an object, under the names that `os.stat` uses."""

    st_size: int
    st_mtime_ns: int


@dataclass(frozen=True, order=True)
class ObjectPath:
    """Names an object, or a folder of them, within one import.

    It prints as its URI. Opening it, or passing it to a library as a path, downloads it once to a
    temporary file, because a file is read several times: to hash it, and to infer its types.
    """

    uri: str
    _source: _Source = field(compare=False, repr=False)

    @classmethod
    def at(cls, location: str) -> ObjectPath:
        """Return the path of a URI, which makes no request yet."""
        return cls(location, _Source(location))

    def __str__(self) -> str:
        return self.uri

    def __fspath__(self) -> str:
        return str(self._source.downloaded(self.uri))

    def __truediv__(self, name: str | PurePath) -> ObjectPath:
        return ObjectPath(storage.join(self.uri, *PurePosixPath(name).parts), self._source)

    @property
    def name(self) -> str:
        """Return the last part of the URI."""
        return storage.name_of(self.uri)

    @property
    def stem(self) -> str:
        """Return the name without its suffix."""
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        """Return the name's last extension, with its dot."""
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> ObjectPath:
        """Return the folder that holds this. A bucket is its own parent."""
        is_bucket = self.uri.count("/") == 2
        return self if is_bucket else ObjectPath(self.uri.rpartition("/")[0], self._source)

    @property
    def parents(self) -> list[ObjectPath]:
        """Return the folders above this, up to the bucket."""
        return [] if self.parent == self else [self.parent, *self.parent.parents]

    @property
    def is_downloaded(self) -> bool:
        """Tell whether there is a local copy already."""
        return self.uri in self._source.copies

    def resolve(self) -> ObjectPath:
        """Return this path, since a bucket has no links."""
        return self

    def relative_to(self, folder: UserPath) -> PurePosixPath:
        """Return the path within a folder."""
        return PurePosixPath("" if self == folder else storage.relative_to(self.uri, str(folder)))

    def exists(self) -> bool:
        """Tell whether there is an object or a folder here."""
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        """Tell whether there is an object here."""
        return self._source.stat(self.uri) is not None

    def is_dir(self) -> bool:
        """Tell whether there are objects below this."""
        return self._source.is_folder(self.uri)

    def stat(self) -> ObjectStat:
        """Return the size and the time that the object had when it was listed."""
        if not (facts := self._source.stat(self.uri)):
            raise FileNotFoundError(self.uri)
        return facts

    def glob(self, pattern: str) -> list[ObjectPath]:
        """List the objects whose names match the last part of a pattern."""
        within, _, wanted = pattern.rpartition("/")
        folder = self / within
        return [folder / name for name in folder.children()[1] if fnmatchcase(name, wanted)]

    def children(self) -> tuple[list[str], list[str]]:
        """Return the names of the folders, and of the objects, directly in this folder."""
        return self._source.children(self.uri)

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        """Open the local copy."""
        return Path(self).open(mode)

    def read_bytes(self) -> bytes:
        """Return the object's contents."""
        return Path(self).read_bytes()


UserPath: TypeAlias = Path | ObjectPath


def user_path(given: str | os.PathLike[str]) -> UserPath:
    """Turn what a user gave into a path. A URI with credentials in it raises `CupolaError`."""
    if isinstance(given, ObjectPath):
        return given
    if not storage.is_remote(given):
        return Path(given)
    location = storage.as_location(given)
    return ObjectPath.at(location) if storage.is_remote(location) else Path(location)


def walk(folder: UserPath) -> Iterator[tuple[UserPath, list[str], list[str]]]:
    """Walk a folder as `os.walk` does, but follow links and raise errors."""
    if isinstance(folder, Path):
        for root, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
            yield Path(root), folders, names
        return
    folders, names = folder.children()
    yield folder, folders, names
    for name in folders:
        yield from walk(folder / name)


def download_all(files: Iterable[UserPath]) -> None:
    """Download those of these files that are objects, several at a time."""
    storage.in_parallel(os.fspath, [file for file in files if isinstance(file, ObjectPath)])


def _raise(error: OSError) -> None:
    raise error


class _Source:
    """Holds one listing of the object or folder that a user named, and the downloads."""

    def __init__(self, root: str) -> None:
        self._root = root
        self.copies: dict[str, Path] = {}
        self._locks: dict[str, Lock] = {}

    def stat(self, uri: str) -> ObjectStat | None:
        if uri == self._root or not self._covers(uri):
            found = self._own if uri == self._root else storage.file_info(uri)
            return ObjectStat(found.size, found.modified_ns) if found else None
        return self._objects.get(uri)

    def is_folder(self, uri: str) -> bool:
        return any(self.children(uri))

    def children(self, uri: str) -> tuple[list[str], list[str]]:
        if self._covers(uri):
            folders, names = self._tree.get(uri, ({}, {}))
            return list(folders), list(names)
        with suppress(storage.AccessDeniedError):  # The user may have rights to the source alone.
            return storage.list_folder(uri)
        return [], []

    def downloaded(self, uri: str) -> Path:
        with self._locks.setdefault("", Lock()):
            scratch = self._scratch
        with self._locks.setdefault(uri, Lock()):
            if uri not in self.copies:
                copy = scratch / uuid4().hex
                try:
                    storage.download(uri, copy, durably=False)
                except FileNotFoundError:
                    raise CupolaError(f"{uri} has just been deleted. Run this again.") from None
                self.copies[uri] = copy
        return self.copies[uri]

    def _covers(self, uri: str) -> bool:
        return f"{uri}/".startswith(f"{self._root}/")

    @cached_property
    def _own(self) -> storage.ListedFile | None:
        found = storage.file_info(self._root)
        is_marker = found and not found.size and storage.list_files(self._root)
        return None if is_marker else found  # Some tools mark a folder with an empty object.

    @cached_property
    def _objects(self) -> dict[str, ObjectStat]:
        listed = [] if self._own else storage.list_files(self._root)
        return {storage.join(self._root, f.path): ObjectStat(f.size, f.modified_ns) for f in listed}

    @cached_property
    def _tree(self) -> dict[str, tuple[dict[str, None], dict[str, None]]]:
        tree: dict[str, tuple[dict[str, None], dict[str, None]]] = {}
        for uri in self._objects:
            folder, _, name = uri.rpartition("/")
            tree.setdefault(folder, ({}, {}))[1][name] = None
            while folder != self._root:
                folder, _, name = folder.rpartition("/")
                tree.setdefault(folder, ({}, {}))[0][name] = None
        return tree

    @cached_property
    def _scratch(self) -> Path:
        folder = mkdtemp(prefix="cupola-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)
