"""Decides which rows validate a booster's trials, and where those trials run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from cupola.core.errors import CupolaError, did_you_mean
from cupola.core.openmp import threads_that_fit
from cupola.ml import log
from cupola.ml.learners.base import WorkerResources
from cupola.ml.tables import session
from cupola.ml.training.data.holdout import Holdout
from cupola.ml.training.params import FitParams
from cupola.ml.training.placement import Resources
from cupola.ml.training.preparation import DataOptions, Prepared, prepare
from cupola.ml.training.train import DEFAULT_VALIDATION
from cupola.ml.tuning.boosters.fits import Fit, WholeTable, across_workers

Where = Literal["driver", "executors", "distributed"]

_MAX_VALUES_FOR_ONE_TASK = 50_000_000
_MAX_ROWS_FOR_FOLDS = 5000
_DEFAULT_FOLDS = 5
_PLACES = {
    "driver": "on threads of the driver",
    "executors": "each as a Spark task",
    "distributed": "each across the workers",
}


@dataclass(frozen=True)
class TrialPlan:
    """Holds the data, the folds or holdout, and the placement that all trials share."""

    data: Prepared
    holdouts: list[Holdout]
    where: Where
    at_once: int
    fit: Fit

    def __str__(self) -> str:
        return f"on {self.judged_on}; trials run {_PLACES[self.where]}, {self.at_once} at once"

    @property
    def judged_on(self) -> str:
        """Return the validation rows in words, such as "5 folds"."""
        return f"{self.folds} folds" if self.folds else "held-out rows"

    @property
    def folds(self) -> int:
        """Return the number of folds, or 0 without cross-validation."""
        return len(self.holdouts) if len(self.holdouts) > 1 else 0

    @property
    def work(self) -> int:
        """Return the values that a round passes over. A row costs about as much as twenty more."""
        problem = self.data.problem
        trees = len(problem.classes) if problem.task == "multiclass" else 1
        return (self.data.values + 20 * self.data.stats.rows) * trees * len(self.holdouts)


@contextmanager
def plan_trials(
    table: Any,
    reading: dict[str, Any],
    all_fit_params: list[FitParams],
    folds: int | None,
    where: Where | None,
    concurrency: int | None,
) -> Iterator[TrialPlan]:
    """Read the table once, and choose the validation rows and where trials run."""
    known = [field.name for field in fields(DataOptions)]
    if unknown := [name for name in reading if name not in known]:
        name = unknown[0]
        raise TypeError(f"tune has no keyword {name!r}.{did_you_mean(name, known)}")
    if where not in (None, *_PLACES):
        raise CupolaError(f"where= is one of {', '.join(_PLACES)}; got {where!r}.")
    options = DataOptions(**reading)
    where = where or ("distributed" if (options.workers or 1) > 1 else None)
    may_fold = options.validation is None and not options.time and where != "distributed"
    if folds is not None and not (may_fold and folds >= 2):
        raise CupolaError("folds= is 2 or more, without validation=, time= or distributed trials.")
    if options.validation is None:
        options = replace(options, validation=DEFAULT_VALIDATION)
    if where == "distributed" and not options.workers:
        from cupola.ml.resources import useful_slots

        resources = Resources(session(), None, False, None)
        if resources.why_alone:
            log.info(f"Training each trial on one worker, since {resources.why_alone}.")
        may_spread = resources.is_cluster and not resources.why_alone
        options = replace(options, workers=useful_slots(session()) if may_spread else 1)

    with prepare(table, options, all_fit_params) as data:
        yield _plan(data, folds, may_fold, where, concurrency, all_fit_params[0].threads)


def _plan(
    data: Prepared,
    folds: int | None,
    may_fold: bool,
    where: Where | None,
    concurrency: int | None,
    own_threads: int | None,
) -> TrialPlan:
    assert data.holdout
    is_large = data.values > _MAX_VALUES_FOR_ONE_TASK and not isinstance(data.rows, list)
    if where == "distributed" or (is_large and not where and not folds):
        return TrialPlan(
            data, [data.holdout], "distributed", concurrency or 1, across_workers(data)
        )
    if may_fold and not folds and data.stats.rows <= _MAX_ROWS_FOR_FOLDS:
        folds = _DEFAULT_FOLDS
    holdouts = [Holdout(1 / folds, fold=k) for k in range(folds)] if folds else [data.holdout]
    # On one machine, threads spare the start of Python workers and of Spark tasks.
    where = where or ("executors" if data.resources.is_cluster else "driver")
    at_once, threads = _shares_of_cores(data, where, concurrency, own_threads)
    worker_resources = WorkerResources(threads, 0 if data.resources.on_gpu else None)
    fit = WholeTable(data.on_driver(), data.problem, holdouts, worker_resources)
    return TrialPlan(data, holdouts, where, at_once, fit)


def _shares_of_cores(
    data: Prepared, where: Where, asked: int | None, threads: int | None
) -> tuple[int, int]:
    """Return how many trials run at once, and the threads of each."""
    if where == "executors":
        from cupola.ml.resources import task_cpus, useful_slots

        return asked or useful_slots(session()), threads or task_cpus(session())
    cores = data.resources.driver_threads()
    at_once = asked or (1 if data.resources.on_gpu else max(1, cores // (threads or 1)))
    return at_once, threads or threads_that_fit(max(1, cores // at_once))
