"""Reads the catalog and the build history for a report, once and within bounds."""

from collections import defaultdict
from functools import cached_property

from cupola.catalog.formatting import cause_of
from cupola.catalog.records import JobRecord, Version
from cupola.core.redaction import remember_secrets
from cupola.engine.execution.history import BuildRecord, read_builds
from cupola.report.failures import Failure
from cupola.workspace import Workspace

MAX_VERSIONS = 10
MAX_BUILDS = 10


class CatalogSummary:
    """Caches the heads, jobs, builds and standing failures of one branch."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.catalog = workspace.catalog
        self.branch = self.catalog.branches[0]
        self.heads = self.catalog.heads()
        pointers = [p for head in self.heads.values() for p in (head, head.version, head.champion)]
        self._jobs = self.catalog.jobs(pointer.job_id for pointer in pointers if pointer)
        # Early catalogs hold secret parameters, which errors quote.
        for job in self._jobs.values():
            remember_secrets(job.metadata.parameters)

        self.builds: list[BuildRecord] = []
        """Holds the latest builds on this branch, newest first."""
        self.build_count = 0
        self.failures: dict[str, Failure] = {}
        """Maps each output whose last run on this branch failed to that failure."""
        self._read_builds()

    def current(self, alias: str) -> Version | None:
        """Return the current version of a dataset or model, if it has one."""
        return self.heads[alias].version if alias in self.heads else None

    def champion(self, alias: str) -> Version | None:
        """Return a model's champion, if it has one."""
        return self.heads[alias].champion if alias in self.heads else None

    def last_job(self, alias: str) -> JobRecord | None:
        """Return the last job to succeed. It need not have written the current version."""
        job_id = self.heads[alias].job_id if alias in self.heads else None
        return self._jobs[job_id] if job_id else None

    def job_of(self, version: Version | None) -> JobRecord | None:
        """Return the job that wrote a version's contents, also if a rollback restored them."""
        if not version or not version.job_id:
            return None
        if version.job_id not in self._jobs:
            self._jobs[version.job_id] = self.catalog.job(version.job_id)
        return self._jobs[version.job_id]

    def cause_of(self, version: Version) -> str:
        """Say why a version exists."""
        job = self.job_of(version)
        return cause_of(version, job.reason if job else None)

    def last_job_wrote_nothing(self, alias: str) -> bool:
        """Tell whether the last job aborted this output, or did not publish it."""
        head = self.heads.get(alias)
        if not head or not head.job_id:
            return False
        return not head.version or (head.version.resource_id, head.job_id) not in self._written

    @cached_property
    def recent_versions(self) -> dict[str, list[tuple[Version, str]]]:
        """Return the latest versions by alias, newest first, each with its cause."""
        recent = defaultdict(list)
        for version, reason in reversed(self.catalog.recent_versions(MAX_VERSIONS)):
            recent[version.alias].append((version, cause_of(version, reason)))
        return recent

    @cached_property
    def version_counts(self) -> dict[str, int]:
        """Return the number of versions by resource id."""
        return self.catalog.version_counts()

    @cached_property
    def _written(self) -> set[tuple[str, int]]:
        """Return the resource and job of each version that one of the last jobs wrote."""
        return self.catalog.written_by_last_jobs()

    def _read_builds(self) -> None:
        """Read every build, since a failure stands however many other builds have followed it."""
        settled: set[str] = set()
        for build in read_builds(self.workspace):
            if build.branch != self.branch:
                continue
            self.build_count += 1
            if self.build_count <= MAX_BUILDS:
                self.builds.append(build)
            for job in build.jobs:
                if job.get("missing_inputs") or job.get("load_failures"):
                    continue  # It never ran, and the plan knows whether the cause is still there.
                if job["status"] == "failed" and (outputs := set(job["outputs"]) - settled):
                    self.failures |= dict.fromkeys(sorted(outputs), Failure.of(build, job))
                if job["status"] != "skipped":
                    settled.update(job["outputs"])
        # A build that was killed, or that ran on another machine, left no record of its success.
        for alias, failure in list(self.failures.items()):
            version = self.current(alias)
            is_built = version and version.job_id and version.transaction != "ROLLBACK"
            if version and is_built and version.branch == self.branch and failure.precedes(version):
                del self.failures[alias]
