"""Checksums the bytes that have no checksum of their own: Parquet footers, and other files."""

import os
import zlib
from pathlib import Path
from typing import BinaryIO

from cupola.core.errors import CupolaError

_BLOCK = 1 << 20


def checksum_of(file: str | Path, is_table: bool) -> int:
    """Return the CRC-32 of a Parquet file's footer, or of the whole of any other file."""
    checksum = 0
    with Path(file).open("rb") as stream:
        stream.seek(footer_start(stream) if is_table else 0)
        while block := stream.read(_BLOCK):
            checksum = zlib.crc32(block, checksum)
    return checksum


def is_intact(file: str, is_table: bool, checksum: int | None) -> bool:
    """Tell whether a file can be read and matches its checksum.

    A file that was stored with no checksum is taken on trust.
    """
    try:
        return checksum is None or checksum_of(file, is_table) == checksum
    except PermissionError:
        raise
    except OSError:
        return False


def check_intact(file: str, is_table: bool, checksum: int | None) -> None:
    """Raise `CupolaError` if a file is missing or does not match its checksum."""
    if not is_intact(file, is_table, checksum):
        raise CupolaError(f"{file} is missing, or fails its checksum. Restore or rebuild it.")


def footer_start(parquet: BinaryIO) -> int:
    """Return the offset at which a Parquet file's footer begins."""
    return parquet.seek(-8, os.SEEK_END) - int.from_bytes(parquet.read(4), "little")
