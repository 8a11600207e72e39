"""Reads the user's table once, and makes it ready for any number of fits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from cupola.core.errors import CupolaError
from cupola.core.names import Names
from cupola.ml.tables import TableLike, session, whole_table
from cupola.ml.training.boosting import FitTask, History
from cupola.ml.training.channel import LocalChannel, OnRound
from cupola.ml.training.data.chunks import Chunk
from cupola.ml.training.data.columns import choose_columns, columns_of, validation_columns
from cupola.ml.training.data.feature_warnings import find_feature_warnings
from cupola.ml.training.data.holdout import Holdout
from cupola.ml.training.data.statistics import MAX_CATEGORIES, ChunkReader, TableStatistics
from cupola.ml.training.params import FitParams
from cupola.ml.training.placement import Placement, Resources
from cupola.ml.training.task import Problem, check_task, infer_problem
from cupola.spark.session import active_session
from cupola.spark.tables import Table
from cupola_adapters.spec import ModelSpec, check_threshold

if TYPE_CHECKING:
    from cupola.ml.training.distributed.shuffle import Shuffled


@dataclass(frozen=True)
class DataOptions:
    """Holds the keywords of `train` and `tune` that say how to read the data."""

    label: str
    features: Names = None
    exclude: Names = None
    categorical: Names = None
    max_categories: int = 1000
    task: str | None = None
    weight: str | None = None
    offset: str | None = None
    group: str | None = None
    validation: Any = None
    time: str | None = None
    workers: int | None = None
    memory: str | None = None
    threshold: float | None = None
    positive: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.label, list | tuple | set):
            raise CupolaError(
                f"label= names one column; got {self.label!r}. Train a model for each, or wrap a "
                "fitted multi-target booster in BoosterModelAdapter."
            )
        if not 1 <= self.max_categories <= MAX_CATEGORIES:
            raise CupolaError(
                f"max_categories= is {self.max_categories:,}, and the limit is 1 to "
                f"{MAX_CATEGORIES:,}. Group the rarer values, or leave the column out."
            )

    @property
    def roles(self) -> dict[str, str]:
        """Return the column for each role that was given one, such as label or weight."""
        names = ("label", "weight", "offset", "group", "time", "validation")
        given = {role: getattr(self, role) for role in names}
        return {
            role: str(name)
            for role, name in given.items()
            if isinstance(name, str) or role == "label"
        }


@dataclass
class Prepared:
    """Holds data that has been read, on the driver or in Spark's shuffle, and what it showed."""

    problem: Problem
    stats: TableStatistics
    holdout: Holdout | None
    resources: Resources
    rows: list[Chunk] | Shuffled
    notes: list[str] = field(default_factory=list)
    feature_warnings: list[str] = field(default_factory=list)

    @property
    def values(self) -> int:
        """Return the number of rows times the number of features."""
        return self.stats.rows * len(self.problem.columns.features)

    def on_driver(self) -> list[Chunk]:
        """Return the chunks, collecting them from Spark on the first call if they are there."""
        if not isinstance(self.rows, list):
            shuffled, self.rows = self.rows, self.rows.collect()
            shuffled.release()
        return self.rows

    def place(self, fit_params: FitParams, notes: list[str]) -> Placement:
        """Decide where a fit runs, and append the reasons to `notes`."""
        on_driver = isinstance(self.rows, list) or self.resources.suits_driver(self.values)
        return self.resources.place(fit_params, self.problem, self.stats, on_driver, notes)

    def fit(
        self, work: FitTask, placement: Placement, on_round: OnRound | None
    ) -> tuple[Any, History]:
        """Run a fit where it was placed, and return the booster and its history."""
        if isinstance(self.rows, list) or placement.on_driver:
            return work.run(self.on_driver(), LocalChannel(on_round))
        return self.rows.fit(work, placement, on_round)


@contextmanager
def prepare(
    data: TableLike,
    options: DataOptions,
    all_fit_params: Sequence[FitParams],
    init_spec: ModelSpec | None = None,
) -> Iterator[Prepared]:
    """Read a table once, and yield it with the problem that it poses, cached for the block.

    Everything that the schema and the session can refuse is refused before rows are read.
    """
    roles, validation = options.roles, options.validation
    holdout = None
    if validation is not None or options.time:
        holdout = Holdout.of(validation, by_time=bool(options.time))
    tables = [whole_table(data, may_be_partial=bool(init_spec))]
    if not isinstance(validation, Real | str | date | timedelta | None):
        tables.append(whole_table(validation, "The validation data", may_be_partial=True))
    for role, name in roles.items():
        tables[0].require(f"{role}=", [name])
    is_timed = options.time and pa.types.is_temporal(tables[0].type_of(options.time))
    if isinstance(validation, date | timedelta) and not is_timed:
        raise CupolaError(f"{options.time!r} holds no dates, so give validation= as a fraction.")
    if init_spec:
        columns = columns_of(init_spec, tables[0], roles)
    else:
        columns = choose_columns(
            tables[0], roles, options.features, options.exclude, options.categorical
        )
    columns_in = {tables[0]: columns} | {
        other: validation_columns(columns, other, tables[0]) for other in tables[1:]
    }
    task = options.task
    check_task(task, roles)
    for fit_params in all_fit_params:
        task = fit_params.task(task)
    check_task(task, roles)

    on_gpu = any(fit_params.on_gpu for fit_params in all_fit_params)
    spark = session() if (options.workers or 1) != 1 else active_session()
    resources = Resources(spark, options.workers, on_gpu, options.memory)
    dtype = np.result_type(*(fit_params.learner.info.dtype for fit_params in all_fit_params)).type
    seed, learners = all_fit_params[0].seed, [each.learner.info for each in all_fit_params]
    inputs = {t: ChunkReader(columns_in[t], seed, dtype, t is not tables[0]) for t in tables}
    notes = columns.all_notes
    with _read(inputs, resources, all_fit_params[0], notes) as (rows, stats):
        problem = infer_problem(
            columns, stats, task, options.positive, options.max_categories, init_spec, notes
        )
        check_threshold(options.threshold, len(problem.classes))
        problem = replace(problem, threshold=options.threshold)
        assert stats.sample
        if holdout == Holdout() and not options.time and stats.held_out in (0, stats.rows):
            part = "training" if stats.held_out else "validation"
            raise CupolaError(f"validation= leaves no labelled rows for {part}. Check it.")
        warnings = list(find_feature_warnings(problem, stats.sample, learners))
        holdout = holdout and holdout.settled(stats)
        yield Prepared(problem, stats, holdout, resources, rows, notes, warnings)


@contextmanager
def _read(
    inputs: dict[Table, ChunkReader], resources: Resources, fit_params: FitParams, notes: list[str]
) -> Iterator[tuple[list[Chunk] | Shuffled, TableStatistics]]:
    width = len(next(iter(inputs.values())).columns.features)
    sizes = [table.rows for table in inputs]
    rows = None if None in sizes else sum(filter(None, sizes))
    is_on_driver_already = all(table.is_in_memory for table in inputs)
    if rows is not None and resources.suits_driver(0 if is_on_driver_already else rows * width):
        resources.needs_disk(fit_params.learner, rows, width, workers=0)
        stats = TableStatistics()
        batches = [(reader, table.batches(reader.columns.read)) for table, reader in inputs.items()]
        yield [chunk for reader, read in batches for chunk in reader.chunks(read, stats)], stats
        return

    from cupola.ml.training.distributed.shuffle import Shuffled

    workers = resources.workers_for(rows, width)
    if rows:
        resources.needs_disk(fit_params.learner, rows, width, workers)
    shuffled = Shuffled(session(), inputs, workers)
    notes += shuffled.notes
    try:
        yield shuffled, shuffled.stats
    finally:
        shuffled.release()
