"""Tells rows or files that were imported before from new ones that happen to be equal."""

from collections.abc import Iterator
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from cupola.core.errors import CupolaError
from cupola.fileio.user_paths import UserPath

_MIN_DISTINCT_ROWS = 20
_MIN_DISTINCT_ROWS_OF_RELATED_FILE = 2


def is_conclusive(repeated: NDArray[np.uint64], *, is_related: bool = False) -> bool:
    """Tell whether these row hashes are too many to have come again by chance.

    `is_related` says that something else, such as a name, links the two sources.
    """
    needed = _MIN_DISTINCT_ROWS_OF_RELATED_FILE if is_related else _MIN_DISTINCT_ROWS
    return len(np.unique(repeated)) >= needed


def identity_of(stat_key: str) -> str:
    """Return the size, inode and modification time, which a rename keeps."""
    return " ".join(stat_key.split()[:3])


def inode_of(stat_key: str) -> str:
    """Return the inode in a stat key."""
    return stat_key.split()[1]


def older_delta_digests(table: UserPath) -> Iterator[str]:
    """Yield the digest that an import with no locations recorded, for each version of the table.

    That is the hash of `ascii([name, None, [(log file, its hash), ...]])`, built up here.
    """
    digest, separator = sha256(f"[{table.name!a}, None, [".encode()), ""
    logs: list[UserPath] = [*(table / "_delta_log").glob("*.json")]
    for log in sorted(logs, key=str):
        named = (f"_delta_log/{log.name}", sha256(log.read_bytes()).hexdigest())
        digest.update(f"{separator}{named!a}".encode())
        closed, separator = digest.copy(), ", "
        closed.update(b"]]")
        yield closed.hexdigest()


def may_repeat(source: object, origin: str) -> CupolaError:
    """Return the error for rows that may be either repeats or new."""
    return CupolaError(
        f"Cannot append: {source} has rows that {origin}, and they may be repeats or new rows. "
        "If they are new, append it alone with --force. If they are repeats, take them out of "
        "it, or import without --append to replace the dataset."
    )
