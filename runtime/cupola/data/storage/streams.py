"""Reads and writes objects as Python files, in few requests and bounded memory."""

import io
import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from cupola.data.storage.file_systems import StorageError, file_system, naming_failures

_TAIL_BYTES = 1 << 18
_BLOCK_BYTES = 8 << 20
_MAX_GAP_BYTES = 1 << 18
_REQUESTS_AT_ONCE = 4
_MAX_UNSENT_BYTES = 40 << 20


class ObjectReader(io.RawIOBase):
    """Reads an object by ranges.

    The object's end, where Parquet keeps its footer, is fetched once. A caller that knows what it
    will read says so with `prefetch`. For any other, reading in order fetches a few blocks ahead.
    """

    def __init__(self, location: str) -> None:
        self.name, self._position, self._read_up_to = location, 0, -1
        self._pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
        self._blocks: dict[tuple[int, int], Future[bytes]] = {}
        self._is_planned = False
        system, path = file_system(location)
        with naming_failures(location, "read"):
            self._file = system.open_input_file(path)
            self.size: int = self._file.size()
        self._tail_start = max(0, self.size - _TAIL_BYTES)
        self._tail: bytes | None = None

    @property
    def revision(self) -> tuple[object, ...]:
        """Return what changes when the object is replaced, as it was when it was opened."""
        return self.size, *sorted(self._file.metadata().items())

    def readable(self) -> bool:
        """Return True."""
        return True

    def seekable(self) -> bool:
        """Return True."""
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move to a position, which makes no request."""
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError(f"{self.name} has no byte {position}")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        """Read `size` bytes, or all that are left."""
        left = max(0, self.size - self._position)
        stop = self._position + (left if size is None or size < 0 else min(size, left))
        pieces = []
        while self._position < stop:
            start, block = self._block_at(self._position, stop)
            pieces.append(memoryview(block)[self._position - start : stop - start])
            self._position = self._read_up_to = self._position + len(pieces[-1])
        return b"".join(pieces)

    def readall(self) -> bytes:
        """Read all the bytes that are left."""
        return self.read()

    def readinto(self, buffer: Any) -> int:
        """Fill a buffer, and return the number of bytes read."""
        target = memoryview(buffer).cast("B")
        data = self.read(len(target))
        target[: len(data)] = data
        return len(data)

    def prefetch(self, *stages: Iterable[tuple[int, int]]) -> None:
        """Start to fetch these lists of (start, stop) ranges, and forget all others.

        Ranges of one list that lie close together share a request.
        """
        self._is_planned = True
        self._keep_only([block for ranges in stages for block in self._as_blocks(ranges)])

    def close(self) -> None:
        """Drop the blocks, and cancel the requests that have not started."""
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._blocks = {}
        super().close()

    def _as_blocks(self, ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
        joined: list[list[int]] = []
        for start, stop in sorted(ranges):
            if joined and start - joined[-1][1] <= _MAX_GAP_BYTES:
                joined[-1][1] = max(joined[-1][1], stop)
            else:
                joined.append([start, stop])
        return [
            (first, min(first + _BLOCK_BYTES, stop, self._tail_start))
            for start, stop in joined
            for first in range(start, min(stop, self._tail_start), _BLOCK_BYTES)
        ]

    def _keep_only(self, blocks: list[tuple[int, int]]) -> None:
        for unwanted in self._blocks.keys() - set(blocks):
            self._blocks.pop(unwanted).cancel()
        for block in blocks:
            if block not in self._blocks:
                self._blocks[block] = self._pool.submit(self._fetch, *block)

    def _block_at(self, position: int, stop: int) -> tuple[int, bytes]:
        """Return some bytes that include this position, and where they start."""
        if position >= self._tail_start:
            self._tail = self._tail or self._fetch(self._tail_start, self.size)
            return self._tail_start, self._tail
        held = next((block for block in self._blocks if block[0] <= position < block[1]), None)
        if self._is_planned and not held:
            return position, self._fetch(position, min(stop, self._tail_start))
        if not held:
            wanted = _BLOCK_BYTES if position == self._read_up_to else _TAIL_BYTES
            held = self._as_blocks([(position, max(stop, position + wanted))])[0]
            self._keep_only([held])
        if not self._is_planned and held[1] - held[0] == _BLOCK_BYTES:
            ahead = held[0] + _REQUESTS_AT_ONCE * _BLOCK_BYTES
            self._keep_only(self._as_blocks([(held[0], ahead)]))
        return held[0], self._blocks[held].result()

    def _fetch(self, start: int, stop: int) -> bytes:
        with naming_failures(self.name, "read"):
            data: bytes = self._file.read_at(stop - start, start)
        if len(data) != stop - start:
            raise StorageError(
                f"Cannot read {self.name}: the store sent {len(data):,} of {stop - start:,} "
                "bytes. Run this again."
            )
        return data


class ObjectWriter(io.RawIOBase):
    """Writes an object in parts, which are sent in the background."""

    def __init__(self, location: str) -> None:
        self.name, self._written, self._unsent = location, 0, 0
        self._stream: Any = None
        system, path = file_system(location)
        with naming_failures(location, "write"):
            self._stream = system.open_output_stream(path, compression=None)

    def writable(self) -> bool:
        """Return True."""
        return True

    def tell(self) -> int:
        """Return the number of bytes written so far."""
        return self._written

    def write(self, data: Any) -> int:
        """Write all of these bytes."""
        with naming_failures(self.name, "write"):
            count: int = self._stream.write(data)
            self._written, self._unsent = self._written + count, self._unsent + count
            if self._unsent >= _MAX_UNSENT_BYTES:  # Arrow would queue parts without limit.
                self._stream.flush()
                self._unsent = 0
        return count

    def finish(self) -> None:
        """Complete the object, or raise `StorageError`."""
        stream, self._stream = self._stream, None
        with naming_failures(self.name, "write"):
            stream.close()

    def close(self) -> None:
        """End an unfinished upload. Arrow cannot abort one, so part of the object may appear."""
        if self._stream is not None:
            with suppress(OSError):
                self._stream.close()
            self._stream = None
        super().close()
