"""A PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import psutil

from support import free_port, lacks

PASSWORD = "s3cret-pass"


class Server:
    def __init__(self, programs, folder):
        self._programs, self._data, self._port = programs, folder / "data", free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        (folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "-U", "cupola", "-A", "scram-sha-256", f"--pwfile={folder}/password")

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k ''"
        self._run("pg_ctl", "start", "-w", "-l", self._data / "log", "-o", options)

    def stop(self):
        # As pg_ctl's immediate stop does. Forking a test process that has grown large can fail.
        server = psutil.Process(int((self._data / "postmaster.pid").read_text().split()[0]))
        server.send_signal(signal.SIGQUIT)
        while (self._data / "postmaster.pid").exists() and server.is_running():
            time.sleep(0.02)

    def new_database(self):
        import psycopg

        name, url = f"d{uuid4().hex}", f"postgresql://cupola:{PASSWORD}@127.0.0.1:{self._port}"
        with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{url}/{name}"

    def _run(self, program, *args):
        command = [self._programs / program, "-D", self._data, *args]
        subprocess.run(command, check=True, user=self._user, cwd="/", stdout=subprocess.DEVNULL)


@contextmanager
def postgres_server():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := shutil.which("initdb") or (debian and debian[-1])):
        lacks("PostgreSQL")
    with TemporaryDirectory() as folder:
        server = Server(Path(initdb).resolve().parent, Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()
