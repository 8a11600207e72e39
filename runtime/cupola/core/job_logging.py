"""Sends what a job passes to `logging` to the job's log, from INFO up, as Foundry does."""

import logging
import sys

from cupola.core.user_modules import is_user_file

_FORMAT = "%(levelname)s %(name)s: %(message)s"


class _JobHandler(logging.Handler):
    """Writes to standard error, which is the log, or to standard output, which is shown too."""

    def __init__(self, is_shown: bool) -> None:
        super().__init__(logging.INFO)
        self.setFormatter(logging.Formatter(_FORMAT))
        self._is_shown = is_shown

    def emit(self, record: logging.LogRecord) -> None:
        """Write one record. A library's is never shown."""
        is_shown = self._is_shown and is_user_file(record.pathname)
        try:
            (sys.stdout if is_shown else sys.stderr).write(f"{self.format(record)}\n")
        except Exception:  # As with any handler, a bad format string must not fail the job.
            self.handleError(record)


def keep_info_records(is_shown: bool) -> None:
    """In a job's own process, keep INFO records, and with `is_shown` print the user's too."""
    logging.getLogger().setLevel(logging.INFO)
    logging.getLogger("py4j").setLevel(logging.WARNING)  # It tells of each connection.
    # A handler on the root logger would make the user's own `basicConfig` do nothing.
    logging.lastResort = _JobHandler(is_shown)
