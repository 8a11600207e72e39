"""Sets up a job's environment variables, under which a plan imports the user's code too."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def job_environment(workspace: Path) -> dict[str, str]:
    """Return this process's environment with what every job has."""
    return os.environ | _job_variables(workspace)


@contextmanager
def as_in_a_job(workspace: Path) -> Iterator[None]:
    """Let code that is imported in the block see the date and the variables that a job would."""
    variables = _job_variables(workspace)
    before = {name: os.environ.get(name) for name in variables}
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
