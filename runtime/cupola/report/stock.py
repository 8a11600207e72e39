"""What the catalog and the build history hold, read once and within bounds."""

from collections import defaultdict
from functools import cached_property

from sqlalchemy import func, select

from cupola.catalog.catalog import read_versions
from cupola.catalog.entries import JobRecord, Version
from cupola.catalog.tables import jobs, versions
from cupola.catalog.wording import cause_of
from cupola.catalog.workspace import Workspace
from cupola.engine.history import BuildRecord, read_builds

MOST_VERSIONS = 10
_MOST_BUILDS_READ = 50


class Stock:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.catalog = workspace.catalog
        self.heads = self.catalog.heads()
        self._jobs = self.catalog.jobs(head.job_id for head in self.heads.values())

    def current(self, alias: str) -> Version | None:
        return self.heads[alias].version if alias in self.heads else None

    def last_job(self, alias: str) -> JobRecord | None:
        """The last one to answer for this output."""
        job_id = self.heads[alias].job_id if alias in self.heads else None
        return self._jobs[job_id] if job_id else None

    @cached_property
    def builds(self) -> list[BuildRecord]:
        """This branch's, newest first."""
        recorded = read_builds(self.workspace, _MOST_BUILDS_READ)
        return [build for build in recorded if build.branch == self.catalog.branches[0]]

    @cached_property
    def recent_versions(self) -> dict[str, list[tuple[Version, str]]]:
        """By alias, newest first, each with its cause."""
        age = func.row_number().over(
            partition_by=versions.c.resource_id, order_by=versions.c.id.desc()
        )
        ranked = select(versions.c.id, age.label("age")).where(
            versions.c.branch.in_(self.catalog.branches)
        )
        aged = ranked.subquery()
        is_recent = versions.c.id.in_(select(aged.c.id).where(aged.c.age <= MOST_VERSIONS))
        made_by = select(versions.c.id, jobs.c.reason).join(jobs).where(is_recent)
        with self.catalog.database.reading() as connection:
            found = read_versions(connection, is_recent)
            reasons = {row.id: row.reason for row in connection.execute(made_by)}
        recent = defaultdict(list)
        for version in reversed(found):
            recent[version.alias].append((version, cause_of(version, reasons.get(version.id))))
        return recent

    @cached_property
    def version_counts(self) -> dict[str, int]:
        """By resource id."""
        query = select(versions.c.resource_id, func.count()).group_by(versions.c.resource_id)
        with self.catalog.database.reading() as connection:
            rows = connection.execute(query.where(versions.c.branch.in_(self.catalog.branches)))
            return {row[0]: row[1] for row in rows}
