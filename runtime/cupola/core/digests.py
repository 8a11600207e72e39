"""Makes the short digests of texts and files that fingerprints hold in place of values."""

import os
import stat
from datetime import UTC, datetime
from hashlib import file_digest, sha256
from pathlib import Path

MISSING = "missing"
FOLDER = "folder"

_MAX_BYTES_HASHED = 16 << 20


def text_digest(text: str) -> str:
    """Return the first 16 hexadecimal digits of a text's SHA-256."""
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def path_digest(path: str | Path, by_content: bool = True) -> str:
    """Digest what is at a path. A large file is known by its size and its time of change."""
    try:
        facts = os.stat(path)  # noqa: PTH116 - it is called for every file that a job opens
        if stat.S_ISDIR(facts.st_mode):
            return text_digest(f"{Path(path).readlink()}") if Path(path).is_symlink() else FOLDER
        if not stat.S_ISREG(facts.st_mode):
            return "special"  # Reading a pipe would take what the job is to read.
        if facts.st_size > _MAX_BYTES_HASHED or not by_content:
            return text_digest(f"{facts.st_size} {facts.st_mtime_ns}")
        with Path(path).open("rb") as stream:
            return file_digest(stream, "sha256").hexdigest()[:16]
    except (OSError, ValueError):
        return MISSING


def today_digest() -> str:
    """Digest today's date in UTC."""
    return text_digest(f"{datetime.now(UTC):%F}")
