"""`evaluate` and `compare`."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cupola.core.errors import CupolaError, did_you_mean
from cupola.core.names import as_names
from cupola.core.terminal import printable_lines
from cupola.ml.evaluation.measuring import Roles, measure
from cupola.ml.evaluation.passes import booster_of
from cupola.ml.evaluation.sums import Sums
from cupola.ml.metrics import direction_of
from cupola_adapters import BoosterModelAdapter


class Evaluation:
    """
    Attributes:
        metrics: Of all rows together. `evaluation["auc"]` is one of them.
        rows: How many had a label.
        segments: A pandas row of metrics for each value of `by`.
    """

    def __init__(self, sums: Sums, by: tuple[str, ...], classes: list[Any]) -> None:
        self._sums, self._classes = sums, classes
        self.metrics, self.rows = sums.metrics(), sums.rows
        segments = [
            dict(zip(by, json.loads(str(key)) if by else (), strict=True)) | metrics
            for key, metrics in zip(sums.segments, sums.metrics_by_segment(), strict=True)
        ]
        self.segments = pd.DataFrame(segments).sort_values(list(by), ignore_index=True)

    def __getitem__(self, metric: str) -> float:
        return self.metrics[metric]

    def __repr__(self) -> str:
        return printable_lines(self.segments.to_string(index=False, float_format="{:.4g}".format))

    def _repr_html_(self) -> str:
        return str(self.segments.to_html(index=False, float_format="{:.4g}".format))

    @property
    def roc(self) -> pd.DataFrame:
        return self._with_classes(self._sums.roc() if self._classes else None)

    @property
    def calibration(self) -> pd.DataFrame:
        """Mean `predicted` probability and `actual` share, in bins of equal weight."""
        return self._with_classes(self._sums.reliability() if self._classes else None)

    @property
    def residuals(self) -> pd.DataFrame:
        """Mean `predicted`, `actual` and their difference, in bins of equal weight."""
        if self._classes or "ndcg" in self.metrics:
            raise CupolaError("Only a regression has residuals.")
        bins = self._sums.reliability().drop(columns="class")
        return bins.assign(residual=bins["actual"] - bins["predicted"])

    def _with_classes(self, frame: pd.DataFrame | None) -> pd.DataFrame:
        if frame is None:
            raise CupolaError("Only a classifier has this curve. For a regression, see residuals.")
        return frame.assign(**{"class": [self._classes[code] for code in frame["class"]]})


@dataclass(frozen=True)
class Comparison:
    metric: str
    challenger: float
    champion: float
    interval: tuple[float, float]
    """Of 95%, for the challenger's figure less the champion's."""
    rows: int

    @property
    def difference(self) -> float:
        return self.challenger - self.champion

    @property
    def is_better(self) -> bool:
        """The challenger wins by more than chance explains."""
        low, high = self.interval
        return low > 0 if direction_of(self.metric) == "maximize" else high < 0

    def __repr__(self) -> str:
        return (
            f"{self.metric} {self.challenger:.4g} against the champion's {self.champion:.4g} on "
            f"{self.rows:,} rows (difference {self.interval[0]:+.3g} to {self.interval[1]:+.3g})"
        )


def evaluate(
    data: Any,
    model: BoosterModelAdapter,
    by: str | list[str] | None = None,
    *,
    label: str | None = None,
    weight: str | None = None,
    group: str | None = None,
) -> Evaluation:
    """The task's usual metrics. Rows with no label are left out.

    Args:
        by: Columns whose values divide the rows into segments.
        label: Needed only if the model did not come from `train` or `tune`; so too `group`.
    """
    segments = tuple(as_names(by))
    [sums] = measure(data, [booster_of(model)], _roles([model], label, weight, group, segments))
    return Evaluation(sums, segments, model.classes)


def compare(
    data: Any,
    challenger: BoosterModelAdapter,
    champion: BoosterModelAdapter,
    metric: str | None = None,
    *,
    label: str | None = None,
    weight: str | None = None,
    group: str | None = None,
) -> Comparison:
    """Two models on the same rows. The interval is a jackknife over random blocks of them."""
    from scipy.stats import t

    models = [booster_of(challenger), booster_of(champion)]
    if bool(challenger.classes) != bool(champion.classes):
        raise CupolaError("One of these models classifies and the other does not.")
    both = measure(data, models, _roles(models, label, weight, group, None))
    whole = [sums.metrics() for sums in both]
    known = [name for name in whole[0] if name != "bias"]
    if (metric := metric or known[0]) not in known:
        raise CupolaError(
            f"Cannot compare on {metric!r}.{did_you_mean(metric, known)} Use one of {known}."
        )

    def difference_without(block: Any) -> float:
        ours, theirs = (sums.metrics_without(block)[metric] for sums in both)
        return ours - theirs

    blocks = both[0].segments
    margin = np.inf
    if len(blocks) > 1:
        spread = np.std([difference_without(block) for block in blocks]) * np.sqrt(len(blocks) - 1)
        margin = t.ppf(0.975, len(blocks) - 1) * spread
    ours, theirs = (float(metrics[metric]) for metrics in whole)
    interval = float(ours - theirs - margin), float(ours - theirs + margin)
    return Comparison(metric, ours, theirs, interval, both[0].rows)


def _roles(
    models: list[BoosterModelAdapter],
    label: str | None,
    weight: str | None,
    group: str | None,
    by: tuple[str, ...] | None,
) -> Roles:
    trained = {k: v for model in reversed(models) for k, v in model.training.params.items()}
    if not (label := label or trained.get("label")):
        raise CupolaError("This model does not know its label's name. Pass label.")
    group = group or trained.get("group")
    objective = models[0].scorer.spec.objective
    if "rank" in objective.name and not group:
        raise CupolaError("A ranking is judged query by query. Pass group.")
    if (objective.margins > 1 and not objective.is_classifier) or (group and weight):
        raise CupolaError("Neither several targets nor weighted rankings can be evaluated.")
    return Roles(label, weight, group, by)
