"""The part that each column plays, decided from the schema alone."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import pyarrow as pa

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.core.names import Names, as_names
from cupola.core.terminal import printable
from cupola.ml.training.sources import Source
from cupola_adapters import vectors
from cupola_adapters.encoder import family
from cupola_adapters.spec import ModelSpec

MOST_FEATURES = 20_000


@dataclass(frozen=True)
class Columns:
    roles: Mapping[str, str]
    """From label, weight, offset, group, time and validation, as far as given, to a column."""
    features: tuple[str, ...]
    categorical: tuple[str, ...] = ()
    times: tuple[str, ...] = ()
    vector: str | None = None
    """The column whose slots are the features."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    named: frozenset[str] = field(default=frozenset(), repr=False)
    """The features that the user asked for by name."""

    @cached_property
    def categorical_set(self) -> frozenset[str]:
        return frozenset(self.categorical)

    @cached_property
    def time_set(self) -> frozenset[str]:
        return frozenset(self.times)

    def without(self, names: Collection[str]) -> Self:
        """Return these columns less some categorical features."""
        return replace(
            self,
            features=tuple(name for name in self.features if name not in names),
            categorical=tuple(name for name in self.categorical if name not in names),
        )

    @property
    def read(self) -> list[str]:
        features = [self.vector] if self.vector else self.features
        return list(dict.fromkeys([*features, *self.roles.values()]))


def choose_columns(
    source: Source, roles: Mapping[str, str], features: Names, exclude: Names, categorical: Names
) -> Columns:
    # A pandas frame's columns may be named by numbers.
    given, excluded, coded = ([*map(str, as_names(n))] for n in (features, exclude, categorical))
    for keyword, names in {"features": given, "exclude": excluded, "categorical": coded}.items():
        source.require(f"{keyword}=", names)
    if roles["label"] in given:
        raise CupolaError(f"features= includes the label, {roles['label']!r}. Take it out.")
    if repeated := [name for name, count in Counter(given).items() if count > 1]:
        raise CupolaError(f"features= repeats {listed(repeated)}. Name each column once.")

    free = given or [name for name in source.names if name not in roles.values()]
    unwanted = set(excluded)
    kinds = {name: _kind(source.type_of(name)) for name in free if name not in unwanted}
    vector = next((name for name, kind in kinds.items() if kind == "vector"), None)
    if not given and kinds.get(vectors.COLUMN) == "vector":
        kinds, vector = {vectors.COLUMN: "vector"}, vectors.COLUMN
    if vector and len(kinds) == 1 and not coded:
        return _of_vector(source, roles, vector)

    unusable = [name for name, kind in kinds.items() if kind in ("vector", None)]
    if unusable and (given or len(unusable) == len(kinds) or coded[:1] == unusable):
        raise CupolaError(
            f"Column {unusable[0]!r} is {printable(str(source.type_of(unusable[0])))}. "
            "A feature is a number, text, boolean or time; a vector must be the only one, with no "
            "categorical=."
        )
    kinds = {name: kind for name, kind in kinds.items() if kind not in ("vector", None)}
    for name in set(coded) - kinds.keys():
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
    )


def columns_of(earlier: ModelSpec, source: Source, roles: Mapping[str, str]) -> Columns:
    """To go on training a model, its features are read as they were."""
    if earlier.missing is not None:
        raise CupolaError(f"Cannot continue a model for which {earlier.missing} means missing.")
    if roles.get("offset") != earlier.offset:
        raise CupolaError(f"The earlier model has offset={earlier.offset!r}. Pass the same.")
    vector = earlier.vector if earlier.vector in source.names else None
    source.require("init_model=", [vector] if vector else earlier.features)
    if vector:
        vectors.check_order(source.metadata(vector), earlier.features)
    return Columns(roles, earlier.features, tuple(earlier.categories), earlier.times, vector)


def _of_vector(source: Source, roles: Mapping[str, str], vector: str) -> Columns:
    metadata = source.metadata(vector)
    width = metadata.get("ml_attr", {}).get("num_attrs") or vectors.width_of(source.first(vector))
    _check_width(width)
    names = vectors.names_in(metadata) or [f"{vector}_{slot}" for slot in range(width)]
    if roles["label"] in names:
        raise CupolaError(f"The vector holds the label, {roles['label']!r}. Assemble it without.")
    return Columns(roles, tuple(names), vector=vector)


def _check_width(width: int) -> None:
    if not width:
        raise CupolaError("There is no feature to train on. Check features= and exclude=.")
    if width > MOST_FEATURES:
        raise CupolaError(
            f"There are {width:,} features, and the limit is {MOST_FEATURES:,}, because rows are "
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
