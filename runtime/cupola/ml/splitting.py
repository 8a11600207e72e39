"""Splits a table into disjoint parts, by a hash of each row's key or by time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from itertools import accumulate, pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any, overload

import pandas as pd

from cupola.core.errors import CupolaError, did_you_mean
from cupola.core.names import as_names
from cupola.data.schema import quoted
from cupola.ml import log, split_hash
from cupola.ml.tables import PandasTable, TableLike, as_table, is_pandas_on_spark, session
from cupola.spark.tables import Table

if TYPE_CHECKING:
    from pyspark import pandas as ps
    from pyspark.sql import DataFrame

    from cupola.data.dataset_view import DatasetView
    from transforms.api import LightweightInput, TransformInput

_DEPTH = "_cupola_split_depth"
_MIN_KEYS = 100
_IMPOSSIBLE = 1e-9

Bounds = list[tuple[Any, Any]]


@overload
def split(
    data: TransformInput | LightweightInput | DatasetView | DataFrame,
    fractions: float | Sequence[float] | None = None,
    key: str | Sequence[str] | None = None,
    seed: int = 0,
    *,
    time: str | None = None,
    at: Any = None,
    gap: Any = None,
) -> list[DataFrame]: ...
@overload
def split(
    data: ps.DataFrame[Any],
    fractions: float | Sequence[float] | None = None,
    key: str | Sequence[str] | None = None,
    seed: int = 0,
    *,
    time: str | None = None,
    at: Any = None,
    gap: Any = None,
) -> list[ps.DataFrame[Any]]: ...
@overload
def split(
    data: pd.DataFrame,
    fractions: float | Sequence[float] | None = None,
    key: str | Sequence[str] | None = None,
    seed: int = 0,
    *,
    time: str | None = None,
    at: Any = None,
    gap: Any = None,
) -> list[pd.DataFrame]: ...
def split(
    data: TableLike,
    fractions: float | Sequence[float] | None = None,
    key: str | Sequence[str] | None = None,
    seed: int = 0,
    *,
    time: str | None = None,
    at: Any = None,
    gap: Any = None,
) -> list[Any]:
    """Cut a table into disjoint parts of its own kind, and log their sizes.

    Args:
        data: A transform's input, or a Spark, pandas-on-Spark or pandas frame.
        fractions: Each part's share, summing to 1. One number gives that share and the rest.
        key: Rows that agree in these columns go to one part; all plain columns, by default.
            The part depends on the key and the seed alone, so adding rows moves no old one.
        seed: Another seed gives other parts.
        time: Split on this column instead: each part after the first begins at a value of `at`.
        at: One cut or a rising list of them, as dates, timestamps, text or numbers. A time with
            no zone is read in the zone of the pandas column, or of the Spark session.
        gap: Leave out this stretch before each such beginning.

    Returns:
        The parts, in order. Those of a transform's input are Spark DataFrames.

    Raises:
        CupolaError: The fractions do not sum to 1, a column is missing, `time` has nulls, or too
            few rows differ to be split without a key.

    Example:
        >>> training, test = split(customers, 0.8, key="customer_id")
        >>> past, recent = split(orders, time="placed_at", at="2024-01-01", gap="7 days")
    """
    if (
        (fractions is None) == (time is None)
        or (time is None) != (at is None)
        or (gap and not time)
    ):
        raise CupolaError("Give split either fractions, or both time= and at=.")
    table = as_table(data)
    rows = _PandasRows(table.frame) if isinstance(table, PandasTable) else _SparkRows(table, data)
    keys = [time] if time else as_names(key)
    if missing := [name for name in keys if name not in rows.names]:
        name = missing[0]
        raise CupolaError(f"The data has no column {name!r}.{did_you_mean(name, rows.names)}")
    if time:
        place, bounds = rows.times(time), _by_time(at, gap)
    else:
        # A part that is split again would otherwise fall on the same side every time.
        place, bounds = rows.hashes(keys, seed + (rows.depth << 32)), _by_fraction(fractions)
    within = [_between(place, rows.literal, *pair) for pair in bounds]
    total, placed, distinct, low, high, *sizes = rows.summary(place, within)
    if placed < total:
        raise CupolaError(
            f"{time!r} is null in {total - placed:,} row(s). Fill or drop them first."
        )
    if not keys and distinct < min(_MIN_KEYS, total / 2):
        raise CupolaError(
            f"Only about {distinct} rows differ in their plain columns, and equal rows stay "
            "together. Pass an id as key=, or split before assembling a vector."
        )
    if not time and distinct > 1 and distinct * (high - low) ** (distinct - 1) < _IMPOSSIBLE:
        raise CupolaError("These rows are one part of a split with this seed. Pass another seed=.")
    dropped = f"; {total - sum(sizes):,} fell in a gap" if gap else ""
    log.info(f"Split {total:,} rows into {', '.join(f'{size:,}' for size in sizes)}{dropped}.")
    return [rows.part(condition) for condition in within]


def _by_fraction(fractions: Any) -> Bounds:
    shares: list[Any] = (
        [fractions, 1 - float(fractions)] if isinstance(fractions, Real) else list(fractions)
    )
    if len(shares) < 2 or min(shares) <= 0 or not math.isclose(sum(shares), 1):
        raise CupolaError(f"Give two or more fractions above 0 that sum to 1; got {fractions}.")
    return list(pairwise([0.0, *accumulate(shares[:-1]), 1.0]))


def _by_time(at: Any, gap: Any) -> Bounds:
    cuts: list[Any] = [
        cut if isinstance(cut, Real) else pd.Timestamp(cut)
        for cut in (at if isinstance(at, list | tuple) else [at])
    ]
    width = gap or 0
    if not isinstance(cuts[0], Real):
        if not isinstance(gap, timedelta | str | None):
            raise CupolaError(f"gap={gap!r} has no unit. Pass a timedelta, or text like '7 days'.")
        width = pd.Timedelta(width)
    if any(later - width <= earlier for earlier, later in pairwise(cuts)) or width < width * 0:
        raise CupolaError("The values of at= must rise, by more than gap=, which is not negative.")
    return list(zip([None, *cuts], [*(cut - width for cut in cuts), None], strict=True))


def _between(place: Any, literal: Callable[[Any], Any], start: Any, stop: Any) -> Any:
    if start is None or stop is None:
        return place < literal(stop) if start is None else place >= literal(start)
    return (place >= literal(start)) & (place < literal(stop))


def _check_comparable(is_time: bool | None, value: Any) -> None:
    if is_time is not isinstance(value, pd.Timestamp):
        raise CupolaError(
            "time= and at= must both be dates or timestamps, or both numbers. Convert the column."
        )


class _PandasRows:
    """Gives `split` its operations on a pandas frame."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._is_time: bool | None = False
        self._zone: Any = None
        self.names = list(frame.columns)
        self.depth: int = frame.attrs.get(_DEPTH, 0)

    def hashes(self, keys: list[str], seed: int) -> Any:
        return pd.Series(split_hash.of_pandas(self._frame, keys, seed))

    def times(self, name: str) -> Any:
        values = self._frame[name]
        kind = pd.api.types.infer_dtype(values)
        self._is_time = kind.startswith("date") or (False if values.dtype.kind in "iuf" else None)
        if values.dtype.kind == "M":
            self._zone = getattr(getattr(values.dtype, "pyarrow_dtype", values.dtype), "tz", None)
        return pd.to_datetime(values, utc=True) if self._is_time else values

    def literal(self, value: Any) -> Any:
        _check_comparable(self._is_time, value)
        if self._zone and not value.tzinfo:  # Of a repeated hour, Spark takes the first too.
            value = value.tz_localize(self._zone, ambiguous=True, nonexistent="shift_forward")
        return pd.to_datetime(value, utc=True) if self._is_time else value

    def summary(self, place: Any, within: list[Any]) -> list[Any]:
        sizes = [int(condition.sum()) for condition in within]
        return [len(place), place.count(), place.nunique(), place.min(), place.max(), *sizes]

    def part(self, condition: Any) -> Any:
        part = self._frame[condition.to_numpy()]
        part.attrs = {**part.attrs, _DEPTH: self.depth + 1}
        return part


class _SparkRows:
    """Gives `split` its operations on a dataset, or a Spark or pandas-on-Spark frame."""

    def __init__(self, table: Table, data: Any) -> None:
        self._frame: Any = table.repeatable_dataframe(session())
        if self._frame is None:
            self._frame = table.dataframe(session())
            log.warning(
                "This Spark session cannot checkpoint, so each part computes the frame anew. If "
                "its rows or keys can differ from run to run, write it to a dataset first."
            )
        self._index = None
        if is_pandas_on_spark(data):
            self._index = [name for name in self._frame.columns if name not in data.columns]
        self._kind = "double"
        self.names = self._frame.columns
        self.depth: int = vars(data).get(_DEPTH, 0)

    def hashes(self, keys: list[str], seed: int) -> Any:
        return split_hash.of_spark(
            self._frame.drop(*([] if keys else self._index or [])), keys, seed
        )

    def times(self, name: str) -> Any:
        self._kind = dict(self._frame.dtypes)[name]
        return self._frame[quoted(name)]

    def literal(self, value: Any) -> Any:
        from pyspark.sql import functions as F

        is_time = self._kind.startswith(("date", "timestamp"))
        _check_comparable(None if self._kind == "string" else is_time, value)
        kind = "timestamp" if self._kind == "timestamp" else "timestamp_ntz"
        return F.lit(value.isoformat()).cast(kind) if is_time else F.lit(value)

    def summary(self, place: Any, within: list[Any]) -> list[Any]:
        from pyspark.sql import functions as F

        whole = [F.count("*"), F.count(place), F.approx_count_distinct(place)]
        return list(
            self._frame.agg(*whole, F.min(place), F.max(place), *map(F.count_if, within)).head()
        )

    def part(self, condition: Any) -> Any:
        part = self._frame.where(condition)
        part = part if self._index is None else part.pandas_api(self._index or None)
        vars(part)[_DEPTH] = self.depth + 1
        return part
