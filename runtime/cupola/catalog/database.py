"""Connects to the catalog's database, and creates or migrates it on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Engine,
    Float,
    NullPool,
    create_engine,
    inspect,
    literal_column,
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
from cupola.data.storage import STORAGE_VARIABLE, exists, join

URL_VARIABLE = "CUPOLA_CATALOG_URL"
LEFT, ARRIVING = "left", "arriving"
"""These are the states, during or after `cupola move`, in which a catalog is not used."""

_SECONDS_TO_WAIT_FOR_A_WRITER = 600
_REMEDY_FOR_A_FULL_DISK = "The disk is full. Free some, as with `cupola gc`, and try again."


def marker_location(prefix: str) -> str:
    """Return the location of the marker that names a storage prefix's catalog."""
    return join(prefix, "catalog.json")


def owned_by_another(prefix: str) -> CupolaError:
    """Return the error for a storage prefix whose marker names another catalog."""
    return CupolaError(
        f"{prefix} belongs to another catalog. Set {URL_VARIABLE} to that catalog, or choose "
        "another prefix."
    )


class Database:
    """Keeps the catalog in SQLite, in the workspace's folder.

    `storage` is where the caller expects the files, or "" for that folder. Each transaction is
    refused unless the catalog agrees. With None, which is for moving it, nothing is checked.
    """

    now: ColumnElement[float] = literal_column("((julianday('now') - 2440587.5) * 86400)", Float)
    """Reads the database's clock, in seconds since 1970."""

    _BEGIN_READING: tuple[str, ...] = ("BEGIN",)
    # EXTRA syncs the journal's removal, without which a power cut could undo a commit.
    _BEGIN_WRITING: tuple[str, ...] = ("PRAGMA synchronous = EXTRA", "BEGIN IMMEDIATE")
    _REMEDY = "Check its disk's free space and its permissions, or restore it from a backup."
    _REMEDY_FOR_OTHER_TABLES = "Move that file away, or set CUPOLA_WORKSPACE to another folder."

    def __init__(self, folder: Path, storage: str | None = "") -> None:
        self.folder, self.storage = folder, storage
        self._file = folder / "catalog.db"
        self._server_mark = folder / "catalog.id"

    def __str__(self) -> str:
        return str(self._file)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Yield a connection with one consistent view. It never creates a missing workspace."""
        if self.exists():
            with self._transaction(self._engine, self._BEGIN_READING) as connection:
                self._check_identity(connection)
                yield connection
        else:
            with create_engine("sqlite://", poolclass=NullPool).connect() as connection:
                tables.metadata.create_all(connection)
                yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Yield a connection that holds the write lock, so that what it reads stays true."""
        with self._transaction(self._engine, self._BEGIN_WRITING) as connection:
            self._check_identity(connection)
            yield connection

    def allow_idling(self, connection: Connection) -> None:
        """Let this transaction hold the write lock for as long as it needs."""

    def bind(self) -> None:
        """Record the storage, which from then on is the only one that the catalog opens with."""
        with self.writing() as connection:
            self._record_storage(connection)

    def instance(self, connection: Connection) -> str:
        """Return what tells this catalog from a copy of it. Renaming its folder keeps it."""
        return f"sqlite/{self._file.stat().st_ino}"

    def exists(self) -> bool:
        """Tell whether the workspace has a catalog yet."""
        return self.is_folder_marked()

    def has_file(self) -> bool:
        """Tell whether the workspace's folder holds a SQLite catalog, in use or not."""
        return self._file.exists()

    def marked_id(self) -> str | None:
        """Return the id of the catalog on a server that the folder goes with, if there is one."""
        return self._server_mark.read_text() if self._server_mark.exists() else None

    def is_folder_marked(self) -> bool:
        """Tell whether the workspace's folder shows which catalog it goes with."""
        return self._file.exists() or self._server_mark.exists()

    def _record_storage(self, connection: Connection) -> None:
        unbound = tables.identity.update().filter_by(storage=None)
        connection.execute(unbound.values(storage=self.storage))

    def _check_identity(self, connection: Connection) -> None:
        if self.storage is None:
            return
        storage, move = connection.exec_driver_sql("SELECT storage, move FROM identity").one()
        if move and move.startswith(LEFT):
            raise CupolaError(
                f"The catalog {self} was moved. Set {URL_VARIABLE} to the new one or, if "
                "`cupola move` did not finish, run that again."
            )
        if move:
            raise CupolaError(f"The move to {self} has not finished. Run `cupola move` again.")
        if storage not in (None, self.storage):
            remedy = f"Set {STORAGE_VARIABLE} to that" if storage else f"Unset {STORAGE_VARIABLE}"
            raise CupolaError(
                f"The catalog {self} keeps its files in {storage or 'the workspace folder'}, not "
                f"in {self.storage or self.folder}. {remedy}, or move them with `cupola move`."
            )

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
        if self._server_mark.exists() and self.storage is not None:
            raise CupolaError(
                f"The catalog of {self.folder} is on a server. Set {URL_VARIABLE} to it."
            )
        # A catalog that was made here by mistake would stand in the way of the team's.
        if self.storage and not self.has_file():
            is_claimed = exists(marker_location(self.storage))
            if is_claimed and not self.has_file():  # Another process may have just made both.
                raise owned_by_another(self.storage)
        self.folder.mkdir(parents=True, exist_ok=True)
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
            is_full = getattr(error.orig, "sqlite_errorname", None) == "SQLITE_FULL"
            remedy = _REMEDY_FOR_A_FULL_DISK if is_full else self._REMEDY
            raise CupolaError(f"Cannot use the catalog {self}: {cause}. {remedy}") from None


class ServerDatabase(Database):
    """Keeps a team's catalog in PostgreSQL. Writers take turns, as they do in SQLite."""

    now = literal_column("extract(epoch FROM clock_timestamp())::float8", Float)

    _BEGIN_READING = ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",)
    _BEGIN_WRITING = (
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
        # A writer that is paused or cut off while it has the lock must not stop all the others.
        "SELECT set_config('idle_in_transaction_session_timeout', '60s', true), "
        "pg_advisory_xact_lock(hashtext('cupola ' || current_schema()))",
    )
    _REMEDY = f"Check the server and {URL_VARIABLE}."
    _REMEDY_FOR_OTHER_TABLES = (
        f"Set {URL_VARIABLE} to a database of its own, or create a schema and end the URL with "
        "?options=-csearch_path%3DSCHEMA."
    )

    def __init__(self, folder: Path, url: str, storage: str | None = "") -> None:
        super().__init__(folder, storage)
        self._url = url

    def __str__(self) -> str:
        return redact(self._url)

    def exists(self) -> bool:
        """Return True, since the server's database is made by its administrator."""
        return True

    def allow_idling(self, connection: Connection) -> None:
        """Let this transaction hold the write lock for as long as it needs."""
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")

    def _connect(self) -> Engine:
        # A folder that has both was moved to a server, and keeps its old catalog.
        if self._file.exists() and not self._server_mark.exists() and self.storage is not None:
            raise CupolaError(
                f"{self.folder} has a catalog of its own. Unset {URL_VARIABLE}, move that catalog "
                "with `cupola move`, or set CUPOLA_WORKSPACE to another folder."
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

    def mark_folder(self, catalog_id: str) -> None:
        """Note in the workspace's folder that its catalog is this one, on a server."""
        write_durably(self._server_mark, catalog_id)
        sync(self.folder)

    def bind(self) -> None:
        """Record the storage, and mark the folder, which then cannot start a catalog of its own."""
        with self.writing() as connection:
            identity = connection.execute(select(tables.identity)).one()
            if identity.storage is None and not self.storage:
                # A new id, since a process that was killed here may have marked another folder.
                self.mark_folder(new := uuid4().hex)
                connection.execute(tables.identity.update().values(id=new))
            elif self.storage and not self._server_mark.exists():
                self.mark_folder(identity.id)
            self._record_storage(connection)
        self._check_folder(self._engine)

    def instance(self, connection: Connection) -> str:
        """Return the database's name and a table's internal number, one of which a copy changes."""
        query = "SELECT current_database() || '/' || 'identity'::regclass::oid"
        return f"postgresql/{connection.exec_driver_sql(query).scalar_one()}"

    def _check_folder(self, engine: Engine) -> None:
        """Refuse a folder that does not go with this catalog.

        One catalog over two folders would name files that half of its users lack.
        """
        if self.storage != "":
            return
        has_files = any(self.folder.glob("data/*"))  # Files come only after binding.
        with self._transaction(engine, self._BEGIN_READING) as connection:
            self._check_identity(connection)
            identity = connection.scalar(select(tables.identity).filter_by(storage=""))
        if (identity or has_files) and not (identity and identity == self.marked_id()):
            raise CupolaError(
                f"The catalog {self} does not go with {self.folder}. Set CUPOLA_WORKSPACE "
                f"to the folder that holds its files, or correct {URL_VARIABLE}."
            )


def _migrate(connection: Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "cupola.catalog:migrations")
    command.upgrade(settings, "head")
