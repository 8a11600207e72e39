"""Turns warm sessions on, in a temporary folder of their own."""

import os
import time
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import psutil
import pytest

from cupola.warm.sessions import list_sessions, stop_sessions


def pids(kind):
    return [session.pid for session in list_sessions() if session.kind == kind]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@contextmanager
def warm_sessions():
    # A socket's path must be short, and pytest's own folders are not.
    with (
        TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("TMPDIR", os.path.realpath(folder))
        patch.setenv("CUPOLA_WARM", "1")
        try:
            yield pids
        finally:
            stop_sessions()
