"""Knowing that a build has nothing to do, without importing the user's code.

A build that leaves everything fresh notes the state of the repository's files and of the
catalog's heads. While neither changes, the same command has the same answer.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from cupola.catalog.workspace import Workspace
from cupola.core.durable import write_durably
from cupola.core.sources import SourceIndex
from cupola.engine.build import Build
from cupola.engine.plan import Job
from cupola.engine.purity import imports_are_pure
from cupola.engine.repository import Repository
from cupola.engine.results import JobResult
from cupola.engine.tree import files_under

_FORMAT = 1


class Standstill:
    def __init__(self, repository: Repository, workspace: Workspace, command: object) -> None:
        """Make it before the user's code is imported, so that an edit meanwhile is noticed."""
        self._workspace = workspace
        context = [_FORMAT, str(repository.root), sys.path, workspace.catalog.branches, command]
        self._file = workspace.path / "cache" / f"{_digest(context)}.json"
        roots = [root.resolve() for root in repository.source_roots]
        roots = [root for root in roots if not root.is_relative_to(repository.root.resolve())]
        files = [file for root in (repository.root, *roots) for file in files_under(root)]
        self._tree = _digest([_stamp(file) for file in files])
        self._heads = _digest(workspace.catalog.pointers())
        self._loaded_before = set(sys.modules)

    def recall(self) -> list[JobResult] | None:
        try:
            noted = json.loads(self._file.read_bytes())
            sources = _digest_of_sources({Path(f): Path(f).read_bytes() for f in noted["modules"]})
        except (OSError, ValueError):
            return None
        if [self._tree, self._heads, sources] != noted["state"]:
            return None
        heads = self._workspace.catalog.heads()
        return [
            JobResult(
                **job,
                status="fresh",
                reason="up to date",
                versions={a: v for a in job["outputs"] if (v := heads[a].version)},
            )
            for job in noted["jobs"]
        ]

    def watch(self, jobs: Sequence[Job]) -> None:
        """Straight after planning: read the sources that the plan came from."""
        index = SourceIndex()
        homes = {job.transform.function.__module__ for job in jobs}
        self._modules = index.reachable_from(homes | (sys.modules.keys() - self._loaded_before))
        self._sources = _digest_of_sources({module.path: module.source for module in self._modules})
        self._is_all_own = all(map(index.find, homes))

    def note(self, jobs: Sequence[Job], results: Sequence[JobResult]) -> None:
        if any(result.status not in ("built", "fresh") for result in results):
            return
        if not self._is_all_own or not imports_are_pure(self._modules):
            return
        if any(result.status == "built" for result in results):
            self._heads = _digest(self._workspace.catalog.pointers())
            results = list(Build(self._workspace, None).run(jobs))
        if any(result.status != "fresh" for result in results):
            return
        facts = ("transform", "inputs", "outputs", "metrics", "notes")
        noted = {
            "state": [self._tree, self._heads, self._sources],
            "modules": [str(module.path) for module in self._modules],
            "jobs": [{fact: getattr(result, fact) for fact in facts} for result in results],
        }
        with suppress(OSError):
            write_durably(self._file, json.dumps(noted))


def _stamp(file: Path) -> tuple[object, ...]:
    try:
        facts = file.stat()
    except OSError:
        return (str(file),)
    return str(file), facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns


def _digest_of_sources(sources: Mapping[Path, bytes]) -> str:
    """By content too, since a file system's clock may be too coarse to show a quick edit.

    A package may be a link that the walk did not enter, so what each holds is listed as well.
    """
    packages = sorted(file.parent for file in sources if file.name == "__init__.py")
    members = [str(file) for package in packages for file in files_under(package)]
    return _digest([members, [sha256(source).hexdigest() for source in sources.values()]])


def _digest(value: object) -> str:
    return sha256(json.dumps(value).encode()).hexdigest()[:32]
