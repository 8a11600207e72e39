"""Finds the best settings for any function with `search`."""

import inspect
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal

from optuna import TrialPruned

from cupola.core.errors import CupolaError, listed
from cupola.ml.metrics import Direction, direction_for
from cupola.ml.tables import session
from cupola.ml.tuning.search.messages import (
    Evaluator,
    ShouldPrune,
    TrialRequest,
    TrialResult,
    failure,
)
from cupola.ml.tuning.search.options import SearchOptions
from cupola.ml.tuning.search.results import SearchResult
from cupola.ml.tuning.search.run import run_trials, tracked_search
from cupola.ml.tuning.search.runners import check_runs_in_tasks, in_tasks
from cupola.ml.tuning.search.signatures import search_signature
from cupola.ml.tuning.search.spaces import Space, proposer_for
from cupola.ml.tuning.search.study import open_study
from cupola.ml.tuning.search.trial_log import TrialLog
from cupola.spark.session import active_session
from palantir_models import ModelAdapter


def search(
    objective: Callable[[dict[str, Any]], Any],
    space: Space,
    *,
    trials: int | None = None,
    time_budget: float | None = None,
    metric: str | None = None,
    direction: Direction | None = None,
    concurrency: int | None = None,
    batch_size: int | None = None,
    where: Literal["executors", "driver"] | None = None,
    sampler: Any = None,
    pruner: Any = None,
    seed: int | None = None,
    storage: str | PathLike[str] | None = None,
    experiment: str | None = None,
    log_models: bool = False,
    verbose: bool = True,
) -> SearchResult:
    """Call a function with many settings, in parallel, and find the best.

    Args:
        objective: Takes a dict of settings. Returns a score, or a dict of metrics that may also
            hold an adapter as "model". To be pruned, it yields its score at each step instead.
        space: A list of values or a distribution for each name, or a function of an Optuna trial.
            Lists alone, with no `trials`, are a grid.
        trials: In total, those of a resumed search included.
        time_budget: In seconds. Trials that are running then are cancelled.
        metric: The score's name, from which the direction follows; otherwise it is minimised.
        direction: "minimize" or "maximize", for a metric whose name does not say which.
        concurrency: Trials at once: the session's slots on executors, and one on the driver.
        batch_size: Trials for each Spark task.
        where: On executors if there is a session, unless the objective itself needs Spark.
        sampler: Any of Optuna's; TPE by default. Grid and brute-force samplers need no `trials`.
        pruner: Any of Optuna's. Through Spark Connect, it prunes only trials on the driver.
        seed: With no time budget, the same seed and concurrency give the same trials.
        storage: A file that keeps the trials, by its path or its URI in a bucket. The same search
            goes on from there, and another is refused.
        experiment: The MLflow experiment to log to; otherwise the active run's, if there is one.
        log_models: Log each trial's model too.
        verbose: Whether to log where trials run, their progress and the result.

    Returns:
        The best settings and score, with a table of all the trials.

    Raises:
        CupolaError: No trial succeeded, a sampled space has neither `trials` nor `time_budget`, or
            `storage` is in use or holds another search.

    Example:
        >>> result = search(lambda p: (p["x"] - 2) ** 2, {"x": uniform(-5, 5)}, trials=30)
        >>> result.best_params
    """
    options = SearchOptions(
        trials, time_budget, concurrency, batch_size, sampler, pruner, seed, storage,
        experiment, log_models, verbose,
    )  # fmt: skip
    proposer = proposer_for(space, options)
    name = metric or "score"
    signature = search_signature(proposer, space, objective, name, direction_for(metric, direction))
    with tracked_search(options, "search") as (run, results), ExitStack() as stack:
        evaluator = _Objective(objective, metric, log_models)
        evaluate, at_once = _placed(evaluator, where, options, stack)
        study = stack.enter_context(open_study(options, signature))
        trial_log = TrialLog(study, name, proposer.params_of)
        run_trials(options, trial_log, proposer, evaluate, active_session(), at_once, run)
        results.append(SearchResult(trial_log))
    result: SearchResult = results[0]
    return result


def _placed(
    evaluator: "_Objective", where: str | None, options: SearchOptions, stack: ExitStack
) -> tuple[Evaluator, int]:
    """Decide where trials run. Return their evaluator, and how many run at once."""
    if where not in (None, "executors", "driver"):
        raise CupolaError(f"where= is 'executors' or 'driver'; got {where!r}.")
    spark, reason = session() if where == "executors" else active_session(), ""
    if spark and where != "driver":
        from cupola.ml.resources import useful_slots

        try:
            check_runs_in_tasks(evaluator, evaluator.function)
        except CupolaError as error:
            if where:
                raise CupolaError(
                    f"Cannot run on executors: {error}. Pass where='driver'."
                ) from None
            reason = f", since {error}"
        else:
            at_once = options.concurrency or useful_slots(spark)
            options.report(f"Running trials as Spark tasks, {at_once} at once.")
            return stack.enter_context(in_tasks(spark, evaluator, options)), at_once
    if spark:
        from cupola.ml.learners.sparkxgb_guard import guarded_fits

        stack.enter_context(guarded_fits(spark))
    options.report(f"Running trials on the driver, {options.concurrency or 1} at once{reason}.")
    return evaluator, options.concurrency or 1


@dataclass(frozen=True)
class _Objective:
    """Calls the user's objective for each trial, and turns what it gives into a result."""

    function: Callable[[dict[str, Any]], Any]
    metric: str | None
    keeps_models: bool

    def __call__(
        self, requests: list[TrialRequest], should_prune: ShouldPrune | None
    ) -> Iterator[TrialResult]:
        for request in requests:
            started = time.time()
            if requests[0].deadline.seconds_left < 0:
                yield TrialResult(request.number, "cancelled")
                continue
            try:
                result = self._evaluate(request, should_prune)
            except TrialPruned:
                result = TrialResult(request.number, "pruned")
            except (Exception, SystemExit) as error:
                result = failure(request.number, error, started)
            result.started, result.seconds = started, time.time() - started
            yield result

    def _evaluate(self, request: TrialRequest, should_prune: ShouldPrune | None) -> TrialResult:
        returned = self.function(dict(request.params))
        if not inspect.isgenerator(returned):
            return self._to_result(request.number, returned)
        result = None
        for step, value in enumerate(returned):
            result = self._to_result(request.number, value)
            if should_prune and should_prune(request.number, step, result.score or 0):
                result.state = "pruned"
                break
        return result or self._to_result(request.number, None)

    def _to_result(self, number: int, returned: Any) -> TrialResult:
        values = dict(returned) if isinstance(returned, Mapping) else {self.metric: returned}
        model = values.pop("model", None)
        if self.metric not in values:
            raise CupolaError(f"The objective returned {listed(values)}. Name one with metric=.")
        if not hasattr(score := values.pop(self.metric), "__float__"):
            raise CupolaError(f"The objective returned {score!r}. Return a number.")
        if self.keeps_models and not isinstance(model, ModelAdapter):
            raise CupolaError("For log_models=True, return a dict with an adapter as 'model'.")
        metrics = {str(name): float(value) for name, value in values.items()}
        kept = (lambda: model) if self.keeps_models else None
        return TrialResult(number, "complete", float(score), metrics, model=kept)
