"""Scoring as a Spark column expression."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from cupola.core.executors import prepare_executors
from cupola.core.schema import quoted
from cupola_adapters.encoder import from_pandas_column, not_numbers
from cupola_adapters.monitor import Monitor
from cupola_adapters.scorer import Scorer

_HAS_ARROW_UDFS = hasattr(F, "arrow_udf")  # Since Spark 4.1.
_NUMBER_TYPES = "^((tiny|small|big|)int|float|double|decimal.*|boolean|void)$"


class ScoringUdf:
    """Call it with the feature columns, in any order, for a struct column of predictions."""

    def __init__(self, scorer: Scorer, monitor: Monitor) -> None:
        spark = SparkSession.active()
        prepare_executors(spark)
        self._scorer, spec = scorer, scorer.spec
        special = {*spec.categories, *spec.times, spec.offset}
        self._plain = plain = [name for name in spec.features if name not in special]
        self.monitor = monitor
        monitor.report_to_job()

        def score(columns: Mapping[str, Any]) -> pa.StructArray:
            outputs, encoded = scorer.score(columns)
            monitor.observe(encoded)
            return pa.StructArray.from_arrays(outputs, scorer.outputs.names)

        def from_arrow(row: pa.Array) -> pa.Array:
            return score(_fields(row))

        def from_packed(numbers: pa.Array, wrong: pa.Array, *others: pa.Array) -> pa.Array:
            if wrong.null_count < len(wrong):
                kind, _, name = wrong[0].as_py().partition(" ")
                raise not_numbers(name, kind.replace("string", "text"))
            matrix = numbers.flatten().to_numpy(zero_copy_only=False).reshape(-1, len(plain))
            return score(dict(zip(plain, matrix.T, strict=True)) | _fields(*others))

        def from_pandas(rows: pd.DataFrame) -> pd.DataFrame:
            scored = score({name: from_pandas_column(column) for name, column in rows.items()})
            return pa.RecordBatch.from_struct_array(scored).to_pandas()

        self._of_struct = self._udf(from_arrow if _HAS_ARROW_UDFS else from_pandas)
        self._of_packed = self._udf(from_packed) if _HAS_ARROW_UDFS else None

    def __call__(self, *columns: str | Column) -> Column:
        """No columns means the model's own. A vector column named `features` serves too."""
        spec = self._scorer.spec
        given = columns or spec.inputs
        names = [column for column in given if isinstance(column, str)]
        if len(names) < len(given):
            return self._of_struct(_struct(given))
        names = self._scorer.encoder.columns_read(names)
        if not self._of_packed or not self._plain or self._scorer.encoder.vector_column(names):
            return self._of_struct(_struct(names))

        # Spark measures every Arrow column after every row, so one array crosses faster than
        # its columns do. A constant goes with it, so that text is still refused by name.
        precision = "float" if spec.learner == "xgboost" else "double"
        values = ", ".join(
            f"try_cast(try_cast({quoted(n)} AS double) AS {precision})" for n in self._plain
        )
        others = set(names) - set(self._plain)
        packed = F.expr(f"array({values})"), F.coalesce(*map(_if_not_numbers, self._plain))
        return self._of_packed(*packed, *([_struct(sorted(others))] if others else []))

    @property
    def unseen_categories(self) -> dict[str, int]:
        """Per feature, the values in no category, summed over the actions run so far."""
        return self.monitor.unseen

    def _udf(self, function: Any) -> Callable[..., Column]:
        make = getattr(F, "arrow_udf" if _HAS_ARROW_UDFS else "pandas_udf")
        udf = make(function, from_arrow_schema(self._scorer.outputs.schema))
        # Otherwise Spark scores each row again for a filter on the result.
        return udf.asNondeterministic()  # type: ignore[no-any-return]


def _if_not_numbers(name: str) -> Column:
    kind = F.typeof(F.col(quoted(name)))
    return F.when(~kind.rlike(_NUMBER_TYPES), F.concat(kind, F.lit(f" {name}")))


def _struct(columns: Sequence[str | Column]) -> Column:
    return F.struct(*(F.col(quoted(c)).alias(c) if isinstance(c, str) else c for c in columns))


def _fields(*structs: pa.Array) -> dict[str, pa.Array]:
    return {
        field.name: column
        for struct in structs
        for field, column in zip(struct.type, struct.flatten(), strict=True)
    }
