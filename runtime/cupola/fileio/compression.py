"""Opens a file as bytes or text, whatever its compression."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import IO, Any

import pyarrow as pa

from cupola.core.errors import CupolaError, listed
from cupola.fileio.extensions import FORMATS, Format, is_compressed, suffix_of
from cupola.fileio.user_paths import UserPath

MAX_RECORD_SIZE = 1 << 26
"""The most characters in one line of text, one CSV value or one JSON row."""

_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def format_of(file: UserPath) -> Format | None:
    """Return the format that a file's name implies, or for a zip archive, its member's name."""
    if file.suffix.lower() != ".zip":
        return FORMATS.get(suffix_of(file))
    with naming_file_on_error(file), zipfile.ZipFile(file) as archive:
        return FORMATS.get(PurePath(_only_member(archive, file)).suffix.lower())


@contextmanager
def naming_file_on_error(file: object, *also: type[Exception]) -> Iterator[None]:
    """Turn a library's error in reading a file into a `CupolaError` that names the file."""
    try:
        yield
    except (*_DAMAGE, *also) as error:
        raise CupolaError(
            f"Cannot read {file}: {str(error).strip().rstrip('.')}. "
            "Check that it is whole, and is what its extension says."
        ) from error


def seekable(file: UserPath) -> Any:
    """Open a Parquet file, an Arrow file or a workbook, which is read from its end."""
    if not is_compressed(file):
        return file
    with _open_bytes(file) as stream:
        return _Unpacked(stream.read(), file)


class _Unpacked(io.BytesIO):
    """Holds a compressed file's contents, and prints as the file's name in messages."""

    def __init__(self, contents: bytes, file: UserPath) -> None:
        super().__init__(contents)
        self._file = file

    def __str__(self) -> str:
        return str(self._file)


@contextmanager
def open_text(file: UserPath, encoding: str | None) -> Iterator[IO[str]]:
    """Open a file as text, decompressing it if need be.

    Line ends are left as they are, since they may stand inside a quoted value.
    """
    with naming_file_on_error(file):
        codec = _codec(file, encoding)
        try:
            with io.TextIOWrapper(_open_bytes(file), codec, newline="") as text:
                yield text
        except UnicodeError as error:
            raise _undecodable(file, codec) from error


def read_line(text: IO[str], file: UserPath) -> str:
    """Read the rest of the line, and refuse an endless one before it fills the memory."""
    line = text.readline(MAX_RECORD_SIZE + 1)
    if len(line) > MAX_RECORD_SIZE:
        raise CupolaError(
            f"{file} has a line of over {MAX_RECORD_SIZE >> 20} MB. "
            "Split that row, or import the file with --raw."
        )
    return line


def _codec(file: UserPath, encoding: str | None) -> str:
    with _open_bytes(file) as stream:
        start = stream.read(4)
    if start.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    if not encoding:
        return "utf-16" if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8"
    try:
        "".encode(encoding)
    except LookupError:
        raise CupolaError(
            f"There is no encoding {encoding!r}. Give --encoding a name such as cp1252."
        ) from None
    return encoding


def _undecodable(file: UserPath, codec: str) -> CupolaError:
    """Make the error for text in another encoding, quoting the first bad line.

    The decoder works in blocks, so the file is read again to find that line.
    """
    place = ""
    try:
        with io.TextIOWrapper(_open_bytes(file), codec, errors="replace") as text:
            for number, line in enumerate(text, 1):
                if (at := line.find("\ufffd")) >= 0:
                    place = f": line {number:,} has {line[max(0, at - 20) : at + 20].strip()!r}"
                    break
    except UnicodeError as error:
        place = f": {error}"
    return CupolaError(
        f"{file} is not {codec.removesuffix('-sig').upper()} text{place}. "
        "Pass its --encoding; Excel in Western Europe and the Americas writes cp1252."
    )


def _open_bytes(file: UserPath) -> IO[bytes]:
    openers: dict[str, Callable[[UserPath], Any]] = {
        ".gz": gzip.open,
        ".bz2": bz2.open,
        ".xz": lzma.open,
        ".zst": lambda path: io.BufferedReader(pa.input_stream(path, compression="zstd")),
        ".zip": _open_member,
    }
    opener = openers.get(file.suffix.lower())
    return opener(file) if opener else file.open("rb")


def _open_member(file: UserPath) -> IO[bytes]:
    # A password and an unknown method both raise RuntimeError.
    with naming_file_on_error(file, RuntimeError), zipfile.ZipFile(file) as archive:
        return archive.open(_only_member(archive, file))


def _only_member(archive: zipfile.ZipFile, file: UserPath) -> str:
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not PurePath(name).name.startswith(".")
    ]
    if len(names) != 1:
        raise CupolaError(
            f"{file} holds {listed(names) or 'nothing'}, where one file is needed. "
            "Unpack it, and give one file or the folder."
        )
    return names[0]
