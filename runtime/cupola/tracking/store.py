"""Decides which MLflow store to use, without importing MLflow where it can."""

import os
import re
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

from cupola.core.redaction import redact
from cupola.tracking.sqlite_store import follow_move, sqlite_file, sqlite_uri

_OWN = "workspace"
# Catalogs hold digests of URIs without these parts, so this must not follow the rule for secrets.
_NOT_IN_KEY = re.compile(
    r"(?<=://)[^/\s]\S*@|(?<=[?&;])\w*(password|passwd|pwd|secret|token|key)\w*=[^&;\s]*", re.I
)


@dataclass(frozen=True)
class TrackingStore:
    """Locates an MLflow tracking store, its registry and its artifacts."""

    uri: str
    artifacts: Path | None
    """Where model files go; None where the store decides."""
    key: str
    """Names the store and its registry in the catalog, without its credentials."""
    registry_uri: str | None

    @classmethod
    def for_workspace(cls, workspace: Path, own_id: str = "") -> Self:
        """Return the store that the environment names, or else the workspace's SQLite store.

        `own_id` tells that store from those of other folders that share the catalog.
        """
        folder = workspace / "mlflow"
        own = sqlite_uri(folder / "mlflow.db")
        uri = os.environ.get("MLFLOW_TRACKING_URI") or own
        key = _OWN + own_id if uri == own else _digest(uri)
        registry = os.environ.get("MLFLOW_REGISTRY_URI")
        if not registry and uri.partition(":")[0] == "databricks":  # As MLflow 3 chooses.
            registry = uri.replace("databricks", "databricks-uc", 1)
        if registry and registry != uri:
            key += f"+{_digest(registry)}"
        # A database store would otherwise put them under the current folder.
        return cls(uri, folder / "artifacts" if is_database(uri) else None, key, registry)

    @classmethod
    def of_caller(cls) -> Self:
        """Return the store that MLflow was given, or else the workspace's or MLflow's default."""
        import mlflow

        if not mlflow.is_tracking_uri_set() and (workspace := os.environ.get("CUPOLA_WORKSPACE")):
            return cls.for_workspace(Path(workspace).expanduser().resolve())
        return cls(mlflow.get_tracking_uri(), None, "caller", mlflow.get_registry_uri())

    @property
    def file(self) -> Path | None:
        """Return the database file of a SQLite store, or None for any other."""
        return sqlite_file(self.uri)

    @property
    def registry(self) -> str:
        """Return the registry's URI, which by default is the tracking store's."""
        return self.registry_uri or self.uri

    @property
    def is_unity_catalog(self) -> bool:
        """Tell whether the registry is Unity Catalog."""
        return self.registry.partition(":")[0] in ("databricks-uc", "uc")

    def follow_move(self) -> None:
        """Update the artifact paths in the workspace's own store, if the workspace has moved."""
        if self.key.startswith(_OWN) and self.file and self.artifacts:
            follow_move(self.file, self.artifacts)

    def __str__(self) -> str:
        return redact(self.uri)


def is_database(uri: str) -> bool:
    """Tell whether MLflow opens this store itself, as opposed to asking a service."""
    return bool(re.match(r"(sqlite|postgresql|mysql|mssql)[+:]", uri))


def _digest(uri: str) -> str:
    return sha256(_NOT_IN_KEY.sub("", uri).encode()).hexdigest()
