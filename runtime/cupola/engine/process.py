"""Running jobs in a child process, because a JVM's settings are fixed once it starts."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Self

from cupola.catalog.workspace import Workspace
from cupola.core.errors import CupolaError
from cupola.engine.orders import Order, Outcome
from cupola.engine.plan import Job
from cupola.engine.repository import Repository

_SECONDS_TO_STOP = 20


class ChildRunner:
    """Starts no process until a job runs, and keeps it while jobs agree on the JVM's settings."""

    def __init__(
        self, repository: Repository, workspace: Workspace, on_print: Callable[[str], None]
    ) -> None:
        self._repository = repository
        self._workspace = workspace
        self._on_print = on_print
        self._child: _Child | None = None
        self.log: Path | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._child:
            self._child.stop(at_once=error_type is not None)

    def run(self, job: Job, order: Order) -> Outcome:
        name = f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}.log"
        self.log = self.log or self._workspace.folder("logs") / name
        needs_spark = not job.transform.is_lightweight
        if needs_spark and self._child and self._child.jvm != job.settings.jvm:
            self._child.stop()
            self._child = None
        self._child = child = self._child or _Child(
            self._repository, self._workspace, job.settings.jvm, self.log
        )
        try:
            child.pipe.send((job.outputs[0], needs_spark, order))
            allowed, started = job.transform.allowed_run_duration, time.monotonic()
            while isinstance(message := child.receive(allowed, started), str):
                self._on_print(message)
        except (EOFError, ConnectionError):
            self._child = None
            raise CupolaError(
                f"The job's process ended with status {child.stop()}. If it ran out of memory, "
                "use a smaller memory profile or less data; otherwise see the log."
            ) from None
        except BaseException:
            self._child = None
            child.stop(at_once=True)  # Before its staged files are removed.
            raise
        if isinstance(message, Outcome):
            return message
        child.stop()  # A failure can leave the JVM unusable, as running out of memory does.
        self._child = None
        raise message


class _Child:
    def __init__(
        self, repository: Repository, workspace: Workspace, jvm: dict[str, str], log: Path
    ) -> None:
        self.jvm = jvm
        self.pipe, theirs = Pipe()
        with theirs, log.open("ab") as log_file:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "cupola.engine.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                cwd=repository.root,
                # The zone is the session's, or collect() would shift timestamps.
                env=os.environ | {"TZ": "UTC", "CUPOLA_WORKSPACE": str(workspace.path)},
                start_new_session=True,
            )
        self.pipe.send((repository, jvm))

    def receive(self, allowed: timedelta | None, started: float) -> Any:
        left = allowed and allowed.total_seconds() - (time.monotonic() - started)
        if isinstance(left, float) and (left < 0 or not self.pipe.poll(left)):
            raise CupolaError(f"The job ran past its allowed_run_duration of {allowed}.")
        return self.pipe.recv()

    def stop(self, at_once: bool = False) -> int:
        self.pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if at_once else _SECONDS_TO_STOP)
        if self._process.returncode != 0:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # The JVM is in its group.
        self._process.communicate()
        return self._process.returncode
