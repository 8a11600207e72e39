"""Hands settings to `spark-submit` in private files, since every user can read a command line."""

import os
import re
import shlex
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cupola.core.redaction import redact
from cupola.spark.cds_archive import spark_conf_folder

_SUBMIT_ARGS = "PYSPARK_SUBMIT_ARGS"
# Spark moves these from its settings to Java's command line.
_JAVA_OPTIONS = ("spark.driver.defaultJavaOptions", "spark.driver.extraJavaOptions")


@contextmanager
def submitting_with(settings: Mapping[str, str], scratch: Path) -> Iterator[None]:
    """Give the settings to the JVM that PySpark launches within this block."""
    before = os.environ.get(_SUBMIT_ARGS)
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--properties-file", type=Path)
    chosen, arguments = parser.parse_known_args(shlex.split(before or "pyspark-shell"))
    # Spark reads one file of properties, so ours starts with the one that it would have read.
    defaults = chosen.properties_file or spark_conf_folder() / "spark-defaults.conf"
    inherited = defaults.read_bytes() if chosen.properties_file or defaults.is_file() else b""
    with TemporaryDirectory(dir=scratch) as folder:
        lines = ["", ""]
        for key, value in settings.items():
            if key in _JAVA_OPTIONS and redact(value) != value:
                value = _argument_file(Path(folder, key), value)
            lines.append(f"{_escaped(key)}={_escaped(value)}")
        properties = Path(folder, "spark.properties")
        properties.write_bytes(inherited + "\n".join(lines).encode())
        os.environ[_SUBMIT_ARGS] = shlex.join(["--properties-file", str(properties), *arguments])
        try:
            yield
        finally:
            del os.environ[_SUBMIT_ARGS]
            if before is not None:
                os.environ[_SUBMIT_ARGS] = before


def _argument_file(file: Path, options: str) -> str:
    """Write Java options to a file, and return the option that makes Java read it."""
    escaped = (re.sub(r'[\\"]', r"\\\g<0>", option) for option in shlex.split(options))
    file.write_text("".join(f'"{option}"\n' for option in escaped))
    return shlex.quote(f"@{file}")


def _escaped(text: str) -> str:
    """Escape what has a meaning in a Java properties file."""
    return re.sub(r"[\x00-\x20\\=:#!]", lambda match: f"\\u{ord(match[0]):04x}", text)
