"""Decides the role of each column from the schema."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import pyarrow as pa

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.core.names import Names, as_names
from cupola.core.terminal import printable
from cupola.ml.training.data.vector_assembly import is_assembly
from cupola.spark.tables import Table
from cupola_adapters import vectors
from cupola_adapters.encoder import family
from cupola_adapters.input_check import resolve_vector
from cupola_adapters.spec import ModelSpec, TrainingInput
from cupola_adapters.time_zones import time_kind

MAX_FEATURES = 20_000


@dataclass(frozen=True)
class Columns:
    """Lists the columns that training reads, and the role of each."""

    roles: Mapping[str, str]
    """Maps label, weight, offset, group, time and validation, as far as given, to a column."""
    features: tuple[str, ...]
    categorical: tuple[str, ...] = ()
    times: tuple[str, ...] = ()
    vector: str | None = None
    """The column whose slots are the features."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    named: frozenset[str] = field(default=frozenset(), repr=False)
    """The features that the user asked for by name."""
    training_input: TrainingInput = field(default_factory=TrainingInput, repr=False)
    beside_vector: tuple[str, ...] = field(default=(), repr=False)
    """The columns that would have been features if there were no vector."""

    @property
    def all_notes(self) -> list[str]:
        """Return the messages about columns that were left out."""
        if not self.beside_vector:
            return [*self.notes]
        return [
            *self.notes,
            f"Left out {listed(self.beside_vector)}: only the vector {self.vector!r} is read. To "
            "use a column that it was not made from, assemble it into the vector.",
        ]

    @cached_property
    def categorical_set(self) -> frozenset[str]:
        """Return the categorical features as a set."""
        return frozenset(self.categorical)

    @cached_property
    def time_set(self) -> frozenset[str]:
        """Return the date and timestamp features as a set."""
        return frozenset(self.times)

    def without(self, names: Collection[str]) -> Self:
        """Return these columns less some categorical features."""
        if not names:
            return self
        features = tuple(name for name in self.features if name not in names)
        trained = self.training_input
        return replace(
            self,
            features=features,
            categorical=tuple(name for name in self.categorical if name not in names),
            training_input=replace(
                trained,
                slot_names=features,
                labels={n: each for n, each in trained.labels.items() if n not in names},
                time_kinds={n: each for n, each in trained.time_kinds.items() if n not in names},
            ),
        )

    @property
    def read(self) -> list[str]:
        """Return the names of all the columns to read, each once."""
        features = [self.vector] if self.vector else self.features
        return list(dict.fromkeys([*features, *self.roles.values()]))


def choose_columns(
    table: Table, roles: Mapping[str, str], features: Names, exclude: Names, categorical: Names
) -> Columns:
    """Choose the features and their kinds, from the user's keywords and the schema."""
    # A pandas frame's columns may be named by numbers.
    given, excluded, coded = ([*map(str, as_names(n))] for n in (features, exclude, categorical))
    for keyword, names in {"features": given, "exclude": excluded, "categorical": coded}.items():
        table.require(f"{keyword}=", names)
    if roles["label"] in given:
        raise CupolaError(f"features= includes the label, {roles['label']!r}. Take it out.")
    if repeated := [name for name, count in Counter(given).items() if count > 1]:
        raise CupolaError(f"features= repeats {listed(repeated)}. Name each column once.")

    free = given or [name for name in table.names if name not in roles.values()]
    unwanted = set(excluded)
    kinds = {name: _kind(table.type_of(name)) for name in free if name not in unwanted}
    vector = next((name for name, kind in kinds.items() if kind == "vector"), None)
    if not given and not coded and kinds.get(vectors.COLUMN) == "vector":
        usable = [name for name, kind in kinds.items() if kind and name != vectors.COLUMN]
        return _of_vector(table, roles, vectors.COLUMN, usable)
    if vector and len(kinds) == 1 and not coded:
        return _of_vector(table, roles, vector, [])

    unusable = [name for name, kind in kinds.items() if kind in ("vector", None)]
    is_wanted = given or kinds.get(vectors.COLUMN) == "vector" or coded[:1] == unusable
    if unusable and (is_wanted or len(unusable) == len(kinds)):
        raise CupolaError(
            f"Column {unusable[0]!r} is {printable(str(table.type_of(unusable[0])))}. "
            "A feature is a number, text, boolean or time; a vector must be the only one, with no "
            "categorical=."
        )
    kinds = {name: kind for name, kind in kinds.items() if kind not in ("vector", None)}
    if unknown := [name for name in coded if name not in kinds]:
        name = unknown[0]
        raise CupolaError(f"categorical= names {name!r}, not a feature.{did_you_mean(name, kinds)}")
    _check_width(len(kinds))
    kinds |= dict.fromkeys(coded, "category")
    left_out = f"Left out {listed(unusable)}: not numbers, text, booleans or dates."
    return Columns(
        roles,
        tuple(kinds),
        categorical=tuple(name for name, kind in kinds.items() if kind == "category"),
        times=tuple(name for name, kind in kinds.items() if kind == "time"),
        notes=(left_out,) if unusable else (),
        named=frozenset([*given, *coded]),
        training_input=_training_input(table, tuple(kinds)),
    )


def columns_of(init_spec: ModelSpec, table: Table, roles: Mapping[str, str]) -> Columns:
    """Return the columns for continuing a model, whose features are read as they were."""
    if init_spec.missing is not None:
        raise CupolaError(f"Cannot continue a model for which {init_spec.missing} means missing.")
    if roles.get("offset") != init_spec.offset:
        raise CupolaError(f"The earlier model has offset={init_spec.offset!r}. Pass the same.")
    trained = init_spec.training_input
    columns = Columns(
        roles,
        init_spec.features,
        tuple(init_spec.categories),
        init_spec.times,
        training_input=trained,
    )
    return _as_held_by(table, columns)


def validation_columns(columns: Columns, table: Table, training: Table) -> Columns:
    """Check validation data as a table to score is checked, and return how to read it."""
    table.require("training", list(columns.roles.values()))
    found = _as_held_by(table, columns)
    for name in found.read if found.vector == columns.vector else columns.roles.values():
        held, expected = _family(table.type_of(name)), _family(training.type_of(name))
        if held != expected and "null" not in (held, expected):
            raise CupolaError(
                f"{table.description} holds {held} in {name!r}, and the training data {expected}. "
                "Convert one of them."
            )
    return found


def _as_held_by(table: Table, columns: Columns) -> Columns:
    try:
        vector = resolve_vector(columns.features, columns.training_input, table.table_schema)
    except CupolaError as error:
        raise CupolaError(f"{table.description} does not suit the model. {error}") from None
    if vector and (columns.categorical or columns.training_input.time_kinds):  # Not plain numbers.
        table.require("training", columns.features)
        vector = None
    return replace(columns, vector=vector)


def _training_input(table: Table, features: tuple[str, ...]) -> TrainingInput:
    schema = table.table_schema
    labels = {name: vectors.labels_in(schema.columns[name]) for name in features}
    return TrainingInput(
        slot_names=features,
        labels={name: digest for name, digest in labels.items() if digest},
        time_kinds={
            name: time_kind(schema, name, is_pandas=table.is_in_memory)
            for name in features
            if _family(table.type_of(name)) == "times"
        },
    )


def _of_vector(
    table: Table, roles: Mapping[str, str], vector: str, usable: Collection[str]
) -> Columns:
    metadata = table.table_schema.columns[vector]
    width = metadata.get("ml_attr", {}).get("num_attrs") or vectors.width_of(
        table.head(1, [vector])[vector].combine_chunks()
    )
    _check_width(width)
    slots = vectors.slots_in(metadata)
    names = vectors.feature_names(vector, slots, width)
    held = set(slots.names if slots else ())
    if roles["label"] in held:
        raise CupolaError(f"The vector holds the label, {roles['label']!r}. Assemble it without.")
    trained = TrainingInput(vector, by_name=False)
    if slots:
        by_name = slots.are_named and is_assembly(table, vector, names)
        trained = TrainingInput(vector, by_name, slots.names, slots.labels_by(names))
    beside = tuple(name for name in usable if name not in held)
    return Columns(roles, names, vector=vector, training_input=trained, beside_vector=beside)


def _check_width(width: int) -> None:
    if not width:
        raise CupolaError("There is no feature to train on. Check features= and exclude=.")
    if width > MAX_FEATURES:
        raise CupolaError(
            f"There are {width:,} features, and the limit is {MAX_FEATURES:,}, because rows are "
            "held in dense form. Pass text columns as they are, not one-hot encoded."
        )


def _kind(kind: pa.DataType) -> str | None:
    if pa.types.is_dictionary(kind) or family(kind) == "text":
        return "category"
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return "time"
    if vectors.is_vector(kind):
        return "vector"
    return "number" if family(kind) in ("numbers", "bool", "null") else None


def _family(kind: pa.DataType) -> str:
    if vectors.is_vector(kind):
        return "vectors"
    plain = kind.value_type if pa.types.is_dictionary(kind) else kind
    return "times" if pa.types.is_temporal(plain) else family(plain)
