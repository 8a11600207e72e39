"""Connections to the catalog's database, created and migrated on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, inspect, text
from sqlalchemy.exc import DatabaseError

from cupola.catalog import tables
from cupola.core.errors import CupolaError, check_format

_SECONDS_TO_WAIT_FOR_A_WRITER = 60


class Database:
    def __init__(self, file: Path) -> None:
        self._file = file

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent view. Looking at a workspace that does not exist does not create it."""
        if self._file.exists():
            with _transaction(self._engine, "BEGIN") as connection:
                yield connection
        else:
            with create_engine("sqlite://", poolclass=NullPool).connect() as connection:
                tables.metadata.create_all(connection)
                yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Holds the write lock from the start, so that what is read stays true until the commit."""
        with _transaction(self._engine, "BEGIN IMMEDIATE") as connection:
            yield connection

    @cached_property
    def _engine(self) -> Engine:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        engine = create_engine(
            URL.create("sqlite", database=str(self._file)),
            # With no isolation level, the driver leaves BEGIN to us.
            connect_args={"timeout": _SECONDS_TO_WAIT_FOR_A_WRITER, "isolation_level": None},
            poolclass=NullPool,
        )
        try:
            with _transaction(engine, "BEGIN") as connection:
                revision = _revision(connection)
        except DatabaseError as error:
            raise CupolaError(
                f"Cannot open the catalog {self._file}: {error.orig}. "
                "Check its permissions, or restore it from a backup."
            ) from error
        check_format(f"The catalog {self._file}", revision, tables.REVISION)
        if revision < tables.REVISION:
            with _transaction(engine, "BEGIN IMMEDIATE") as connection:
                _migrate(connection)
        return engine


@contextmanager
def _transaction(engine: Engine, begin: str) -> Iterator[Connection]:
    with engine.begin() as connection:
        connection.exec_driver_sql(begin)
        yield connection


def _revision(connection: Connection) -> int:
    if not inspect(connection).has_table("alembic_version"):
        return 0
    return int(connection.scalar(text("SELECT version_num FROM alembic_version")) or 0)


def _migrate(connection: Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "cupola.catalog:migrations")
    command.upgrade(settings, "head")
