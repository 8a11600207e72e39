"""Joins what the user says about a booster with what can be recovered from it."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola_adapters import vectors
from cupola_adapters.learners import LEARNERS
from cupola_adapters.native.base import BoosterInfo
from cupola_adapters.spark_fits import SparkFit, holds_columns, watched_fit
from cupola_adapters.spec import ModelSpec, TrainingInput, check_threshold, distinct_values

Categories = Mapping[str, Iterable[Any]]


def build_spec(
    booster: Any,
    found: BoosterInfo,
    features: Sequence[str] | None,
    categories: Categories | None,
    classes: Iterable[Any] | None,
    missing: float | None,
    offset: str | None,
    times: Sequence[str],
    vector: str | TrainingInput | None,
    assembled: bool | None,
    threshold: float | None,
) -> ModelSpec:
    """Build a `ModelSpec` from the arguments of `BoosterModelAdapter` and the booster's own.

    An argument that contradicts the booster raises `CupolaError`.
    """
    fit = watched_fit(booster) if found.vector else None
    column = vector if isinstance(vector, str) else found.vector
    known = _known_names(found, fit, [*(categories or ()), *(() if features is None else features)])
    is_stated = features is not None or bool(found.features)
    if column and not (known or is_stated):
        known = vectors.feature_names(column, None, found.width)
    names = _features(found, known, features)
    _check_are_features("times", times, names)
    lists = _categories(found, names, categories or {})
    if isinstance(vector, TrainingInput):
        trained = vector
    else:
        if assembled is None and fit:
            assembled = _is_assembly(fit, str(found.vector), names, {*lists, *times}, is_stated)
        elif assembled is None:
            # Of a bare booster there is only the user's word. A Spark model had stages before it.
            assembled = not column or (is_stated and not hasattr(booster, "extractParamMap"))
        trained = _training_input(found, fit, names, column, assembled)
        trained = replace(trained, time_kinds=dict.fromkeys(times, "zoned"))
    missing = found.missing if missing is None else missing
    labels = _classes(found, found.classes if classes is None else classes)
    check_threshold(threshold, len(labels))
    return ModelSpec(
        learner=found.learner,
        objective=found.objective,
        features=names,
        categories=lists,
        times=tuple(times),
        training_input=trained,
        classes=labels,
        threshold=float(threshold or found.threshold),
        missing=None if missing is None or math.isnan(missing) else float(missing),
        rounds=found.rounds,
        offset=offset or found.offset,
        base_margins=tuple(found.base_margins),
    )


def _training_input(
    found: BoosterInfo,
    fit: SparkFit | None,
    names: tuple[str, ...],
    vector: str | None,
    by_name: bool,
) -> TrainingInput:
    if not vector and not by_name:
        raise CupolaError("assembled=False is for a model of a vector. Name it with vector=.")
    if fit and fit.slots:
        return TrainingInput(vector, by_name, fit.slots.names, fit.slots.labels_by(names))
    return TrainingInput(vector, by_name, names if found.features and not vector else None)


def _is_assembly(
    fit: SparkFit, vector: str, names: Sequence[str], converted: Collection[str], is_stated: bool
) -> bool:
    """Tell whether a SparkXGB model's vector held the plain values of the named columns.

    Args:
        converted: The features that Cupola turns into numbers, so their slots may have any name.
        is_stated: Whether the user gave the names, which counts where nothing can be compared.
    """
    if fit.slots:
        pairs = zip(names, fit.slots.names, strict=True)
        if not all(slot and (name == slot or name in converted) for name, slot in pairs):
            return False
    elif not is_stated:
        return False
    columns = fit.slots.names if fit.slots else names
    is_equal = None
    if fit.frame is not None:
        with suppress(Exception):  # Its session or its files may be gone by now.
            is_equal = holds_columns(fit.frame, vector, columns)
    if is_equal is None:
        return is_stated and not (fit.slots and any(fit.slots.labels))
    return is_equal


def _known_names(found: BoosterInfo, fit: SparkFit | None, given: Iterable[str]) -> tuple[str, ...]:
    """Return the names that the model holds. Those that lost their spaces are respelt as given."""
    known = tuple(found.features or ())
    if not LEARNERS[found.learner].keeps_spaces_in_names:
        spellings = {str(name).replace(" ", "_"): str(name) for name in given}
        return tuple(spellings.get(name, name) for name in known)
    return known or (fit.slots.names if fit and fit.slots and fit.slots.are_named else ())


def _features(
    found: BoosterInfo, known: tuple[str, ...], given: Sequence[str] | None
) -> tuple[str, ...]:
    names = known if given is None else tuple(map(str, given))
    if not names or isinstance(given, str):
        raise CupolaError(
            f"The names of the booster's {found.width} features are needed. Pass features=[...] "
            "in the order of training, or name the vector column that held them with vector=."
        )
    if len(names) != found.width:
        raise CupolaError(
            f"The booster has {found.width} features, and features= names {len(names)}. "
            "List exactly the columns that it was trained on."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise CupolaError(f"features= repeats {listed(repeated)}. Name each column once.")
    if set(names) == set(known):
        return known
    trained_at = {name: position for position, name in enumerate(known)}
    for position, name in enumerate(names):
        if trained_at.get(name, position) != position:
            raise CupolaError(
                f"features= has {name!r} where the booster was trained on {known[position]!r}. "
                f"Follow the order of training: {listed(known)}."
            )
    return names


def _check_are_features(keyword: str, names: Iterable[str], features: Sequence[str]) -> None:
    if unknown := set(names) - set(features):
        name = min(unknown, key=str)
        raise CupolaError(
            f"{keyword}= names {name!r}, which is not a feature.{did_you_mean(name, features)}"
        )


def _categories(
    found: BoosterInfo, features: tuple[str, ...], given: Categories
) -> dict[str, tuple[Any, ...]]:
    _check_are_features("categories", given, features)
    positions = {name: position for position, name in enumerate(features)}
    by_position = {
        positions[name]: distinct_values(f"categories of {name!r}", values)
        for name, values in given.items()
    }
    lists = {features[at]: values for at, values in found.categories_with(by_position).items()}
    if unknown := [name for name, values in lists.items() if values is None]:
        raise CupolaError(
            f"The booster does not keep usable categories for {listed(unknown)}. Pass "
            "categories={name: df[name].cat.categories} for each category column of the training "
            "frame, or {name: range(count)} for a column that already held codes."
        )
    return {
        name: distinct_values(f"categories of {name!r}", values)
        for name, values in lists.items()
        if values is not None
    }


def _classes(found: BoosterInfo, given: Iterable[Any] | None) -> tuple[Any, ...]:
    objective = found.objective
    count = max(2, objective.margins) if objective.is_classifier else 0
    classes = distinct_values("classes", range(count) if given is None else given)
    if len(classes) != count:
        raise CupolaError(
            f"The booster's objective, {objective.name}, has {count or 'no'} classes, and "
            f"classes= lists {len(classes)}. Give one label per class, in code order."
        )
    return classes
