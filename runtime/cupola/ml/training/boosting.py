"""The one loop that grows a booster: alone, among workers, or as a trial."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from cupola.core.errors import CupolaError
from cupola.ml.learners.base import Growth, Params, Part, Rows, Site, Table
from cupola.ml.metrics import direction_of
from cupola.ml.training.chunks import Chunk
from cupola.ml.training.holdout import Holdout
from cupola.ml.training.links import Link, Report, mean
from cupola.ml.training.problem import Problem
from cupola.ml.training.recipe import Recipe
from cupola.ml.training.share import Share

Connect = Callable[[int], AbstractContextManager[Params]]


@dataclass
class History:
    rounds: int = 0
    """Those to keep."""
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=lambda: defaultdict(list))
    scores: dict[int, float] = field(default_factory=dict)
    """The recipe's metric on the validation rows, by number of rounds."""
    watched: str | None = None
    was_cut_short: bool = False
    was_refitted: bool = False
    training_rows: int = 0
    validation_rows: int = 0


@dataclass(frozen=True)
class Watch:
    """After which rounds a fit is measured, besides its last and as early stopping needs."""

    validation_every: int | None = None
    training_every: int | None = None
    scored_at: Collection[int] = ()


CURVES = Watch(validation_every=1, training_every=10)


@dataclass(frozen=True)
class Assignment:
    """What each worker is to do with its chunks."""

    problem: Problem
    recipe: Recipe
    holdout: Holdout | None
    refit: bool
    site: Site
    watch: Watch

    @property
    def fits(self) -> int:
        return 2 if self.refit and self.holdout else 1

    def carry_out(
        self, chunks: Iterable[Chunk], link: Link, connect: Connect = lambda fit: nullcontext({})
    ) -> tuple[Any, History]:
        """The booster and its history. `connect` joins the workers for each fit in turn."""
        share = Share(chunks, self.problem, self.recipe.learner.dtype)
        booster, history = self._fit(self.recipe, share.table(self.holdout), link, connect(0))
        if self.fits == 2 and not history.was_cut_short:
            again = replace(self.recipe, rounds=history.rounds, early_stopping=None)
            refitted, second = self._fit(again, share.table(None), link, connect(1))
            if not second.was_cut_short:  # Otherwise the history would describe another model.
                booster, history.was_refitted = refitted, True
        return booster, history

    def _fit(
        self, recipe: Recipe, table: Table, link: Link, connected: AbstractContextManager[Params]
    ) -> tuple[Any, History]:
        with connected as network:
            binned = recipe.learner.bin(table, recipe.params, self.site)
            growth = recipe.learner.start(
                binned, recipe.params | network, self.site, recipe.earlier
            )
            history = boost(recipe, growth, table, link, self.watch)
            return growth.booster(history.rounds), history


def boost(recipe: Recipe, growth: Growth, table: Table, link: Link, watch: Watch) -> History:
    history = _counted(table, link)
    every = 1 if recipe.early_stopping else watch.validation_every or recipe.rounds
    best = math.nan
    for done in range(1, recipe.rounds + 1):
        growth.grow()
        is_last = done == recipe.rounds
        measured: dict[str, tuple[float, float]] = {}
        if table.validation is not None and (
            is_last or done % every == 0 or done in watch.scored_at
        ):
            measured |= _measure(growth, "validation", table.validation)
        if watch.training_every and (is_last or done % watch.training_every == 0):
            measured |= _measure(growth, "training", table.training)
        metrics, must_stop = link.report(Report(done, measured))
        for name, value in metrics.items():
            history.curves[name].append((done, value))

        history.watched = history.watched or next((n for n in metrics if "validation" in n), None)
        if not recipe.early_stopping or _improves(history.watched, metrics, best):
            history.rounds, best = done, metrics.get(history.watched or "", math.nan)
        elif done - history.rounds >= recipe.early_stopping:
            break
        if must_stop and not is_last:
            history.was_cut_short = True
            break
        if done in watch.scored_at and not recipe.early_stopping:
            _score(recipe, growth, table.validation, link, history)
    _score(recipe, growth, table.validation, link, history)
    return history


def _counted(table: Table, link: Link) -> History:
    training, validation = zip(
        *link.gather((len(table.training), len(table.validation or ()))), strict=True
    )
    if not all(training) or (table.validation is not None and not any(validation)):
        raise CupolaError(
            f"validation= leaves {sum(training):,} row(s) for training on {len(training)} "
            f"worker(s) and {sum(validation):,} for validation. Change it, or train on more rows."
        )
    return History(training_rows=sum(training), validation_rows=sum(validation))


def _measure(growth: Growth, part: Part, rows: Rows) -> dict[str, tuple[float, float]]:
    return {f"{part}_{name}": (value, rows.mass) for name, value in growth.measure(part).items()}


def _improves(watched: str | None, metrics: dict[str, float], best: float) -> bool:
    if not watched:
        raise CupolaError("Early stopping needs a metric to watch. Pass metric=.")
    rises = direction_of(watched.removeprefix("validation_")) == "maximize"
    return math.isnan(best) or (metrics[watched] > best if rises else metrics[watched] < best)


def _score(recipe: Recipe, growth: Growth, rows: Rows | None, link: Link, history: History) -> None:
    metric = recipe.metric
    if not metric or rows is None or history.rounds in history.scores:
        return
    if metric.formula:
        own = (
            metric.formula(rows.label, growth.predictions(history.rounds), rows.weight)
            if rows
            else 0
        )
        score = mean(metric.name, link.gather((own, rows.mass)))
    elif history.rounds in (curve := dict(history.curves[history.watched or ""])):
        score = curve[history.rounds]
    else:  # Cut short between two measurements.
        metrics, _ = link.report(Report(history.rounds, _measure(growth, "validation", rows)))
        score = next(iter(metrics.values()))
    history.scores[history.rounds] = score
