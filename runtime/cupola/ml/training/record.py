"""Describes a fit in messages, and builds the record that its model keeps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cupola.core.errors import listed
from cupola.core.record import RunRecord
from cupola.core.redaction import redact_settings
from cupola.ml.training.boosting import History
from cupola.ml.training.params import FitParams
from cupola.ml.training.preparation import Prepared
from cupola_adapters import BoosterModelAdapter

_TASK_WORDS = {"binary": "binary classification", "multiclass": "multi-class classification"}


def describe_data(data: Prepared) -> str:
    """Return one line that gives the task, the label, and the numbers of rows and features."""
    problem, columns = data.problem, data.problem.columns
    classes = f" ({listed(problem.classes, 4)})" if problem.classes else ""
    if len(problem.classes) == 2:
        classes = f" ({problem.classes[0]!r}, positive {problem.classes[1]!r})"
    coded = f", {len(problem.categories)} categorical" if problem.categories else ""
    inside = f" in the vector {columns.vector!r}" if columns.vector else ""
    return (
        f"{_TASK_WORDS.get(problem.task, problem.task)} of {columns.roles['label']!r}{classes}: "
        f"{data.stats.rows:,} rows, {len(columns.features)} features{inside}{coded}"
    )


def in_words(metrics: Mapping[str, float]) -> str:
    """Format metrics as text, such as "validation rmse 0.25"."""
    return ", ".join(f"{name.replace('_', ' ', 1)} {value:.5g}" for name, value in metrics.items())


def as_stored(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return settings as a record keeps them: as text, and without their secrets."""
    return {name: str(value) for name, value in redact_settings(settings).items()}


def record_of_fit(fit_params: FitParams, history: History, workers: int, threads: int) -> RunRecord:
    """Return a fit's settings and curves."""
    settings = {
        **{
            k: value for k, value in fit_params.params.items() if k != fit_params.learner.metric_key
        },
        "metric": fit_params.metric and fit_params.metric.name,
        "watched_metric": fit_params.curves[0].name if fit_params.early_stopping else None,
        "early_stopping": fit_params.early_stopping,
        "workers": workers,
        "threads": threads,
        "device": "cuda" if fit_params.on_gpu else "cpu",
        "training_rows": history.training_rows,
        "validation_rows": history.validation_rows,
        "rows_before_refit": history.rows_before_refit,
    }
    # The rounds after the best were measured but are not in the model, so the curves end there.
    # One that has no figure for the kept round would end on another model's.
    metrics = {
        name: sorted(point for point in curve.items() if point[0] <= history.rounds)
        for name, curve in history.curves.items()
        if history.rounds in curve
    }
    return RunRecord(
        params=as_stored({name: value for name, value in settings.items() if value is not None}),
        metrics=metrics,
        model_params={
            name: np.asarray(fit_params.params[name]).tolist()
            for name in fit_params.learner.model_params
            if name in fit_params.params
        },
    )


def record_of(adapter: BoosterModelAdapter, data: Prepared, fitted: RunRecord) -> RunRecord:
    """Return a model's whole record: that of its fit, with what is known of its data."""
    task, roles = data.problem.task, data.problem.columns.roles
    return RunRecord(
        params={
            "task": task,
            **roles,
            **fitted.params,
            "unlabelled_rows": str(data.stats.unlabelled),
        },
        metrics=fitted.metrics,
        notes=[*data.notes, *fitted.notes, *data.feature_warnings],
        documents={"importance": adapter.importance().to_dict()},
        model_params=fitted.model_params,
    )
