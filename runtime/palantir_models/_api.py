"""The types that an adapter's `api()` declares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_origin


class ApiType:
    def accept(self, name: str, value: Any) -> Any:
        """Turn what a caller passed into what `predict` expects."""
        raise NotImplementedError


@dataclass
class _Table(ApiType):
    columns: Sequence[str | tuple[str, Any]] | None = None


class Pandas(_Table):
    """A pandas DataFrame. Its columns are documentation; batch inference does not enforce them."""

    def accept(self, name: str, value: Any) -> Any:
        if hasattr(type(value), "pandas"):
            return value.pandas()
        if hasattr(type(value), "sparkSession"):
            raise TypeError(
                f"{name!r} is declared as pm.Pandas and was given a Spark DataFrame. "
                "Pass the transform's input itself, or call toPandas()."
            )
        return value


class Spark(_Table):
    """A Spark DataFrame."""

    def accept(self, name: str, value: Any) -> Any:
        return value.dataframe() if hasattr(type(value), "dataframe") else value


@dataclass
class Parameter(ApiType):
    """A single value, with a default."""

    type: Any = Any
    default: Any = None

    def accept(self, name: str, value: Any) -> Any:
        expected = get_origin(self.type) or self.type
        allowed = (int, float) if expected is float else expected
        if value is not None and expected is not Any and not isinstance(value, allowed):
            raise TypeError(f"Parameter {name!r} must be {expected.__name__}; got {value!r}.")
        return value


Api = tuple[dict[str, ApiType], dict[str, ApiType]]
