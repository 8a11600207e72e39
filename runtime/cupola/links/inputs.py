"""Records the present state of a linked table as a version in the catalog.

The version is an APPEND only where it is proved that every earlier row is still there, unchanged.
Otherwise it is a SNAPSHOT, after which incremental jobs take a full run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from cupola.catalog.commit import commit
from cupola.catalog.details import LinkRecord, VersionDetails
from cupola.catalog.formatting import counted
from cupola.catalog.leases import Lease
from cupola.catalog.linked_files import live_files
from cupola.catalog.records import BRANCH, Change, LinkedFile, Staged, Transaction, Version
from cupola.core.errors import CupolaError
from cupola.data.parquet import conform
from cupola.data.schema import Schema
from cupola.links.formats import open_source
from cupola.links.settings import Link
from cupola.links.table import SourceTable
from cupola.workspace import Workspace


@dataclass(frozen=True)
class Refresh:
    """Says what became of a linked table since its last version."""

    version: Version | None
    """It is the current version. After a dry run, that is the one from before, if any."""
    change: str | None = None
    """Describes how the rows or columns changed. It is None if they did not."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Difference:
    """Describes the version that would bring the catalog up to a table's state."""

    transaction: Transaction
    schema: Schema
    actions: list[LinkedFile]
    why_copied: str | None
    rows_to_copy: Iterator[pa.RecordBatch] | None

    @property
    def new_rows(self) -> int:
        """Count the rows in the appended files, before any delete file is applied."""
        return sum(file.rows for file in self.actions if file.action == "append")


def refresh(workspace: Workspace, link: Link, dry_run: bool = False) -> Refresh:
    """Record a new version if the table has moved. A dry run only looks."""
    catalog = workspace.catalog
    head = catalog.heads([link.alias]).get(link.alias)
    if head and head.kind != "dataset":
        raise CupolaError(f"{link.alias} is a model. Link the table to another path.")
    parent = head.version if head else None
    if head and parent and head.branch != BRANCH and not parent.metadata.link:
        return Refresh(parent)  # The branch has rows of its own in the table's place.
    table = open_source(link.uri)
    if parent and _stands_for(parent, table):
        return Refresh(parent)
    if dry_run:
        return Refresh(parent, _described(_compare(workspace, table, parent), table, parent))
    with workspace.write_lock(link.alias) as lease:
        if (current := catalog.current(link.alias)) != parent:
            # Another build recorded a state that may be later than the one that was opened.
            parent, table = current, open_source(link.uri)
            if parent and _stands_for(parent, table):
                return Refresh(parent)
        difference = _compare(workspace, table, parent)
        change = _described(difference, table, parent)
        version = _record(workspace, lease, link, table, parent, difference, is_same=not change)
    why = difference.why_copied
    notes = (f"{link.uri} was copied into the workspace, since {why}",) if why and change else ()
    return Refresh(version, change, notes)


def _stands_for(version: Version, table: SourceTable) -> bool:
    known = version.metadata.link
    state = table.uri, table.table_id, table.version, table.digest
    return bool(
        known and state == (known["uri"], known["table_id"], known["version"], known["digest"])
    )


def _compare(workspace: Workspace, table: SourceTable, parent: Version | None) -> _Difference:
    known = parent.metadata.link if parent else None
    if parent and known and (known["format"], known["table_id"]) == (table.format, table.table_id):
        before = live_files(workspace.catalog, parent)
        schema = table.schema(parent.schema, before)
        if appended := _as_append(table, schema, parent, before):
            return appended
    schema = table.schema(None, ())
    files = table.described(table.files())
    why_copied = table.why_not_in_place(schema, files)
    rows = table.read(schema, files) if why_copied else None
    return _Difference("SNAPSHOT", schema, files, why_copied, rows)


def _as_append(
    table: SourceTable, schema: Schema, parent: Version, before: list[LinkedFile]
) -> _Difference | None:
    """Describe the table's state as an append to the parent, or return None if it may not be."""
    known = parent.metadata.link
    if not (
        known
        and parent.schema
        and parent.schema.types.items() <= schema.types.items()
        and known["column_ids"].items() <= table.column_ids().items()
    ):
        return None
    now = table.files()
    new, removed = _without(now, before), _without(before, now)
    appended: list[LinkedFile] | None = new
    if removed:  # Only the history can tell a compaction from a delete.
        appended = table.appended_since(known) if known["uri"] == table.uri else None
    if appended is None:
        return None
    appended, compacted = table.described(appended), table.described(_without(new, appended))
    removed += _without(appended, now)
    if _rows(compacted) != _rows(removed) or _share_a_name([*appended, *compacted], before):
        return None
    actions = [
        *appended,
        *(replace(file, action="remove") for file in removed),
        *(replace(file, action="compact") for file in compacted),
    ]
    if not known["why_copied"]:
        # A new column may have the name of a dropped one that the older files still hold.
        unchecked = [*appended, *(compacted if schema == parent.schema else now)]
        is_plain = not table.why_not_in_place(schema, unchecked)
        return _Difference("APPEND", schema, actions, None, None) if is_plain else None
    if schema != parent.schema:  # The copied rows may have values in a new column.
        return None
    rows = table.read_appended(schema, appended, known) if appended else None
    if appended and rows is None:
        return None
    return _Difference("APPEND", schema, actions, known["why_copied"], rows)


def _described(difference: _Difference, table: SourceTable, parent: Version | None) -> str | None:
    if not parent or not parent.metadata.link:
        return f"linked to {table.uri}, at {table.version}"
    if difference.transaction == "SNAPSHOT":
        return f"{table.uri} changed, and is at {table.version}"
    if not difference.new_rows and difference.schema == parent.schema:
        return None
    return f"{table.uri} gained {counted(difference.new_rows, 'row')}, and is at {table.version}"


def _record(
    workspace: Workspace,
    lease: Lease,
    link: Link,
    table: SourceTable,
    parent: Version | None,
    difference: _Difference,
    is_same: bool,
) -> Version:
    with workspace.staging(lease, 1, [parent] if parent else ()) as [area]:
        schema, rows = difference.schema, difference.new_rows
        staged = Staged(area.path.name, ())
        if difference.rows_to_copy:
            stored = schema.to_arrow()
            batches = (conform(batch, stored) for batch in difference.rows_to_copy)
            staged = area.write_arrow(pa.RecordBatchReader.from_batches(stored, batches), schema)
            rows = sum(file.rows or 0 for file in staged.files)
        if parent and difference.transaction == "APPEND":
            rows += parent.rows or 0
        record = LinkRecord(
            format=table.format,
            uri=table.uri,
            table_id=table.table_id,
            version=table.version,
            digest=table.digest,
            column_ids=table.column_ids(),
            rows=rows,
            why_copied=difference.why_copied,
        )
        same_as = parent.content if parent and is_same else None
        staged = replace(
            staged,
            schema=schema,
            metadata=VersionDetails(link=record, same_as=same_as),
            transaction=difference.transaction,
            linked_files=tuple(difference.actions),
        )
        change = Change(link.alias, "dataset", parent, staged)
        return commit(workspace.catalog, [change], lease=lease)[0]


def _without(files: Sequence[LinkedFile], others: Sequence[LinkedFile]) -> list[LinkedFile]:
    same = {(file.location, file.state) for file in others}
    return [file for file in files if (file.location, file.state) not in same]


def _share_a_name(files: Sequence[LinkedFile], others: Sequence[LinkedFile]) -> bool:
    return not {file.location for file in files}.isdisjoint(file.location for file in others)


def _rows(files: Sequence[LinkedFile]) -> int:
    return sum(file.rows for file in files)
