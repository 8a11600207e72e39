"""Builds from a linked table to a published one, with kills and in a bucket."""

import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from cupola import Project, Workspace
from cupola.data import storage
from cupola.fileio.formats.delta import storage_options
from cupola.links.inputs import refresh
from cupola.links.publishing import publish
from cupola.links.settings import Link
from outside_tables import Delta, Iceberg, as_rows, iceberg_catalog, sql_catalog

pytestmark = pytest.mark.slow

COPY = """
    from transforms.api import Input, Output, incremental, transform

    @incremental()
    @transform.using(rows=Input("/in"), out=Output("/out"))
    def copy(rows, out):
        out.write_table(rows.arrow())
"""
KILLED_COMMAND = """
import os, pkgutil, signal, sys
from cupola import cli

is_after, (owner, _, name) = sys.argv.pop() == "after", sys.argv.pop().rpartition(".")
step = getattr(owner := pkgutil.resolve_name(owner), name)

def dying(*arguments, **options):
    if is_after:
        step(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(owner, name, dying)
cli.run()
"""


def kill(repo, moment, method, *arguments):
    """Run a command that is killed just before or after it calls a method."""
    command = [
        sys.executable,
        "-c",
        KILLED_COMMAND,
        *arguments,
        "--repo",
        repo.root,
        method,
        moment,
    ]
    killed = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "0"})
    assert killed.returncode == -signal.SIGKILL


def published(uri):
    return as_rows(pa.table(DeltaTable(uri, storage_options=storage_options(uri)).scan()))


def statuses(jobs):
    return [job["status"] for job in jobs.values()]


def test_a_build_follows_one_table_and_publishes_to_another_exactly_once(repo, tmp_path):
    source, target = Delta(tmp_path / "source", random.Random(0)), str(tmp_path / "target")
    repo.write("src/jobs.py", COPY)
    repo.write("cupola.toml", f'[links]\n"/in" = "{source.uri}"')
    repo.cupola("link", "/out", target, "--publish")
    assert statuses(repo.build()) == ["built"] * 3

    source.append()
    assert "gained 3 rows" in json.loads(repo.cupola("check", "--json").stdout)["moved"]["/in"]
    assert statuses(repo.build("--dry-run")) == ["skipped", "skipped", "fresh"]
    assert list(repo.build("--branch", "trial")) == ["/in", "/out"]
    assert repo.workspace.catalog.version("/in").number == 1
    assert len(published(target)) == 3

    for moment, caught_up_by in [("before", "built"), ("after", "fresh")]:
        source.append()
        kill(repo, moment, "cupola.links.delta:DeltaDestination.append", "build")
        assert statuses(repo.build()) == ["fresh", "fresh", caught_up_by]
        assert published(target) == as_rows(source.read())

    source.append()
    source.compact()
    builds = [repo.start("build") for _ in range(3)]
    printed = [build.communicate()[0] for build in builds]
    assert [build.returncode for build in builds] == [0] * 3, printed
    assert "".join(printed).count("by appending 3 rows") == 1
    assert published(target) == as_rows(source.read())

    DeltaTable(target).delete("id = 0")
    Path(source.uri).rename(tmp_path / "gone")
    assert statuses(repo.build(status=1)) == ["failed", "skipped", "failed"]


def test_a_killed_publication_to_iceberg_is_whole_or_absent(repo, tmp_path, monkeypatch):
    catalog, uri = sql_catalog(tmp_path, monkeypatch), "iceberg://lake/sales.out"
    for method, moment, transaction, written, when_killed, when_caught_up in [
        ("create_table", "after", "SNAPSHOT", 1, [], [1]),
        ("commit_table", "before", "APPEND", 2, [1], [1, 2]),
        ("commit_table", "after", "APPEND", 3, [1, 2, 3], [1, 2, 3]),
        ("commit_table", "before", "SNAPSHOT", 4, [1, 2, 3], [4]),
    ]:
        repo.workspace.write("/out", pa.table({"n": [written]}).to_reader(), transaction)
        method = f"pyiceberg.catalog.sql:SqlCatalog.{method}"
        kill(repo, moment, method, "link", "/out", uri, "--publish")
        for expected in (when_killed, when_caught_up):
            rows = catalog.load_table("sales.out").scan().to_arrow()
            assert sorted(rows["n"].to_pylist()) == expected
            publish(repo.workspace, Link("/out", uri, publish=True))


def test_a_table_inside_the_repository_is_an_input_and_no_file_dependency(repo):
    repo.write("src/jobs.py", COPY)
    (folder := repo.root / "data").mkdir()
    pq.write_table(pa.table({"n": [1]}), folder / "one.parquet")
    project = Project(repo.root)
    project.link("/in", folder)
    project.build()
    catalog = project.workspace.catalog
    assert "one.parquet" not in json.dumps(catalog.job(catalog.version("/out").job_id).fingerprint)


def test_tables_in_a_bucket_and_a_rest_catalog(tmp_path, object_store, bucket, monkeypatch):
    workspace = Workspace(tmp_path / "workspace", storage=f"{bucket}/workspace")
    dice, properties = random.Random(0), object_store.new_iceberg_catalog()
    catalog = iceberg_catalog(properties, monkeypatch)
    mapped = Delta(f"{bucket}/mapped", dice, **{"delta.columnMapping.mode": "name"})
    for table in (Delta(f"{bucket}/plain", dice), mapped, Iceberg(catalog, dice)):
        for transaction in ("SNAPSHOT", "APPEND"):
            version = refresh(workspace, Link("/in", table.uri)).version
            assert (version.transaction, version.is_read_in_place) == (transaction, table != mapped)
            assert as_rows(workspace.dataset("/in").arrow()) == as_rows(table.read())
            table.append()

    for n in (1, 2):
        workspace.write("/out", pa.table({"n": [n]}).to_reader(), "APPEND")
        for uri in (f"{bucket}/out", "iceberg://lake/shop.out"):
            assert publish(workspace, Link("/out", uri, publish=True)).endswith("1 row")
    assert published(f"{bucket}/out") == [{"n": 1}, {"n": 2}]
    assert as_rows(catalog.load_table("shop.out").scan().to_arrow()) == [{"n": 1}, {"n": 2}]

    for values in ([1, 2], [2, 1]):  # The two files have one size and one footer.
        with storage.open_output(f"{bucket}/files/day=1/part.parquet") as stream:
            pq.write_table(pa.table({"n": values}), stream)
        refresh(workspace, Link("/files", f"{bucket}/files"))
        assert workspace.dataset("/files").on_local_disk().arrow()["n"].to_pylist() == values

    secret = properties["s3.secret-access-key"].encode()
    assert not any(secret in f.read_bytes() for f in workspace.path.rglob("*") if f.is_file())


def test_the_lineage_tells_a_linked_input_from_an_imported_one(repo, tmp_path):
    pq.write_table(pa.table({"n": [1]}), file := tmp_path / "in.parquet")
    repo.write("src/jobs.py", COPY)
    repo.write("cupola.toml", f'[links]\n"/in" = "{file}"')
    node = json.loads(repo.cupola("graph", "--json").stdout)["nodes"][0]
    assert (node["state"], node["reason"]) == ("linked", f"it is linked to {file}")


def test_a_job_whose_linked_file_is_replaced_meanwhile_commits_nothing(repo, tmp_path):
    pq.write_table(pa.table({"n": [1, 2]}), file := tmp_path / "in.parquet")
    pq.write_table(pa.table({"n": [2, 1]}), later := tmp_path / "later.parquet")
    replacing = f"""
        import os
        if os.path.exists("{later}"):
            os.replace("{later}", "{file}")
    """
    repo.write("src/jobs.py", COPY + replacing)
    repo.write("cupola.toml", f'[links]\n"/in" = "{file}"')
    job = repo.build(status=1)["/out"]
    assert "in.parquet was replaced" in job["error"]
    assert job["is_retryable"]
    assert not repo.workspace.catalog.current("/out")

    repo.build()
    assert repo.workspace.dataset("/out").arrow()["n"].to_pylist() == [2, 1]
