"""What a SQLite MLflow store needs to survive a kill during its creation, and a move."""

import re
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from filelock import FileLock

from cupola.core.durable import sync

_LOCATIONS = {
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
    "experiments": ["artifact_location"],
}


def sqlite_uri(file: Path) -> str:
    """Only what SQLAlchemy would misread is escaped, so that the URI stays readable."""
    return "sqlite:///" + re.sub(r"\?|%(?=[0-9a-fA-F]{2})", lambda sign: quote(sign[0]), str(file))


def create_whole(file: Path, create: Callable[[str], object]) -> None:
    """MLflow's migrations are no transaction: a kill or a second process would leave it broken."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):
        if not file.exists() or not file.stat().st_size:
            with TemporaryDirectory(dir=file.parent, prefix=".cupola-") as folder:
                create(sqlite_uri(Path(folder, "draft.db")))
                sync(Path(folder, "draft.db"))
                Path(folder, "draft.db").replace(file)


def follow_move(file: Path, artifacts: Path) -> None:
    """MLflow stores absolute paths, and has no call that changes them."""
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
