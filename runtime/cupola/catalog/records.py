"""Defines the plain values that the catalog holds."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cupola.catalog.details import JobDetails, VersionDetails
from cupola.core.notebook import html_facts
from cupola.data.schema import Schema

BRANCH = "master"
CHAMPION = "champion"

Kind = Literal["dataset", "model"]
Transaction = Literal["SNAPSHOT", "APPEND", "UPDATE", "ROLLBACK"]
"""An UPDATE is one that replaces a file; adding files alone is an APPEND."""


@dataclass(frozen=True)
class Version:
    """Describes one immutable version of a dataset or model."""

    id: int
    alias: str
    resource_id: str
    kind: Kind
    number: int
    branch: str
    transaction: Transaction
    folder: str
    """It is relative to the storage root."""
    schema: Schema | None
    rows: int | None
    """Counts the rows of the whole dataset at this version."""
    metadata: VersionDetails
    job_id: int | None
    created: str
    expired: bool
    """Tells whether `cupola gc` removed its files."""

    @property
    def content(self) -> int:
        """Return the id of the first version that is known to hold the same data."""
        return self.metadata.same_as or self.id

    @property
    def is_read_in_place(self) -> bool:
        """Tell whether its rows are in a linked table's files, outside the workspace."""
        return bool(self.metadata.link and not self.metadata.link["why_copied"])

    @property
    def git_commit(self) -> str | None:
        """Name the Git commit that it was made at, briefly, if it recorded one."""
        git = self.metadata.git
        return git["commit"][:10] + (" + changes" if git["has_changes"] else "") if git else None

    def __str__(self) -> str:
        return f"{self.alias}@{self.number}"

    def _repr_html_(self) -> str:
        facts = {
            "branch": self.branch,
            "created": self.created,
            "rows": None if self.rows is None else f"{self.rows:,}",
            "columns": self.schema and self.schema.types,
            "adapter": self.metadata.adapter,
            "metrics": self.metadata.metrics,
            "git": self.git_commit,
        }
        return html_facts(f"{self}: {self.kind}", facts)


@dataclass(frozen=True)
class Head:
    """Points at the current version, last job and champion of a dataset or model on a branch."""

    kind: Kind
    branch: str
    version: Version | None
    job_id: int | None
    champion: Version | None


@dataclass(frozen=True)
class JobRecord:
    """Describes a job that committed, with the versions that it read."""

    transform: str
    reason: str
    fingerprint: dict[str, Any]
    profiles: list[str]
    metrics: dict[str, float | None]
    seconds: float
    inputs: list[Version]
    metadata: JobDetails = field(default_factory=JobDetails)


class ChainEntry(NamedTuple):
    """Identifies one of the transactions that make up a version."""

    id: int
    transaction: Transaction


@dataclass(frozen=True)
class StoredFile:
    """Describes a file of a version, by its path within the dataset or model."""

    path: str
    size: int
    rows: int | None
    """It is None unless this is one of the Parquet files that hold the dataset's rows."""
    checksum: int | None
    """Covers such a file's footer, and all of any other file. Catalog format 1 kept none."""
    digest: str | None = field(default=None, kw_only=True)
    """Covers all but such a file's footer. It is taken of what goes to an object store."""


@dataclass(frozen=True)
class LocatedFile(StoredFile):
    """Adds to a stored file its version's folder and its full path."""

    folder: str
    location: str


@dataclass(frozen=True)
class LinkedFile:
    """Describes a data file of an outside table, which Cupola reads and never changes."""

    location: str
    size: int
    rows: int
    checksum: int | None = None
    """Covers the footer."""
    modified: int = 0
    """It is in milliseconds since 1970."""
    constants: tuple[tuple[str, str | None], ...] = ()
    """Gives the partition values that the file lacks, as text by column."""
    state: str = ""
    """It changes if the file's rows do, as when some are deleted or it is written again."""
    action: Literal["append", "compact", "remove"] = "append"
    """Says what its version did. A file that a compaction wrote holds no new rows."""


@dataclass(frozen=True)
class Staged:
    """Describes files that are written and durable, and that no version names yet."""

    folder: str
    files: tuple[StoredFile, ...]
    schema: Schema | None = None
    metadata: VersionDetails = field(default_factory=VersionDetails)
    transaction: Transaction = "SNAPSHOT"
    promotes: bool = False
    hides: tuple[StoredFile, ...] = ()
    """Lists the files of the version before that these replace. The commit fills it in."""
    linked_files: tuple[LinkedFile, ...] = ()


@dataclass(frozen=True)
class Change:
    """Describes one output of a commit. With nothing staged, the output keeps its version."""

    alias: str
    kind: Kind
    expected: Version | None
    staged: Staged | None
