"""Identifies a search, so that `storage=` resumes the same one and refuses any other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from optuna import Study

from cupola.core.errors import CupolaError, listed
from cupola.ml.tuning.search.function_digests import FunctionDigests
from cupola.ml.tuning.search.samplers import fixed_params, grid_of
from cupola.ml.tuning.search.spaces import Proposer, Space, objects_in

_PARTS = "cupola.signature"
_DIGESTS = "cupola.digests"
CLASS_ORDER = "order of classes"

Digests = dict[str, list[str] | None]
"""For each variable, the digests under which the search resumes. None accepts any."""


@dataclass(frozen=True)
class Signature:
    """Holds all that must be unchanged for a stored search to be resumed."""

    parts: dict[str, str]
    """These are compared as text. An earlier release's file lacks some, and gains them here."""
    values: dict[str, object]
    """Functions and other objects, compared by their digests."""
    implied: dict[str, str] = field(default_factory=dict)
    """What a part must have been, if a file lacks it."""

    @contextmanager
    def guarding(self, study: Study, file: object, sampler: Any) -> Iterator[None]:
        """Refuse a study of another search, and record this one's around the block that runs it."""
        stored = study.user_attrs
        before = self.implied | stored[_PARTS] if _PARTS in stored else {}
        _refuse(file, [name for name, text in self.parts.items() if before.get(name, text) != text])

        values = self.values | {"sampler's values": [grid_of(sampler), fixed_params(sampler)]}
        functions = {role: FunctionDigests(value) for role, value in values.items()}
        accepted: Digests = stored.get(_DIGESTS, {})
        at_start = _take(functions)
        _refuse(
            file,
            [key for key, (_, now) in at_start.items() if now not in (accepted.get(key) or [now])],
        )
        accepted = {key: [digest] for key, (_, digest) in at_start.items()} | accepted
        study.set_user_attr(_PARTS, self.parts)
        study.set_user_attr(_DIGESTS, accepted)
        try:
            yield
        finally:
            # What the search itself changes does not make it another. A variable that it fills
            # from nothing, such as a list of calls or a cache, is not compared at all.
            for key, (_, digest) in _take(functions).items():
                if (digests := accepted.get(key)) and digest not in digests:
                    was_empty = key in at_start and at_start[key][0]
                    accepted[key] = None if was_empty else [*digests, digest]
            study.set_user_attr(_DIGESTS, accepted)


def search_signature(
    proposer: Proposer, space: Space, objective: object, metric: str, direction: str
) -> Signature:
    """Return the signature of a call to `search`."""
    parts = {"space": proposer.signature, "metric": metric, "direction": direction}
    return Signature(parts, {"objective": objective, "space": objects_in(space)})


def _take(functions: Mapping[str, FunctionDigests]) -> dict[str, tuple[bool, str]]:
    """Tell for each variable whether it is empty, and its digest."""
    return {
        f"{role}: {name}" if name else role: (_is_empty(value), digest)
        for role, function in functions.items()
        for name, (value, digest) in function.take().items()
    }


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, int | float | list | dict | set) and not value)


def _refuse(file: object, changed: list[str]) -> None:
    if not changed:
        return
    hints = {
        "space": " In tune, fixed parameters are part of the space.",
        "data": " Features, weights and folds are part of the data.",
        CLASS_ORDER: " To keep the positive class that it had, pass positive=.",
    }
    raise CupolaError(
        f"{file} holds a search with another {listed(changed)}, so its scores do not compare."
        f"{''.join(hints.get(part, '') for part in changed)} Pass a new file as storage=."
    )
