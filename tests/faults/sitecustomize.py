"""On PYTHONPATH, this traces the steps of a build in all its processes, and can kill it at one.

STEPS_FILE gets a line for each step. At the first that equals KILL_AT, the build gets SIGKILL.
"""

import os
import re
import signal
import sys
import time

BUILD = int(os.environ.setdefault("BUILD_PID", str(os.getpid())))
_last_write = {}


def step(name):
    with open(os.environ["STEPS_FILE"], "a") as trace:  # noqa: PTH123
        trace.write(f"{name}\n")
    if name.partition("\t")[0] == os.environ.get("KILL_AT"):
        os.kill(BUILD, signal.SIGKILL)
        time.sleep(60)


def kind_of(path):
    """Without the random parts of its name."""
    return re.sub(r"[0-9a-f][0-9a-f-]{11,}", "*", os.path.basename(path))  # noqa: PTH119


def in_data(path):
    return re.search(r"/\.cupola/(data|staging)", str(path))


def on_event(event, arguments):
    if event == "os.rename" and in_data(arguments[1]):
        step(f"move {kind_of(arguments[1])}")
    elif event == "open" and in_data(arguments[0]) and arguments[2] & os.O_CREAT:
        step(f"write {kind_of(arguments[0])}")


def traced_fsync(descriptor, fsync=os.fsync):
    fsync(descriptor)
    if in_data(path := os.readlink(f"/proc/self/fd/{descriptor}")):  # noqa: PTH115
        step(f"sync {kind_of(path)}\t{path}")


def watch_uploads():
    """Arrow's own code sends the bytes, so these steps are taken from the calls around it."""
    from cupola.data.storage.streams import ObjectWriter

    def finish(writer, finish=ObjectWriter.finish):
        step(f"upload {kind_of(writer.name)}")
        finish(writer)
        step(f"uploaded {kind_of(writer.name)}")

    ObjectWriter.finish = finish


def watch_databases():
    from sqlalchemy import Engine, event

    def owner(connection):
        return "MLflow" if "mlflow" in str(connection.engine.url) else "catalog"

    @event.listens_for(Engine, "before_cursor_execute")
    def before(connection, cursor, statement, *_):
        if done := _last_write.pop("committed", None):
            step(f"after commit of {done}")
        if found := re.match(r"\s*(INSERT INTO|CREATE TABLE) (\w+)", statement):
            is_set_up = found[1] == "CREATE TABLE"
            if not is_set_up or found[2] in ("versions", "logged_models"):
                _last_write[connection] = f"{owner(connection)} {found[2]}"
                step(f"{owner(connection)}: {found[0].strip()}")

    @event.listens_for(Engine, "commit")
    def commit(connection):
        _last_write["committed"] = _last_write.pop(connection, None)


if os.getpid() == BUILD:
    watch_databases()
if os.environ.get("CUPOLA_STORAGE"):
    watch_uploads()
os.fsync = traced_fsync
sys.addaudithook(on_event)
