"""Computes a job's fingerprint: digests of the code and values that it reaches, and what it read.

`parts` follow from the imported code, so a plan can compute them. `reads` were recorded while the
job ran, and a plan digests the same things again.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cupola.core.digests import text_digest
from cupola.core.errors import check_format
from cupola.core.user_modules import imported_sources
from cupola.engine.dependencies.fingerprint_v1 import FingerprinterV1, definition_digest
from cupola.engine.dependencies.reachable import DEFINITION, CodeGraph, Reachable
from cupola.engine.dependencies.reads import Read, Surroundings
from cupola.engine.discovery.source_files import files_under
from cupola.engine.messages import PlannedLogic
from cupola.engine.sql.transform import SqlTransform
from transforms.api import Transform

# To change how anything is digested, raise this and keep the old way for comparing old records.
VERSION = 2

Fingerprint = dict[str, Any]
"""The stored form, with `version`, `parts` and `reads`. A part that is None is not compared."""

_PROFILES = "its profiles"
_READS_FILES = re.compile(r"open|(read|scan|load)(_\w+)?|r?glob|iterdir|listdir|walk")
_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*")


class Fingerprinter:
    """Digests the logic of transforms, reading each module and file once for all of them."""

    def __init__(self, surroundings: Surroundings, setup: Sequence[str] | None = None) -> None:
        """Prepare to fingerprint a repository's transforms.

        `setup` names the modules whose import counts for every job, if they are known.
        """
        self.surroundings = surroundings
        self.graph = CodeGraph(surroundings.root)
        self.setup = self.graph.setup_modules() if setup is None else setup
        self._files: dict[tuple[object, ...], str] = {}

    def of(
        self, transform: Transform, settings: Mapping[str, str], parameters: Mapping[str, Any]
    ) -> "Logic":
        """Return a transform's logic under these Spark settings and parameters."""
        if isinstance(transform, SqlTransform):  # It runs none of the repository's Python.
            reachable = Reachable(digests={transform.name: transform.statement.digest})
        else:
            reachable = self.graph.reachable(transform, self.setup)
        reachable.strings |= {value for value in parameters.values() if isinstance(value, str)}
        return Logic(self, transform, reachable, dict(settings), dict(parameters))

    def digest(self, read: Read) -> str:
        """Digest the present state of something that a job read."""
        path = self.surroundings.root / read.name
        if read.kind not in ("file", "module") or not path.is_file():
            return self.surroundings.digest(read)
        stat = path.stat()  # An earlier job of this build may have written it.
        key = (read, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if key not in self._files:
            self._files[key] = self.surroundings.digest(read)
        return self._files[key]

    @cached_property
    def version_1(self) -> FingerprinterV1:
        """Return the fingerprinter that compares records stored in version 1."""
        return FingerprinterV1(self.surroundings.root)


@dataclass(frozen=True)
class Logic:
    """Holds one transform, its settings and the code it reaches, as this process imported them."""

    fingerprinter: Fingerprinter
    transform: Transform
    reachable: Reachable
    settings: dict[str, str]
    parameters: dict[str, Any]

    @cached_property
    def parts(self) -> dict[str, str]:
        """Digest the code, values, settings and declaration, each under a name to show."""
        declaration = text_digest(json.dumps(self._declaration))
        return self.reachable.digests | self._setting_parts | {DEFINITION: declaration}

    @property
    def sources(self) -> dict[str, str]:
        """Digest the exact text of each module that it imports, by the module's name."""
        if isinstance(self.transform, SqlTransform):
            return {self.transform.name: text_digest(repr(self.transform.statement))}
        return {module.name: module.text_digest for module in self.reachable.statements}

    def mentions(self, function: str) -> bool:
        """Tell whether the code or the SQL that the transform reaches names a function."""
        if isinstance(self.transform, SqlTransform):
            return function in repr(self.transform.statement).lower()
        texts = self.reachable.strings
        return function in self.reachable.words or any(f"{function}(" in text for text in texts)

    def planned(self) -> PlannedLogic:
        """Return what the job's process needs to import the same logic and compare it."""
        places = {file: place for place, file in enumerate(imported_sources)}
        in_order = sorted(
            self.reachable.statements, key=lambda m: places.get(str(m.source.path), -1)
        )
        modules = [*(module.name for module in in_order), *self.transform.home_modules]
        setup = list(self.fingerprinter.setup)
        return PlannedLogic(modules, setup, self.settings, self.parts, self.sources)

    def fingerprint(self, reads: Mapping[Read, str]) -> Fingerprint:
        """Return the fingerprint to store, given the digest of each thing that the job read."""
        stored = {read.key: digest for read, digest in sorted(reads.items())}
        return {"version": VERSION, "parts": self.parts, "reads": stored}

    def changes_since(self, stored: Fingerprint) -> list[str]:
        """Name what differs from the run that left this fingerprint."""
        check_format("A job's fingerprint", stored["version"], VERSION)
        if stored["version"] == 1:
            return changed_parts(stored["parts"], self._parts_of_version_1())
        reads = {Read.of_key(key): digest for key, digest in stored.get("reads", {}).items()}
        now = self.fingerprinter.digest
        changed = [str(read) for read, digest in reads.items() if now(read) != digest]
        return list(dict.fromkeys([*changed_parts(stored["parts"], self.parts, changed), *changed]))

    def upgraded(self, stored: Fingerprint) -> Fingerprint:
        """Return today's form of an unchanged fingerprint of version 1.

        What that run read is unknown, so until the next one, all that it may have read counts.
        """
        root, words = self.fingerprinter.surroundings.root, self.reachable.words
        reads = [Read("file", name) for name in stored["parts"] if not name.endswith(".py")]
        reads = [read for read in reads if (root / read.name).is_file()]
        runs_code = self.reachable.reads_any_module or "import_module" in words
        if runs_code or any(map(_READS_FILES.fullmatch, words)):
            reads += _files_that_may_be_read(root, runs_code)
        if words & {"environ", "getenv"}:
            names = filter(_VARIABLE_NAME.fullmatch, self.reachable.strings)
            reads += [Read("variable", name) for name in names]
        return self.fingerprint({read: self.fingerprinter.digest(read) for read in reads})

    def _parts_of_version_1(self) -> dict[str, str]:
        code = self.fingerprinter.version_1.code_parts(self.transform)
        definition = definition_digest(self.transform, self._declaration)
        return code | self._setting_parts | {DEFINITION: definition}

    @property
    def _setting_parts(self) -> dict[str, str]:
        parts = {f"the parameter {k}": text_digest(repr(v)) for k, v in self.parameters.items()}
        return parts | {_PROFILES: text_digest(json.dumps(self.settings, sort_keys=True))}

    @property
    def _declaration(self) -> list[object]:
        params = {**self.transform.inputs, **self.transform.outputs}
        declared = {name: (p.alias, p.version, repr(p.checks)) for name, p in params.items()}
        declaration: list[object] = [declared, repr(self.transform.incremental)]
        names = {name: getattr(p, "registered_name", None) for name, p in params.items()}
        # Without a chosen name the digest must stay as it is stored, or every job would rebuild.
        return [*declaration, names] if any(names.values()) else declaration


def _files_that_may_be_read(root: Path, with_code: bool) -> list[Read]:
    return [
        Read("file", file.relative_to(root).as_posix())
        for file in files_under(root, with_hidden=True)
        if file.suffix not in (".md", ".log") and (file.suffix != ".py" or with_code)
    ]


def changed_parts(
    before: Mapping[str, str | None], now: Mapping[str, str], other_causes: Sequence[str] = ()
) -> list[str]:
    """Name the parts that differ. Values are left out where an edit or a read explains them."""
    changed = [p for p in {**now, **before} if before.get(p, "") not in (now.get(p, ""), None)]
    settings = [part for part in changed if part.startswith(("the parameter ", _PROFILES))]
    files = [part for part in changed if part.lower().endswith((".py", ".sql"))]
    if files or other_causes:
        return files + settings
    names = dict.fromkeys(part.partition("#")[0] for part in changed)
    # A name that one module imports from another is one cause.
    causes = {name.rpartition(".")[2]: name for name in names if name != DEFINITION}
    return list(causes.values()) or list(names)
