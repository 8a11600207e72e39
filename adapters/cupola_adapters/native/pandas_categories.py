"""Finds the features that LightGBM's pandas category lists belong to.

LightGBM keeps a list for every pandas category column, in column order, without the name of the
column. They need not be the features that it split as categories: an ordered category is split as a
number, and an integer column can be declared categorical. Where the training frame was not seen,
their ranges in training tell them apart.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cupola.core.errors import CupolaError, listed


@dataclass(frozen=True)
class PandasCategories:
    """Holds LightGBM's unnamed category lists, and the evidence for whose they are."""

    lists: Sequence[Sequence[Any]]
    declared: Sequence[int]
    """The features that were split as categories, in order."""
    feature_infos: Sequence[str]
    """For each feature, `[lowest:highest]`, its codes joined by colons, or `none` if unused."""
    seen_positions: Sequence[int]
    """The positions of the category columns, if the training frame was seen."""

    def by_position(self, given: Mapping[int, Sequence[Any]]) -> dict[int, Sequence[Any]]:
        """Place every list, with the help of those that the user gave, or ask for them."""
        if len(self.seen_positions) == len(self.lists):
            return dict(zip(self.seen_positions, self.lists, strict=True))
        highest = [_highest_code(info) for info in self.feature_infos]
        given_at: dict[frozenset[Any], list[int]] = {}
        for position in sorted(given):
            given_at.setdefault(frozenset(given[position]), []).append(position)

        def places_for(values: Sequence[Any], use_given: bool) -> list[int]:
            named = given_at.get(frozenset(values)) if use_given else None
            return [at for at in named or range(len(highest)) if highest[at] < len(values)]

        # Two columns can have equal lists, of which the user need give only one.
        for use_given in (True, False):
            candidates = _in_column_order([places_for(each, use_given) for each in self.lists])
            if all(candidates):
                break
        unsettled = [number for number, places in enumerate(candidates) if len(places) != 1]
        positions = {n: places[0] for n, places in enumerate(candidates) if len(places) == 1}
        taken = set(positions.values())
        free = [at for at in self.declared if at not in taken]
        # LightGBM's default declares exactly the unordered categories.
        if len(free) == len(unsettled):
            for number, position in zip(unsettled, free, strict=True):
                if self._is_safe(self.lists[number], position, candidates[number], highest):
                    positions[number] = position
        if unplaced := [self.lists[n] for n in unsettled if n not in positions]:
            raise CupolaError(
                f"LightGBM does not say which feature has the categories {listed(unplaced[0])}. "
                "Pass categories={name: df[name].cat.categories} for each category column of the "
                "training frame, ordered ones too."
            )
        return {positions[number]: values for number, values in enumerate(self.lists)}

    def _is_safe(
        self, values: Sequence[Any], position: int, candidates: list[int], highest: list[float]
    ) -> bool:
        """Tell whether a list can go to a declared feature, though others could hold it too."""
        if position not in candidates:
            return False
        if _is_text(values):
            return True  # On a column of numbers it would be refused, and never scored.
        if all(_is_text(each) or list(each) == list(range(len(each))) for each in self.lists):
            return True  # Each value is its own code.
        rivals = [at for at in candidates if at not in self.declared]
        using_most_codes = [at for at in [position, *rivals] if highest[at] + 1 > len(values) / 2]
        return not rivals or using_most_codes == [position]


def _is_text(values: Sequence[Any]) -> bool:
    return all(isinstance(value, str) for value in values)


def _highest_code(feature_info: str) -> float:
    """Return a feature's largest value in training, or infinity if its values were not codes."""
    if feature_info == "none":
        return -1
    values = [float(value) for value in feature_info.strip("[]").split(":")]
    is_range = feature_info.startswith("[")
    if is_range and not all(value >= 0 and value.is_integer() for value in values):
        return math.inf
    return max(values)


def _in_column_order(candidates: list[list[int]]) -> list[list[int]]:
    """Keep each list's positions that leave room for the lists before it and after it."""
    earliest: float = -1
    for places in candidates:
        places[:] = [at for at in places if at > earliest]
        earliest = places[0] if places else math.inf
    latest = math.inf
    for places in reversed(candidates):
        places[:] = [at for at in places if at < latest]
        latest = places[-1] if places else -1
    return candidates
