"""The local cache of immutable files, among processes."""

import signal
import subprocess
import sys

import pytest

from cupola.core.errors import CupolaError
from cupola.data.storage.cache import cached_folder, fits_in_cache

USER = """
import os, sys, time
from pathlib import Path
from cupola.data.storage.cache import cached_folder

cache, *keys = sys.argv[1:]
for key in keys:
    def fill(folder):
        print("filled", key)
        (folder / key).write_bytes(bytes(400))
        if key == "fatal":
            os.kill(os.getpid(), 9)
        time.sleep(0.02)
    assert (cached_folder(key, fill, Path(cache)) / key).stat().st_size == 400
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPOLA_CACHE_GB", "0.000001")  # Two entries fit.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return lambda *keys: subprocess.Popen([sys.executable, "-c", USER, tmp_path, *keys], **pipes)


def held(cache):
    return sorted(file.name for file in cache.glob("*/*/*"))


def test_processes_that_want_the_same_files_fetch_each_once(user):
    outputs = [each.communicate()[0] for each in [user("a", "b") for _ in range(4)]]
    assert sorted("".join(outputs).splitlines()) == ["filled a", "filled b", *["ready"] * 4]


def test_eviction_spares_what_is_in_use_and_clears_what_a_kill_left(user, tmp_path):
    reader = user("oldest")
    assert "ready\n" in iter(reader.stdout.readline, "")
    assert [fits_in_cache({"new": size}, tmp_path) for size in (600, 601)] == [True, False]
    user("old").communicate()
    killed = user("fatal")
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL

    user("new").communicate()
    assert held(tmp_path) == ["new", "oldest"]
    reader.communicate()
    user("newest").communicate()
    assert held(tmp_path) == ["new", "newest"]


def test_a_damaged_entry_is_fetched_again_and_a_damaged_source_is_never_kept(tmp_path):
    def verify(folder):
        if (folder / "file").read_text() != "right":
            raise CupolaError("damaged")

    def fetch(text):
        return cached_folder("key", lambda f: (f / "file").write_text(text), tmp_path, verify)

    (fetch("right") / "file").write_text("rotten")
    with pytest.raises(CupolaError, match="damaged"):
        fetch("wrong")
    assert not any((tmp_path / "entries").iterdir())
    assert (fetch("right") / "file").read_text() == "right"
