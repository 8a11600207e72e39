"""What training needs from a boosting library."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Protocol

import numpy as np

from cupola.core.conf import gpu_of_task
from cupola.core.errors import CupolaError
from cupola_adapters.native.base import Floats

Params = dict[str, Any]
Task = Literal["regression", "quantile", "count", "binary", "multiclass", "ranking"]
Part = Literal["training", "validation"]


@dataclass(frozen=True)
class Rows:
    """Encoded rows. The matrix may be a file that is mapped into memory."""

    matrix: Floats
    label: Floats
    weight: Floats | None = None
    offset: Floats | None = None
    group_sizes: Floats | None = None

    def __len__(self) -> int:
        return len(self.label)

    @property
    def mass(self) -> float:
        """How much these rows count in a mean over workers."""
        if self.group_sizes is not None:
            return len(self.group_sizes)
        return len(self) if self.weight is None else float(self.weight.sum())


@dataclass(frozen=True)
class Table:
    """What one worker trains on."""

    training: Rows
    validation: Rows | None
    category_counts: Mapping[int, int]
    """By feature position."""


@dataclass(frozen=True)
class Site:
    """What a fit may use where it runs."""

    threads: int
    gpu: int | None = None
    on_disk: bool = False

    def in_this_task(self, rank: int = 0) -> "Site":
        """With the GPU that Spark assigned. On one machine, a worker takes that of its rank."""
        assigned = gpu_of_task()
        return (
            self if self.gpu is None else replace(self, gpu=rank if assigned is None else assigned)
        )


class Peers(Protocol):
    rank: int
    host: str

    def gather(self, value: Any) -> list[Any]:
        """Every worker's value, by rank."""


class Growth(Protocol):
    """A booster that is being trained."""

    def grow(self) -> None:
        """Add one round."""

    def measure(self, part: Part) -> dict[str, float]:
        """The learner's own metrics. Early stopping watches the first."""

    def predictions(self, rounds: int) -> Floats:
        """For the validation rows, after this many of the new rounds. Later ones may be lost."""

    def booster(self, rounds: int) -> Any:
        """A copy with only this many of the new rounds, and no hold on the data."""


class ParamsRefusedError(CupolaError):
    """The library refused some parameter. The message is the library's own reason."""


class Learner(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    dtype: ClassVar[type[np.floating[Any]]]
    has_external_memory: ClassVar[bool]
    objectives: ClassVar[dict[Task, str]]
    metric_key: ClassVar[str]
    device_key: ClassVar[str]
    quantile_key: ClassVar[str]

    @abstractmethod
    def canonical(self, name: str) -> str:
        """The one name for a parameter that has several. See `COMMON` for those we take over."""

    @abstractmethod
    def task_of(self, objective: str) -> Task: ...

    @abstractmethod
    def metric_name(self, name: str, task: Task) -> str:
        """The library's name for one of our metrics."""

    @abstractmethod
    def completed(self, params: Params, task: Task, classes: int) -> Params:
        """Add what the task needs, and refuse what would do nothing."""

    @abstractmethod
    def rehearse(self, params: Params, width: int) -> None:
        """Train a round on dummy rows, to refuse on the driver what would fail or be ignored.

        Raises:
            ParamsRefusedError: The library failed, perhaps without naming the parameter.
        """

    @abstractmethod
    def why_not_distributed(self, params: Params) -> str | None:
        """Return why these parameters need all the rows on one worker, if they do."""

    @abstractmethod
    def has_dropout(self, params: Params) -> bool:
        """Tell whether later rounds rescale earlier trees, so that a fit cannot be cut back."""

    @abstractmethod
    def bytes_per_value(self, has_missing: bool) -> int:
        """At the peak of a fit."""

    @abstractmethod
    def bin(self, table: Table, params: Params, site: Site) -> Any:
        """The library's form of the data. It serves any fit with the same `binning`."""

    @abstractmethod
    def binning(self, params: Params) -> Params:
        """The parameters that binned data fixes."""

    @abstractmethod
    def start(self, binned: Any, params: Params, site: Site, earlier: Any = None) -> Growth: ...

    @abstractmethod
    def rounds_of(self, booster: Any, rounds: int) -> Any:
        """A copy of a finished booster's first rounds."""

    @contextmanager
    def hosting(self, workers: int, host: str) -> Iterator[Any]:
        """On the driver, for the length of a distributed fit; gives a ticket for `joined`."""
        yield None

    @abstractmethod
    def joined(self, ticket: Any, peers: Peers) -> AbstractContextManager[Params]:
        """On a worker: connect to the others, and give the parameters that this takes."""


COMMON = {
    **dict.fromkeys(["n_estimators", "num_boost_round", "num_round", "num_iterations"], "rounds"),
    **dict.fromkeys(["early_stopping_rounds", "early_stopping_round"], "early_stopping"),
    **dict.fromkeys(["nthread", "n_jobs", "num_threads"], "threads"),
    "random_state": "seed",
}
"""Names for what is a keyword of `train`, or comes from the session."""


def refused_rows(library: str, objective: str, reason: str) -> CupolaError:
    """Return the error for a first round that failed, though its parameters passed a rehearsal."""
    return CupolaError(
        f"{library} cannot train on these rows with objective={objective!r}: {reason.rstrip('.')}. "
        "Check the labels and weights, or choose another objective."
    )
