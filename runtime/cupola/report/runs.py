"""A model's run record as learning curves, importances and a tuning history."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from cupola.core.record import RunRecord
from cupola.report.charts import Bar, Chart, Series, bars, chart

if TYPE_CHECKING:
    from cupola_adapters import BoosterModelAdapter

_MOST_CURVES = 4
_ROWS_MEASURED = re.compile(r"(training|train|validation|valid|val|test|eval)[_-](.+)")


class Trial(NamedTuple):
    number: int
    state: str
    score: float
    params: dict[str, str]


@dataclass(frozen=True)
class Tuning:
    metric: str
    chart: Chart | None
    ranked: list[Trial]
    """Those that were completed, the best first."""
    states: Counter[str]
    first_error: str | None


@dataclass(frozen=True)
class Run:
    record: RunRecord
    curves: list[Chart]
    curve_count: int
    importances: list[Bar]
    tuning: Tuning | None


def describe_run(record: RunRecord, booster: BoosterModelAdapter | None) -> Run:
    by_metric = defaultdict(list)
    for name, points in record.metrics.items():
        if len(points) > 1:
            parts = _ROWS_MEASURED.fullmatch(name)
            rows, metric = parts.groups() if parts else (name, name)
            by_metric[metric].append(Series(rows, "line", points))
    step = "round" if "rounds" in record.params else "step"
    curves = [chart(name, step, lines) for name, lines in list(by_metric.items())[:_MOST_CURVES]]
    drawn = [curve for curve in curves if curve]
    return Run(record, drawn, len(by_metric), bars(_importances(record, booster)), _tuning(record))


def _importances(record: RunRecord, booster: BoosterModelAdapter | None) -> dict[str, float]:
    stored = record.documents.get("importance")
    # An experiment may have logged a table of its own under that name.
    if isinstance(stored, dict) and all(isinstance(value, float) for value in stored.values()):
        return stored
    is_linear = record.params.get("booster") == "gblinear"
    return booster.importance().to_dict() if booster and not is_linear else {}


def _tuning(record: RunRecord) -> Tuning | None:
    measured = {name for trial in record.trials for name in trial.metrics}
    metric = next((name for name in sorted(measured) if f"best_{name}" in record.metrics), None)
    if not metric:
        return None
    trials = [_trial(place, trial, metric) for place, trial in enumerate(record.trials)]
    trials.sort(key=lambda trial: trial.number)
    complete = [trial for trial in trials if trial.state == "complete"]
    # The direction is not recorded, but the winner's score is at one end of the others.
    is_rising = any(trial.score < record.last_metrics[f"best_{metric}"] for trial in complete)
    better = max if is_rising else min
    steps: list[tuple[float, float]] = []
    for trial in complete:
        before = steps[-1][1] if steps else trial.score
        steps += [(trial.number, before), (trial.number, better(before, trial.score))]
    series = [
        Series("best so far", "line", steps),
        Series("trial", "dots", [(trial.number, trial.score) for trial in complete]),
        Series("pruned", "rings", [(t.number, t.score) for t in trials if t.state == "pruned"]),
    ]
    return Tuning(
        metric,
        chart(metric, "trial", series),
        sorted(complete, key=lambda trial: trial.score, reverse=is_rising),
        Counter(trial.state for trial in trials),
        next((t.error for t in record.trials if t.error and not _was_cancelled(t)), None),
    )


def _trial(place: int, record: RunRecord, metric: str) -> Trial:
    numbered = re.fullmatch(r"trial (\d+)", record.name or "")
    score = record.last_metrics.get(metric, math.nan)
    if "Pruned." in record.notes:
        state = "pruned"
    elif record.error or not math.isfinite(score):
        state = "cancelled" if _was_cancelled(record) else "failed"
    else:
        state = "complete"
    return Trial(int(numbered[1]) if numbered else place, state, score, record.params)


def _was_cancelled(record: RunRecord) -> bool:
    return (record.error or "").startswith("Cancelled")
