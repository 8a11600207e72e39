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
from cupola.engine.dependencies.reads import Read, Surroundings
from cupola.engine.dependencies.recorder import Observation, Origin, Recorder

DAEMON_MODULE = "cupola.engine.dependencies.spark_workers"

_VARIABLE = "CUPOLA_WORKER_POOL"


class WorkerPool:
    """The workers that no job's own code has run in yet. Cupola's own tasks leave them usable."""

    def __init__(self, scratch: Path) -> None:
        files = (scratch / f"workers-{number}.jsonl" for number in count())
        self._record = next(file for file in files if not file.exists())

    def environment(self, recorder: Recorder, source_roots: list[Path]) -> dict[str, str]:
        """Return the variables that send a job's tasks to these workers."""
        root, roots = str(recorder.surroundings.root), list(map(str, source_roots))
        return {_VARIABLE: json.dumps([str(self._record), root, recorder.ignored, roots])}

    def retire(self) -> None:
        """Have the next job start new workers."""
        self._record.touch()

    def collect(self, recorder: Recorder) -> None:
        """Add what the workers read to a job's record, and end them if they ran its code."""
        if not self._record.exists():
            return
        entries = [json.loads(line) for line in self._record.read_text().splitlines()]
        for entry in entries:
            if "read" in entry:
                origins = {origin and Origin(*origin) for origin in entry["origins"]}
                seen = Observation(entry["digest"], origins, entry["was_opened"])
                recorder.merge(Read(*entry["read"]), seen)
        recorder.written.update(entry["written"] for entry in entries if "written" in entry)
        daemons = self._record.with_suffix(".daemons")
        for pid in daemons.read_text().split() if daemons.exists() else ():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGTERM)


class _WorkerRecorder(Recorder):
    """Appends each observation to a file, since a worker cannot tell when its job ends."""

    record: Path

    def note_write(self, given: object) -> str | None:
        known = len(self.written)
        if (path := super().note_write(given)) and len(self.written) > known:
            self.append(written=path)
        return path

    def merge(self, read: Read, seen: Observation) -> None:
        origins = list(seen.origins)
        self.append(read=read, digest=seen.digest, origins=origins, was_opened=seen.was_opened)
        super().merge(read, seen)

    def append(self, **entry: object) -> None:
        with self.paused(), self.record.open("a") as file:
            file.write(json.dumps(entry) + "\n")


def _run_recorded_daemon(record: str, root: str, ignored: list[str], roots: list[str]) -> None:
    recorder = _WorkerRecorder(Surroundings(Path(root), dict(os.environ)), tuple(ignored))
    recorder.record = Path(record)
    with recorder.record.with_suffix(".daemons").open("a") as daemons:
        daemons.write(f"{os.getpid()}\n")

    def on_unpickled_function(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "code.__new__" and is_user_file(arguments[1]) and not recorder.record.exists():
            recorder.append()

    sys.addaudithook(on_unpickled_function)
    use_source_roots(roots)
    with recorder.recording():
        runpy.run_module("pyspark.daemon", run_name="__main__")


if __name__ == "__main__":
    if _VARIABLE in os.environ:
        _run_recorded_daemon(*json.loads(os.environ[_VARIABLE]))
    else:
        runpy.run_module("pyspark.daemon", run_name="__main__")
