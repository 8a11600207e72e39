"""Accepts the declarations that older adapters make. They change nothing."""

from enum import Enum
from typing import Any


class ModelVersionChangeType(Enum):
    """Names the size of a change between versions. It has no effect here."""

    MAJOR = "MAJOR"
    MINOR = "MINOR"
    PATCH = "PATCH"


class _Declared:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args = args
        vars(self).update(kwargs)


PythonEnvironment = CondaDependency = CondaVersionExact = _Declared
