"""Reads failed jobs from the build records."""

import re
from ast import literal_eval
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self

from cupola.catalog.records import Version
from cupola.engine.execution.history import BuildRecord

# Early build records hold a failed check only as these words of the job's error.
_FAILED_CHECK = re.compile(
    r"""^Check ('(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*") failed on (.+)\.$((?:\n  .*)*)""",
    re.MULTILINE,
)
_CHECKS_FAILED = "Nothing was committed. Mend the data or the check."


@dataclass(frozen=True, eq=False)
class Failure:
    """Describes one failed run of a job."""

    transform: str
    outputs: list[str]
    started: datetime
    error: str
    checks: list[dict[str, Any]]
    """The results of all the checks that it got as far as."""

    @classmethod
    def of(cls, build: BuildRecord, job: Mapping[str, Any]) -> Self:
        """Make a failure from a job's entry in a build record."""
        started = datetime.fromisoformat(build.started) + timedelta(seconds=job["started"])
        error = job["error"] or ""
        checks = job["checks"] or _checks_named_in(error)
        return cls(job["transform"], job["outputs"], started, error, checks)

    @property
    def failed_checks(self) -> list[dict[str, Any]]:
        """Return the results of the checks that stopped the job."""
        return [c for c in self.checks if not c["passed"] and c["on_error"] == "FAIL"]

    def precedes(self, version: Version) -> bool:
        """Tell whether the run started before a version was created."""
        return self.started < datetime.fromisoformat(version.created)


def _checks_named_in(error: str) -> list[dict[str, Any]]:
    if _CHECKS_FAILED not in error:
        return []
    return [
        {
            "dataset": dataset,
            "name": literal_eval(name),
            "on_error": "FAIL",
            "passed": False,
            "evidence": evidence.replace("\n  ", "\n").strip(),
        }
        for name, dataset, evidence in _FAILED_CHECK.findall(error)
    ]
