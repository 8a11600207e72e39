"""Asks Git which commit a repository's files are at."""

import os
import subprocess
from pathlib import Path

from cupola.catalog.details import GitRecord

_TIMEOUT_SECONDS = 10
# A Git hook sets these for its own repository, which need not be this one.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_STATUS = (
    *("git", "--no-optional-locks", "-c", "core.fsmonitor=false", "status", "--porcelain=v2", "-z"),
    *("--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=normal"),
    "--ignored=matching",
)
_COMMIT_HEADER = "# branch.oid "


def git_state(folder: Path, workspace: Path) -> GitRecord | None:
    """Return a folder's commit, or None if no commit holds the folder or Git cannot say.

    Neither the workspace's folder nor Python's bytecode counts as a change.
    """
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    if not root:
        return None
    paths = [".", ":(exclude,glob)**/__pycache__/**"]
    if root in workspace.parents and not folder.is_relative_to(workspace):
        paths.append(f":(exclude,literal){workspace.relative_to(root)}")
    try:
        done = subprocess.run(
            [*_STATUS, "--", *paths],
            cwd=root,
            env={name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    entries = os.fsdecode(done.stdout).split("\0")[:-1]
    commits = [e.removeprefix(_COMMIT_HEADER) for e in entries if e.startswith(_COMMIT_HEADER)]
    untracked = (root / entry[2:] for entry in entries if entry[0] in "?!")
    if commits in ([], ["(initial)"]) or any(map(folder.is_relative_to, untracked)):
        return None
    return GitRecord(commit=commits[0], has_changes=any(entry[0] not in "#!" for entry in entries))
