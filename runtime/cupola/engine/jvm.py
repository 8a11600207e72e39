"""Starts and stops the JVM of a Spark session, as quickly as is safe."""

import os
import shlex
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import TimeoutExpired

from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession

from cupola.core.conf import is_one_jvm, megabytes
from cupola.engine.spark_settings import with_defaults
from cupola.spark.cds_archive import ClassArchive, user_conf_files
from cupola.spark.gateway import jvm_process, launch_jvm, stop_context
from cupola.spark.submit_settings import submitting_with

_JAVA_OPTIONS = "spark.driver.defaultJavaOptions"
_OPTIONS_IN = (
    "JAVA_TOOL_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "_JAVA_OPTIONS",
    "SPARK_SUBMIT_OPTS",
    "PYSPARK_SUBMIT_ARGS",
)
# The optimising compiler would spend a core on start-up code. Hot loops reach these counts at once.
_QUICK_START = (
    "-XX:MetaspaceSize=256m",
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=20000",
    "-XX:Tier4CompileThreshold=200000",
    "-XX:Tier4BackEdgeThreshold=200000",
)
# With no other setting, all that Spark would tidy up on stopping is in the scratch folder.
_LEAVE_NOTHING = {"spark.master", "spark.driver.memory", "spark.task.cpus"}
# As when a container stops. Java handles some signals, and then exits as a shell would.
_INTERRUPTED = {-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM, 128 + signal.SIGHUP}


def start_session(settings: Mapping[str, str], scratch: Path) -> SparkSession:
    """Launch a JVM with these settings over Cupola's defaults, and return its session."""
    jvm = Jvm(settings, scratch)
    jvm.launch()
    return jvm.session()


class Jvm:
    """Manages the one Spark JVM that this process can have."""

    def __init__(self, settings: Mapping[str, str], scratch: Path) -> None:
        self._given, self._scratch = settings, scratch
        self._settings = with_defaults({"spark.sql.warehouse.dir": f"{scratch}/tables", **settings})
        self.is_local = is_one_jvm(settings["spark.master"])
        self.has_own_warehouse = "spark.sql.warehouse.dir" not in settings
        self.heap = self._settings.get("spark.driver.memory", "1g")
        self._archive: ClassArchive | None = None

    @property
    def pid(self) -> int:
        """Return the process id of the launched JVM."""
        process = jvm_process()
        assert process
        return process.pid

    @property
    def missing_archive(self) -> ClassArchive | None:
        """Return the class archive that would speed up such a JVM's start, if it is not there."""
        return self._archive if self._archive and self._archive.is_missing else None

    def launch(self) -> None:
        """Start the JVM. This mostly waits for Java, so another thread can import meanwhile."""
        options = self._choose_options()
        self._launch_with([*options, *(self._archive.reading_options() if self._archive else [])])

    def launch_recording(self) -> bool:
        """Start a JVM that writes the class archive as it stops, and tell whether one started."""
        options = self._choose_options()
        if not self._archive or not (recording := self._archive.recording_options()):
            return False
        try:
            self._launch_with([*options, *recording])
        except Exception:  # Some builds of Java will not start if asked to record.
            self._launch_with(options)  # If this fails too, the cause is another.
            self._archive.keep(is_whole=False)
            return False
        return True

    def exit_status(self, patience: float = 0) -> int | None:
        """Return the JVM's exit status, or None if it is still running after `patience` seconds.

        Python may see its sockets close a moment before it ends.
        """
        process = jvm_process()
        with suppress(TimeoutExpired):
            return process.wait(patience) if process else None
        return None

    def session(self) -> SparkSession:
        """Return the JVM's Spark session, creating it if need be."""
        return SparkSession.builder.config(map=dict(self._settings)).getOrCreate()

    def stop(self) -> None:
        """Stop the JVM, by killing it where a clean stop would have nothing to tidy up."""
        if not (process := jvm_process()) or self.exit_status() is not None:
            return
        is_plain = self._archive and self._given.keys() <= _LEAVE_NOTHING
        if is_plain and "SPARK_LOCAL_DIRS" not in os.environ:
            process.kill()
            process.wait()
            return
        stop_context()
        if process.stdin:  # The JVM ends when this closes.
            process.stdin.close()
        status = process.wait()
        if self._archive and self._archive.is_recording and status not in _INTERRUPTED:
            self._archive.keep(is_whole=status == 0)

    def _choose_options(self) -> list[str]:
        if not self.is_local or _JAVA_OPTIONS in self._settings:
            return []
        os.environ.setdefault("SPARK_HOME", _find_spark_home())  # Else a script asks Python.
        os.environ.setdefault("SPARK_LAUNCHER_OPTS", "-XX:TieredStopAtLevel=1")
        options = [f"-Djava.io.tmpdir={self._scratch}"]
        if not any(key.startswith("spark.driver.extra") for key in self._settings):
            self._archive = ClassArchive.for_installation(megabytes(self.heap) or 0)
        # Java refuses to start with two collectors, so the user's own choice stands alone.
        chosen = [*self._settings.values(), *(os.environ.get(name, "") for name in _OPTIONS_IN)]
        if not user_conf_files() and not any("GC" in text for text in chosen):
            options.append("-XX:+UseParallelGC")
        return [*options, *_QUICK_START]

    def _launch_with(self, options: list[str]) -> None:
        added = {_JAVA_OPTIONS: shlex.join(options)} if options else {}
        with submitting_with(self._settings | added, self._scratch):
            launch_jvm()
