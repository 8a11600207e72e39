"""Names the files that tasks write, so that a failed attempt's files can be recognised."""

import re
from hashlib import sha256
from uuid import uuid4

from cupola.data import storage


def part_name(location: str, number: int, suffix: str = ".parquet", serial: int = 0) -> str:
    """Return a new name for a file of this folder. Names sort by `number`, then `serial`."""
    return f"part-{number:06}-{_mark(location)}{serial:06}{uuid4().hex[:14]}{suffix}"


def draft_name(location: str) -> str:
    """Return a new name for a folder of unfinished files inside this one."""
    return f"_draft-{_mark(location)}{uuid4().hex[:20]}"


def is_attempt(location: str, path: str) -> bool:
    """Tell whether a path in this folder is, or is under, a name that was made for the folder."""
    return bool(re.search(rf"(^|/)(part-\d+|_draft)-{_mark(location)}", path))


def _mark(location: str) -> str:
    return sha256(storage.name_of(location).encode()).hexdigest()[:12]
