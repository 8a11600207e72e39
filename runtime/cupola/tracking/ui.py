"""Serves MLflow's own UI on a store, for this machine only."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import psutil

from cupola.core.errors import CupolaError
from cupola.core.redaction import redact
from cupola.tracking.store import TrackingStore

HOST = "127.0.0.1"
_SECONDS_TO_START = 180
_SECONDS_TO_STOP = 5
_LOG_LINES_SHOWN = 10


def check_servable(store: TrackingStore, port: int) -> None:
    """Raise if the store has a UI of its own, or the port is not free."""
    if not store.artifacts:
        raise CupolaError(
            f"MLFLOW_TRACKING_URI sends runs to {store}, which has a UI of its own. "
            "Open that, or unset the variable."
        )
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise CupolaError(
            f"Cannot listen on {HOST}:{port}: {os.strerror(error.errno or 0)}. "
            "Choose another port with --port."
        ) from error


def serve(store: TrackingStore, folder: Path, port: int, on_ready: Callable[[str], None]) -> None:
    """Runs until it is interrupted, and leaves no process behind."""
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--no-serve-artifacts"]
    with TemporaryFile() as log:
        server = psutil.Popen(
            [*command, "--host", HOST, "--port", str(port)],
            cwd=folder,
            env=_environment(store),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        # Noted while the server lives: once it is gone, they are no longer its children.
        family = {server}
        try:
            deadline, is_ready = time.monotonic() + _SECONDS_TO_START, False
            while server.poll() is None and (is_ready or time.monotonic() < deadline):
                family |= _children(server)
                if not is_ready and (is_ready := _answers(port)):
                    on_ready(f"http://{HOST}:{port}")
                time.sleep(1 if is_ready else 0.2)
            fault = "stopped" if is_ready else "did not start"
            raise CupolaError(f"MLflow's UI {fault}. Its log ends:\n{_end_of(log)}")
        finally:
            _end(family | _children(server))


def _environment(store: TrackingStore) -> dict[str, str]:
    # These could undo the address, or the checks that keep other sites' pages out.
    unwanted = (
        "MLFLOW_SERVER_",
        "MLFLOW_UVICORN_",
        "MLFLOW_GUNICORN_",
        "MLFLOW_STATIC_",
        "UVICORN_",
    )
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)} | {
        # Not as arguments, where other users could read their credentials.
        "MLFLOW_BACKEND_STORE_URI": store.uri,
        "MLFLOW_REGISTRY_STORE_URI": store.registry_uri or store.uri,
        "MLFLOW_DEFAULT_ARTIFACT_ROOT": store.artifacts.as_uri() if store.artifacts else "",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",  # A list of language models, which it would download.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # Several processes that viewing never uses.
    }


def _answers(port: int) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, timeout=2)) as link:
        link.request("GET", "/health")
        return link.getresponse().status == 200
    return False


def _children(server: psutil.Process) -> set[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return set(server.children(recursive=True))
    return set()


def _end(processes: set[psutil.Process]) -> None:
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        psutil.wait_procs(processes, _SECONDS_TO_STOP)
    finally:  # A second Ctrl-C only shortens the wait.
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _end_of(log: IO[bytes]) -> str:
    log.seek(0)
    lines = log.read().decode(errors="replace").splitlines()
    return redact("\n".join(lines[-_LOG_LINES_SHOWN:]))
