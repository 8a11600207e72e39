import os
import subprocess
import sys

import pytest

from cupola.core.errors import CupolaError
from cupola.warm import choice
from cupola.warm.folders import session_folder, sessions_folder

ASK = """
import fcntl, sys, termios
from cupola.warm import choice
if sys.stdin.isatty():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
print(choice.is_wanted())
"""


@pytest.mark.parametrize(
    ("has_terminal", "environment", "expected"),
    [
        (True, {}, True),
        (True, {"CI": "true"}, False),
        (True, {"CUPOLA_WARM": "0"}, False),
        (False, {}, False),
        (False, {"CUPOLA_WARM": "1", "CI": "true"}, True),
    ],
)
def test_sessions_start_at_a_terminal_unless_told(has_terminal, environment, expected):
    controller, terminal = os.openpty()
    with os.fdopen(controller), os.fdopen(terminal):
        answer = subprocess.check_output(
            [sys.executable, "-c", ASK],
            stdin=terminal if has_terminal else subprocess.DEVNULL,
            env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
            text=True,
        )
    assert answer == f"{expected}\n"


def test_a_mistyped_choice_is_refused(monkeypatch):
    monkeypatch.setenv("CUPOLA_WARM", "sometimes")
    with pytest.raises(CupolaError, match="Set it to 1 or 0"):
        choice.is_wanted()


def test_only_the_shells_variables_may_differ_within_a_session(sessions):
    folder = session_folder("spark", {"TZ": "UTC", "OLDPWD": "/a"})
    assert folder == session_folder("spark", {"TZ": "UTC", "OLDPWD": "/b", "CUPOLA_WARM": "1"})
    for name in ("TZ", "AWS_SECRET_ACCESS_KEY", "JAVA_HOME", "SPARK_LOCAL_IP", "ANYTHING"):
        assert folder != session_folder("spark", {"TZ": "UTC", name: "other"})
    before = os.umask(0o057)
    try:
        assert folder != session_folder("spark", {"TZ": "UTC"})
    finally:
        os.umask(before)


def test_a_folder_that_others_can_enter_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    folder = sessions_folder()
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o750)
    with pytest.raises(PermissionError, match="not a private folder"):
        sessions_folder()
    folder.chmod(0o700)
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    with pytest.raises(PermissionError, match="not a private folder"):
        sessions_folder()
