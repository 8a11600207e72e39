"""The edit-build loop, against stock PySpark. Each figure is a whole process, start-up included."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pandas as pd
import psutil

from common import print_heading, print_row
from cupola import Workspace
from cupola.warm.sessions import list_sessions, stop_sessions

REPEATS = 7
STOCK_NAME = "Stock PySpark"
QUERY = 'rows.groupBy("k").agg((F.sum("v") + {edit}).alias("total"))'
STOCK = f"""
from pyspark.sql import SparkSession, functions as F
rows = SparkSession.builder.getOrCreate().read.parquet("rows.parquet")
{QUERY}.write.mode("overwrite").parquet("stock")
"""
TRANSFORM = f"""
from pyspark.sql import functions as F
from transforms.api import Input, Output, transform_df

@transform_df(Output("/totals"), rows=Input("/rows"))
def totals(rows):
    return {QUERY}
"""
TEST = """
from pathlib import Path
from jobs import totals

def test_totals(spark_session):
    rows = spark_session.range(1).selectExpr("id AS k", "id AS v")
    assert totals(rows).first().total == int(Path("expected.txt").read_text())
"""
FIT = """
from cupola import train
from palantir_models.transforms import ModelOutput
from transforms.api import Input, transform

@transform.using(rows=Input("/rows"), model=ModelOutput("/model"))
def fit(rows, model):
    model.publish(train(rows, "v", rounds=50))
"""
INDEPENDENT = """
import time
import pandas as pd
from transforms.api import Output, transform

def job(n):
    @{decorator}(out=Output(f"/{{n}}"))
    def work(ctx, out):
        {work}
        out.write_pandas(pd.DataFrame({{"n": [n]}}))
    return work

JOBS = [job(n) for n in range(4)]
"""
KINDS = {
    "Lightweight, each using one core": (
        "transform.using",
        "sum(i * i for i in range(60_000_000))",
    ),
    "Lightweight, with next to no work": ("transform.using", ""),
    "Spark, each waiting 8 s": ("transform", "time.sleep(8)"),
    "Spark, each using all cores": (
        "transform",
        'ctx.spark_session.range(300_000_000).selectExpr("max(xxhash64(id, sin(id)))").collect()',
    ),
}


def run(folder: Path, *arguments: str, warm: bool = False) -> tuple[float, str]:
    """Return how long a Python process took, and what it printed."""
    environment = os.environ | {"CUPOLA_WARM": str(int(warm))}
    started = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, *arguments], cwd=folder, env=environment, stderr=subprocess.DEVNULL
    )
    return time.perf_counter() - started, printed.decode()


def cupola(folder: Path, command: str, warm: bool = False) -> float:
    return run(folder, "-m", "cupola", *command.split(), warm=warm)[0]


def wait_for_background_work() -> None:
    """Pause until the sessions are quiet, since their work would slow whatever is timed next."""

    def used() -> float:
        total = 0.0
        for session in list_sessions():
            with suppress(psutil.Error):
                process = psutil.Process(session.pid)
                total += sum(sum(each.cpu_times()[:2]) for each in (process, *process.children()))
        return total

    before = -1.0
    while abs((now := used()) - before) > 0.05:
        before = now
        time.sleep(1)


class OneJob:
    """Times commands on a repository of one job, and checks what each of them gave."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.edits = folder, 0
        self.times: dict[str, list[float]] = {}
        self.rows = pd.DataFrame({"k": list(range(10)) * 1000, "v": range(10_000)})
        self.rows.to_parquet(folder / "rows.parquet")
        cupola(folder, "import rows.parquet /rows")
        (folder / "test_jobs.py").write_text(TEST)

    def edit(self) -> None:
        self.edits += 1
        (self.folder / "jobs.py").write_text(TRANSFORM.format(edit=self.edits))

    def timed(self, name: str, *arguments: str, warm: bool = False, pause: bool = True) -> str:
        if pause:
            wait_for_background_work()
        took, printed = run(self.folder, *arguments, warm=warm)
        self.times.setdefault(name, []).append(took)
        return printed

    def check(self, totals: pd.DataFrame) -> None:
        expected = self.rows.groupby("k")["v"].sum() + self.edits
        assert dict(totals[["k", "total"]].values.tolist()) == expected.to_dict()

    def stock(self) -> None:
        self.timed(STOCK_NAME, "-c", STOCK.format(edit=self.edits))
        self.check(pd.read_parquet(self.folder / "stock"))

    def build(self, name: str, warm: bool, pause: bool = True) -> None:
        self.edit()
        self.timed(name, "-m", "cupola", "build", warm=warm, pause=pause)
        self.check(Workspace(self.folder / ".cupola").dataset("/totals").pandas())

    def preview(self, name: str, warm: bool) -> None:
        self.edit()
        printed = self.timed(name, "-m", "cupola", "preview", "/totals", "--json", warm=warm)
        self.check(pd.DataFrame(json.loads(printed)["outputs"]["/totals"]["rows"]))

    def test(self, name: str, warm: bool) -> None:
        self.edit()
        (self.folder / "expected.txt").write_text(str(self.edits))
        assert "1 passed" in self.timed(name, "-B", "-m", "pytest", "-q", warm=warm)


def one_job(folder: Path, cache: Path) -> None:
    job = OneJob(folder)
    job.build("The first `build` on a machine", warm=False)
    while not list(cache.glob("*.jsa")):
        time.sleep(1)
    job.build("The `build` that starts a session", warm=True)
    job.test("The `pytest` that starts a session", warm=True)
    firsts, job.times = job.times, {}
    for _ in range(REPEATS):
        job.stock()
        for kind, warm in (("warm", True), ("cold", False)):
            job.build(f"`build` after an edit, {kind}", warm)
            if warm:
                job.build("`build` straight after another, warm", warm, pause=False)
            job.timed(f"`build`, up to date, {kind}", "-m", "cupola", "build", warm=warm)
            job.preview(f"`preview` after an edit, {kind}", warm)
            job.test(f"`pytest` after an edit, {kind}", warm)
        for command in ("ls", "show /totals", "log"):
            job.timed(f"`{command.split()[0]}`", "-m", "cupola", *command.split(), pause=False)
    stock = median(job.times[STOCK_NAME])
    print_heading(["One small job", "Time", "Against stock"])
    for name, took in (job.times | firsts).items():
        print_row([name, f"{median(took):.2f} s", f"{stock / median(took):.1f}x"])


def small_fit(folder: Path) -> None:
    """Set a job's own time beside that of the whole command, which also registers its model."""
    (folder / "jobs.py").write_text(FIT)
    print_heading(["A small fit", "The job", "The whole command"])
    for kind, warm in (("Cold", False), ("Warm", True)):
        jobs, commands = [], []
        for _ in range(REPEATS):
            time.sleep(3 * warm)  # An idle session imports MLflow.
            wait_for_background_work()
            took, printed = run(folder, "-m", "cupola", "build", "--force", "--json", warm=warm)
            jobs.append(json.loads(printed)["jobs"][0]["seconds"])
            commands.append(took)
        print_row([kind, f"{median(jobs):.2f} s", f"{median(commands):.2f} s"])


def independent_jobs(folder: Path) -> None:
    print_heading(["Four independent jobs", "`--jobs 1`", "Default"])
    for kind, (decorator, work) in KINDS.items():
        (folder / "jobs.py").write_text(INDEPENDENT.format(decorator=decorator, work=work))
        ways = ("build --force --jobs 1", "build --force")
        print_row([kind, *(f"{min(cupola(folder, way) for _ in range(2)):.1f} s" for way in ways)])


if __name__ == "__main__":
    os.environ.pop("CUPOLA_WORKSPACE", None)
    with TemporaryDirectory() as scratch, TemporaryDirectory(dir="/tmp") as cache:
        os.environ.update(CUPOLA_CACHE=cache, TMPDIR=cache)  # The user's own sessions stay apart.
        try:
            one_job(Path(scratch), Path(cache))
            (Path(scratch) / "test_jobs.py").unlink()
            small_fit(Path(scratch))
        finally:
            stop_sessions()
        if "--one-job" not in sys.argv:
            independent_jobs(Path(scratch))
