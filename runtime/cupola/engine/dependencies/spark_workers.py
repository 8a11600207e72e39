"""Keeps one job's state out of the next job's Spark workers, and records what they read.

On one machine, Spark runs this module as its worker daemon. Spark keeps a pool of workers for each
environment, so naming another record file there gives a job new workers.
"""

import json
import os
import runpy
import signal
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from cupola.core.user_modules import is_user_file
from cupola.engine.dependencies.subprocesses import SharedRecording

DAEMON_MODULE = "cupola.engine.dependencies.spark_workers"

_VARIABLE = "CUPOLA_WORKER_POOL"


class WorkerPool:
    """Selects the Python workers in which no job's own code has run yet.

    Cupola's own tasks leave them usable.
    """

    def __init__(self, scratch: Path) -> None:
        files = (scratch / f"workers-{number}.jsonl" for number in count())
        self.record = next(file for file in files if not file.exists())

    @staticmethod
    def environment(shared: SharedRecording) -> dict[str, str]:
        """Return the variables that send a job's tasks to these workers."""
        return {_VARIABLE: json.dumps(shared)}

    def retire(self) -> None:
        """Have the next job start new workers."""
        self.record.touch()

    def end_if_used(self) -> None:
        """End the workers if they ran a job's code, so that they hold no memory."""
        if not self.record.exists():
            return
        daemons = self.record.with_suffix(".daemons")
        for pid in daemons.read_text().split() if daemons.exists() else ():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGTERM)


def _record_workers(shared: SharedRecording) -> None:
    with Path(shared.record).with_suffix(".daemons").open("a") as daemons:
        daemons.write(f"{os.getpid()}\n")
    recorder = shared.start()

    def on_unpickled_function(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "code.__new__" and is_user_file(arguments[1]):
            recorder.share()

    sys.addaudithook(on_unpickled_function)


if __name__ == "__main__":
    if _VARIABLE in os.environ:
        _record_workers(SharedRecording(*json.loads(os.environ[_VARIABLE])))
    runpy.run_module("pyspark.daemon", run_name="__main__")
