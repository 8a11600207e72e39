"""Shows live progress: a bar in a terminal, and a line now and then in a log or a build."""

import sys
import time
from typing import Self

from tqdm import tqdm

from cupola.core.terminal import printable
from cupola.ml import log

_SECONDS_BETWEEN_LINES = 5


class Progress:
    """Reports how many rounds or trials are done, unless `shown` is false."""

    def __init__(self, unit: str, total: int | None, shown: bool) -> None:
        self._unit, self._total = unit, total
        is_live = sys.stdout.isatty() or "ipykernel" in sys.modules
        self._bar = None
        if shown and is_live:
            self._bar = tqdm(total=total, unit=unit, leave=False, file=sys.stdout)
        self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES if shown else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, done: int, status: str) -> None:
        """Show the count so far and a status, such as the latest metrics."""
        status = printable(status)
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(done - self._bar.n)
        elif self._next_line and time.monotonic() > self._next_line:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            out_of = f"/{self._total}" if self._total else ""
            log.info(f"{self._unit} {done}{out_of}  {status}".rstrip())
