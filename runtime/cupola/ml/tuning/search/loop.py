"""The one search loop: Optuna is asked and told here, on the driver, as slots come free."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from queue import Empty, SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING
from uuid import uuid4

from cupola.core.errors import CupolaError
from cupola.core.redaction import redact
from cupola.ml.progress import Progress
from cupola.ml.tuning.search.messages import Evaluator, TrialRequest, TrialResult, failure
from cupola.ml.tuning.search.samplers import explaining_optuna_errors
from cupola.ml.tuning.search.spaces import Proposal, Proposer
from cupola.ml.tuning.search.trial_log import TrialLog, TrialRecord

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_SECONDS_TO_WIND_UP = 0.5
_FAILURES_THAT_END_A_SEARCH = 20


@dataclass
class Loop:
    ledger: TrialLog
    proposer: Proposer
    evaluate: Evaluator
    spark: SparkSession | None
    concurrency: int
    batch_size: int
    deadline: Callable[[], float]
    """On the monotonic clock. It may move as the cost of what follows the search becomes known."""
    max_trial_seconds: Callable[[], float]
    in_order: bool
    """Tell results by trial number, at fixed points, so that timing cannot change the draws."""
    prunes: bool
    on_entry: Callable[[TrialRecord, TrialResult], None]
    verbose: bool
    _pending: dict[int, Proposal] = field(default_factory=dict)
    _arrived: dict[int, TrialResult] = field(default_factory=dict)
    _inbox: SimpleQueue[TrialResult | None] = field(default_factory=SimpleQueue)
    _busy: int = 0
    _job_group: str = field(default_factory=lambda: f"cupola-search-{uuid4().hex}")

    def run(self) -> None:
        with Progress("trial", self.proposer.total, self.verbose) as self._progress:
            try:
                self._search()
            finally:
                self._cancel()
        for number in list(self._pending):
            self._tell(self._arrived.get(number) or TrialResult(number, "cancelled"))
        if not self.ledger.best:
            raise CupolaError(self.ledger.why_no_winner())

    def _search(self) -> None:
        while (seconds := self.deadline() - time.monotonic()) > 0:
            if self._busy < self.concurrency and (batch := self._next_batch(seconds)):
                self._busy += 1
                Thread(target=self._work, args=[batch], daemon=True).start()
            elif self._busy:
                self._receive(min(seconds, 1))
            else:
                return

    def _next_batch(self, seconds: float) -> list[TrialRequest]:
        window = (2 * self.concurrency - 1) * self.batch_size
        while self.in_order and len(self._pending) + self.batch_size > window:
            if (oldest := min(self._pending)) not in self._arrived:
                return []
            self._tell(self._arrived.pop(oldest))
        batch: list[TrialRequest] = []
        seconds = min(seconds, self.max_trial_seconds())
        best = replace(self.ledger.best.outcome, model=None) if self.ledger.best else None
        while len(batch) < self.batch_size and (draw := self._draw()):
            self.ledger.begin(draw)
            self._pending[draw.trial.number] = draw
            batch.append(
                TrialRequest(draw.trial.number, draw.params, min(draw.seconds, seconds), best)
            )
        return batch

    def _draw(self) -> Proposal | None:
        total, ended = self.proposer.total, self.ledger.ended
        is_hopeless = self.proposer.learns and not self.ledger.best
        if ended + len(self._pending) >= (total or math.inf) or (
            is_hopeless and ended >= _FAILURES_THAT_END_A_SEARCH
        ):
            return None
        if self.ledger.interrupted:
            return self.ledger.interrupted.popleft()
        if self.ledger.study.is_stopped and self.proposer.learns:
            return None
        with explaining_optuna_errors():
            return self.proposer.draw(self.ledger)

    def _work(self, batch: list[TrialRequest]) -> None:
        started, waiting = time.time(), {order.number for order in batch}
        try:
            if self.spark:
                self.spark.sparkContext.setJobGroup(self._job_group, "Search", True)
            for outcome in self.evaluate(batch, self._should_prune if self.prunes else None):
                waiting.discard(outcome.number)
                self._inbox.put(_redacted(outcome))
        except BaseException as error:
            for number in waiting:
                self._inbox.put(_redacted(failure(number, error, started)))
        finally:
            self._inbox.put(None)

    def _should_prune(self, number: int, step: int, value: float) -> bool:
        trial = self._pending[number].trial
        trial.report(value, step)
        return trial.should_prune()

    def _receive(self, seconds: float, is_late: bool = False) -> None:
        with suppress(Empty):
            outcome = self._inbox.get(timeout=seconds)
            if not outcome:
                self._busy -= 1
            elif is_late and outcome.state == "failed":
                return
            elif self.in_order or is_late:
                self._arrived[outcome.number] = outcome
                self.ledger.hold(self._pending[outcome.number], outcome)
            else:
                self._tell(outcome)
        best = self.ledger.best
        status = f"best {self.ledger.metric} {best.outcome.score:.5g}" if best else ""
        self._progress.update(self.ledger.ended + len(self._arrived), status)

    def _cancel(self) -> None:
        """Trials that watch the time get a moment to hand in; then this search's jobs are ended."""
        last_moment = time.monotonic() + _SECONDS_TO_WIND_UP
        while self._busy and (seconds := last_moment - time.monotonic()) > 0:
            self._receive(seconds, is_late=True)
        if self._busy and self.spark:
            context = self.spark.sparkContext._jsc.sc()
            is_spark_4 = not self.spark.version.startswith("3.")
            (context.cancelJobGroupAndFutureJobs if is_spark_4 else context.cancelJobGroup)(
                self._job_group
            )

    def _tell(self, outcome: TrialResult) -> None:
        draw = self._pending.pop(outcome.number)
        self.on_entry(self.ledger.add(draw, outcome), outcome)


def _redacted(outcome: TrialResult) -> TrialResult:
    """Only the driver knows all the secrets that a trial's error may quote."""
    return replace(outcome, error=redact(outcome.error)) if outcome.error else outcome
