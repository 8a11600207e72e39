"""The edit-build loop, against stock PySpark. Each figure is a whole process, start-up included."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pandas as pd

from common import print_heading, print_row
from cupola import Workspace

REPEATS = 7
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


def seconds(folder: Path, *arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def cupola(folder: Path, command: str) -> float:
    return seconds(folder, "-m", "cupola", *command.split())


def one_job(folder: Path) -> None:
    pd.DataFrame({"k": list(range(10)) * 1000, "v": range(10_000)}).to_parquet(
        folder / "rows.parquet"
    )
    cupola(folder, "import rows.parquet /rows")
    (folder / "jobs.py").write_text(TRANSFORM.format(edit=0))
    first = cupola(folder, "build")
    times: dict[str, list[float]] = {}
    for edit in range(1, REPEATS + 1):
        (folder / "jobs.py").write_text(TRANSFORM.format(edit=edit))
        turn = {
            "Stock PySpark": seconds(folder, "-c", STOCK.format(edit=edit)),
            "`build`, after an edit": cupola(folder, "build"),
            "`build`, up to date": cupola(folder, "build"),
            **{f"`{c.split()[0]}`": cupola(folder, c) for c in ("ls", "show /totals", "log")},
        }
        for name, took in turn.items():
            times.setdefault(name, []).append(took)
        ours = Workspace(folder / ".cupola").dataset("/totals").pandas()
        assert sorted(ours.values.tolist()) == sorted(
            pd.read_parquet(folder / "stock").values.tolist()
        )
    stock = median(times["Stock PySpark"])
    print_heading(["One small job", "Time", "Against stock"])
    for name, took in [*times.items(), ("The first `build` on a machine", [first])]:
        print_row([name, f"{median(took):.2f} s", f"{stock / median(took):.1f}x"])


def independent_jobs(folder: Path) -> None:
    print_heading(["Four independent jobs", "`--jobs 1`", "Default"])
    for kind, (decorator, work) in KINDS.items():
        (folder / "jobs.py").write_text(INDEPENDENT.format(decorator=decorator, work=work))
        ways = ("build --force --jobs 1", "build --force")
        print_row([kind, *(f"{min(cupola(folder, way) for _ in range(2)):.1f} s" for way in ways)])


if __name__ == "__main__":
    os.environ.pop("CUPOLA_WORKSPACE", None)
    with TemporaryDirectory() as scratch, TemporaryDirectory() as cache:
        os.environ["CUPOLA_CACHE"] = cache
        one_job(Path(scratch))
        if "--one-job" not in sys.argv:
            independent_jobs(Path(scratch))
