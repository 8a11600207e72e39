"""How planning and incremental builds grow, and what watching for drift adds to scoring."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pyarrow as pa

from common import WIDE, best_seconds, print_heading, print_row, wide_booster, wide_table
from cupola import BoosterModelAdapter, score
from cupola.testing.harness import Harness
from transforms.api import Input, Output, incremental, transform

MODULE = """
from transforms.api import Input, Output, transform_df

@transform_df(Output("/{0}"){1})
def step(**inputs): ...
"""


def planning(folder: Path) -> None:
    print_heading(["Transforms in a chain", "`cupola check`"])
    for count in (1, 100, 1000, 10_000):
        (repository := folder / str(count)).mkdir()
        for n in range(count):
            (repository / f"step{n}.py").write_text(
                MODULE.format(n, f', a=Input("/{n - 1}")' * (n > 0))
            )
        command = [sys.executable, "-m", "cupola", "check", "--repo", repository]
        seconds = best_seconds(partial(subprocess.check_output, command), 1)
        print_row([f"{count:,}", f"{seconds:.1f} s"])


def appends(folder: Path) -> None:
    @incremental()
    @transform.using(rows=Input("/in"), out=Output("/out"))
    def copy(rows, out):
        out.write_table(rows.arrow())

    workspace, rows = (
        Harness(folder / "workspace", lambda: None, folder / "1"),
        pa.table({"n": range(10_000)}),
    )

    def step() -> None:
        workspace.append("/in", rows)
        workspace.build(copy)

    print_heading(["Appends so far", "Appending 10,000 rows and building"])
    for done in range(0, 1001, 5):
        seconds = best_seconds(step, 5)
        if done in (10, 100, 1000):
            print_row([f"{done:,}", f"{seconds * 1000:.0f} ms"])


def watching(folder: Path) -> None:
    table, model = wide_table(4_000_000), BoosterModelAdapter(wide_booster(300, 6), WIDE)
    outputs = (folder / f"scored{n}" for n in range(100))

    def once() -> float:
        return best_seconds(lambda: score(table, model, "id", into=next(outputs)), 1)

    watched, unwatched = [], []
    for _ in range(5):
        watched.append(once())
        with patch("cupola_adapters.monitor.Monitor.observe"):
            unwatched.append(once())
    print_heading(["Scoring 4M rows", "Without counting nulls"])
    print_row([f"{min(watched):.2f} s", f"{min(unwatched):.2f} s"])


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for part in (planning, watching, appends):
            part(Path(scratch))
