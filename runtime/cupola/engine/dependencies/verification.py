"""Makes the fingerprint of a job that has run, and refuses one whose code or files changed."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

from cupola.core.errors import CupolaError
from cupola.core.statements import syntax_of, whole_module_digest
from cupola.core.user_modules import SourceModule
from cupola.core.value_digest import user_modules
from cupola.engine.dependencies.callers import Origin
from cupola.engine.dependencies.fingerprint import Fingerprint, Logic
from cupola.engine.dependencies.import_effects import Module, may_keep_state
from cupola.engine.dependencies.named_files import RepositoryFiles, is_pattern
from cupola.engine.dependencies.reads import Read
from cupola.engine.dependencies.recorder import Observation, Recorder
from cupola.engine.discovery.sql_files import read_sql_transform
from cupola.engine.sql.statement import SqlError
from cupola.engine.sql.transform import SqlTransform

_INTERPOLATED = re.compile(rb"\$\{(\w+)")
_TIMES_AND_SIZES = {"getmtime", "getsize", "st_mtime", "st_mtime_ns", "st_size"}
_FILE_NAME = re.compile(r"[^\n]{0,250}\.[A-Za-z]\w{0,9}")


def changed_meanwhile(what: object) -> CupolaError:
    """Return the error for code or a file that changed while the build ran."""
    return CupolaError(f"{what} changed during the build, so nothing was committed. Build again.")


class JobVerifier:
    """Joins what a transform's code reaches with what its run was seen to read."""

    def __init__(self, logic: Logic, recorder: Recorder) -> None:
        self._logic, self._recorder = logic, recorder
        self._surroundings = recorder.surroundings
        self._loaded = user_modules()
        self._modules = {str(m.source.path): m for m in logic.reachable.statements}

    def verified_fingerprint(self) -> Fingerprint:
        """Return what to store with the job's outputs.

        Raises:
            CupolaError: Code that the job uses, or a file of the repository that it opened, is
                no longer as the job found it.
        """
        for module in self._modules.values():
            self._verify_code(module)
        if isinstance(transform := self._logic.transform, SqlTransform):
            self._verify_query(transform)
        unforeseen = self._unforeseen_modules()
        reads = {self._as_read(module): whole_module_digest(module) for module in unforeseen}
        if any(s.reads_clock for module in unforeseen for s in syntax_of(module).statements):
            reads[Read("date")] = self._surroundings.digest(Read("date"))
        for read, seen in list(self._recorder.observed.items()):
            counts = unforeseen or any(map(self._counts, seen.origins))
            if read in reads if read.kind == "module" else counts:
                reads[read] = self._verified_digest(read, seen)
        for read in list(self._unseen_reads(reads)):
            reads.setdefault(read, self._surroundings.digest(read))
        return self._logic.fingerprint(reads)

    def _verified_digest(self, read: Read, seen: Observation) -> str:
        """Return the digest to store. What others changed outside the repository is just stale."""
        if read.kind not in ("file", "files", "module", "listing"):
            return seen.digest
        now = self._surroundings.digest(read)
        if self._recorder.wrote(read):
            return now
        is_inside = not read.name.startswith(("/", ".."))
        has_changed = now != seen.digest or seen.has_varied
        if has_changed and is_inside and seen.was_opened and read.kind != "listing":
            raise changed_meanwhile(read)
        return seen.digest

    def _verify_code(self, module: Module) -> None:
        """Raise if a statement that the job uses has changed on disk.

        An edit elsewhere in the file spoils nothing, unless a Spark worker imported it.
        """
        seen = self._recorder.observed.get(self._as_read(module.source))
        if seen and seen.has_varied:
            raise changed_meanwhile(module.file)
        on_disk = SourceModule(module.name, module.source.path, on_disk=True)
        if not on_disk.path.is_file():
            raise changed_meanwhile(module.file)
        if on_disk.source != module.source.source:
            now = {statement.digest for statement in syntax_of(on_disk).statements}
            if any(s.digest not in now for s in self._logic.reachable.statements[module]):
                raise changed_meanwhile(module.file)

    def _verify_query(self, transform: SqlTransform) -> None:
        """Raise if an SQL file has changed on disk, other than in its comments and spacing."""
        with suppress(SqlError):
            now = read_sql_transform(transform.source_file, self._surroundings.root)
            if now and now.statement == transform.statement:
                return
        raise changed_meanwhile(transform.name)

    def _unforeseen_modules(self) -> list[SourceModule]:
        """List the modules that the job used although its code does not name them."""
        root, graph = self._surroundings.root, self._logic.fingerprinter.graph
        paths = {
            str((root / read.name).resolve())
            for read in self._recorder.observed
            if read.kind == "module"
        } - {str(module.source.path.resolve()) for module in self._modules.values()}
        loaded = {name: graph.index.find(name) for name in self._loaded}
        names = {n for n, m in loaded.items() if m and str(m.path.resolve()) in paths}
        names |= self._recorder.looked_up & loaded.keys()
        if self._logic.reachable.reads_any_module:
            names |= {n for n, m in loaded.items() if m and str(m.path) not in self._modules}
        found = {str(m.path.resolve()): m for m in graph.index.reachable_from(names)}
        by_path = (SourceModule("", root / path) for path in paths - found.keys())
        return [*found.values(), *(module for module in by_path if module.path.is_file())]

    def _counts(self, origin: Origin | None) -> bool:
        """Tell whether a read from this origin belongs in the fingerprint.

        What a top-level statement read counts only if the statement does.
        """
        if origin is None:
            return True
        module = self._modules.get(origin.file)
        if not module:
            return not any(vars(m).get("__file__") == origin.file for m in self._loaded.values())
        statement = module.syntax.statement_at(origin.line)
        if not statement or statement not in self._logic.reachable.statements[module]:
            return False
        # A function that keeps what it read, as in a cache, need not read it again for the job.
        return not origin.is_in_function or may_keep_state(module, statement)

    def _unseen_reads(self, seen: dict[Read, str]) -> Iterator[Read]:
        """List what may have been read unseen: by compiled code, or by another program."""
        for module in self._loaded.values():
            archive = getattr(vars(module).get("__loader__"), "archive", None)
            code = archive or vars(module).get("__file__") or ".py"
            if not code.endswith(".py") and (read := self._recorder.as_read("file", code)):
                yield read
        if self._recorder.started_programs:
            listed = [read.name for read in seen if read.kind == "listing"]
            yield from (Read("files", name) for name in listed if not name.startswith(("/", ".")))
        if not self._logic.reachable.words.isdisjoint(_TIMES_AND_SIZES):
            yield from (Read("stat", r.name) for r in seen if r.kind in ("file", "listing"))
        index = self._logic.fingerprinter.graph.index
        absent = (name for name in self._recorder.looked_up if name not in sys.modules)
        yield from (Read("import", name) for name in absent if not index.find(name))
        for read in seen:  # python-dotenv fills these in from a copy of the whole environment.
            file = self._surroundings.root / read.name
            if read.kind == "file" and ".env" in file.name and file.is_file():
                yield from (
                    Read("variable", n.decode()) for n in _INTERPOLATED.findall(file.read_bytes())
                )
        files = RepositoryFiles(self._surroundings.root)
        opened = {PurePath(read.name).suffix for read in seen if read.kind in ("file", "files")}
        names = {PurePath(s).name for s in self._logic.reachable.strings if _FILE_NAME.fullmatch(s)}
        for name in names:
            if is_pattern(name) and "." + name.rpartition(".")[2] in opened:
                continue  # The record says which of them it was.
            for home in list(self._modules.values())[: None if is_pattern(name) else 1]:
                for file in files.named_by(name, home.source):
                    if read := self._recorder.as_read("file", file):
                        yield read

    def _as_read(self, module: SourceModule) -> Read:
        return self._recorder.as_read("module", module.path) or Read("module", str(module.path))
