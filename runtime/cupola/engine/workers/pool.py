"""Running jobs in child processes, because a JVM's settings are fixed once it starts."""

import os
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from threading import Lock
from typing import Self

from cupola.core.conf import is_one_jvm, megabytes
from cupola.core.errors import CupolaError
from cupola.engine.discovery.environment import job_environment
from cupola.engine.discovery.repository import Repository
from cupola.engine.messages import JobOutput, JobRequest
from cupola.engine.planning.plan import Job
from cupola.engine.workers.handle import WorkerHandle
from cupola.engine.workers.system_load import SystemLoad
from cupola.workspace import Workspace

# How long a core must have been idle. A JVM costs several seconds of CPU to start.
_IDLE_BEFORE_A_JOB = 0.2
_IDLE_BEFORE_A_JVM = 1.5


class ChildRunner:
    """Starts no JVM until a job needs one, and keeps each while jobs agree on its settings."""

    def __init__(
        self,
        repository: Repository,
        workspace: Workspace,
        on_print: Callable[[str], None],
        on_archiving: Callable[[], None],
    ) -> None:
        self._repository, self._workspace = repository, workspace
        self._on_print, self._on_archiving = on_print, on_archiving
        self._environment = job_environment(workspace.path)
        self._idle: list[WorkerHandle] = []
        self._ending: list[WorkerHandle] = []
        self._busy: dict[Job, WorkerHandle] = {}
        self._changing = Lock()
        self._is_stopped = self._has_run = False
        self._load = SystemLoad()
        self.log: Path | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def finish(self) -> None:
        """Once no job is running, let each process tidy up."""
        while self._idle:
            self._idle.pop().finish(self._on_archiving)
        self.stop()

    def start_early(self) -> None:
        """A process gets going while the build plans, in case a job must run."""
        if self._workspace.path.exists():
            with suppress(OSError):  # The job will tell of it, if there is one.
                self._idle.append(self._new_child())

    def stop(self) -> None:
        with self._changing:
            self._is_stopped = True
            for child in (*self._busy.values(), *self._ending):
                child.kill()
            while self._idle:
                self._idle.pop().discard()
            if self.log and not self._has_run:
                self.log.unlink(missing_ok=True)
                self.log = None

    def has_room_for(self, job: Job, beside: int) -> bool:
        """Where it has, a process is prepared; the job goes to whichever is ready first."""
        with self._changing:
            if len(self._busy) < beside:  # One is still on its way here.
                return False
            child, heap = self._best_idle(job), 0
            if job.jvm and not (child and child.jvm):
                others = [other.jvm for other in (*self._busy.values(), *self._idle) if other.jvm]
                if others and not is_one_jvm(job.jvm["spark.master"]):
                    return False  # Two applications would each get a part of the cluster.
                heap = (megabytes(job.jvm.get("spark.driver.memory", "1g")) or 0) << 20
            pids = [busy.pid for busy in self._busy.values()]
            if not self._load.has_room(
                pids, _IDLE_BEFORE_A_JVM if heap else _IDLE_BEFORE_A_JOB, heap
            ):
                return False
            if child and child.is_ready_for(job):
                self._load.start_again()
                return True
            if not child:
                self._idle.append(child := self._new_child())
            child.prepare_for(job)
            return False

    def run(self, job: Job, order: JobRequest) -> JobOutput:
        child, is_reusable = self._take(job), False
        try:
            outcome = child.run(job, order, self._on_print)
            is_reusable = not outcome.has_changed_jvm
        finally:
            # Before its staged files are removed. A failure can also leave the JVM unusable.
            if not is_reusable:
                child.finish(self._on_archiving)
            with self._changing:
                del self._busy[job]
                if is_reusable:
                    self._idle.append(child)
        if self._is_stopped:
            self.stop()
        return outcome

    def _take(self, job: Job) -> WorkerHandle:
        with self._changing:
            # Other settings' JVMs would hold memory, or the whole cluster.
            unsuitable = [child for child in self._idle if not child.suits(job)]
            self._idle = [child for child in self._idle if child.suits(job)]
            self._ending += unsuitable
        for child in unsuitable:
            child.finish(self._on_archiving)
        with self._changing:
            self._ending = [child for child in self._ending if child not in unsuitable]
            if self._is_stopped:
                raise CupolaError("The build was interrupted.")
            self._has_run = True
            if best := self._best_idle(job):
                self._idle.remove(best)
            self._busy[job] = best or self._new_child()
            return self._busy[job]

    def _best_idle(self, job: Job) -> WorkerHandle | None:
        """One that is ready; and for a lightweight job, one that keeps no JVM from others."""
        suitable = [child for child in self._idle if child.suits(job)]
        return max(
            suitable,
            key=lambda child: (child.is_ready_for(job), child.jvm == job.jvm),
            default=None,
        )

    def _new_child(self) -> WorkerHandle:
        name = f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}.log"
        self.log = self.log or self._workspace.folder("logs") / name
        return WorkerHandle(self._repository, self._workspace.path, self.log, self._environment)
