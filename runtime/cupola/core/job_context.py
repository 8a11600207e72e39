"""Holds what the library records about the job that is running, if one is."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import Protocol, TypeVar, cast

from cupola.core.errors import CupolaError


class Audit(Protocol):
    """Checks something about a job, such as drift, once its function has returned."""

    def findings(self) -> list[str]:
        """Return the notes to show for the job, or raise to fail it."""


A = TypeVar("A", bound=Audit)


class RunningJob:
    """Collects how a job read its inputs, and the audits to run when it ends, from any thread."""

    def __init__(self, is_preview: bool = False) -> None:
        self.is_preview = is_preview
        self.stamps_versions = False
        """Whether the job's rows say which model version scored them."""
        self._read_modes: dict[str, set[str]] = defaultdict(set)
        self._audits: dict[object, Audit] = {}
        self._lock = Lock()

    def record_read(self, alias: str, mode: str) -> None:
        """Note a read of an input that an earlier incremental run has seen part of."""
        with self._lock:
            self._read_modes[alias].add(mode)

    @property
    def has_read_only_added_rows(self) -> bool:
        """Tell whether the job read some input in no mode other than "added"."""
        with self._lock:
            return {"added"} in self._read_modes.values()

    def audit(self, key: object, make: Callable[[], A]) -> A:
        """Return the audit that has this key, making it on first use."""
        with self._lock:
            if key not in self._audits:
                self._audits[key] = make()
            return cast(A, self._audits[key])

    def findings(self) -> tuple[str, ...]:
        """Run the audits, and return their notes. An audit raises to fail the job."""
        with self._lock:
            audits = list(self._audits.values())
        return tuple(note for audit in audits for note in audit.findings())


_started_here: ContextVar[RunningJob | None] = ContextVar("job", default=None)
_is_audited = ContextVar("is_audited", default=True)
_in_this_process: set[RunningJob] = set()


@contextmanager
def running_job(is_preview: bool = False) -> Iterator[RunningJob]:
    """Run the block as a job. Threads that the block starts belong to the job too."""
    job = RunningJob(is_preview)
    token = _started_here.set(job)
    _in_this_process.add(job)
    try:
        yield job
    finally:
        _in_this_process.remove(job)
        _started_here.reset(token)


def current_job() -> RunningJob | None:
    """Return the job that this thread works for, or None outside a job."""
    if job := _started_here.get():
        return job
    jobs = list(_in_this_process)  # A new thread inherits no context variable.
    if len(jobs) > 1:
        raise CupolaError(
            "Several jobs are running in this process, and this thread may belong to any of them. "
            "Run one build at a time, or start the thread with contextvars.copy_context().run."
        )
    return jobs[0] if jobs else None


def is_previewing() -> bool:
    """Tell whether this process is running a preview, of which nothing may be stored."""
    return any(job.is_preview for job in list(_in_this_process))


@contextmanager
def unaudited() -> Iterator[None]:
    """Keep what this thread scores in the block, such as a sample, out of the job's audits."""
    token = _is_audited.set(False)
    try:
        yield
    finally:
        _is_audited.reset(token)


def is_audited() -> bool:
    """Tell whether rows that this thread scores now count in the job's audits."""
    return _is_audited.get()
