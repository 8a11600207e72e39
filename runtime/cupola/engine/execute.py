"""Running one transform in this process. Its outputs are staged, never committed, here."""

import math
from collections.abc import Iterator
from typing import Any

from pyspark.sql import SparkSession

from cupola.core.record import RunRecord
from cupola.core.view import DatasetView
from cupola.engine.bindings import Context, DatasetInput, DatasetOutput, PublishableModel
from cupola.engine.orders import Order, Outcome
from cupola.engine.session import job_settings
from cupola.ml.sparkxgb import guarded_fits
from palantir_models import ModelAdapter
from transforms.api import Transform

_MOST_METRICS_FROM_A_ROW = 20


def execute(transform: Transform, order: Order, spark: SparkSession) -> Outcome:
    with job_settings(spark, order.session), guarded_fits(spark):
        inputs: dict[str, Any] = {}
        for name, source in order.inputs.items():
            alias = str(transform.inputs[name].alias)
            if isinstance(source, DatasetView):
                inputs[name] = DatasetInput(alias, source)
            else:
                inputs[name] = ModelAdapter.load_from(source)

        outputs: dict[str, DatasetOutput | PublishableModel] = {}
        for name, area in order.outputs.items():
            alias = str(transform.outputs[name].alias)
            if transform.outputs[name].kind == "dataset":
                outputs[name] = DatasetOutput(alias, area)
            else:
                outputs[name] = PublishableModel(alias, area)

        transform.compute(Context(spark), **inputs, **outputs)

    staged = {name: output.finish() for name, output in outputs.items()}
    metrics = dict(pair for output in outputs.values() for pair in _metrics(output))
    return Outcome(staged, {k: v if math.isfinite(v) else None for k, v in metrics.items()})


def _metrics(output: DatasetOutput | PublishableModel) -> Iterator[tuple[str, float]]:
    """A model's logged metrics; or the numbers in a dataset of one row, as metrics tables are."""
    if isinstance(output, PublishableModel):
        if staged := output.finish():
            yield from RunRecord.from_dict(staged.details["run"]).last_metrics.items()
    elif output.view.rows == 1 and len(output.view.schema.types) <= _MOST_METRICS_FROM_A_ROW:
        row = output.view.arrow()
        for name, kind in output.view.schema.types.items():
            if kind in ("double", "float", "long", "integer") and row[name][0].is_valid:
                yield name, row[name][0].as_py()
