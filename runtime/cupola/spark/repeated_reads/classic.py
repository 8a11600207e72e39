"""Moves columns between reads in classic Spark, by rewriting Catalyst's expressions."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Self

from pyspark.sql import Column, GroupedData

from cupola.spark.repeated_reads.base import RepeatedReads


class ClassicReads(RepeatedReads):
    """Tracks reads by the leaves of their analysed plans."""

    column_class, grouped_class = Column, GroupedData

    @classmethod
    def mover(
        cls, datasets: Sequence[Self], frames: Sequence[Any], columns: Sequence[Any]
    ) -> Callable[[Any], Any] | None:
        """Return a function that ties one of the columns to the frames, or None if none may."""
        spark = frames[0].sparkSession
        if _involves_subquery(frames, columns, spark):
            return None
        return partial(_moved, datasets=datasets, plans=list(map(_plan, frames)), spark=spark)

    def counterpart(self, attribute: Any, plans: Sequence[Any]) -> Any:
        """Return the same column of the read in these plans, or None if it needs no moving."""
        newest_first = reversed(self._reads.items())
        source = next((key for key, read in newest_first if _has(read, attribute)), None)
        if source is None:
            return None
        found = [key for plan in plans for leaf in _leaves(plan) for key in self._reads_in(leaf)]
        if (target := self._read_to_move_to(source, found, attribute.name())) is None:
            return None
        position = self._positions[attribute.name().lower()]
        return self._reads[target].output().apply(position).withName(attribute.name())

    def _remember(self, frame: Any) -> None:
        plan = _plan(frame)
        self._reads[self._identity(plan.collectLeaves().head())] = plan

    def _reads_in(self, leaf: Any) -> list[int]:
        if leaf.nodeName() in ("LogicalRelation", "Range"):
            return [key] if (key := self._identity(leaf)) in self._reads else []
        columns = leaf.outputSet()  # A checkpoint keeps the columns of the reads that it replaces.
        reads = self._reads.items()
        return [key for key, read in reads if columns.intersect(read.outputSet()).nonEmpty()]

    def _identity(self, leaf: Any) -> int:
        """Identify a read by its relation, which lasts when a self-join renews the columns' ids."""
        if leaf.nodeName() == "Range":  # Arrow tasks read the files. See `frame_of_parts`.
            return -int(leaf.start())
        jvm: Any = self._spark._jvm
        source = leaf.relation() if leaf.nodeName() == "LogicalRelation" else leaf
        return int(jvm.System.identityHashCode(source))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name.lower(): index for index, name in enumerate(self._view.schema.types)}


def _involves_subquery(frames: Sequence[Any], columns: Sequence[Column], spark: Any) -> bool:
    """Tell whether a column holds a subquery, or a column or frame refers to an outer query."""
    if _is_spark_3(spark):  # Its DataFrames have no subqueries.
        return False
    if any(frame._jdf.queryExecution().isLazyAnalysis() for frame in frames):
        return True
    patterns = spark._jvm.org.apache.spark.sql.catalyst.trees.TreePattern
    outer, subquery = patterns.LAZY_EXPRESSION(), patterns.PLAN_EXPRESSION()
    expressions = (_expression(column, spark) for column in columns)
    return any(e.containsPattern(outer) or e.containsPattern(subquery) for e in expressions)


def _moved(column: Any, datasets: Sequence[ClassicReads], plans: Sequence[Any], spark: Any) -> Any:
    expression = _expression(column, spark)
    if not (moves := dict(_moves(expression, datasets, plans))):
        return column
    moved = expression.transformUp(spark._jvm.PythonUtils.toScalaMap(moves))
    sql = spark._jvm.org.apache.spark.sql
    as_column = sql.Column if _is_spark_3(spark) else sql.classic.ExpressionUtils.column
    return Column(as_column(moved))


def _moves(
    expression: Any, datasets: Sequence[ClassicReads], plans: Sequence[Any]
) -> Iterator[tuple[Any, Any]]:
    for leaf in _items(expression.collectLeaves()):
        if leaf.nodeName() != "AttributeReference" or any(_has(plan, leaf) for plan in plans):
            continue
        for reads in datasets:
            if (counterpart := reads.counterpart(leaf, plans)) is not None:
                yield leaf, counterpart


def _plan(frame: Any) -> Any:
    return frame._jdf.queryExecution().analyzed()


def _is_spark_3(spark: Any) -> bool:
    return bool(spark.version.startswith("3."))


def _expression(column: Any, spark: Any) -> Any:
    return column._jc.expr() if _is_spark_3(spark) else spark._jsparkSession.expression(column._jc)


def _leaves(plan: Any) -> list[Any]:
    plans = [plan, *_items(plan.subqueriesAll())]
    return [leaf for each in plans for leaf in _items(each.collectLeaves())]


def _has(plan: Any, attribute: Any) -> bool:
    return bool(plan.outputSet().contains(attribute))


def _items(sequence: Any) -> list[Any]:
    return [sequence.apply(index) for index in range(sequence.size())]
