"""Verifies a Parquet file's pages for the libraries that do not.

Polars ignores the pages' checksums. Arrow's scanner, which feeds DuckDB, drops rows in silence when
a page's header is damaged. No library gives access to pages without decoding them.
"""

import zlib
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from cupola.core.errors import CupolaError

# The numbers of PageHeader's fields in parquet.thrift, and of the type codes of Thrift's format.
_PAGE_TYPE, _COMPRESSED_SIZE, _CHECKSUM, _VALUE_COUNT = 1, 3, 4, 1
_HEADER_OF_PAGE_TYPE = {0: 5, 2: 7, 3: 8}
_DICTIONARY_PAGE = 2
_TRUE, _FALSE, _I32, _I64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12


def check_pages(file: str, footer: pq.FileMetaData, checksums: bool) -> None:
    """Check that the pages add up to what the footer says, and optionally their checksums."""
    if not has_sound_pages(Path(file), footer, checksums):
        raise CupolaError(f"A page of {file} is corrupt. Restore or rebuild it.")


def has_sound_pages(
    file: Path, footer: pq.FileMetaData | None = None, checksums: bool = True
) -> bool:
    """Tell whether a local file passes `check_pages`."""
    footer = footer or pq.read_metadata(file)
    groups = map(footer.row_group, range(footer.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    with file.open("rb") as stream, mmap(stream.fileno(), 0, access=ACCESS_READ) as data:
        try:
            return all(_is_sound(data, chunk, checksums) for chunk in chunks)
        except (LookupError, TypeError, ValueError, RecursionError):  # A header does not parse.
            return False


def _is_sound(data: mmap, chunk: pq.ColumnChunkMetaData, checksums: bool) -> bool:
    if not (values_left := chunk.num_values):
        return True
    position = chunk.dictionary_page_offset or chunk.data_page_offset
    end = position + chunk.total_compressed_size
    while position < end:
        header, start = _read_struct(data, position)
        position = start + header[_COMPRESSED_SIZE]
        if not start <= position <= end:
            return False
        details = header[_HEADER_OF_PAGE_TYPE[header[_PAGE_TYPE]]]
        if header[_PAGE_TYPE] != _DICTIONARY_PAGE:
            values_left -= details[_VALUE_COUNT]
        stored = header.get(_CHECKSUM) if checksums else None
        if stored is not None and zlib.crc32(data[start:position]) != stored & 0xFFFF_FFFF:
            return False
    return bool(values_left == 0)


def _read_struct(data: mmap, position: int) -> tuple[dict[int, Any], int]:
    """Read the integers and structs of a compact Thrift struct, and where it ends."""
    fields: dict[int, Any] = {}
    field = 0
    while tag := data[position]:
        field, kind, position = field + (tag >> 4), tag & 15, position + 1
        if kind == _STRUCT:
            fields[field], position = _read_struct(data, position)
        elif kind in (_I32, _I64, _BINARY):
            number = shift = 0
            while (byte := data[position]) & 128 and shift < 64:
                number, shift, position = number | (byte & 127) << shift, shift + 7, position + 1
            number, position = number | byte << shift, position + 1
            if kind == _BINARY:
                position += number
            else:
                fields[field] = (number >> 1) ^ -(number & 1)
        elif kind not in (_TRUE, _FALSE):
            raise ValueError(kind)
    return fields, position + 1
