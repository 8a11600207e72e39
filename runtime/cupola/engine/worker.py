"""The child process of a build: at most one JVM, and jobs one after another.

Standard output and error are the build's log. What a transform prints is also sent to the build.
Libraries are imported late, so that the JVM starts meanwhile.
"""

from __future__ import annotations

import gc
import io
import os
import shutil
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from cupola.core.errors import CupolaError
from cupola.core.failures import describe_failure
from cupola.core.redaction import redact
from cupola.engine.orders import Outcome, Request, Signal, ended
from cupola.engine.repository import Repository
from cupola.engine.tree import files_under

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from cupola.engine.jvm import Jvm
    from transforms.api import Transform


class Worker:
    def __init__(self, pipe: Connection, scratch: Path) -> None:
        self._pipe = pipe
        self._scratch = scratch
        self._repository: Repository = pipe.recv()
        self._writers: dict[str | None, Transform] = {}
        self._jvm: Jvm | None = None
        self._spark: SparkSession | None = None
        self._sending = threading.Lock()

    def serve(self) -> None:
        if not self._pipe.poll():  # The build is still planning.
            import_module("cupola.engine.jvm")
        while request := self._pipe.recv():
            self.send(self._attempt(request))
        if self._jvm:
            if self._jvm.is_recording:
                self.send(Signal.ARCHIVING)
            with suppress(ConnectionError):  # From the JVM; it does not mean the build is gone.
                self._jvm.stop()

    def send(self, message: object) -> None:
        with self._sending:
            self._pipe.send(message)

    def _attempt(self, request: Request) -> Outcome | CupolaError | Signal:
        with suppress(OSError):
            print(f"===== {request.output}")
        if not self._writers:
            os.environ.update(request.environment)
        try:
            spark = self._session(request.jvm, request.storage) if request.jvm else None
            from cupola.engine.execute import execute

            if not self._writers:
                transforms = self._repository.transforms()
                self._writers = {p.alias: t for t in transforms for p in t.outputs.values()}
            if not request.order:
                return Signal.READY
            with redirect_stdout(_Relay(self)):
                outcome = execute(self._writers[request.output], request.order, spark)
            if spark and spark.getActiveSession():
                spark.catalog.clearCache()
        except (Exception, SystemExit) as error:
            with suppress(OSError):  # The log may be on the disk that is full.
                print(redact(traceback.format_exc()), file=sys.stderr)
            if self._jvm and self._spark and (status := self._jvm.exit_status(patience=0.1)):
                return ended("Spark's JVM", status)  # The error says only that it is unreachable.
            return CupolaError(describe_failure(error, self._repository.root))
        return outcome

    def _session(self, settings: dict[str, str], storage: Path) -> SparkSession:
        """Spark starts before the user's code loads, since that code may ask for a session."""
        if self._spark and self._spark.getActiveSession():
            return self._spark
        from cupola.engine.jvm import Jvm

        roots = self._repository.source_roots
        if not self._jvm:
            sys.path[:0] = map(str, roots)
            self._jvm = Jvm(settings, self._scratch, may_record=True)
            with ThreadPoolExecutor(1) as side:
                launch = side.submit(self._jvm.launch)
                import_module("cupola.engine.execute")
                import_module("cupola.ml.sparkxgb")
                launch.result()
        from cupola.core.executors import check_visible, is_cluster, prepare_executors, ship_sources

        self._spark = spark = self._jvm.session()
        if is_cluster(spark):
            prepare_executors(spark)
            check_visible(spark, storage)
            for number, root in enumerate(roots):
                files = [(file, root) for file in files_under(root) if file.suffix == ".py"]
                ship_sources(spark, files, f"source-{number}.zip")
        return spark


class _Relay(io.TextIOBase):
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._log = sys.stdout

    def write(self, text: str) -> int:
        self._worker.send(text)
        return self._log.write(text)

    def fileno(self) -> int:
        return self._log.fileno()


def _end_with_the_build(lifeline: int, scratch: Path) -> None:
    """Standard input closes when the build dies, however it dies."""
    os.read(lifeline, 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    descriptor, folder = int(sys.argv[1]), Path(sys.argv[2])
    os.set_inheritable(descriptor, False)
    threading.Thread(target=_end_with_the_build, args=[os.dup(0), folder], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # So that input() fails and does not hang.
    try:
        # The build waits for this copy to close, which it does only once exit handlers have run.
        Worker(Connection(os.dup(descriptor)), folder).serve()
        gc.freeze()  # Or Python would spend a fifth of a second looking for garbage as it ends.
    except (EOFError, ConnectionError):
        threading.Event().wait()  # The build is gone, and the other thread ends all of this.
