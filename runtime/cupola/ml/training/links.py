"""How a fit's workers hear from each other, and the driver from them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from cupola.ml.learners.base import Peers

OnRound = Callable[[int, dict[str, float]], object]
"""Gets the rounds done and the latest metrics. A true result ends the fit there."""


@dataclass(frozen=True)
class Report:
    """One worker's metrics after a round, each with how much its rows count."""

    done: int
    metrics: dict[str, tuple[float, float]] = field(default_factory=dict)


class Link(Peers, Protocol):
    def report(self, report: Report) -> tuple[dict[str, float], bool]:
        """The metrics over all workers, and whether to stop."""


@dataclass
class Alone:
    on_round: OnRound | None = None
    rank: int = 0
    host: str = "127.0.0.1"

    def gather(self, value: Any) -> list[Any]:
        return [value]

    def report(self, report: Report) -> tuple[dict[str, float], bool]:
        return answer([report], self.on_round)


def answer(reports: list[Report], on_round: OnRound | None) -> tuple[dict[str, float], bool]:
    names = dict.fromkeys(name for report in reports for name in report.metrics)
    metrics = {
        name: mean(name, [r.metrics[name] for r in reports if name in r.metrics]) for name in names
    }
    return metrics, bool(on_round and on_round(reports[0].done, metrics))


def mean(metric: str, values_and_masses: list[tuple[float, float]]) -> float:
    pairs = [(value, mass) for value, mass in values_and_masses if mass and not math.isnan(value)]
    if len({value for value, _ in pairs}) <= 1:
        return pairs[0][0] if pairs else math.nan
    power = 2 if metric.endswith("rmse") else 1
    total = sum(value**power * mass for value, mass in pairs) / sum(mass for _, mass in pairs)
    return float(total ** (1 / power))
