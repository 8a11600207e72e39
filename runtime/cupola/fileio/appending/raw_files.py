"""Imports a file or a folder as it is, each file once."""

import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from cupola.catalog.catalog import Catalog
from cupola.catalog.details import VersionDetails
from cupola.catalog.formatting import counted
from cupola.catalog.records import LocatedFile, Staged, Version
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError, listed
from cupola.data.checksums import checksum_of, content_digest
from cupola.data.schema import Schema
from cupola.fileio.appending.evidence import identity_of
from cupola.fileio.appending.history import NothingNew
from cupola.fileio.digest import is_settled, stat_key
from cupola.fileio.extensions import partition_folders
from cupola.fileio.source import Notes
from cupola.fileio.user_paths import UserPath, download_all, walk

_MIN_BYTES_TO_KNOW_BY_CONTENTS = 1024


class RawImport:
    """Stages raw files, comparing each with its stored copy unless it is untouched since then."""

    def __init__(self, source: UserPath, may_force: bool = True) -> None:
        if not source.exists():
            raise CupolaError(f"There is no file or folder {source}. Check the path.")
        self._source, self.notes = source, Notes()
        self._force = "use --force" if may_force else "import without --append"

    def stage(
        self, area: StagingArea, catalog: Catalog, current: Version | None, force: bool
    ) -> Staged:
        """Stage the files that `current` lacks. With `force`, changed ones replace the stored."""
        files = self._list_files()
        settled = {name for name, file in files.items() if is_settled(file)}
        keys = {
            name: stat_key(file) if name in settled else identity_of(stat_key(file))
            for name, file in files.items()
        }
        source = self._source
        # `copy_in` refuses a source that holds the workspace.
        if isinstance(source, Path) and (not current or area.path.is_relative_to(source.resolve())):
            return replace(area.copy_in(source), metadata=VersionDetails(stat_keys=keys))
        if not current:
            return _copied(area, files, keys)
        stored, known = {file.path: file for file in catalog.files(current)}, dict[str, str]()
        for version in catalog.transactions(current):
            known.update(version.metadata.stat_keys)
        untouched = {name for name in stored.keys() & settled if known.get(name) == keys[name]}
        download_all(file for name, file in files.items() if name not in untouched)
        new = {
            name: file
            for name, file in files.items()
            if name not in untouched and not (name in stored and _is_same(file, stored[name]))
        }
        if not force:
            if changed := [name for name in new if name in stored]:
                raise CupolaError(
                    f"{current.alias} has {listed(changed)} already, with other contents. "
                    f"If it is a new file, rename it. To replace the stored copy, {self._force}."
                )
            absent = [file for file in stored.values() if file.path not in files]
            new = _without_renamed(new, absent, known, self._force)
        if not new:
            raise NothingNew(current)
        if held := len(files) - len(new):
            self.notes.add(f"Left out {counted(held, 'file')} that the dataset holds.")
        keys = {
            n: key for n, key in keys.items() if n not in untouched and (n in new or n in stored)
        }
        return _copied(area, new, keys)

    def is_unchanged(self, catalog: Catalog, current: Version) -> bool:
        """Tell whether a version holds these files, and no others."""
        files = self._list_files()
        stored = {file.path: file for file in catalog.files(current) if file.rows is None}
        return files.keys() == stored.keys() and all(_is_same(files[n], stored[n]) for n in files)

    def _list_files(self) -> dict[str, UserPath]:
        """Return the files by their paths in the dataset."""
        if not self._source.is_dir():
            return {self._source.name: self._source}
        files = [root / name for root, _, names in walk(self._source) for name in names]
        return {file.relative_to(self._source).as_posix(): file for file in files}


def _copied(area: StagingArea, files: dict[str, UserPath], stat_keys: dict[str, str]) -> Staged:
    if outside := [name for name in files if ".." in name.split("/")]:
        raise CupolaError(f"A file cannot be stored under the name {outside[0]!r}. Rename it.")
    download_all(files.values())
    for name, file in files.items():
        (area.path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, area.path / name)
    staged = area.seal_dataset(Schema(), parts=())
    return replace(staged, metadata=VersionDetails(stat_keys=stat_keys))


def _without_renamed(
    files: dict[str, UserPath], absent: list[LocatedFile], stat_keys: dict[str, str], force: str
) -> dict[str, UserPath]:
    """Leave out each file that is a stored one which the source now lacks, under another name."""
    identities = {identity_of(stat_keys[each.path]) for each in absent if each.path in stat_keys}
    sizes, by_checksum = {each.size for each in absent} - {0}, defaultdict(list)
    for each in absent:
        by_checksum[each.checksum, partition_folders(each.path)].append(each)
    new = {}
    for name, file in files.items():
        if file.stat().st_size in sizes:
            alike = by_checksum[checksum_of(file, is_table=False), partition_folders(name)]
            if alike and _is_same(file, stored := alike.pop()):
                is_small = file.stat().st_size < _MIN_BYTES_TO_KNOW_BY_CONTENTS
                if is_small and identity_of(stat_key(file)) not in identities:
                    raise CupolaError(
                        f"Cannot append: {file} has the contents of the stored {stored.path!r}, "
                        f"and may be a copy or a new file. If it is new, {force}. "
                        "If it is a copy, remove it."
                    )
                continue
        new[name] = file
    return new


def _is_same(file: UserPath, stored: LocatedFile) -> bool:
    if file.stat().st_size != stored.size:
        return False
    digest = stored.digest if stored.rows is None else None
    return content_digest(file, is_table=False) == (
        digest or content_digest(stored.location, is_table=False)
    )
