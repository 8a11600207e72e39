"""The child process of a build: one JVM, and jobs one after another.

Standard output and error are the build's log. What a transform prints is also sent to the build.
"""

import io
import os
import signal
import sys
import threading
import traceback
from contextlib import redirect_stdout, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

from pyspark.sql import SparkSession

from cupola.core.errors import CupolaError
from cupola.core.executors import check_visible, is_cluster, prepare_executors, ship_sources
from cupola.core.failures import describe_failure
from cupola.engine.execute import execute
from cupola.engine.orders import Order, Outcome
from cupola.engine.plan import aliases_of
from cupola.engine.repository import Repository
from cupola.engine.session import start_session
from cupola.engine.tree import files_under
from transforms.api import Transform


class Worker:
    def __init__(self, pipe: Connection, scratch: Path) -> None:
        self._pipe = pipe
        self._scratch = scratch
        self._repository: Repository
        self._repository, self._jvm = pipe.recv()
        self._writers: dict[str, Transform] = {}
        self._spark: SparkSession | None = None
        self._sending = threading.Lock()

    def serve(self) -> None:
        with suppress(EOFError):
            while True:
                self.send(self._attempt(*self._pipe.recv()))
        if self._spark:
            self._spark.stop()

    def send(self, message: object) -> None:
        with self._sending:
            self._pipe.send(message)

    def _attempt(self, output: str, needs_spark: bool, order: Order) -> Outcome | CupolaError:
        print(f"===== {output}")
        try:
            spark = self._session(storage=order.scratch.parent) if needs_spark else None
            if not self._writers:
                transforms = self._repository.transforms()
                self._writers = {alias: t for t in transforms for alias in aliases_of(t.outputs)}
            with redirect_stdout(_Relay(self)):
                outcome = execute(self._writers[output], order, spark)
            if spark and SparkSession.getActiveSession():
                spark.catalog.clearCache()
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            return CupolaError(describe_failure(error, self._repository.root))
        return outcome

    def _session(self, storage: Path) -> SparkSession:
        """Spark starts before the user's code loads, since that code may ask for a session."""
        if self._spark and SparkSession.getActiveSession():
            return self._spark
        roots = self._repository.source_roots
        sys.path[:0] = map(str, roots)
        warehouse = {"spark.sql.warehouse.dir": str(self._scratch / "warehouse")}
        self._spark = spark = start_session(warehouse | self._jvm)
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


def _end_with_the_build(lifeline: int) -> None:
    """Standard input closes when the build dies, however it dies."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_build, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # So that input() fails and does not hang.
    with TemporaryDirectory(prefix="cupola-") as folder:
        Worker(Connection(int(sys.argv[1])), Path(folder)).serve()
