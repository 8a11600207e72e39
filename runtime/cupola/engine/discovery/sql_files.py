"""Finds a repository's SQL files, and makes a transform of each."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from cupola.core.redaction import redact
from cupola.engine.discovery.source_files import files_under
from cupola.engine.sql.statement import NotUnderstood, SqlError, line_at
from cupola.engine.sql.statement_cache import cached_statement
from cupola.engine.sql.transform import SqlTransform

_FOLDER = "transforms-sql"
_NOT_SOURCES = (f"{_FOLDER}/build", f"{_FOLDER}/src/test")  # Gradle's copies, and tests.


def sql_files(root: Path, excluded: Sequence[str] = (), folder: Path | None = None) -> list[Path]:
    """List the SQL files in `transforms-sql`, or in another folder of the repository.

    Each of `excluded` is a glob for a file or a folder, relative to the repository.
    """
    patterns = [f"{pattern.rstrip('/')}/*" for pattern in (*excluded, *_NOT_SOURCES)]
    files = (f for f in files_under(folder or root / _FOLDER) if f.suffix.lower() == ".sql")
    return [f for f in files if not any(fnmatchcase(f"{_name(f, root)}/", p) for p in patterns)]


def sql_transforms(root: Path, excluded: Sequence[str]) -> Iterator[SqlTransform | SqlError]:
    """Yield the transform of each SQL file, or the error that says why it has none."""
    for file in sql_files(root, excluded):
        try:
            if transform := read_sql_transform(file, root):
                yield transform
        except SqlError as error:
            yield error


def is_sql_file_name(name: str) -> bool:
    """Tell the name of an SQL transform from that of a Python module."""
    return name.startswith(f"{_FOLDER}/")


def read_sql_transform(file: Path, root: Path) -> SqlTransform | None:
    """Return a file's transform, or None if it has only comments.

    Raises:
        SqlError: The file cannot be read, or is not understood.
    """
    name = _name(file, root)
    try:
        text = file.read_text(encoding="utf-8-sig")
        statement = cached_statement(file, text)
    except OSError as error:
        failure = SqlError(f"{name} cannot be read: {error.strerror}. Check its path.")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        failure = SqlError(f"{name}:{line}: The file is not UTF-8. Save it as UTF-8.")
    except NotUnderstood as error:
        failure = SqlError(f"{name}:{line_at(text, error.offset)}: {redact(str(error))}")
        failure.outputs = [error.output] if error.output else []
    else:
        return SqlTransform(statement, file, name) if statement else None
    failure.name = name
    raise failure


def _name(file: Path, root: Path) -> str:
    return os.path.relpath(file, root)
