"""Finds the classes and functions that a saved model names, without loading it."""

import json
import pickletools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_PICKLES = ("dill.pkl", "cloudpickle.pkl")


def names_in_state(state: Path) -> Iterator[tuple[str, str]]:
    """Yield each module and qualified name that a serializer will look up in the stored code."""
    for file in state.rglob("*"):
        if file.name in _PICKLES:
            with suppress(ValueError):  # An adapter's own `save` may use the name for anything.
                yield from _names_in_pickle(file)
        elif file.name == "xgboost_model.json" and file.with_name("config.json").is_file():
            with suppress(ValueError, LookupError, TypeError):
                saved = json.loads(file.with_name("config.json").read_bytes())
                yield saved["module"], saved["class"]


def _names_in_pickle(file: Path) -> Iterator[tuple[str, str]]:
    """Yield the module and name of each global that a pickle refers to.

    A global is pickled as two strings, each either spelt out or fetched from the memo.
    """
    memo: list[Any] = []
    before: Any = None
    last: Any = None
    with file.open("rb") as stream:
        for opcode, argument, _ in pickletools.genops(stream):
            if opcode.name == "GLOBAL":
                module, _space, name = str(argument).partition(" ")
                yield module, name
            elif opcode.name == "STACK_GLOBAL":
                yield before, last
            if opcode.name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
                memo.append(last)
            elif opcode.name in ("BINGET", "LONG_BINGET"):
                before, last = last, memo[int(str(argument))]
            elif opcode.name != "FRAME":
                before, last = last, argument if isinstance(argument, str) else None
