"""Scoring as a Spark column expression."""

from collections import Counter

import pyarrow as pa
from pyspark import AccumulatorParam
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from cupola.core.schema import quoted
from cupola_adapters.scorer import Scorer


class _Counts(AccumulatorParam[Counter[str]]):
    def zero(self, value: Counter[str]) -> Counter[str]:
        return Counter()

    def addInPlace(self, value1: Counter[str], value2: Counter[str]) -> Counter[str]:
        return value1 + value2


class ScoringUdf:
    """Call it with the feature columns, in any order, for a struct column of predictions."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._unseen = unseen = SparkSession.active().sparkContext.accumulator(Counter(), _Counts())

        def predict(row: pa.Array) -> pa.Array:
            outputs, unseen_here = scorer.score(
                dict(zip(row.type.names, row.flatten(), strict=True))
            )
            unseen.add(Counter(unseen_here))
            return pa.StructArray.from_arrays(outputs, scorer.outputs.names)

        returns = from_arrow_schema(scorer.outputs.schema)
        # Otherwise Spark scores each row again for a filter on the result.
        self._udf = F.arrow_udf(predict, returns).asNondeterministic()  # type: ignore[attr-defined]

    def __call__(self, *columns: str | Column) -> Column:
        """No columns means the model's own. A vector column named `features` serves too."""
        spec = self._scorer.spec
        given = columns or spec.inputs
        names = [column for column in given if isinstance(column, str)]
        if len(names) == len(given):
            given = tuple(self._scorer.encoder.columns_read(names))
        fields = [F.col(quoted(c)).alias(c) if isinstance(c, str) else c for c in given]
        scored: Column = self._udf(F.struct(*fields))
        return scored

    @property
    def unseen_categories(self) -> dict[str, int]:
        """Per feature, the values in no category, summed over the actions run so far."""
        return dict(self._unseen.value)
