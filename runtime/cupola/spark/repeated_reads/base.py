"""Tracks the reads of a dataset, and wraps the DataFrame methods that may get their columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, wraps
from typing import Any, ClassVar, Self
from weakref import WeakSet

from pyspark.sql import Column, DataFrame, SparkSession

from cupola.core.errors import CupolaError
from cupola.data.dataset_view import DatasetView
from cupola.spark.session import is_spark_frame

_METHODS_TAKING_COLUMNS = (
    *("select", "filter", "where", "withColumn", "withColumns", "drop", "join", "unpivot"),
    *("groupBy", "groupby", "rollup", "cube", "sampleBy", "observe"),
    *("sort", "orderBy", "sortWithinPartitions", "repartition", "repartitionByRange"),
)

# These end with their job, after which the wrapped methods have nothing to do.
_read_more_than_once: WeakSet["RepeatedReads"] = WeakSet()


class RepeatedReads(ABC):
    """Tracks the frames that a job has made of one view of a dataset."""

    column_class: ClassVar[type]
    grouped_class: ClassVar[type]

    def __init__(self, alias: str, view: DatasetView, spark: SparkSession) -> None:
        self._alias, self._view, self._spark = alias, view, spark
        self._reads: dict[int, Any] = {}
        """The plan of each read, by a number that identifies it within other plans."""

    def new_frame(self) -> DataFrame:
        """Return a frame that is a read of its own."""
        frame = self._view.dataframe(self._spark)
        self._remember(frame)
        if len(self._reads) > 1:
            self._allow_mixing(frame)
        return frame

    def column(self, key: str | int) -> Column:
        """Return a column that belongs to whichever of the frames it is used on."""
        self._allow_mixing(self._frame_for_columns)
        return self._frame_for_columns[key]

    @classmethod
    @abstractmethod
    def mover(
        cls, datasets: Sequence[Self], frames: Sequence[Any], columns: Sequence[Any]
    ) -> Callable[[Any], Any] | None:
        """Return a function that ties one of the columns to the frames, or None if none may."""

    @abstractmethod
    def _remember(self, frame: Any) -> None:
        """Add a new frame to `_reads`."""

    def _read_to_move_to(self, source: int, found: Sequence[int], column: str) -> int | None:
        """Choose among the reads that a frame has, for a column of the read `source`."""
        if not found or source in found:
            return None
        if len(found) > 1:
            raise CupolaError(
                f"This frame reads {self._alias} more than once, so its column "
                f"{column!r} is ambiguous. Keep each dataframe() in a variable, "
                "and take the column from the one that you mean."
            )
        return found[0]

    @cached_property
    def _frame_for_columns(self) -> DataFrame:
        return self.new_frame()

    def _allow_mixing(self, frame: DataFrame) -> None:
        _read_more_than_once.add(self)
        frame_class: type = type(frame)
        kind: type = type(self)
        _wrap_methods(frame_class, kind)


@cache
def _wrap_methods(frame_class: type, kind: type[RepeatedReads]) -> None:
    """Wrap the class itself, since a subclass would be lost at a frame's first transformation."""
    methods = [(frame_class, name) for name in _METHODS_TAKING_COLUMNS]
    for owner, name in [*methods, (kind.grouped_class, "agg")]:
        setattr(owner, name, _moving_columns(getattr(owner, name), kind))


def _moving_columns(method: Callable[..., Any], kind: type[RepeatedReads]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not _read_more_than_once:
            return method(self, *args, **kwargs)
        # An input may be the other side of a join, and must be read before the condition moves.
        args = tuple(map(_as_frame_if_input, args))
        kwargs = {name: _as_frame_if_input(value) for name, value in kwargs.items()}
        frame = self if is_spark_frame(self) else self._df
        frames = list(filter(is_spark_frame, (frame, *args, *kwargs.values())))
        datasets = [reads for reads in _read_more_than_once if isinstance(reads, kind)]
        columns = list(_columns_in((args, kwargs), kind.column_class))
        if columns and (move := kind.mover(datasets, frames, columns)):
            args, kwargs = _moved((args, kwargs), kind.column_class, move)
        return method(self, *args, **kwargs)

    return wrapper


def _as_frame_if_input(value: Any) -> Any:
    return value.dataframe() if hasattr(type(value), "dataframe") else value


def _columns_in(value: Any, column_class: type) -> Iterator[Any]:
    if isinstance(value, column_class):
        yield value
    elif type(value) in (list, tuple, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _columns_in(item, column_class)


def _moved(value: Any, column_class: type, move: Callable[[Any], Any]) -> Any:
    """Return a method's argument with `move` applied to every column in it."""
    if type(value) in (list, tuple):
        return type(value)(_moved(item, column_class, move) for item in value)
    if type(value) is dict:
        return {key: _moved(item, column_class, move) for key, item in value.items()}
    return move(value) if isinstance(value, column_class) else value
