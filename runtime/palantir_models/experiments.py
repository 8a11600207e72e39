"""Parameters and metrics to publish with a model."""

from collections.abc import Mapping
from typing import Any

from cupola.core.record import RunRecord


class Experiment:
    """Made by `create_experiment`. It is kept only once it is passed to `publish`."""

    def __init__(self, name: str) -> None:
        self.record = RunRecord(name)

    def log_param(self, key: str, value: Any) -> None:
        self.record.params[key] = str(value)

    def log_params(self, parameter_map: Mapping[str, Any]) -> None:
        for key, value in parameter_map.items():
            self.log_param(key, value)

    def log_metric(self, metric_name: str, metric_value: float, step: int | None = None) -> None:
        series = self.record.metrics.get(metric_name, [])
        following = series[-1][0] + 1 if series else 0
        if step is not None and step < following:
            raise ValueError(f"{metric_name!r} is already past step {step}; steps must rise.")
        series.append((following if step is None else int(step), float(metric_value)))
        self.record.metrics[metric_name] = series

    def log_metrics(self, values: Mapping[str, float], step: int | None = None) -> None:
        for name, value in values.items():
            self.log_metric(name, value, step)
