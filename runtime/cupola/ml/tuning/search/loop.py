"""Schedules trials, asking and telling Optuna on the driver as slots come free."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from queue import Empty, SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING

from cupola.core.errors import CupolaError
from cupola.core.redaction import redact
from cupola.ml.progress import Progress
from cupola.ml.training.deadline import Deadline
from cupola.ml.tuning.search.messages import Evaluator, TrialRequest, TrialResult, failure
from cupola.ml.tuning.search.samplers import explaining_optuna_errors
from cupola.ml.tuning.search.spaces import Proposer
from cupola.ml.tuning.search.trial_log import Proposal, TrialLog, TrialRecord
from cupola.spark.session import is_connect

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from cupola.spark.executors import CancelScope

_SECONDS_TO_WIND_UP = 0.5
_SECONDS_FOR_A_FIRST_REMOTE_RESULT = 2
_FAILURES_THAT_END_A_SEARCH = 20


@dataclass
class Loop:
    """Keeps up to `concurrency` batches of trials running until the trials or the time run out."""

    trial_log: TrialLog
    proposer: Proposer
    evaluate: Evaluator
    spark: SparkSession | None
    concurrency: int
    batch_size: int
    deadline: Callable[[], float]
    """Gives the end on the monotonic clock. It moves as the final fit's cost becomes known."""
    max_trial_seconds: Callable[[], float]
    in_order: bool
    """Tell results by trial number, at fixed points, so that timing cannot change the draws."""
    prunes: bool
    on_record: Callable[[TrialRecord, TrialResult], None]
    verbose: bool
    _pending: dict[int, Proposal] = field(default_factory=dict)
    _arrived: dict[int, TrialResult] = field(default_factory=dict)
    _inbox: SimpleQueue[TrialResult | None] = field(default_factory=SimpleQueue)
    _busy: int = 0
    _scope: CancelScope | None = None

    def run(self) -> None:
        """Run the search to its end, and raise if no trial completed."""
        if self.spark:
            from cupola.spark.executors import cancel_scope

            self._scope = cancel_scope(self.spark, "Search")
        with Progress("trial", self.proposer.total, self.verbose) as self._progress:
            try:
                self._search()
            finally:
                self._cancel()
        for number in list(self._pending):
            self._tell(self._arrived.get(number) or TrialResult(number, "cancelled"))
        if not self.trial_log.best:
            raise CupolaError(self.trial_log.why_no_winner())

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
        best = replace(self.trial_log.best.result, model=None) if self.trial_log.best else None
        while len(batch) < self.batch_size and (proposal := self._draw()):
            self.trial_log.begin(proposal)
            self._pending[proposal.trial.number] = proposal
            deadline = Deadline(time.monotonic() + min(proposal.seconds, seconds))
            batch.append(TrialRequest(proposal.trial.number, proposal.params, deadline, best))
        return batch

    def _draw(self) -> Proposal | None:
        total, ended = self.proposer.total, self.trial_log.ended
        is_hopeless = self.proposer.is_adaptive and not self.trial_log.best
        if ended + len(self._pending) >= (total or math.inf) or (
            is_hopeless and ended >= _FAILURES_THAT_END_A_SEARCH
        ):
            return None
        if self.trial_log.interrupted:
            return self.trial_log.interrupted.popleft()
        if self.trial_log.study.is_stopped and self.proposer.is_adaptive:
            return None
        with explaining_optuna_errors():
            return self.proposer.draw(self.trial_log)

    def _work(self, batch: list[TrialRequest]) -> None:
        started, waiting = time.time(), {request.number for request in batch}
        try:
            with self._scope.entered() if self._scope else nullcontext():
                for result in self.evaluate(batch, self._should_prune if self.prunes else None):
                    waiting.discard(result.number)
                    self._inbox.put(_redacted(result))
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
            result = self._inbox.get(timeout=seconds)
            if not result:
                self._busy -= 1
            elif is_late and result.state == "failed":
                return
            elif self.in_order or is_late:
                self._arrived[result.number] = result
                self.trial_log.hold(self._pending[result.number], result)
            else:
                self._tell(result)
        best = self.trial_log.best
        status = f"best {self.trial_log.metric} {best.result.score:.5g}" if best else ""
        self._progress.update(self.trial_log.ended + len(self._arrived), status)

    def _cancel(self) -> None:
        """Give running trials a moment to hand in, and then cancel this search's Spark jobs."""
        is_slow_to_hand_in = self.spark and is_connect(self.spark) and not self.trial_log.best
        wait = _SECONDS_FOR_A_FIRST_REMOTE_RESULT if is_slow_to_hand_in else _SECONDS_TO_WIND_UP
        last_moment = time.monotonic() + wait
        while self._busy and (seconds := last_moment - time.monotonic()) > 0:
            self._receive(seconds, is_late=True)
        if self._busy and self._scope:
            self._scope.cancel()

    def _tell(self, result: TrialResult) -> None:
        proposal = self._pending.pop(result.number)
        self.on_record(self.trial_log.add(proposal, result), result)


def _redacted(result: TrialResult) -> TrialResult:
    """Hide the secrets in a trial's error, since only the driver knows all of them."""
    return replace(result, error=redact(result.error)) if result.error else result
