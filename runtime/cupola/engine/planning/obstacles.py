"""Describes what keeps a job from starting, and words that for all the jobs of a build."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cupola.core.errors import CupolaError, NotFoundError
from cupola.engine.discovery.load_failures import (
    LoadFailure,
    describe_load_failures,
    packages_to_install,
)
from cupola.engine.planning.source_inputs import SourceInput, describe_missing


@dataclass(frozen=True)
class Obstacles:
    """Holds what keeps one job or several from starting. It is false if nothing does."""

    load_failures: tuple[LoadFailure, ...] = ()
    missing_inputs: tuple[SourceInput, ...] = ()
    problems: tuple[str, ...] = ()
    """These are the other mistakes, such as an unknown profile."""

    @classmethod
    def of_all(cls, several: Iterable["Obstacles"]) -> "Obstacles":
        """Gather the obstacles of several jobs, each once."""
        each = list(several)
        failures = {failure for one in each for failure in one.load_failures}
        missing = {source for one in each for source in one.missing_inputs}
        return cls(
            tuple(sorted(failures, key=lambda failure: (failure.file, failure.error))),
            tuple(sorted(missing, key=lambda source: source.alias)),
            tuple(dict.fromkeys(problem for one in each for problem in one.problems)),
        )

    def __bool__(self) -> bool:
        return bool(self.load_failures or self.missing_inputs or self.problems)

    def __str__(self) -> str:
        parts = [describe_load_failures(self.load_failures), describe_missing(self.missing_inputs)]
        return "\n\n".join(filter(None, [*parts, "\n".join(self.problems)]))

    @property
    def reason(self) -> str:
        """Say in a few words why a job with these cannot start."""
        if self.load_failures:
            return f"{self.load_failures[0].file} does not load"
        match self.missing_inputs:
            case []:
                return "it cannot start"
            case [only]:
                return f"its input {only.name} is missing"
        return f"{len(self.missing_inputs)} of its inputs are missing"

    @property
    def causes(self) -> str:
        """Give the causes without the advice, which a build gives once for all of its jobs."""
        missing = [f"{each.name} is not in the workspace." for each in self.missing_inputs]
        return "\n".join([*(each.error for each in self.load_failures), *missing, *self.problems])

    def as_error(self) -> CupolaError:
        """Return an error that names them all: a `NotFoundError` if only inputs are missing."""
        return (CupolaError if self.load_failures or self.problems else NotFoundError)(str(self))

    def as_json(self) -> dict[str, Any]:
        """Return the keys that `build --json` and `check --json` have for them."""
        return {
            "missing_inputs": [each.as_json() for each in self.missing_inputs],
            "load_failures": [each.as_json() for each in self.load_failures],
            "packages_to_install": packages_to_install(self.load_failures),
            "problems": self.problems,
        }
