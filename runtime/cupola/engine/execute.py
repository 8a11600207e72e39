"""Running one transform in this process. Its outputs are staged, never committed, here."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from cupola.catalog.entries import Staged
from cupola.catalog.loading import load_version
from cupola.core.job import running_job
from cupola.core.view import DatasetView
from cupola.engine.bindings.context import Context, JobAborted
from cupola.engine.bindings.datasets import InputDataset, OutputDataset
from cupola.engine.bindings.lightweight import LightweightInput, LightweightOutput
from cupola.engine.bindings.models import PublishableModel
from cupola.engine.orders import CheckResult, Order, Outcome
from transforms.api import Param, ParamValueInput, Transform

_MOST_METRICS_FROM_A_ROW = 20


def execute(transform: Transform, order: Order, spark: Any) -> Outcome:
    """`spark` is None for a lightweight transform."""
    whole = {
        name: order.datasets[name].current for name in transform.inputs if name in order.datasets
    }
    checks = _checked(transform.inputs, whole)
    reader: type[InputDataset] = LightweightInput
    writer: type[OutputDataset] = LightweightOutput
    with ExitStack() as stack:
        if spark:
            from cupola.engine.bindings.spark import SparkInput, SparkOutput
            from cupola.engine.session import job_settings
            from cupola.ml.sparkxgb import guarded_fits

            reader, writer = SparkInput, SparkOutput
            stack.enter_context(job_settings(spark, order.session))
            stack.enter_context(guarded_fits(spark))
            spark.sparkContext.setCheckpointDir(f"file://{order.scratch}/checkpoints")
        job = stack.enter_context(running_job())
        inputs: dict[str, InputDataset] = {
            name: reader(transform.inputs[name], order.datasets[name], order) for name in whole
        }
        models = {name: load_version(*stored) for name, stored in order.models.items()}
        outputs: dict[str, OutputDataset | PublishableModel] = {
            name: writer(
                param, order.datasets[name], order, order.outputs[name], transform.incremental
            )
            if param.kind == "dataset"
            else PublishableModel(str(param.alias), order.outputs[name], order.champions.get(name))
            for name, param in transform.outputs.items()
        }
        values = {name: ParamValueInput(value) for name, value in order.parameters.items()}
        context = Context(
            spark, inputs, order.parameters, list(order.branches[1:]), order.is_incremental
        )
        try:
            transform.compute(context, **inputs, **models, **outputs, **values)
        except JobAborted:
            return Outcome(dict.fromkeys(outputs), checks=checks)

    notes = tuple(note for audit in job.audits.values() for note in audit.findings())
    staged = {name: output.finish() for name, output in outputs.items()}
    written = {
        name: output.as_committed()
        for name, output in outputs.items()
        if staged[name] and isinstance(output, OutputDataset)
    }
    checks += _checked({name: transform.outputs[name] for name in written}, whole | written)
    metrics = dict(pair for name in outputs for pair in _metrics(staged[name], written.get(name)))
    return Outcome(
        staged,
        {k: v if math.isfinite(v) else None for k, v in metrics.items()},
        checks,
        notes,
        job.stamps_versions,
    )


def _checked(params: Mapping[str, Param], views: Mapping[str, DatasetView]) -> list[CheckResult]:
    """Always on the whole of each dataset, also in an incremental run."""
    if not any(param.checks for param in params.values()):
        return []
    from cupola.engine.checks.evaluator import raise_on_failures, run_checks

    views = {name: view.checked() for name, view in views.items()}
    results = [
        result
        for name, param in params.items()
        if param.checks
        for result in run_checks(param.checks, str(param.alias), name, views)
    ]
    raise_on_failures(results)
    return results


def _metrics(staged: Staged | None, view: DatasetView | None) -> Iterator[tuple[str, float]]:
    """A model's logged metrics; or the numbers in a dataset of one row, as metrics tables are."""
    if staged and not view:
        yield from staged.details["metrics"].items()
    elif view and view.rows == 1 and len(view.schema.types) <= _MOST_METRICS_FROM_A_ROW:
        row = view.checked().arrow()
        for name, kind in view.schema.types.items():
            if kind in ("double", "float", "long", "integer") and row[name][0].is_valid:
                yield name, row[name][0].as_py()
