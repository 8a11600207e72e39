"""Which MLflow store to use, known without importing MLflow."""

import os
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from cupola.core.redaction import redact
from cupola.tracking.sqlite_store import follow_move, sqlite_uri

_OWN = "workspace"


@dataclass(frozen=True)
class TrackingStore:
    uri: str
    artifacts: Path | None
    """Where model files go; None where the store decides."""
    key: str
    """Names the store in the catalog, without its credentials."""
    registry_uri: str | None

    @classmethod
    def for_workspace(cls, workspace: Path) -> Self:
        folder = workspace / "mlflow"
        own = sqlite_uri(folder / "mlflow.db")
        uri = os.environ.get("MLFLOW_TRACKING_URI") or own
        key = _OWN if uri == own else sha256(redact(uri).encode()).hexdigest()
        # A database store would otherwise put them under the current folder.
        is_server = uri.startswith(("http", "databricks"))
        return cls(
            uri,
            None if is_server else folder / "artifacts",
            key,
            os.environ.get("MLFLOW_REGISTRY_URI"),
        )

    @classmethod
    def of_caller(cls) -> Self:
        """The one that MLflow was given; failing that the workspace's, or MLflow's default."""
        import mlflow

        if not mlflow.is_tracking_uri_set() and (workspace := os.environ.get("CUPOLA_WORKSPACE")):
            return cls.for_workspace(Path(workspace).expanduser().resolve())
        return cls(mlflow.get_tracking_uri(), None, "caller", mlflow.get_registry_uri())

    @property
    def file(self) -> Path | None:
        """Of a SQLite store."""
        name = self.uri.partition("sqlite:///")[2].partition("?")[0]
        return Path(unquote(name)) if name and name != ":memory:" else None

    def follow_move(self) -> None:
        if self.key == _OWN and self.file and self.artifacts:
            follow_move(self.file, self.artifacts)

    def __str__(self) -> str:
        return redact(self.uri)
