"""Keeping one job's state out of Spark's Python workers for the next, and recording their reads.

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

from cupola.core.sources import is_user_file, use_source_roots
from cupola.engine.dependencies.hooks import recording
from cupola.engine.dependencies.reads import Surroundings
from cupola.engine.dependencies.recorder import Recorder

DAEMON_MODULE = "cupola.engine.dependencies.spark_workers"

_VARIABLE = "CUPOLA_WORKER_POOL"


class WorkerPool:
    """The workers that no job's own code has run in yet. Cupola's own tasks leave them usable."""

    def __init__(self, scratch: Path) -> None:
        files = (scratch / f"workers-{number}.jsonl" for number in count())
        self.record = next(file for file in files if not file.exists())

    def environment(self, recorder: Recorder, source_roots: list[Path]) -> dict[str, str]:
        """Return the variables that send a job's tasks to these workers."""
        root, roots = str(recorder.surroundings.root), list(map(str, source_roots))
        return {_VARIABLE: json.dumps([str(self.record), root, recorder.ignored, roots])}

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


def _run_recorded_daemon(record: str, root: str, ignored: list[str], roots: list[str]) -> None:
    surroundings = Surroundings(Path(root), dict(os.environ))
    recorder = Recorder(surroundings, tuple(ignored), Path(record), owner=0)
    with Path(record).with_suffix(".daemons").open("a") as daemons:
        daemons.write(f"{os.getpid()}\n")

    def on_unpickled_function(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "code.__new__" and is_user_file(arguments[1]):
            recorder.share()

    sys.addaudithook(on_unpickled_function)
    use_source_roots(roots)
    with recording(recorder):
        runpy.run_module("pyspark.daemon", run_name="__main__")


if __name__ == "__main__":
    if _VARIABLE in os.environ:
        _run_recorded_daemon(*json.loads(os.environ[_VARIABLE]))
    else:
        runpy.run_module("pyspark.daemon", run_name="__main__")
