"""Keeps a class data sharing (AppCDS) archive, which about halves a local JVM's start."""

import os
import shutil
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pyspark.find_spark_home import _find_spark_home

from cupola.core.atomic import sync

_MAX_ARCHIVES = 3  # About 180 MB each.
_MAX_COMPRESSED_HEAP = 30 << 10


def spark_conf_folder() -> Path:
    """Return the folder from which Spark reads its configuration files."""
    return Path(os.environ.get("SPARK_CONF_DIR") or f"{_find_spark_home()}/conf")


def user_conf_files() -> list[Path]:
    """List the files that the user has put in Spark's configuration folder."""
    return [file for file in spark_conf_folder().glob("*") if file.suffix != ".template"]


def java_program() -> Path | None:
    """Return the file of the `java` command that Spark would run, if there is one."""
    java_home = os.environ.get("JAVA_HOME")
    java = shutil.which(f"{java_home}/bin/java" if java_home else "java")
    return Path(java).resolve() if java else None


def installation_files() -> list[Path]:
    """List the `java` command and Spark's jars, which change if either is installed anew."""
    jars = sorted(Path(_find_spark_home()).glob("jars/*.jar"))
    return [*filter(None, [java_program()]), *jars]


class ClassArchive:
    """Records and reuses the archive for one Java and Spark installation, in the user's cache."""

    def __init__(self, file: Path) -> None:
        self._file, self._draft = file, file.with_suffix(f".{os.getpid()}.draft")
        self.folder = file.parent
        self._lock = FileLock(self.folder / "lock", thread_local=False)

    @classmethod
    def for_installation(cls, heap_megabytes: int) -> Self | None:
        """Return this installation's archive, and point SPARK_CONF_DIR at an empty folder.

        Return None where the cache is turned off, or where the class path has a folder with files
        in it.
        """
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "cupola")
        folder = os.environ.get("CUPOLA_CACHE", str(default))
        if not folder or not java_program():
            return None
        empty = Path(os.path.expanduser(folder), "empty").resolve()  # noqa: PTH111 - with no home
        others = {"HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_DIST_CLASSPATH"} & os.environ.keys()
        if others or user_conf_files():
            return None
        try:
            empty.mkdir(parents=True, exist_ok=True)
        except OSError:
            return None
        os.environ["SPARK_CONF_DIR"] = str(empty)
        facts = [(str(file), file.stat().st_mtime_ns) for file in installation_files()]
        key = repr([facts, heap_megabytes > _MAX_COMPRESSED_HEAP])
        return cls(empty.with_name(f"{sha256(key.encode()).hexdigest()[:16]}.jsa"))

    @property
    def is_recording(self) -> bool:
        """Tell whether this process's JVM is the one that is recording the archive."""
        return self._lock.is_locked

    @property
    def is_missing(self) -> bool:
        """Tell whether nobody has recorded the archive, or found that Java cannot."""
        return not self._file.exists()

    def reading_options(self) -> list[str]:
        """Return the options that make Java use the archive, if there is one."""
        is_there = not self.is_missing and self._file.stat().st_size
        return [f"-XX:SharedArchiveFile={self._file}"] if is_there else []

    def recording_options(self) -> list[str]:
        """Return the options that make Java record the archive, unless another does or did."""
        with suppress(Timeout, OSError):
            self._lock.acquire(timeout=0)
            for abandoned in self.folder.glob("*.draft"):
                abandoned.unlink()
            if self.is_missing:
                return [f"-XX:ArchiveClassesAtExit={self._draft}"]
        self._lock.release()
        return []

    def keep(self, is_whole: bool) -> None:
        """Store the recording once its JVM has ended, and delete the oldest archives.

        If it is not whole, an empty file is stored, to say that this JVM cannot record.
        """
        with suppress(OSError):
            if is_whole and self._draft.exists():
                sync(self._draft)
                self._draft.replace(self._file)
            else:
                self._draft.unlink(missing_ok=True)
                self._file.touch()
            by_age = sorted(self.folder.glob("*.jsa"), key=lambda file: file.stat().st_mtime)
            for old in by_age[:-_MAX_ARCHIVES]:
                old.unlink()
        self._lock.release()
