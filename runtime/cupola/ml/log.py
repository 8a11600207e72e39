"""Sends the messages of training, tuning and scoring to the `cupola.ml` logger.

A default handler writes them to standard output; replace the logger's `handlers` to send them
elsewhere. Progress and decisions are INFO. Suspect features, drift and overruns are WARNING.
"""

import logging

from cupola.core.terminal import printable_lines

_logger = logging.getLogger("cupola.ml")


class _StdoutHandler(logging.Handler):
    """Writes to the current `sys.stdout`, which builds and notebooks replace as they run."""

    def emit(self, record: logging.LogRecord) -> None:
        """Write the message, bare unless the user has set a formatter."""
        # Our logger has a level of its own, which would hide one that the user set on its parent.
        if record.levelno >= logging.getLogger("cupola").level:
            print(self.format(record), flush=True)


def info(*messages: str) -> None:
    """Log each message as INFO, with its control characters spelt out."""
    for message in messages:
        _logger.info(printable_lines(message), stacklevel=2)


def warning(*messages: str) -> None:
    """Log each message as WARNING, with its control characters spelt out."""
    for message in messages:
        _logger.warning(printable_lines(message), stacklevel=2)


# This module is imported on first use, so the user may have configured the logger already.
if _logger.level == logging.NOTSET:
    _logger.setLevel(logging.INFO)
if not _logger.handlers:
    _logger.addHandler(_StdoutHandler())
    _logger.propagate = False  # A handler on the root logger would repeat each message.
