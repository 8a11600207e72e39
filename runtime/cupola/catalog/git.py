"""Asks Git which commit a repository's files are at."""

import os
import subprocess
from pathlib import Path

from cupola.catalog.details import GitRecord

_TIMEOUT_SECONDS = 10
# A Git hook sets these for its own repository, which need not be this one.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_ALL_BUT_BYTECODE = (":/", ":(top,exclude,glob)**/__pycache__/**")


def git_state(folder: Path) -> GitRecord | None:
    """Return a folder's commit, or None if no commit holds the folder or Git cannot say."""
    if not any((each / ".git").exists() for each in (folder, *folder.parents)):
        return None
    try:
        # The folder may be one that the Git repository around it ignores.
        if not _git(folder, "ls-tree", "--name-only", "HEAD"):
            return None
        options = ("--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=normal")
        lines = _git(folder, "status", *options, "--", *_ALL_BUT_BYTECODE)
    except (OSError, subprocess.SubprocessError):
        return None
    commit = next((line.split()[2] for line in lines if line.startswith("# branch.oid ")), None)
    has_changes = any(not line.startswith("#") for line in lines)
    return GitRecord(commit=commit, has_changes=has_changes) if commit else None


def _git(folder: Path, *arguments: str) -> list[str]:
    done = subprocess.run(
        ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_TIMEOUT_SECONDS,
        check=True,
    )
    return done.stdout.decode(errors="replace").splitlines()
