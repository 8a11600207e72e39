"""Finds the damaged file behind a failure, which Spark's message would not name."""

import re
from collections.abc import Iterable

from cupola.catalog.catalog import Catalog
from cupola.catalog.records import LocatedFile, Version
from cupola.core.errors import CupolaError
from cupola.data import storage
from cupola.data.checksums import is_intact

_SYMPTOMS = re.compile("checksum|CRC|corrupt|magic|footer|thrift|decompress", re.IGNORECASE)


def raise_if_corrupt(catalog: Catalog, inputs: Iterable[Version], failure: Exception) -> None:
    """Raise an error that names an input's missing or damaged file, if there is one.

    Sizes are always compared. Files are read only if the failure speaks of damage.
    """
    if isinstance(failure, storage.StorageError):
        return
    reads_files = bool(_SYMPTOMS.search(str(failure)))

    def is_whole(file: LocatedFile) -> bool:
        return _has_its_size(file) and (not reads_files or _reads(file))

    for version in inputs:
        files = catalog.files(version)
        try:
            verdicts = storage.in_parallel(is_whole, files, catalog.storage.is_remote)
        except storage.StorageError:  # Nothing is known of the files, so the failure stands.
            return
        for file, verdict in zip(files, verdicts, strict=True):
            if not verdict:
                raise CupolaError(
                    f"{file.location}, of {version}, is missing or damaged. Restore it from a "
                    "backup, roll back, or write it again with `build --force` or `import`."
                ) from failure


def _has_its_size(file: LocatedFile) -> bool:
    try:
        return storage.size(file.location) == file.size
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return False
    except PermissionError:  # It cannot be opened, which is no sign of damage.
        return True


def _reads(file: LocatedFile) -> bool:
    from cupola.data.page_checksums import check_pages
    from cupola.data.parquet import open_parquet, read_columns

    if not is_intact(file.location, file.rows is not None, file.checksum):
        return False
    if not file.rows:
        return True
    try:
        with open_parquet(file.location) as parquet:
            if not storage.is_remote(file.location):
                check_pages(file.location, parquet.metadata, checksums=False)
            names = parquet.schema_arrow.names
        return file.rows == sum(map(len, read_columns(file.location, 0, file.rows, names)))
    except storage.StorageError:
        raise
    except (CupolaError, ValueError, OSError):
        return False
