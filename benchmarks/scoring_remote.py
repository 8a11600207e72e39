"""Scoring from a bucket into a bucket, and through Spark Connect. Every output is compared.

The store is SeaweedFS on loopback, which must be on the PATH as `weed`. It shares the cores, and
has none of a real store's latency.
"""

import argparse
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch
from uuid import uuid4

import numpy as np
import psutil
from pyspark.sql import SparkSession

from common import CACHE, WIDE, print_heading, print_row, wide_booster, wide_table
from cupola import BoosterModelAdapter, score
from cupola.core.conf import usable_cores
from cupola.data import storage
from cupola.data.dataset_view import DatasetView
from cupola.data.storage.file_systems import file_system
from cupola.spark.capabilities import Capabilities

sys.path.append(str(Path(__file__).parents[1] / "tests"))

_WARM_UP_ROWS = 100_000
_S3A = {
    "path.style.access": "true",
    "connection.ssl.enabled": "false",
    "aws.credentials.provider": "com.amazonaws.auth.EnvironmentVariableCredentialsProvider",
    "change.detection.mode": "none",  # With it, the commit's copy fails on SeaweedFS.
    # Newer Hadoop gives these with units, which an older connector cannot parse.
    "connection.timeout": "200000",
    "connection.establish.timeout": "30000",
    "threads.keepalivetime": "60",
    "multipart.purge.age": "86400",
}


@dataclass(frozen=True)
class Place:
    """The table, and a folder for outputs, on the local disk or in the bucket."""

    table: DatasetView
    small: DatasetView
    folder: str

    def new_folder(self) -> str:
        return storage.join(self.folder, uuid4().hex)


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    """Of this benchmark's processes together: the driver, Spark, its workers and the store."""
    scores: np.ndarray


def booster() -> Any:
    model = wide_booster(300, 6)
    model.feature_names = WIDE
    return model


def cpu_seconds() -> float:
    processes = psutil.Process(os.getppid()).children(recursive=True)
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def measure(write: Callable[[DatasetView, str], object], place: Place, repeats: int) -> Timing:
    write(place.small, place.new_folder())  # Starts the workers and warms the JVM.
    runs = []
    for _ in range(repeats):
        folder, cpu, started = place.new_folder(), cpu_seconds(), time.perf_counter()
        write(place.table, folder)
        runs.append((time.perf_counter() - started, cpu_seconds() - cpu))
    parts = [f.path for f in storage.list_files(folder) if f.path.startswith("part-")]
    rows = DatasetView.of_files([storage.join(folder, part) for part in parts]).arrow()
    rows = rows.sort_by("id")
    return Timing(*min(runs), np.c_[rows["id"], rows["probability_1"]])


def scorer() -> Callable[[DatasetView, str], None]:
    adapter = BoosterModelAdapter(booster())
    return lambda view, folder: score(view, adapter, "id", into=folder, verbose=False)


def on_classic(disk: Place, bucket: Place, jars: Path | None, repeats: int) -> dict[str, Timing]:
    from cupola.engine.jvm import start_session
    from scoring_tables import pandas_udf

    settings = {"spark.master": f"local[{usable_cores()}]", "spark.driver.memory": "6g"}
    if jars:
        s3a = _S3A | {"endpoint": os.environ["AWS_ENDPOINT_URL"]}
        s3a["endpoint.region"] = os.environ["AWS_REGION"]
        settings |= {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()}
        settings["spark.hadoop.parquet.hadoop.vectored.io.enabled"] = "false"
        settings["spark.driver.extraClassPath"] = f"{jars.resolve()}/*"
    (scratch := CACHE / "spark").mkdir(parents=True, exist_ok=True)
    spark = start_session(settings, scratch)
    spark.sparkContext.setLogLevel("ERROR")
    ours, predict = scorer(), pandas_udf(booster(), spark)

    def peer(view: DatasetView, folder: str) -> None:
        *files, folder = (name.replace("s3://", "s3a://") for name in [*view.files, folder])
        rows = spark.read.schema(view.schema.to_spark()).parquet(*files)
        predict(rows).select("id", "probability_1").write.parquet(folder)

    found = {"disk": measure(ours, disk, repeats), "bucket": measure(ours, bucket, repeats)}
    with patch.object(Capabilities, "is_cluster", True):
        found["tasks"] = measure(ours, bucket, repeats)
    found["peer"] = measure(peer, bucket if jars else disk, repeats)
    spark.stop()
    return found


@contextmanager
def connected(url: str | None) -> Iterator[None]:
    spark = url and SparkSession.builder.remote(url).getOrCreate()
    try:
        yield
    finally:
        if spark:
            spark.stop()


def on_connect(bucket: Place, url: str, repeats: int) -> Timing:
    with connected(url):
        return measure(scorer(), bucket, repeats)


def download_seconds(view: DatasetView) -> float:
    """Time the transfer of a table's bytes alone, which no reader of the bucket can avoid."""
    system = file_system(view.files[0])[0]

    def download(file: str) -> None:
        with system.open_input_stream(file.partition("://")[2]) as stream:
            while stream.read_buffer(8 << 20):
                pass

    started = time.perf_counter()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(download, view.files))
    return time.perf_counter() - started


def peak_megabytes(view: DatasetView, folder: str, url: str | None) -> float:
    with connected(url):
        scorer()(view, folder)
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # On Linux, getrusage would give the parent's peak.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """A process can have one kind of session, and its peak memory never falls."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def uploaded(view: DatasetView, folder: str) -> DatasetView:
    copies = [storage.join(folder, Path(file).name) for file in view.files]
    for file, copy in zip(view.files, copies, strict=True):
        storage.upload(file, copy)
    return DatasetView.of_files(copies)


def print_timings(found: dict[str, Timing], has_jars: bool) -> None:
    names = {
        "peer": f"`pandas_udf`, {'bucket, through s3a' if has_jars else 'local disk'}",
        "disk": "`score`, local disk",
        "bucket": "`score`, bucket",
        "tasks": "`score`, bucket, as classic Spark tasks",
        "connect": "`score`, bucket, through Connect",
    }
    print_heading(["Way", "Time", "CPU time"])
    for key, name in names.items():
        np.testing.assert_allclose(found[key].scores, found["peer"].scores, rtol=0, atol=1e-6)
        print_row([name, f"{found[key].seconds:.2f} s", f"{found[key].cpu_seconds:.1f} s"])
    print_heading(["Ratio of times", "Measured", "Of CPU times", "Target"])
    for name, above, below, target in [
        ("`pandas_udf` to `score`", "peer", "bucket", "8x or more"),
        ("Bucket to local disk", "bucket", "disk", "1.5x or less"),
        ("Connect to classic tasks", "connect", "tasks", "1.3x or less"),
        ("Connect to threads", "connect", "bucket", ""),
    ]:
        first, second = found[above], found[below]
        ratios = first.seconds / second.seconds, first.cpu_seconds / second.cpu_seconds
        print_row([name, *(f"{ratio:.2f}x" for ratio in ratios), target])


def main() -> None:
    from bucket import object_store_server
    from connect_server import spark_connect_server

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument(
        "--jars", type=Path, help="a folder with hadoop-aws and its SDK; or the peer reads the disk"
    )
    options = parser.parse_args()
    table, small = wide_table(options.rows), wide_table(_WARM_UP_ROWS)
    booster()

    with object_store_server() as store, TemporaryDirectory() as folder:
        os.environ.update(store.environment)
        disk = Place(table, small, folder)
        bucket = Place(
            *(uploaded(v, store.new_prefix()) for v in (table, small)), store.new_prefix()
        )
        found = in_new_process(on_classic, disk, bucket, options.jars, options.repeats)
        download = min(download_seconds(bucket.table) for _ in range(options.repeats))
        with spark_connect_server(f"local[{usable_cores()}]") as url:
            found["connect"] = in_new_process(on_connect, bucket, url, options.repeats)
            print_timings(found, bool(options.jars))
            print(f"\nDownloading the table and doing nothing else takes {download:.2f} s.")
            print_heading(["Rows", "Peak memory", "Of a Connect client"])
            for times in (1, 10):
                view = replace(bucket.table, row_ranges=bucket.table.row_ranges * times)
                alone = in_new_process(peak_megabytes, view, bucket.new_folder(), None)
                client = in_new_process(peak_megabytes, view, bucket.new_folder(), url)
                print_row([f"{view.rows:,}", f"{alone:.0f} MB", f"{client:.0f} MB"])


if __name__ == "__main__":
    main()
