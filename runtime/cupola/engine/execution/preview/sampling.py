"""Decides how much of each of a job's datasets a preview reads, and cuts them to that."""

from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate

from cupola.core.errors import CupolaError
from cupola.data.dataset_view import DatasetView
from cupola.engine.execution.preview.options import (
    EVERY_INPUT,
    Sampling,
    UnknownColumnError,
    all_of,
)
from cupola.engine.execution.preview.results import InputSample
from cupola.engine.execution.preview.samples import (
    Sampler,
    files_in_order,
    is_table,
    other_files,
    size_of,
)
from cupola.engine.messages import DatasetState, JobRequest

SAMPLE_ROWS = 10_000
SAMPLE_FILES = 100
WHOLE_ROWS = 1_000_000
WHOLE_BYTES = 100_000_000


class SampledDatasets:
    """Cuts the datasets that `aliases` names by argument, and records what became of each."""

    def __init__(
        self, request: JobRequest, aliases: Mapping[str, str], sampling: Sampling, folder: str
    ) -> None:
        self._request, self._aliases, self._sampling = request, aliases, sampling
        self._folder = folder
        self._new = {name: _new_part(request.datasets[name]) for name in aliases}
        self._most_rows = max((view.rows for view in self._new.values()), default=0)
        self._cut: dict[str, DatasetView] = {}
        self._mismatches: list[UnknownColumnError] = []
        self._samples: dict[str, list[InputSample]] = {name: [] for name in aliases}
        # The filter of every input spares those that it reads, unless that leaves it none.
        plain = sampling.filters.get(EVERY_INPUT)
        spared = self._read_by([plain] if plain else [])
        self._plainly_filtered = (aliases.keys() - spared or set(aliases)) if plain else set()
        self.datasets = request.datasets | {name: self._sampled(name) for name in self._order()}
        if self._mismatches and len(self._mismatches) == len(self._plainly_filtered):
            raise CupolaError("\n".join(map(str, self._mismatches)))

    @property
    def samples(self) -> list[InputSample]:
        """List what was read of each dataset, in the order of the arguments."""
        return [sample for samples in self._samples.values() for sample in samples]

    def notes(self) -> list[str]:
        """Warn of the samples that are most likely to mislead."""
        notes = [
            f"Only the rows of {self._aliases[name]} were sampled. Its other files are whole."
            for name, view in self._new.items()
            if is_table(view) and other_files(view) and not self._samples[name][0].is_whole
        ]
        firsts = [samples[0] for samples in self._samples.values()]
        cut = {s.alias: s for s in firsts if s.is_cut and not s.filter and self._new[s.name].rows}
        if len(cut) > 1:
            one, other, *_ = cut.values()
            table = one.name if one.name.isidentifier() else f'"{one.alias}"'
            name = other.name if other.name.isidentifier() else other.alias
            notes.append(
                f"{one.alias} and {other.alias} were both cut, so a join of them misses matches. "
                f"To keep the matching rows, use the filter '{name}: KEY IN (SELECT KEY FROM "
                f"{table})'."
            )
        return notes

    def _order(self) -> list[str]:
        """Order the datasets so that each comes after those whose samples its filter reads."""
        sources = {name: self._read_by(self._conditions(name)) for name in self._aliases}
        try:
            return list(TopologicalSorter(sources).static_order())
        except CycleError as error:
            raise CupolaError(
                f"The filter of {error.args[1][0]} needs the sample that it makes "
                f"({' -> '.join(error.args[1])}). Let its subqueries read only other inputs."
            ) from None

    def _read_by(self, conditions: list[str]) -> list[str]:
        """Name the arguments that these conditions' subqueries read."""
        if not conditions:
            return []
        from cupola.engine.execution.preview.subqueries import tables_in

        tables = set().union(*map(tables_in, conditions))
        # Of two arguments with one alias, the last stands for it.
        names = {key.lower(): name for name, a in self._aliases.items() for key in (a, name)}
        return [name for key, name in names.items() if key in tables]

    def _conditions(self, name: str) -> list[str]:
        """List a dataset's filters, with that of every input last."""
        keys = [name, self._aliases[name], *[EVERY_INPUT] * (name in self._plainly_filtered)]
        filters = self._sampling.filters
        return [filters[key] for key in dict.fromkeys(keys) if key in filters]

    def _sampled(self, name: str) -> DatasetState:
        conditions = self._conditions(name)
        if name in self._plainly_filtered:
            try:
                return self._filtered(name, conditions)
            except UnknownColumnError as error:
                self._mismatches.append(error)
                conditions.pop()
        return self._filtered(name, conditions)

    def _filtered(self, name: str, conditions: list[str]) -> DatasetState:
        state, alias = self._request.datasets[name], self._aliases[name]
        label = name if name.isidentifier() else alias
        sampler = Sampler(label, all_of(conditions), self._cut, self._folder)

        def sample(view: DatasetView, age: str) -> DatasetView:
            limit = self._limit(name, view, age == "earlier ", bool(conditions))
            kept, is_cut = sampler.of(view, limit)
            number = state.version.number if state.version else None
            unit = age + ("row" if is_table(view) else "file")
            facts = size_of(kept), size_of(view), sampler.condition, is_cut
            self._samples[name].append(InputSample(name, alias, number, unit, *facts))
            return kept

        if name in self._request.outputs:
            previous = sample(state.previous, "earlier ")
            return replace(state, current=previous, previous=previous)
        new = sample(self._new[name], "new " if state.previous.entries else "")
        self._cut |= {name: new, alias: new}
        if not state.previous.entries:
            return replace(state, current=new)
        # A filter may use a column that only the new rows have.
        schema = (state.current if conditions else state.previous).schema
        previous = sample(replace(state.previous, schema=schema), "earlier ")
        current = replace(previous.followed_by(new), first_transaction=new.first_transaction)
        return replace(state, current=current, previous=previous)

    def _limit(
        self, name: str, view: DatasetView, is_earlier: bool, is_filtered: bool
    ) -> int | None:
        """Cut the largest table, and spare the others if they are small, so that joins match."""
        limits = self._sampling.limits
        for key in (name, self._aliases[name]):
            if key in limits:
                return limits[key]
        if not is_table(view):
            sizes = [view.sizes.get(file, 0) for _, file in files_in_order(view)[:SAMPLE_FILES]]
            default = 1 + sum(total < WHOLE_BYTES for total in accumulate(sizes))
            given = limits.get(EVERY_INPUT, SAMPLE_FILES)
            return given and min(given, default, SAMPLE_FILES)
        if EVERY_INPUT in limits:
            return limits[EVERY_INPUT]
        size = sum(view.sizes.get(file, 0) for file in view.files)
        is_small = view.rows <= WHOLE_ROWS and size <= WHOLE_BYTES
        is_largest = not is_earlier and view.rows == self._most_rows
        return WHOLE_ROWS if not is_largest and (is_small or is_filtered) else SAMPLE_ROWS


def _new_part(state: DatasetState) -> DatasetView:
    return state.current.without(state.previous) if state.previous.entries else state.current
