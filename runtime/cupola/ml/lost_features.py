"""Checks a table's features for drift before a lazy frame of its scores is returned."""

from collections import Counter
from typing import Any

import pyarrow as pa

from cupola.spark.tables import Table
from cupola_adapters import BoosterModelAdapter
from cupola_adapters.drift_monitor import OnDrift, count_missing

_SCREENED_ROWS = 10_000


def judge_before_scoring(table: Table, read: list[str], model: BoosterModelAdapter, on_drift: OnDrift) -> None:
    """Raise if scoring this table in a build would fail the job. `read` are the model's columns.

    Outside a build, nothing knows when a returned frame has been read. By default, the whole table
    is counted only where its first rows give cause.
    """
    if on_drift == "ignore" or (on_drift == "report" and not model.profile):
        return
    encoder, features, monitor = model.scorer.encoder, model.features, model.monitor(on_drift)

    def count(rows: pa.RecordBatch | pa.Table) -> Counter[Any]:
        return count_missing(features, encoder.encode_arrow({name: rows[name] for name in read}))

    first = table.head(_SCREENED_ROWS, read)
    counts = count(first)
    if len(first) == _SCREENED_ROWS:
        if on_drift == "report" and not monitor.drifted(counts):
            return
        counts = table.aggregate(read, count, Counter.__add__, len(features))
    monitor.judge(counts)
