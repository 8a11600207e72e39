"""Sets up a job's environment variables, under which a plan imports the user's code too."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The build chooses between classic Spark and Connect, and a Connect URL may hold a token.
_CONNECT_VARIABLES = ("SPARK_REMOTE", "SPARK_CONNECT_MODE_ENABLED")


def job_environment(workspace: Path) -> dict[str, str]:
    """Return this process's environment with what every job has."""
    inherited = {name: v for name, v in os.environ.items() if name not in _CONNECT_VARIABLES}
    return inherited | _job_variables(workspace)


@contextmanager
def as_in_a_job(workspace: Path) -> Iterator[None]:
    """Let code that is imported in the block see the date and the variables that a job would."""
    variables = _job_variables(workspace)
    before = {name: os.environ.pop(name, None) for name in (*variables, *_CONNECT_VARIABLES)}
    os.environ.update(variables)
    time.tzset()
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        time.tzset()


def _job_variables(workspace: Path) -> dict[str, str]:
    # The zone is the session's, or collect() would shift timestamps.
    return {"TZ": "UTC", "CUPOLA_WORKSPACE": str(workspace)}
