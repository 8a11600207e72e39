"""Turns a model's run record into learning curves, importances and a tuning history."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from cupola.core.record import RunRecord, TrialState
from cupola.report.charts import Bar, Chart, Series, bars, chart

if TYPE_CHECKING:
    from cupola_adapters import BoosterModelAdapter

_MAX_CURVES = 4
_ROWS_MEASURED = re.compile(r"(training|train|validation|valid|val|test|eval)[_-](.+)")


class Trial(NamedTuple):
    """Describes one trial of a search."""

    number: int
    state: TrialState
    score: float
    params: dict[str, str]


@dataclass(frozen=True)
class Tuning:
    """Summarises the search that chose a model's settings."""

    metric: str
    chart: Chart | None
    ranked: list[Trial]
    """Lists the completed trials, the best first."""
    states: Counter[str]
    first_error: str | None


@dataclass(frozen=True)
class Run:
    """Holds what the page shows of how a model was trained."""

    record: RunRecord
    settings: dict[str, str]
    """They are as recorded, but with the rounds that the stored model holds."""
    rounds_of_best_trial: str | None
    """It is set only if the stored model has another number, and so is not what was scored."""
    curves: list[Chart]
    curve_count: int
    importances: list[Bar]
    tuning: Tuning | None

    def is_of_stored_model(self, metric: str) -> bool:
        """Tell whether a metric describes the stored model, and not a trial with other rounds."""
        return not (self.rounds_of_best_trial and self._is_best_score(metric))

    def measured_on(self, metric: str) -> str:
        """Say which rows a metric was measured on, as far as the record tells."""
        params = self.record.params
        latest = f", the latest by {params['time']}" if "time" in params else ""
        if self._is_best_score(metric):
            return f"of the best trial, on the validation rows that chose it{latest}"
        part = metric.partition("_")[0]
        count = params.get(f"{part}_rows", "")
        if part not in ("training", "validation") or not count.isdecimal() or count == "0":
            return "as logged; its rows are not recorded"
        if part == "training":
            return f"on {int(count):,} training rows"
        refit = ", before the refit on all rows" if "rows_before_refit" in params else ""
        return f"on {int(count):,} validation rows{latest}{refit}"

    def _is_best_score(self, metric: str) -> bool:
        return bool(self.tuning and metric == f"best_{self.tuning.metric}")


def describe_run(record: RunRecord, booster: BoosterModelAdapter | None) -> Run:
    """Summarise a run record, using the stored booster too if it could be loaded."""
    by_metric = defaultdict(list)
    for name, points in record.metrics.items():
        if len(points) > 1:
            parts = _ROWS_MEASURED.fullmatch(name)
            rows, metric = parts.groups() if parts else (name, name)
            by_metric[metric].append(Series(rows, "line", points))
    step = "round" if "rounds" in record.params else "step"
    curves = [chart(name, step, lines) for name, lines in list(by_metric.items())[:_MAX_CURVES]]
    drawn = [curve for curve in curves if curve]
    settings, tuning, rounds_of_best_trial = dict(record.params), _tuning(record), None
    if booster:
        settings["rounds"] = str(booster.scorer.spec.rounds)
        tried = tuning.ranked[0].params.get("rounds") if tuning and tuning.ranked else None
        rounds_of_best_trial = None if tried == settings["rounds"] else tried
    importances = bars(_importances(record, booster))
    return Run(record, settings, rounds_of_best_trial, drawn, len(by_metric), importances, tuning)


def _importances(record: RunRecord, booster: BoosterModelAdapter | None) -> dict[str, float]:
    stored = record.documents.get("importance")
    # An experiment may have logged a table of its own under that name.
    is_numeric = isinstance(stored, dict) and all(isinstance(v, float) for v in stored.values())
    if stored and is_numeric and math.isclose(sum(stored.values()), 1, rel_tol=1e-4):
        return dict(stored)
    is_linear = record.params.get("booster") == "gblinear"
    return booster.importance().to_dict() if booster and not is_linear else {}


def _tuning(record: RunRecord) -> Tuning | None:
    if not (metric := record.search_metric):
        return None
    trials = [
        Trial(trial.number, trial.state, trial.last_metrics.get(metric, math.nan), trial.params)
        for trial in record.trials
        if trial.number is not None and trial.state
    ]
    trials.sort(key=lambda trial: trial.number)
    # A record that merges two searches also has trials that were scored by another metric.
    complete = [t for t in trials if t.state == "complete" and math.isfinite(t.score)]
    is_rising = record.direction == "maximize"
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
        next((t.error for t in record.trials if t.state == "failed"), None),
    )
