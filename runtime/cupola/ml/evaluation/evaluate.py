"""Measures one model with `evaluate`, or two on the same rows with `compare`."""

import html
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cupola.core.errors import CupolaError, listed
from cupola.core.names import Names, as_names
from cupola.core.positive_class import find_positive
from cupola.core.terminal import printable, printable_lines
from cupola.ml.evaluation import defaults, plots
from cupola.ml.evaluation.batch_statistics import Roles, measure
from cupola.ml.evaluation.defaults import booster_of
from cupola.ml.metrics import Metric, Target, direction_for, find_metric, library_metric
from cupola.ml.metrics.histograms import Histograms
from cupola.ml.metrics.sums import Sums
from cupola.ml.tables import TableLike
from cupola_adapters import BoosterModelAdapter


class Evaluation:
    """Holds a model's metrics on some rows, as `evaluate` returns them.

    Attributes:
        metrics: Of all rows together. `evaluation["auc"]` is one of them, under any spelling.
        rows: How many had a label.
        positive: Of two classes, the one that precision, recall, lift and the like are about.

    Example:
        >>> evaluation = evaluate(test, model)
        >>> evaluation.roc.plot(x="false_positive_rate", y="true_positive_rate")
    """

    def __init__(
        self,
        sums: Sums,
        metrics: Sequence[Metric],
        target: Target,
        by: tuple[str, ...],
        classes: list[Any],
    ) -> None:
        self._sums, self._measured, self._target, self._classes = sums, metrics, target, classes
        self.positive = classes[1] if len(classes) == 2 else None
        self.rows = sums.rows
        self._by, whole = by, sums.whole()
        self.metrics = {metric.name: metric.value(whole) for metric in metrics}

    @cached_property
    def segments(self) -> pd.DataFrame:
        """Return a pandas row of metrics for each value of `by`."""
        sums, by, metrics = self._sums, self._by, self._measured
        keys = [json.loads(str(key)) if by else () for key in sums.segments]
        columns = {name: [key[position] for key in keys] for position, name in enumerate(by)}
        figures = {metric.name: metric.values(sums) for metric in metrics}
        rows = {"rows": sums.totals["rows"].astype(int)}
        segments = pd.DataFrame(columns | rows | figures)
        return segments.sort_values(list(by), ignore_index=True)

    def __getitem__(self, metric: str) -> float:
        """Return a metric under any of its spellings, or raise KeyError if it was not measured."""
        wanted = library_metric(metric, self._target)
        for measured in self._measured:
            if measured.is_same_as(wanted):
                return self.metrics[measured.name]
        raise KeyError(f"{metric!r} was not measured. Name it in evaluate's metrics=.")

    def __repr__(self) -> str:
        table = self.segments.to_string(index=False, float_format="{:.4g}".format)
        return printable_lines("\n".join([table, *self._footnotes]))

    def _repr_html_(self) -> str:
        table = self.segments.to_html(index=False, float_format="{:.4g}".format)
        return "".join([table, *(f"<p>{html.escape(note)}</p>" for note in self._footnotes)])

    @property
    def roc(self) -> pd.DataFrame:
        """Return a classifier's ROC curve: both rates at each `threshold`, for each `class`."""
        return plots.roc(self._probability_bins(), self._classes)

    @property
    def calibration(self) -> pd.DataFrame:
        """Return the mean `predicted` probability and `actual` share, in bins of equal weight."""
        return plots.reliability(self._probability_bins(), self._classes)

    @property
    def residuals(self) -> pd.DataFrame:
        """Return the mean `predicted`, `actual` and their difference, in bins of equal weight."""
        if not self._sums.residual_bins:
            raise CupolaError("Only a regression with one output has residuals.")
        bins = plots.reliability(self._sums.residual_bins, [None]).drop(columns="class")
        return bins.assign(residual=bins["actual"] - bins["predicted"])

    @property
    def _footnotes(self) -> list[str]:
        if self._target.levels:
            return [f"Quantile level: {listed(self._target.levels)}"]
        return [] if self.positive is None else [f"Positive class: {self.positive!r}"]

    def _probability_bins(self) -> Histograms:
        if not (self._classes and self._sums.bins):
            raise CupolaError("Only a classifier has this curve. For a regression, see residuals.")
        return self._sums.bins


@dataclass(frozen=True)
class Comparison:
    """Holds two models' figures on the same rows, as `compare` returns them.

    Attributes:
        metric: The name of the metric.
        challenger: The challenger's figure.
        champion: The champion's figure.
        interval: The 95% confidence interval of `difference`.
        rows: How many rows had a label.
        positive: Of two classes, the one that both models were judged on.
    """

    metric: str
    challenger: float
    champion: float
    interval: tuple[float, float]
    rows: int
    positive: Any = None

    @property
    def difference(self) -> float:
        """Return the challenger's figure less the champion's."""
        return self.challenger - self.champion

    @property
    def is_better(self) -> bool:
        """Tell whether the challenger wins by more than chance explains."""
        low, high = self.interval
        return low > 0 if direction_for(self.metric, None) == "maximize" else high < 0

    def __repr__(self) -> str:
        positive = "" if self.positive is None else f"; positive class {self.positive!r}"
        return printable(
            f"{self.metric} {self.challenger:.4g} against the champion's {self.champion:.4g} on "
            f"{self.rows:,} rows (difference {self.interval[0]:+.3g} to {self.interval[1]:+.3g})"
            f"{positive}"
        )


def evaluate(
    data: TableLike,
    model: BoosterModelAdapter,
    by: str | list[str] | None = None,
    *,
    label: str | None = None,
    weight: str | None = None,
    group: str | None = None,
    positive: Any = None,
    metrics: Names = None,
) -> Evaluation:
    """Measure the metrics that suit a model's objective. Rows with no label are left out.

    Args:
        data: A transform's input, or a Spark, pandas-on-Spark or pandas frame.
        model: The model to measure. It must not have a `predict` of its own.
        by: Columns whose values divide the rows into segments.
        label: Needed only if the model did not come from `train` or `tune`; so too `group`.
        weight: A column of row weights. Without it, each row counts once, whatever training did.
        positive: Which of two classes is the event. By default, the one that `train` chose; for
            a wrapped model with sorted classes, the conventional label or else the rarer.
        metrics: More to measure, such as "lift@0.01" or "ndcg@5".

    Returns:
        The metrics of all rows and of each segment, with curves for plots.

    Raises:
        CupolaError: A column is missing, no row has a label, a label is not one of the model's
            classes, or a metric does not suit the model.

    Example:
        >>> evaluation = evaluate(test, model, by="region")
        >>> evaluation["auc"], evaluation.segments
    """
    segments, models = tuple(as_names(by)), [booster_of(model)]
    roles = _roles(models, label, weight, group, segments)
    target = defaults.target_of(model, bool(roles.group))
    wanted = defaults.usual_metrics(target)
    for name in as_names(metrics):
        wanted.append(find_metric(str(name), target))
        defaults.check_suits(wanted[-1], target)
    [sums], classes = _measure_alike(data, models, roles, wanted, positive)
    return Evaluation(sums, wanted, target, segments, classes)


def compare(
    data: TableLike,
    challenger: BoosterModelAdapter,
    champion: BoosterModelAdapter,
    metric: str | None = None,
    *,
    label: str | None = None,
    weight: str | None = None,
    group: str | None = None,
    positive: Any = None,
) -> Comparison:
    """Measure two models on the same rows, labels and positive class.

    The interval is a jackknife over random blocks of the rows.

    Args:
        data: A transform's input, or a Spark, pandas-on-Spark or pandas frame.
        challenger: The new model.
        champion: The model to beat.
        label: As in `evaluate`, and so are `weight` and `group`.
        metric: By default `auc` for classifiers, and otherwise the one that suits the objective.
        positive: As in `evaluate`. By default, the challenger's comes before the champion's.

    Returns:
        Both figures, and a confidence interval for their difference.

    Raises:
        CupolaError: The models differ in their task, classes, label or quantile level, or the
            metric does not suit them.

    Example:
        >>> compare(test, retrained, in_production, metric="logloss").is_better
    """
    from scipy.special import stdtrit

    models = [booster_of(challenger), booster_of(champion)]
    if bool(challenger.classes) != bool(champion.classes):
        raise CupolaError("One of these models classifies and the other does not.")
    sizes = len(challenger.classes), len(champion.classes)
    if 2 in sizes and set(challenger.classes) != set(champion.classes):
        raise CupolaError(
            f"The challenger's classes are {listed(challenger.classes)} and the champion's "
            f"{listed(champion.classes)}. Only models of the same labels compare."
        )
    roles = _roles(models, label, weight, group, None)
    chosen = defaults.shared_metric(
        metric, *(defaults.target_of(m, bool(roles.group)) for m in models)
    )
    both, classes = _measure_alike(data, models, roles, [chosen], positive)

    of_challenger, of_champion = (chosen.value(sums.whole()) for sums in both)
    blocks, margin = both[0].segments, np.inf
    if len(blocks) > 1:
        first, second = (
            dict(zip(sums.segments, map(chosen.value, sums.without_each()), strict=True))
            for sums in both
        )
        spread = np.std([first[b] - second[b] for b in blocks]) * np.sqrt(len(blocks) - 1)
        # Where the metric is undefined without one block, chance could explain anything.
        margin = np.inf if np.isnan(spread) else stdtrit(len(blocks) - 1, 0.975) * spread
    interval = (
        float(of_challenger - of_champion - margin),
        float(of_challenger - of_champion + margin),
    )
    positive = classes[1] if len(classes) == 2 else None
    return Comparison(chosen.name, of_challenger, of_champion, interval, both[0].rows, positive)


def _measure_alike(
    data: TableLike,
    models: list[BoosterModelAdapter],
    roles: Roles,
    metrics: list[Metric],
    positive: Any,
) -> tuple[list[Sums], list[Any]]:
    """Return each model's sums, and the classes. Of two, all have the positive one second."""
    classes = models[0].classes
    if positive is not None:
        positive = find_positive(positive, classes)
    found = measure(data, models, roles, metrics)
    if len(classes) != 2:
        return found, classes
    if positive is None:
        positive = defaults.positive_class(models, found[0])
    alike = [
        sums if model.classes[1] == positive else sums.with_classes_swapped()
        for model, sums in zip(models, found, strict=True)
    ]
    return alike, classes if classes[1] == positive else classes[::-1]


def _roles(
    models: list[BoosterModelAdapter],
    label: str | None,
    weight: str | None,
    group: str | None,
    by: tuple[str, ...] | None,
) -> Roles:
    trained = {k: v for model in reversed(models) for k, v in model.training.params.items()}
    names = [model.training.params.get("label") for model in models]
    if not label and all(names) and len(set(names)) > 1:
        raise CupolaError(
            f"The challenger predicts {names[0]!r} and the champion {names[1]!r}. If those are "
            "the same quantity, name its column with label=, or --label."
        )
    if not (label := label or trained.get("label")):
        raise CupolaError("This model does not know its label's name. Pass label.")
    group = group or trained.get("group")
    if group and weight:
        raise CupolaError("A ranking takes no weight=, since each query counts once.")
    return Roles(label, weight, group, by)
