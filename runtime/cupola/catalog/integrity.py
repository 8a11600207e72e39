"""Finds the damaged file behind a failure, which Spark's message would not name."""

import re
from collections.abc import Iterable
from pathlib import Path

from cupola.catalog.catalog import Catalog
from cupola.catalog.records import LocatedFile, Version
from cupola.core.errors import CupolaError
from cupola.data.checksums import is_intact

_SYMPTOMS = re.compile("checksum|CRC|corrupt|magic|footer|thrift|decompress", re.IGNORECASE)


def raise_if_corrupt(catalog: Catalog, inputs: Iterable[Version], failure: Exception) -> None:
    """Raise an error that names an input's missing or damaged file, if there is one.

    Sizes are always compared. Files are read only if the failure speaks of damage.
    """
    reads_files = bool(_SYMPTOMS.search(str(failure)))
    for version in inputs:
        for file in catalog.files(version):
            if not _has_its_size(file) or (reads_files and not _reads(file)):
                raise CupolaError(
                    f"{file.location}, of {version}, is missing or damaged. Restore it from a "
                    "backup, roll back, or write it again with `build --force` or `import`."
                ) from failure


def _has_its_size(file: LocatedFile) -> bool:
    return Path(file.location).is_file() and Path(file.location).stat().st_size == file.size


def _reads(file: LocatedFile) -> bool:
    from cupola.data.page_checksums import check_pages
    from cupola.data.parquet import open_parquet, read_columns

    if not is_intact(file.location, file.rows is not None, file.checksum):
        return False
    if not file.rows:
        return True
    try:
        with open_parquet(file.location) as parquet:
            check_pages(file.location, parquet.metadata, checksums=False)
            names = parquet.schema_arrow.names
        return file.rows == sum(map(len, read_columns(file.location, 0, file.rows, names)))
    except (CupolaError, ValueError, OSError):
        return False
