"""Opens an outside table with the library of its format, which is imported only then."""

from importlib.util import find_spec

from cupola.core.errors import CupolaError
from cupola.fileio.formats.delta import has_delta_log
from cupola.links.delta import DeltaDestination, DeltaSource
from cupola.links.destination import Destination
from cupola.links.parquet import ParquetSource
from cupola.links.settings import ICEBERG_SCHEME
from cupola.links.table import SourceTable

_METADATA_FILE = ".metadata.json"


def open_source(uri: str) -> SourceTable:
    """Open a table's present state."""
    if uri.startswith(ICEBERG_SCHEME) or uri.endswith(_METADATA_FILE):
        _require_pyiceberg()
        from cupola.links.iceberg import IcebergSource

        return IcebergSource(uri)
    return DeltaSource(uri) if has_delta_log(uri) else ParquetSource(uri)


def open_destination(uri: str, key: str) -> Destination:
    """Open a table to publish to, which need not exist yet."""
    if uri.endswith((_METADATA_FILE, ".parquet")):
        raise CupolaError(
            f"Cupola cannot publish to {uri}, which cannot take a commit. Give a Delta table's "
            "folder, or iceberg://CATALOG/NAMESPACE.TABLE."
        )
    if not uri.startswith(ICEBERG_SCHEME):
        return DeltaDestination(uri, key)
    _require_pyiceberg()
    from cupola.links.iceberg import IcebergDestination

    return IcebergDestination(uri, key)


def _require_pyiceberg() -> None:
    if not find_spec("pyiceberg"):
        raise CupolaError(
            "Iceberg tables need PyIceberg. Run: pip install 'pyiceberg[sql-sqlite,pyiceberg-core]'"
        )
