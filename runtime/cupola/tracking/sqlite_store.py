"""Lets a SQLite MLflow store survive a kill during its creation, and a move."""

import re
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote, unquote

from filelock import FileLock

from cupola.core.atomic import atomic_write

_LOCATIONS = {
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
    "experiments": ["artifact_location"],
}


def sqlite_uri(file: Path) -> str:
    """Return a database file's URI.

    SQLAlchemy 2.0 takes the path literally up to a `?`, so a path with one is escaped for SQLite
    to decode. The driver is then named, or MLflow would make folders of the escaped path.
    """
    if "?" in str(file):
        return f"sqlite+pysqlite:///file:{quote(str(file))}?uri=true"
    return f"sqlite:///{file}"


def sqlite_file(uri: str) -> Path | None:
    """Return the file that a SQLite URI names, or None for any other URI."""
    if escaped := re.fullmatch(r"sqlite\+pysqlite:///file:([^?]+)\?uri=true", uri):
        return Path(unquote(escaped[1]))
    name = uri.partition("sqlite:///")[2].partition("?")[0]
    return Path(name) if name and name != ":memory:" else None


def aliased_versions(file: Path, alias: str) -> set[str]:
    """Return `models:/NAME/NUMBER` for each holder of an alias. Importing MLflow takes seconds."""
    query = (  # MLflow 3.0 can leave the alias of a deleted version behind.
        "SELECT name, version FROM registered_model_aliases JOIN model_versions "
        "USING (name, version) WHERE alias = ? AND current_stage != 'Deleted_Internal'"
    )
    with (
        suppress(sqlite3.Error),  # Then there are none, and MLflow will say what is wrong.
        closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=rw", 60, uri=True)) as database,
    ):
        return {f"models:/{name}/{number}" for name, number in database.execute(query, [alias])}
    return set()


def create_whole(file: Path, create: Callable[[str], object]) -> None:
    """Create the database atomically, by calling `create` with a draft's URI, unless it exists.

    MLflow's migrations are not a transaction: a kill or a second process would leave it broken.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):
        if not file.exists() or not file.stat().st_size:
            with atomic_write(file) as draft:
                create(sqlite_uri(draft))


def follow_move(file: Path, artifacts: Path) -> None:
    """Rewrite the store's artifact paths to point at `artifacts`.

    MLflow stores absolute paths, and has no call that changes them.
    """
    if not file.exists():
        return
    here, ending = artifacts.as_uri(), "/".join(artifacts.parts[-2:])
    moved = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location GLOB ?"
    with closing(sqlite3.connect(file, timeout=60)) as database, database:
        for old in {row[0] for row in database.execute(moved, [f"file://*/{ending}"])} - {here}:
            for table, columns in _LOCATIONS.items():
                for column in columns:
                    database.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE instr({column} || '/', :old || '/') = 1",
                        {"old": old, "new": here},
                    )
