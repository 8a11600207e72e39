"""From a table and some models to their sums, on the same rows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cupola.core.errors import CupolaError, listed
from cupola.core.schema import quoted
from cupola.ml.evaluation import sums
from cupola.ml.evaluation.passes import add_up
from cupola.ml.evaluation.sums import Segments, Sums, check_segment_count
from cupola.ml.training.chunks import of_role, plain
from cupola.ml.training.sources import Source
from cupola_adapters import BoosterModelAdapter
from cupola_adapters.encoder import to_codes, to_numbers
from cupola_adapters.scorer import Scorer

BLOCKS = 20
"""Rows are dealt into this many, to see how much a figure owes to chance."""
_ARRAYS_PER_CLASS = 2


@dataclass(frozen=True)
class Roles:
    label: str
    weight: str | None
    group: str | None
    by: tuple[str, ...] | None
    """None deals the rows into blocks. Otherwise a segment is these columns' values, as JSON."""


def measure(data: Any, models: Sequence[BoosterModelAdapter], roles: Roles) -> list[Sums]:
    for model in (model for model in models if model.has_own_predict):
        raise CupolaError(
            f"{type(model).__name__} has its own predict, and these metrics would skip it. "
            "Run score, and measure what it returns."
        )
    source = Source(data, may_be_partial=True)
    named = [*filter(None, [roles.label, roles.weight, roles.group]), *(roles.by or ())]
    source.require("the evaluation", named)
    scorers = [model.scorer for model in models]
    read = [name for scorer in scorers for name in scorer.encoder.columns_read(source.names)]
    if roles.group:
        if roles.by:
            _check_segments(source, roles)
        return [_of_rankings(source.table, model, roles) for model in models]

    def of_batch(batch: pa.RecordBatch) -> list[Sums]:
        if not len(batch := _labelled(batch, roles)):
            return []
        segments = _segments(batch, roles.by)
        return [_of_batch(batch, segments, scorer, roles) for scorer in scorers]

    def add(first: list[Sums], second: list[Sums]) -> list[Sums]:
        return (
            [a + b for a, b in zip(first, second, strict=True)]
            if first and second
            else first or second
        )

    width = max(len(s.spec.features) + _ARRAYS_PER_CLASS * len(s.spec.classes) for s in scorers)
    if not (found := add_up(source, [*read, *named], of_batch, add, width)):
        raise CupolaError(f"There are no rows with a label in {roles.label!r}. Check the input.")
    return found


def _labelled(batch: pa.RecordBatch, roles: Roles) -> pa.RecordBatch:
    return batch.filter(pc.is_valid(plain(batch[roles.label])))


def _check_segments(source: Source, roles: Roles) -> None:
    """Refuse too many segments before anything is scored, at the first batch that shows them."""

    def names(batch: pa.RecordBatch) -> set[Any]:
        return set(_segments(_labelled(batch, roles), roles.by).names)

    def united(first: set[Any], second: set[Any]) -> set[Any]:
        check_segment_count(len(both := first | second))
        return both

    add_up(source, [roles.label, *(roles.by or ())], names, united)


def _of_batch(batch: pa.RecordBatch, segments: Segments, scorer: Scorer, roles: Roles) -> Sums:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    outputs, _ = scorer.score(columns)
    weight = np.ones(len(batch))
    if roles.weight:
        weight = of_role("weight", roles.weight, batch[roles.weight]).to_numpy()
    labels, spec = plain(batch[roles.label]), scorer.spec
    if not spec.classes:
        label = to_numbers(roles.label, labels).astype(np.float64)
        return sums.of_quantities(segments, label, outputs[0].to_numpy(), weight, _centre(scorer))
    classes = pa.array(spec.classes)
    if pa.types.is_boolean(labels.type) and pa.types.is_integer(classes.type):
        labels = labels.cast(classes.type)
    if (codes := to_codes(roles.label, labels, classes)).null_count:
        strange = labels.filter(codes.is_null()).unique().to_pylist()
        raise CupolaError(
            f"{roles.label!r} holds {listed(strange)}, and the model knows only "
            f"{listed(spec.classes)}. Leave those rows out, or train with them."
        )
    winners = pc.index_in(outputs[0], classes).to_numpy()
    return sums.of_classes(segments, codes.to_numpy(), np.array(outputs[1:]), winners, weight)


def _centre(scorer: Scorer) -> float:
    """What the model predicts knowing nothing, which every task finds alike."""
    from cupola_adapters.encoder import Encoded

    blank = Encoded(np.full((len(scorer.spec.features), 1), np.nan), None, {})
    margins = scorer.margins(blank, scorer.router.kernel_for_batches())
    return float(scorer.outputs.to_arrow(margins)[0][0].as_py())


def _segments(batch: pa.RecordBatch, by: tuple[str, ...] | None) -> Segments:
    if by is None:
        dealt = np.random.default_rng(len(batch)).integers(BLOCKS, size=len(batch))
        of_row, blocks = pd.factorize(dealt, sort=True)
        return Segments(tuple(blocks.tolist()), of_row)
    of_row, columns = np.zeros(len(batch), np.int64), [plain(batch[name]) for name in by]
    if not by:
        return Segments(("[]",), of_row)
    for column in columns:
        coded = column.dictionary_encode(null_encoding="encode")
        of_row, seen = pd.factorize(of_row * len(coded.dictionary) + coded.indices.to_numpy())
        check_segment_count(len(seen))
    example = np.empty(len(seen), np.int64)
    example[of_row] = np.arange(len(batch))
    values = zip(*(column.take(example).to_pylist() for column in columns), strict=True)
    return Segments(tuple(json.dumps(each, default=str) for each in values), of_row)


def _of_rankings(data: Any, model: BoosterModelAdapter, roles: Roles) -> Sums:
    """Whole queries must meet, so Spark ranks them. Rows that tie share their places."""
    from pyspark.sql import Window
    from pyspark.sql import functions as F

    from cupola.ml.scoring import score

    label, query, by = (F.col(quoted(roles.label)), F.col(quoted(str(roles.group))), roles.by)
    scored = score(data, model, [roles.label, str(roles.group), *(by or ())], on_drift="ignore")
    segment = F.pmod(F.xxhash64(query), F.lit(BLOCKS)) if by is None else F.lit(0)
    if by:
        segment = F.to_json(F.array(*(F.col(quoted(name)).cast("string") for name in by)))
    rows = scored.where(label.isNotNull() & ~F.isnan(label)).select(
        segment.alias("segment"), query.alias("query"), (2**label - 1).alias("gain"), "prediction"
    )
    queries = Window.partitionBy("segment", "query")

    def discounted(gain: Any, order: str) -> Any:
        return gain / F.log2(1 + F.row_number().over(queries.orderBy(F.desc(order))))

    tied = F.avg("gain").over(Window.partitionBy("segment", "query", "prediction"))
    gains = rows.withColumns(
        {"got": discounted(tied, "prediction"), "ideal": discounted(F.col("gain"), "gain")}
    )
    ndcg = F.when(F.sum("ideal") > 0, F.sum("got") / F.sum("ideal")).otherwise(1.0)
    each = gains.groupBy("segment", "query").agg(ndcg.alias("ndcg"), F.count("*").alias("rows"))
    totals: Any = each.groupBy("segment").agg(
        *(F.sum(c).alias(c) for c in ("rows", "ndcg")), F.count("*").alias("weight")
    )
    found = totals.toPandas().set_index("segment")
    return Sums(tuple(found.index), {name: each.to_numpy(float) for name, each in found.items()})
