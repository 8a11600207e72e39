"""Connects to the catalog's database, and creates or migrates it on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    NullPool,
    create_engine,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError

from cupola.catalog import tables
from cupola.core.atomic import sync, write_durably
from cupola.core.errors import CupolaError, check_format
from cupola.core.redaction import first_line, redact
from cupola.core.strict_json import strict_json

URL_VARIABLE = "CUPOLA_CATALOG_URL"
_SECONDS_TO_WAIT_FOR_A_WRITER = 600


class Database:
    """Keeps the catalog in SQLite, in the workspace's folder."""

    _BEGIN_READING: tuple[str, ...] = ("BEGIN",)
    # EXTRA syncs the journal's removal, without which a power cut could undo a commit.
    _BEGIN_WRITING: tuple[str, ...] = ("PRAGMA synchronous = EXTRA", "BEGIN IMMEDIATE")
    _REMEDY = "Check its disk's free space and its permissions, or restore it from a backup."
    _REMEDY_FOR_OTHER_TABLES = "Move that file away, or set CUPOLA_WORKSPACE to another folder."

    def __init__(self, folder: Path) -> None:
        self._file = folder / "catalog.db"
        self._server_mark = folder / "catalog.id"

    def __str__(self) -> str:
        return str(self._file)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Yield a connection with one consistent view. It never creates a missing workspace."""
        if self._exists():
            with self._transaction(self._engine, self._BEGIN_READING) as connection:
                yield connection
        else:
            with create_engine("sqlite://", poolclass=NullPool).connect() as connection:
                tables.metadata.create_all(connection)
                yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Yield a connection that holds the write lock, so that what it reads stays true."""
        with self._transaction(self._engine, self._BEGIN_WRITING) as connection:
            yield connection

    def bind_storage(self) -> None:
        """Bind the catalog to its workspace's folder, before any file is written there.

        A catalog inside the folder needs no binding.
        """

    def _exists(self) -> bool:
        return self._file.exists() or self._server_mark.exists()

    @cached_property
    def _engine(self) -> Engine:
        engine = self._connect()
        with self._transaction(engine, self._BEGIN_READING) as connection:
            revision = self._revision(connection)
        check_format(f"The catalog {self}", revision, tables.REVISION)
        if revision < tables.REVISION:
            with self._transaction(engine, self._BEGIN_WRITING) as connection:
                _migrate(connection)
        self._check_folder(engine)
        return engine

    def _revision(self, connection: Connection) -> int:
        has_table = inspect(connection).has_table
        if not has_table("alembic_version"):
            return 0
        revision = connection.scalar(text("SELECT version_num FROM alembic_version")) or ""
        if not (revision.isdecimal() and has_table(tables.aliases.name)):
            raise CupolaError(
                f"Cannot use the catalog {self}: it holds the tables of another program that uses "
                f"Alembic, such as MLflow. {self._REMEDY_FOR_OTHER_TABLES}"
            )
        return int(revision)

    def _connect(self) -> Engine:
        if self._server_mark.exists():
            raise CupolaError(
                f"The catalog of {self._file.parent} is on a server. Set {URL_VARIABLE} to it."
            )
        self._file.parent.mkdir(parents=True, exist_ok=True)
        return create_engine(
            URL.create("sqlite", database=str(self._file)),
            # With no isolation level, the driver leaves BEGIN to us.
            connect_args={"timeout": _SECONDS_TO_WAIT_FOR_A_WRITER, "isolation_level": None},
            poolclass=NullPool,
        )

    def _check_folder(self, engine: Engine) -> None:
        """Refuse a folder that belongs to another catalog, which cannot happen with SQLite."""

    @contextmanager
    def _transaction(self, engine: Engine, begin: tuple[str, ...]) -> Iterator[Connection]:
        try:
            with engine.begin() as connection:
                for statement in begin:
                    connection.exec_driver_sql(statement)
                yield connection
        except DBAPIError as error:
            cause = first_line(error.orig or error)
            raise CupolaError(f"Cannot use the catalog {self}: {cause}. {self._REMEDY}") from None


class ServerDatabase(Database):
    """Keeps a team's catalog in PostgreSQL. Writers take turns, as they do in SQLite."""

    _BEGIN_READING = ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",)
    _BEGIN_WRITING = (
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
        "SELECT pg_advisory_xact_lock(hashtext('cupola ' || current_schema()))",
    )
    _REMEDY = f"Check the server and {URL_VARIABLE}."
    _REMEDY_FOR_OTHER_TABLES = (
        f"Set {URL_VARIABLE} to a database of its own, or create a schema and end the URL with "
        "?options=-csearch_path%3DSCHEMA."
    )

    def __init__(self, folder: Path, url: str) -> None:
        super().__init__(folder)
        self._url = url
        self._is_bound = False

    def __str__(self) -> str:
        return redact(self._url)

    def _exists(self) -> bool:
        return True

    def _connect(self) -> Engine:
        if self._file.exists():
            raise CupolaError(
                f"{self._file.parent} has a catalog of its own. Unset {URL_VARIABLE}, or set "
                "CUPOLA_WORKSPACE to the folder that goes with that catalog."
            )
        try:
            url = make_url(self._url)
            if not url.drivername.startswith("postgres") or "@" in f"{url.host}{url.database}":
                raise ArgumentError
        except (ArgumentError, ValueError):
            raise CupolaError(
                f"Write {URL_VARIABLE} as postgresql://USER:PASSWORD@HOST/DATABASE, with any @ "
                "or / in the password as %40 or %2F."
            ) from None
        try:
            return create_engine(
                url.set(
                    drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query}
                ),
                pool_pre_ping=True,
                json_serializer=strict_json,
            )
        except ImportError:
            raise CupolaError(
                "PostgreSQL needs its driver: pip install 'psycopg[binary]'"
            ) from None

    def bind_storage(self) -> None:
        """Write one new identity to both the database and the folder, unless they have one."""
        if not self._is_bound:
            with self.writing() as connection:
                if connection.scalar(select(tables.identity.c.storage)) is None:
                    identity = uuid4().hex
                    write_durably(self._server_mark, identity)
                    sync(self._server_mark.parent)
                    connection.execute(tables.identity.update().values(id=identity, storage=""))
            self._check_folder(self._engine)

    def _check_folder(self, engine: Engine) -> None:
        """Refuse a folder that does not go with this catalog.

        One catalog over two folders would name files that half of its users lack.
        """
        has_files = any(self._file.parent.glob("data/*"))  # Files come only after binding.
        with self._transaction(engine, self._BEGIN_READING) as connection:
            identity = connection.scalar(select(tables.identity).filter_by(storage=""))
        mark = self._server_mark.read_text() if self._server_mark.exists() else None
        if (identity or has_files) and not (identity and identity == mark):
            raise CupolaError(
                f"The catalog {self} does not go with {self._file.parent}. Set CUPOLA_WORKSPACE "
                f"to the folder that holds its files, or correct {URL_VARIABLE}."
            )
        self._is_bound = bool(identity)


def _migrate(connection: Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "cupola.catalog:migrations")
    command.upgrade(settings, "head")
