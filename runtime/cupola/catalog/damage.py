"""Finding the damaged file behind a failure, which Spark's message would not name."""

import re
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from cupola.catalog.catalog import Catalog
from cupola.catalog.entries import LocatedFile, Version
from cupola.core.errors import CupolaError

_SYMPTOMS = re.compile("checksum|CRC|corrupt|magic|footer|thrift|decompress", re.IGNORECASE)


def blame_damage(catalog: Catalog, inputs: Iterable[Version], failure: Exception) -> None:
    """Sizes are always compared. Pages are read only if the failure speaks of damage."""
    reads_pages = bool(_SYMPTOMS.search(str(failure)))
    for version in inputs:
        for file in catalog.files(version):
            if not _has_its_size(file) or (reads_pages and file.rows and not _reads(file)):
                raise CupolaError(
                    f"{file.location}, of {version}, is missing or damaged. Restore it from a "
                    "backup, roll back, or write it again with `build --force` or `import`."
                ) from failure


def _has_its_size(file: LocatedFile) -> bool:
    return Path(file.location).is_file() and Path(file.location).stat().st_size == file.size


def _reads(file: LocatedFile) -> bool:
    import pyarrow as pa

    from cupola.core.parquet import open_parquet

    try:
        deque(open_parquet(file.location).iter_batches(), maxlen=0)
    except (pa.ArrowException, OSError):
        return False
    return True
