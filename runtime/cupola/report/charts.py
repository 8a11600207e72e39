"""Turns numbers into the coordinates of a small chart, which the templates draw."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

Points = Sequence[tuple[float, float]]
Mark = Literal["line", "dots", "rings"]

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 408, 10, 186
_MAX_POINTS = {"line": 150, "dots": 500, "rings": 500}
_TICKS = 5
_LARGEST = 1e300


@dataclass(frozen=True)
class Axis:
    """Maps a range of values to positions, with ticks at round numbers."""

    low: float
    high: float
    ticks: list[float]

    @classmethod
    def over(cls, values: Sequence[float], least_step: float = 0) -> Self:
        """Return an axis that covers the values, from one round number to another."""
        low, high = min(values), max(values)
        spread = max(high - low, abs(high) * 1e-4, 1e-12)
        rough = max(spread / _TICKS, least_step)
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * times for times in (1, 2, 5, 10, 20) if unit * times >= rough)
        first = math.floor(low / step)
        ticks = [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
        return cls(ticks[0], ticks[-1], ticks)

    def ending_at(self, high: float) -> Self:
        """Return the axis cut off at `high`, unless fewer than two ticks would be left."""
        ticks = [tick for tick in self.ticks if tick <= high]
        return replace(self, high=high, ticks=ticks) if len(ticks) > 1 else self

    def place(self, value: float, start: float, end: float) -> float:
        """Return a value's position on an axis that is drawn from `start` to `end`."""
        fraction = (value - self.low) / (self.high - self.low)
        return round(start + fraction * (end - start), 1)

    def labels(self, start: float, end: float) -> list[tuple[float, str]]:
        """Return the position and text of each tick."""
        return [(self.place(tick, start, end), _label(tick)) for tick in self.ticks]


class Series(NamedTuple):
    """Holds named points, and the mark to draw them with."""

    name: str
    mark: Mark
    points: Points


@dataclass(frozen=True)
class Chart:
    """Holds a chart's labels and series, in drawing coordinates."""

    title: str
    x_name: str
    x_labels: list[tuple[float, str]]
    y_labels: list[tuple[float, str]]
    series: list[Series]


class Bar(NamedTuple):
    """Describes one bar of a bar chart."""

    name: str
    value: float
    percent: float
    """Gives its length as a percentage of the longest bar's."""


def chart(title: str, x_name: str, series: Iterable[Series]) -> Chart | None:
    """Lay out series as a chart, or return None if there is no finite point to draw."""
    finite = [s._replace(points=[p for p in s.points if abs(p[1]) < _LARGEST]) for s in series]
    if not (points := [point for each in finite for point in each.points]):
        return None
    steps = [x for x, _ in points]
    across = Axis.over(steps, least_step=1).ending_at(max(steps))
    up = Axis.over([y for _, y in points])

    def placed(each: Series) -> Series:
        step = math.ceil(len(each.points) / _MAX_POINTS[each.mark])
        kept = [*each.points[:-1:step], each.points[-1]]
        return each._replace(
            points=[(across.place(x, _LEFT, _RIGHT), up.place(y, _BOTTOM, _TOP)) for x, y in kept]
        )

    drawn = [placed(each) for each in finite if each.points]
    return Chart(title, x_name, across.labels(_LEFT, _RIGHT), up.labels(_BOTTOM, _TOP), drawn)


def _label(tick: float) -> str:
    return f"{tick:,.0f}" if 1e5 <= abs(tick) < 1e8 else f"{tick:,.6g}"


def bars(values: Mapping[str, float]) -> list[Bar]:
    """Return a bar for each value, the longest first."""
    ranked = sorted(values.items(), key=lambda pair: -pair[1])
    return [Bar(name, value, round(100 * value / (ranked[0][1] or 1), 1)) for name, value in ranked]
