"""Counting nulls and unseen categories while scoring, and judging them against training."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from cupola.core.errors import CupolaError, listed
from cupola.core.job import current_job
from cupola.core.tally import Tally
from cupola_adapters.encoder import Encoded
from cupola_adapters.profile import FeatureProfile

OnDrift = Literal["report", "fail", "ignore"]

_WELL_FILLED = 0.1
_LARGE_RUN = 1000
_RISE_THAT_IS_DRIFT = 0.1
_MOST_FINDINGS = 10


class Monitor:
    def __init__(
        self,
        features: Sequence[str],
        profile: Mapping[str, FeatureProfile],
        on_drift: OnDrift,
        spark: Any = None,
    ) -> None:
        if on_drift not in ("report", "fail", "ignore"):
            raise CupolaError(f"on_drift= is 'report', 'fail' or 'ignore'; got {on_drift!r}.")
        self._features, self._on_drift = features, on_drift
        self._usual = {name: each.missing for name, each in profile.items()}
        self._tally = Tally(spark)

    def report_to_job(self) -> None:
        if job := current_job():
            job.audits[self] = self

    def observe(self, encoded: Encoded) -> None:
        counts: Counter[Any] = Counter({("unseen", name): n for name, n in encoded.unseen.items()})
        for name, column in zip(self._features, encoded.columns, strict=True):
            counts["missing", name] = int(np.count_nonzero(np.isnan(column)))
        counts["rows"] = encoded.rows
        self._tally.add(counts)

    @property
    def unseen(self) -> dict[str, int]:
        counts = self._tally.counts
        return {name: n for name in self._features if (n := counts["unseen", name])}

    def findings(self) -> list[str]:
        counts = self._tally.counts
        if not (rows := counts["rows"]) or self._on_drift == "ignore":
            return []
        told, drifted, emptied = [], [], []
        for name in self._features:
            missing, unseen, usual = (
                counts["missing", name],
                counts["unseen", name],
                self._usual.get(name),
            )
            rise = missing / rows - (usual or 0)
            # Three standard errors more, so that a few rows are not taken for a trend.
            has_drifted = rise > _RISE_THAT_IS_DRIFT + 1.5 / rows**0.5
            if has_drifted or unseen:
                before = "" if usual is None else f"; {usual:.1%} were missing in training"
                now = f"{missing - unseen:,} null and {unseen:,} unseen in {rows:,} rows"
                told.append(f"{name!r}: {now}{before}")
            drifted += [name] * has_drifted
            is_well_filled = usual is not None and usual < _WELL_FILLED
            emptied += [name] * (is_well_filled and missing == rows >= _LARGE_RUN)
        if failing := drifted if self._on_drift == "fail" else emptied:
            fault = "drifted" if self._on_drift == "fail" else "had no usable value"
            cause = f"{listed(failing)} {fault}"
            remedy = 'Check the joins upstream. To score such rows anyway, pass on_drift="ignore".'
            raise CupolaError(
                "\n".join([f"In the scored rows, {cause}.", *told[:_MOST_FINDINGS], remedy])
            )
        return told[:_MOST_FINDINGS]
