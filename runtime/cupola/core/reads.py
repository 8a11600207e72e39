"""Which inputs the running job has read only in part, so that nothing trains on them unawares."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Reads:
    def __init__(self) -> None:
        self._modes: dict[str, set[str]] = defaultdict(set)

    def note(self, alias: str, mode: str) -> None:
        self._modes[alias].add(mode)

    def partial(self) -> list[str]:
        return [alias for alias, modes in self._modes.items() if modes == {"added"}]


_of_running_jobs: list[Reads] = []


@contextmanager
def watching_reads() -> Iterator[Reads]:
    _of_running_jobs.append(Reads())
    try:
        yield _of_running_jobs[-1]
    finally:
        _of_running_jobs.pop()


def partly_read() -> list[str]:
    return [alias for reads in _of_running_jobs for alias in reads.partial()]
