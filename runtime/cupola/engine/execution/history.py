"""Logs each build in which something ran or failed. The catalog has only what committed."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import uuid4

from cupola.core.atomic import write_durably
from cupola.core.errors import check_format
from cupola.engine.execution.results import JobResult
from cupola.workspace import Workspace

FORMAT = 1
FOLDER = "builds"


@dataclass(frozen=True)
class BuildRecord:
    """Describes one past build and the result of each of its jobs."""

    started: str
    seconds: float
    branch: str
    jobs: list[dict[str, Any]]
    """Lists the results as `cupola build --json` prints them."""


def record_build(workspace: Workspace, results: Sequence[JobResult], seconds: float) -> None:
    """Write a build's record, unless all its jobs were fresh."""
    if all(result.status == "fresh" for result in results):
        return
    started = datetime.now(UTC) - timedelta(seconds=seconds)
    jobs = [result.as_json() for result in results]
    record = BuildRecord(started.isoformat(), seconds, workspace.catalog.branches[0], jobs)
    name = f"{started:%Y%m%d-%H%M%S-%f}-{uuid4().hex[:8]}.json"
    with suppress(OSError):  # On a full disk, the job's own error matters more.
        write_durably(
            workspace.folder(FOLDER) / name, json.dumps({"format": FORMAT, **asdict(record)})
        )


def read_builds(workspace: Workspace) -> Iterator[BuildRecord]:
    """Yield the records, newest first."""
    for file in sorted((workspace.path / FOLDER).glob("*.json"), reverse=True):
        with suppress(OSError, ValueError):  # It is a log; one damaged entry spoils no other.
            stored = json.loads(file.read_bytes())
            check_format(f"The build record {file}", stored.pop("format"), FORMAT)
            yield BuildRecord(**stored)
