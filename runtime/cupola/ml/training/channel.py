"""Defines how a fit's workers exchange values with each other, through a coordinator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from cupola.ml.learners.base import Peers
from cupola.ml.metrics import Metric
from cupola.ml.metrics.sums import Sums

UNREACHABLE = "This session's tasks cannot connect to this process"
"""Begins a note on what is therefore left out."""

OnRound = Callable[[int, dict[str, float]], object]
"""Gets the rounds done and the latest metrics. A true result ends the fit there."""


Figures = dict[str, tuple[Metric, Sums]]
"""Maps a curve's name to its metric, and the sums of one worker's rows."""


@dataclass(frozen=True)
class Report:
    """Carries one worker's metric sums to the coordinator."""

    done: int | None
    """The rounds done, or None where the figures are not those of a new round."""
    figures: Figures
    is_late: bool = False
    """Whether the fit's deadline has passed for this worker, which stops all of them."""


class Channel(Peers, Protocol):
    """Connects a worker to its peers and to the coordinator."""

    def report(self, report: Report) -> tuple[dict[str, float], bool]:
        """Send this worker's sums. Return the metrics over all workers, and whether to stop."""


@dataclass
class LocalChannel:
    """Serves as the channel of a fit that runs in one process."""

    on_round: OnRound | None = None
    rank: int = 0
    host: str = "127.0.0.1"

    def gather(self, value: Any) -> list[Any]:
        """Return the only worker's value, in a list."""
        return [value]

    def report(self, report: Report) -> tuple[dict[str, float], bool]:
        """Return the metrics of this report, and whether `on_round` asks to stop."""
        return answer([report], self.on_round)


def answer(reports: list[Report], on_round: OnRound | None) -> tuple[dict[str, float], bool]:
    """Add up the workers' sums. Return the metrics of all their rows, and whether to stop."""
    known = {name: metric for report in reports for name, (metric, _) in report.figures.items()}
    metrics = {}
    for name, metric in known.items():
        first, *others = (report.figures[name][1] for report in reports if name in report.figures)
        metrics[name] = metric.value(sum(others, first))
    done = reports[0].done
    is_stopped = bool(on_round and done and on_round(done, metrics))
    return metrics, is_stopped or any(report.is_late for report in reports)
