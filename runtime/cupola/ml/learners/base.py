"""Defines what training needs from a boosting library."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from cupola.core.conf import gpu_of_task
from cupola.core.errors import CupolaError
from cupola.ml.metrics import Target
from cupola_adapters.arrays import Floats, Ints
from cupola_adapters.learners import LearnerInfo

Params = dict[str, Any]
Task = Literal["regression", "quantile", "count", "binary", "multiclass", "ranking"]
Part = Literal["training", "validation"]
Checkpoint = Callable[[Part], Floats]
"""Gives a part's predictions after one round, with the shape (outputs, rows)."""

_MEANS = re.compile(
    r".*(nloglik|logloss|error|entropy).*|(ndcg|map|pre)(@\d+)?-?"
    r"|mphe|huber|fair|quantile|expectile|xentlambda|kldiv|kullback_leibler"
)


@dataclass(frozen=True)
class Rows:
    """Holds encoded rows. The matrix may be a file that is mapped into memory."""

    matrix: Floats
    label: Floats
    weight: Floats | None = None
    offset: Floats | None = None
    group_sizes: Ints | None = None

    def __len__(self) -> int:
        return len(self.label)

    @cached_property
    def total_weight(self) -> float:
        """Return how much these rows count in a mean over workers."""
        if self.group_sizes is not None:
            return len(self.group_sizes)
        return len(self) if self.weight is None else float(self.weight.sum())


@dataclass(frozen=True)
class Table:
    """Holds what one worker trains on."""

    training: Rows
    validation: Rows | None
    category_counts: Mapping[int, int]
    """The number of categories at each categorical feature's position."""
    has_earlier_trees: bool = False
    """Whether the fit continues a model, whose trees must see the values as they are."""


@dataclass(frozen=True)
class WorkerResources:
    """Says what a fit may use where it runs."""

    threads: int
    gpu: int | None = None
    on_disk: bool = False

    def in_this_task(self, rank: int = 0) -> "WorkerResources":
        """Return these resources with the GPU that Spark assigned to this task.

        On one machine, a worker takes the GPU of its rank.
        """
        assigned = gpu_of_task()
        return (
            self if self.gpu is None else replace(self, gpu=rank if assigned is None else assigned)
        )


class Range(NamedTuple):
    """Spans the values of a parameter, which are whole numbers if both ends are."""

    low: float
    high: float
    log: bool = False


class Peers(Protocol):
    """Lets a worker exchange values with the others of its fit."""

    rank: int
    host: str

    def gather(self, value: Any) -> list[Any]:
        """Send this worker's value, and return every worker's, by rank."""


class BoosterTrainer(Protocol):
    """Trains one booster, a round at a time."""

    def update(self) -> None:
        """Add one round."""

    def library_figures(self, part: Part) -> list[float]:
        """Return the metrics that the params name, in their order, as the library computes them."""

    def checkpoint(self, parts: Collection[Part]) -> Checkpoint:
        """Keep these parts' present predictions. Reading them may undo any later rounds."""

    def booster(self, rounds: int) -> Any:
        """Return a copy with only this many of the new rounds, and no hold on the data."""


class ParamsRefusedError(CupolaError):
    """The library refused some parameter. The message is the library's own reason."""


class Learner(ABC):
    """Adapts one boosting library: its parameters, its binned data and its distributed mode."""

    info: ClassVar[LearnerInfo]
    objectives: ClassVar[dict[Task, str]]
    metric_key: ClassVar[str]
    device_key: ClassVar[str]
    quantile_key: ClassVar[str]
    default_metrics: ClassVar[dict[str, str]]
    """For each objective that predicts a quantity, the metric that suits it."""
    logloss_names: ClassVar[dict[str, str]]
    """For each objective under which the library's log loss is ours, that metric's name."""
    automl_space: ClassVar[dict[str, Range | list[Any]]]
    """The shapes of tree that `tune` tries when it is given no space."""
    automl_openings: ClassVar[dict[int, tuple[Any, ...]]]
    """The points of that space to try first, by their place among all the learners' openings.

    Small trees have the early places.
    """

    @property
    def model_params(self) -> tuple[str, ...]:
        """Return the parameters that say what a model predicts, and that its booster may forget."""
        return self.quantile_key, "monotone_constraints", "tweedie_variance_power"

    @abstractmethod
    def canonical(self, name: str) -> str:
        """Return the main name of a parameter. `COMMON` lists those that Cupola takes over."""

    @abstractmethod
    def task_of(self, objective: str) -> Task:
        """Return the task that an objective is for."""

    def target(self, params: Params, family: str) -> Target:
        """Return what a model with these params predicts. `family` is that of its task."""
        objective = str(params["objective"]).lower()
        default = self.default_metrics.get(objective)
        if family != "regression":
            hard = objective == "binary:hinge"  # It gives no probabilities.
            default = "ndcg" if family == "ranking" else "error" if hard else "logloss"
        levels: tuple[float, ...] = ()
        if default == "pinball":
            levels = _numbers(params.get(self.quantile_key, 0.5))
        power = _numbers(params.get("tweedie_variance_power", 1.5)) or (1.5,)
        return Target(
            "survival" if default == "cox" else family, objective, default, levels, power[0]
        )

    @abstractmethod
    def objective_params(self, model_file: bytes) -> Params:
        """Return the quantile level and the variance power that a saved model holds."""

    @abstractmethod
    def metric_names(self, params: Params) -> list[str]:
        """Return the metrics that the params name. The first is the one for early stopping."""

    @abstractmethod
    def with_metrics(self, params: Params, names: list[str]) -> Params:
        """Return params under which the library computes just these metrics."""

    @abstractmethod
    def with_task_defaults(self, params: Params, task: Task, classes: int) -> Params:
        """Add what the task needs, and refuse what would do nothing."""

    @abstractmethod
    def validate_params(self, params: Params, width: int) -> None:
        """Train a round on dummy rows, to refuse on the driver what would fail or be ignored.

        Raises:
            ParamsRefusedError: The library failed, perhaps without naming the parameter.
        """

    def check_constraints(self, params: Params, categorical: Mapping[int, str]) -> None:  # noqa: B027
        """Refuse a constraint that the library cannot put on the categories at these positions."""

    def why_not_distributed(self, params: Params) -> str | None:
        """Return why these parameters need all the rows on one worker, if they do."""
        if unmergeable := [n for n in self.metric_names(params) if not _MEANS.fullmatch(n)]:
            return f"{self.info.title}'s {unmergeable[0]} cannot be added up across workers"
        return None

    def predicts_training_rows(self, params: Params) -> bool:
        """Tell whether a fit can give its predictions for the rows that it trains on."""
        return True

    @abstractmethod
    def has_dropout(self, params: Params) -> bool:
        """Tell whether later rounds rescale earlier trees, so that a fit cannot be cut back."""

    @abstractmethod
    def bytes_per_value(self, has_missing: bool) -> int:
        """Return the memory that one feature value takes at the peak of a fit."""

    @abstractmethod
    def bin(self, table: Table, params: Params, worker_resources: WorkerResources) -> Any:
        """Return the library's form of the data. It serves any fit with the same `binning`."""

    @abstractmethod
    def binning(self, params: Params) -> Params:
        """Return the parameters that binned data fixes."""

    @abstractmethod
    def start(
        self,
        binned: Any,
        params: Params,
        worker_resources: WorkerResources,
        init_booster: Any = None,
    ) -> BoosterTrainer:
        """Return a trainer on binned data, which continues `init_booster` if there is one."""

    @abstractmethod
    def rounds_of(self, booster: Any, rounds: int) -> Any:
        """Return a copy of a finished booster's first rounds."""

    @abstractmethod
    def join_cluster(self, peers: Peers, workers: int) -> AbstractContextManager[Params]:
        """Connect this worker to the others, and yield the parameters that this takes."""


COMMON = {
    **dict.fromkeys(["n_estimators", "num_boost_round", "num_round", "num_iterations"], "rounds"),
    **dict.fromkeys(["early_stopping_rounds", "early_stopping_round"], "early_stopping"),
    **dict.fromkeys(["nthread", "n_jobs", "num_threads"], "threads"),
    "random_state": "seed",
}
"""Names for what is a keyword of `train`, or comes from the session."""


def refused_rows(library: str, objective: str, reason: str) -> CupolaError:
    """Return the error for a first round that failed, though `validate_params` passed."""
    return CupolaError(
        f"{library} cannot train on these rows with objective={objective!r}: {reason.rstrip('.')}. "
        "Check the labels and weights, or choose another objective."
    )


def _numbers(setting: Any) -> tuple[float, ...]:
    """Read a number or a list of them, perhaps as text, to the digits that 32 bits keep."""
    found = re.findall(r"\d*\.?\d+(?:[eE][-+]?\d+)?", str(setting))
    return tuple(float(f"{float(number):.6g}") for number in found)
