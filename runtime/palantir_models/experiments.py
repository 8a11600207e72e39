"""Collects parameters, metrics, pictures and tables to publish with a model."""

import io
import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from enum import Enum
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

from cupola.core.errors import CupolaError
from cupola.core.record import RunRecord
from cupola.core.redaction import redact, redact_setting
from cupola.core.terminal import printable_lines

_MAX_TABLE_ROWS = 100_000

Log = TypeVar("Log", bound=Callable[..., None])


class ErrorHandlerType(Enum):
    """Chooses what a failed logging call does: raise, print the first failure, or nothing."""

    FAIL = "FAIL"
    WARN = "WARN"
    SUPPRESS = "SUPPRESS"


def _handled(log: Log) -> Log:
    @wraps(log)
    def attempt(self: "Experiment", *args: Any, **kwargs: Any) -> None:
        try:
            log(self, *args, **kwargs)
        except Exception as error:
            if self._on_error == ErrorHandlerType.FAIL:
                raise
            if self._on_error == ErrorHandlerType.WARN:
                self.record.notes.append(f"{log.__name__} failed, and was skipped: {error}")
                print(printable_lines(redact(self.record.notes[-1])))
                self._on_error = ErrorHandlerType.SUPPRESS

    return attempt  # type: ignore[return-value]


class Experiment:
    """Collects the record of one training run. `WritableModel.create_experiment` makes it.

    It is kept only once it is passed to `publish`. The steps of a series must rise; without `step`,
    a value takes the next one.

    Args:
        name: The run's name.
        error_handler_type: What a logging call does when it fails.

    Example:
        experiment = model.create_experiment("baseline")
        experiment.log_param("max_depth", 6)
        experiment.log_metric("rmse", 11.2)
        model.publish(adapter, experiment=experiment)
    """

    def __init__(
        self, name: str, error_handler_type: ErrorHandlerType = ErrorHandlerType.WARN
    ) -> None:
        self.record = RunRecord(name)
        self._on_error = error_handler_type
        self._last_steps: dict[tuple[str, str], int] = {}

    @_handled
    def log_param(self, key: str, value: Any) -> None:
        """Record a parameter as text, with any secret hidden.

        Args:
            key: The parameter's name.
            value: Its value.

        Example:
            experiment.log_param("max_depth", 6)
        """
        self.record.params[key] = str(redact_setting(key, value))

    def log_params(self, parameter_map: Mapping[str, Any]) -> None:
        """Record several parameters.

        Example:
            experiment.log_params({"max_depth": 6, "eta": 0.1})
        """
        for key, value in parameter_map.items():
            self.log_param(key, value)

    @_handled
    def log_metric(self, metric_name: str, metric_value: float, step: int | None = None) -> None:
        """Add a value to a metric's series.

        Args:
            metric_name: The series' name.
            metric_value: A number.
            step: The position in the series. By default it is the next.

        Example:
            experiment.log_metric("rmse", 11.2)
        """
        value = float(metric_value)
        point = self._step("metric", metric_name, step), value
        self.record.metrics.setdefault(metric_name, []).append(point)

    def log_metrics(self, values: Mapping[str, float], step: int | None = None) -> None:
        """Add a value to each of several metrics.

        Example:
            experiment.log_metrics({"rmse": 11.2, "mae": 7.5}, step=10)
        """
        for name, value in values.items():
            self.log_metric(name, value, step)

    @_handled
    def log_image(
        self, series_name: str, image: Any, caption: str | None = None, step: int | None = None
    ) -> None:
        """Record an image, given as a PNG file's path or bytes, or as a Pillow image.

        Args:
            series_name: The series' name.
            image: The image.
            caption: A note to keep with it.
            step: The position in the series. By default it is the next.

        Example:
            experiment.log_image("residuals", "residuals.png")
        """
        if hasattr(image, "save"):
            image.save(buffer := io.BytesIO(), "PNG")
            image = buffer.getvalue()
        contents = image if isinstance(image, bytes) else Path(image).read_bytes()
        if not contents.startswith(b"\x89PNG"):
            raise ValueError(f"The image for {series_name!r} is not a PNG.")
        self.record.images[self._named(series_name, caption, step)] = b64encode(contents).decode()

    @_handled
    def log_plot(
        self, series_name: str, plot_data: Any, caption: str | None = None, step: int | None = None
    ) -> None:
        """Record a Plotly figure, as its JSON.

        Args:
            series_name: The series' name.
            plot_data: The figure.
            caption: A note to keep with it.
            step: The position in the series. By default it is the next.

        Example:
            experiment.log_plot("delays", px.histogram(rows, x="delay"))
        """
        figure = json.loads(plot_data.to_json())
        self.record.documents[self._named(series_name, caption, step)] = figure

    @_handled
    def log_table(self, table_name: str, table: Any, description: str | None = None) -> None:
        """Record a pandas or Polars table of up to 100,000 rows.

        Args:
            table_name: The table's name.
            table: The rows.
            description: A note to keep with it.

        Example:
            experiment.log_table("worst errors", errors.head(20))
        """
        if len(table) > _MAX_TABLE_ROWS:
            raise ValueError(f"{table_name!r} has over {_MAX_TABLE_ROWS:,} rows.")
        frame = table.to_pandas() if hasattr(table, "to_pandas") else table
        rows = json.loads(
            frame.to_json(orient="split", index=False, date_format="iso", double_precision=15)
        )
        self.record.documents[table_name] = rows | {"description": description}

    def as_mlflow_run(self) -> AbstractContextManager[Any]:
        """Return a context within which MLflow's own logging calls go to this experiment.

        Raises:
            CupolaError: The experiment was not made by a transform's model output.

        Example:
            with experiment.as_mlflow_run():
                mlflow.log_metric("rmse", 11.2)
        """
        raise CupolaError("as_mlflow_run works on the experiment of a transform's ModelOutput.")

    def _named(self, series: str, caption: str | None, step: int | None) -> str:
        name = f"{series} {self._step('picture', series, step)}"
        if caption:
            self.record.notes.append(f"{name}: {caption}")
        return name

    def _step(self, kind: str, series: str, step: int | None) -> int:
        following = self._last_steps.get((kind, series), -1) + 1
        if step is not None and step < following:
            raise ValueError(f"{series!r} is already past step {step}; steps must rise.")
        self._last_steps[kind, series] = following if step is None else int(step)
        return self._last_steps[kind, series]
