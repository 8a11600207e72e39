"""Lets a column from one `dataframe()` call be used on the frame from another.

Spark ties a column to the read that it came from. If all calls shared one read, their columns
would mix, but the sides of a self-join could not be told apart. So each call is a read of its
own, and a column whose read is not part of the frame at hand is moved to the read that is.

That has one meaning only if the frame reads the dataset once and no subquery is being built,
since a subquery may mean the read of the query around it. Nothing else is moved.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, wraps
from typing import Any
from weakref import WeakSet

from pyspark.sql import Column, DataFrame, GroupedData, SparkSession

from cupola.core.errors import CupolaError
from cupola.data.dataset_view import DatasetView

_METHODS_TAKING_COLUMNS = (
    *("select", "filter", "where", "withColumn", "withColumns", "drop", "join", "unpivot"),
    *("groupBy", "groupby", "rollup", "cube", "sampleBy", "observe"),
    *("sort", "orderBy", "sortWithinPartitions", "repartition", "repartitionByRange"),
)

# These end with their job, after which the wrapped methods have nothing to do.
_read_more_than_once: WeakSet["RepeatedReads"] = WeakSet()


class RepeatedReads:
    """Tracks the frames that a job has made of one view of a dataset."""

    def __init__(self, alias: str, view: DatasetView, spark: SparkSession) -> None:
        self._alias, self._view, self._spark = alias, view, spark
        self._reads: dict[int, Any] = {}

    def new_frame(self) -> DataFrame:
        """Return a frame that is a read of its own."""
        frame = self._view.dataframe(self._spark)
        plan = _plan(frame)
        self._reads[self._identity(plan.collectLeaves().head())] = plan
        if len(self._reads) > 1:
            self._allow_mixing(frame)
        return frame

    def column(self, key: str | int) -> Column:
        """Return a column that belongs to whichever of the frames it is used on."""
        self._allow_mixing(self._frame_for_columns)
        return self._frame_for_columns[key]

    def counterpart(self, attribute: Any, plans: Sequence[Any]) -> Any:
        """Return the same column of the read in these plans, or None if it needs no moving."""
        newest_first = reversed(self._reads.items())
        source = next((key for key, read in newest_first if _has(read, attribute)), None)
        if source is None:
            return None
        found = [key for plan in plans for leaf in _leaves(plan) for key in self._reads_in(leaf)]
        if not found or source in found:
            return None
        if len(found) > 1:
            raise CupolaError(
                f"This frame reads {self._alias} more than once, so its column "
                f"{attribute.name()!r} is ambiguous. Keep each dataframe() in a variable, "
                "and take the column from the one that you mean."
            )
        position = self._positions[attribute.name().lower()]
        return self._reads[found[0]].output().apply(position).withName(attribute.name())

    def _reads_in(self, leaf: Any) -> list[int]:
        if leaf.nodeName() == "LogicalRelation":
            return [key] if (key := self._identity(leaf)) in self._reads else []
        columns = leaf.outputSet()  # A checkpoint keeps the columns of the reads that it replaces.
        reads = self._reads.items()
        return [key for key, read in reads if columns.intersect(read.outputSet()).nonEmpty()]

    def _identity(self, leaf: Any) -> int:
        """Identify a read by its relation, which lasts when a self-join renews the columns' ids."""
        jvm: Any = self._spark._jvm
        source = leaf.relation() if leaf.nodeName() == "LogicalRelation" else leaf
        return int(jvm.System.identityHashCode(source))

    @cached_property
    def _frame_for_columns(self) -> DataFrame:
        return self.new_frame()

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name.lower(): index for index, name in enumerate(self._view.schema.types)}

    def _allow_mixing(self, frame: DataFrame) -> None:
        _read_more_than_once.add(self)
        frame_class: type = type(frame)
        _wrap_methods(frame_class)


@cache
def _wrap_methods(frame_class: type[DataFrame]) -> None:
    """Wrap the class itself, since a subclass would be lost at a frame's first transformation."""
    methods = [(frame_class, name) for name in _METHODS_TAKING_COLUMNS]
    for owner, name in [*methods, (GroupedData, "agg")]:
        setattr(owner, name, _moving_columns(getattr(owner, name)))


def _moving_columns(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(self: DataFrame | GroupedData, *args: Any, **kwargs: Any) -> Any:
        if not _read_more_than_once:
            return method(self, *args, **kwargs)
        # An input may be the other side of a join, and must be read before the condition moves.
        args = tuple(map(_as_frame_if_input, args))
        kwargs = {name: _as_frame_if_input(value) for name, value in kwargs.items()}
        frame = self._df if isinstance(self, GroupedData) else self
        frames = [each for each in (frame, *args, *kwargs.values()) if isinstance(each, DataFrame)]
        spark = frame.sparkSession
        columns = list(_columns_in((args, kwargs)))
        if columns and not _involves_subquery(frames, columns, spark):
            args, kwargs = _moved((args, kwargs), list(map(_plan, frames)), spark)
        return method(self, *args, **kwargs)

    return wrapper


def _as_frame_if_input(value: Any) -> Any:
    return value.dataframe() if hasattr(type(value), "dataframe") else value


def _columns_in(value: Any) -> Iterator[Column]:
    if isinstance(value, Column):
        yield value
    elif type(value) in (list, tuple, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _columns_in(item)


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


def _moved(value: Any, plans: Sequence[Any], spark: Any) -> Any:
    """Return a method's argument with every column in it tied to these plans."""
    if type(value) in (list, tuple):
        return type(value)(_moved(item, plans, spark) for item in value)
    if type(value) is dict:
        return {key: _moved(item, plans, spark) for key, item in value.items()}
    if not isinstance(value, Column):
        return value
    expression = _expression(value, spark)
    if not (moves := dict(_moves(expression, plans))):
        return value
    moved = expression.transformUp(spark._jvm.PythonUtils.toScalaMap(moves))
    sql = spark._jvm.org.apache.spark.sql
    as_column = sql.Column if _is_spark_3(spark) else sql.classic.ExpressionUtils.column
    return Column(as_column(moved))


def _moves(expression: Any, plans: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    for leaf in _items(expression.collectLeaves()):
        if leaf.nodeName() != "AttributeReference" or any(_has(plan, leaf) for plan in plans):
            continue
        for reads in list(_read_more_than_once):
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
