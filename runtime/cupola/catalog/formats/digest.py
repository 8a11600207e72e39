"""What tells an append that it has been made before."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from threading import Event

_BLOCK = 1 << 22


@contextmanager
def digest_beside(
    path: Path, parts: Sequence[Path], sheet: str | None
) -> Iterator[Future[str | None]]:
    """It is worked out while the import runs. `parts` are a folder's data files."""
    is_abandoned = Event()

    def of_file(file: Path) -> str:
        digest = sha256()
        with file.open("rb") as stream:
            while not is_abandoned.is_set() and (block := stream.read(_BLOCK)):
                digest.update(block)
        return digest.hexdigest()

    def of_all() -> str | None:
        if path.is_file():
            return of_file(path) + (f":{sheet}" if sheet else "")
        named = [(part.relative_to(path).as_posix(), of_file(part)) for part in parts]
        # The folder's own name may be a partition's value.
        whole = ascii([path.resolve().name, sheet, named])
        return sha256(whole.encode()).hexdigest() if named else None

    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(of_all)
        finally:
            is_abandoned.set()
