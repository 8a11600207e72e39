"""Checks a table's features for drift before a lazy frame of its scores is returned."""

from cupola.spark.tables import Table
from cupola_adapters import BoosterModelAdapter
from cupola_adapters.drift_monitor import OnDrift, count_missing, count_missing_in_table

_SCREENED_ROWS = 10_000


def judge_before_scoring(
    table: Table, read: list[str], model: BoosterModelAdapter, on_drift: OnDrift
) -> None:
    """Raise if scoring this table in a build would fail the job. `read` are the model's columns.

    Outside a build, nothing knows when a returned frame has been read. By default, the whole table
    is counted only where its first rows give cause.
    """
    if on_drift == "ignore" or (on_drift == "report" and not model.profile):
        return
    monitor, first = model.monitor(on_drift), table.head(_SCREENED_ROWS, read)
    encoded = model.scorer.encoder.encode_arrow({name: first[name] for name in read})
    counts = count_missing(model.features, encoded)
    if len(first) == _SCREENED_ROWS:
        if on_drift == "report" and not monitor.drifted(counts):
            return
        counts = count_missing_in_table(table, read, model.scorer.spec)
    monitor.judge(counts)
