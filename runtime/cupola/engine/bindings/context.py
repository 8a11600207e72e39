"""The `ctx` argument."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import distributions
from types import SimpleNamespace
from typing import Any

from cupola.core.errors import CupolaError
from cupola.engine.bindings.datasets import InputDataset


class JobAborted(BaseException):
    """Not an Exception, so that a function's own handlers let it through."""


@dataclass
class Context:
    _spark: Any
    _inputs: Mapping[str, InputDataset]
    parameters: dict[str, Any]
    fallback_branches: list[str]
    is_incremental: bool

    @property
    def spark_session(self) -> Any:
        if not self._spark:
            raise CupolaError("A lightweight transform has no Spark. Use @transform for that.")
        return self._spark

    @property
    def auth_header(self) -> str:
        raise CupolaError("ctx.auth_header is not available here: there is no Foundry to call.")

    @property
    def environment(self) -> list[str]:
        return sorted(f"{package.name}={package.version}" for package in distributions())

    def abort_job(self) -> None:
        raise JobAborted

    def duckdb(self, read_modes: Mapping[InputDataset, str] | None = None) -> SimpleNamespace:
        import duckdb

        connection = duckdb.connect()
        connection.execute("SET TimeZone = 'UTC'")
        for name, dataset in self._inputs.items():
            connection.register(name, dataset.read((read_modes or {}).get(dataset)).arrow_dataset())
        return SimpleNamespace(conn=connection)
