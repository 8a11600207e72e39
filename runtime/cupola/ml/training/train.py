"""Trains a model on a table with `train`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from cupola.core.errors import CupolaError
from cupola.core.names import Names
from cupola.ml import log
from cupola.ml.learners import find_learner
from cupola.ml.metrics import Direction, find_metric
from cupola.ml.progress import Progress
from cupola.ml.tables import TableLike
from cupola.ml.training.boosting import CURVES, EvalSchedule, FitTask, History
from cupola.ml.training.channel import UNREACHABLE, OnRound
from cupola.ml.training.params import FitParams
from cupola.ml.training.preparation import DataOptions, Prepared, prepare
from cupola.ml.training.record import describe_data, in_words, record_of, record_of_fit
from cupola.tracking.run_logger import RunLogger
from cupola_adapters import BoosterModelAdapter
from cupola_adapters.learners import DEFAULT_LEARNER, LEARNERS

DEFAULT_VALIDATION = 0.2


def train(
    data: TableLike,
    label: str,
    *,
    features: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    max_categories: int = 1000,
    learner: str | None = None,
    task: str | None = None,
    positive: Any = None,
    params: Mapping[str, Any] | None = None,
    rounds: int | None = None,
    monotone: Mapping[str, int] | None = None,
    weight: str | None = None,
    offset: str | None = None,
    group: str | None = None,
    validation: Any = None,
    time: str | None = None,
    metric: str | Callable[..., float] | None = None,
    early_stopping: int | None = None,
    refit: bool = False,
    threshold: float | None = None,
    init_model: BoosterModelAdapter | None = None,
    workers: int | None = None,
    memory: str | None = None,
    seed: int | None = None,
    experiment: str | None = None,
    on_round: OnRound | None = None,
    verbose: bool = True,
) -> BoosterModelAdapter:
    """Train boosted trees on a table's columns as they are.

    Args:
        data: A transform's input, or a Spark, pandas-on-Spark or pandas frame.
        label: The column to predict. Rows where it is null are dropped and counted.
        features: All other columns by default, or the vector column `features` if there is one.
        exclude: Columns to leave out of the features, such as ids.
        categorical: Number columns to read as categories. Text always is.
        max_categories: Per feature; rarer values count as missing.
        learner: "xgboost", the default, or "lightgbm".
        task: "regression", "quantile", "count", "classification" or "ranking"; inferred otherwise.
        positive: Which of two labels is the event. By default it is the conventional one (yes,
            true, 1), or else the rarer.
        params: The learner's own parameters. LightGBM's may be spelt as in SynapseML.
        rounds: 100 by default, or up to 1,000 with early stopping.
        monotone: For a feature, 1 or -1: predictions may only rise, or only fall, with it.
        weight: The column of row weights.
        offset: A column added to the margin, such as the log of an exposure.
        group: The column that names the query, for ranking.
        validation: A fraction, a frame, or the name of a boolean column. With `time`, the last
            stretch of that column: a fraction, a timedelta or a first date.
        time: The column that orders the rows, so that the latest ones are held out.
        metric: What to measure on the validation rows: a name, or a function of the labels and
            predictions. By default, the metric in `params`, or the one that suits the objective.
        early_stopping: Keep the best round once this many bring no gain.
        refit: Then train again on all rows, for that many rounds.
        threshold: For two classes, the probability above which the positive one is predicted.
        init_model: A model to add the rounds to. Its features, categories and classes stay.
        workers: From the session and the size of the data, by default.
        memory: What each worker may use, such as "8g"; from the session, by default.
        seed: Seeds the learner and the choice of validation rows; 0 by default.
        experiment: Outside a build, the MLflow experiment to log to.
        on_round: Called on the driver with the rounds done and the metrics; true stops the fit.
            It is not called if the workers cannot reach the driver, as through Spark Connect.
        verbose: Whether to log decisions and progress. Warnings about features always are.

    Returns:
        The model, ready to publish or to score with. Its `training` holds the settings and curves.

    Raises:
        CupolaError: A column is missing or unusable, the learner refuses a parameter, or the
            session lacks the workers, memory or GPU that the fit needs.

    Example:
        >>> model = train(customers, "churned", exclude="customer_id", early_stopping=20)
        >>> model.training.last_metrics
    """
    params = dict(params or {})
    learner = params.pop("learner", learner)  # As `tune` reports it.
    init_spec = _spec_of_init_model(init_model, learner, offset)
    fit_params = FitParams.read(
        find_learner(learner or (init_spec.learner if init_spec else DEFAULT_LEARNER)),
        params,
        rounds=rounds,
        early_stopping=early_stopping,
        seed=seed,
        monotone_constraints=monotone,
    )
    if init_model and init_spec:
        start = fit_params.learner.rounds_of(init_model.booster, init_spec.rounds)
        fit_params = replace(
            fit_params,
            init_booster=start,
            params=_inherited(init_model, fit_params) | fit_params.params,
        )
        threshold = threshold or (init_spec.threshold if len(init_spec.classes) == 2 else None)
    if validation is None and (fit_params.early_stopping or time):
        validation = DEFAULT_VALIDATION
    options = DataOptions(
        label, features, exclude, categorical, max_categories, task, weight, offset, group,
        validation, time, workers, memory, threshold, positive,
    )  # fmt: skip
    with prepare(data, options, [fit_params], init_spec) as prepared:
        # A function is only reported here, so its direction does not matter.
        direction: Direction | None = "minimize" if callable(metric) else None
        target = fit_params.target(prepared.problem)
        measure = find_metric(metric, target, direction) if metric else None
        if verbose:
            log.info(f"Training {describe_data(prepared)}.", *prepared.notes)
        log.warning(*prepared.feature_warnings)
        fit_params = fit_params.for_problem(prepared.problem, measure)
        with RunLogger(experiment, "train") as run:
            adapter, _ = fit(prepared, fit_params, refit, on_round, verbose)
            run.log(adapter.run_record())
    return adapter


def fit(
    data: Prepared,
    fit_params: FitParams,
    refit: bool,
    on_round: OnRound | None,
    verbose: bool,
    schedule: EvalSchedule = CURVES,
) -> tuple[BoosterModelAdapter, History]:
    """Fit a booster on prepared data. Return its adapter, which holds the record, and history."""
    notes: list[str] = []
    placement = data.place(fit_params, notes)
    if verbose:
        log.info(*notes, f"Running {fit_params.learner.info.name} on {placement}.")
        if not placement.reports_to_driver:
            log.info(f"{UNREACHABLE}, so progress is not shown.")
    if on_round and not placement.reports_to_driver:
        notes.append(f"{UNREACHABLE}, so on_round= is not called, and cannot stop the fit.")
        log.warning(notes[-1])
    work = FitTask(
        data.problem, fit_params, data.holdout, refit, placement.worker_resources, schedule
    )
    latest: dict[str, float] = {}
    with Progress("round", fit_params.rounds, verbose) as progress:

        def after_round(done: int, metrics: dict[str, float]) -> object:
            latest.update(metrics)
            progress.update(done, in_words(latest))
            return on_round and on_round(done, metrics)

        booster, history = data.fit(work, placement, after_round)
    adapter = data.problem.adapter(booster)
    fitted = record_of_fit(
        fit_params, history, placement.workers, placement.worker_resources.threads
    )
    of_refit = []
    if history.rows_before_refit:
        of_refit = [
            "The validation figures are from before the refit: they are those of a model of "
            f"{history.rows_before_refit:,} rows, on the other {history.validation_rows:,}."
        ]
    adapter.training = record_of(adapter, data, replace(fitted, notes=notes + of_refit))
    if verbose:
        again = ", then refitted on all rows" if of_refit else ""
        figures = in_words(adapter.training.last_metrics)
        log.info(f"Kept {history.rounds} round(s){again}{figures and ': '}{figures}.", *of_refit)
    return adapter, history


def _inherited(model: BoosterModelAdapter, fit_params: FitParams) -> dict[str, Any]:
    """Return the settings that define what `init_model` predicts, which its booster may forget."""
    fitted, learner = model.scorer.spec.objective, fit_params.learner
    objective, level = fitted.name, learner.quantile_key
    recorded = model.training.model_params
    inherited = {name: recorded[name] for name in learner.model_params if name in recorded}
    if learner.task_of(objective) == "quantile" and level not in inherited | fit_params.params:
        raise CupolaError(f"The earlier model predicts a quantile. Pass its {level} in params.")
    if fitted.link == "signed_square":
        inherited["reg_sqrt"] = True
    if fitted.scale != 1:
        inherited["sigmoid"] = fitted.scale
    return {"objective": objective} | inherited


def _spec_of_init_model(model: Any, learner: str | None, offset: str | None) -> Any:
    if model is None:
        return None
    if not isinstance(model, BoosterModelAdapter):
        raise CupolaError(f"init_model= takes a BoosterModelAdapter; got a {type(model).__name__}.")
    spec = model.scorer.spec
    if learner not in (None, spec.learner):
        raise CupolaError(f"The earlier model is {spec.learner}'s. Leave learner= out.")
    if offset and not (info := LEARNERS[spec.learner]).continues_with_offset:
        raise CupolaError(f"{info.title} drops the offset when it continues a model. Train anew.")
    return spec
