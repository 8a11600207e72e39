"""Describes the inputs that no transform builds: who reads each, how, and whether it is there."""

import ast
import inspect
import shlex
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cupola.catalog.formatting import counted
from cupola.catalog.records import Kind
from cupola.catalog.shrinkwrap import Shrinkwrap
from cupola.core.errors import nearest
from cupola.core.user_modules import is_user_file
from cupola.engine.discovery.unloaded import UnloadedTransform
from cupola.engine.sql.transform import SqlTransform
from transforms.api import Param, Transform
from transforms.api._transform import ReturningTransform

Reading = tuple[Transform, str]
"""A transform, and the name of one of its inputs."""

_PUBLISH = "It is a model: publish it first."
_READS_ROWS = {"dataframe", "pandas", "polars", "arrow"}
_MAX_CALL_DEPTH = 3
_MAX_READERS_NAMED = 3
_MAX_COMMANDS_SHOWN = 5


@dataclass(frozen=True)
class SourceInput:
    """Describes a dataset or model that transforms read, and that none builds."""

    alias: str
    """This is the name that it is stored under."""
    rid: str | None
    name: str
    """This is the name to show, which differs from `alias` where that is a RID."""
    kind: Kind
    readers: tuple[str, ...]
    parameters: tuple[str, ...]
    """These are the names that its readers' functions give it."""
    read_as_files: bool
    """It tells whether a reader calls `filesystem()`, as far as the source shows."""
    read_as_rows: bool
    is_missing: bool
    similar: str | None = None
    """If it is missing, this is the alias that it may be a misspelling of."""
    may_have_writer: bool = False
    """It tells whether a file does not load, whose outputs are then not all known."""

    @property
    def import_command(self) -> str | None:
        """Return the command that imports it, or None for a model, which is published."""
        raw = (" --keep-files" if self.read_as_rows else " --raw") if self.read_as_files else ""
        command = f"cupola import FILE {shlex.quote(self.alias)}{raw}"
        return command if self.kind == "dataset" else None

    def as_json(self) -> dict[str, Any]:
        """Return the input as `--json` prints it."""
        return vars(self) | {"import_command": self.import_command}


def readings_of(transforms: Iterable[Transform]) -> dict[str, list[Reading]]:
    """Map each alias to the inputs that name it."""
    readings = defaultdict(list)
    for transform in transforms:
        for name, param in transform.inputs.items():
            readings[str(param.alias)].append((transform, name))
    return readings


def describe_input(
    readings: Sequence[Reading], names: Shrinkwrap, is_missing: bool, known: Collection[str] = ()
) -> SourceInput:
    """Describe the input that these read. It may be a misspelling of one of the `known` aliases."""
    param: Param = readings[0][0].inputs[readings[0][1]]
    alias = str(param.alias)
    uses = {use for transform, name in readings for use in _uses(transform, name)}
    own_outputs = {p.alias for transform, _ in readings for p in transform.outputs.values()}
    return SourceInput(
        alias,
        param.rid,
        names.name_of(alias),
        param.kind,
        readers=tuple(sorted({transform.name for transform, _ in readings})),
        parameters=tuple(sorted({name for _, name in readings if name.isidentifier()})),
        read_as_files="filesystem" in uses,
        read_as_rows=param.kind == "dataset" and not uses.isdisjoint(_READS_ROWS),
        is_missing=is_missing,
        similar=_similar(alias, (each for each in known if each not in own_outputs)),
    )


def describe_missing(inputs: Iterable[SourceInput]) -> str:
    """List each missing input once, with its readers and say how to import it."""
    distinct = sorted(set(inputs), key=lambda each: each.name)
    if not distinct:
        return ""
    verb, them = ("is", "it") if len(distinct) == 1 else ("are", "them")
    count = counted(len(distinct), "input")
    lines = [f"{count} {verb} not in the workspace, and no transform builds {them}:"]
    is_brief = len(distinct) > _MAX_COMMANDS_SHOWN
    for each in distinct:
        rest = len(each.readers) - _MAX_READERS_NAMED
        readers = ", ".join(each.readers[:_MAX_READERS_NAMED]) + f" and {rest} more" * (rest > 0)
        how = f" as files{' and as rows' * each.read_as_rows}" * each.read_as_files
        hint = f" Did you mean {each.similar!r}?" if each.similar else ""
        rid = f" ({each.alias})" * (is_brief and each.alias != each.name)
        lines.append(f"  {each.name}{rid} is read{how} by {readers}.{hint}")
        if not is_brief:
            lines.append(f"    {each.import_command or _PUBLISH}")
        elif not each.import_command:
            lines[-1] += f" {_PUBLISH}"
    if is_brief and any(each.import_command for each in distinct):
        lines.append("Put their exports in one folder, and run: cupola import FOLDER --all")
    if any(each.may_have_writer for each in distinct):
        lines.append(f"A file that does not load may build {them}. `cupola check` names each.")
    return "\n".join(lines)


def _similar(alias: str, known: Iterable[str]) -> str | None:
    """Find a near alias. A long folder that two share does not make them near."""
    folder, _, last = alias.rpartition("/")
    parts = [each.rpartition("/") for each in known]
    if sibling := nearest(last, (name for path, _, name in parts if path == folder), cutoff=0.75):
        return alias.removesuffix(last) + sibling
    elsewhere = nearest(folder, (path for path, _, name in parts if name == last), cutoff=0.75)
    return f"{elsewhere}/{last}" if elsewhere else None


def _uses(transform: Transform, name: str) -> set[str]:
    """Name the attributes of an input that a transform's source reads."""
    if isinstance(transform, ReturningTransform | SqlTransform):
        return {"dataframe"}
    if not isinstance(transform, UnloadedTransform):
        return set(_uses_in_function(transform.function, name, _MAX_CALL_DEPTH))
    if not (definition := transform.definition):
        return set()
    if any("transform_" in ast.unparse(d).partition("(")[0] for d in definition.decorator_list):
        return {"dataframe"}
    return set(_uses_in(definition, name, {}, 0))


def _uses_in_function(function: Any, argument: str | int, depth: int) -> Iterator[str]:
    with suppress(OSError, SyntaxError, TypeError, IndexError):  # Its source cannot be read.
        function = inspect.unwrap(function)
        if not inspect.isfunction(function) or not is_user_file(function.__code__.co_filename):
            return
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
        arguments = list(inspect.signature(function).parameters)
        name = arguments[argument] if isinstance(argument, int) else argument
        if name in arguments:
            yield from _uses_in(tree, name, function.__globals__, depth)
        else:  # It is one of `**inputs`, and any use may be its own.
            yield from (node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute))


def _uses_in(tree: ast.AST, name: str, variables: Mapping[str, Any], depth: int) -> Iterator[str]:
    """Yield the attributes that are read of a variable, also in functions that it is passed to."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == name:
            yield node.attr
        elif isinstance(node, ast.Call) and depth:
            given: list[tuple[int | str, ast.expr]] = [*enumerate(node.args)]
            given += [(keyword.arg or "", keyword.value) for keyword in node.keywords]
            for argument, value in given:
                if getattr(value, "id", None) == name:
                    yield from _uses_in_function(_named(node.func, variables), argument, depth - 1)


def _named(node: ast.expr, variables: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Attribute) and inspect.ismodule(owner := _named(node.value, variables)):
        return vars(owner).get(node.attr)
    return variables.get(getattr(node, "id", ""))
