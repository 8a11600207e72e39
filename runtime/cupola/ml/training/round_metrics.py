"""Measures a booster on one worker's rows as it trains, in sums that the workers add up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cupola.core.errors import CupolaError
from cupola.ml.learners.base import BoosterTrainer, Checkpoint, Part, Peers, Rows
from cupola.ml.metrics import Metric, sums_for
from cupola.ml.metrics.histograms import MAX_BINS_EACH
from cupola.ml.metrics.scored import Scored
from cupola.ml.training.channel import Figures
from cupola.ml.training.params import FitParams

_MIN_BINS_OF_A_WORKER = 4096


def curve_name(part: Part, metric: Metric) -> str:
    """Return the name of a learning curve, such as "validation_rmse"."""
    return f"{part}_{metric.name}"


@dataclass(frozen=True)
class Measurer:
    """Computes a fit's metrics on one worker's rows.

    Every worker must make the same calls, since some of them reach the others.
    """

    fit_params: FitParams
    trainer: BoosterTrainer
    rows: dict[Part, Rows]
    peers: Peers
    workers: int
    centre: float

    def after_round(self, part: Part, metrics: Sequence[Metric]) -> Figures:
        """Measure the latest round, in a way that is cheap enough for every round."""
        computed_here = [
            metric for metric in metrics if metric not in self.fit_params.left_to_library
        ]
        figures = self.by_library(part)
        if computed_here:
            # What reaches the coordinator each round should not grow with the number of workers.
            max_bins = max(_MIN_BINS_OF_A_WORKER, MAX_BINS_EACH // self.workers)
            figures |= self.at(self.checkpoint([part]), part, computed_here, max_bins)
        return figures

    def is_final_after_round(self, metric: Metric) -> bool:
        """Tell whether `after_round` gives this metric as exactly as `at` does."""
        if not metric.definition:
            return metric.is_from_library
        is_coarse = self.workers > 1 and metric.definition.bins
        return not is_coarse and metric not in self.fit_params.left_to_library

    def checkpoint(self, parts: Sequence[Part]) -> Checkpoint:
        """Keep the present predictions of those of these parts that have rows here."""
        return self.trainer.checkpoint([part for part in parts if self.rows[part]])

    def by_library(self, part: Part) -> Figures:
        """Return the latest round's figures of the metrics that the library computes."""
        if not (metrics := self.fit_params.left_to_library):
            return {}
        values, rows = self.trainer.library_figures(part), self.rows[part]
        if not rows:
            return {}
        return {
            curve_name(part, metric): (metric, metric.sums_behind(value, rows.total_weight))
            for metric, value in zip(metrics, values, strict=True)
        }

    def at(
        self,
        checkpoint: Checkpoint,
        part: Part,
        metrics: Sequence[Metric],
        max_bins: int = MAX_BINS_EACH,
    ) -> Figures:
        """Compute the table's metrics and a user's function from a checkpoint's predictions."""
        rows, scored, figures = self.rows[part], None, {}
        if rows:
            scored = Scored(
                rows.label,
                checkpoint(part),
                rows.weight,
                rows.group_sizes,
                threshold=self.fit_params.threshold,
                centre=self.centre,
            )
            of_table = [metric for metric in metrics if metric.key]
            sums = sums_for(of_table, scored, max_bins)
            figures = {curve_name(part, metric): (metric, sums) for metric in of_table}
        for metric in metrics:
            if metric.function:
                own = metric.sums_behind(
                    self._call(metric, scored), 0.0 if self.peers.rank else 1.0
                )
                figures[curve_name(part, metric)] = replace(metric, function=None), own
        return figures

    def _call(self, metric: Metric, own: Scored | None) -> float:
        """Show a user's function all the workers' rows, since it has no sums to add up."""
        assert metric.function
        parts = filter(None, self.peers.gather(own and (own.label, own.predicted)))
        label, predicted = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        value = metric.function(label, predicted[0] if len(predicted) == 1 else predicted.T)
        try:
            return float(value)
        except (TypeError, ValueError):
            raise CupolaError(
                f"The metric {metric.name} returned a {type(value).__name__}. Return one number."
            ) from None
