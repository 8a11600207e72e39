"""Translates the older way to declare an adapter's API into the newer."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from palantir_models import _api
from palantir_models._api import ApiType, ModelApi
from transforms.api._platform import placeholder

__all__ = ["DFType", "ModelApi", "ModelApiColumn", "ModelInput", "ModelOutput"]

Named = tuple[str, ApiType]


class DFType(StrEnum):
    """Names the kind of DataFrame that a tabular input is."""

    SPARK = "spark"
    PANDAS = "pandas"


@dataclass(frozen=True)
class ModelApiColumn:
    """Declares one column of a table. `required` is not enforced."""

    name: str
    type: Any = Any
    required: bool = True


class _Either:
    @staticmethod
    def Parameter(name: str, type: Any = Any, default: Any = None, required: bool = False) -> Named:
        """Declare a single value, with a default."""
        return name, _api.Parameter(type, default)

    @staticmethod
    def FileSystem(name: str) -> Named:
        """Declare a dataset's files."""
        return name, _api.FileSystem()


class ModelInput(_Either):
    """Declares the inputs of a `ModelApi`."""

    @staticmethod
    def Tabular(
        name: str, df_type: DFType | str = DFType.SPARK, columns: Sequence[ModelApiColumn] = ()
    ) -> Named:
        """Declare a Spark or pandas DataFrame."""
        kind = _api.Pandas if DFType(df_type) == DFType.PANDAS else _api.Spark
        return name, kind([(column.name, column.type) for column in columns])

    @staticmethod
    def MediaReference(name: str) -> Named:
        """Return a placeholder, since media need Foundry's own services."""
        return name, placeholder(f"{__name__}.MediaReference")()


class ModelOutput(_Either):
    """Declares the outputs of a `ModelApi`."""

    @staticmethod
    def Tabular(name: str, columns: Sequence[ModelApiColumn] = ()) -> Named:
        """Declare a pandas DataFrame."""
        return ModelInput.Tabular(name, DFType.PANDAS, columns)
