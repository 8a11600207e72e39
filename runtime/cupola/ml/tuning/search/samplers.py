"""Adapts Optuna's samplers, which expect to be run by `Study.optimize`, to ask and tell."""

import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna import Study
from optuna.samplers import BruteForceSampler, GridSampler, PartialFixedSampler

from cupola.core.errors import CupolaError
from cupola.core.redaction import first_line


class StoppableStudy(Study):
    """Lets a sampler stop the study under ask and tell, where Optuna's own study raises."""

    is_stopped = False

    def stop(self) -> None:
        """Note that the sampler has no more points to give."""
        self.is_stopped = self._stop_flag = True


def is_exhaustive(sampler: Any) -> bool:
    """Tell whether the sampler visits each point once, and then stops the study."""
    return isinstance(_innermost(sampler), GridSampler | BruteForceSampler)


def grid_of(sampler: Any) -> dict[str, list[Any]]:
    """Return the values that a `GridSampler` was given, and none for another sampler."""
    sampler = _innermost(sampler)
    return dict(sampler._search_space) if isinstance(sampler, GridSampler) else {}


def fixed_params(sampler: Any) -> dict[str, Any]:
    """Return the values that a `PartialFixedSampler` was given, and none for another sampler."""
    return dict(sampler._fixed_params) if isinstance(sampler, PartialFixedSampler) else {}


@contextmanager
def explaining_optuna_errors() -> Iterator[None]:
    """Turn an error from inside Optuna into ours. One from a space's own code stays as it is."""
    try:
        yield
    except Exception as error:
        modules = (f.f_globals.get("__name__") for f, _ in traceback.walk_tb(error.__traceback__))
        if not any(str(module).startswith("optuna.") for module in modules):
            raise
        step = "Install it" if isinstance(error, ImportError) else "Change the space"
        raise CupolaError(
            f"Optuna could not draw a trial: {first_line(error).rstrip('.')}. "
            f"{step}, or pass another sampler=."
        ) from error


def _innermost(sampler: Any) -> Any:
    return sampler._base_sampler if isinstance(sampler, PartialFixedSampler) else sampler


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silence Optuna's progress logs and its expected warnings for the block."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            warnings.filterwarnings("ignore", "Choices for a categorical distribution")
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
