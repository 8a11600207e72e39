"""Defines what publishing needs of an outside table, whatever its format."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import pyarrow as pa

HOW_TO_FORCE = "link it with --overwrite"


@dataclass(frozen=True)
class Publication:
    """Names the version that Cupola last committed to a table."""

    stamp: int
    """It is the version's time of creation, in microseconds since 1970."""
    is_last_change: bool
    """It is false if the table's history is too short to show that no one wrote afterwards."""


class Destination(ABC):
    """Commits to an outside table, provided that it is still as it was when it was opened.

    Each commit carries the stamp of its version under `key`, so the two appear together.
    """

    def __init__(self, uri: str, key: str) -> None:
        self.uri, self.key = uri, key

    @abstractmethod
    def publication(self) -> Publication | None:
        """Return the last publication, unless there is none or another writer changed rows."""

    @abstractmethod
    def rows(self) -> int | None:
        """Count the table's rows, or return None if its metadata does not say."""

    @abstractmethod
    def is_empty(self) -> bool:
        """Tell whether the table has no data files, or does not exist."""

    @abstractmethod
    def append(self, rows: pa.RecordBatchReader, stamp: int) -> None:
        """Add rows, or raise `ConflictError` if the table has moved."""

    @abstractmethod
    def replace(self, rows: pa.RecordBatchReader, stamp: int, overwrite_schema: bool) -> None:
        """Create the table or replace its rows, or raise `ConflictError` if it has moved."""
