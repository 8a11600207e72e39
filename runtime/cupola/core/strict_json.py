"""Writes JSON that any reader accepts, PostgreSQL among them."""

import json
from collections.abc import Callable
from typing import Any


def strict_json(
    value: Any, default: Callable[[Any], Any] | None = None, indent: int | None = None
) -> str:
    """Serialise a value, with NaN and infinities as strings, since JSON has no such numbers."""
    plain = json.loads(json.dumps(value, default=default), parse_constant=str)
    return json.dumps(plain, indent=indent)
