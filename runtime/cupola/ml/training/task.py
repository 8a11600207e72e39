"""Infers the task, the classes and the categories from a table's statistics."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.core.positive_class import choose_positive, find_positive
from cupola.ml.learners.base import Task
from cupola.ml.training.data.categories import choose_categories
from cupola.ml.training.data.chunks import Chunk
from cupola.ml.training.data.columns import Columns
from cupola.ml.training.data.statistics import MAX_CLASSES, TableStatistics
from cupola_adapters import BoosterModelAdapter
from cupola_adapters.arrays import Floats
from cupola_adapters.encoder import to_codes, to_numbers
from cupola_adapters.profile import FeatureProfile, profile_of
from cupola_adapters.spec import ModelSpec

TASKS = ("regression", "quantile", "count", "classification", "binary", "multiclass", "ranking")
_CLASSIFYING = ("classification", "binary", "multiclass")
_MAX_INFERRED_CLASSES = 20
_MAX_RELEVANCE = 30


@dataclass(frozen=True)
class Problem:
    """Describes what is to be learnt, and encodes chunks accordingly."""

    columns_read: Columns
    """The columns in the chunks. A categorical one that has no `categories` is not a feature."""
    task: Task
    classes: tuple[Any, ...]
    """The labels in the order of their codes. Of two, the second is the positive class."""
    categories: Mapping[str, tuple[Any, ...]]
    threshold: float | None = None
    profile: Mapping[str, FeatureProfile] = field(default_factory=dict)

    @cached_property
    def left_out(self) -> frozenset[str]:
        """Return the categorical columns that were read, and then left out as ids."""
        return self.columns_read.categorical_set.difference(self.categories)

    @cached_property
    def columns(self) -> Columns:
        """Return the columns that the model uses."""
        return self.columns_read.without(self.left_out)

    @cached_property
    def chunk_positions(self) -> dict[str, int]:
        """Return where each feature is in a chunk."""
        read = enumerate(self.columns_read.features)
        return {name: position for position, name in read if name not in self.left_out}

    @property
    def family(self) -> str:
        """Return the task's family: classification, regression or ranking."""
        return family_of(self.task)

    @property
    def category_counts(self) -> dict[int, int]:
        """Return the number of categories at each categorical feature's position."""
        positions = enumerate(self.columns.features)
        return {i: len(self.categories[name]) for i, name in positions if self.categories.get(name)}

    def matrix(self, chunk: Chunk) -> Floats:
        """Return a chunk's features, with categories as their codes."""
        if not self.columns_read.categorical:
            return chunk.matrix
        matrix = chunk.matrix.take(list(self.chunk_positions.values()), axis=1)
        for position, (name, in_chunk) in enumerate(self.chunk_positions.items()):
            if name in self.categories:
                codes = to_codes(name, chunk.extras[str(in_chunk)], pa.array(self.categories[name]))
                matrix[:, position] = to_numbers(name, codes)
        return matrix

    def label(self, chunk: Chunk) -> Floats:
        """Return a chunk's labels as floats, with classes as their codes."""
        name, values = self.columns.roles["label"], chunk.extras["label"]
        codes = to_codes(name, values, pa.array(self.classes)) if self.classes else values
        return to_numbers(name, codes).astype(np.float64)

    def adapter(self, booster: Any) -> BoosterModelAdapter:
        """Wrap a fitted booster with the features, categories and classes of this problem."""
        columns = self.columns
        adapter = BoosterModelAdapter(
            booster,
            columns.features,
            self.categories,
            self.classes,
            offset=columns.roles.get("offset"),
            times=columns.times,
            vector=columns.training_input,
            threshold=self.threshold,
        )
        adapter.profile = dict(self.profile)
        return adapter


def family_of(task: str) -> str:
    """Return a task's family: classification, regression or ranking."""
    return "classification" if task in _CLASSIFYING else task if task == "ranking" else "regression"


def check_task(task: str | None, roles: Mapping[str, str]) -> None:
    """Raise if the task is unknown, or does not go with `group` and `weight` as given."""
    if task not in (None, *TASKS):
        raise CupolaError(
            f"There is no task {task!r}.{did_you_mean(task, TASKS)} Choose from {', '.join(TASKS)}."
        )
    if task and (task == "ranking") != ("group" in roles):
        raise CupolaError("Ranking, and only ranking, takes group=: the column that names a query.")
    if {"group", "weight"} <= roles.keys():
        raise CupolaError(
            "Ranking takes no weight=, since rows are not weighed apart from a query."
        )


def infer_problem(
    columns: Columns,
    stats: TableStatistics,
    task: str | None,
    positive: Any,
    max_categories: int,
    init_spec: ModelSpec | None,
    notes: list[str],
) -> Problem:
    """Decide the task, classes and categories, and append the decisions to `notes`.

    A model that is continued, given as `init_spec`, keeps its classes and categories.
    """
    label = columns.roles["label"]
    if not stats.rows:
        raise CupolaError(f"There are no rows with a label in {label!r}. Check the input.")
    if stats.unlabelled:
        notes.append(f"Dropped {stats.unlabelled:,} row(s) whose label is null.")
    if stats.ranges.get("weight") == (0, 0):
        raise CupolaError(f"Every weight in {columns.roles['weight']!r} is zero. Check weight=.")
    if not task:
        task = "ranking" if "group" in columns.roles else _inferred_task(stats)
        if task == "classification" and "label" in stats.ranges and len(_labels(stats)) > 2:
            notes.append(f"{label!r} has few whole values. For a quantity, pass task='regression'.")

    classes: tuple[Any, ...] = ()
    if task in _CLASSIFYING:
        classes = _classes(label, stats, task, init_spec)
        task = "multiclass" if len(classes) > 2 or task == "multiclass" else "binary"
        if task == "multiclass" and "offset" in columns.roles:
            raise CupolaError("One offset added to every class changes nothing. Leave offset= out.")
    else:
        _check_quantity(label, stats, task)
    if len(classes) == 2 or positive is not None:
        classes = _with_positive_second(classes, stats, positive, init_spec, notes)
    if init_spec:
        categories = dict(init_spec.categories)
    else:
        categories = choose_categories(columns, stats, max_categories, notes)
    problem = Problem(columns, task, classes, categories)  # type: ignore[arg-type]
    if not (features := problem.columns.features):
        raise CupolaError(
            f"There is no feature to train on: the values of {listed(columns.features)} hardly "
            "repeat, as with an id. Add other columns, or name these in features=."
        )
    assert stats.sample
    values = problem.matrix(stats.sample).T
    return replace(
        problem, profile=profile_of(features, categories, values, stats.sample["copies"])
    )


def _labels(stats: TableStatistics) -> list[Any]:
    return sorted(stats.counts["label"] or ())


def _inferred_task(stats: TableStatistics) -> str:
    labels = _labels(stats)
    if "label" not in stats.ranges:
        return "classification"
    is_few = len(labels) <= max(2, min(_MAX_INFERRED_CLASSES, stats.rows // 5))
    return (
        "classification" if labels and is_few and all(v % 1 == 0 for v in labels) else "regression"
    )


def _classes(
    label: str, stats: TableStatistics, task: str, init_spec: ModelSpec | None
) -> tuple[Any, ...]:
    if not (labels := _labels(stats)):
        raise CupolaError(
            f"{label!r} has over {MAX_CLASSES:,} values, the limit for classes. If it is a "
            "quantity, convert it to numbers and pass task='regression'."
        )
    if init_spec:
        if new := set(labels) - set(init_spec.classes):
            raise CupolaError(f"The earlier model lacks the class(es) {listed(new)}. Train anew.")
        return init_spec.classes
    if len(labels) == 1 or (task == "binary" and len(labels) > 2):
        raise CupolaError(
            f"{label!r} holds {listed(labels)}, and this task needs "
            f"{'exactly' if task == 'binary' else 'at least'} two classes. Check label=."
        )
    return tuple(labels)


def _with_positive_second(
    classes: tuple[Any, ...],
    stats: TableStatistics,
    positive: Any,
    init_spec: ModelSpec | None,
    notes: list[str],
) -> tuple[Any, ...]:
    if positive is not None:
        positive = find_positive(positive, classes)
        if init_spec and positive != classes[1]:
            raise CupolaError(
                f"The earlier model's positive class is {classes[1]!r}. Leave positive= out, or "
                "train anew."
            )
    elif init_spec:
        positive = classes[1]
    else:
        positive, reason = choose_positive(stats.counts["label"] or {})
        if isinstance(positive, str) or set(classes) != {0, 1}:
            notes.append(
                f"The positive class is {positive!r}, {reason}. To choose, pass positive=."
            )
    return *(label for label in classes if label != positive), positive


def _check_quantity(label: str, stats: TableStatistics, task: str) -> None:
    if "label" not in stats.ranges:
        raise CupolaError(f"A {task} task needs numbers in {label!r}. Convert it first.")
    low, high = stats.ranges["label"]
    labels = _labels(stats)
    is_grade = labels and all(v % 1 == 0 for v in labels) and high <= _MAX_RELEVANCE
    need = None
    if max(-low, high) > np.finfo(np.float32).max:
        need = "finite numbers"
    elif task == "count" and (low < 0 or high == 0):
        need = "counts, which are not negative and not all zero"
    elif task == "ranking" and (low < 0 or not is_grade):
        need = f"whole grades from 0 to {_MAX_RELEVANCE}"
    if need:
        raise CupolaError(
            f"{label!r} runs from {low:g} to {high:g}, and a {task} task needs {need}. "
            "Mend or drop those rows."
        )
