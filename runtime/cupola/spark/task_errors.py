"""Passing on what a Spark task refused."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from cupola.core.errors import CupolaError


@contextmanager
def plain_task_errors() -> Iterator[None]:
    """Raise what a task refused as the message that it was, without Spark's traces."""
    try:
        yield
    except Exception as error:
        if told := re.search(r"^cupola\.core\.errors\.CupolaError: (.*)", str(error), re.MULTILINE):
            raise CupolaError(told[1]) from error
        raise
