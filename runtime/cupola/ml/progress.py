"""Shows live progress: a bar in a terminal, and a line now and then in a log or a build."""

import sys
import time
from threading import RLock
from typing import NoReturn, Self

from tqdm import tqdm

from cupola.core.terminal import printable
from cupola.ml import log

_SECONDS_BETWEEN_LINES = 5


class Progress:
    """Reports how many rounds, trials or rows are done, unless `shown` is false.

    Any thread may update it.
    """

    def __init__(self, unit: str, total: int | None, shown: bool) -> None:
        self._unit, self._total, self._done = unit, total, 0
        self._lock = RLock()
        self._has_bar = shown and (sys.stdout.isatty() or "ipykernel" in sys.modules)
        self._bar: tqdm[NoReturn] | None = None
        self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES if shown else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, count: int) -> None:
        """Add to the count so far, and show it."""
        with self._lock:
            self.update(self._done + count, "")

    def update(self, done: int, status: str) -> None:
        """Show the count so far and a status, such as the latest metrics."""
        status = printable(status)
        with self._lock:
            self._done = done
            if self._has_bar and self._bar is None:
                self._bar = tqdm(total=self._total, unit=self._unit, leave=False, file=sys.stdout)
            if self._bar is not None:
                self._bar.set_postfix_str(status, refresh=False)
                self._bar.update(done - self._bar.n)
            elif self._next_line and time.monotonic() > self._next_line:
                self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
                out_of = f"/{self._total}" if self._total else ""
                log.info(f"{self._unit} {done}{out_of}  {status}".rstrip())
