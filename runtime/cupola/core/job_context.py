"""Holds what the library records about the job that is running, if one is."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Audit(Protocol):
    """Checks something about a job, such as drift, once its function has returned."""

    def findings(self) -> list[str]:
        """Return the notes to show for the job, or raise to fail it."""


class RunningJob:
    """Collects how a job read its inputs, and the audits to run when it ends."""

    def __init__(self) -> None:
        self.read_modes: dict[str, set[str]] = defaultdict(set)
        """The modes used on each input that an earlier incremental run has seen part of."""
        self.stamps_versions = False
        """Whether the job's rows say which model version scored them."""
        self.audits: dict[object, Audit] = {}

    @property
    def has_read_only_added_rows(self) -> bool:
        """Tell whether the job read some input in no mode other than "added"."""
        return {"added"} in self.read_modes.values()


_running: list[RunningJob] = []


@contextmanager
def running_job() -> Iterator[RunningJob]:
    """Make a new `RunningJob` the current one for the length of the block."""
    _running.append(RunningJob())
    try:
        yield _running[-1]
    finally:
        _running.pop()


def current_job() -> RunningJob | None:
    """Return the innermost running job, or None outside a job."""
    return _running[-1] if _running else None
