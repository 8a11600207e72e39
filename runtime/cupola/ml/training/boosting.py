"""Runs the one boosting loop, with early stopping: alone, among workers, or as a trial."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from cupola.core.errors import CupolaError
from cupola.ml.learners.base import (
    BoosterTrainer,
    Checkpoint,
    Params,
    Part,
    Rows,
    Table,
    WorkerResources,
)
from cupola.ml.training.channel import Channel, Figures, Report
from cupola.ml.training.data.chunks import Chunk
from cupola.ml.training.data.holdout import Holdout
from cupola.ml.training.data.shard import Shard
from cupola.ml.training.params import FitParams
from cupola.ml.training.round_metrics import Measurer, curve_name
from cupola.ml.training.task import Problem

Connect = Callable[[], AbstractContextManager[Params]]
_CENTRED_ROWS = 100


@dataclass
class History:
    """Records a fit's learning curves, and how many of its rounds are kept."""

    rounds: int = 0
    """The number of rounds to keep."""
    curves: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    """Each figure by the number of rounds."""
    was_cut_short: bool = False
    training_rows: int = 0
    validation_rows: int = 0
    rows_before_refit: int | None = None
    """The training rows of the model that was validated, if another has taken its place."""

    def note(self, rounds: int, metrics: dict[str, float]) -> None:
        """Add the metrics after this many rounds to the curves."""
        for name, value in metrics.items():
            self.curves[name][rounds] = value

    def refitted_as(self, refit: "History") -> "History":
        """Return the refit's history, with the validation figures that chose its rounds."""
        return replace(
            refit,
            curves=self.curves | refit.curves,
            validation_rows=self.validation_rows,
            rows_before_refit=self.training_rows,
        )


@dataclass(frozen=True)
class EvalSchedule:
    """Says after which rounds a fit is measured, besides its last and as early stopping needs."""

    validation_every: int | None = None
    training_every: int | None = None
    scored_at: Collection[int] = ()
    """The rounds after which it is measured as if they were its last."""
    scored_every: int | None = None
    """How often the round's figures include the fit's metric, where another stands for it."""


CURVES = EvalSchedule(validation_every=1, training_every=10)


@dataclass(frozen=True)
class FitTask:
    """Describes what each worker is to do with its chunks."""

    problem: Problem
    fit_params: FitParams
    holdout: Holdout | None
    refit: bool
    worker_resources: WorkerResources
    schedule: EvalSchedule

    def run(
        self,
        chunks: Iterable[Chunk],
        channel: Channel,
        connect: Connect = lambda: nullcontext({}),
    ) -> tuple[Any, History]:
        """Fit, and refit if asked. Return the booster and its history.

        `connect` joins the workers for each fit in turn.
        """
        shard = Shard(chunks, self.problem, self.fit_params.learner.info.dtype)
        booster, history = self._fit(self.fit_params, shard.table(self.holdout), channel, connect())
        if self.refit and self.holdout and not history.was_cut_short:
            again = replace(self.fit_params, rounds=history.rounds, early_stopping=None)
            refitted, second = self._fit(again, shard.table(None), channel, connect())
            if not second.was_cut_short:  # Otherwise the history would describe another model.
                booster, history = refitted, history.refitted_as(second)
        return booster, history

    def _fit(
        self,
        fit_params: FitParams,
        table: Table,
        channel: Channel,
        connected: AbstractContextManager[Params],
    ) -> tuple[Any, History]:
        table = replace(table, has_earlier_trees=fit_params.init_booster is not None)
        with connected as network:
            binned = fit_params.learner.bin(table, fit_params.params, self.worker_resources)
            trainer = fit_params.learner.start(
                binned, fit_params.params | network, self.worker_resources, fit_params.init_booster
            )
            history = boost(fit_params, trainer, table, channel, self.schedule)
            return trainer.booster(history.rounds), history


def boost(
    fit_params: FitParams,
    trainer: BoosterTrainer,
    table: Table,
    channel: Channel,
    schedule: EvalSchedule,
) -> History:
    """Add rounds until the last one or an early stop, and return the history.

    The history's figures for the kept round are the final ones.
    """
    history, measurer = _begin(fit_params, trainer, table, channel, schedule)
    periods: dict[Part, int | None] = {
        "validation": 1 if fit_params.early_stopping else schedule.validation_every,
        "training": schedule.training_every,
    }
    parts, best = list(measurer.rows), math.nan
    checkpoint: Checkpoint | None = None
    for done in range(1, fit_params.rounds + 1):
        trainer.update()
        is_last = done == fit_params.rounds
        figures: Figures = {}
        for part in parts:
            if (period := periods[part]) and (is_last or done % period == 0):
                is_scored = bool(schedule.scored_every and done % schedule.scored_every == 0)
                figures |= measurer.after_round(part, fit_params.metrics_of(part, is_scored))
        is_late = fit_params.deadline.seconds_left < 0
        metrics, must_stop = channel.report(Report(done, figures, is_late))
        history.note(done, metrics)

        if not fit_params.early_stopping:
            history.rounds = done
        elif (score := _if_better(fit_params, metrics, best)) is not None:
            history.rounds, best, checkpoint = done, score, measurer.checkpoint(parts)
        elif done - history.rounds >= fit_params.early_stopping:
            break
        if must_stop and not is_last:
            history.was_cut_short = True
            break
        if done in schedule.scored_at and not (fit_params.early_stopping or is_last):
            _score(measurer, channel, history, None)
    _score(measurer, channel, history, None if done == history.rounds else checkpoint)
    return history


def _begin(
    fit_params: FitParams,
    trainer: BoosterTrainer,
    table: Table,
    channel: Channel,
    schedule: EvalSchedule,
) -> tuple[History, Measurer]:
    own = len(table.training), len(table.validation or ()), table.training.label[:_CENTRED_ROWS]
    training, validation, labels = zip(*channel.gather(own), strict=True)
    if not all(training) or (table.validation is not None and not any(validation)):
        raise CupolaError(
            f"validation= leaves {sum(training):,} row(s) for training on {len(training)} "
            f"worker(s) and {sum(validation):,} for validation. Change it, or train on more rows."
        )
    rows: dict[Part, Rows] = {} if table.validation is None else {"validation": table.validation}
    if schedule.training_every and fit_params.learner.predicts_training_rows(fit_params.params):
        rows["training"] = table.training
    return (
        History(training_rows=sum(training), validation_rows=sum(validation)),
        Measurer(fit_params, trainer, rows, channel, len(training), float(labels[0].mean())),
    )


def _if_better(fit_params: FitParams, metrics: dict[str, float], best: float) -> float | None:
    """Return the watched figure if it is the best so far."""
    watched = fit_params.curves[0]
    score = metrics[curve_name("validation", watched)]
    if math.isnan(best) and math.isnan(score):
        raise CupolaError(
            f"Early stopping cannot watch {watched.name}: it is undefined on the validation rows, "
            "as when they lack a class or hold values outside its range. Hold out other rows, or "
            "pass another metric=."
        )
    return score if math.isnan(best) or watched.is_better(score, best) else None


def _score(
    measurer: Measurer, channel: Channel, history: History, checkpoint: Checkpoint | None
) -> None:
    """Measure the kept round in full. `checkpoint` is None if that round is the latest."""
    fit_params = measurer.fit_params
    figures: Figures = {}
    for part in measurer.rows:
        wanted = [
            metric
            for metric in fit_params.metrics_of(part, is_scored=True)
            if history.rounds not in history.curves.get(curve_name(part, metric), ())
            or not measurer.is_final_after_round(metric)
        ]
        if not checkpoint and any(metric.is_from_library for metric in wanted):
            figures |= measurer.by_library(part)
        if computed_here := [metric for metric in wanted if not metric.is_from_library]:
            figures |= measurer.at(checkpoint or measurer.checkpoint([part]), part, computed_here)
    history.note(history.rounds, channel.report(Report(None, figures))[0])
