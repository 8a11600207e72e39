"""Limits a sheet's extent, since its reader holds every cell of it, filled or not."""

import re
from xml.etree.ElementTree import ParseError, fromstring
from zipfile import ZipFile, is_zipfile

from cupola.core.errors import CupolaError
from cupola.fileio.compression import naming_file_on_error, seekable
from cupola.fileio.user_paths import UserPath

_MAX_SPARSE_CELLS = 2_000_000
_MAX_CELLS_PER_VALUE = 100
_BLOCK = 1 << 22
_FILLED_CELL = re.compile(rb"""[<:]c\s[^>]*?\br=["']([A-Z]{1,3})(\d{1,10})["'][^>/]*>""")


def check_extent(file: UserPath, sheet: str) -> None:
    """Refuse a sheet in which a stray cell lies far from the rest.

    The cells are counted, since the extent that a sheet states is often wrong or absent.
    """
    if not is_zipfile(contents := seekable(file)):  # An older format, which has few cells.
        return
    count, last_row, columns = 0, 1, {b"A"}
    with (
        naming_file_on_error(file, KeyError, ParseError),
        ZipFile(contents) as archive,
        archive.open(_member_of(archive, sheet)) as xml,
    ):
        rest = b""
        while block := xml.read(_BLOCK):
            tags, end, rest = (rest + block).rpartition(b">")
            if cells := _FILLED_CELL.findall(tags + end):
                letters, numbers = zip(*cells, strict=True)
                count, last_row = count + len(cells), max(last_row, *map(int, set(numbers)))
                columns.update(letters)
    last_column = max(columns, key=_column_number)
    extent = last_row * _column_number(last_column)
    if extent > max(_MAX_SPARSE_CELLS, _MAX_CELLS_PER_VALUE * count):
        raise CupolaError(
            f"Sheet {sheet!r} of {file} reaches to {last_column.decode()}{last_row}, and has only "
            f"{count:,} filled cells. Delete the stray cells, or choose another with --sheet."
        )


def _member_of(archive: ZipFile, sheet: str) -> str:
    sheets = fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    ids = {each.get("name"): v for each in sheets for k, v in each.items() if k.endswith("}id")}
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {link.get("Id"): link.get("Target", "") for link in links}[ids[sheet]]
    return target[1:] if target.startswith("/") else "xl/" + target.removeprefix("xl/")


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))
