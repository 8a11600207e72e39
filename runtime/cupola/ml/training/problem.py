"""What is to be learnt: the task, the classes and the categories, decided from the survey."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.ml.learners.base import Task
from cupola.ml.training.chunks import Chunk
from cupola.ml.training.columns import Columns
from cupola.ml.training.survey import MOST_CLASSES, Survey
from cupola_adapters import BoosterModelAdapter
from cupola_adapters.encoder import to_codes, to_numbers
from cupola_adapters.native.base import Floats
from cupola_adapters.profile import FeatureProfile, profile_of
from cupola_adapters.spec import ModelSpec

TASKS = ("regression", "quantile", "count", "classification", "binary", "multiclass", "ranking")
_CLASSIFYING = ("classification", "binary", "multiclass")
_MOST_INFERRED_CLASSES = 20
_HIGHEST_RELEVANCE = 30


@dataclass(frozen=True)
class Problem:
    columns: Columns
    task: Task
    classes: tuple[Any, ...]
    categories: Mapping[str, tuple[Any, ...]]
    threshold: float | None = None
    profile: Mapping[str, FeatureProfile] = field(default_factory=dict)

    @property
    def family(self) -> str:
        return family_of(self.task)

    @property
    def category_counts(self) -> dict[int, int]:
        positions = enumerate(self.columns.features)
        return {i: len(self.categories[name]) for i, name in positions if self.categories.get(name)}

    def matrix(self, chunk: Chunk) -> Floats:
        matrix = chunk.matrix.copy() if self.categories else chunk.matrix
        for position, name in enumerate(self.columns.features):
            if name in self.categories:
                codes = to_codes(name, chunk.extras[str(position)], pa.array(self.categories[name]))
                matrix[:, position] = to_numbers(name, codes)
        return matrix

    def label(self, chunk: Chunk) -> Floats:
        name, values = self.columns.roles["label"], chunk.extras["label"]
        codes = to_codes(name, values, pa.array(self.classes)) if self.classes else values
        return to_numbers(name, codes).astype(np.float64)

    def adapter(self, booster: Any) -> BoosterModelAdapter:
        columns = self.columns
        adapter = BoosterModelAdapter(
            booster,
            columns.features,
            self.categories,
            self.classes,
            offset=columns.roles.get("offset"),
            times=columns.times,
            vector=columns.vector,
            threshold=self.threshold,
        )
        adapter.profile = dict(self.profile)
        return adapter


def family_of(task: str) -> str:
    return "classification" if task in _CLASSIFYING else task if task == "ranking" else "regression"


def check_task(task: str | None, roles: Mapping[str, str]) -> None:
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


def pose_problem(
    columns: Columns,
    survey: Survey,
    task: str | None,
    max_categories: int,
    earlier: ModelSpec | None,
    notes: list[str],
) -> Problem:
    label = columns.roles["label"]
    if not survey.rows:
        raise CupolaError(f"There are no rows with a label in {label!r}. Check the input.")
    if survey.unlabelled:
        notes.append(f"Dropped {survey.unlabelled:,} row(s) whose label is null.")
    if survey.ranges.get("weight") == (0, 0):
        raise CupolaError(f"Every weight in {columns.roles['weight']!r} is zero. Check weight=.")
    if not task:
        task = "ranking" if "group" in columns.roles else _inferred_task(survey)
        if task == "classification" and "label" in survey.ranges and len(_labels(survey)) > 2:
            notes.append(f"{label!r} has few whole values. For a quantity, pass task='regression'.")

    classes: tuple[Any, ...] = ()
    if task in _CLASSIFYING:
        classes = _classes(label, survey, task, earlier)
        task = "multiclass" if len(classes) > 2 or task == "multiclass" else "binary"
        if task == "multiclass" and "offset" in columns.roles:
            raise CupolaError("One offset added to every class changes nothing. Leave offset= out.")
    else:
        _check_quantity(label, survey, task)
    categories = dict(earlier.categories) if earlier else {}
    for name in (name for name in columns.categorical if name not in categories):
        categories[name] = _categories(name, columns, survey, max_categories, notes)
    problem = Problem(columns, task, classes, categories)  # type: ignore[arg-type]
    assert survey.sample
    values = problem.matrix(survey.sample).T
    return replace(
        problem, profile=profile_of(columns.features, categories, values, survey.sample["copies"])
    )


def _labels(survey: Survey) -> list[Any]:
    return sorted(survey.counts["label"] or ())


def _inferred_task(survey: Survey) -> str:
    labels = _labels(survey)
    if "label" not in survey.ranges:
        return "classification"
    is_few = len(labels) <= max(2, min(_MOST_INFERRED_CLASSES, survey.rows // 5))
    return (
        "classification" if labels and is_few and all(v % 1 == 0 for v in labels) else "regression"
    )


def _classes(label: str, survey: Survey, task: str, earlier: ModelSpec | None) -> tuple[Any, ...]:
    if not (labels := _labels(survey)):
        raise CupolaError(
            f"{label!r} has over {MOST_CLASSES:,} values, the limit for classes. If it is a "
            "quantity, convert it to numbers and pass task='regression'."
        )
    if earlier:
        if new := set(labels) - set(earlier.classes):
            raise CupolaError(f"The earlier model lacks the class(es) {listed(new)}. Train anew.")
        return earlier.classes
    if len(labels) == 1 or (task == "binary" and len(labels) > 2):
        raise CupolaError(
            f"{label!r} holds {listed(labels)}, and this task needs "
            f"{'exactly' if task == 'binary' else 'at least'} two classes. Check label=."
        )
    return tuple(labels)


def _check_quantity(label: str, survey: Survey, task: str) -> None:
    if "label" not in survey.ranges:
        raise CupolaError(f"A {task} task needs numbers in {label!r}. Convert it first.")
    low, high = survey.ranges["label"]
    labels = _labels(survey)
    is_grade = labels and all(v % 1 == 0 for v in labels) and high <= _HIGHEST_RELEVANCE
    need = None
    if max(-low, high) > np.finfo(np.float32).max:
        need = "finite numbers"
    elif task == "count" and (low < 0 or high == 0):
        need = "counts, which are not negative and not all zero"
    elif task == "ranking" and (low < 0 or not is_grade):
        need = f"whole grades from 0 to {_HIGHEST_RELEVANCE}"
    if need:
        raise CupolaError(
            f"{label!r} runs from {low:g} to {high:g}, and a {task} task needs {need}. "
            "Mend or drop those rows."
        )


def _categories(
    name: str, columns: Columns, survey: Survey, most: int, notes: list[str]
) -> tuple[Any, ...]:
    position = str(columns.features.index(name))
    counts = survey.counts[position]
    if counts is not None and len(counts) <= most:
        return tuple(sorted(counts))
    if counts is None and survey.sample:  # Too many to count, so the sample finds the frequent.
        counts = Counter(survey.sample.extras[position].drop_null().to_pylist())
    ranked = sorted(Counter(counts).items(), key=lambda pair: (-pair[1], pair[0]))
    kept = sorted(value for value, count in ranked[:most] if count > 1)
    notes.append(
        f"{name!r} has more values than max_categories={most:,}. "
        f"Its {len(kept):,} most frequent are kept, and the rest count as missing."
    )
    return tuple(kept)
