"""Finds a model's input in a table, and checks it against what the model was trained on."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Number
from typing import Any

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.spark.table_schema import TableSchema
from cupola_adapters import vectors
from cupola_adapters.spec import ModelSpec, TrainingInput
from cupola_adapters.time_zones import check_zone

_USE_THE_FITTED_STAGES = (
    "Apply the stages that were fitted for training, and do not fit them again."
)


def resolve_columns(spec: ModelSpec, table: TableSchema) -> list[str]:
    """Return the columns that scoring reads, or refuse a table that would be scored wrongly."""
    vector = resolve_vector(spec.features, spec.training_input, table)
    if vector and not spec.vector and (converted := _converted_features(spec)):
        raise CupolaError(
            f"The model needs {listed(converted)} as columns, since it turns their values into "
            f"numbers itself, and the input has only the vector {vector!r}. Pass the columns."
        )
    if spec.offset and spec.offset not in table.columns:
        raise _absent("its offset column", [spec.offset], table.columns.keys() - {*spec.features})
    features = [vector] if vector else spec.features
    return list(dict.fromkeys([*features, *filter(None, [spec.offset])]))


def resolve_vector(
    features: Sequence[str], trained: TrainingInput, table: TableSchema
) -> str | None:
    """Check a table, and return the vector that holds the features, or None if they are columns."""
    absent = [name for name in features if name not in table.columns]
    if vector := vector_among(table.columns, features, trained):
        problem = _vector_problem(vector, table.columns[vector], features, trained)
        if not problem:
            return vector
        if absent or not trained.by_name:
            raise CupolaError(problem)
    if not trained.by_name:
        raise CupolaError(
            f"The model was trained on the vector {trained.vector!r}, which the input lacks. "
            f"{_USE_THE_FITTED_STAGES} Columns can take its place only if it is known to hold "
            "their plain values. If it does, train with those columns beside it, or give "
            "BoosterModelAdapter features= and assembled=True."
        )
    if absent:
        instead = f"the vector {trained.vector!r}, or else " if trained.vector else ""
        raise _absent(f"{instead}the column(s)", absent, table.columns.keys() - {*features})
    for name, labels in trained.labels.items():
        if vectors.labels_in(table.columns[name]) not in (None, labels):
            raise CupolaError(
                f"The codes in column {name!r} stand for other values than in training. "
                + _USE_THE_FITTED_STAGES
            )
    for name, kind in trained.time_kinds.items():
        check_zone(table, name, kind)
    return None


def vector_among(
    columns: Collection[str], features: Sequence[str], trained: TrainingInput
) -> str | None:
    """Return the column that would be read as the vector, going by names alone."""
    if trained.vector in columns:
        return trained.vector
    if trained.by_name and vectors.COLUMN in columns and set(features).isdisjoint(columns):
        return vectors.COLUMN
    return None


def _converted_features(spec: ModelSpec) -> list[str]:
    """Return the features for which a vector's number might be taken for what it is not."""
    if spec.training_input.slot_names:
        return [*spec.categories, *spec.times]
    return [
        name
        for name, values in spec.categories.items()
        if values and isinstance(values[0], Number) and values != tuple(range(len(values)))
    ]


def _vector_problem(
    vector: str, metadata: Mapping[str, Any], features: Sequence[str], trained: TrainingInput
) -> str | None:
    slots, expected = vectors.slots_in(metadata), trained.slot_names
    if expected is None and trained.vector not in (None, vector):
        if slots and slots.names == tuple(features):
            return None
        return (
            f"The model was trained on the vector {trained.vector!r}, and the input has only "
            f"{vector!r}. {_USE_THE_FITTED_STAGES} If it is the same vector, rename it."
        )
    if slots is None:
        return None
    if expected is None:  # Then only a feature in another's place shows a mistake.
        known = set(features)
        pairs = zip(slots.names, features, strict=False)
        if all(slot == feature or slot not in known for slot, feature in pairs):
            return None
        expected = tuple(features)
    if slots.names != expected:
        return (
            f"The vector {vector!r} holds {_in_words(slots.names)}, and the model was trained on "
            f"{_in_words(expected)}. Assemble it in the order of training. {_USE_THE_FITTED_STAGES}"
        )
    labels = slots.labels_by(features)
    if recoded := [name for name in features if labels.get(name) != trained.labels.get(name)]:
        return (
            f"In the vector {vector!r}, the values of {listed(recoded)} are coded otherwise than "
            f"in training. {_USE_THE_FITTED_STAGES}"
        )
    return None


def _in_words(slot_names: Sequence[str]) -> str:
    return listed(slot_names) if any(slot_names) else f"{len(slot_names)} slots without names"


def _absent(what: str, names: Sequence[str], others: Collection[str]) -> CupolaError:
    return CupolaError(
        f"The model needs {what} {listed(names)}, which the input lacks."
        + (did_you_mean(names[0], others) or " Add or rename it.")
    )
