"""Lays out a build as bars on a time axis."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from cupola.engine.execution.history import BuildRecord
from cupola.report.charts import Axis
from cupola.report.failures import Failure

_MAX_JOBS = 40


class Stretch(NamedTuple):
    """Places one job on the time axis."""

    job: dict[str, Any]
    left: float
    width: float
    """`left` and `width` are percentages of the axis."""


@dataclass(frozen=True)
class Timeline:
    """Holds what the page shows of one build."""

    build: BuildRecord
    statuses: Counter[str]
    labels: list[tuple[float, str]]
    stretches: list[Stretch]
    jobs_run: int
    failed: list[Failure]
    skipped: list[str]


def timeline_of(build: BuildRecord) -> Timeline:
    """Lay out a build. Of a large one it keeps the jobs that failed, then the longest."""
    ran = [job for job in build.jobs if job["status"] in ("built", "failed")]
    kept = sorted(ran, key=lambda job: (job["status"] != "failed", -job["seconds"]))[:_MAX_JOBS]
    axis = Axis.over([0, build.seconds, *(job["started"] + job["seconds"] for job in ran)])
    stretches = [
        Stretch(
            job, axis.place(job["started"], 0, 100), max(axis.place(job["seconds"], 0, 100), 0.4)
        )
        for job in sorted(kept, key=lambda job: job["started"])
    ]
    return Timeline(
        build,
        Counter(job["status"] for job in build.jobs),
        axis.labels(0, 100),
        stretches,
        len(ran),
        [Failure.of(build, job) for job in ran if job["status"] == "failed"],
        [alias for job in build.jobs if job["status"] == "skipped" for alias in job["outputs"]],
    )
