"""What the catalog holds, as plain values."""

from dataclasses import dataclass, field
from typing import Any, Literal

from cupola.core.schema import Schema

BRANCH = "master"

Kind = Literal["dataset", "model"]
Transaction = Literal["SNAPSHOT", "APPEND"]


@dataclass(frozen=True)
class Version:
    id: int
    alias: str
    resource_id: str
    kind: Kind
    number: int
    transaction: Transaction
    folder: str
    """Relative to the storage root."""
    schema: Schema | None
    rows: int | None
    """In the whole dataset at this version."""
    details: dict[str, Any]
    job_id: int | None
    created: str

    def __str__(self) -> str:
        return f"{self.alias}@{self.number}"


@dataclass(frozen=True)
class Head:
    """Where a dataset or model stands now."""

    kind: Kind
    version: Version | None
    job_id: int | None


@dataclass(frozen=True)
class JobRecord:
    transform: str
    reason: str
    fingerprint: dict[str, Any]
    profiles: list[str]
    metrics: dict[str, float | None]
    seconds: float
    inputs: list[Version]


@dataclass(frozen=True)
class StoredFile:
    path: str
    size: int
    rows: int | None


@dataclass(frozen=True)
class Staged:
    """Files that are written and durable, and that no version names yet."""

    folder: str
    files: tuple[StoredFile, ...]
    schema: Schema | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    """One output of a commit. With nothing staged, the output keeps its version."""

    alias: str
    kind: Kind
    expected: Version | None
    staged: Staged | None
    transaction: Transaction = "SNAPSHOT"
