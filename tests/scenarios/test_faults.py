"""When the machine lets a build down, the message names the cause and nothing is lost."""

import io
import os
import signal
import socket
import subprocess
from dataclasses import replace
from itertools import product
from pathlib import Path
from threading import Event

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cupola import CupolaError, Project, score, train
from cupola.catalog.commit import commit
from cupola.data.checksums import footer_start
from palantir_models.transforms import ModelInput
from postgres import PASSWORD
from stamped import check_gc_leaves_only_versions, check_mlflow, stamps, write_repository
from support import ABC, free_port, noisy_rows
from transforms.api import Input, Output, incremental, transform, transform_df


def is_short(message):
    return "Traceback" not in message and len(message.splitlines()) <= 12


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield folder
    subprocess.run(["umount", folder], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("on_spark", [False, True])
def test_a_full_disk(repo, small_disk, monkeypatch, on_spark):
    monkeypatch.setenv("CUPOLA_WORKSPACE", str(small_disk / "workspace"))
    write_repository(repo, on_spark).build()
    rows = repo.write("../rows.csv", "x\n" + "\n".join(map(str, range(500_000))))
    # With no room at all, with room for no file, and with room for the first output only.
    for room in (0, 100_000, 1_600_000):
        (filler := small_disk / "filler").unlink(missing_ok=True)
        facts = os.statvfs(small_disk)
        filler.write_bytes(bytes(facts.f_bavail * facts.f_frsize - room))
        for command in (["build", "--param", "stamp=1"], ["import", rows, "/rows"]):
            done = repo.cupola(*command, status=1)
            said = (done.stdout + done.stderr).partition("\n\n")[0]
            assert "The disk is full" in said
            assert is_short(said)
        assert stamps(repo.workspace) == (0, 0)
        Project(repo.root).gc()  # The advice must work on the disk as it is.
    filler.unlink()
    repo.build("--param", "stamp=1")
    assert stamps(repo.workspace) == (1, 1)
    check_mlflow(repo.workspace)


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["os.getpid()", "jvm"])
def test_a_killed_worker_or_jvm(repo, victim):
    repo.write(
        "jobs.py",
        f"""
        import os
        from transforms.api import BooleanParam, Output, transform_df

        @transform_df(Output("/out"), dies=BooleanParam(False))
        def numbers(ctx, dies):
            jvm, dies = ctx.spark_session._sc._gateway.proc.pid, dies.value

            def work(parts):
                for part in parts:
                    if dies and part["id"].max() == 99:
                        os.kill({victim}, 9)
                    yield part

            return ctx.spark_session.range(100, numPartitions=4).mapInPandas(work, "id long")
        """,
    )
    repo.build()
    error = repo.build("--param", "dies=true", status=1)["/out"]["error"]
    assert "was killed" in error
    assert is_short(error)
    assert len(repo.workspace.dataset("/out").arrow()) == 100
    assert len(list((repo.workspace.path / "data").iterdir())) == 1


@pytest.mark.slow
def test_an_executor_that_is_killed_while_writing_costs_no_row_and_doubles_none(repo):
    repo.write("profiles/own.toml", '[SMALL]\nexecutor.memory = "600m"')
    repo.write(
        "jobs.py",
        f"""
        from pathlib import Path
        import psutil
        from transforms.api import Output, configure, transform_df

        @configure(profile="SMALL")
        @transform_df(Output("/out"))
        def numbers(ctx):
            def work(parts, died=Path({str(repo.root / ".died")!r})):
                for part in parts:
                    if part["id"].max() == 199_999 and not died.exists():
                        died.touch()
                        next(p for p in psutil.Process().parents() if p.name() == "java").kill()
                    yield part

            return ctx.spark_session.range(200_000, numPartitions=2).mapInPandas(work, "id long")
        """,
    )
    repo.build("--master", "local-cluster[2,1,1024]")
    assert (repo.root / ".died").exists()
    assert sorted(repo.workspace.dataset("/out").pandas()["id"]) == list(range(200_000))


@pytest.mark.slow
def test_an_mlflow_server_that_refuses_or_never_answers(repo):
    write_repository(repo)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for stamp, port in enumerate([free_port(), silent.getsockname()[1]]):
            env = {
                "MLFLOW_TRACKING_URI": f"http://me:{PASSWORD}@127.0.0.1:{port}",
                "MLFLOW_HTTP_REQUEST_TIMEOUT": "1",
            }
            done = repo.cupola("build", "--param", f"stamp={stamp}", **env)
            assert "MLflow was not updated" in done.stdout
            assert PASSWORD not in done.stdout + done.stderr
            assert stamps(repo.workspace) == (stamp, stamp)
    repo.build("--param", "stamp=1")
    check_mlflow(repo.workspace)


@pytest.mark.slow
def test_a_catalog_server_that_goes_away_before_the_commit(repo, postgres, monkeypatch):
    monkeypatch.setenv("CUPOLA_CATALOG_URL", postgres.new_database())
    write_repository(repo).build()
    with repo.start("build", "--param", "stamp=1") as build:
        assert "running" in build.stdout.readline()
        postgres.stop()
        said = build.communicate()[0]
    postgres.start()
    assert build.returncode == 1
    assert "Cannot use the catalog postgresql://cupola:(hidden)@127.0.0.1" in said
    assert "Traceback" not in said
    assert stamps(repo.workspace) == (0, 0)
    repo.build("--param", "stamp=1")
    assert stamps(repo.workspace) == (1, 1)


@pytest.mark.slow
def test_a_paused_build_whose_lease_expires_commits_nothing(repo, bucket_workspace, store_proxy):
    paused, workspace = Event(), write_repository(repo).workspace

    def pause_at_the_first_table(method, path):
        if method != "HEAD" and ".parquet" in path and not paused.is_set():
            with (
                workspace.catalog.database.writing()
            ):  # So that it is not stopped in mid-heartbeat.
                build.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, build.pid, os.WSTOPPED)
            paused.set()

    store_proxy.fail("stall", after=pause_at_the_first_table)
    settings = {"CUPOLA_LEASE_SECONDS": "1", "MLFLOW_TRACKING_URI": "none://"}
    with repo.start("build", "--json", "--param", "stamp=1", **settings) as build:
        try:
            assert paused.wait(120)
            repo.build("--param", "stamp=2", MLFLOW_TRACKING_URI="none://")
            assert Project(repo.root).gc().aborted
        finally:
            build.send_signal(signal.SIGCONT)
        said = build.communicate()[0]
    assert build.returncode == 1
    assert "its lease expired" in said
    assert '"is_retryable": true' in said
    assert stamps(workspace) == (2, 2)
    check_gc_leaves_only_versions(repo)


@pytest.mark.slow
def test_a_store_that_vanishes_while_a_build_writes(
    repo, bucket_workspace, store_proxy, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "none://")
    write_repository(repo).build()
    tables = set()

    def at_the_second_table(method, path):
        if method in ("PUT", "POST") and ".parquet" in path:
            tables.add(path.partition("?")[0])
        return len(tables) == 2

    store_proxy.fail("vanish", after=at_the_second_table)
    error = repo.build("--param", "stamp=1", status=1)["/left"]["error"]
    assert f"Cannot write {bucket_workspace}" in error
    assert "failed or did not answer" in error
    assert is_short(error)
    store_proxy.recover()
    assert stamps(repo.workspace) == (0, 0)
    assert Project(repo.root).gc().size > 0
    repo.build("--param", "stamp=1")
    assert stamps(repo.workspace) == (1, 1)
    check_gc_leaves_only_versions(repo)


def test_a_commit_whose_reply_is_lost_keeps_its_files(workspace, monkeypatch):
    def lose_the_reply(*args):
        commit(*args)
        raise CupolaError("The connection was closed.")

    workspace.put("/rows", pd.DataFrame({"x": [1, 2]}))
    monkeypatch.setattr("cupola.engine.execution.job_run.commit", lose_the_reply)
    assert workspace.build(READERS["Arrow"], check=False)[0].status == "failed"
    assert workspace.build(READERS["Arrow"])[0].status == "fresh"
    assert workspace.dataset("/out").pandas()["x"].tolist() == [1, 2]


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 0x10
    file.write_bytes(data)


def rename_the_column(file):
    file.write_bytes(file.read_bytes().replace(b"amount", b"amoUnd"))


def change_the_first_page_type(file):
    data = bytearray(file.read_bytes())
    data[5] ^= 0x08
    file.write_bytes(data)


DAMAGE = {
    "flipped": flip_a_byte,
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-100]),
    "deleted": Path.unlink,
}
READERS = {
    "Spark": transform_df(Output("/out"), rows=Input("/rows"))(lambda rows: rows),
    "Arrow": transform.using(rows=Input("/rows"), out=Output("/out"))(
        lambda rows, out: out.write_table(rows.arrow())
    ),
    "Polars": transform.using(rows=Input("/rows"), out=Output("/out"))(
        lambda rows, out: out.write_table(rows.polars())
    ),
    "lazy Polars": transform.using(rows=Input("/rows"), out=Output("/out"))(
        lambda rows, out: out.write_table(rows.polars(lazy=True))
    ),
    "the user's own": transform.using(rows=Input("/rows"), out=Output("/out"))(
        lambda rows, out: out.write_table(pq.read_table(rows.path()))
    ),
    "DuckDB": transform.using(rows=Input("/rows"), out=Output("/out"))(
        lambda ctx, rows, out: out.write_table(ctx.duckdb().conn.sql("FROM rows"))
    ),
}


@pytest.mark.parametrize(
    "damage",
    [*DAMAGE.values(), rename_the_column, change_the_first_page_type],
    ids=[*DAMAGE, "footer", "page header"],
)
@pytest.mark.parametrize("writer", ["Spark", "Arrow"])
def test_a_damaged_data_file_is_named_by_every_reader(workspace, spark_session, writer, damage):
    rows = pd.DataFrame({"amount": np.random.default_rng(0).random(20_000)})
    workspace.put("/rows", spark_session.createDataFrame(rows) if writer == "Spark" else rows)
    file = Path(workspace.dataset("/rows").files[0])
    damage(file)
    for reader, job in READERS.items():
        [result] = workspace.build(job, check=False)
        assert f"{file}, of /rows@1, is missing or damaged" in str(result.error), reader
    with pytest.raises(CupolaError, match=file.name):
        workspace.dataset("/rows").pandas()
    workspace.put("/rows", rows)
    assert workspace.build(READERS["Arrow"])[0].status == "built"


def test_no_flipped_bit_changes_a_table_in_silence(workspace):
    workspace.put("/rows", pd.DataFrame({"x": np.arange(12) / 7, "s": ["a", "b", None] * 4}))
    view = workspace.dataset("/rows")
    file, rows = Path(view.files[0]), view.arrow()
    whole, refused = file.read_bytes(), 0
    for place, bit in product(range(len(whole)), (1, 2, 16)):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
        try:
            assert view.verified().arrow() == rows, (place, bit)
        except CupolaError:
            refused += 1
    assert refused > 2 * len(whole)


def test_no_flipped_bit_in_a_page_misleads_polars_or_the_scanner_of_duckdb(workspace, tmp_path):
    workspace.put("/rows", pd.DataFrame({"x": np.arange(12) / 7, "s": ["a", "b", None] * 4}))
    view = workspace.dataset("/rows")
    file, rows = Path(view.files[0]), view.arrow()
    readers = {
        "Polars": lambda: pl.scan_parquet(view.files_to_scan(tmp_path)).collect().to_dicts(),
        "scanner": lambda: view.arrow_dataset().to_table().to_pylist(),
    }
    whole, refused = file.read_bytes(), 0
    pages = range(4, footer_start(io.BytesIO(whole)))
    for place, bit in product(pages, (1, 2, 16)):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
        for name, read in readers.items():
            try:
                assert read() == rows.to_pylist(), (name, place, bit)
            except (
                CupolaError,
                OSError,
                pa.ArrowException,
                pl.exceptions.PolarsError,
                pl.exceptions.PanicException,
            ):
                refused += 1
    assert refused > 3 * len(pages)


def test_a_damaged_footer_is_found_by_samples_previous_files_and_format_1(workspace):
    @incremental()
    @transform.using(rows=Input("/rows"), out=Output("/out"))
    def opens_its_files(rows, out):
        files = out.filesystem("previous")
        for file in files.ls():
            files.open(file.path, "rb").close()
        out.write_table(rows.arrow())

    workspace.put("/rows", pd.DataFrame({"amount": [1.5]}))
    workspace.build(opens_its_files)
    view = workspace.dataset("/out")
    with_no_checksums = replace(view, checksums=dict.fromkeys(view.files))
    assert with_no_checksums.verified().rows == 1
    rename_the_column(file := Path(view.files[0]))
    workspace.append("/rows", pd.DataFrame({"amount": [2.5]}))
    for read in (
        lambda: view.head(1),
        with_no_checksums.verified,
        lambda: workspace.build(opens_its_files),
    ):
        with pytest.raises(CupolaError, match=file.name):
            read()


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_raw_file_is_named(workspace, damage):
    @transform.using(files=Input("/files"), out=Output("/out"))
    def opens(files, out):
        out.write_pandas(pd.DataFrame({"text": [files.filesystem().open("a.txt").read()]}))

    @transform.using(files=Input("/files"), out=Output("/out"))
    def takes_the_folder(files, out):
        out.write_pandas(pd.DataFrame({"text": [Path(files.path(), "a.txt").read_text()]}))

    workspace.put_files("/files", {"a.txt": "1234567890" * 30})
    [(_, file)] = workspace.dataset("/files").entries
    DAMAGE[damage](Path(file))
    for job in (opens, takes_the_folder):
        [result] = workspace.build(job, check=False)
        assert f"{file}, of /files@1, is missing or damaged" in str(result.error)


@pytest.mark.parametrize("damage", DAMAGE)
def test_any_damaged_model_file_is_named(workspace, damage):
    rows = noisy_rows()
    adapter = train(rows, "binary", features=ABC, rounds=3)
    predict = transform.using(rows=Input("/rows"), model=ModelInput("/model"), out=Output("/out"))(
        lambda rows, model, out: score(rows, model, into=out)
    )
    workspace.put("/rows", rows)
    for name in ("model.json", "state/booster.json", "state/spec.json", "state/profile.json"):
        workspace.put("/model", adapter)
        folder = workspace.catalog.folder(workspace.catalog.version("/model"))
        DAMAGE[damage](folder / name)
        [result] = workspace.build(predict, check=False)
        assert folder.name in result.error
        assert "damaged" in result.error
