"""Every dataset and model, what it is made from, and the state that it is in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Literal

from cupola.catalog.entries import Kind, Version
from cupola.catalog.wording import size_of
from cupola.core.errors import CupolaError
from cupola.engine.results import JobResult
from cupola.engine.survey import jobs_named, survey
from cupola.report.stock import Stock

State = Literal["fresh", "stale", "failed", "never built", "imported", "missing", "unknown"]


@dataclass(frozen=True)
class Node:
    alias: str
    state: State
    reason: str
    version: Version | None
    transform: str | None = None
    inputs: tuple[str, ...] = ()
    error: str | None = None
    """Why its last build failed, or why its next cannot start."""
    declared_as: Kind | None = None

    @property
    def kind(self) -> str | None:
        return self.version.kind if self.version else None

    @property
    def is_model(self) -> bool:
        """Known before it has a version, as `kind` is not."""
        return (self.kind or self.declared_as) == "model"

    @property
    def summary(self) -> str:
        if not self.version:
            return self.state
        contents = "model" if self.kind == "model" else size_of(self.version)
        return f"v{self.version.number} · {contents}"


@dataclass(frozen=True)
class Lineage:
    nodes: dict[str, Node]
    """By alias, upstream first."""
    problem: str | None = None
    """Why the states are unknown, if they are."""

    @cached_property
    def edges(self) -> list[tuple[str, str]]:
        return [(source, node.alias) for node in self.nodes.values() for source in node.inputs]

    @cached_property
    def readers(self) -> dict[str, list[str]]:
        readers: dict[str, list[str]] = {alias: [] for alias in self.nodes}
        for source, reader in self.edges:
            readers[source].append(reader)
        return readers

    @cached_property
    def ids(self) -> dict[str, str]:
        """Names that are safe in every format, as an alias is not."""
        return {alias: f"n{place}" for place, alias in enumerate(self.nodes)}


def read_lineage(repository: Path, stock: Stock, targets: Sequence[str] = ()) -> Lineage:
    """From the repository, or failing that the catalog. Targets come with their direct inputs."""
    jobs, problem = {}, None
    try:
        jobs = survey(repository, stock.workspace)
    except CupolaError as error:
        if targets or not (stock.heads or stock.builds):
            raise
        problem = str(error)
    attempts = {
        alias: job
        for build in reversed(stock.builds)
        for job in build.jobs
        if job["status"] in ("built", "failed")
        for alias in job["outputs"]
    }
    nodes = {alias: _declared(alias, job, stock) for job in jobs.values() for alias in job.outputs}
    why = "its transform was not loaded" if problem else "no transform here builds it"
    others = [*stock.heads, *(attempts if problem else ()), *(a for j in jobs for a in j.inputs)]
    for alias in others:
        if alias not in nodes:
            nodes[alias] = _recorded(alias, stock, why)
            others += nodes[alias].inputs
    for job in jobs:
        for param in [*job.transform.inputs.values(), *job.transform.outputs.values()]:
            nodes[str(param.alias)] = replace(nodes[str(param.alias)], declared_as=param.kind)
    if targets:
        chosen = jobs_named(repository, stock.workspace, targets)
        read = {a: replace(nodes[a], inputs=()) for job in chosen for a in job.inputs}
        nodes = read | {alias: nodes[alias] for job in chosen for alias in job.outputs}
    order = _upstream_first({alias: node.inputs for alias, node in nodes.items()})
    return Lineage({a: _after(nodes[a], attempts.get(a), bool(problem)) for a in order}, problem)


def _declared(alias: str, job: JobResult, stock: Stock) -> Node:
    version = stock.current(alias)
    state: State = "fresh" if job.status == "fresh" else "stale" if version else "never built"
    return Node(alias, state, job.reason, version, job.transform, _once(job.inputs), job.error)


def _recorded(alias: str, stock: Stock, why_unknown: str) -> Node:
    version = stock.current(alias)
    if job := stock.last_job(alias):
        inputs = _once(source.alias for source in job.inputs)
        return Node(alias, "unknown", why_unknown, version, job.transform, inputs)
    if version:
        return Node(alias, "imported", "it was written outside a build", version)
    return Node(alias, "missing", "nothing builds it, and it was not imported", None)


def _after(node: Node, attempt: Mapping[str, Any] | None, is_blind: bool) -> Node:
    """A failure stands while its transform is still there and still has work to do."""
    is_due = node.state in ("stale", "never built") or (is_blind and node.state != "imported")
    if not (is_due and attempt and attempt["status"] == "failed"):
        return node
    return replace(
        node,
        state="failed",
        reason="its last build failed",
        transform=node.transform or attempt["transform"],
        error=attempt["error"],
    )


def _once(aliases: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(aliases))


def _upstream_first(inputs: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Depth first, which keeps each part of a pipeline together."""
    upstream = {alias: list(sources) for alias, sources in inputs.items()}
    while True:
        sorter = TopologicalSorter(upstream)
        try:
            sorter.prepare()
            break
        except CycleError as error:  # Jobs recorded at different times can form one.
            source, reader = error.args[1][:2]
            upstream[reader].remove(source)
    ready: list[str] = []
    while sorter.is_active():
        ready += sorted(sorter.get_ready(), reverse=True)
        yield ready[-1]
        sorter.done(ready.pop())
