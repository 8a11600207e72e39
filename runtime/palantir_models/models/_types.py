"""Declarations that older adapters make. They are accepted, and change nothing."""

from enum import Enum
from typing import Any


class ModelVersionChangeType(Enum):
    MAJOR = "MAJOR"
    MINOR = "MINOR"
    PATCH = "PATCH"


class _Declared:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args = args
        vars(self).update(kwargs)


PythonEnvironment = CondaDependency = CondaVersionExact = _Declared
