"""What keeps the edit-build loop quick must never keep a stale result."""

import os
from pathlib import Path

import pandas as pd
import pytest

from cupola.catalog import promotion
from cupola.core.conf import usable_cores
from cupola.engine.execution.history import read_builds
from transforms.api import Input, Output, incremental, transform, transform_df
from warm_sessions import wait_until

needs_two_cores = pytest.mark.skipif(usable_cores() < 2, reason="jobs overlap only on a spare core")


@transform_df(Output("/totals"), rows=Input("/rows"))
def totals(rows):
    return rows.groupBy("key").sum("x").orderBy("key")


@transform.using(totals=Input("/totals"), out=Output("/copy"))
def copy(totals, out):
    out.write_table(totals.arrow())


def statuses(results):
    return [result.status for result in results]


def test_identical_data_stops_a_rebuild_from_spreading(workspace):
    def build_with(values):
        workspace.put("/rows", pd.DataFrame({"key": ["a", "a", "b"], "x": values}))
        return statuses(workspace.build([totals, copy]))

    assert build_with([1, 2, 5]) == ["built", "built"]
    assert build_with([1, 2, 5]) == ["fresh", "fresh"]
    assert build_with([2, 1, 5]) == ["built", "fresh"]
    assert build_with([0, 3, 5]) == ["built", "fresh"]
    assert build_with([0, 3, 6]) == ["built", "built"]
    assert workspace.dataset("/copy").pandas()["sum(x)"].tolist() == [3, 6]
    promotion.roll_back(workspace.catalog, workspace.catalog.version("/totals", 1))
    assert promotion.stale_after(workspace.catalog, "/totals") == ["/copy"]


@pytest.mark.parametrize(
    "second",
    [{"x": [2, 1]}, {"y": [1, 2]}, {"x": [1.0, 2.0]}, {"x": [1, 2], "y": [None, None]}],
)
def test_data_that_differs_at_all_is_new(workspace, second):
    workspace.put("/totals", pd.DataFrame({"x": [1, 2]}))
    workspace.build(copy)
    workspace.put("/totals", pd.DataFrame(second))
    assert statuses(workspace.build(copy)) == ["built"]


def test_files_are_the_same_only_under_the_same_names(workspace):
    names = [f"{digit * 32}.txt" for digit in "aab"]
    for name in names:
        workspace.put_files("/files", {name: "text"})
    first, second, third = (version.content for version in workspace.catalog.history("/files"))
    assert first == second != third


def test_an_incremental_run_that_adds_no_row_leaves_its_readers_fresh(workspace):
    @incremental()
    @transform_df(Output("/totals"), rows=Input("/rows"))
    def large(rows):
        return rows.where("x > 10")

    for value, expected in [(11, "built"), (1, "fresh"), (12, "built")]:
        workspace.append("/rows", pd.DataFrame({"x": [value]}))
        assert statuses(workspace.build([large, copy])) == ["built", expected]
    assert sorted(workspace.dataset("/copy").pandas()["x"]) == [11, 12]


NOTHING = """
    from transforms.api import Output, transform

    @transform.using(out=Output("/out"))
    def nothing(out): ...
"""
SCALES = """
    from transforms.api import Input, IntegerParam, Output, transform
    from rates import RATE

    @transform.using(rows=Input("/rows"), out=Output("/out"), extra=IntegerParam(0))
    def scale(rows, out, extra):
        with open("offset.txt") as file:
            out.write_table(rows.pandas() * RATE + int(file.read()) + extra.value)
"""


@pytest.mark.slow
def test_an_up_to_date_build_misses_no_change(repo, tmp_path):
    repo.write("jobs.py", SCALES)
    repo.write("offset.txt", "0")
    (rates := tmp_path / "rates.py").write_text("RATE = 2")

    def put(value):
        rows = repo.write("../rows.csv", f"x\n{value}\n")
        repo.cupola("import", rows, "/rows")

    def build(*args):
        repo.cupola("build", *args, PYTHONPATH=str(tmp_path))
        again = repo.cupola("build", *args, PYTHONPATH=str(tmp_path))
        assert "fresh   /out@" in again.stdout
        return repo.workspace.dataset("/out").pandas()["x"].item()

    put(1)
    assert build() == 2
    put(10)
    assert build() == 20
    before = rates.stat()
    rates.write_text("RATE = 3")
    os.utime(rates, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert build() == 30
    repo.write("offset.txt", "1")
    assert build() == 31
    assert build("--param", "extra=4") == 35
    assert build() == 31
    repo.write("more.py", SCALES.replace("/out", "/more"))
    assert repo.build(PYTHONPATH=str(tmp_path))["/more"]["status"] == "built"
    assert len(list(read_builds(repo.workspace))) == 7


def test_a_new_transform_behind_a_link_is_noticed(repo, tmp_path):
    repo.write("../elsewhere/jobs.py", NOTHING)
    repo.root.mkdir(exist_ok=True)
    (repo.root / "src").symlink_to(repo.root.with_name("elsewhere"))
    repo.build()
    repo.write("src/more.py", NOTHING.replace("/out", "/more"))
    assert repo.build()["/more"]["status"] == "built"


def test_code_that_reads_the_environment_on_import_is_always_imported(repo):
    repo.write(
        "jobs.py",
        """
        import os
        import pandas as pd
        from transforms.api import Output, transform

        REGION = os.environ["REGION"]

        @transform.using(out=Output("/out"))
        def region(out):
            out.write_table(pd.DataFrame({"region": [REGION]}))
        """,
    )
    found = [repo.build(REGION=region)["/out"]["status"] for region in ("eu", "eu", "us")]
    assert found == ["built", "fresh", "built"]


MEETING = """
    import os, time
    from pathlib import Path
    import pandas as pd
    from transforms.api import Input, Output, transform

    def meeting(me, other):
        @transform.using(out=Output(f"/{{me}}"))
        def meet(out):
            Path(f".{{me}}").touch()
            for _ in range({tenths}):
                if met := Path(f".{{other}}").exists():
                    break
                time.sleep(0.1)
            {then}
            out.write_table(pd.DataFrame({{"met": [int(met)]}}))
        return meet

    BOTH = [meeting("a", "b"), meeting("b", "a")]

    @transform.using(a=Input("/a"), b=Input("/b"), out=Output("/met"))
    def after(a, b, out):
        out.write_table(a.pandas() + b.pandas())
"""


@needs_two_cores
def test_jobs_that_leave_a_core_idle_overlap(repo):
    repo.write("jobs.py", MEETING.format(tenths=300, then=""))
    assert repo.build()["/met"]["metrics"] == {"met": 2}
    [a, b, after] = sorted(next(read_builds(repo.workspace)).jobs, key=lambda job: job["started"])
    assert a["started"] + a["seconds"] > b["started"]
    assert after["started"] > b["started"] + b["seconds"] - 0.01


def test_jobs_can_be_kept_to_one_at_a_time(repo):
    repo.write("jobs.py", MEETING.format(tenths=30, then=""))
    assert repo.build("--jobs", 1)["/met"]["metrics"] == {"met": 1}


@needs_two_cores
def test_a_job_that_is_killed_in_company_runs_again_alone(repo):
    once = (
        'if me == "a" and not Path(".died").exists(): open(".died", "w"); os.kill(os.getpid(), 9)'
    )
    repo.write("jobs.py", MEETING.format(tenths=300, then=once))
    assert [job["status"] for job in repo.build().values()] == ["built"] * 3
    assert (repo.root / ".died").exists()


RANGE = """
    from transforms.api import Output, transform_df

    @transform_df(Output("/out"))
    def numbers(ctx):
        return ctx.spark_session.range(3)
"""


@pytest.mark.slow
def test_an_archive_is_recorded_after_the_first_build_and_later_jvms_map_it(repo, tmp_path):
    maps = 'print(open(f"/proc/{ctx.spark_session._sc._gateway.proc.pid}/maps").read())'
    if not Path("/proc/self/maps").exists():
        pytest.skip("it reads what the JVM has mapped from /proc")
    repo.write("jobs.py", RANGE.replace("return", f"{maps}; return"))
    cache = {"CUPOLA_CACHE": str(tmp_path / "a cache")}
    repo.cupola("build", **cache)
    assert not list(tmp_path.glob("a cache/*.jsa"))
    [archive] = wait_until(lambda: list(tmp_path.glob("a cache/*.jsa")), seconds=900)
    assert str(archive) in repo.cupola("build", "--force", **cache).stdout
    assert str(archive) not in repo.cupola("build", "--force", CUPOLA_CACHE="").stdout


@pytest.mark.slow
def test_a_java_that_cannot_record_still_builds(repo, tmp_path):
    repo.write("jobs.py", RANGE)
    unable = {"CUPOLA_CACHE": str(tmp_path), "JAVA_TOOL_OPTIONS": "-Xshare:off"}
    assert repo.build(**unable)["/out"]["rows"] == {"/out": 3}
    [archive] = wait_until(lambda: list(tmp_path.glob("*.jsa")), seconds=900)
    assert archive.stat().st_size == 0
