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

    @property
    def column_types(self) -> dict[str, Any]:
        """The declared columns. One that was declared by its name alone has the type `Any`."""
        return dict((c, Any) if isinstance(c, str) else c for c in self.columns or ())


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
        if hasattr(type(value), "to_parquet"):
            from pyspark.sql import SparkSession

            return SparkSession.active().createDataFrame(value)
        return value.dataframe() if hasattr(type(value), "dataframe") else value


class FileSystem(ApiType):
    """The files of a transform's input or output."""

    def accept(self, name: str, value: Any) -> Any:
        if not hasattr(value, "filesystem"):
            raise TypeError(f"{name!r} is declared as pm.FileSystem. Pass a transform's input.")
        return value.filesystem()


@dataclass
class NDArray(ApiType):
    """As a parameter's type. A length of -1 is not checked."""

    shape: Sequence[int]
    dtype: Any

    def accept(self, name: str, value: Any) -> Any:
        import numpy as np

        array = np.asarray(value, self.dtype)
        lengths = zip(self.shape, array.shape, strict=False)
        if array.ndim != len(self.shape) or any(want not in (-1, got) for want, got in lengths):
            raise TypeError(
                f"Parameter {name!r} must have the shape {self.shape}; got {array.shape}."
            )
        return array


@dataclass
class Parameter(ApiType):
    """A single value, with a default."""

    type: Any = Any
    default: Any = None

    def accept(self, name: str, value: Any) -> Any:
        if isinstance(self.type, NDArray):
            return value if value is None else self.type.accept(name, value)
        expected = get_origin(self.type) or self.type
        allowed = (int, float) if expected is float else expected
        if value is not None and expected is not Any and not isinstance(value, allowed):
            raise TypeError(f"Parameter {name!r} must be {expected.__name__}; got {value!r}.")
        return value


Api = tuple[dict[str, ApiType], dict[str, ApiType]]


def ModelApi(inputs: Sequence[tuple[str, ApiType]], outputs: Sequence[tuple[str, ApiType]]) -> Api:
    """The older form: lists made with `palantir_models.models.api`."""
    return dict(inputs), dict(outputs)
