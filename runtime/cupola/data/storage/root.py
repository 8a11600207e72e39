"""Says where one workspace keeps its versions' files."""

from dataclasses import dataclass
from pathlib import Path

from cupola.data.storage.locations import is_remote, join

STORAGE_VARIABLE = "CUPOLA_STORAGE"


@dataclass(frozen=True)
class Storage:
    """Locates a workspace's stored files. It holds no client or credential, and can be pickled."""

    root: str
    """The location that holds one folder for each version."""
    workspace: Path
    """The local workspace folder, which holds the cache and what waits to be uploaded."""

    @property
    def is_remote(self) -> bool:
        """Tell whether the files are in an object store."""
        return is_remote(self.root)

    @property
    def cache(self) -> Path:
        """Return the folder of the local copies of objects."""
        return self.workspace / "cache"

    def location(self, *names: str) -> str:
        """Return the location of a version's folder, or of a file in it."""
        return join(self.root, *names)

    def staging_path(self, folder: str) -> Path:
        """Return the local folder in which a new version's files are written."""
        return self.workspace / "staging" / folder if self.is_remote else Path(self.root, folder)
