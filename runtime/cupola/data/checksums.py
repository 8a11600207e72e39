"""Checksums the bytes that have no checksum of their own: Parquet footers, and other files."""

import os
import zlib
from hashlib import sha256
from typing import BinaryIO

from cupola.core.errors import CupolaError
from cupola.data import storage
from cupola.data.storage.locations import Location

_BLOCK = 1 << 20


def checksum_of(file: Location, is_table: bool) -> int:
    """Return the CRC-32 of a Parquet file's footer, or of the whole of any other file."""
    with storage.open_input(file) as stream:
        return stream_checksum(stream, is_table)


def stream_checksum(stream: BinaryIO, is_table: bool) -> int:
    """Return what `checksum_of` does, for a file that is open."""
    checksum = 0
    stream.seek(footer_start(stream) if is_table else 0)
    while block := stream.read(_BLOCK):
        checksum = zlib.crc32(block, checksum)
    return checksum


def content_digest(file: Location, is_table: bool) -> str:
    """Return a SHA-256 of a file's contents.

    Spark lists a column's encodings in any order, so Parquet's footer is left out.
    """
    digest = sha256()
    with storage.open_input(file) as stream:
        stop = footer_start(stream) if is_table else stream.seek(0, os.SEEK_END)
        stream.seek(0)
        for start in range(0, stop, _BLOCK):
            digest.update(stream.read(min(_BLOCK, stop - start)))
    return digest.hexdigest()


def is_intact(file: Location, is_table: bool, checksum: int | None) -> bool:
    """Tell whether a file can be read and matches its checksum.

    A file that was stored with no checksum is taken on trust.
    """
    try:
        return checksum is None or checksum_of(file, is_table) == checksum
    except PermissionError:
        raise
    except OSError:
        return False


def check_intact(file: Location, is_table: bool, checksum: int | None) -> None:
    """Raise `CupolaError` if a file is missing or does not match its checksum."""
    if not is_intact(file, is_table, checksum):
        raise damaged(file)


def damaged(file: Location) -> CupolaError:
    """Return the error for a stored file that is missing or does not match its checksum."""
    return CupolaError(f"{file} is missing, or fails its checksum. Restore or rebuild it.")


def footer_start(parquet: BinaryIO) -> int:
    """Return the offset at which a Parquet file's footer begins."""
    return parquet.seek(-8, os.SEEK_END) - int.from_bytes(parquet.read(4), "little")
