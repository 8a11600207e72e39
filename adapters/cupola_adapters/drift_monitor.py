"""Counts nulls and unseen categories while scoring, and judges them against training."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from cupola.core.errors import CupolaError, listed
from cupola.core.job_context import current_job
from cupola.spark.counters import Accumulator
from cupola.spark.tables import Table
from cupola_adapters.encoder import Encoded, FeatureEncoder
from cupola_adapters.profile import FeatureProfile
from cupola_adapters.spec import ModelSpec

OnDrift = Literal["report", "fail", "ignore"]

_MAX_MISSING_IF_WATCHED = 0.5
_SHARE_LEFT_OF_A_LOST_FEATURE = 0.1
_MIN_ROWS_FOR_A_LOSS = 100  # A small batch may well be all of one new shop.
_MAX_RISE_IN_MISSING = 0.1
_MAX_FINDINGS = 10
_NOT_WATCHED = (
    "Through Spark Connect, a udf that is given columns cannot count nulls and unseen categories, "
    "so its rows are not checked for drift. Give it the frame, as in adapter.udf()(frame), or use "
    "score."
)


class Monitor:
    """Accumulates missing and unseen values over scored batches, and reports drift in them."""

    def __init__(
        self,
        features: Sequence[str],
        profile: Mapping[str, FeatureProfile],
        on_drift: OnDrift,
        spark: Any = None,
    ) -> None:
        check_on_drift(on_drift)
        self._features, self._on_drift = features, on_drift
        self._missing_in_training = {name: each.missing for name, each in profile.items()}
        self._accumulator = Accumulator(spark)
        self._has_unwatched_rows = False
        self._uncounted: list[Callable[[], Counter[Any]]] = []

    @property
    def counts_tasks(self) -> bool:
        """Tell whether what Spark's tasks observe reaches this monitor on the driver."""
        return self._accumulator.counts_tasks

    def report_to_job(self) -> None:
        """Have the running job, if there is one, collect this monitor's findings."""
        if job := current_job():
            job.audit(self, lambda: self)

    def observe(self, encoded: Encoded) -> None:
        """Add a batch's missing and unseen values to the counts."""
        self.add(count_missing(self._features, encoded))

    def add(self, counts: Counter[Any]) -> None:
        """Add what `count_missing` has returned."""
        self._accumulator.add(counts)

    def observe_table(self, table: Table, read: Sequence[str], spec: ModelSpec) -> None:
        """Count a table in a pass of its own, for tasks whose counts cannot reach the driver.

        A job does so at once, before it writes anything. Otherwise the pass waits to be needed.
        """
        self._uncounted.append(lambda: count_missing_in_table(table, read, spec))
        if current_job() and self._on_drift != "ignore":
            self._counts()

    def skip_rows(self) -> None:
        """Note that some rows are scored where nothing can count them."""
        if self._on_drift == "fail":
            raise CupolaError(_NOT_WATCHED)
        self._has_unwatched_rows = True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_uncounted": []}  # A Spark frame cannot go to a task.

    @property
    def unseen(self) -> dict[str, int]:
        """Return the number of values in no known category, for each feature that had any."""
        if self._has_unwatched_rows:
            raise CupolaError(_NOT_WATCHED)
        counts = self._counts()
        return {name: n for name in self._features if (n := counts["unseen", name])}

    def findings(self) -> list[str]:
        """Judge all the rows that were observed so far."""
        if self._on_drift == "ignore":
            return []
        return self.judge(self._counts()) + ([_NOT_WATCHED] if self._has_unwatched_rows else [])

    def judge(self, counts: Counter[Any]) -> list[str]:
        """Return warnings about these counts, or raise if they should stop scoring."""
        if not counts["rows"] or self._on_drift == "ignore":
            return []
        drifted = self.drifted(counts)
        lost = [name for name in drifted if self._is_lost(name, counts)]
        unseen = [name for name in self._features if counts["unseen", name]]
        worst_first = list(dict.fromkeys([*lost, *drifted, *unseen]))
        messages = [self._describe(name, counts) for name in worst_first[:_MAX_FINDINGS]]
        if self._on_drift == "fail" and drifted:
            cause = f"{listed(drifted)} drifted"
        elif lost:
            is_total = all(counts["missing", name] == counts["rows"] for name in lost)
            cause = f"{listed(lost)} had {'no' if is_total else 'hardly any'} usable value"
        else:
            return messages
        remedy = 'Check the joins upstream. To score such rows anyway, pass on_drift="ignore".'
        raise CupolaError("\n".join([f"In the scored rows, {cause}.", *messages, remedy]))

    def drifted(self, counts: Counter[Any]) -> list[str]:
        """Return the features that are missing far more often than in training."""
        rows = counts["rows"]
        # Three standard errors more, so that a few rows are not taken for a trend.
        allowed = _MAX_RISE_IN_MISSING + 1.5 / rows**0.5
        return [
            name
            for name in self._features
            if counts["missing", name] / rows - self._missing_in_training.get(name, 0) > allowed
        ]

    def _counts(self) -> Counter[Any]:
        while self._uncounted:
            self.add(self._uncounted[0]())
            del self._uncounted[0]
        return self._accumulator.counts

    def _is_lost(self, name: str, counts: Counter[Any]) -> bool:
        rows, usual = counts["rows"], self._missing_in_training.get(name)
        if usual is None or usual >= _MAX_MISSING_IF_WATCHED or rows < _MIN_ROWS_FOR_A_LOSS:
            return False
        usable = rows - counts["missing", name]
        return usable <= _SHARE_LEFT_OF_A_LOST_FEATURE * (1 - usual) * rows

    def _describe(self, name: str, counts: Counter[Any]) -> str:
        missing, unseen, usual = (
            counts["missing", name],
            counts["unseen", name],
            self._missing_in_training.get(name),
        )
        before = "" if usual is None else f"; {usual:.1%} were missing in training"
        now = f"{missing - unseen:,} null and {unseen:,} unseen in {counts['rows']:,} rows"
        return f"{name!r}: {now}{before}"


def check_on_drift(on_drift: str) -> None:
    """Refuse a value of `on_drift=` that is not one of its choices."""
    if on_drift not in ("report", "fail", "ignore"):
        raise CupolaError(f"on_drift= is 'report', 'fail' or 'ignore'; got {on_drift!r}.")


def count_missing(features: Sequence[str], encoded: Encoded) -> Counter[Any]:
    """Count the rows, and for each feature the missing values and the unseen ones among them."""
    counts: Counter[Any] = Counter({("unseen", name): n for name, n in encoded.unseen.items()})
    for name, column in zip(features, encoded.columns, strict=True):
        counts["missing", name] = int(np.count_nonzero(np.isnan(column)))
    counts["rows"] = encoded.rows
    return counts


def count_missing_in_table(table: Table, read: Sequence[str], spec: ModelSpec) -> Counter[Any]:
    """Do what `count_missing` does for a whole table, whose columns `read` are the model's."""
    encoder, features = FeatureEncoder(spec), spec.features

    def count(batch: pa.RecordBatch) -> Counter[Any]:
        return count_missing(features, encoder.encode_arrow({name: batch[name] for name in read}))

    return table.aggregate(read, count, Counter.__add__, len(features), if_empty=Counter())
