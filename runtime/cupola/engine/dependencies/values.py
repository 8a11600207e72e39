"""Digests a value in a job's code."""

from typing import Any

from cupola.core import value_digest
from cupola.engine.dependencies.native_readers import unwatched
from transforms.api import Transform


class ValueDigest(value_digest.ValueDigest):
    """Digests a value, looking also into transforms and through the wrappers that watch reads."""

    def _text(self, value: Any) -> str:
        return super()._text(unwatched(value))

    def _held_by(self, value: Any) -> list[object] | None:
        if issubclass(type(value), Transform):
            return [value.function]
        return super()._held_by(value)
