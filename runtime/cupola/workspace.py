"""Defines the workspace: a catalog, its files, and a folder that by default holds both."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import Event, Lock
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from cupola.catalog.catalog import Catalog, check_present
from cupola.catalog.commit import commit
from cupola.catalog.database import URL_VARIABLE, Database, ServerDatabase
from cupola.catalog.details import GitRecord
from cupola.catalog.git import git_state
from cupola.catalog.leases import Lease, hold_lease
from cupola.catalog.model_loading import load_version
from cupola.catalog.ownership import bind_storage, storage_prefix, versions_root
from cupola.catalog.records import BRANCH, Change, JobRecord, Kind, Staged, Transaction, Version
from cupola.catalog.registered_names import with_registered_name
from cupola.catalog.removed_heads import REMOVED_PREFIX
from cupola.catalog.shrinkwrap import Shrinkwrap
from cupola.catalog.staging import StagingArea
from cupola.core.atomic import sync, write_durably
from cupola.core.errors import CupolaError
from cupola.data.dataset_view import DatasetView
from cupola.data.storage import STORAGE_VARIABLE, Storage

if TYPE_CHECKING:
    import pyarrow as pa

_GIT_LOCK = Lock()  # A build's jobs begin on several threads.
_VERSION_REFERENCE = re.compile(r"(.+)@(?:(\d+)|(champion))")


def workspace_folder(repository: Path) -> Path:
    """Return the folder of a repository's workspace."""
    return Path(os.environ.get("CUPOLA_WORKSPACE") or repository / ".cupola").expanduser().resolve()


class Workspace:
    """Reads any version of a dataset or model, with no Spark.

    Args:
        path: The workspace folder, which is `.cupola` in a repository.
        branch: The branch to read and write.
        fallbacks: What `branch` lacks is read from the first of these that has it.
        catalog_url: A PostgreSQL database that holds the catalog. The default is
            CUPOLA_CATALOG_URL; without either, the catalog is in the folder.
        storage: A URI such as `s3://bucket/prefix` that holds the data and models. The default is
            CUPOLA_STORAGE; without either, they are in the folder.

    Raises:
        CupolaError: The branch's name is empty, or the URL or the storage cannot be used.

    Example:
        >>> Workspace(".cupola").dataset("/shop/orders").pandas()
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        branch: str = BRANCH,
        fallbacks: Sequence[str] = (BRANCH,),
        catalog_url: str | None = None,
        storage: str | None = None,
    ) -> None:
        if not branch.strip():
            raise CupolaError("The branch's name is empty. Leave it out for master.")
        branches = tuple(dict.fromkeys([branch, *fallbacks]))
        if any(name.startswith(REMOVED_PREFIX) for name in branches):
            raise CupolaError(f"A branch's name cannot begin with {REMOVED_PREFIX!r}. Use another.")
        self.path = Path(path).expanduser().resolve()
        url = os.environ.get(URL_VARIABLE) if catalog_url is None else catalog_url
        given = os.environ.get(STORAGE_VARIABLE) if storage is None else storage
        self.storage_uri = prefix = storage_prefix(self.path, given)
        database = ServerDatabase(self.path, url, prefix) if url else Database(self.path, prefix)
        files = Storage(versions_root(self.path, prefix), self.path)
        self.catalog = Catalog(database, files, branches)
        self._is_bound = False
        self._repository: Path | None = None
        self._git_states: list[GitRecord | None] = []
        self.names = Shrinkwrap()

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"

    @classmethod
    def of_repository(cls, repository: Path, branches: Sequence[str] | None = None) -> Workspace:
        """Return the workspace that the command uses for a repository.

        `branches` is a branch, then its fallbacks; master comes last.

        Example:
            >>> Workspace.of_repository(Path("shop"), ["trial"]).dataset("/shop/orders").rows
        """
        branch, *fallbacks = [*(branches or ()), BRANCH]
        workspace = cls(workspace_folder(repository), branch, fallbacks)
        workspace.names = Shrinkwrap(repository)
        workspace._repository = repository.expanduser().resolve()
        return workspace

    def git_state(self) -> GitRecord | None:
        """Return the Git commit that a build's versions record, if there is one.

        Git is asked only once, so that a build of many jobs pays for one call.

        Example:
            >>> state = workspace.git_state()
        """
        with _GIT_LOCK:
            self._git_states = self._git_states or [self._ask_git()]
        return self._git_states[0]

    def _ask_git(self) -> GitRecord | None:
        return git_state(self._repository, self.path) if self._repository else None

    def dataset(self, alias: str, version: int | None = None) -> DatasetView:
        """Return a dataset, to be read with `.pandas()`, `.arrow()` or `.dataframe(spark)`.

        Args:
            alias: The dataset's path.
            version: A version's number. The default is the newest.

        Raises:
            NotFoundError: There is no such dataset or version.

        Example:
            >>> workspace.dataset("/shop/orders", 3).arrow()
        """
        return self.catalog.view(self.catalog.version(alias, version, "dataset")).verified()

    def model(self, alias: str, version: int | str | None = None) -> Any:
        """Load a published model, and return its adapter.

        Args:
            alias: The model's path.
            version: A version's number, or "champion". The default is the newest.

        Raises:
            NotFoundError: There is no such model, version or champion.

        Example:
            >>> workspace.model("/shop/model", "champion").predict(rows)
        """
        found = self.catalog.version(alias, version, "model")
        return load_version(found, self.catalog.folder(found))

    def find_version(self, reference: str, kind: Kind | None = None) -> Version:
        """Return the version that an alias, `ALIAS@N` or `MODEL@champion` names.

        Example:
            >>> workspace.find_version("/shop/orders@2").number
            2
        """
        numbered = _VERSION_REFERENCE.fullmatch(reference)
        alias, number = (
            (numbered[1], numbered[3] or int(numbered[2])) if numbered else (reference, None)
        )
        return self.catalog.version(self.names.path_of(alias), number, kind)

    def publish(
        self, alias: str, adapter: Any, promote: bool = False, registered_name: str | None = None
    ) -> Version:
        """Store a model from outside a build, register it in MLflow, and return its version.

        If MLflow cannot be updated, this warns, and the next build tries again.

        Args:
            alias: The model's path.
            adapter: A `ModelAdapter`, such as `train` returns.
            promote: Whether the new version becomes the champion.
            registered_name: Its name in MLflow's registry.

        Raises:
            CupolaError: It is not an adapter, or the alias or the name belongs to something else.

        Example:
            >>> workspace.publish("/shop/model", train(rows, "churned"), promote=True)
        """
        from cupola.mlflow_sync import try_to_sync_mlflow

        def write(area: StagingArea) -> Staged:
            staged = replace(area.write_model(adapter), promotes=promote)
            return with_registered_name(staged, registered_name)

        version = self.add_version(alias, "model", write)
        if problem := try_to_sync_mlflow(self):
            warnings.warn(problem, stacklevel=2)
        return version

    def lock(
        self,
        *names: str,
        on_wait: Callable[[set[str]], None] = lambda names: None,
        interrupted: Event | None = None,
    ) -> AbstractContextManager[Lease]:
        """Wait for these locks, and hold them in a lease, which ends if its holder dies.

        Example:
            >>> with workspace.lock("nightly export") as lease:
            ...     lease.check()
        """
        self.folder("")
        return hold_lease(self.catalog.database, names, on_wait, interrupted)

    def write_lock(self, alias: str) -> AbstractContextManager[Lease]:
        """Return the lock that queues writers outside a build, so that no append is lost.

        Example:
            >>> with workspace.write_lock("/shop/orders"):
            ...     latest = workspace.dataset("/shop/orders")
        """
        return self.lock(f"outside {self.catalog.branches[0]} {alias}")

    def write(
        self, alias: str, rows: pa.RecordBatchReader, transaction: Transaction = "SNAPSHOT"
    ) -> Version:
        """Commit rows from outside a build, and return the new version.

        Example:
            >>> workspace.write("/shop/limits", pa.table({"limit": [5]}).to_reader()).rows
            1
        """
        return self.add_version(alias, "dataset", lambda area: area.write_arrow(rows), transaction)

    def add_version(
        self,
        alias: str,
        kind: Kind,
        write: Callable[[StagingArea], Staged],
        transaction: Transaction = "SNAPSHOT",
        job: Callable[[], JobRecord] | None = None,
        after: Version | None = None,
    ) -> Version:
        """Commit what `write` stages as a new version, and return it.

        `after` is the version that it must follow, where the caller has looked already.

        Example:
            >>> source = Path("orders.csv")
            >>> workspace.add_version("/shop/raw", "dataset", lambda area: area.copy_in(source))
        """
        if not alias.strip():
            raise CupolaError("The alias is empty. Use a path such as /project/name.")
        if (reference := _VERSION_REFERENCE.fullmatch(alias)) and not self.catalog.current(alias):
            raise CupolaError(
                f"{alias} names a version, and versions never change. Write to {reference[1]}, "
                "which adds a new one, or choose another path."
            )
        with self.write_lock(alias) as lease:
            current, git = after or self.catalog.current(alias), self._ask_git()
            with self.staging(lease, 1, [current] if current else ()) as [area]:
                change = Change(alias, kind, current, replace(write(area), transaction=transaction))
                return commit(self.catalog, [change], job() if job else None, lease, git)[0]

    @contextmanager
    def staging(
        self, lease: Lease, count: int, reading: Collection[Version] = ()
    ) -> Iterator[list[StagingArea]]:
        """Yield new staging areas, and at the end remove those that no version names.

        Meanwhile the lease makes `gc` spare them, and the versions being read.

        Example:
            >>> with workspace.lock() as lease, workspace.staging(lease, 1) as [area]:
            ...     staged = area.write_arrow(pa.table({"n": [1]}).to_reader())
        """
        catalog, names = self.catalog, [uuid4().hex for _ in range(count)]
        if not self._is_bound:
            bind_storage(catalog.database)
            self._is_bound = True
        if not self.storage_uri:
            self.folder("data")
        areas = {name: StagingArea.in_storage(catalog.storage, name) for name in names}
        lease.protect(names, [version.id for version in reading])
        try:
            for version in reading:
                check_present(catalog.version_by_id(version.id))
            yield list(areas.values())
        except (CupolaError, OSError):
            lease.explain_failure()
            raise
        finally:
            # What cannot be removed now stays in the lease, for `gc`.
            with suppress(CupolaError):
                # The catalog is asked, since an interrupt or a lost reply may follow a commit.
                committed = catalog.committed_folders(names)
                for area in areas.values():
                    area.release()
                for name, area in areas.items():
                    if name not in committed:
                        area.discard()
                lease.settle(names)

    def folder(self, name: str) -> Path:
        """Return a folder inside the workspace. A new one is created, and hidden from Git.

        Example:
            >>> workspace.folder("logs").is_dir()
            True
        """
        if not self.path.exists():
            write_durably(self.path / ".gitignore", "*\n")
            sync(self.path.parent)
        if not (self.path / name).exists():
            (self.path / name).mkdir(exist_ok=True)
            sync(self.path)
        return self.path / name
