"""How planning and incremental builds grow, and what watching for drift adds to scoring.

Arguments choose among planning, watching and appends.
"""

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
import pyarrow as pa
from transforms.api import Input, Output, transform

@transform.using(out=Output("/{0}"){1})
def step(out, **inputs):
    out.write_table(pa.table(dict(n=[{0}])))
"""


def command_seconds(repository: Path, line: str) -> str:
    command = [sys.executable, "-m", "cupola", *line.split(), "--repo", repository]
    return f"{best_seconds(partial(subprocess.check_output, command), 1):.1f} s"


def planning(folder: Path) -> None:
    commands = ["check", "build", "build", "graph", "report"]
    print_heading(["Transforms in a chain", "`check`", "`build`", "Again", "`graph`", "`report`"])
    for count in (10, 100, 1000):
        (repository := folder / str(count)).mkdir()
        for n in range(count):
            (repository / f"step{n}.py").write_text(
                MODULE.format(n, f', a=Input("/{n - 1}")' * (n > 0))
            )
        print_row([f"{count:,}", *(command_seconds(repository, line) for line in commands)])


def appends(folder: Path) -> None:
    """One dataset gets nearly all the transactions, which is the worst case."""

    @incremental()
    @transform.using(rows=Input("/in"), out=Output("/out"))
    def copy(rows, out):
        out.write_table(rows.arrow())

    (repository := folder / "appends").mkdir()
    workspace = Harness(repository / ".cupola", lambda: None, repository)
    rows = pa.table({"n": range(1000)})

    def step() -> None:
        workspace.append("/in", rows)
        workspace.build(copy)

    commands = ["ls", "show /in", "log", "gc --keep 1 --dry-run"]
    print_heading(["Transactions", "An append and build", "`ls`", "`show`", "`log`", "`gc`"])
    for size in (100, 1000, 10_000):
        for _ in range(size - len(workspace.catalog.history())):
            workspace.append("/in", rows)
        seconds = best_seconds(step, 4)
        looks = (command_seconds(repository, line) for line in commands)
        print_row([f"{size:,}", f"{seconds * 1000:.0f} ms", *looks])


def watching(folder: Path) -> None:
    table, model = wide_table(4_000_000), BoosterModelAdapter(wide_booster(300, 6), WIDE)
    outputs = (folder / f"scored{n}" for n in range(100))

    def once() -> float:
        return best_seconds(lambda: score(table, model, "id", into=next(outputs)), 1)

    watched, unwatched = [], []
    for _ in range(5):
        watched.append(once())
        with patch("cupola_adapters.drift_monitor.Monitor.observe"):
            unwatched.append(once())
    print_heading(["Scoring 4M rows", "Without counting nulls"])
    print_row([f"{min(watched):.2f} s", f"{min(unwatched):.2f} s"])


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for part in (planning, watching, appends):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part(Path(scratch))
