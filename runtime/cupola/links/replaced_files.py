"""Notices that a linked Parquet file was written again after its version was recorded.

Delta and Iceberg never write a file twice, so only plain Parquet needs this.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cupola.catalog.catalog import Catalog
from cupola.catalog.linked_files import live_files
from cupola.catalog.records import Version
from cupola.core.errors import CupolaError
from cupola.data.dataset_view import DatasetView

if TYPE_CHECKING:
    import pyarrow as pa


def check_not_replaced(catalog: Catalog, versions: Iterable[Version]) -> None:
    """Raise `ConflictError` if a file of these versions is no longer the one that was recorded."""
    for version in versions:
        if (link := version.metadata.link) and _can_be_replaced(version):
            from cupola.links.parquet import check_as_listed  # This imports PyArrow.

            check_as_listed(link["uri"], live_files(catalog, version))


@contextmanager
def reading_unreplaced(catalog: Catalog, versions: Iterable[Version]) -> Iterator[None]:
    """Check the files once a block has read them, or has failed, which a replacement explains."""
    try:
        yield
    except (CupolaError, OSError):
        check_not_replaced(catalog, versions)
        raise
    check_not_replaced(catalog, versions)


def unreplaced_batches(
    catalog: Catalog, version: Version, view: DatasetView
) -> pa.RecordBatchReader:
    """Read a version's verified rows. If a file is replaced, the reader fails before it ends."""
    import pyarrow as pa

    check_not_replaced(catalog, [version])
    rows = view.verified().batches()
    if not _can_be_replaced(version):
        return rows

    def batches() -> Iterator[pa.RecordBatch]:
        with reading_unreplaced(catalog, [version]):
            yield from rows

    return pa.RecordBatchReader.from_batches(rows.schema, batches())


def _can_be_replaced(version: Version) -> bool:
    link = version.metadata.link
    return bool(link and link["format"] == "parquet" and version.is_read_in_place)
