"""Joining what the user says about a booster with what can be recovered from it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola_adapters.native.base import Recovered
from cupola_adapters.spec import ModelSpec, check_threshold, distinct_values

Categories = Mapping[str, Iterable[Any]]


def describe(
    found: Recovered,
    features: Sequence[str] | None,
    categories: Categories | None,
    classes: Iterable[Any] | None,
    missing: float | None,
    offset: str | None,
    times: Sequence[str],
    vector: str | None,
    threshold: float | None,
) -> ModelSpec:
    names = _features(found, features)
    _check_are_features("times", times, names)
    missing = found.missing if missing is None else missing
    labels = _classes(found, found.classes if classes is None else classes)
    check_threshold(threshold, len(labels))
    return ModelSpec(
        learner=found.learner,
        objective=found.objective,
        features=names,
        categories=_categories(found, names, categories or {}),
        times=tuple(times),
        vector=vector,
        classes=labels,
        threshold=float(threshold or 0.5),
        missing=None if missing is None or math.isnan(missing) else float(missing),
        rounds=found.rounds,
        offset=offset or found.offset,
        base_margins=tuple(found.base_margins),
    )


def _features(found: Recovered, given: Sequence[str] | None) -> tuple[str, ...]:
    known = tuple(found.features or ())
    names = known if given is None else tuple(map(str, given))
    if not names or isinstance(given, str):
        raise CupolaError(
            f"The names of the booster's {found.width} features are needed. Pass features=[...] "
            "in the order of training, as given to VectorAssembler."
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
    for name in set(names) - set(features):
        raise CupolaError(
            f"{keyword}= names {name!r}, which is not a feature.{did_you_mean(name, features)}"
        )


def _categories(
    found: Recovered, features: tuple[str, ...], given: Categories
) -> dict[str, tuple[Any, ...]]:
    _check_are_features("categories", given, features)
    recovered = {features[position]: values for position, values in found.categories.items()}
    lists: dict[str, Iterable[Any] | None] = {**recovered, **given}
    unknown = [name for name, values in lists.items() if values is None]
    if unknown or len(given) < found.unplaced_categories:
        raise CupolaError(
            f"The booster does not keep usable categories for {listed(unknown) or 'its features'}. "
            "Pass categories={name: df[name].cat.categories} for each, from the training frame."
        )
    return {
        name: distinct_values(f"categories of {name!r}", values)
        for name, values in lists.items()
        if values is not None
    }


def _classes(found: Recovered, given: Iterable[Any] | None) -> tuple[Any, ...]:
    objective = found.objective
    count = max(2, objective.margins) if objective.is_classifier else 0
    classes = distinct_values("classes", range(count) if given is None else given)
    if len(classes) != count:
        raise CupolaError(
            f"The booster's objective, {objective.name}, has {count or 'no'} classes, and "
            f"classes= lists {len(classes)}. Give one label per class, in code order."
        )
    return classes
