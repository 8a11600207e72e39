"""Records the trials of a search, as Optuna keeps them and as users see them."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from optuna import Trial
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from cupola.core.record import Direction, RunRecord
from cupola.core.redaction import HIDDEN, redact_settings
from cupola.core.terminal import printable_lines
from cupola.ml.training.record import as_stored
from cupola.ml.tuning.search.messages import TrialResult
from cupola.ml.tuning.search.placeholders import label_of, survives_json
from cupola.ml.tuning.search.samplers import StoppableStudy

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}
_HAS_OBJECTS = "has_objects"
"""Marks a trial whose stored settings only describe some of their values."""


@dataclass(frozen=True)
class Proposal:
    """Pairs an Optuna trial with the settings that were drawn for it."""

    trial: Trial
    params: dict[str, Any]
    seconds: float = math.inf
    """After this long, a trial that can do so ends with what it has."""


@dataclass(frozen=True)
class TrialRecord:
    """Pairs a finished trial's settings with its result."""

    drawn: dict[str, Any]
    result: TrialResult

    @property
    def params(self) -> dict[str, Any]:
        """Return the settings that were drawn, updated by those that the trial arrived at."""
        return self.drawn | self.result.found

    def to_run_record(self, metric: str) -> RunRecord:
        """Return the trial as a run to log, with its score under the name `metric`."""
        result = self.result
        values = {**result.metrics, metric: result.score, "seconds": result.seconds}
        notes = ["Cut short by the time budget."] if result.truncated else []
        if result.state == "pruned":
            notes.append("Pruned.")
        return RunRecord(
            name=f"trial {result.number}",
            params=as_stored(self.params),
            metrics={name: [(0, value)] for name, value in values.items() if value is not None},
            notes=notes,
            error=result.error,
            number=result.number,
            state=result.state,
        )


class TrialLog:
    """Keeps a search's trials in its study, and reads back those of a search that is resumed.

    `params_of` recovers the settings that were not stored as they are, such as secrets.
    """

    def __init__(
        self, study: StoppableStudy, metric: str, params_of: Callable[[FrozenTrial], dict[str, Any]]
    ) -> None:
        self.study, self.metric = study, metric
        is_rising = study.direction == StudyDirection.MAXIMIZE
        self.direction: Direction = "maximize" if is_rising else "minimize"
        self._sign = -1 if is_rising else 1
        self.records: list[TrialRecord] = []
        self.best: TrialRecord | None = None
        """The best trial so far, which is the only one that keeps its model."""
        self.ended = 0
        self.interrupted: deque[Proposal] = deque()
        """The trials that were running when an earlier search was killed."""
        for trial in list(study.get_trials(deepcopy=False)):
            params, stored = trial.user_attrs.get("params"), trial.user_attrs.get("outcome")
            if trial.user_attrs.get(_HAS_OBJECTS) or HIDDEN in repr(params):
                params = params_of(trial)
            if stored and trial.state.is_finished():
                self._note(TrialRecord(params or {}, TrialResult(**stored)))
            elif params is not None and stored:
                self.add(Proposal(Trial(study, trial._trial_id), params), TrialResult(**stored))
            elif params is not None:
                self.interrupted.append(Proposal(Trial(study, trial._trial_id), params))

    def begin(self, proposal: Proposal) -> None:
        """Store a trial's settings, so that it can run again after a kill."""
        params = redact_settings(proposal.params)
        if labels := {name: label_of(v) for name, v in params.items() if not survives_json(v)}:
            proposal.trial.set_user_attr(_HAS_OBJECTS, True)
        proposal.trial.set_user_attr("params", params | labels)

    def hold(self, proposal: Proposal, result: TrialResult) -> None:
        """Store a result, so that a kill cannot lose it, without yet showing it to the sampler."""
        proposal.trial.set_user_attr("outcome", vars(replace(result, model=None)))

    def add(self, proposal: Proposal, result: TrialResult) -> TrialRecord:
        """Store a result, tell it to the sampler, and return the trial's record."""
        if result.state == "complete" and not math.isfinite(result.score or 0):
            error = f"The score was {result.score}."
            result = replace(result, state="failed", score=None, error=error)
        if result.state == "cancelled":
            result = replace(result, error="Cancelled when the time budget ran out.")
        proposal.trial.set_user_attr("state", result.state)
        self.hold(proposal, result)
        state = _STATES.get(result.state, TrialState.FAIL)
        score = result.score if result.state == "complete" else None
        self.study.tell(proposal.trial, score, state)
        return self._note(TrialRecord(proposal.params, result))

    def ranked(self) -> list[TrialRecord]:
        """Return the complete trials, the best first."""
        return sorted((e for e in self.records if e.result.state == "complete"), key=self._rank)

    def why_no_winner(self) -> str:
        """Return the message for a search in which no trial completed."""
        failed = [record for record in self.records if record.result.state == "failed"]
        if first := min(failed, key=lambda record: record.result.number, default=None):
            drawn, error = redact_settings(first.drawn), first.result.error
            return printable_lines(f"No trial succeeded. The first, {drawn}, failed:\n{error}")
        if any(record.result.state == "pruned" for record in self.records):
            return "Every trial was pruned. Loosen the pruner."
        return "No trial finished within time_budget. Allow more time, or try cheaper settings."

    def frame(self) -> pd.DataFrame:
        """Return a pandas frame with a row for each trial."""
        rows = []
        for record in sorted(self.records, key=lambda record: record.result.number):
            result = record.result
            first = {"number": result.number, "state": result.state, "score": result.score}
            last = {
                "truncated": result.truncated,
                "error": result.error,
                "started": pd.Timestamp(result.started, unit="s"),
                "seconds": result.seconds,
                "worker": result.worker,
            }
            taken = {*first, *last, *result.metrics}
            params = {f"param_{k}" if k in taken else k: v for k, v in record.params.items()}
            rows.append(first | params | result.metrics | last)
        return pd.DataFrame(rows).astype({"score": float})

    def max_concurrency(self) -> int:
        """Return the most trials that ran at once."""
        spans = {(e.result.started, e.result.started + e.result.seconds) for e in self.records}
        steps = sorted(step for start, end in spans for step in ((start, 1), (end, -1)))
        return max(1, int(pd.Series([change for _, change in steps]).cumsum().max()))

    def _note(self, record: TrialRecord) -> TrialRecord:
        if record.result.state != "cancelled":
            self.ended += 1
        if record.result.state == "complete":
            self.best = min(filter(None, [self.best, record]), key=self._rank)
        self.records.append(replace(record, result=replace(record.result, model=None)))
        return self.records[-1]

    def _rank(self, record: TrialRecord) -> tuple[float, int]:
        return self._sign * (record.result.score or 0), record.result.number
