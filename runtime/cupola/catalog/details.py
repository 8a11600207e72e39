"""Defines the details of jobs and versions, and reads and writes the JSON that stores them.

A field's default is what an absent key means, so records from earlier releases need no migration.
Raise `FORMAT` with any change that an earlier release would misread.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Final, Literal, Self, TypedDict

from cupola.core.errors import check_format

FORMAT = 1

_FORMAT_KEY = "format"
# The fields of `VersionDetails` that are stored under another name.
_VERSION_KEYS = {"import_record": "import", "source_digest": "source"}


class Absent(Enum):
    """Marks a key that a record lacks, which differs from a stored null or empty value."""

    ABSENT = "absent"

    def __bool__(self) -> Literal[False]:
        return False


ABSENT: Final = Absent.ABSENT


class StoredCheck(TypedDict):
    """Holds the result of one check on one dataset."""

    dataset: str
    name: str
    on_error: str
    passed: bool
    evidence: str


class ImportRecord(TypedDict, total=False):
    """Lists what one import read. `cupola.fileio.appending.history` interprets it."""

    source: str
    files: list[dict[str, Any]]
    removed: list[str]
    first_rows: dict[str, dict[str, str]]


class LinkRecord(TypedDict):
    """Names the state of an outside table that a version stands for. `cupola.links` writes it."""

    format: str
    uri: str
    table_id: str
    version: str
    """It is the table's own name for that state, such as an Iceberg snapshot's id."""
    digest: str
    """It tells apart two states with one name, as after a table was restored from a backup."""
    column_ids: dict[str, str]
    """They tell a column from an earlier one of its name, in the formats that have them."""
    rows: int
    why_copied: str | None
    """It is None if the rows are read in place. Otherwise they are in files of the workspace."""


class GitRecord(TypedDict):
    """Names the Git commit that the repository was at when a version was begun."""

    commit: str
    has_changes: bool
    """It is true if a file differed from the commit, or was new and not ignored."""


@dataclass(frozen=True, kw_only=True)
class JobDetails:
    """Describes how a job was declared, what it read and what it reported."""

    semantic_version: int | Absent = ABSENT
    """It is absent if the job was not a build of a transform, as with `cupola score`."""
    v2_semantics: bool = True
    """It is true where it was not recorded, so that its absence never forces a full run."""
    inputs: Mapping[str, int] = field(default_factory=dict)
    """Maps each argument's name to the id of the version that it read."""
    pins: Mapping[str, int | str] = field(default_factory=dict)
    """Maps the alias of each pinned input to a version number or to "champion"."""
    snapshot_inputs: Sequence[str] | Absent = ABSENT
    """Names the arguments that are always read whole.

    It is absent from older records, whose `stamps_versions` covers only their own run, and not
    the earlier runs that it continued.
    """
    dropped_inputs: Mapping[str, str] = field(default_factory=dict)
    """Maps the alias of each former input whose rows the outputs still hold to its kind.

    An output that holds imported history is listed too, as "adopted".
    """
    stamps_versions: bool = False
    """Tells whether the outputs' rows carry the version of the model that scored them."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Secrets are redacted here, except in records from early releases."""
    markings: Sequence[Mapping[str, Any]] = ()
    checks: Sequence[StoredCheck] = ()
    notes: Sequence[str] = ()

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read a stored record, and raise `CupolaError` if its format is newer than `FORMAT`."""
        _check_format("A job's record in the catalog", stored)
        return cls(**{name: stored[name] for name in cls.__dataclass_fields__ if name in stored})

    def to_json(self) -> dict[str, Any]:
        """Return the record to store, which leaves out the absent fields."""
        known = {name: value for name, value in vars(self).items() if value is not ABSENT}
        return {_FORMAT_KEY: FORMAT} | known


@dataclass(frozen=True, kw_only=True)
class VersionDetails:
    """Describes a version of a dataset or model, beyond its files and schema."""

    same_as: int | None = None
    """Gives the id of the first version that is known to hold the same data."""
    rolled_back_to: int | None = None
    """Gives the number of the version that a rollback restored."""

    column_descriptions: Mapping[str, str] = field(default_factory=dict)
    column_typeclasses: Mapping[str, Any] = field(default_factory=dict)

    adapter: str | None = None
    """Names the class of a model's adapter."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Holds the last value of each metric that was logged for a model, if it is finite."""
    registered_name: str | None = None
    """Gives the name that was chosen for a model in MLflow's registry."""

    import_record: ImportRecord | None = None
    stat_keys: Mapping[str, str] = field(default_factory=dict)
    """Maps the path of each raw file to the `stat_key` that its source had when imported."""
    declared_columns: Sequence[str] | None = None
    """Names the columns whose types an import was given by flag, or kept from one that was."""
    own_flags: Sequence[str] | None = None
    """Names the flags for reading that a file was imported with, other than by `--all`."""
    source_digest: str | None = None
    """Early releases recorded only this digest of an import's whole source."""

    link: LinkRecord | None = None
    git: GitRecord | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read a stored record, and raise `CupolaError` if its format is newer than `FORMAT`."""
        _check_format("A version's record in the catalog", stored)
        keys = ((name, _VERSION_KEYS.get(name, name)) for name in cls.__dataclass_fields__)
        return cls(**{name: stored[key] for name, key in keys if key in stored})

    def to_json(self) -> dict[str, Any]:
        """Return the record to store, which leaves out the fields that are None or empty."""
        known = {
            _VERSION_KEYS.get(name, name): value
            for name, value in vars(self).items()
            if value not in (None, {})
        }
        if self.adapter:  # Earlier releases expect every model to have this key.
            known["metrics"] = self.metrics
        return {_FORMAT_KEY: FORMAT} | known


def _check_format(what: str, stored: Mapping[str, Any]) -> None:
    """Refuse a record from a later release. One that has no format number has format 1."""
    check_format(what, stored.get(_FORMAT_KEY, 1), FORMAT)
