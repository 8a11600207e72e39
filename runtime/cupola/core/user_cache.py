"""Locates the folder in which Cupola caches things for the present user."""

import os
from pathlib import Path


def user_cache(name: str) -> Path:
    """Return the folder of one of the user's caches, which may not exist yet."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "cupola", name)
    return folder.expanduser()
