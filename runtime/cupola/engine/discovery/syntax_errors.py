"""Recovers what can be parsed of a module that has a syntax error. None of it is ever run."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from cupola.core.user_modules import SourceModule

PARAMS = ("Input", "Output", "ModelInput", "ModelOutput")

_STATEMENT_START = re.compile(r"(?m)^(?=[\w@])(?!(?:else|elif|except|finally)\b)")
_PARAM = re.compile(rf"(?:\w+\s*=\s*)?\b(?:{'|'.join(PARAMS)})\(\s*")
_FIRST_ARGUMENT = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|[^,()"'#\n])*""")


def parsable(module: SourceModule) -> SourceModule:
    """Return the module, or if it does not parse, a copy with the statements that do.

    Of any other statement, the copy keeps the decorators, or else the inputs and outputs.
    """
    if _parses(module.source):
        return module
    text = re.sub(r"(?m)^\s*#.*", "", module.source.decode("utf-8-sig", errors="replace"))
    kept, decorators = [], ""
    for piece in _STATEMENT_START.split(text):
        if piece.startswith("@"):
            decorators += piece
        else:
            kept.append(next(filter(_parses, _forms_of(decorators, piece)), ""))
            decorators = ""
    copy = replace(module)
    vars(copy)["source"] = "\n".join(kept).encode()
    return copy


def _forms_of(decorators: str, statement: str) -> Iterator[str]:
    """Yield a statement, and then less and less of it."""
    yield decorators + statement
    function = re.match(r"def (\w+)", statement)
    empty = f"def {function[1] if function else 'compute'}(): ..."
    if decorators:
        yield decorators + empty
    source = decorators or statement
    starts = _PARAM.finditer(source)
    params = (f"{p[0]}{a[0]})" for p in starts if (a := _FIRST_ARGUMENT.match(source, p.end())))
    call = f"f({', '.join(f'f({each})' for each in params if _parses(f'f({each})'))})"
    yield f"@{call}\n{empty}" if decorators else call


def _parses(source: str | bytes) -> bool:
    with suppress(SyntaxError, ValueError):
        return bool(ast.parse(source))
    return False
