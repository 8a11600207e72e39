"""Scores a booster as a Spark column expression."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import TimestampType

from cupola.core.errors import CupolaError
from cupola.data.schema import quoted
from cupola.spark.arrow import sendable
from cupola.spark.executors import prepare_executors
from cupola.spark.session import is_spark_frame, session_zone
from cupola.spark.table_schema import SPARK_METADATA_KEY, TableSchema
from cupola.spark.tables import table_of_frame
from cupola_adapters.drift_monitor import Monitor
from cupola_adapters.encoder import from_pandas_column, not_numbers
from cupola_adapters.input_check import resolve_columns, vector_among
from cupola_adapters.scorer import Scorer
from cupola_adapters.spec import ModelSpec

_HAS_ARROW_UDFS = hasattr(F, "arrow_udf")  # Since Spark 4.1.
_NUMBER_TYPES = "^((tiny|small|big|)int|float|double|decimal.*|boolean|void)$"
_COLUMNAR_INPUT = "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled"
_MARKER = "cupola_marker"


class ScoringUdf:
    """Scores rows in Spark. `BoosterModelAdapter.udf` makes it.

    Call it with the feature columns, in any order, for a struct column of predictions.
    """

    def __init__(self, scorer: Scorer, monitor: Monitor, spark: SparkSession) -> None:
        prepare_executors(spark)
        if _HAS_ARROW_UDFS:
            # With it, Spark fails on any UDF over Parquet files from which a vector is read.
            with suppress(AnalysisException):  # Managed platforms hide most settings.
                spark.conf.set(_COLUMNAR_INPUT, "false")
        self._spark = spark
        self._scorer, self._spec, self.monitor = scorer, scorer.spec, monitor
        monitor.report_to_job()

    def __call__(self, *columns: str | Column | DataFrame) -> Column:
        """Return the struct column of predictions for these columns.

        With no columns, it reads the model's own. Given a frame, it reads those of its columns that
        the model needs.
        """
        spec, given = self._spec, columns or self._spec.inputs
        if is_spark_frame(given[0]):
            table = table_of_frame(given[0])
            read = resolve_columns(spec, table.table_schema)
            if not self.monitor.counts_tasks:
                self.monitor.observe_table(table, read, spec)
            return self.of_resolved(read)
        if not self.monitor.counts_tasks:
            self.monitor.skip_rows()
        check = _TaskCheck(spec, session_zone())
        names = [column for column in given if isinstance(column, str)]
        if len(names) < len(given):
            return self._of_struct(given, check)
        if vector := vector_among(names, spec.features, spec.training_input):
            return self._of_struct([name for name in names if name in (vector, spec.offset)], check)
        return self._of_features(resolve_columns(spec, TableSchema.of_names(names)), check)

    def of_resolved(self, names: Sequence[str]) -> Column:
        """Score the columns that `resolve_columns` has chosen and checked."""
        if vector_among(names, self._spec.features, self._spec.training_input):
            return self._of_struct(names, None)
        return self._of_features(names, None)

    @property
    def unseen_categories(self) -> dict[str, int]:
        """Count each feature's values in no category, over the actions run so far."""
        return self.monitor.unseen

    def _of_features(self, names: Sequence[str], check: "_TaskCheck | None") -> Column:
        """Score feature columns, with the plain numbers packed into one array.

        They are packed because Spark measures every Arrow column after every row.
        """
        spec, score = self._spec, self._score_function()
        special = {*spec.categories, *spec.times, *spec.training_input.labels, spec.offset}
        plain = [name for name in spec.features if name not in special]
        if not (spec.training_input.labels or spec.training_input.time_kinds):
            check = None  # The names were all that there was to check.
        if not _HAS_ARROW_UDFS or not plain:
            return self._of_struct(names, check)

        def from_packed(numbers: pa.Array, wrong: pa.Array, *others: pa.Array) -> pa.Array:
            if wrong.null_count < len(wrong):
                kind, _, name = wrong[0].as_py().partition(" ")
                raise not_numbers(name, kind.replace("string", "text"))
            if check and others:
                check.resolve(list(others[0].type), plain)
            matrix = numbers.flatten().to_numpy(zero_copy_only=False).reshape(-1, len(plain))
            return score(dict(zip(plain, matrix.T, strict=True)) | _fields(*others))

        precision = "float" if spec.dtype == np.float32 else "double"
        values = ", ".join(
            f"try_cast(try_cast({quoted(n)} AS double) AS {precision})" for n in plain
        )
        # A constant goes with the array, so that text is still refused by name.
        packed = F.expr(f"array({values})"), F.coalesce(*map(_if_not_numbers, plain))
        others = sorted(special.intersection(names), key=str)
        return self._udf(from_packed)(*packed, *([_struct(others, check)] if others else []))

    def _of_struct(self, columns: Sequence[Any], check: "_TaskCheck | None") -> Column:
        row, score = _struct(columns, check), self._score_function()

        def checked(values: Mapping[str, Any], fields: list[pa.Field]) -> pa.StructArray:
            return score(
                {name: values[name] for name in check.resolve(fields)} if check else values
            )

        def from_arrow(rows: pa.Array) -> pa.Array:
            return checked(_fields(rows), list(rows.type))

        if _HAS_ARROW_UDFS:
            return self._udf(from_arrow)(row)

        are_names = all(isinstance(column, str) for column in columns)
        timestamps = [n for n in _timestamp_features(self._spec) if not are_names or n in columns]

        def from_pandas(rows: pd.DataFrame, *instants: pd.Series) -> pd.DataFrame:
            values = {str(name): from_pandas_column(column) for name, column in rows.items()}
            for name, micros in zip(timestamps, instants, strict=True):
                if micros.notna().any():
                    whole = pa.array(micros, from_pandas=True).cast(pa.int64(), safe=False)
                    values[name] = whole.cast(pa.timestamp("us", "UTC"))
            fields = [pa.field(name, _timestamp_type(column)) for name, column in values.items()]
            return pa.RecordBatch.from_struct_array(checked(values, fields)).to_pandas()

        return self._udf(from_pandas)(row, *(_instants(row[name]) for name in timestamps))

    def _score_function(self) -> Callable[[Mapping[str, Any]], pa.StructArray]:
        scorer, monitor = self._scorer, self.monitor

        def score(columns: Mapping[str, Any]) -> pa.StructArray:
            outputs, encoded = scorer.score(columns)
            monitor.observe(encoded)
            return pa.StructArray.from_arrays(outputs, scorer.outputs.names)

        return sendable(self._spark, score)

    def _udf(self, function: Any) -> Callable[..., Column]:
        make = getattr(F, "arrow_udf" if _HAS_ARROW_UDFS else "pandas_udf")
        udf = make(function, from_arrow_schema(self._scorer.outputs.schema))
        # Otherwise Spark scores each row again for a filter on the result.
        return udf.asNondeterministic()  # type: ignore[no-any-return]


class _TaskCheck:
    """Checks a UDF's columns in the task, since a column expression has no schema before that."""

    def __init__(self, spec: ModelSpec, zone: str) -> None:
        self._spec, self._zone = spec, zone
        self._resolved: dict[bytes, list[str]] = {}

    def resolve(self, fields: list[pa.Field], numbers: Sequence[str] = ()) -> list[str]:
        """Return the columns to read. `numbers` are features that were sent apart."""
        key = pa.schema(fields).serialize().to_pybytes()
        if key not in self._resolved:
            self._resolved[key] = self._resolve(fields, numbers)
        return self._resolved[key]

    def _resolve(self, fields: list[pa.Field], numbers: Sequence[str]) -> list[str]:
        spec, trained = self._spec, self._spec.training_input
        table = TableSchema.of_arrow([*fields, *(pa.field(n, pa.float64()) for n in numbers)])
        reads_vector = vector_among(table.columns, spec.features, trained)
        needs_metadata = trained.labels or (reads_vector and trained.slot_names)
        if needs_metadata and not any(SPARK_METADATA_KEY in (f.metadata or {}) for f in fields):
            raise CupolaError(
                "This version of Spark does not tell a UDF how a vector or an indexed column was "
                "made, so it cannot be checked. Pass the frame itself: adapter.udf()(frame)."
            )
        return resolve_columns(spec, replace(table, session_zone=lambda: self._zone))


def _timestamp_features(spec: ModelSpec) -> list[str]:
    coded = [n for n, known in spec.categories.items() if known and isinstance(known[0], datetime)]
    return [*spec.times, *coded]


def _instants(column: Column) -> Column:
    """Give a timestamp as microseconds since 1970. A pandas UDF gets only the session's clock."""
    return F.when(F.typeof(column) == "timestamp", F.unix_micros(column.cast(TimestampType())))


def _timestamp_type(column: Any) -> pa.DataType:
    """Return the type of a column that holds some timestamp, and the null type for any other."""
    is_timestamp = isinstance(column, pa.Array) and pa.types.is_timestamp(column.type)
    return column.type if is_timestamp and column.null_count < len(column) else pa.null()


def _if_not_numbers(name: str) -> Column:
    kind = F.typeof(F.col(quoted(name)))
    return F.when(~kind.rlike(_NUMBER_TYPES), F.concat(kind, F.lit(f" {name}")))


def _struct(columns: Sequence[Any], check: _TaskCheck | None) -> Column:
    fields = [F.col(quoted(c)).alias(c) if isinstance(c, str) else c for c in columns]
    if check:  # This shows the task whether Spark sends metadata at all.
        fields.append(F.lit(True).alias(_MARKER, metadata={_MARKER: True}))
    return F.struct(*fields)


def _fields(*structs: pa.Array) -> dict[str, pa.Array]:
    return {
        field.name: column
        for struct in structs
        for field, column in zip(struct.type, struct.flatten(), strict=True)
    }
