"""What the library notes for the job that is running, if one is."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Audit(Protocol):
    def findings(self) -> list[str]:
        """Asked once the job's function has returned. Raising fails the job."""


class RunningJob:
    def __init__(self) -> None:
        self.read_modes: dict[str, set[str]] = defaultdict(set)
        """Of each input that an earlier incremental run has seen part of."""
        self.stamps_versions = False
        """Its rows say which model version scored them."""
        self.audits: dict[object, Audit] = {}

    @property
    def has_read_only_added_rows(self) -> bool:
        return {"added"} in self.read_modes.values()


_running: list[RunningJob] = []


@contextmanager
def running_job() -> Iterator[RunningJob]:
    _running.append(RunningJob())
    try:
        yield _running[-1]
    finally:
        _running.pop()


def current_job() -> RunningJob | None:
    return _running[-1] if _running else None
