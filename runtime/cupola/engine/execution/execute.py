"""Runs one transform in this process. Its outputs are staged here, and never committed."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from cupola.catalog.model_loading import load_version
from cupola.catalog.records import Staged
from cupola.core.errors import CupolaError
from cupola.core.job_context import running_job
from cupola.data.dataset_view import DatasetView
from cupola.engine.execution.preview.logs import showing_messages
from cupola.engine.io.context import Context, JobAborted
from cupola.engine.io.datasets import InputDataset, OutputDataset
from cupola.engine.io.lightweight import LightweightInput, LightweightOutput
from cupola.engine.io.models import PublishableModel
from cupola.engine.messages import CheckResult, ChecksFailed, JobOutput, JobRequest
from cupola.spark.locations import SCRATCH_SETTING
from transforms.api import Param, ParamValueInput, Transform

_MAX_METRICS_FROM_A_ROW = 20
_NUMBER_TYPES = ("double", "float", "long", "integer")


def execute(transform: Transform, request: JobRequest, spark: Any) -> JobOutput:
    """Run a transform and its checks, and stage its outputs.

    `spark` is None for a lightweight transform.
    """
    if not spark:
        return _execute(transform, request, None)
    from cupola.engine.spark_settings import job_settings

    settings = request.session | {SCRATCH_SETTING: request.scratch_location}
    with job_settings(spark, settings, request.scratch):
        return _execute(transform, request, spark)


def _execute(transform: Transform, request: JobRequest, spark: Any) -> JobOutput:
    whole = {
        name: request.datasets[name].current
        for name in transform.inputs
        if name in request.datasets
    }
    checks = _checked(transform.inputs, whole, [], spark, request.is_preview)
    reader: type[InputDataset] = LightweightInput
    writer: type[OutputDataset] = LightweightOutput
    with ExitStack() as stack:
        if spark:
            from cupola.engine.io.spark import SparkInput, SparkOutput
            from cupola.ml.learners.sparkxgb_guard import guarded_fits

            reader, writer = SparkInput, SparkOutput
            stack.enter_context(guarded_fits(spark))
        if request.is_preview:
            stack.enter_context(showing_messages())
        job = stack.enter_context(running_job(request.is_preview))
        inputs: dict[str, InputDataset] = {
            name: reader(transform.inputs[name], request.datasets[name], request, spark)
            for name in whole
        }
        models = {name: load_version(*stored) for name, stored in request.models.items()}
        outputs: dict[str, OutputDataset | PublishableModel] = {
            name: writer(
                param,
                request.datasets[name],
                request,
                spark,
                request.outputs[name],
                transform.incremental,
            )
            if param.kind == "dataset"
            else PublishableModel(
                str(param.alias),
                request.outputs[name],
                request.champions.get(name),
                getattr(param, "registered_name", None),
            )
            for name, param in transform.outputs.items()
        }
        values = {name: ParamValueInput(value) for name, value in request.parameters.items()}
        context = Context(
            spark, inputs, request.parameters, list(request.branches[1:]), request.is_incremental
        )
        try:
            returned = transform.run(context, **inputs, **models, **outputs, **values)
        except JobAborted:
            return JobOutput(dict.fromkeys(outputs), checks=checks)
        except Exception as error:
            for check in checks:
                if check.stops_a_build:  # Only a preview gets this far, and it may be the cause.
                    error.add_note(f"{check}\n{check.evidence}".rstrip())
            raise

    notes = job.findings()
    staged = {name: output.finish() for name, output in outputs.items()}
    is_table = any(hasattr(type(returned), name) for name in ("columns", "to_arrow_table"))
    if is_table and all(new and not new.files for new in staged.values()):
        raise CupolaError(
            f"{transform.name} returned a table and wrote nothing. Write it to the output, as with "
            "write_table or write_dataframe; only @transform_df, @transform_pandas and "
            "@transform_polars write what is returned."
        )
    written = {
        name: output.as_committed()
        for name, output in outputs.items()
        if staged[name] and isinstance(output, OutputDataset)
    }
    declared = {name: transform.outputs[name] for name in written}
    checks = _checked(declared, whole | written, checks, spark, request.is_preview)
    metrics = dict(pair for name in outputs for pair in _metrics(staged[name], written.get(name)))
    return JobOutput(
        staged,
        {k: v if math.isfinite(v) else None for k, v in metrics.items()},
        checks,
        notes,
        job.stamps_versions,
    )


def _checked(
    params: Mapping[str, Param],
    views: Mapping[str, DatasetView],
    earlier: list[CheckResult],
    spark: Any,
    is_preview: bool,
) -> list[CheckResult]:
    """Run checks on the whole of each dataset, and return their results after the earlier ones."""
    if not any(param.checks for param in params.values()):
        return earlier
    from cupola.engine.checks.evaluator import raise_on_failures, run_checks

    checked = {name for name, param in params.items() if param.checks}
    views = {
        name: view.verified(reads_copies=True) if name in checked else view
        for name, view in views.items()
    }
    results = [
        result
        for name, param in params.items()
        if param.checks
        for result in run_checks(param.checks, str(param.alias), name, views, spark)
    ]
    try:
        if not is_preview:
            raise_on_failures(results)
    except CupolaError as error:
        raise ChecksFailed.of(str(error), earlier + results) from None
    return earlier + results


def _metrics(staged: Staged | None, view: DatasetView | None) -> Iterator[tuple[str, float]]:
    """Yield a model's logged metrics, or the numbers in a dataset of one row."""
    if staged and not view:
        yield from staged.metadata.metrics.items()
    elif view and view.rows == 1 and len(view.schema.types) <= _MAX_METRICS_FROM_A_ROW:
        numbers = [name for name, kind in view.schema.types.items() if kind in _NUMBER_TYPES]
        if numbers:
            [row] = replace(view.verified(), schema=view.schema.select(numbers)).arrow().to_pylist()
            yield from ((name, value) for name, value in row.items() if value is not None)
