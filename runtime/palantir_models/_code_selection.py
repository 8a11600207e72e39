"""Chooses the code that a model stores, by importing it and comparing it with the live modules."""

import inspect
import random
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from hashlib import sha256
from importlib import import_module
from io import BytesIO, StringIO
from pathlib import PurePath
from pickle import Pickler
from typing import Any

from cupola.core.errors import CupolaError
from cupola.core.redaction import first_line
from cupola.core.sources import SourceModule, module_name
from palantir_models._reachable_code import ReachableCode
from palantir_models._statements import Dotted
from palantir_models._stored_code import Sources, by_package, on_trial, packages_of, sources_of

Variable = tuple[str, str]
"""A module, and a name in it."""

_PRIVATE_PREFIX = re.compile(r"_cupola_stored_\w+\.")


@dataclass
class Selection:
    originals: Sources = field(default_factory=dict)
    stored: Sources = field(default_factory=dict)
    imports: list[str] = field(default_factory=list)
    """Modules that the model's own do not import, but that change them, as a plug-in does."""
    secrets: set[str] = field(default_factory=set)
    """The secrets that were left out."""


@dataclass
class _Cut:
    originals: Sources
    code: ReachableCode
    imports: list[str] = field(default_factory=list)


def select_code(sources: Sources, names: Iterable[Variable], is_live: bool) -> Selection:
    """Cut the sources down to what these classes and functions need. No name means a whole module.

    `is_live` says that they are the modules of this process, so that the result can be checked.
    """
    roots = {tuple(f"{module}.{name}".rstrip(".").split(".")) for module, name in names}
    selection = Selection()
    for private, group in by_package(sources).items():
        own = {root[1:] for root in roots if root[0] == private} if private else roots
        prefix = private and f"{private}."
        cut = _Cut(group, ReachableCode(group, own))
        cut.code.refuse_secrets()
        if is_live:
            cut.code.refuse_files_beside_the_code()
            cut = _checked(cut, own, prefix)
            cut.code.refuse_secrets()
        selection.originals |= {private / file: text for file, text in cut.originals.items()}
        selection.stored |= {private / file: text for file, text in cut.code.sources().items()}
        selection.imports += [prefix + module for module in cut.imports]
        selection.secrets |= cut.code.secrets()
    return selection


def _checked(best: _Cut, roots: set[Dotted], prefix: str) -> _Cut:
    """Return the smallest cut whose values are as near the live ones as any can be."""
    stored = best.code.sources()
    modules = {".".join(root[:length]) for root in roots for length in range(1, len(root) + 1)}
    trial = _Trial(sorted(modules & set(map(module_name, stored))), best.code.variables(), prefix)
    if not (wrong := trial.differences(stored)):
        return best
    # A cache or a reading of the clock differs even in whole files, and is not the cut's fault.
    in_whole_files = trial.differences(best.originals)
    for wider in _wider_cuts(best, roots, prefix, is_cut_at_fault=wrong != in_whole_files):
        still_wrong = trial.differences(wider.code.sources(), wider.imports)
        if _severity(still_wrong) < _severity(wrong):
            best, wrong = wider, still_wrong
        if not wrong:
            break
    for variable, error in sorted(wrong.items()):
        if error or variable not in in_whole_files:
            problem = f"{'.'.join(variable)} would have another value"
            raise CupolaError(
                f"The model's code cannot be stored: {error or problem}. It may depend on a secret "
                "or a file, which is not stored. Compute the value in the job, and pass it to the "
                "adapter."
            )
    return best


def _severity(differences: Mapping[Variable, str]) -> tuple[bool, int]:
    return any(differences.values()), len(differences)


def _wider_cuts(
    narrow: _Cut, roots: set[Dotted], prefix: str, is_cut_at_fault: bool
) -> Iterator[_Cut]:
    """Yield the cut with the plug-ins that other modules have imported, and then with all else."""
    sources = narrow.originals
    loaded = _loaded_modules(sources, prefix)

    def sources_with(modules: list[str]) -> Sources:
        return sources if prefix else sources | sources_of(modules)

    changing = ReachableCode(sources_with(loaded), roots | _importing(loaded)).changing_modules()
    changing -= set(map(module_name, narrow.code.sources()))
    imports = [name for name in loaded if name in changing]
    originals, roots = sources_with(imports), roots | _importing(imports)
    if imports:
        yield _Cut(originals, ReachableCode(originals, roots), imports)
    if is_cut_at_fault:
        code = ReachableCode(originals, roots)
        code.keep_all_but_secrets()
        yield _Cut(originals, code, imports)


def _loaded_modules(sources: Sources, prefix: str) -> list[str]:
    """List the imported modules of the user's that are in these packages, or mention one."""
    if prefix:
        return [name.removeprefix(prefix) for name in list(sys.modules) if name.startswith(prefix)]
    packages = packages_of(sources)
    return [
        name
        for name, loaded in list(sys.modules.items())
        if (module := SourceModule.of_variables(getattr(loaded, "__dict__", {})))
        and module.name == name != "__main__"
        and any(name.startswith(each) or each.encode() in module.source for each in packages)
    ]


def _importing(modules: Iterable[str]) -> set[Dotted]:
    return {(*module.split("."), "__name__") for module in modules}


class _Trial:
    def __init__(self, modules: list[str], variables: set[Variable], prefix: str) -> None:
        self._modules = modules
        self._live = {
            (module, name): _digest(vars(sys.modules[prefix + module])[name])
            for module, name in sorted(variables)
            if name in getattr(sys.modules.get(prefix + module), "__dict__", ())
        }

    def differences(self, sources: Sources, imports: Iterable[str] = ()) -> dict[Variable, str]:
        """Import the sources, and return the variables that differ, each with any error."""
        if not self._live:
            return {}
        with on_trial(sources) as private, _quietly():
            try:
                for module in [*self._modules, *imports]:
                    import_module(f"{private}.{module}")
                copies = {module: import_module(f"{private}.{module}") for module, _ in self._live}
            except Exception as error:  # The user's code may raise anything.
                problem = f"importing it raises {type(error).__name__}: {first_line(error)}"
                return dict.fromkeys(self._live, _PRIVATE_PREFIX.sub("", problem))
            return {
                (module, name): ""
                for (module, name), live in self._live.items()
                if _digest(vars(copies[module]).get(name, NotImplemented)) != live
            }


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep a second import from printing, warning, or seeding the job's random numbers again."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(redirect_stdout(StringIO()))
        stack.callback(random.setstate, random.getstate())
        if numpy_random := sys.modules.get("numpy.random"):
            stack.callback(numpy_random.set_state, numpy_random.get_state())
        yield


def _digest(value: object) -> str:
    """Digest a value so that it equals its counterpart in a private copy of the modules."""
    written = BytesIO()
    try:
        _Describer(written).dump(value)
    except Exception:  # A lock or a connection can be compared only by its kind.
        return type(value).__qualname__
    return sha256(written.getbuffer()).hexdigest()


class _Describer(Pickler):
    """Writes the user's classes and functions by their names and the data that they hold."""

    def __init__(self, file: BytesIO) -> None:
        super().__init__(file)
        self._seen: dict[int, object] = {}

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # Otherwise equal strings differ by whether they are one object.
            return _PRIVATE_PREFIX.sub("", value).encode(errors="backslashreplace")
        if inspect.ismodule(value):
            return [value.__name__]
        if isinstance(value, set | frozenset):
            return sorted(map(_digest, value))
        if isinstance(value, PurePath):  # It may be the place of the source file.
            return [value.name]
        if not inspect.isclass(value) and not inspect.isfunction(value):
            return None
        namespace = getattr(sys.modules.get(value.__module__), "__dict__", {})
        is_own = value.__module__.startswith("_cupola_stored_") or SourceModule.of_variables(
            namespace
        )
        if not is_own or id(value) in self._seen:
            return [value.__qualname__]
        self._seen[id(value)] = value
        return [value.__qualname__, _data_in(vars(value)), getattr(value, "__defaults__", None)]


def _data_in(attributes: Mapping[str, object]) -> dict[str, object]:
    kinds = (str, int, float, list, tuple, dict, set)
    return {
        name: value
        for name, value in attributes.items()
        if isinstance(value, kinds) and not name.startswith("__")
    }
