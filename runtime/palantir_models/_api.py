"""Defines the types that an adapter's `api()` declares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_origin


class ApiType:
    """Declares one input or output of a model."""

    def accept(self, name: str, value: Any) -> Any:
        """Turn what a caller passed into what `predict` expects."""
        raise NotImplementedError


@dataclass
class _Table(ApiType):
    columns: Sequence[str | tuple[str, Any]] | None = None

    @property
    def column_types(self) -> dict[str, Any]:
        """Return the declared columns' types. A column given by name alone has the type `Any`."""
        return dict((c, Any) if isinstance(c, str) else c for c in self.columns or ())


class Pandas(_Table):
    """Declares a pandas DataFrame.

    Args:
        columns: Column names, or pairs of name and Python type. They describe the table; batch
            inference does not enforce them.

    Example:
        pm.Pandas([("distance", float), ("origin", str)])
    """

    def accept(self, name: str, value: Any) -> Any:
        """Read a transform's input into pandas, and refuse a Spark DataFrame."""
        if hasattr(type(value), "pandas"):
            return value.pandas()
        if hasattr(type(value), "sparkSession"):
            raise TypeError(
                f"{name!r} is declared as pm.Pandas and was given a Spark DataFrame. "
                "Pass the transform's input itself, or call toPandas()."
            )
        return value


class Spark(_Table):
    """Declares a Spark DataFrame. It takes `columns` as `Pandas` does.

    Example:
        pm.Spark([("distance", float)])
    """

    def accept(self, name: str, value: Any) -> Any:
        """Convert a transform's input or a pandas DataFrame to a Spark DataFrame."""
        if hasattr(type(value), "to_parquet"):
            from pyspark.sql import SparkSession

            return SparkSession.active().createDataFrame(value)
        return value.dataframe() if hasattr(type(value), "dataframe") else value


class FileSystem(ApiType):
    """Declares the files of a transform's input or output.

    Example:
        {"images": pm.FileSystem()}
    """

    def accept(self, name: str, value: Any) -> Any:
        """Return the files of a transform's input."""
        if not hasattr(value, "filesystem"):
            raise TypeError(f"{name!r} is declared as pm.FileSystem. Pass a transform's input.")
        return value.filesystem()


@dataclass
class NDArray(ApiType):
    """Declares a NumPy array, for use as the type of a `Parameter`.

    Args:
        shape: The length of each axis. A length of -1 is not checked.
        dtype: The type to which the values are converted.

    Example:
        pm.Parameter(pm.NDArray([-1, 3], "float64"))
    """

    shape: Sequence[int]
    dtype: Any

    def accept(self, name: str, value: Any) -> Any:
        """Convert a value to an array, and raise `TypeError` if its shape differs."""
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
    """Declares a single value.

    Args:
        type: The value's Python type, or an `NDArray`.
        default: The value when the caller gives none.

    Example:
        pm.Parameter(float, default=0.5)
    """

    type: Any = Any
    default: Any = None

    def accept(self, name: str, value: Any) -> Any:
        """Return the value, or raise `TypeError` if it is neither None nor of the type."""
        if isinstance(self.type, NDArray):
            return value if value is None else self.type.accept(name, value)
        expected = get_origin(self.type) or self.type
        allowed = (int, float) if expected is float else expected
        if value is not None and expected is not Any and not isinstance(value, allowed):
            raise TypeError(f"Parameter {name!r} must be {expected.__name__}; got {value!r}.")
        return value


Api = tuple[dict[str, ApiType], dict[str, ApiType]]


def ModelApi(inputs: Sequence[tuple[str, ApiType]], outputs: Sequence[tuple[str, ApiType]]) -> Api:
    """Convert the older form of an API: lists made with `palantir_models.models.api`."""
    return dict(inputs), dict(outputs)
