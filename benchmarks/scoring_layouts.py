"""Time and a task's peak memory as tables grow, and on awkward file layouts. Linux only."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from cupola import BoosterModelAdapter, score
from cupola.data.dataset_view import DatasetView


def in_a_new_process(view: DatasetView, model: Path, keep: list[str] | None) -> tuple[float, int]:
    """Seconds, the kernel's compilation included, and the peak megabytes of all its tasks."""
    adapter = BoosterModelAdapter.load_from(model)
    with TemporaryDirectory() as folder:
        started = time.perf_counter()
        score(view, adapter, keep, into=folder)
        seconds = time.perf_counter() - started
        assert DatasetView.of_files(sorted(Path(folder).iterdir())).rows == view.rows
    status = Path("/proc/self/status").read_text()
    return seconds, int(status.partition("VmHWM:")[2].split()[0]) >> 10


def main() -> None:
    from common import (
        WIDE,
        print_heading,
        print_row,
        wide_booster,
        wide_table,
    )  # Not in the children.

    usual = wide_table(4_000_000)
    layouts = {
        "4M rows in 8 files": usual,
        "40M rows in 80 files": DatasetView(usual.row_ranges * 10, usual.schema),
        "4M rows in one row group": wide_table(4_000_000, files=1, group=4_000_000),
        "4M rows in 4,000 files": wide_table(4_000_000, files=4000),
    }
    print_heading(["Table", "Keeping the id", "Peak memory", "Keeping all", "Peak memory"])
    with TemporaryDirectory() as model:
        BoosterModelAdapter(wide_booster(300, 6), features=WIDE).save_to(model)
        for name, view in layouts.items():
            cells = [name]
            for keep in (["id"], None):
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    seconds, peak = pool.submit(in_a_new_process, view, Path(model), keep).result()
                cells += [f"{seconds:.1f} s", f"{peak} MB"]
            print_row(cells)


if __name__ == "__main__":
    main()
