"""Finds the latest result of each check, with the rows that it was run on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from cupola.catalog.records import JobRecord, Version
from cupola.report.catalog_summary import CatalogSummary
from cupola.report.failures import Failure

Verdict = Literal["failed", "warned", "passed", "no result"]
_WORST_FIRST = ("failed", "warned", "no result", "passed")


@dataclass(frozen=True)
class CheckStatus:
    """Holds the latest verdict of one check on one dataset."""

    name: str
    transform: str
    verdict: Verdict
    scope: str
    """Which rows the verdict is about, in words that follow the check's name."""
    evidence: str = ""


def read_checks(
    summary: CatalogSummary, failures: Mapping[Failure, Mapping[str, str | None]]
) -> dict[str, list[CheckStatus]]:
    """Return each dataset's checks, the worst first.

    `failures` are those that still stand, each with the branch that it names for each input.
    """
    attempted: dict[str, list[CheckStatus]] = defaultdict(list)
    for failure, branches in failures.items():
        for result in failure.checks:
            alias = result["dataset"]
            attempted[alias] += _of_failure(result, failure, summary, branches.get(alias))
    checks = defaultdict(list, {alias: list(found) for alias, found in attempted.items()})
    for alias, status in [*_on_outputs(summary), *_on_inputs(summary)]:
        is_superseded = status.verdict != "warned" and any(
            (later.transform, later.name) == (status.transform, status.name)
            for later in attempted[alias]
        )
        if not is_superseded:
            checks[alias].append(status)
    return {
        alias: sorted(dict.fromkeys(found), key=lambda status: _WORST_FIRST.index(status.verdict))
        for alias, found in checks.items()
    }


def _of_failure(
    result: Mapping[str, Any], failure: Failure, summary: CatalogSummary, branch: str | None
) -> list[CheckStatus]:
    if result["dataset"] in failure.outputs:
        # That discarded rows passed says nothing of the stored ones.
        scope = "on new rows, which were not committed"
        return [] if result["passed"] else [_status(result, failure.transform, scope)]
    if branch:
        return [_status(result, failure.transform, f"on the branch {branch}")]
    version = summary.current(result["dataset"])
    if version and failure.precedes(version):
        return [_outdated(result, failure.transform, version, "an earlier version")]
    return [_status(result, failure.transform, f"on v{version.number}" if version else "")]


def _on_outputs(summary: CatalogSummary) -> Iterator[tuple[str, CheckStatus]]:
    for alias, head in summary.heads.items():
        if (version := head.version) and (job := summary.job_of(version)):
            for result in job.metadata.checks:
                if result["dataset"] == alias:
                    yield alias, _status(result, job.transform, f"on v{version.number}")


def _on_inputs(summary: CatalogSummary) -> Iterator[tuple[str, CheckStatus]]:
    """Yield the status of each check on an input.

    Such a check is recorded with the job that read the input, maybe at another version.
    """
    runs: dict[str, list[JobRecord]] = defaultdict(list)
    for alias, head in summary.heads.items():
        # After a rollback, the job that wrote the restored rows may have read the current input.
        for job in filter(None, [summary.last_job(alias), summary.job_of(head.version)]):
            runs[job.transform].append(job)
    for transform, jobs in runs.items():
        for alias in {version.alias for version in jobs[0].inputs}:
            current = summary.current(alias) or next(v for v in jobs[0].inputs if v.alias == alias)
            job = next((job for job in jobs if _has_read(job, current)), jobs[0])
            for result in job.metadata.checks:
                if result["dataset"] != alias:
                    continue
                if _has_read(job, current):
                    yield alias, _status(result, transform, f"on v{current.number}")
                else:
                    read = ", ".join(f"v{v.number}" for v in job.inputs if v.alias == alias)
                    yield alias, _outdated(result, transform, current, read)


def _has_read(job: JobRecord, version: Version) -> bool:
    return {v.content for v in job.inputs if v.alias == version.alias} == {version.content}


def _status(result: Mapping[str, Any], transform: str, scope: str) -> CheckStatus:
    return CheckStatus(result["name"], transform, _verdict(result), scope, result["evidence"])


def _outdated(
    result: Mapping[str, Any], transform: str, current: Version, read: str
) -> CheckStatus:
    scope = f"on v{current.number}; it {_verdict(result)} on {read}"
    return CheckStatus(result["name"], transform, "no result", scope)


def _verdict(result: Mapping[str, Any]) -> Verdict:
    if result["passed"]:
        return "passed"
    return "failed" if result["on_error"] == "FAIL" else "warned"
