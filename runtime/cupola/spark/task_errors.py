"""Raises a Spark task's Cupola error again on the driver."""

from collections.abc import Iterator
from contextlib import contextmanager

from cupola.core.errors import error_in_traceback


@contextmanager
def plain_task_errors() -> Iterator[None]:
    """Raise a task's Cupola error with its own type and message, without Spark's traces."""
    try:
        yield
    except Exception as error:
        if task_error := error_in_traceback(str(error)):
            raise task_error from error
        raise
