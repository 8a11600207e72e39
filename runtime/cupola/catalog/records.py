"""What the catalog holds, as plain values."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cupola.catalog.details import JobDetails, VersionDetails
from cupola.data.schema import Schema

BRANCH = "master"
CHAMPION = "champion"

Kind = Literal["dataset", "model"]
Transaction = Literal["SNAPSHOT", "APPEND", "UPDATE", "ROLLBACK"]
"""An UPDATE is one that replaces a file; adding files alone is an APPEND."""


@dataclass(frozen=True)
class Version:
    id: int
    alias: str
    resource_id: str
    kind: Kind
    number: int
    branch: str
    transaction: Transaction
    folder: str
    """Relative to the storage root."""
    schema: Schema | None
    rows: int | None
    """In the whole dataset at this version."""
    metadata: VersionDetails
    job_id: int | None
    created: str
    expired: bool
    """`cupola gc` removed its files."""

    @property
    def content(self) -> int:
        """The id of the first version that is known to hold the same data."""
        return self.metadata.same_as or self.id

    @property
    def details(self) -> dict[str, Any]:
        """Return `metadata` as it is stored."""
        return self.metadata.to_json()

    def __str__(self) -> str:
        return f"{self.alias}@{self.number}"


@dataclass(frozen=True)
class Head:
    """Where a dataset or model stands now."""

    kind: Kind
    branch: str
    version: Version | None
    job_id: int | None
    champion: Version | None


@dataclass(frozen=True)
class JobRecord:
    transform: str
    reason: str
    fingerprint: dict[str, Any]
    profiles: list[str]
    metrics: dict[str, float | None]
    seconds: float
    inputs: list[Version]
    metadata: JobDetails = field(default_factory=JobDetails)

    @property
    def details(self) -> dict[str, Any]:
        """Return `metadata` as it is stored."""
        return self.metadata.to_json()


class Link(NamedTuple):
    """One transaction in the making of a version."""

    id: int
    transaction: Transaction


@dataclass(frozen=True)
class StoredFile:
    path: str
    size: int
    rows: int | None
    """None unless it is one of the Parquet files that hold the dataset's rows."""
    checksum: int | None
    """Of the footer of such a file, and of all of any other. Catalog format 1 kept none."""


@dataclass(frozen=True)
class LocatedFile(StoredFile):
    folder: str
    location: str


@dataclass(frozen=True)
class Staged:
    """Files that are written and durable, and that no version names yet."""

    folder: str
    files: tuple[StoredFile, ...]
    schema: Schema | None = None
    metadata: VersionDetails = field(default_factory=VersionDetails)
    transaction: Transaction = "SNAPSHOT"
    promotes: bool = False
    hides: tuple[StoredFile, ...] = ()
    """The files of the version before that these replace. The commit fills it in."""


@dataclass(frozen=True)
class Change:
    """One output of a commit. With nothing staged, the output keeps its version."""

    alias: str
    kind: Kind
    expected: Version | None
    staged: Staged | None
