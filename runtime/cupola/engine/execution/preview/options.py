"""Holds what the user asks of a preview's samples."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from cupola.core.errors import CupolaError, did_you_mean, listed

EVERY_INPUT = ""


class UnknownColumnError(CupolaError):
    """Reports that a filter names a column that its input lacks."""


@dataclass(frozen=True)
class Sampling:
    """Holds the user's limits and filters, by argument, by alias, or for `EVERY_INPUT`."""

    limits: Mapping[str, int | None] = field(default_factory=dict)
    """None stands for all rows."""
    filters: Mapping[str, str] = field(default_factory=dict)

    def check_names(self, aliases: Mapping[str, str], upstream: Collection[str]) -> None:
        """Raise unless each name is an argument in `aliases`, its alias, or is read upstream."""
        known = [*aliases, *aliases.values(), *upstream]
        if unknown := sorted({*self.limits, *self.filters} - {*known, EVERY_INPUT}):
            has = f" It reads {listed(dict.fromkeys(aliases.values()))}." if aliases else ""
            raise CupolaError(
                f"The transform has no input dataset {unknown[0]!r}."
                f"{did_you_mean(unknown[0], known) or has}"
            )
        if self.filters and not aliases:
            raise CupolaError("The transform has no input dataset to filter.")

    def for_upstream(self, aliases: Collection[str]) -> "Sampling":
        """Keep what applies to the transforms that stand in for unbuilt inputs, and read these."""
        return Sampling(
            {name: n for name, n in self.limits.items() if name in (*aliases, EVERY_INPUT)},
            {name: text for name, text in self.filters.items() if name in aliases},
        )


def all_of(conditions: list[str]) -> str | None:
    """Join conditions into one, or return None if there is none."""
    if len(conditions) > 1:  # A line break ends a comment.
        return " AND ".join(f"({c}\n)" if "--" in c else f"({c})" for c in conditions)
    return conditions[0] if conditions else None
