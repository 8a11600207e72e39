"""Fits one trial, on a whole table in one process or across the workers."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from cupola.ml.learners.base import (
    BoosterTrainer,
    Checkpoint,
    Learner,
    Part,
    Rows,
    Table,
    WorkerResources,
)
from cupola.ml.training.boosting import EvalSchedule, FitTask, History, boost
from cupola.ml.training.channel import LocalChannel, OnRound
from cupola.ml.training.data.chunks import Chunk
from cupola.ml.training.data.holdout import Holdout
from cupola.ml.training.data.shard import Shard
from cupola.ml.training.params import FitParams
from cupola.ml.training.preparation import Prepared
from cupola.ml.training.task import Problem


@dataclass(frozen=True)
class BoosterFactory:
    """Copies a fit's booster on demand, and records the workers and threads that trained it."""

    with_rounds: Callable[[int], Any]
    workers: int
    threads: int


Fit = Callable[[FitParams, EvalSchedule, OnRound], tuple[BoosterFactory | None, History]]


class WholeTable:
    """Fits on all the rows in this process. Binned data is lent to one fit at a time."""

    def __init__(
        self,
        chunks: list[Chunk],
        problem: Problem,
        holdouts: list[Holdout],
        worker_resources: WorkerResources,
    ) -> None:
        self._given = chunks, problem, holdouts, worker_resources
        self._lock = threading.Lock()
        self._tables: dict[str, list[Table]] = {}
        self._idle: dict[str, list[list[Any]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return WholeTable, self._given

    def __call__(
        self, fit_params: FitParams, schedule: EvalSchedule, on_round: OnRound
    ) -> tuple[BoosterFactory | None, History]:
        """Fit one trial. Return its booster, which folds do not give, and its history."""
        learner, worker_resources = fit_params.learner, self._given[-1].in_this_task()
        tables = self._tables_for(learner)
        with self._lock:
            idle = self._idle.setdefault(
                repr((learner.info.name, learner.binning(fit_params.params))), []
            )
            binned = idle.pop() if idle else None
        binned = binned or [
            learner.bin(table, fit_params.params, worker_resources) for table in tables
        ]
        trainers = [learner.start(data, fit_params.params, worker_resources) for data in binned]
        trainer = trainers[0] if len(trainers) == 1 else _Folds.of(trainers, tables)
        history = boost(fit_params, trainer, _pooled(tables), LocalChannel(on_round), schedule)
        idle.append(binned)
        return (
            BoosterFactory(trainer.booster, 1, worker_resources.threads)
            if len(trainers) == 1
            else None
        ), history

    def _tables_for(self, learner: Learner) -> list[Table]:
        chunks, problem, holdouts, _ = self._given
        with self._lock:
            if learner.info.name not in self._tables:
                shard = Shard(chunks, problem, learner.info.dtype)
                self._tables[learner.info.name] = [shard.table(holdout) for holdout in holdouts]
        return self._tables[learner.info.name]


def across_workers(data: Prepared) -> Fit:
    """Return a function that fits each trial where `train` would place it."""

    def fit(
        fit_params: FitParams, schedule: EvalSchedule, on_round: OnRound
    ) -> tuple[BoosterFactory | None, History]:
        placement = data.place(fit_params, [])
        work = FitTask(
            data.problem, fit_params, data.holdout, False, placement.worker_resources, schedule
        )
        booster, history = data.fit(work, placement, on_round)
        with_rounds = partial(fit_params.learner.rounds_of, booster)
        return BoosterFactory(
            with_rounds, placement.workers, placement.worker_resources.threads
        ), history

    return fit


@dataclass
class _Folds:
    """Trains cross-validation's boosters in step, so that they agree on one number of rounds."""

    trainers: list[BoosterTrainer]
    weights: list[float]
    """The total weight of each fold's validation rows, which are the only ones measured."""

    @classmethod
    def of(cls, trainers: list[BoosterTrainer], tables: list[Table]) -> Self:
        """Leave out the folds that a tiny table leaves with no rows to validate on."""
        used = [
            (g, t.validation.total_weight)
            for g, t in zip(trainers, tables, strict=True)
            if t.validation
        ]
        return cls([trainer for trainer, _ in used], [total_weight for _, total_weight in used])

    def update(self) -> None:
        for trainer in self.trainers:
            trainer.update()

    def library_figures(self, part: Part) -> list[float]:
        each = [trainer.library_figures(part) for trainer in self.trainers]
        return list(np.average(each, axis=0, weights=self.weights))

    def checkpoint(self, parts: Collection[Part]) -> Checkpoint:
        each = [trainer.checkpoint(parts) for trainer in self.trainers]
        return lambda part: np.concatenate([checkpoint(part) for checkpoint in each], axis=1)

    def booster(self, rounds: int) -> Any:
        return self.trainers[0].booster(rounds)


def _pooled(tables: list[Table]) -> Table:
    """Return a table with the labels, weights and queries of all the folds, in their order."""
    parts = [table.validation for table in tables if table.validation is not None]
    if len(parts) == 1:
        return tables[0]

    def joined(name: str) -> Any:
        arrays = [getattr(part, name) for part in parts]
        return None if arrays[0] is None else np.concatenate(arrays)

    rows = Rows(np.empty((0, 0)), joined("label"), joined("weight"), None, joined("group_sizes"))
    return replace(tables[0], validation=rows)
