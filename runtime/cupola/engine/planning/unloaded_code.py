"""Finds the stored outputs and the healthy jobs that depend on a module that does not import."""

import sys
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from logging import Logger
from types import ModuleType

from cupola.catalog.catalog import Catalog
from cupola.catalog.records import Head
from cupola.core.user_modules import SourceIndex
from cupola.engine.dependencies.fingerprint import Logic
from cupola.engine.dependencies.import_effects import Module, changed_objects
from cupola.engine.discovery.load_failures import LoadFailure
from cupola.engine.discovery.loader import LoadedCode
from cupola.engine.discovery.syntax_errors import parsable
from cupola.engine.discovery.unloaded import UnloadedTransform, declared_param, imported_variables
from transforms.api import Transform

_IMMUTABLE = (type(None), bool, int, float, str, bytes, tuple, frozenset)


def all_transforms(
    code: LoadedCode, catalog: Catalog, linked: Collection[str] = ()
) -> list[Transform]:
    """List the transforms, with a stand-in for each that a file that does not load has or had.

    The catalog knows the writers of outputs whose names the source does not spell out. If such a
    writer is gone and its output is read, it may have moved to any file that does not load.
    """
    if not code.unloaded:
        return code.transforms
    recorded = list(_recorded_writers(code, catalog, catalog.heads(), linked))
    represented = {each.failure for each in recorded if not each.suspects}
    kept = [each for each in code.unloaded if each.outputs or each.failure not in represented]
    return [*code.transforms, *kept, *recorded]


def _recorded_writers(
    code: LoadedCode, catalog: Catalog, heads: Mapping[str, Head], linked: Collection[str]
) -> Iterator[UnloadedTransform]:
    written = {p.alias for t in (*code.transforms, *code.unloaded) for p in t.outputs.values()}
    orphans = {a: h for a, h in heads.items() if a not in written and a not in linked}
    # A rollback leaves a head with no job, and its version with the one that wrote it.
    job_ids = {a: h.job_id or (h.version and h.version.job_id) for a, h in orphans.items()}
    jobs = catalog.jobs(job_id for job_id in job_ids.values() if job_id)
    files = {each.failure: each.source_file for each in code.unloaded}
    # A factory may be in a module that a broken one imports. The nearer claim comes last.
    index, owners = SourceIndex(), dict[str, LoadFailure]()
    for failure, sources in code.sources.items() if jobs else ():
        owners |= {m.name: failure for m in index.reachable_from(s.name for s in sources)}
    owners |= {s.name: failure for failure, sources in code.sources.items() for s in sources}
    owners |= {failure.module: failure for failure in code.failures}
    by_file = {
        s.relative_path.as_posix(): f for f, sources in code.sources.items() for s in sources
    }
    inputs = (p for t in code.transforms for p in t.inputs.values())
    followed = {p.alias for p in inputs if not p.version}
    # The likeliest are the files whose source names no output.
    suspects = tuple(dict.fromkeys(t.failure for t in sorted(code.unloaded, key=_has_outputs)))
    for alias, job_id in job_ids.items():
        if not job_id:
            continue
        job = jobs[job_id]
        used = (by_file[part] for part in job.fingerprint["parts"] if part in by_file)
        owner = next(used, None) or owners.get(job.transform.partition(":")[0])
        if owner or alias in followed:
            failure = owner or suspects[0]
            output = declared_param(alias, heads[alias].kind, is_output=True)
            writer = UnloadedTransform(job.transform, failure, files[failure], {"output": output})
            writer.suspects = () if owner else suspects
            yield writer


def _has_outputs(transform: Transform) -> bool:
    return bool(transform.outputs)


class SharedState:
    """Finds the jobs that read a value which a broken module changes on import, as a registry.

    The value is then incomplete, or changed by half a module, so no such job may run.
    """

    def __init__(self, code: LoadedCode) -> None:
        self._code = code

    def failures_behind(self, logic: Logic) -> tuple[LoadFailure, ...]:
        """List the modules that would have changed a variable that this logic reads."""
        found = []
        for part in logic.reachable.digests if self._changed else ():
            module, _, name = part.removesuffix("#").rpartition(".")
            variables = getattr(sys.modules.get(module), "__dict__", {})
            for failure, words in self._changed.get(id(variables.get(name, self)), ()):
                # Equal constants can be one object, so those are also matched by name.
                if name in words or not isinstance(variables[name], _IMMUTABLE):
                    found.append(failure)
        return tuple(dict.fromkeys(found))

    @cached_property
    def _changed(self) -> dict[int, list[tuple[LoadFailure, Collection[str]]]]:
        changed: dict[int, list[tuple[LoadFailure, Collection[str]]]] = {}
        for failure, sources in self._code.sources.items():
            for source in (each for each in sources if each.name not in sys.modules):
                module = Module(parsable(source), imported_variables(source))
                for statement in module.syntax.statements:
                    for value in changed_objects(module, statement):
                        if not callable(value) and not isinstance(value, ModuleType | Logger):
                            changed.setdefault(id(value), []).append((failure, statement.words))
        return changed
