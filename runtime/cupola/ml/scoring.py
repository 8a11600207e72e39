"""Scores a table in batches, and gives the kept columns together with the predictions."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, overload

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from cupola.core.atomic import atomic_write
from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.core.job_context import current_job
from cupola.core.names import Names, as_names
from cupola.data.parquet import rows_per_batch
from cupola.data.schema import Schema, quoted
from cupola.ml import log
from cupola.ml.lost_features import judge_before_scoring
from cupola.ml.tables import TableLike, active_session, as_table, session
from cupola.spark.executors import is_cluster
from cupola.spark.tables import DatasetTable, SparkTable, Table
from cupola.spark.tasks import BatchFunction, write_view
from cupola_adapters import BoosterModelAdapter
from cupola_adapters.drift_monitor import Monitor, OnDrift
from cupola_adapters.explain import reason_schema, reasons
from cupola_adapters.input_check import resolve_columns
from cupola_adapters.udf import ScoringUdf
from palantir_models import ModelAdapter

Predict = Callable[[pa.RecordBatch], list[pa.Array]]


class Destination(Protocol):
    """Receives scored rows. A transform's output is one."""

    def write_dataframe(self, df: DataFrame) -> None:
        """Write a Spark DataFrame as the output."""

    def write_files(self, schema: Schema, write: Callable[[Path], object]) -> None:
        """Call `write`, which fills the folder that it is given with Parquet of this schema."""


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
) -> DataFrame | None:
    """Score every row of a table once with a model.

    Args:
        data: A transform's input, a `Workspace` dataset, or a Spark, pandas-on-Spark or pandas
            frame. An input or dataset is fastest, because its files are read directly.
        model: A `BoosterModelAdapter`, or any adapter with one pandas input and output.
        keep: The input columns to carry along; all, by default.
        into: A transform's output, or a new folder for Parquet files. This is faster than writing
            the Spark DataFrame that is returned without it.
        explain: How many of the features that moved each prediction most to give, with how much.
        version_column: A column for the number of the model's version.
        on_drift: "report" tells of unseen categories and of a rise in nulls, and fails only if a
            feature is all but lost; "fail" fails on such a rise too; "ignore" does neither.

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
    spark = active_session()
    to_files = into is not None and not (spark and is_cluster(spark))
    with as_table(data).converted(to_files) as table:
        return _score(table, model, keep, into, explain, version_column, on_drift)


def _score(
    table: Table,
    model: ModelAdapter,
    keep: Names,
    into: Any,
    explain: int,
    version_column: str | None,
    on_drift: OnDrift,
) -> DataFrame | None:
    destination: Destination | _Folder | None = (
        _Folder(into) if isinstance(into, str | PathLike) else into
    )
    source, kept = table.schema, _kept(keep, table.names)
    booster = (
        model if isinstance(model, BoosterModelAdapter) and not model.has_own_predict else None
    )
    monitor = booster and booster.monitor(on_drift, session() if into is None else active_session())
    if booster and monitor:
        read = resolve_columns(booster.scorer.spec, table.table_schema)
        added, predict = _for_booster(booster, source.select(read), monitor, explain)
    elif explain or on_drift == "fail":
        raise CupolaError("explain= and on_drift= are for a BoosterModelAdapter.")
    else:
        from palantir_models._row_scorer import RowScorer

        predict = own = RowScorer(model, table, kept)
        # The adapter may change the kept columns, so they are part of what it gives.
        read, added, kept = list(source.types), own.schema, []
    if version_column:
        added, predict = _with_version(model, version_column, added, predict)
    function = _carrying(source, kept, read, added, predict, runs_in_threads=bool(booster))
    if booster:  # A short row can become many numbers: a sparse vector, or a column for each class.
        width = max(len(function.reads.types), len(booster.features), len(added.types))
        function = replace(function, max_rows=rows_per_batch(width))
    if booster and into is None and not current_job():
        judge_before_scoring(table, read, booster, on_drift)

    if monitor:
        monitor.report_to_job()

    def into_files(write: Callable[[Path], None]) -> None:
        def write_and_judge(folder: Path) -> None:
            write(folder)
            # In a build the job judges, once any frame that is returned has been written too.
            for finding in monitor.findings() if monitor and not current_job() else ():
                log.warning(finding)

        assert destination
        destination.write_files(function.returns, write_and_judge)

    if isinstance(table, DatasetTable) and destination is not None:
        view = table.view
        into_files(lambda folder: write_view(view, function, folder))
        return None
    if isinstance(table, SparkTable) and booster and monitor and not explain:
        scored = _with_udf(table.frame, ScoringUdf(booster.scorer, monitor).of_resolved(read), kept)
        if version_column:
            scored = scored.withColumn(version_column, F.lit(model.stored_version).cast("long"))
    else:
        scored = function.over_table(table, session())
    if destination is None:
        return scored
    if isinstance(destination, _Folder):
        into_files(lambda folder: scored.write.parquet(f"file://{folder}"))
    else:
        destination.write_dataframe(scored)
    return None


def _kept(keep: Names, columns: list[str]) -> list[str]:
    kept = columns if keep is None else as_names(keep)
    if missing := sorted(set(kept) - set(columns), key=str):
        name = missing[0]
        raise CupolaError(
            f"keep= names {name!r}, which the input lacks.{did_you_mean(name, columns)}"
        )
    return list(dict.fromkeys(kept))


def _for_booster(
    model: BoosterModelAdapter, read: Schema, monitor: Monitor, explain: int
) -> tuple[Schema, Predict]:
    scorer, count = model.scorer, max(0, min(explain, len(model.features)))
    names = list(read.types)
    # With no rows, this refuses a wrong type before any task starts.
    scorer.encoder.encode_arrow({f.name: pa.nulls(0, f.type) for f in read.to_arrow()})

    def predict(batch: pa.RecordBatch) -> list[pa.Array]:
        outputs, encoded = scorer.score({name: batch[name] for name in names})
        monitor.observe(encoded)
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
    return added.joined(column), lambda batch: [*predict(batch), pa.repeat(number, len(batch))]


def _carrying(
    source: Schema,
    kept: list[str],
    read: list[str],
    added: Schema,
    predict: Predict,
    runs_in_threads: bool,
) -> BatchFunction:
    taken = {name.lower() for name in added.types}
    if clashes := [name for name in kept if name.lower() in taken]:
        raise CupolaError(
            f"The model's output has {listed(clashes)}, and so does the input. "
            "Rename it there, or leave it out with keep=."
        )
    returns = source.select(kept).joined(added)
    names = list(returns.types)

    def apply(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch([*(batch[name] for name in kept), *predict(batch)], names=names)

    needed = {*kept, *read}
    reads = source.select([name for name in source.types if name in needed])
    return BatchFunction(reads, returns, apply, runs_in_threads=runs_in_threads)


def _with_udf(frame: DataFrame, scores: Column, kept: list[str]) -> DataFrame:
    """Score a frame with a UDF, so that only the features cross from the JVM to Python."""
    carried = [F.col(quoted(name)) for name in kept]
    scored = frame.select(*carried, scores.alias("cupola_scores"))
    return scored.select(*carried, "cupola_scores.*")


class _Folder:
    """Writes scores to a new folder, which appears whole or not at all."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self._path = Path(path).resolve()
        if self._path.exists() and (self._path.is_file() or any(self._path.iterdir())):
            raise CupolaError(f"{self._path} already exists. Give into= a new folder.")

    def write_files(self, schema: Schema, write: Callable[[Path], object]) -> None:
        with atomic_write(self._path) as draft:
            draft.parent.chmod(self._path.parent.stat().st_mode)  # Executors may be other users.
            write(draft)
