"""Scores a table in batches, and gives the kept columns together with the predictions."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, overload

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.core.job_context import current_job
from cupola.core.names import Names, as_names
from cupola.data import storage
from cupola.data.parquet import rows_per_batch
from cupola.data.schema import Schema, quoted
from cupola.data.written_files import WrittenFile
from cupola.ml import log
from cupola.ml.destinations import as_destination
from cupola.ml.lost_features import judge_before_scoring
from cupola.ml.progress import Progress
from cupola.ml.tables import TableLike, active_session, as_table, session
from cupola.spark.executors import is_cluster
from cupola.spark.session import is_connect
from cupola.spark.tables import SparkTable, Table
from cupola.spark.tasks import BatchFunction
from cupola.spark.writing import write_dataframe
from cupola_adapters import BoosterModelAdapter
from cupola_adapters.drift_monitor import Monitor, OnDrift, check_on_drift, count_missing
from cupola_adapters.explain import reason_schema, reasons
from cupola_adapters.input_check import resolve_columns
from cupola_adapters.udf import ScoringUdf
from palantir_models import ModelAdapter

Predict = Callable[[pa.RecordBatch, Counter[Any]], list[pa.Array]]


@overload
def score(
    data: TableLike, model: ModelAdapter, keep: Names = None, into: None = None, **options: Any
) -> DataFrame: ...
@overload
def score(
    data: TableLike, model: ModelAdapter, keep: Names = None, into: Any = ..., **options: Any
) -> None: ...
def score(  # type: ignore[misc]
    data: TableLike,
    model: ModelAdapter,
    keep: Names = None,
    into: Any = None,
    *,
    explain: int = 0,
    version_column: str | None = None,
    on_drift: OnDrift = "report",
    verbose: bool = True,
) -> DataFrame | None:
    """Score every row of a table once with a model.

    Args:
        data: A transform's input, a `Workspace` dataset, or a Spark, pandas-on-Spark or pandas
            frame. An input or dataset is fastest, because its files are read directly.
        model: A `BoosterModelAdapter`, or any adapter with one pandas input and output.
        keep: The input columns to carry along; all, by default.
        into: A transform's output, or the path or URI of a new folder for Parquet files. This is
            faster than writing the Spark DataFrame that is returned without it.
        explain: How many of the features that moved each prediction most to give, with how much.
        version_column: A column for the number of the model's version.
        on_drift: "report" tells of unseen categories and of a rise in nulls, and fails only if a
            feature is all but lost; "fail" fails on such a rise too; "ignore" does neither.
        verbose: Whether to show progress while this process scores the rows itself.

    Returns:
        A Spark DataFrame of the kept columns and the predictions, or None with `into`.

    Raises:
        CupolaError: A feature is missing, has the wrong type or has drifted past `on_drift`; a kept
            column has the name of a prediction; or `into` is a folder that is not empty.

    Example:
        >>> scored = score(customers, model, keep="customer_id")
        >>> score(customers, model, keep="customer_id", into="scores")
    """
    if not isinstance(model, ModelAdapter):
        raise CupolaError(
            f"score takes a model adapter; got a {type(model).__name__}. "
            "Wrap a booster as BoosterModelAdapter(booster, features=...)."
        )
    destination = None if into is None else as_destination(into)
    spark = active_session()
    # A classic cluster's tasks cannot read a temporary file of the driver's.
    to_files = into is not None and (not spark or is_connect(spark) or not is_cluster(spark))
    with as_table(data).converted(to_files) as table:
        scoring = _Scoring(table, model, keep, explain, version_column, on_drift)
        if destination is None:
            return scoring.judged_frame()
        destination.write_parts(scoring.function.returns, partial(scoring.write, verbose=verbose))
        return None


class _Scoring:
    """Checks a table against a model, and then scores it into a lazy frame or into files."""

    def __init__(
        self,
        table: Table,
        model: ModelAdapter,
        keep: Names,
        explain: int,
        version_column: str | None,
        on_drift: OnDrift,
    ) -> None:
        self._table, self._on_drift = table, on_drift
        self._explain, self._version_column = explain, version_column
        source, self._kept = table.schema, _kept(keep, table.names)
        self._booster = None
        if isinstance(model, BoosterModelAdapter) and not model.has_own_predict:
            check_on_drift(on_drift)
            self._booster, self._read = (
                model,
                resolve_columns(model.scorer.spec, table.table_schema),
            )
            added, predict = _for_booster(model, source.select(self._read), explain)
        elif explain or on_drift == "fail":
            raise CupolaError("explain= and on_drift= are for a BoosterModelAdapter.")
        else:
            from palantir_models._row_scorer import RowScorer

            own = RowScorer(model, table, self._kept)
            # The adapter may change the kept columns, so they are part of what it gives.
            self._read, self._kept = table.names, []
            added, predict = own.schema, lambda batch, _: own(batch)
        if version_column:
            added, predict = _with_version(model, version_column, added, predict)
        self.function = _carrying(source, self._kept, self._read, added, predict)
        if booster := self._booster:
            # A short row can become many numbers: a sparse vector, or a column for each class.
            width = max(len(self.function.reads.types), len(booster.features), len(added.types))
            self.function = replace(
                self.function, max_rows=rows_per_batch(width), runs_in_threads=True
            )

    def judged_frame(self) -> DataFrame:
        """Return the scores as a lazy frame. Outside a job, first check the table for drift."""
        spark = session()
        if self._booster and not current_job():
            judge_before_scoring(self._table, self._read, self._booster, self._on_drift)
        return self._frame(spark, self._monitor(spark))

    def write(self, location: str, verbose: bool) -> list[WrittenFile]:
        """Write the scores to Parquet files in `location`, and return them."""
        if not storage.is_remote(location):
            Path(location).mkdir(parents=True, exist_ok=True)
        with Progress("row", self._table.rows, verbose) as progress:
            written = self._table.write(self.function, location, progress.advance)
        if written:
            files, monitor = written.files, self._monitor(None)
            if monitor:
                monitor.add(written.counts)
        else:
            monitor = self._monitor(spark := session())
            files = write_dataframe(self._frame(spark, monitor), location)
        if monitor and not current_job():  # A job judges when its function has returned.
            log.warning(*monitor.findings())
        return files

    def _monitor(self, spark: SparkSession | None) -> Monitor | None:
        if not self._booster:
            return None
        monitor = self._booster.monitor(self._on_drift, spark)
        monitor.report_to_job()
        return monitor

    def _frame(self, spark: SparkSession, monitor: Monitor | None) -> DataFrame:
        table, booster = self._table, self._booster
        if not (booster and monitor):
            return table.apply(self.function, spark)
        if not monitor.counts_tasks:
            monitor.observe_table(table, self._read, booster.scorer.spec)
        names = list(self.function.reads.types)
        if self._explain or not isinstance(table, SparkTable) or table.reads_files(names):
            return table.apply(self.function, spark, monitor.add)
        scores = ScoringUdf(booster.scorer, monitor, spark).of_resolved(self._read)
        scored = _with_udf(table.frame, scores, self._kept)
        if self._version_column:
            return scored.withColumn(
                self._version_column, F.lit(booster.stored_version).cast("long")
            )
        return scored


def _kept(keep: Names, columns: list[str]) -> list[str]:
    kept = columns if keep is None else as_names(keep)
    if missing := sorted(set(kept) - set(columns), key=str):
        name = missing[0]
        raise CupolaError(
            f"keep= names {name!r}, which the input lacks.{did_you_mean(name, columns)}"
        )
    return list(dict.fromkeys(kept))


def _for_booster(model: BoosterModelAdapter, read: Schema, explain: int) -> tuple[Schema, Predict]:
    scorer, count = model.scorer, max(0, min(explain, len(model.features)))
    names = list(read.types)
    # With no rows, this refuses a wrong type before any task starts.
    scorer.encoder.encode_arrow({f.name: pa.nulls(0, f.type) for f in read.to_arrow()})

    def predict(batch: pa.RecordBatch, counts: Counter[Any]) -> list[pa.Array]:
        outputs, encoded = scorer.score({name: batch[name] for name in names})
        counts.update(count_missing(scorer.spec.features, encoded))
        return outputs + reasons(scorer, encoded, count) if count else outputs

    fields = [*scorer.outputs.schema, *(reason_schema(count) if count else ())]
    return Schema.from_arrow(pa.schema(fields)), predict


def _with_version(
    model: ModelAdapter, name: str, added: Schema, predict: Predict
) -> tuple[Schema, Predict]:
    if not (number := model.stored_version):
        raise CupolaError("version_column= needs a model that was read from a workspace.")
    if job := current_job():
        job.stamps_versions = True
    column = Schema.from_arrow(pa.schema({name: pa.int64()}))

    def with_version(batch: pa.RecordBatch, counts: Counter[Any]) -> list[pa.Array]:
        return [*predict(batch, counts), pa.repeat(number, len(batch))]

    return added.joined(column), with_version


def _carrying(
    source: Schema,
    kept: list[str],
    read: list[str],
    added: Schema,
    predict: Predict,
) -> BatchFunction:
    taken = {name.lower() for name in added.types}
    if clashes := [name for name in kept if name.lower() in taken]:
        raise CupolaError(
            f"The model's output has {listed(clashes)}, and so does the input. "
            "Rename it there, or leave it out with keep=."
        )
    returns = source.select(kept).joined(added)
    names = list(returns.types)

    def apply(batch: pa.RecordBatch, counts: Counter[Any]) -> pa.RecordBatch:
        return pa.record_batch([*(batch[n] for n in kept), *predict(batch, counts)], names=names)

    needed = {*kept, *read}
    reads = source.select([name for name in source.types if name in needed])
    return BatchFunction(reads, returns, apply)


def _with_udf(frame: DataFrame, scores: Column, kept: list[str]) -> DataFrame:
    """Score a frame with a UDF, so that only the features cross from the JVM to Python."""
    carried = [F.col(quoted(name)) for name in kept]
    scored = frame.select(*carried, scores.alias("cupola_scores"))
    return scored.select(*carried, "cupola_scores.*")
