"""Checks a table's features for drift before a lazy frame of its scores is returned."""

from collections import Counter
from typing import Any

import pyarrow as pa

from cupola.ml.aggregate import add_up
from cupola.ml.sources import Source
from cupola.ml.tables import first_rows
from cupola_adapters import BoosterModelAdapter
from cupola_adapters.drift_monitor import OnDrift, count_missing

_SCREENED_ROWS = 10_000


def judge_before_scoring(table: Any, model: BoosterModelAdapter, on_drift: OnDrift) -> None:
    """Raise if scoring this table in a build would fail the job. It has only the model's columns.

    Outside a build, nothing knows when a returned frame has been read. By default, the whole table
    is counted only where its first rows give cause.
    """
    if on_drift == "ignore" or (on_drift == "report" and not model.profile):
        return
    source, encoder = Source(table, may_be_partial=True), model.scorer.encoder
    read, features, monitor = source.names, model.features, model.monitor(on_drift)

    def count(rows: pa.RecordBatch | pa.Table) -> Counter[Any]:
        return count_missing(features, encoder.encode_arrow({name: rows[name] for name in read}))

    first = first_rows(source.table, _SCREENED_ROWS, read)
    counts = count(first)
    if len(first) == _SCREENED_ROWS:
        if on_drift == "report" and not monitor.drifted(counts):
            return
        counts = add_up(source, read, count, Counter.__add__, len(features))
    monitor.judge(counts)
