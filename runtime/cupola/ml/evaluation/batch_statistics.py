"""Scores the same rows with one or more models, and adds up the sums that metrics need."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cupola.core.errors import CupolaError, listed
from cupola.data.schema import quoted
from cupola.ml.column_values import of_role, plain
from cupola.ml.metrics import Metric, sums_for
from cupola.ml.metrics.scored import Scored, Segments
from cupola.ml.metrics.sums import Sums, check_segment_count, residual_bins
from cupola.ml.tables import TableLike, whole_table
from cupola.spark.tables import SparkTable, Table
from cupola_adapters import BoosterModelAdapter
from cupola_adapters.encoder import to_codes, to_numbers
from cupola_adapters.input_check import resolve_columns
from cupola_adapters.scorer import Scorer

BLOCKS = 20
"""Rows are dealt into this many, to see how much a figure owes to chance."""
_ARRAYS_PER_CLASS = 2
_VALUES_PER_QUERY = 1000


@dataclass(frozen=True)
class Roles:
    """Names the columns that an evaluation reads besides the features."""

    label: str
    weight: str | None
    group: str | None
    by: tuple[str, ...] | None
    """None deals the rows into blocks. Otherwise a segment is these columns' values, as JSON."""


def measure(
    data: TableLike, models: Sequence[BoosterModelAdapter], roles: Roles, metrics: Sequence[Metric]
) -> list[Sums]:
    """Return each model's sums for these metrics, over the rows that have a label."""
    if own := [model for model in models if model.has_own_predict]:
        raise CupolaError(
            f"{type(own[0]).__name__} has its own predict, and these metrics would skip it. "
            "Run score, and measure what it returns."
        )
    table = whole_table(data, may_be_partial=True)
    named = [*filter(None, [roles.label, roles.weight, roles.group]), *(roles.by or ())]
    table.require("the evaluation", named)
    scorers, rows = [model.scorer for model in models], table.rows
    reads = [resolve_columns(scorer.spec, table.table_schema) for scorer in scorers]
    if roles.group:
        if roles.by:
            _check_segments(table, roles)
        return [_of_rankings(table, model, roles, metrics) for model in models]

    def of_batch(batch: pa.RecordBatch) -> list[Sums]:
        if not len(batch := _labelled(batch, roles)):
            return []
        segments = _segments(batch, roles.by)
        return [
            _sums(
                _scored(batch, rows, read, segments, scorer, roles),
                metrics,
                bool(scorer.spec.classes),
            )
            for scorer, read in zip(scorers, reads, strict=True)
        ]

    def add(first: list[Sums], second: list[Sums]) -> list[Sums]:
        return (
            [a + b for a, b in zip(first, second, strict=True)]
            if first and second
            else first or second
        )

    width = max(len(s.spec.features) + _ARRAYS_PER_CLASS * len(s.spec.classes) for s in scorers)
    if not (found := table.aggregate([*chain(*reads), *named], of_batch, add, width)):
        raise CupolaError(f"There are no rows with a label in {roles.label!r}. Check the input.")
    return found


def _sums(rows: Scored, metrics: Sequence[Metric], has_classes: bool) -> Sums:
    sums = sums_for(metrics, replace(rows, is_plotted=True))
    if has_classes and "labelled" not in sums.totals:  # The rarer class may be the positive one.
        sums.totals["labelled"] = rows.total_by_class(rows.codes, None)
    has_residuals = any(metric.key == "bias" for metric in metrics)
    return replace(sums, residual_bins=residual_bins(rows)) if has_residuals else sums


def _labelled(batch: pa.RecordBatch, roles: Roles) -> pa.RecordBatch:
    return batch.filter(pc.is_valid(plain(batch[roles.label])))


def _check_segments(table: Table, roles: Roles) -> None:
    """Refuse too many segments before anything is scored, at the first batch that shows them."""

    def names(batch: pa.RecordBatch) -> set[Any]:
        segments = _segments(_labelled(batch, roles), roles.by)
        return set(segments.names if segments else ())

    def united(first: set[Any], second: set[Any]) -> set[Any]:
        check_segment_count(len(both := first | second))
        return both

    table.aggregate([roles.label, *(roles.by or ())], names, united)


def _scored(
    batch: pa.RecordBatch,
    of_rows: int | None,
    read: list[str],
    segments: Segments | None,
    scorer: Scorer,
    roles: Roles,
) -> Scored:
    outputs, _ = scorer.score({name: batch[name] for name in read}, of_rows)
    weight = None
    if roles.weight:
        weight = of_role("weight", roles.weight, batch[roles.weight]).to_numpy()
    labels, spec = plain(batch[roles.label]), scorer.spec
    if not spec.classes:
        label = to_numbers(roles.label, labels).astype(np.float64)
        return Scored(label, np.array(outputs), weight, None, segments, centre=_centre(scorer))
    classes = pa.array(spec.classes)
    if pa.types.is_boolean(labels.type) and pa.types.is_integer(classes.type):
        labels = labels.cast(classes.type)
    elif pa.types.is_boolean(classes.type) and pa.types.is_integer(labels.type):
        classes = classes.cast(labels.type)
    if (codes := to_codes(roles.label, labels, classes)).null_count:
        strange = labels.filter(codes.is_null()).unique().to_pylist()
        raise CupolaError(
            f"{roles.label!r} holds {listed(strange)}, and the model knows only "
            f"{listed(spec.classes)}. Leave those rows out, or train with them."
        )
    probabilities = np.array(outputs[-spec.objective.margins :])
    return Scored(codes.to_numpy(), probabilities, weight, None, segments, spec.threshold)


def _centre(scorer: Scorer) -> float:
    """Return what the model predicts knowing nothing, which every task finds alike."""
    from cupola_adapters.encoder import Encoded

    blank = Encoded(np.full((len(scorer.spec.features), 1), np.nan), None, {})
    return float(scorer.predict_arrow(blank, scorer.router.kernel_for_batches(1))[0][0].as_py())


def _segments(batch: pa.RecordBatch, by: tuple[str, ...] | None) -> Segments | None:
    if by is None:
        dealt = np.random.default_rng(len(batch)).integers(BLOCKS, size=len(batch))
        of_row, blocks = pd.factorize(dealt, sort=True)
        return Segments(tuple(blocks.tolist()), of_row)
    of_row, columns = np.zeros(len(batch), np.int64), [plain(batch[name]) for name in by]
    if not by:
        return None
    for column in columns:
        coded = column.dictionary_encode(null_encoding="encode")
        of_row, seen = pd.factorize(of_row * len(coded.dictionary) + coded.indices.to_numpy())
        check_segment_count(len(seen))
    example = np.empty(len(seen), np.int64)
    example[of_row] = np.arange(len(batch))
    values = zip(*(column.take(example).to_pylist() for column in columns), strict=True)
    return Segments(tuple(json.dumps(each, default=str) for each in values), of_row)


def _of_rankings(
    table: Table, model: BoosterModelAdapter, roles: Roles, metrics: Sequence[Metric]
) -> Sums:
    """Return a ranker's sums. Whole queries must meet, so Spark gathers each into one row."""
    from pyspark.sql import functions as F

    from cupola.ml.scoring import score

    kept = list(dict.fromkeys([roles.label, str(roles.group), *(roles.by or ())]))
    scored = score(table, model, kept, on_drift="ignore")  # It starts a session, which F needs.
    label, query = F.col(quoted(roles.label)).cast("double"), F.col(quoted(str(roles.group)))
    by = [F.col(quoted(name)) for name in roles.by or ()]
    if roles.by is None:
        by = [F.pmod(F.xxhash64(query), F.lit(BLOCKS))]
    keys = {f"segment_{position}": column for position, column in enumerate(by)}
    queries = (
        scored.where(label.isNotNull() & ~F.isnan(label))
        .groupBy(query.alias("query"), *(column.alias(name) for name, column in keys.items()))
        .agg(F.flatten(F.collect_list(F.array(label, F.col("prediction")))).alias("pairs"))
    )
    names = tuple(keys)

    def of_batch(batch: pa.RecordBatch) -> Sums:
        grades, predicted = batch["pairs"].flatten().to_numpy().reshape(-1, 2).T
        sizes = batch["pairs"].value_lengths().to_numpy().astype(np.int64) // 2
        rows = Scored(grades, predicted[None], None, sizes, _segments(batch, names))
        return sums_for(metrics, rows)

    return SparkTable(queries).aggregate(
        ["pairs", *names], of_batch, Sums.__add__, _VALUES_PER_QUERY
    )
