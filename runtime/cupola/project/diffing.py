"""Compares two versions: their columns and rows, or settings and metrics, and their origins."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cupola.catalog.catalog import Catalog, check_kind
from cupola.catalog.records import LocatedFile, Version
from cupola.catalog.removal import branches_with
from cupola.catalog.staging import RUN_FILE
from cupola.core.errors import CupolaError, NotFoundError, did_you_mean, listed
from cupola.core.notebook import html_facts
from cupola.core.redaction import redact_settings, remember_secrets
from cupola.data.checksums import content_digest
from cupola.links.replaced_files import reading_unreplaced
from cupola.project.references import look_up
from cupola.workspace import Workspace

if TYPE_CHECKING:
    from cupola.data.row_diff import RowDiff

Changes = dict[str, tuple[Any, Any]]
"""Maps each name whose value differs to the old and the new value. An absent one is None."""


@dataclass(frozen=True)
class DiffResult:
    """Says how two versions differ. Its `Changes` hold only what does."""

    old: Version
    new: Version
    is_same: bool
    """Whether they are known to hold the same. Their origins and parameters may still differ."""
    origin: Changes
    """It covers the Git commit, the transform, its profiles and the versions that it read."""
    parameters: Changes
    files: dict[str, str]
    """It says which raw files, or files of a model, were "added", "removed" or "changed"."""
    columns: Changes = field(default_factory=dict)
    rows: RowDiff | None = None
    settings: Changes = field(default_factory=dict)
    metrics: Changes = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def changes(self) -> dict[str, Changes]:
        """Return each kind of `Changes` by its name."""
        names = ("origin", "parameters", "settings", "metrics", "columns")
        return {name: getattr(self, name) for name in names}

    def _repr_html_(self) -> str:
        facts: dict[str, object] = {
            title: [f"{name}: {old} → {new}" for name, (old, new) in changes.items()]
            for title, changes in self.changes.items()
        }
        facts |= {"rows": self.rows and self.rows.counts, "files": self.files, "notes": self.notes}
        return html_facts(f"{self.old} → {self.new}: {'same' if self.is_same else 'differ'}", facts)


def diff(
    repo: Path,
    workspace: Workspace,
    first: str,
    second: str | None = None,
    key: Sequence[str] = (),
    examples: int = 10,
) -> DiffResult:
    """Compare two versions, or one with the version before it."""
    catalog = workspace.catalog
    old, new = _versions(repo, workspace, first, second)
    check_kind(new.alias, new.kind, old.kind)
    origins, parameters = zip(*(_origin(catalog, version) for version in (old, new)), strict=True)
    files = _changed_files(catalog, old, new)
    facts: dict[str, Any] = {"origin": _changes(*origins), "parameters": _changes(*parameters)}
    if old.kind == "dataset":
        with reading_unreplaced(catalog, [old, new]):
            columns, rows, notes, is_same = _diff_tables(catalog, old, new, key, examples)
        facts |= {"columns": columns, "rows": rows, "notes": notes}
        return DiffResult(old, new, is_same and not files, files=files, **facts)
    if key:
        raise CupolaError(f"{old.alias} is a model, which has no rows. Leave out the key.")
    settings = _changes(
        *({"adapter": v.metadata.adapter} | catalog.run_record(v).params for v in (old, new))
    )
    metrics = _changes(old.metadata.metrics, new.metadata.metrics)
    is_same = not (settings or metrics or files)
    return DiffResult(old, new, is_same, files=files, settings=settings, metrics=metrics, **facts)


def _versions(
    repo: Path, workspace: Workspace, first: str, second: str | None
) -> tuple[Version, Version]:
    try:
        versions = [look_up(repo, workspace, each) for each in (first, second) if each is not None]
    except NotFoundError as error:
        if {first, second} & {*branches_with(workspace.catalog)}:
            hint = "To compare branches, name the dataset too: ALIAS@master ALIAS@BRANCH."
            raise NotFoundError(f"{error} {hint}") from None
        raise
    if second is not None:
        return versions[0], versions[1]
    if not (before := workspace.catalog.version_before(versions[0])):
        raise NotFoundError(f"{versions[0]} has no version before it. Name one to compare it with.")
    return before, versions[0]


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Changes:
    pairs = {name: (old.get(name), new.get(name)) for name in {**old, **new}}
    return {name: pair for name, pair in pairs.items() if repr(pair[0]) != repr(pair[1])}


def _origin(catalog: Catalog, version: Version) -> tuple[dict[str, Any], Mapping[str, Any]]:
    """Return where a version came from, and its job's parameters."""
    origin = {"git": version.git_commit}
    if not version.job_id:
        return origin, {}
    job = catalog.job(version.job_id)
    remember_secrets(job.metadata.parameters)  # Earlier releases stored them in clear.
    origin |= {"transform": job.transform, "profiles": ", ".join(job.profiles) or None}
    for alias in dict.fromkeys(read.alias for read in job.inputs):
        origin[alias] = ", ".join(f"@{read.number}" for read in job.inputs if read.alias == alias)
    return origin, redact_settings(job.metadata.parameters)


def _changed_files(catalog: Catalog, old: Version, new: Version) -> dict[str, str]:
    """Compare the files that hold no rows. A model's record of its run is compared as settings."""
    before, after = (
        {
            file.path: file
            for file in catalog.files(version)
            if file.rows is None and (version.kind, file.path) != ("model", RUN_FILE)
        }
        for version in (old, new)
    )
    changed = [path for path in before if path in after and _differ(before[path], after[path])]
    changes = dict.fromkeys(changed, "changed")
    changes |= dict.fromkeys(before.keys() - after.keys(), "removed")
    changes |= dict.fromkeys(after.keys() - before.keys(), "added")
    return dict(sorted(changes.items()))


def _differ(one: LocatedFile, other: LocatedFile) -> bool:
    if one.size != other.size or None not in (one.checksum, other.checksum):
        return (one.size, one.checksum) != (other.size, other.checksum)
    return content_digest(one.location, False) != content_digest(other.location, False)


def _diff_tables(
    catalog: Catalog, old: Version, new: Version, key: Sequence[str], examples: int
) -> tuple[Changes, RowDiff | None, list[str], bool]:
    """Return the changes of columns and of rows, notes, and whether the tables are the same."""
    from cupola.data.row_diff import diff_rows

    views = catalog.view(old), catalog.view(new)
    before, after = (view.schema.types for view in views)
    readable = [view.schema.without_spark_only_columns().types for view in views]
    compared = [name for name in readable[1] if name in readable[0]]
    columns, notes = _changes(before, after), []
    shared = [name for name in after if name in before]
    if shared != [name for name in before if name in after]:
        notes.append("The columns are in another order.")
    unread = [name for name in shared if name not in compared]
    if unread and views[0].row_ranges != views[1].row_ranges:
        notes.append(f"Only Spark reads {listed(unread)}, whose values may differ too.")
    is_same = not columns and not notes
    keys = _key_columns(key, compared)
    if not compared:
        if before or after:
            notes.append("No column can be compared, so the rows were not.")
        return columns, None, notes, is_same
    rows = diff_rows(*views, compared, keys, examples)
    if len(shared) < max(len(before), len(after)):
        notes.append("Rows are compared only in the columns that both have.")
    if rows.ambiguous_keys:
        notes.append(
            f"{rows.ambiguous_keys:,} of the keys have several rows that differ, which cannot be "
            "paired, so they count as removed and added. Add a column to the key."
        )
    return columns, rows, notes, is_same and not (rows.added or rows.removed or rows.changed)


def _key_columns(key: Sequence[str], compared: Sequence[str]) -> list[str]:
    """Find a key's columns in any case. A name that is no column may list several, with commas."""
    known = {name.lower(): name for name in compared}
    names = [p for n in key for p in ([n] if n.lower() in known else map(str.strip, n.split(",")))]
    for name in names:
        if name.lower() not in known:
            hint = did_you_mean(name, compared) or f" They share {listed(compared) or 'none'}."
            raise CupolaError(f"The key {name!r} is not a column that both versions have.{hint}")
    return list(dict.fromkeys(known[name.lower()] for name in names))
