import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from cupola import ConflictError, CupolaError, Project, Workspace
from cupola.catalog import tables
from cupola.catalog.leases import read_leases
from cupola.catalog.process_identity import this_process
from cupola.catalog.retention import Retention
from cupola.garbage_collection import collect
from transforms.api import Output, transform

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def rows(*numbers):
    return pa.table({"n": numbers}).to_reader()


def leases_of(workspace):
    with workspace.catalog.database.reading() as connection:
        return read_leases(workspace.catalog.database, connection)


def sleep_through_the_leases(workspace):
    with workspace.catalog.database.writing() as connection:
        connection.execute(tables.leases.update().values(expires=tables.leases.c.expires - 3600))


def elsewhere(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def test_an_expired_lease_commits_unless_another_process_ended_it(tmp_path, either_catalog):
    workspace = Workspace(tmp_path)

    def write_and_sleep(meanwhile):
        def write(area):
            staged = area.write_arrow(rows(1))
            sleep_through_the_leases(workspace)
            elsewhere(meanwhile)
            return staged

        workspace.add_version("/rows", "dataset", write)

    def take_the_lock():
        with workspace.write_lock("/rows"):
            pass

    write_and_sleep(lambda: workspace.write("/other", rows(2)))
    write_and_sleep(lambda: collect(workspace, Retention(), (), dry_run=True))
    for rival in (take_the_lock, lambda: collect(workspace, Retention(), (), dry_run=False)):
        with pytest.raises(ConflictError, match=r"lease expired.*Run this again"):
            write_and_sleep(rival)
    assert [version.number for version in workspace.catalog.history("/rows")] == [1, 2]
    assert len(list((tmp_path / "data").iterdir())) == 3
    assert leases_of(workspace) == []


def test_a_failure_that_gc_caused_is_reported_as_the_lost_lease(tmp_path):
    def write(area):
        file = area.view(area.write_arrow(rows(1))).files[0]
        sleep_through_the_leases(workspace)
        collect(workspace, Retention(), (), dry_run=False)
        Path(file).read_bytes()

    workspace = Workspace(tmp_path)
    with pytest.raises(ConflictError, match="lease expired"):
        workspace.add_version("/rows", "dataset", write)


def test_a_heartbeat_keeps_a_lease_beyond_its_term(tmp_path, either_catalog, monkeypatch):
    monkeypatch.setenv("CUPOLA_LEASE_SECONDS", "1")
    workspace, deadline = Workspace(tmp_path), time.monotonic() + 20
    with workspace.lock("long"):
        sleep_through_the_leases(workspace)
        while not (lease := leases_of(workspace)[0]).is_alive:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert 0 < lease.seconds_left <= 1
    monkeypatch.setenv("CUPOLA_LEASE_SECONDS", "soon")
    with pytest.raises(CupolaError, match="CUPOLA_LEASE_SECONDS is a whole number"):
        workspace.write("/rows", rows(1))


@on_linux
def test_a_killed_process_frees_its_lock_and_files_at_once(tmp_path):
    code = """if True:
        import sys, time
        from cupola import Workspace

        workspace = Workspace(sys.argv[1])
        with workspace.write_lock("/rows") as lease, workspace.staging(lease, 1) as [area]:
            area.path.mkdir()
            print(area.path, flush=True)
            time.sleep(600)
    """
    workspace = Workspace(tmp_path)
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE) as holder:
        try:
            folder = holder.stdout.readline().decode().strip()
            assert collect(workspace, Retention(), (), dry_run=False).aborted == []
        finally:
            holder.kill()
        os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)  # It is not reaped yet.
        [lease] = leases_of(workspace)
        assert (lease.seconds_left > 0, lease.is_alive) == (True, False)
        with workspace.lock(*lease.locks, on_wait=pytest.fail):
            pass
    assert collect(workspace, Retention(), (), dry_run=False).aborted == [folder]
    assert (leases_of(workspace), list((tmp_path / "data").iterdir())) == ([], [])


@on_linux
@pytest.mark.parametrize(
    ("differences", "has_exited"),
    [
        ({}, False),
        ({"start_time": "1"}, True),
        ({"pid": 2**22 + 1}, True),
        ({"pid": 2**22 + 1, "host": "another"}, False),
        ({"pid": 2**22 + 1, "boot_id": "another"}, False),
        ({"pid": 2**22 + 1, "boot_id": None}, False),
        ({"pid": 2**22 + 1, "pid_namespace": "pid:[1]"}, False),
    ],
)
def test_a_process_is_known_to_have_exited_only_where_it_could_be_seen(differences, has_exited):
    assert replace(this_process(), **differences).has_exited() == has_exited


def test_a_conflict_in_the_harness_is_retryable(workspace):
    @transform.using(out=Output("/out"))
    def loses_the_race(out):
        workspace.put("/out", pd.DataFrame({"n": [time.monotonic()]}))
        out.write_table(pd.DataFrame({"n": [0.0]}))

    with pytest.raises(ConflictError, match="Another process committed /out@1"):
        workspace.build(loses_the_race)


@pytest.mark.slow
def test_a_conflict_in_a_build_reaches_python_and_json(repo):
    repo.write(
        "jobs.py",
        """
        import os, time
        import pyarrow as pa
        from cupola import Workspace
        from transforms.api import Output, transform

        @transform.using(out=Output("/out"))
        def loses_the_race(out):
            other = pa.table({"n": [time.monotonic()]})
            Workspace(os.environ["CUPOLA_WORKSPACE"]).write("/out", other.to_reader())
            out.write_table(other)
        """,
    )
    assert repo.build(status=1)["/out"]["is_retryable"]
    with pytest.raises(ConflictError, match="Another process committed /out@2"):
        Project(repo.root).build()
