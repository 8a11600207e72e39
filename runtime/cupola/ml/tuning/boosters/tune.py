"""Finds the best settings for a booster with `tune`, and trains the model that they give."""

from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

from cupola.core.errors import CupolaError
from cupola.core.names import as_names
from cupola.core.record import RunRecord
from cupola.ml import log
from cupola.ml.learners import find_learner
from cupola.ml.learners.base import COMMON, Learner, Params
from cupola.ml.metrics import Direction
from cupola.ml.tables import TableLike, session
from cupola.ml.training.channel import UNREACHABLE
from cupola.ml.training.deadline import Deadline
from cupola.ml.training.params import FitParams
from cupola.ml.training.record import describe_data
from cupola.ml.training.task import family_of
from cupola.ml.tuning.boosters.automl import OPENINGS, AutoML
from cupola.ml.tuning.boosters.final_fit import FinalFit
from cupola.ml.tuning.boosters.signature import tuning_signature
from cupola.ml.tuning.boosters.trial_metric import TrialMetric, constants_in, outline_of
from cupola.ml.tuning.boosters.trial_plan import TrialPlan, Where, plan_trials
from cupola.ml.tuning.boosters.trials import BoosterTrials, Settings, read_fit_params
from cupola.ml.tuning.search.messages import Evaluator, TrialRequest
from cupola.ml.tuning.search.options import SearchOptions
from cupola.ml.tuning.search.results import TuneResult
from cupola.ml.tuning.search.run import run_trials, tracked_search
from cupola.ml.tuning.search.runners import in_tasks
from cupola.ml.tuning.search.signatures import Signature
from cupola.ml.tuning.search.spaces import Proposer, Space, proposer_for
from cupola.ml.tuning.search.study import open_study
from cupola.ml.tuning.search.trial_log import TrialLog
from cupola.tracking.run_logger import RunLogger
from cupola_adapters.learners import DEFAULT_LEARNER, LEARNERS

_AUTOML_SECONDS = 60


def tune(
    data: TableLike,
    label: str,
    space: Space | None = None,
    *,
    metric: str | Callable[..., float] | None = None,
    direction: Direction | None = None,
    learner: str | Sequence[str] | None = None,
    params: Mapping[str, Any] | None = None,
    rounds: int | None = None,
    early_stopping: int | None = None,
    monotone: Mapping[str, int] | None = None,
    folds: int | None = None,
    refit: bool = True,
    where: Where | None = None,
    trials: int | None = None,
    time_budget: float | None = None,
    concurrency: int | None = None,
    batch_size: int | None = None,
    sampler: Any = None,
    pruner: Any = None,
    seed: int | None = None,
    storage: str | PathLike[str] | None = None,
    experiment: str | None = None,
    log_models: bool = False,
    verbose: bool = True,
    **reading: Any,
) -> TuneResult:
    """Search a booster's settings, then train a model with the best.

    It takes `search`'s keywords, and those of `train` that say how to read the data.

    Args:
        data: A transform's input, or a Spark, pandas-on-Spark or pandas frame.
        label: The column to predict.
        space: Over the learner's parameters and `rounds`. With none, it is AutoML: both learners
            and a built-in space, for 60 seconds unless `time_budget` or `trials` says otherwise.
        metric: A short name, or a function of labels and predictions together with `direction`.
            By default, the metric in `params`, or the one that suits the objective.
        learner: One, or a list to choose among.
        params: Fixed for every trial, as are `rounds`, `early_stopping` and `monotone`.
        folds: Cross-validate. With neither this nor `validation`, a small table gets five folds,
            and a larger one holds out a fifth.
        refit: Train the winner again on all rows, the validation rows included.
        where: A trial on each thread of the "driver", as a task on "executors", or "distributed"
            over all workers. By default, it follows from the session and the data's size.
        time_budget: In seconds, for the whole call.
        pruner: Any of Optuna's, or False. By default, a sampled search gives up trials that cannot
            catch up with the best.

    Returns:
        The trained `adapter`, with the best settings and a table of all the trials.

    Raises:
        CupolaError: The data or a setting is refused as by `train` or `search`, or no trial
            succeeded.
        TypeError: A keyword is unknown.

    Example:
        >>> result = tune(customers, "churned", {"max_depth": [4, 6, 8]}, exclude="customer_id")
        >>> result.best_params, result.adapter
    """
    if space is None and not (time_budget or trials):
        time_budget = _AUTOML_SECONDS
    options = SearchOptions(
        trials, time_budget, concurrency, batch_size, sampler, pruner, seed, storage,
        experiment, log_models, verbose,
    )  # fmt: skip
    keywords = {
        "rounds": rounds,
        "early_stopping": early_stopping,
        "monotone_constraints": monotone,
    }
    given = [*(params or {}).items(), *keywords.items(), ("seed", seed)]
    fixed = {name: value for name, value in given if value is not None}
    if not fixed.keys() & {"seed", "random_state", "random_seed"}:
        fixed["seed"] = 0
    learners = _learners(learner, space, fixed)
    if isinstance(space, Mapping) and len(learners) > 1:
        space = {"learner": learners, **space}
    proposer = None if space is None else proposer_for(space, options)

    with tracked_search(options, "tune") as (run, results), ExitStack() as stack:
        all_fit_params = [FitParams.read(find_learner(name), fixed) for name in learners]
        outline = outline_of(space, learners[0])
        known = read_fit_params(learners[0], fixed, constants_in(outline))
        is_open = not (reading.get("task") or reading.get("group"))
        if is_open and _predicts_quantities(known.learner, outline.get("objective", [])):
            reading["task"] = "regression"  # A few whole numbers would be taken for classes.
        reading["label"] = label
        plan = stack.enter_context(
            plan_trials(data, reading, all_fit_params, folds, where, concurrency)
        )
        prepared, problem = plan.data, plan.data.problem
        trial_metric = TrialMetric.of(metric, direction, known, problem)
        trial_metric = trial_metric.at_one_power(outline.get("tweedie_variance_power", []))
        trial_metric.check_levels(outline.get(known.learner.quantile_key, []))
        if space is None and trial_metric.metric.key in ("auc", "average_precision"):
            # Sorting the rows would take as long as the round itself.
            trial_metric = replace(
                trial_metric, metric=replace(trial_metric.metric, watched="logloss")
            )
        settings = Settings(problem, trial_metric, learners[0], fixed)
        options.report(f"Tuning {describe_data(prepared)}.\nJudging {settings.metric.name} {plan}.")
        if verbose:
            log.info(*prepared.notes)
        log.warning(*prepared.feature_warnings, *_space_warnings(space, settings))

        final_fit = FinalFit(plan, settings, refit, options.end)
        automl = AutoML(learners, trials, final_fit)
        is_grid = proposer and not proposer.is_adaptive
        proposer = proposer or automl
        signature = tuning_signature(proposer, space, metric, settings, plan)
        signature = _with_metric_version(signature, trial_metric, plan, known)
        batch_size = _rounds_in(space) if is_grid else 1
        untuned = constants_in(outline)
        results.append(_search(proposer, signature, final_fit, options, run, batch_size, untuned))
    result: TuneResult = results[0]
    logged_as = RunRecord(params={"run_id": run.run_id} if run.run_id else {})
    result.adapter.training = result.record.updated_by(logged_as)
    return result


def _search(
    proposer: Proposer,
    signature: Signature,
    final_fit: FinalFit,
    options: SearchOptions,
    run: RunLogger,
    batch_size: int,
    untuned: Params,
) -> TuneResult:
    plan, settings, data = final_fit.plan, final_fit.settings, final_fit.plan.data
    is_automl = isinstance(proposer, AutoML)
    # A fit is given up by what it measures each round, so that must rank fits as the metric does.
    is_watched = not settings.metric.function and settings.metric.watched in (None, "rmse")
    gives_up_early = (
        options.pruner is None and proposer.is_adaptive and is_watched and not is_automl
    )
    is_remote = plan.where == "distributed" and not isinstance(data.rows, list)
    if is_remote and (options.pruner or gives_up_early) and not data.resources.tasks_reach_driver:
        log.warning(f"{UNREACHABLE}, so trials that run across the workers are not pruned.")
    evaluate: Evaluator = BoosterTrials(settings, plan.fit, options.log_models, gives_up_early)
    with ExitStack() as stack:
        if plan.where == "executors":
            evaluate = stack.enter_context(in_tasks(session(), evaluate, options))
        study = stack.enter_context(open_study(options, signature, OPENINGS if is_automl else 10))
        trial_log = TrialLog(study, settings.metric.name, proposer.params_of)
        run_trials(
            options,
            trial_log, proposer, evaluate, data.resources.spark, plan.at_once, run, batch_size,
            reserve=lambda: final_fit.seconds_after(trial_log.best),
            max_trial_seconds=final_fit.max_trial_seconds,
        )  # fmt: skip
    assert trial_log.best
    if (
        settings.trial_metric.follows_level
    ):  # A function may have drawn levels that its outline lacks.
        tried = (
            read_fit_params(settings.learner, settings.fixed, e.drawn) for e in trial_log.ranked()
        )
        settings.trial_metric.check_levels(
            fit_params.target(data.problem).levels for fit_params in tried
        )
    baseline = partial(_baseline, BoosterTrials(settings, plan.fit, False, False), untuned)
    best = trial_log.best
    return TuneResult(trial_log, final_fit.params(best), final_fit.adapter(best), baseline)


def _with_metric_version(
    signature: Signature, trial_metric: TrialMetric, plan: TrialPlan, fit_params: FitParams
) -> Signature:
    """Refuse a file from before the metrics had a version, if its scores meant something else."""
    is_shared = plan.where == "distributed" and plan.data.place(fit_params, []).workers > 1
    has_changed = (
        trial_metric.metric.key == "poisson"  # It was each library's own likelihood.
        or "binary:logitraw" in signature.parts["space"]  # Margins were taken for probabilities.
        or (is_shared and trial_metric.metric.function)  # It was the mean of the workers' figures.
    )
    part = "definition of its metric"
    implied = signature.implied | ({part: "1"} if has_changed else {})
    return replace(signature, parts=signature.parts | {part: "2"}, implied=implied)


def _learners(
    asked: str | Sequence[str] | None, space: Space | None, fixed: dict[str, Any]
) -> list[str]:
    if isinstance(space, Mapping) and "learner" in space:
        asked = getattr(space["learner"], "choices", space["learner"])
    if asked:
        return [find_learner(name).info.name for name in as_names(asked)]
    # Parameters and objectives belong to one learner.
    names = {COMMON.get(name, name) for name in fixed}
    are_shared = names <= {*COMMON.values(), "monotone_constraints"}
    return sorted(LEARNERS) if space is None and are_shared else [DEFAULT_LEARNER]


def _predicts_quantities(learner: Learner, objectives: list[Any]) -> bool:
    """Tell whether there are objectives, and all of them are for regression."""
    return {family_of(learner.task_of(str(name))) for name in objectives} == {"regression"}


def _space_warnings(space: Space | None, settings: Settings) -> list[str]:
    level = find_learner(settings.learner).quantile_key
    if settings.problem.task != "quantile" or not isinstance(space, Mapping) or level not in space:
        return []
    return [
        f"{level!r} chooses which quantile is predicted, so tuning it changes the task, "
        "and its gain is not a better model of the same thing."
    ]


def _rounds_in(space: Space | None) -> int:
    values = space.get("rounds") if isinstance(space, Mapping) else None
    listed = getattr(values, "choices", values)
    return len(listed) if isinstance(listed, Sized) else 1


def _baseline(trials: BoosterTrials, untuned: Params) -> float:
    [result] = trials([TrialRequest(0, untuned, Deadline(), None)], None)
    if result.score is None:
        raise CupolaError(f"The baseline failed: {result.error}")
    return result.score
