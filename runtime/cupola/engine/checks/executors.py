"""Runs the queries of a large dataset's checks in Spark tasks, each on one split of the rows.

A query that needs whole groups, or that looks values up in another large dataset, has its rows
shuffled by a hash of the key first. They cross Spark as serialised Arrow batches, so that no value
is converted, and each task runs the same SQL that the driver would.
"""

import logging
import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from cupola.core.conf import scratch_folder
from cupola.core.errors import CupolaError
from cupola.data import storage
from cupola.data.dataset_view import RowRange
from cupola.data.duckdb_streams import Read
from cupola.data.parquet import rebatched
from cupola.engine.checks.database import (
    ROWS,
    Database,
    Query,
    QueryError,
    Scan,
    open_database,
)
from cupola.spark.capabilities import capabilities
from cupola.spark.executors import (
    cancel_scope,
    hosts_without,
    is_cluster,
    on_executors,
    prepare_executors,
    run_tasks,
)
from cupola.spark.task_errors import plain_task_errors

MAX_ROWS_SETTING = "spark.cupola.checks.maxRowsOnDriver"
MAX_ROWS_ON_DRIVER = 10_000_000

_MAX_ROWS_PER_TASK = 4_000_000
_ROWS_HASHED_AT_ONCE = 1 << 20
_BUCKETS_PER_TASK = 8  # Spark hashes the buckets onto tasks, so one each would be uneven.
_MAX_CHUNK_BYTES = 1 << 14  # Spark hands a task 10,000 chunks at once.

Outcome: TypeAlias = pa.Table | QueryError
"""A task returns the error of its query, since another attempt would fail in the same way."""


@dataclass
class Executors:
    """Runs queries in a session's tasks, where the data is large and the tasks can read it."""

    spark: SparkSession
    description: str
    max_rows_on_driver: int
    _can_read: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def of(cls, spark: SparkSession, description: str) -> "Executors | None":
        """Return the session's executors, or None if checks should stay in this process."""
        session = capabilities(spark)
        setting = (
            session.setting(MAX_ROWS_SETTING)
            if session.is_connect
            else spark.conf.get(MAX_ROWS_SETTING, None)
        )
        if not setting:
            return cls(spark, description, MAX_ROWS_ON_DRIVER) if session.is_cluster else None
        if not setting.isdecimal():
            raise CupolaError(f"{MAX_ROWS_SETTING} is {setting!r}. Set it to a number of rows.")
        return cls(spark, description, int(setting))

    def should_run(self, query: Query) -> bool:
        """Tell whether the query is worth running in tasks, and they have what it needs."""
        scans = query.scans.values()
        is_large = any(map(self._is_large, scans))
        return is_large and all(map(self._can_scan, scans)) and self._have_duckdb

    def run(self, query: Query, database: Database) -> pa.Table:
        """Return the rows that the query gives on each split, together."""
        with cancel_scope(self.spark, self.description).entered():
            if keys := self._shuffle_keys(query, database):
                outcomes = self._run_shuffled(query, keys)
            else:
                work = partial(_run_on_split, query)
                outcomes = run_tasks(self.spark, work, self._splits(query.rows))
        for outcome in outcomes:
            if isinstance(outcome, QueryError):
                raise outcome
        return pa.concat_tables(outcomes)

    def _is_large(self, scan: Scan) -> bool:
        return scan.view.rows > self.max_rows_on_driver

    def _can_scan(self, scan: Scan) -> bool:
        file = next((file for file in scan.view.files if not storage.is_remote(file)), None)
        if file and file not in self._can_read:
            self._can_read[file] = not hosts_without(self.spark, file)
            if not self._can_read[file]:
                self._explain_staying(f"cannot read {file}")
        return not file or self._can_read[file]

    @cached_property
    def _have_duckdb(self) -> bool:
        # It is nested, so that it is pickled whole for executors that do not have Cupola yet.
        def installed() -> str | None:
            try:
                return version("duckdb")
            except PackageNotFoundError:
                return None

        if is_cluster(self.spark) and set(on_executors(self.spark, installed)) != {installed()}:
            self._explain_staying(f"lack DuckDB {installed()}")
            return False
        return True

    def _explain_staying(self, cause: str) -> None:
        message = f"{self.description} run on the driver, since the executors {cause}."
        logging.getLogger("cupola").warning(message)

    def _splits(self, scan: Scan) -> list[list[RowRange]]:
        share = -(-scan.view.rows // capabilities(self.spark).parallelism)
        return list(scan.view.split_rows(max(1, min(share, _MAX_ROWS_PER_TASK))))

    def _shuffle_keys(self, query: Query, database: Database) -> dict[str, str]:
        """Return the SQL to hash for each scan that is shuffled. Every task reads the others."""
        if query.group_keys:
            return {ROWS: ", ".join(query.group_keys)}
        large = [
            (lookup.scan.view.rows, name)
            for name, lookup in query.lookups.items()
            if lookup.can_shuffle and self._is_large(lookup.scan)
        ]
        if not large:
            return {}
        _, name = max(large)
        lookup = query.lookups[name]
        either = f"coalesce(any_value({lookup.value}), any_value({lookup.key}))"
        empty = {each: query.scans[each].schema.empty_table() for each in (ROWS, name)}
        found = database.select(f"SELECT typeof({either}) FROM {ROWS}, {name}", **empty)
        kind = found[0][0].as_py()
        return {
            ROWS: f"TRY_CAST(({lookup.value}) AS {kind})",
            name: f"TRY_CAST(({lookup.key}) AS {kind})",
        }

    def _run_shuffled(self, query: Query, keys: Mapping[str, str]) -> list[Outcome]:
        prepare_executors(self.spark)
        splits = [(name, split) for name in keys for split in self._splits(query.scans[name])]
        tasks, duckdb_version = len(splits), version("duckdb")

        def scatter(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            if version("duckdb") != duckdb_version:  # Its hash could part the rows of a group.
                raise CupolaError(f"An executor lacks DuckDB {duckdb_version}. Install it there.")
            for number in [number for batch in numbers for number in batch["id"].to_pylist()]:
                name, split = splits[number]
                scan = query.scans[name].of_split(split)
                yield from _chunks(name, scan, keys[name], tasks * _BUCKETS_PER_TASK)

        results = (
            self.spark.range(tasks, numPartitions=tasks)
            .mapInArrow(scatter, "bucket int, scan string, rows binary")
            .repartition(tasks, "bucket")
            .mapInArrow(partial(_run_on_chunks, query, list(keys)), "outcome binary")
        )
        with plain_task_errors():
            return [pickle.loads(row[0]) for row in results.collect()]


def _run_on_split(query: Query, split: list[RowRange]) -> Outcome:
    return _outcome(query, {ROWS: query.rows.of_split(split).batches})


def _outcome(query: Query, rows: Mapping[str, Read]) -> Outcome:
    with open_database() as database:
        try:
            return database.run(query, rows)
        except QueryError as error:
            return error


def _chunks(name: str, scan: Scan, key: str, buckets: int) -> Iterator[pa.RecordBatch]:
    """Yield the scan's rows as small serialised batches, each with the bucket of its keys."""
    # With one hash, a bucket's rows would crowd into the same slots of DuckDB's own hash tables.
    sql = f"SELECT (hash(hash({key})) % {buckets})::INT FROM batch"
    with open_database() as database:
        for batch in rebatched(scan.batches(), _ROWS_HASHED_AT_ONCE):
            bucket_of_row = database.select(sql, batch=pa.table(batch))[0].to_numpy()
            in_order = batch.take(np.argsort(bucket_of_row))
            most_rows = max(1, _MAX_CHUNK_BYTES * len(batch) // max(1, in_order.nbytes))
            chunk_buckets, chunks, end = [], [], 0
            for bucket, count in enumerate(np.bincount(bucket_of_row)):
                first, end = end, end + count
                for start in range(first, end, most_rows):
                    chunk_buckets.append(bucket)
                    chunk = in_order[start : min(start + most_rows, end)]
                    chunks.append(chunk.serialize().to_pybytes())
            columns = [pa.array(chunk_buckets, pa.int32()), [name] * len(chunks), chunks]
            yield pa.record_batch(columns, ["bucket", "scan", "rows"])


def _run_on_chunks(
    query: Query, names: list[str], chunks: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Write a task's shuffled rows to its local disk, a file for each scan, and query them."""
    with TemporaryDirectory(dir=scratch_folder()) as folder:
        with ExitStack() as stack:
            files = {name: stack.enter_context(Path(folder, name).open("wb")) for name in names}
            for batch in chunks:
                for name, rows in zip(batch["scan"].to_pylist(), batch["rows"], strict=True):
                    files[name].write(rows.as_buffer())
        readers = {n: partial(_read_chunks, Path(folder, n), query.scans[n].schema) for n in names}
        outcome = _outcome(query, readers)
    yield pa.record_batch([[pickle.dumps(outcome)]], ["outcome"])


def _read_chunks(path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(path)) as file:
        messages = pa.ipc.MessageReader.open_stream(file)
        yield from rebatched((pa.ipc.read_record_batch(m, schema) for m in messages), 1 << 17)
