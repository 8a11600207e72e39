"""Keeps PyIceberg from turning a null list or map of structs into an empty one.

PyIceberg 0.12 rebuilds these from their offsets alone, both as it reads and as it writes, so the
nulls cannot be put back from outside.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg.io.pyarrow import ArrowProjectionVisitor


@cache
def keep_null_collections() -> None:
    """Wrap PyIceberg's projection of lists and maps, once in each process."""
    for name in ("list", "map"):
        setattr(ArrowProjectionVisitor, name, _keeping_nulls(getattr(ArrowProjectionVisitor, name)))


def _keeping_nulls(project: Callable[..., pa.Array | None]) -> Callable[..., pa.Array | None]:
    @wraps(project)
    def projected(visitor: Any, kind: Any, given: pa.Array | None, *parts: Any) -> pa.Array | None:
        result = project(visitor, kind, given, *parts)
        if result is None or given is None or result.null_count == given.null_count:
            return result
        # Unlike `if_else`, `take` keeps the field ids in a map's type.
        is_null = given.is_null().to_numpy(zero_copy_only=False)
        return result.take(pa.array(np.arange(len(result)), mask=is_null))

    return projected
