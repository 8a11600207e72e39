"""Plans a build's jobs and their order, and finds early what keeps each from starting."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from cupola.catalog.records import Head
from cupola.core.errors import CupolaError, NotFoundError, did_you_mean
from cupola.core.redaction import remember_secrets
from cupola.engine.dependencies.fingerprint import Fingerprinter, Logic
from cupola.engine.dependencies.reachable import Reachable
from cupola.engine.dependencies.reads import Surroundings
from cupola.engine.discovery.environment import as_in_a_job, job_environment
from cupola.engine.discovery.load_failures import describe_load_failures
from cupola.engine.discovery.loader import LoadedCode
from cupola.engine.discovery.repository import Repository
from cupola.engine.discovery.unloaded import UnloadedTransform
from cupola.engine.planning.input_checker import InputChecker
from cupola.engine.planning.obstacles import Obstacles
from cupola.engine.planning.rid_names import rid_labels
from cupola.engine.planning.selection import Edges, reachable, selected_by
from cupola.engine.planning.unloaded_code import SharedState, all_transforms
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
    obstacles: Obstacles = field(default_factory=Obstacles)
    """A job that has any must not be run."""
    unloaded_files: Collection[str] = ()
    """These modules of the repository do not import. A fingerprint names them so."""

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
        """Return the aliases of the outputs, or its own name if it is not known to have any."""
        return aliases_of(self.transform.outputs) or [self.name]


def aliases_of(params: Mapping[str, Param]) -> list[str]:
    """Return the aliases of these inputs or outputs, in order."""
    return [str(param.alias) for param in params.values()]


def load_repository(
    repository: Repository, workspace: Workspace, linked: Collection[str] = ()
) -> tuple[LoadedCode, list[Transform]]:
    """Import a repository and name its RIDs. Return it, and its transforms with the stand-ins."""
    remember_secrets(os.environ)
    code = repository.load()
    transforms = all_transforms(code, workspace.catalog, linked)
    workspace.names.name_rids(rid_labels(transforms))
    return code, transforms


def plan_repository(
    repository: Repository,
    targets: Sequence[str],
    workspace: Workspace,
    placement: Placement,
    parameters: Mapping[str, object],
    linked: Collection[str] = (),
) -> tuple[list[Job], list[Transform]]:
    """Import a repository and plan its targets. Return the jobs, and all of its transforms.

    A job that cannot start is among them, with its `obstacles`. The `linked` aliases are read from
    outside tables, and need have no version yet.
    """
    for secrets in (os.environ, parameters):
        remember_secrets(secrets)
    with as_in_a_job(workspace.path):
        code, transforms = load_repository(repository, workspace, linked)
        with chdir(repository.root), redirect_stdout(sys.stderr):  # It may import more.
            surroundings = Surroundings(repository.root, job_environment(workspace.path))
            fingerprinter = Fingerprinter(surroundings)
            planner = _Planner(code, workspace, placement, fingerprinter, parameters, linked)
            return planner.jobs(transforms, targets), transforms


def plan(
    transforms: Sequence[Transform],
    targets: Sequence[str],
    workspace: Workspace,
    placement: Placement,
    fingerprinter: Fingerprinter,
    parameters: Mapping[str, object],
) -> list[Job]:
    """Return the jobs for the targets and all upstream of them, or raise if one cannot start."""
    planner = _Planner(LoadedCode([]), workspace, placement, fingerprinter, parameters)
    jobs = planner.jobs(transforms, targets)
    if obstacles := Obstacles.of_all(job.obstacles for job in jobs):
        raise obstacles.as_error()
    return jobs


def is_replaced_by_imports(transform: Transform, heads: Mapping[str, Head]) -> bool:
    """Tell whether a transform needs Foundry, and has had all of its outputs imported."""
    outputs = map(heads.get, aliases_of(transform.outputs))
    return bool(transform.unavailable) and all(head and not head.job_id for head in outputs)


@dataclass(frozen=True)
class _Planner:
    code: LoadedCode
    workspace: Workspace
    placement: Placement
    fingerprinter: Fingerprinter
    parameters: Mapping[str, object]
    linked: Collection[str] = ()

    def jobs(self, transforms: Sequence[Transform], targets: Sequence[str]) -> list[Job]:
        """Return the jobs for the targets and for all that is upstream of them, upstream first."""
        heads = self.workspace.catalog.heads()
        transforms = [t for t in transforms if not is_replaced_by_imports(t, heads)]
        writers = {alias: t for t in transforms for alias in aliases_of(t.outputs)}
        upstream = {
            t: [writers[a] for a in aliases_of(t.inputs) if a in writers] for t in transforms
        }
        ordered = _in_order(upstream, self.workspace.names.name_of)
        wanted = self._targeted(targets, upstream) or _built_by_default(ordered, upstream)
        needed = reachable(wanted, upstream)
        if not targets:  # Whether these are built on request is unknown.
            needed |= {t for t in transforms if isinstance(t, UnloadedTransform)}
        selected = [transform for transform in ordered if transform in needed]
        self._check_parameter_names(selected)

        inputs = InputChecker(self.workspace, heads, writers, self.linked, not self.code.failures)
        found = inputs.obstacles([t for t in selected if not t.unavailable])
        jobs = {t: self._job(t, t in wanted, found.get(t, Obstacles())) for t in selected}
        sources = {
            job: [jobs[t] for t in upstream[job.transform] if t in jobs] for job in jobs.values()
        }
        return list(_grouped_by_jvm(sources))

    def _targeted(self, targets: Sequence[str], upstream: Edges) -> set[Transform]:
        try:
            return selected_by(targets, upstream, self.workspace.names.path_of)
        except NotFoundError as error:
            if not (causes := describe_load_failures(self.code.failures)):
                raise
            raise CupolaError(f"{error} It may be in a file below.\n{causes}") from None

    def _check_parameter_names(self, selected: Sequence[Transform]) -> None:
        declared = {name for transform in selected for name in transform.parameters}
        broken = {t.failure for t in selected if isinstance(t, UnloadedTransform)}
        unread = [source.source for each in broken for source in self.code.sources[each]]
        problems = [
            f"No transform in this build has a parameter {name!r}.{did_you_mean(name, declared)}"
            for name in sorted(self.parameters.keys() - declared)
            if not any(re.search(rf"\b{re.escape(name)}\s*=".encode(), text) for text in unread)
        ]
        if problems:
            raise CupolaError("\n".join(problems))
        for secrets in (self.fingerprinter.surroundings.environment, self.parameters):
            remember_secrets(secrets)

    def _job(self, transform: Transform, is_target: bool, obstacles: Obstacles) -> Job:
        values = self._values(transform)
        settings, logic = (
            SparkSettings({}, {}, ()),
            Logic(self.fingerprinter, transform, Reachable(), {}, {}),
        )
        if isinstance(transform, UnloadedTransform):
            obstacles = self._with_load_failures(transform, obstacles)
            return Job(transform, settings, logic, is_target, values, obstacles)
        problems = [] if transform.unavailable else list(_own_problems(transform))
        try:
            resolution = self._profiles.resolve(transform.profiles)
            remember_secrets(resolution.settings | values)
            logic = self.fingerprinter.of(transform, resolution.settings, values)
            settings = self.placement(resolution)
        except CupolaError as error:
            problems.append(f"{transform.name}: {error}")
        failures = self._shared_state.failures_behind(logic)
        obstacles = Obstacles(failures, obstacles.missing_inputs, (*problems, *obstacles.problems))
        return Job(transform, settings, logic, is_target, values, obstacles, self._unloaded_files)

    def _with_load_failures(self, transform: UnloadedTransform, obstacles: Obstacles) -> Obstacles:
        if not transform.suspects:
            return replace(obstacles, load_failures=(transform.failure,))
        name = self.workspace.names.name_of(aliases_of(transform.outputs)[0])
        problem = (
            f"{name} may be out of date: {transform.name} built it, and may have moved to a file "
            "that does not load. Mend or exclude each such file."
        )
        return Obstacles(transform.suspects, problems=(problem,))

    def _values(self, transform: Transform) -> dict[str, Any]:
        """Return its parameters' values. An unfit one is the command's mistake, and stops it."""
        given = self.parameters
        try:
            return {
                name: param.value_of(name, given[name]) if name in given else param.default
                for name, param in transform.parameters.items()
            }
        except CupolaError as error:
            raise CupolaError(f"{transform.name}: {error}") from None

    @cached_property
    def _profiles(self) -> ProfileRegistry:
        return ProfileRegistry(self.fingerprinter.surroundings.root)

    @cached_property
    def _shared_state(self) -> SharedState:
        return SharedState(self.code)

    @cached_property
    def _unloaded_files(self) -> frozenset[str]:
        sources = (source for each in self.code.sources.values() for source in each)
        return frozenset(s.relative_path.as_posix() for s in sources if s.name not in sys.modules)


def _in_order(upstream: Edges, name_of: Callable[[str], str]) -> list[Transform]:
    try:
        return list(TopologicalSorter(upstream).static_order())
    except CycleError as error:
        cycle = " -> ".join(name_of(aliases_of(each.outputs)[0]) for each in error.args[1])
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
