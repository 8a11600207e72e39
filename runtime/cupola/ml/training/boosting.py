"""The one loop that grows a booster: alone, among workers, or as a trial."""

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

Connect = Callable[[int], AbstractContextManager[Params]]
_CENTRED_ROWS = 100


@dataclass
class History:
    rounds: int = 0
    """Those to keep."""
    curves: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    """Each figure by the number of rounds."""
    was_cut_short: bool = False
    training_rows: int = 0
    validation_rows: int = 0
    rows_before_refit: int | None = None
    """The training rows of the model that was validated, if another has taken its place."""

    def note(self, rounds: int, metrics: dict[str, float]) -> None:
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
    """After which rounds a fit is measured, besides its last and as early stopping needs."""

    validation_every: int | None = None
    training_every: int | None = None
    scored_at: Collection[int] = ()
    """The rounds after which it is measured as if they were its last."""
    scored_every: int | None = None
    """How often the round's figures include the recipe's metric, where another stands for it."""


CURVES = EvalSchedule(validation_every=1, training_every=10)


@dataclass(frozen=True)
class FitTask:
    """What each worker is to do with its chunks."""

    problem: Problem
    recipe: FitParams
    holdout: Holdout | None
    refit: bool
    site: WorkerResources
    watch: EvalSchedule

    @property
    def fits(self) -> int:
        return 2 if self.refit and self.holdout else 1

    def run(
        self, chunks: Iterable[Chunk], link: Channel, connect: Connect = lambda fit: nullcontext({})
    ) -> tuple[Any, History]:
        """The booster and its history. `connect` joins the workers for each fit in turn."""
        share = Shard(chunks, self.problem, self.recipe.learner.dtype)
        booster, history = self._fit(self.recipe, share.table(self.holdout), link, connect(0))
        if self.fits == 2 and not history.was_cut_short:
            again = replace(self.recipe, rounds=history.rounds, early_stopping=None)
            refitted, second = self._fit(again, share.table(None), link, connect(1))
            if not second.was_cut_short:  # Otherwise the history would describe another model.
                booster, history = refitted, history.refitted_as(second)
        return booster, history

    def _fit(
        self,
        recipe: FitParams,
        table: Table,
        link: Channel,
        connected: AbstractContextManager[Params],
    ) -> tuple[Any, History]:
        with connected as network:
            binned = recipe.learner.bin(table, recipe.params, self.site)
            growth = recipe.learner.start(
                binned, recipe.params | network, self.site, recipe.earlier
            )
            history = boost(recipe, growth, table, link, self.watch)
            return growth.booster(history.rounds), history


def boost(
    recipe: FitParams, growth: BoosterTrainer, table: Table, link: Channel, watch: EvalSchedule
) -> History:
    """Grow the recipe's rounds. The history's figures for the kept round are the final ones."""
    history, measurer = _begin(recipe, growth, table, link, watch)
    periods: dict[Part, int | None] = {
        "validation": 1 if recipe.early_stopping else watch.validation_every,
        "training": watch.training_every,
    }
    parts, best = list(measurer.rows), math.nan
    checkpoint: Checkpoint | None = None
    for done in range(1, recipe.rounds + 1):
        growth.grow()
        is_last = done == recipe.rounds
        figures: Figures = {}
        for part in parts:
            if (period := periods[part]) and (is_last or done % period == 0):
                is_scored = bool(watch.scored_every and done % watch.scored_every == 0)
                figures |= measurer.after_round(part, recipe.metrics_of(part, is_scored))
        metrics, must_stop = link.report(Report(done, figures))
        history.note(done, metrics)

        if not recipe.early_stopping:
            history.rounds = done
        elif (score := _if_better(recipe, metrics, best)) is not None:
            history.rounds, best, checkpoint = done, score, measurer.checkpoint(parts)
        elif done - history.rounds >= recipe.early_stopping:
            break
        if must_stop and not is_last:
            history.was_cut_short = True
            break
        if done in watch.scored_at and not (recipe.early_stopping or is_last):
            _score(measurer, link, history, None)
    _score(measurer, link, history, None if done == history.rounds else checkpoint)
    return history


def _begin(
    recipe: FitParams, growth: BoosterTrainer, table: Table, link: Channel, watch: EvalSchedule
) -> tuple[History, Measurer]:
    own = len(table.training), len(table.validation or ()), table.training.label[:_CENTRED_ROWS]
    training, validation, labels = zip(*link.gather(own), strict=True)
    if not all(training) or (table.validation is not None and not any(validation)):
        raise CupolaError(
            f"validation= leaves {sum(training):,} row(s) for training on {len(training)} "
            f"worker(s) and {sum(validation):,} for validation. Change it, or train on more rows."
        )
    rows: dict[Part, Rows] = {} if table.validation is None else {"validation": table.validation}
    if watch.training_every and recipe.learner.predicts_training_rows(recipe.params):
        rows["training"] = table.training
    return (
        History(training_rows=sum(training), validation_rows=sum(validation)),
        Measurer(recipe, growth, rows, link, len(training), float(labels[0].mean())),
    )


def _if_better(recipe: FitParams, metrics: dict[str, float], best: float) -> float | None:
    """Return the watched figure if it is the best so far."""
    watched = recipe.curves[0]
    score = metrics[curve_name("validation", watched)]
    if math.isnan(best) and math.isnan(score):
        raise CupolaError(
            f"Early stopping cannot watch {watched.name}: it is undefined on the validation rows, "
            "as when they lack a class or hold values outside its range. Hold out other rows, or "
            "pass another metric=."
        )
    return score if math.isnan(best) or watched.is_better(score, best) else None


def _score(measurer: Measurer, link: Channel, history: History, earlier: Checkpoint | None) -> None:
    """Measure the kept round in full. `earlier` is its checkpoint, unless it is the latest."""
    recipe = measurer.recipe
    figures: Figures = {}
    for part in measurer.rows:
        wanted = [
            metric
            for metric in recipe.metrics_of(part, is_scored=True)
            if history.rounds not in history.curves.get(curve_name(part, metric), ())
            or not measurer.is_final_after_round(metric)
        ]
        if not earlier and any(metric.is_from_library for metric in wanted):
            figures |= measurer.by_library(part)
        if ours := [metric for metric in wanted if not metric.is_from_library]:
            figures |= measurer.at(earlier or measurer.checkpoint([part]), part, ours)
    history.note(history.rounds, link.report(Report(None, figures))[0])
