"""Finds every dataset and model, what it is made from, and the state that it is in."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Literal, NamedTuple

from cupola.catalog.formatting import counted, size_of
from cupola.catalog.records import BRANCH, Kind, Version
from cupola.catalog.shrinkwrap import Shrinkwrap
from cupola.core.errors import CupolaError
from cupola.core.redaction import remember_secrets
from cupola.engine.discovery.load_failures import LoadFailure
from cupola.engine.discovery.repository import Repository
from cupola.engine.execution.linked_tables import links_of
from cupola.engine.execution.results import JobResult
from cupola.engine.execution.status import dry_run, jobs_named
from cupola.engine.planning.obstacles import Obstacles
from cupola.engine.planning.plan import Job, aliases_of
from cupola.links.settings import Link
from cupola.report.catalog_summary import CatalogSummary
from cupola.report.checks import CheckStatus, Verdict, read_checks
from cupola.report.failures import Failure

State = Literal[
    "fresh", "stale", "failed", "never built", "imported", "linked", "missing", "unknown"
]
_BAD_VERDICTS: tuple[Verdict, ...] = ("failed", "warned")


class Read(NamedTuple):
    """Describes one input of a transform."""

    alias: str
    pin: int | str | None = None
    """A model's version number, or "champion"."""
    branch: str | None = None
    last_read: int | None = None
    """A model's version number, where the transform is known only by its recorded job."""


@dataclass(frozen=True)
class Node:
    """Describes a dataset or model in the lineage graph."""

    alias: str
    state: State
    reason: str
    version: Version | None
    transform: str | None = None
    reads: tuple[Read, ...] = ()
    obstacle: str | None = None
    """Says why its next build cannot start."""
    declared_as: Kind | None = None
    failure: Failure | None = None
    """Its transform's last run, if that failed. The output can be fresh nonetheless."""
    champion: Version | None = None
    checks: Sequence[CheckStatus] = ()

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """Return the aliases that it is made from, each once."""
        return tuple(dict.fromkeys(read.alias for read in self.reads))

    @property
    def kind(self) -> str | None:
        """Return "dataset" or "model", or None if it has no version."""
        return self.version.kind if self.version else None

    @property
    def is_model(self) -> bool:
        """Tell whether it is a model, which unlike `kind` is known before it has a version."""
        return (self.kind or self.declared_as) == "model"

    @property
    def error(self) -> str | None:
        """Return the error of its failed build, or else why its next build cannot start."""
        return self.failure.error if self.failure and self.state == "failed" else self.obstacle

    @property
    def summary(self) -> str:
        """Describe its version and contents in a few words."""
        if not self.version:
            return "no version written" if self.state == "fresh" else self.state
        contents = "model" if self.kind == "model" else size_of(self.version)
        if self.champion and self.champion != self.version:
            contents = f"champion is v{self.champion.number}"
        return f"v{self.version.number} · {contents}"

    @property
    def warnings(self) -> list[str]:
        """List the problems that the state does not show."""
        verdicts = Counter(check.verdict for check in self.checks)
        found = [f"{counted(verdicts[v], 'check')} {v}" for v in _BAD_VERDICTS if verdicts[v]]
        if self.failure and self.state != "failed":
            found.append("a later run failed")
        return found


@dataclass(frozen=True)
class Lineage:
    """Holds the graph of a workspace's datasets and models."""

    nodes: dict[str, Node]
    """Holds the nodes by alias, upstream first."""
    problem: str | None = None
    """Says why the states are unknown, if they are."""
    branch: str = BRANCH
    names: Shrinkwrap = field(default_factory=Shrinkwrap)
    load_failures: Sequence[LoadFailure] = ()

    @cached_property
    def edges(self) -> list[tuple[str, str]]:
        """Return each pair of an input and what is made from it."""
        return [(source, node.alias) for node in self.nodes.values() for source in node.inputs]

    @cached_property
    def readers(self) -> dict[str, list[str]]:
        """Map each alias to the aliases that are made from it."""
        readers: dict[str, list[str]] = {alias: [] for alias in self.nodes}
        for source, reader in self.edges:
            readers[source].append(reader)
        return readers

    @cached_property
    def ids(self) -> dict[str, str]:
        """Map each alias to an identifier that is safe in every format."""
        return {alias: f"n{place}" for place, alias in enumerate(self.nodes)}


def read_lineage(repository: Path, summary: CatalogSummary, targets: Sequence[str] = ()) -> Lineage:
    """Read the lineage from the repository, or failing that from the catalog.

    With `targets`, it holds only their outputs and direct inputs.
    """
    jobs, links, problem = {}, {}, None
    try:
        links = links_of(Repository(repository), summary.workspace)
        jobs = dry_run(repository, summary.workspace)
    except CupolaError as error:
        if targets or not (summary.heads or summary.builds):
            raise
        problem = str(error)
    nodes = {
        a: _declared(a, job, result, summary)
        for job, result in jobs.items()
        for a in aliases_of(job.transform.outputs)
    }
    why = "its transform was not loaded" if problem else "no transform here builds it"
    others = list(map(Read, [*summary.heads, *(summary.failures if problem else ())]))
    others += [read for node in nodes.values() for read in node.reads]
    for read in others:
        if read.alias not in nodes:
            nodes[read.alias] = _linked(read, summary, links) or _recorded(read, summary, why)
            others += nodes[read.alias].reads
    for job in jobs:
        remember_secrets(job.parameters)
        for param in [*job.transform.inputs.values(), *job.transform.outputs.values()]:
            nodes[str(param.alias)] = replace(nodes[str(param.alias)], declared_as=param.kind)
    nodes = {a: _with_failure(n, summary.failures.get(a), bool(problem)) for a, n in nodes.items()}
    standing = {
        node.failure: {read.alias: read.branch for read in node.reads}
        for node in nodes.values()
        if node.failure
        and (node.state == "failed" or _has_same_inputs(node, node.failure, summary))
    }
    checks = read_checks(summary, standing)
    nodes = {
        alias: replace(node, champion=summary.champion(alias), checks=checks.get(alias, ()))
        for alias, node in nodes.items()
    }
    if targets:
        chosen = jobs_named(repository, summary.workspace, targets)
        outputs = {a: nodes[a] for job in chosen for a in aliases_of(job.transform.outputs)}
        sources = {a: replace(nodes[a], reads=()) for node in outputs.values() for a in node.inputs}
        nodes = sources | outputs
    order = _upstream_first({alias: node.inputs for alias, node in nodes.items()})
    names, unloaded = summary.workspace.names, Obstacles.of_all(job.obstacles for job in jobs)
    nodes = {a: replace(nodes[a], reason=names.readable(nodes[a].reason)) for a in order}
    return Lineage(nodes, problem, summary.branch, names, unloaded.load_failures)


def _declared(alias: str, job: Job, result: JobResult, summary: CatalogSummary) -> Node:
    version = summary.current(alias)
    state: State = "fresh" if result.status == "fresh" else "stale" if version else "never built"
    reads = tuple(Read(str(p.alias), p.version, p.branch) for p in job.transform.inputs.values())
    if job.obstacles.load_failures:  # Its source may not tell what it reads.
        state, reads = "failed", reads or _recorded(Read(alias), summary, "").reads
    return Node(alias, state, result.reason, version, result.transform, reads, result.error)


def _linked(read: Read, summary: CatalogSummary, links: Mapping[str, Link]) -> Node | None:
    link, version = links.get(read.alias), summary.current(read.alias)
    has_own_rows = version and version.branch != BRANCH and not version.metadata.link
    if not link or link.publish or has_own_rows:
        return None
    return Node(read.alias, "linked", f"it is linked to {link.uri}", version)


def _recorded(read: Read, summary: CatalogSummary, why_unknown: str) -> Node:
    alias, version = read.alias, summary.current(read.alias)
    if job := summary.job_of(version) if version else summary.last_job(alias):
        pins = job.metadata.pins
        reads = tuple(
            Read(v.alias, pins.get(v.alias), last_read=v.number if v.kind == "model" else None)
            for v in job.inputs
        )
        return Node(alias, "unknown", why_unknown, version, job.transform, reads)
    if version:
        link = version.metadata.link
        why = f"it was linked to {link['uri']}" if link else "it was written outside a build"
        return Node(alias, "imported", why, version)
    if read.branch and (version := summary.catalog.on_branch(read.branch).current(alias)):
        state: State = "unknown" if version.job_id else "imported"
        return Node(alias, state, f"it is read from the branch {read.branch}", version)
    return Node(alias, "missing", "nothing builds it, and it was not imported", None)


def _with_failure(node: Node, failure: Failure | None, is_blind: bool) -> Node:
    """Attach a failure to its node.

    The state becomes "failed" while the transform is still there and still has work to do.
    """
    if is_blind:
        is_its_own = is_due = node.state not in ("imported", "linked")
    else:
        is_its_own = bool(failure and failure.transform == node.transform)
        is_due = node.state in ("stale", "never built")
    if not failure or not is_its_own:
        return node
    node = replace(node, failure=failure, transform=failure.transform)
    return replace(node, state="failed", reason="its last build failed") if is_due else node


def _has_same_inputs(node: Node, failure: Failure, summary: CatalogSummary) -> bool:
    """Tell whether no input has had a new version since the failure.

    A forced run can fail on new rows from outside. A rollback of an input undoes a failure.
    """
    return not any(map(failure.precedes, filter(None, map(summary.current, node.inputs))))


def _upstream_first(inputs: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Yield the aliases upstream first and depth first, which keeps related ones together."""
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
