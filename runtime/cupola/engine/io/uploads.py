"""Opens an object of a bucket for writing, in any mode of the built-in `open`."""

import io
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from cupola.core.conf import scratch_folder
from cupola.core.errors import CupolaError
from cupola.data import storage

_unfinished: set[str] = set()


def open_for_upload(
    location: str, mode: str, options: dict[str, Any], fill: Callable[[Path], None] | None
) -> IO[Any]:
    """Open a local file that is uploaded when it is closed. `fill` writes its first contents."""
    folder = TemporaryDirectory(prefix="cupola-", dir=scratch_folder())
    if fill:
        fill(Path(folder.name, storage.name_of(location)))
    raw = _Upload(folder, location, mode.replace("t", ""))
    buffered = io.BufferedRandom(raw) if "+" in mode else io.BufferedWriter(raw)
    if "b" in mode:
        return buffered
    return io.TextIOWrapper(buffered, **{k: v for k, v in options.items() if k != "buffering"})


def check_uploaded(folder: str) -> None:
    """Refuse a folder if this process opened a file of it that never arrived.

    Python ignores an error in closing a file that was merely dropped.
    """
    if lost := sorted(file for file in _unfinished if file.startswith(f"{folder}/")):
        raise CupolaError(
            f"{storage.relative_to(lost[0], folder)} was never closed, or its upload failed, so "
            "nothing was committed. Write it in a `with` block."
        )


class _Upload(io.FileIO):
    def __init__(self, folder: "TemporaryDirectory[str]", location: str, mode: str) -> None:
        self._folder, self._location = folder, location
        super().__init__(Path(folder.name, storage.name_of(location)), mode)
        _unfinished.add(location)

    def close(self) -> None:
        if not self.closed:
            super().close()
            with self._folder:
                storage.upload(self.name, self._location)
            _unfinished.discard(self._location)
