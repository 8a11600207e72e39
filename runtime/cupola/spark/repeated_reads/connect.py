"""Moves columns between reads through Spark Connect, where a column names its frame's plan.

A column that is not moved is left to the server, which refuses one whose plan it cannot find.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, wraps
from typing import Any, Self

from pyspark.sql.connect.column import Column
from pyspark.sql.connect.expressions import ColumnReference, Expression
from pyspark.sql.connect.group import GroupedData
from pyspark.sql.connect.plan import DataSource, LocalRelation, LogicalPlan, Range
from pyspark.sql.connect.window import WindowSpec

from cupola.spark.repeated_reads.base import RepeatedReads

_NODES = (Column, Expression, WindowSpec, LogicalPlan)
_IS_OUTER = "_cupola_is_outer"


class ConnectReads(RepeatedReads):
    """Tracks reads by the ids of their plans."""

    column_class, grouped_class = Column, GroupedData

    @classmethod
    def mover(
        cls, datasets: Sequence[Self], frames: Sequence[Any], columns: Sequence[Any]
    ) -> Callable[[Any], Any] | None:
        """Return a function that ties one of the columns to the frames, or None if none may."""
        sources = [
            (reads, node)
            for node in _nodes(columns)
            for reads in datasets
            if isinstance(node, ColumnReference) and node._plan_id in reads._reads
        ]
        if not sources:
            return None
        nodes = list(_nodes([*columns, *(frame._plan for frame in frames)]))
        if any(_IS_OUTER in vars(node) or _may_hide_a_read(node) for node in nodes):
            return None
        plans = [node._plan_id for node in nodes if isinstance(node, LogicalPlan)]
        moves = {}
        for reads, column in sources:
            source, found = int(column._plan_id or 0), [p for p in plans if p in reads._reads]
            name = column.name().strip("`")
            if (target := reads._read_to_move_to(source, found, name)) is not None:
                moves[source] = target
        return partial(_with_plans, moves=moves) if moves else None

    def _remember(self, frame: Any) -> None:
        _mark_outer_columns()
        self._reads[frame._plan._plan_id] = frame._plan


@cache
def _mark_outer_columns() -> None:
    """Make `Column.outer` leave a trace, which the client otherwise does not."""
    if outer := vars(Column).get("outer"):

        @wraps(outer)
        def marked(self: Any) -> Any:
            column = outer(self)
            column._expr = _copy(column._expr, vars(column._expr) | {_IS_OUTER: True})
            return column

        setattr(Column, "outer", marked)  # noqa: B010 - Spark 3 has no such method


def _may_hide_a_read(node: Any) -> bool:
    """Tell whether this is a subquery, or such a source as a checkpoint, a view or SQL."""
    has_plan = any(isinstance(child, LogicalPlan) for child in _children(vars(node)))
    if isinstance(node, LogicalPlan):
        return not has_plan and not isinstance(node, DataSource | Range | LocalRelation)
    return has_plan


def _nodes(roots: Sequence[Any]) -> Iterator[Any]:
    """Yield the nodes under these. One that is used more than once comes twice."""
    waiting, visits = list(roots), Counter[int]()
    while waiting:
        node = waiting.pop()
        visits[id(node)] += 1
        if visits[id(node)] <= 2:
            yield node
            waiting += _children(vars(node))


def _children(value: Any) -> Iterator[Any]:
    if isinstance(value, _NODES):
        yield value
    elif type(value) in (list, tuple, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _children(item)


def _with_plans(value: Any, moves: dict[int, int]) -> Any:
    """Copy a column, with its references to some plans turned into references to others."""
    if isinstance(value, ColumnReference) and value._plan_id in moves:
        return _copy(value, vars(value) | {"_plan_id": moves[value._plan_id]})
    if isinstance(value, _NODES):
        return _copy(value, _with_plans(vars(value), moves))
    if type(value) in (list, tuple):
        return type(value)(_with_plans(item, moves) for item in value)
    if type(value) is dict:
        return {key: _with_plans(item, moves) for key, item in value.items()}
    return value


def _copy(node: Any, attributes: dict[str, Any]) -> Any:
    copy = object.__new__(type(node))
    vars(copy).update(attributes)
    return copy
