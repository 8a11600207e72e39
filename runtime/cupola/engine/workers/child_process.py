"""Starts and ends a worker process that lasts for one build."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from tempfile import mkdtemp

from cupola.engine.workers.build_log import LogWriter
from cupola.warm.sessions import forkable

_SECONDS_TO_CANCEL = 8
_SECONDS_TO_STOP = 20


class ChildProcess:
    """Holds a worker that is this process's child, and its pipe."""

    def __init__(self, folder: Path, environment: dict[str, str], log: Path) -> None:
        self._scratch = os.path.realpath(mkdtemp(prefix="cupola-"))
        log_file = log.open("ab", buffering=0)
        source, output = os.pipe()
        self._log = LogWriter(source, log_file)
        self.pipe, child_end = Pipe()
        worker = ["-m", "cupola.engine.workers.main", str(child_end.fileno()), self._scratch]
        with child_end, os.fdopen(output, "wb"):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", *worker],
                pass_fds=[child_end.fileno()],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=forkable(environment),
                start_new_session=True,
            )
        self.pid = self._process.pid

    def wait(self) -> int:
        """Wait for the worker's end, and return its exit status."""
        return self._process.wait()

    def finish(self) -> None:
        """Let a worker that is between jobs tidy up."""
        with suppress(ConnectionError):
            self.pipe.send(None)
            self.pipe.poll(_SECONDS_TO_STOP)  # The pipe closes as the process ends.

    def cancel(self) -> None:
        """Have the worker cancel its queries on a Connect server, and end."""
        if self._process.stdin:
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_CANCEL)

    def kill(self) -> None:
        """Kill the worker's process group, which includes its JVM. Any thread may call this."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def close(self) -> None:
        """Wait for the killed worker, and remove its scratch folder."""
        self.pipe.close()
        self._process.communicate()
        self._log.finish()
        shutil.rmtree(self._scratch, ignore_errors=True)
