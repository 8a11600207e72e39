"""Runs jobs in a pool of child processes, because a JVM's settings are fixed at its start."""

import os
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from threading import Lock
from typing import Self

from cupola.core.conf import is_connect_url, is_one_jvm, megabytes
from cupola.core.errors import CupolaError
from cupola.engine.discovery.environment import job_environment
from cupola.engine.discovery.repository import Repository
from cupola.engine.messages import JobOutput, JobRequest
from cupola.engine.planning.plan import Job
from cupola.engine.workers.handle import WorkerHandle
from cupola.engine.workers.system_load import SystemLoad
from cupola.warm import choice
from cupola.workspace import Workspace

# How long a core must have been idle. A JVM costs several seconds of CPU to start.
_IDLE_BEFORE_A_JOB = 0.2
_IDLE_BEFORE_A_JVM = 1.5


class ChildRunner:
    """Runs jobs in worker processes, and reuses a JVM while jobs agree on its settings.

    It starts no JVM until a job needs one. If warm sessions are wanted, it borrows their workers.
    """

    def __init__(
        self,
        repository: Repository,
        workspace: Workspace,
        on_print: Callable[[str], None],
    ) -> None:
        self._repository, self._workspace = repository, workspace
        self._on_print = on_print
        self._is_warm = choice.is_wanted()
        self._environment = job_environment(workspace.path)
        self._idle: list[WorkerHandle] = []
        self._ending: list[WorkerHandle] = []
        self._busy: dict[Job, WorkerHandle] = {}
        self._lock = Lock()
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
            self._idle.pop().finish()
        self.stop()

    def start_early(self) -> None:
        """Start a worker while the build plans, in case a job must run."""
        if self._workspace.path.exists() and not self._is_warm:
            with suppress(OSError):  # The job will tell of it, if there is one.
                self._idle.append(self._new_worker())

    def stop(self) -> None:
        """Kill every worker but the idle warm ones, and delete the log if no job ran."""
        with self._lock:
            self._is_stopped = True
            for worker in (*self._busy.values(), *self._ending):
                worker.kill()
            while self._idle:
                worker = self._idle.pop()
                worker.finish() if worker.is_warm else worker.discard()
            if self.log and not self._has_run:
                self.log.unlink(missing_ok=True)
                self.log = None

    def has_room_for(self, job: Job, beside: int) -> bool:
        """Tell whether a job can start now, alongside the `beside` jobs that are running.

        If there is room but no worker is ready, one is prepared and the answer is no. The job then
        goes to whichever worker is ready first.
        """
        with self._lock:
            if len(self._busy) < beside:  # One is still on its way here.
                return False
            worker, heap = self._best_idle(job), 0
            starts_jvm = not (worker and worker.jvm)
            if job.jvm and starts_jvm and not is_connect_url(job.jvm["spark.master"]):
                others = [other.jvm for other in (*self._busy.values(), *self._idle) if other.jvm]
                if others and not is_one_jvm(job.jvm["spark.master"]):
                    return False  # Two applications would each get a part of the cluster.
                heap = (megabytes(job.jvm.get("spark.driver.memory", "1g")) or 0) << 20
            pids = [busy.pid for busy in self._busy.values()]
            if not self._load.has_room(
                pids, _IDLE_BEFORE_A_JVM if heap else _IDLE_BEFORE_A_JOB, heap
            ):
                return False
            if worker and worker.is_ready_for(job):
                self._load.reset_idle_time()
                return True
            if not worker:
                self._idle.append(worker := self._new_worker(job))
            worker.prepare_for(job)
            return False

    def run(self, job: Job, request: JobRequest) -> JobOutput:
        """Run a job in a worker, which is reused unless the job failed or changed its JVM."""
        worker, is_reusable = self._acquire_worker(job), False
        try:
            output = worker.run(job, request, self._on_print)
            is_reusable = not output.has_changed_jvm
        finally:
            # Before its staged files are removed. A failure can also leave the JVM unusable.
            if not is_reusable:
                worker.finish()
            with self._lock:
                del self._busy[job]
                if is_reusable:
                    self._idle.append(worker)
        if self._is_stopped:
            self.stop()
        return output

    def _acquire_worker(self, job: Job) -> WorkerHandle:
        with self._lock:
            # Other settings' JVMs would hold memory, or the whole cluster.
            unsuitable = [worker for worker in self._idle if not worker.suits(job)]
            self._idle = [worker for worker in self._idle if worker.suits(job)]
            self._ending += unsuitable
        for worker in unsuitable:
            worker.finish()
        with self._lock:
            self._ending = [worker for worker in self._ending if worker not in unsuitable]
            if self._is_stopped:
                raise CupolaError("The build was interrupted.")
            self._has_run = True
            if best := self._best_idle(job):
                self._idle.remove(best)
            self._busy[job] = best or self._new_worker(job)
            return self._busy[job]

    def _best_idle(self, job: Job) -> WorkerHandle | None:
        """Choose an idle worker: a ready one first, then one whose JVM is just the job's.

        So a lightweight job does not keep a JVM from others.
        """
        suitable = [worker for worker in self._idle if worker.suits(job)]
        return max(
            suitable,
            key=lambda worker: (worker.is_ready_for(job), worker.jvm == job.jvm),
            default=None,
        )

    def _new_worker(self, job: Job | None = None) -> WorkerHandle:
        name = f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}.log"
        self.log = self.log or self._workspace.folder("logs") / name
        warm_for = job if self._is_warm else None
        return WorkerHandle(
            self._repository, self._workspace.path, self.log, self._environment, warm_for
        )
