"""Describes a file as its writer knows it, so that a commit can verify it without a listing."""

import io
from collections import deque
from hashlib import sha256
from typing import Any, BinaryIO, NamedTuple

_MAX_FOOTER_BYTES = 8 << 20


class WrittenFile(NamedTuple):
    """Names a Parquet file that was written, with whatever else its writer knows of it."""

    location: str
    rows: int | None = None
    size: int | None = None
    digest: str | None = None
    """Is its `content_digest`, which is taken only of what goes to an object store."""


class DigestingWriter(io.RawIOBase):
    """Passes a Parquet file on to a stream, and takes its `content_digest` on the way."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._digest = stream, sha256()
        self._held: deque[bytes] = deque()  # The last bytes, which may prove to be the footer.
        self._held_size = 0

    def writable(self) -> bool:
        """Return True."""
        return True

    def tell(self) -> int:
        """Return the number of bytes written so far."""
        return self._stream.tell()

    def write(self, data: Any) -> int:
        """Write all of these bytes."""
        self._held.append(block := bytes(data))
        self._held_size += len(block)
        while self._held_size - len(self._held[0]) >= _MAX_FOOTER_BYTES:
            self._held_size -= len(self._held[0])
            self._digest.update(self._held.popleft())
        return self._stream.write(block)

    def digest(self) -> str | None:
        """Return the digest of the finished file, or None if its footer is too long to find."""
        tail, digest = b"".join(self._held), self._digest.copy()
        footer_start = len(tail) - 8 - int.from_bytes(tail[-8:-4], "little")
        if footer_start < 0:
            return None
        digest.update(memoryview(tail)[:footer_start])
        return digest.hexdigest()
