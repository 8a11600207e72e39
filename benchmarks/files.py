"""Importing a CSV file, against converting it to Parquet with pandas, Polars and DuckDB.

Arguments are sizes in MB: 50 500 5000 by default. Each run is a whole process, start-up included.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv

from common import CACHE, print_heading, print_row, wide_rows

PEERS = {
    "pandas": "import pandas; pandas.read_csv(CSV, parse_dates=['day', 'at'], "
    "float_precision='round_trip').to_parquet(OUT)",
    "Polars": "import polars; polars.scan_csv(CSV, try_parse_dates=True).sink_parquet(OUT)",
    "DuckDB": "import duckdb; duckdb.sql(f\"COPY (FROM '{CSV}') TO '{OUT}'\")",
}
PANDAS_MEMORY_PER_BYTE = 4
# A child's peak counts the memory of the process that forked it, so a small one does the forking.
MEASURE = (
    "import resource, subprocess, sys; "
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def orders(rows: int, seed: int) -> pa.Table:
    """Ids, counts, prices, measurements with gaps, text, dates and times."""
    random, numbers = np.random.default_rng(seed), wide_rows(rows, seed, width=12)
    at = np.datetime64("2020-01-01T00:00:00") + random.integers(0, 10**8, rows)
    return pa.table(
        {
            "id": numbers["id"],
            "count": random.integers(0, 500, rows),
            "price": random.integers(1, 10**6, rows) / 100,
            **{f"x{n}": pa.array(numbers[f"x{n}"].round(6)) for n in range(6)},
            "city": random.choice(["Oslo", "Lima", "New York", "Accra", "Kyoto"], rows),
            "customer": np.char.add("C-", random.integers(0, 10**7, rows).astype(str)),
            "day": at.astype("datetime64[D]"),
            "at": at,
        }
    )


def csv_of(megabytes: float) -> Path:
    file = CACHE / f"orders-{megabytes:g}.csv"
    if not file.exists():
        CACHE.mkdir(exist_ok=True)
        rows, seed = min(100_000, int(megabytes * 1000) + 1), 0
        with (draft := file.with_suffix(".draft")).open("wb") as stream:
            while stream.tell() < megabytes * 1e6:
                options = csv.WriteOptions(include_header=not seed, quoting_style="none")
                csv.write_csv(orders(rows, seed), stream, options)
                seed += 1
        draft.rename(file)
    return file


def command(tool: str, file: Path, folder: Path) -> list[str]:
    if tool == "Cupola":
        return [sys.executable, "-m", "cupola", "import", str(file), "/rows", "--repo", str(folder)]
    paths = f"CSV, OUT = {str(file)!r}, {str(folder / 'out.parquet')!r}"
    return [sys.executable, "-c", f"{paths}; {PEERS[tool]}"]


def measure(tool: str, file: Path, folder: Path) -> tuple[float, float]:
    """Seconds, and peak resident MB."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    started = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", MEASURE, *command(tool, file, folder)])
    return time.perf_counter() - started, int(peak) / (1e6 if sys.platform == "darwin" else 1e3)


def contents(folder: Path) -> tuple[int, int]:
    """The count of rows and a hash of their values. pandas has no type for dates."""
    rows = duckdb.read_parquet(list(map(str, folder.rglob("*.parquet"))))
    alike = rows.select("* REPLACE (day::DATE AS day)")
    return alike.aggregate("count(*), sum(hash(*COLUMNS(*)))").fetchall()[0]


def compare(megabytes: float, folder: Path) -> None:
    file, cells, expected = csv_of(megabytes), [], None
    for tool in ["Cupola", *PEERS]:
        needed = PANDAS_MEMORY_PER_BYTE * file.stat().st_size
        if tool == "pandas" and needed > psutil.virtual_memory().available:
            cells.append("would not fit in memory")
            continue
        seconds, peak = min(
            measure(tool, file, folder) for _ in range(1 if megabytes > 1000 else 3)
        )
        expected = expected or contents(folder)
        assert contents(folder) == expected, f"{tool} gave other values than Cupola"
        cells.append(f"{seconds:.1f} s, {peak:,.0f} MB")
    print_row([f"{megabytes:,g} MB", *cells])


if __name__ == "__main__":
    os.environ.pop("CUPOLA_WORKSPACE", None)
    print_heading(["CSV", "`cupola import`", *PEERS])
    with TemporaryDirectory() as scratch:
        for size in sys.argv[1:] or (50, 500, 5000):
            compare(float(size), Path(scratch) / "run")
