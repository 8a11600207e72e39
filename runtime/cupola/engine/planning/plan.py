"""Plans a build's jobs and their order, and refuses all that can be refused early."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from cupola.catalog.catalog import Catalog
from cupola.catalog.records import CHAMPION, Head, Kind
from cupola.core.errors import CupolaError, did_you_mean
from cupola.core.redaction import remember_secrets
from cupola.engine.dependencies.fingerprint import Fingerprinter, Logic
from cupola.engine.dependencies.reads import Surroundings
from cupola.engine.discovery.environment import as_in_a_job, job_environment
from cupola.engine.discovery.repository import Repository
from cupola.engine.planning.selection import reachable, selected_by
from cupola.workspace import Workspace
from cupola_profiles import ProfileRegistry, Resolution, SparkSettings
from transforms.api import Param, Transform

Placement = Callable[[Resolution], SparkSettings]


@dataclass(frozen=True, eq=False)
class Job:
    """Pairs a transform with the settings, parameters and logic that a build runs it with."""

    transform: Transform
    settings: SparkSettings
    logic: Logic
    is_target: bool
    parameters: dict[str, Any]

    @property
    def name(self) -> str:
        """Return the transform's name."""
        return self.transform.name

    @property
    def jvm(self) -> dict[str, str] | None:
        """Return the settings that its JVM must start with, or None if it needs no Spark."""
        return None if self.transform.is_lightweight else self.settings.jvm

    @property
    def inputs(self) -> list[str]:
        """Return the aliases of the inputs."""
        return aliases_of(self.transform.inputs)

    @property
    def essential_inputs(self) -> list[str]:
        """Return the inputs whose failure stops this job. A pinned model is there regardless."""
        inputs = self.transform.inputs.values()
        return [str(p.alias) for p in inputs if p.failure_strategy != "continue" and not p.version]

    @property
    def outputs(self) -> list[str]:
        """Return the aliases of the outputs."""
        return aliases_of(self.transform.outputs)


def aliases_of(params: Mapping[str, Param]) -> list[str]:
    """Return the aliases of these inputs or outputs, in order."""
    return [str(param.alias) for param in params.values()]


def plan_repository(
    repository: Repository,
    targets: Sequence[str],
    workspace: Workspace,
    placement: Placement,
    parameters: Mapping[str, object],
    needs_inputs: bool = True,
    linked: Collection[str] = (),
) -> tuple[list[Job], list[Transform]]:
    """Import a repository and plan its targets. Return the jobs, and all of its transforms."""
    for secrets in (os.environ, parameters):
        remember_secrets(secrets)
    with as_in_a_job(workspace.path):
        transforms = repository.transforms()
        with chdir(repository.root), redirect_stdout(sys.stderr):  # It may import more.
            surroundings = Surroundings(repository.root, job_environment(workspace.path))
            fingerprinter = Fingerprinter(surroundings)
            jobs = plan(
                transforms,
                targets,
                workspace,
                placement,
                fingerprinter,
                parameters,
                needs_inputs,
                linked,
            )
    return jobs, transforms


def plan(
    transforms: Sequence[Transform],
    targets: Sequence[str],
    workspace: Workspace,
    placement: Placement,
    fingerprinter: Fingerprinter,
    parameters: Mapping[str, object],
    needs_inputs: bool = True,
    linked: Collection[str] = (),
) -> list[Job]:
    """Return the jobs for the targets and for all that is upstream of them, upstream first.

    The `linked` aliases are read from outside tables, and need have no version yet.
    """
    heads = workspace.catalog.heads()
    # What needs Foundry is left out once its outputs have been imported.
    transforms = [
        t for t in transforms if not (t.unavailable and set(aliases_of(t.outputs)) <= heads.keys())
    ]
    writers = {alias: t for t in transforms for alias in aliases_of(t.outputs)}
    upstream = {t: [writers[a] for a in aliases_of(t.inputs) if a in writers] for t in transforms}
    ordered = _in_order(upstream)
    if targets:
        wanted = selected_by(targets, upstream, workspace.names.path_of)
    else:
        wanted = _built_by_default(ordered, upstream)
    needed = reachable(wanted, upstream)
    selected = [transform for transform in ordered if transform in needed]

    runnable = [transform for transform in selected if not transform.unavailable]
    problems = [problem for transform in runnable for problem in _own_problems(transform)]
    if needs_inputs:
        problems += _input_problems(runnable, writers, heads, workspace.catalog, linked)
        problems += [
            f"{writers[alias].name} writes {alias}, which is linked as an input. Link it with "
            "--publish, or unlink it."
            for alias in linked
            if alias in writers
        ]
    declared = {name for transform in selected for name in transform.parameters}
    problems += [
        f"No transform in this build has a parameter {name!r}.{did_you_mean(name, declared)}"
        for name in parameters.keys() - declared
    ]
    profiles = ProfileRegistry(fingerprinter.surroundings.root)
    for secrets in (fingerprinter.surroundings.environment, parameters):
        remember_secrets(secrets)
    jobs = {}
    for transform in selected:
        try:
            resolution = profiles.resolve(transform.profiles)
            values = {
                name: param.value_of(name, parameters[name])
                if name in parameters
                else param.default
                for name, param in transform.parameters.items()
            }
            remember_secrets(resolution.settings | values)
            logic = fingerprinter.of(transform, resolution.settings, values)
            jobs[transform] = Job(
                transform, placement(resolution), logic, transform in wanted, values
            )
        except CupolaError as error:
            problems.append(f"{transform.name}: {error}")
    if problems:
        raise CupolaError("\n".join(problems))
    return list(
        _grouped_by_jvm({job: [jobs[t] for t in upstream[job.transform]] for job in jobs.values()})
    )


def _in_order(upstream: Mapping[Transform, Iterable[Transform]]) -> list[Transform]:
    try:
        return list(TopologicalSorter(upstream).static_order())
    except CycleError as error:
        cycle = " -> ".join(aliases_of(transform.outputs)[0] for transform in error.args[1])
        raise CupolaError(
            f"The transforms form a cycle: {cycle}. Remove one of these inputs."
        ) from None


def _built_by_default(
    ordered: Sequence[Transform], upstream: Mapping[Transform, Sequence[Transform]]
) -> set[Transform]:
    built: set[Transform] = set()
    for transform in ordered:
        if not transform.on_request and built.issuperset(upstream[transform]):
            built.add(transform)
    return built


def _own_problems(transform: Transform) -> Iterator[str]:
    yield from transform.problems()
    if not transform.outputs:
        yield f"{transform.name} has no output. Declare an Output or a ModelOutput."


def _input_problems(
    selected: Sequence[Transform],
    writers: Mapping[str, Transform],
    heads: Mapping[str, Head],
    catalog: Catalog,
    linked: Collection[str],
) -> Iterator[str]:
    kinds: dict[str, Kind] = {
        str(param.alias): param.kind for t in writers.values() for param in t.outputs.values()
    }
    kinds |= dict.fromkeys(linked, "dataset")
    kinds |= {alias: head.kind for alias, head in heads.items()}
    for transform in selected:
        for param in [*transform.inputs.values(), *transform.outputs.values()]:
            alias = str(param.alias)
            if isinstance(param.version, str) and param.version != CHAMPION:
                yield (
                    f"{transform.name} pins {alias} to {param.version!r}, which is Foundry's name "
                    "for a version. Use a number from `cupola log`, or 'champion'."
                )
            elif param.branch and param.branch != catalog.branches[0]:
                if alias not in writers and not catalog.on_branch(param.branch).current(alias):
                    yield f"{transform.name} reads {alias}, which {param.branch} lacks."
            elif alias not in kinds:
                remedy = f'Import it: cupola import FILE "{alias}"'
                yield (
                    f"{transform.name} reads {alias}, which is not in the workspace, and no "
                    f"transform builds it.{did_you_mean(alias, kinds)} "
                    + (remedy if param.kind == "dataset" else "Publish it first.")
                )
            elif kinds[alias] != param.kind:
                yield f"{transform.name} has {param!r}, but that path is a {kinds[alias]}."


def _grouped_by_jvm(upstream: Mapping[Job, Iterable[Job]]) -> Iterator[Job]:
    """Yield jobs upstream first, changing JVM only when no ready job can use the current one."""
    sorter = TopologicalSorter(upstream)
    sorter.prepare()
    ready: dict[frozenset[tuple[str, str]], list[Job]] = {}
    jvm: frozenset[tuple[str, str]] = frozenset()
    while sorter.is_active():
        for job in sorter.get_ready():
            ready.setdefault(frozenset(job.settings.jvm.items()), []).append(job)
        jvm = jvm if jvm in ready else next(iter(ready))
        jobs = ready.pop(jvm)
        yield from jobs
        sorter.done(*jobs)
