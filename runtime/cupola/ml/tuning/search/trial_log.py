"""The trials of a search, as Optuna keeps them and as users see them."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from optuna import Trial
from optuna.study import StudyDirection
from optuna.trial import TrialState

from cupola.core.record import RunRecord
from cupola.core.redaction import HIDDEN, redact_settings
from cupola.core.terminal import printable_lines
from cupola.ml.training.record import as_stored
from cupola.ml.tuning.search.messages import TrialResult
from cupola.ml.tuning.search.placeholders import label_of, survives_json
from cupola.ml.tuning.search.samplers import StoppableStudy
from cupola.ml.tuning.search.spaces import Proposal, Proposer

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}
_HAS_OBJECTS = "has_objects"
"""Marks a trial whose stored settings only describe some of their values."""


@dataclass(frozen=True)
class TrialRecord:
    drawn: dict[str, Any]
    outcome: TrialResult

    @property
    def params(self) -> dict[str, Any]:
        return self.drawn | self.outcome.found

    def record(self, metric: str) -> RunRecord:
        outcome = self.outcome
        values = {**outcome.metrics, metric: outcome.score, "seconds": outcome.seconds}
        notes = [*["Cut short by the time budget."] * outcome.truncated]
        return RunRecord(
            name=f"trial {outcome.number}",
            params=as_stored(self.params),
            metrics={name: [(0, value)] for name, value in values.items() if value is not None},
            notes=notes + ["Pruned."] * (outcome.state == "pruned"),
            error=outcome.error,
        )


class TrialLog:
    def __init__(self, study: StoppableStudy, metric: str, proposer: Proposer) -> None:
        self.study, self.metric = study, metric
        self._sign = -1 if study.direction == StudyDirection.MAXIMIZE else 1
        self.entries: list[TrialRecord] = []
        self.best: TrialRecord | None = None
        """The only one that keeps its model."""
        self.ended = 0
        self.interrupted: deque[Proposal] = deque()
        """Those that were running when an earlier search was killed."""
        for trial in list(study.get_trials(deepcopy=False)):
            params, stored = trial.user_attrs.get("params"), trial.user_attrs.get("outcome")
            if trial.user_attrs.get(_HAS_OBJECTS) or HIDDEN in repr(params):
                params = proposer.params_of(trial)
            if stored and trial.state.is_finished():
                self._note(TrialRecord(params or {}, TrialResult(**stored)))
            elif params is not None and stored:
                self.add(Proposal(Trial(study, trial._trial_id), params), TrialResult(**stored))
            elif params is not None:
                self.interrupted.append(Proposal(Trial(study, trial._trial_id), params))

    def begin(self, draw: Proposal) -> None:
        """Store a trial's settings, so that it can run again after a kill."""
        params = redact_settings(draw.params)
        if labels := {name: label_of(v) for name, v in params.items() if not survives_json(v)}:
            draw.trial.set_user_attr(_HAS_OBJECTS, True)
        draw.trial.set_user_attr("params", params | labels)

    def hold(self, draw: Proposal, outcome: TrialResult) -> None:
        """Stored, so that a kill cannot lose it, but not yet shown to the sampler."""
        draw.trial.set_user_attr("outcome", vars(replace(outcome, model=None)))

    def add(self, draw: Proposal, outcome: TrialResult) -> TrialRecord:
        if outcome.state == "complete" and not math.isfinite(outcome.score or 0):
            error = f"The score was {outcome.score}."
            outcome = replace(outcome, state="failed", score=None, error=error)
        if outcome.state == "cancelled":
            outcome = replace(outcome, error="Cancelled when the time budget ran out.")
        draw.trial.set_user_attr("state", outcome.state)
        self.hold(draw, outcome)
        state = _STATES.get(outcome.state, TrialState.FAIL)
        score = outcome.score if outcome.state == "complete" else None
        self.study.tell(draw.trial, score, state)
        return self._note(TrialRecord(draw.params, outcome))

    def ranked(self) -> list[TrialRecord]:
        return sorted((e for e in self.entries if e.outcome.state == "complete"), key=self._rank)

    def why_no_winner(self) -> str:
        failed = [entry for entry in self.entries if entry.outcome.state == "failed"]
        if first := min(failed, key=lambda entry: entry.outcome.number, default=None):
            drawn, error = redact_settings(first.drawn), first.outcome.error
            return printable_lines(f"No trial succeeded. The first, {drawn}, failed:\n{error}")
        if any(entry.outcome.state == "pruned" for entry in self.entries):
            return "Every trial was pruned. Loosen the pruner."
        return "No trial finished within time_budget. Allow more time, or try cheaper settings."

    def frame(self) -> pd.DataFrame:
        rows = []
        for entry in sorted(self.entries, key=lambda entry: entry.outcome.number):
            outcome = entry.outcome
            first = {"number": outcome.number, "state": outcome.state, "score": outcome.score}
            last = {
                "truncated": outcome.truncated,
                "error": outcome.error,
                "started": pd.Timestamp(outcome.started, unit="s"),
                "seconds": outcome.seconds,
                "worker": outcome.worker,
            }
            taken = {*first, *last, *outcome.metrics}
            params = {f"param_{k}" if k in taken else k: v for k, v in entry.params.items()}
            rows.append(first | params | outcome.metrics | last)
        return pd.DataFrame(rows).astype({"score": float})

    def max_concurrent_jobs(self) -> int:
        spans = {(e.outcome.started, e.outcome.started + e.outcome.seconds) for e in self.entries}
        steps = sorted(step for start, end in spans for step in ((start, 1), (end, -1)))
        return max(1, int(pd.Series([change for _, change in steps]).cumsum().max()))

    def _note(self, entry: TrialRecord) -> TrialRecord:
        self.ended += entry.outcome.state != "cancelled"
        if entry.outcome.state == "complete":
            self.best = min(filter(None, [self.best, entry]), key=self._rank)
        self.entries.append(replace(entry, outcome=replace(entry.outcome, model=None)))
        return self.entries[-1]

    def _rank(self, entry: TrialRecord) -> tuple[float, int]:
        return self._sign * (entry.outcome.score or 0), entry.outcome.number
