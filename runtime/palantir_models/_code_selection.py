"""Chooses the code that a model stores, by importing it and comparing it with the live modules."""

import inspect
import random
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from hashlib import sha256
from importlib import import_module
from io import BytesIO, StringIO
from pathlib import PurePath
from pickle import Pickler, dumps
from typing import Any

from cupola.core.errors import CupolaError
from cupola.core.redaction import first_line
from cupola.core.user_modules import SourceModule, module_name
from cupola.core.value_digest import closure_of
from palantir_models._global_writes import GlobalWrites
from palantir_models._reachable_code import ReachableCode
from palantir_models._statements import Dotted
from palantir_models._stored_code import Sources, by_package, on_trial, packages_of, sources_of

Variable = tuple[str, str]
"""A module, and a name in it."""

_PRIVATE_PREFIX = re.compile(r"_cupola_stored_\w+\.")
_GENERATORS = ("Generator", "Random", "RandomState")
_DRAWS_AT_RANDOM = {"default_rng", "Generator", "Random", "RandomState", "urandom"}


@dataclass
class Selection:
    """Holds the user's source files, both as they were and as they are stored with a model."""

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
    trial = _Trial(sorted(modules & set(map(module_name, stored))), best.code, prefix)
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
    if wrong:
        _refuse_values_of_the_job(set(wrong), trial, best, roots, prefix)
    return best


def _refuse_values_of_the_job(
    differing: set[Variable], trial: "_Trial", cut: _Cut, roots: set[Dotted], prefix: str
) -> None:
    """Refuse a global that no import would give again, unless it is a cache or a clock's time."""
    sources = cut.originals
    if not prefix:
        sources = sources | sources_of(_loaded_modules(sources, prefix))
    code = ReachableCode(sources, roots | _importing(cut.imports))
    writes = GlobalWrites(*code.statements(), in_state=(root[-1] for root in roots))
    varying = trial.varying(cut.originals)
    for variable in sorted(differing):
        value = trial.values[variable]
        names = {name for module, name in differing if trial.values[module, name] is value}
        is_drawn = _DRAWS_AT_RANDOM & cut.code.words_behind(*variable)
        is_made_anew = variable in varying and not is_drawn
        if not (
            is_made_anew or type(value).__name__ in _GENERATORS or writes.is_cache(names, value)
        ):
            raise CupolaError(
                f"The model's code uses {'.'.join(variable)}, whose value is not the one that "
                "importing its module gives: it was set while the program ran, or drawn at random. "
                "Only code is stored, so the model would answer differently once loaded. Pass the "
                "value to the adapter's constructor instead."
            )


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
    def __init__(self, modules: list[str], code: ReachableCode, prefix: str) -> None:
        self._modules = modules
        self.values: dict[Variable, object] = {}
        """The live value of each variable that the code uses."""
        bound = code.variables()
        for module, name in sorted(bound | code.unbound_variables()):
            namespace = getattr(sys.modules.get(prefix + module), "__dict__", {})
            # A package also holds those of its modules that anything has imported.
            if name in namespace and (
                (module, name) in bound or not inspect.ismodule(namespace[name])
            ):
                self.values[module, name] = namespace[name]
        self._live = {variable: _digest(value) for variable, value in self.values.items()}

    def differences(self, sources: Sources, imports: Iterable[str] = ()) -> dict[Variable, str]:
        """Import the sources, and return the variables that differ, each with any error."""
        if not self._live:
            return {}
        try:
            copies = self._digests_on_import(sources, imports)
        except Exception as error:  # The user's code may raise anything.
            problem = f"importing it raises {type(error).__name__}: {first_line(error)}"
            return dict.fromkeys(self._live, _PRIVATE_PREFIX.sub("", problem))
        return {variable: "" for variable, live in self._live.items() if copies[variable] != live}

    def varying(self, sources: Sources) -> set[Variable]:
        """Return the variables that differ from one import to the next."""
        with suppress(Exception):  # The user's code may raise anything.
            first, second = (self._digests_on_import(sources, ()) for _ in range(2))
            return {variable for variable in first if first[variable] != second[variable]}
        return set()

    def _digests_on_import(self, sources: Sources, imports: Iterable[str]) -> dict[Variable, str]:
        with on_trial(sources) as private, _quietly():
            for module in [*self._modules, *imports]:
                import_module(f"{private}.{module}")
            copies = {module: import_module(f"{private}.{module}") for module, _ in self._live}
            return {
                (module, name): _digest(vars(copies[module]).get(name, NotImplemented))
                for module, name in self._live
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
        if not _is_users(namespace) or id(value) in self._seen:
            return [value.__qualname__]
        self._seen[id(value)] = value
        held = dict(vars(value))
        if inspect.isfunction(value) and _is_users(value.__globals__):
            held |= closure_of(value)
        return [value.__qualname__, _data_in(held), getattr(value, "__defaults__", None)]


def _is_users(namespace: Mapping[str, Any]) -> bool:
    is_stored = namespace.get("__name__", "").startswith("_cupola_stored_")
    return is_stored or bool(SourceModule.of_variables(namespace))


def _data_in(attributes: Mapping[str, object]) -> dict[str, object]:
    """Leave out methods, and any lock or connection, which would keep the rest from a digest."""
    kinds = (str, int, float, list, tuple, dict, set)
    return {
        name: value
        for name, value in attributes.items()
        if not name.startswith("__")
        and (isinstance(value, kinds) or (not hasattr(type(value), "__get__") and _pickles(value)))
    }


def _pickles(value: object) -> bool:
    try:
        dumps(value)
    except Exception:  # An object may raise anything on being pickled.
        return False
    return True
