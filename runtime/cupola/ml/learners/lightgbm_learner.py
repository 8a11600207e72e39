"""Trains with LightGBM."""

import re
import socket
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from cupola.core.errors import CupolaError, did_you_mean
from cupola.ml.learners.base import (
    COMMON,
    Checkpoint,
    Learner,
    Params,
    ParamsRefusedError,
    Part,
    Peers,
    Range,
    Rows,
    Table,
    Task,
    WorkerResources,
    refused_rows,
)
from cupola_adapters.arrays import Floats
from cupola_adapters.learners import LEARNERS

_DEFAULT_METRICS = {
    "rmse": "regression regression_l2 l2 mean_squared_error mse l2_root root_mean_squared_error "
    "rmse",
    "mae": "regression_l1 l1 mean_absolute_error mae huber fair",
    "mape@1": "mape mean_absolute_percentage_error",  # This objective divides by at least 1.
    "pinball": "quantile",
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": "tweedie",
    "cross_entropy": "cross_entropy xentropy",
    "cross_entropy_lambda": "cross_entropy_lambda xentlambda",
}
_NO_METRIC = ("", "none", "null", "custom", "na")
_TASKS: list[tuple[str, Task]] = [
    ("binary", "binary"),
    ("multiclass|softmax|multiclassova|multiclass_ova|ova|ovr", "multiclass"),
    ("lambdarank|.*xe_?ndcg.*", "ranking"),
    ("quantile", "quantile"),
    ("poisson", "count"),
]
# LightGBM accepts these without a word, unless the other parameter has a matching value.
_NEEDS = {
    "alpha": ("objective", "quantile|huber"),
    "fair_c": ("objective", "fair"),
    "tweedie_variance_power": ("objective", "tweedie"),
    "poisson_max_delta_step": ("objective", "poisson"),
    "is_unbalance|scale_pos_weight": ("objective", "binary|.*ov[ar]"),
    "(pos|neg)_bagging_fraction": ("objective", "binary"),
    "lambdarank_.*": ("objective", "lambdarank"),
    "drop_rate|max_drop|skip_drop|uniform_drop": ("boosting", "dart"),
}
_SET_BY_CUPOLA = (
    "tree_learner num_machines machines local_listen_port pre_partition categorical_feature"
)
_BINNING = re.compile(
    "seed|max_bin.*|min_data_in_bin|bin_construct_sample_cnt|data_random_seed|is_enable_sparse"
    "|enable_bundle|use_missing|zero_as_missing|linear_tree|forcedbins_filename"
)
_DUMMY_ROWS = 1000  # Enough that a small bagging fraction leaves some.
_FIXED = {"verbosity": -1, "deterministic": True, "feature_pre_filter": False}


class LightGBM(Learner):
    """Implements `Learner` for LightGBM."""

    info = LEARNERS["lightgbm"]
    metric_key = "metric"
    device_key = "device_type"
    quantile_key = "alpha"
    objectives: ClassVar[dict[Task, str]] = {
        "regression": "regression",
        "quantile": "quantile",
        "count": "poisson",
        "binary": "binary",
        "multiclass": "multiclass",
        "ranking": "lambdarank",
    }
    default_metrics: ClassVar[dict[str, str]] = {
        objective: metric
        for metric, names in _DEFAULT_METRICS.items()
        for objective in names.split()
    }
    logloss_names: ClassVar[dict[str, str]] = {
        "binary": "binary_logloss",
        "multiclass": "multi_logloss",
    }
    automl_space: ClassVar[dict[str, Range | list[Any]]] = {
        "num_leaves": Range(4, 256, log=True),
        "min_data_in_leaf": Range(2, 300, log=True),
        "feature_fraction": Range(0.3, 1),
        "bagging_fraction": [1.0, 0.8],
        "lambda_l2": Range(0.01, 100, log=True),
        "max_bin": [255, 1023],
    }
    automl_openings: ClassVar[dict[int, tuple[Any, ...]]] = {
        1: (24, 20, 0.6, 1.0, 1.0, 255),
        3: (8, 5, 0.5, 1.0, 0.1, 1023),
        4: (64, 20, 0.5, 1.0, 10.0, 1023),
        6: (128, 100, 0.8, 0.8, 1.0, 255),
    }

    def canonical(self, name: str) -> str:
        """Return a parameter's main name. SynapseML's are LightGBM's own in camel case."""
        main = _main_names().get(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower(), name)
        return COMMON.get(main, main)

    def task_of(self, objective: str) -> Task:
        """Return the task of an objective, under any of its aliases."""
        tasks = (task for names, task in _TASKS if re.fullmatch(names, objective.lower()))
        return next(tasks, "regression")

    def objective_params(self, model_file: bytes) -> Params:
        """Read the quantile level and the variance power from a saved model."""
        settings = model_file.rpartition(b"\nparameters:")[2].decode()
        found = re.findall(r"^\[(alpha|tweedie_variance_power): (.*)\]", settings, re.MULTILINE)
        return {"alpha": None} | dict(found)

    def metric_names(self, params: Params) -> list[str]:
        """Return the metrics in `metric`, the ranking ones at each depth of `eval_at`."""
        depths = _items(params.get("eval_at", ""))
        names = []
        for name in _items(params.get(self.metric_key, "ndcg" if depths else "")):
            is_cut = depths and name in ("ndcg", "lambdarank", "map", "mean_average_precision")
            names += [f"{name}@{depth}" for depth in depths] if is_cut else [name]
        return names

    def with_metrics(self, params: Params, names: list[str]) -> Params:
        """Return params whose `metric` is just these names."""
        others = {name: value for name, value in params.items() if name != "eval_at"}
        return others | {self.metric_key: names or "None"}

    def with_task_defaults(self, params: Params, task: Task, classes: int) -> Params:
        """Add what the task and bagging need, and refuse what LightGBM would ignore."""
        for name in params:
            _check_has_effect(name, params)
        for name in ("forcedsplits_filename", "forcedbins_filename"):
            if params.get(name) and not Path(params[name]).is_file():  # LightGBM would go on.
                raise CupolaError(f"There is no file {params[name]}. Check {name}.")
        params = dict(params)
        if task == "multiclass":
            params["num_class"] = classes
        if task == "quantile":
            params.setdefault("alpha", 0.5)
        if any(name.endswith("bagging_fraction") and params[name] != 1 for name in params):
            params.setdefault("bagging_freq", 1)  # Without it, no rows are sampled.
        return params

    def validate_params(self, params: Params, width: int) -> None:
        """Train a round on dummy rows, and refuse bad parameters and unknown metrics."""
        import lightgbm

        settings, labels = params | _FIXED | {"num_threads": 1}, np.ones(_DUMMY_ROWS)
        rows = np.zeros((_DUMMY_ROWS, width), np.float32)
        data = lightgbm.Dataset(rows, labels, group=[_DUMMY_ROWS], params=settings)
        try:
            booster = lightgbm.Booster(settings, data)
            booster.update()
        except (lightgbm.basic.LightGBMError, ValueError, TypeError) as error:
            raise ParamsRefusedError(_reason(error)) from None
        if len(booster.eval_train()) != len(self.metric_names(params)):  # It skips unknown ones.
            raise ParamsRefusedError("It has no such metric for this task.")

    def check_constraints(self, params: Params, categorical: Mapping[int, str]) -> None:
        """Refuse a monotone constraint on a category, at which LightGBM aborts the process."""
        signs = re.findall(r"[\d.]+", str(params.get("monotone_constraints")))
        for position, sign in enumerate(signs):
            if position in categorical and sign.strip("0."):
                raise CupolaError(
                    f"monotone_constraints constrains {categorical[position]!r}, whose categories "
                    "have no order. Put a 0 in its place, or name the features with monotone=."
                )

    def why_not_distributed(self, params: Params) -> str | None:
        """Return why the fit needs one worker, as linear trees do, or None."""
        if str(params.get("linear_tree")).lower() in ("true", "+"):
            return "LightGBM cannot fit linear trees across workers"
        if params.get("forcedsplits_filename"):
            return "LightGBM cannot force splits across workers"
        if str(params.get("monotone_constraints_method", "basic")).lower() != "basic":
            return "across workers, LightGBM has only the basic monotone_constraints_method"
        return super().why_not_distributed(params)

    def predicts_training_rows(self, params: Params) -> bool:
        """Tell whether the training rows can be predicted, which they cannot under dart.

        Asked for them then, LightGBM drops the next round's trees from the model.
        """
        return not self.has_dropout(params)

    def has_dropout(self, params: Params) -> bool:
        """Tell whether the params turn dart on."""
        return str(params.get("boosting")).lower() == "dart"

    def bytes_per_value(self, has_missing: bool) -> int:
        """Return the peak bytes for one value."""
        return 3

    def binning(self, params: Params) -> Params:
        """Return the parameters that a constructed dataset fixes."""
        return {name: value for name, value in params.items() if _BINNING.fullmatch(name)}

    def bin(self, table: Table, params: Params, worker_resources: WorkerResources) -> Any:
        """Return datasets left unconstructed, as workers agree on bins only once connected."""
        import lightgbm

        def dataset(rows: Rows, reference: Any = None) -> Any:
            return lightgbm.Dataset(
                rows.matrix,
                rows.label,
                reference=reference,
                weight=rows.weight,
                group=rows.group_sizes,
                init_score=rows.offset,
                categorical_feature=sorted(table.category_counts),
            )

        found = {"training": dataset(table.training)}
        if table.validation:
            found["validation"] = dataset(table.validation, found["training"])
        return found

    def start(
        self,
        binned: Any,
        params: Params,
        worker_resources: WorkerResources,
        init_booster: Any = None,
    ) -> "_Trainer":
        """Return a deterministic trainer that uses the worker's threads."""
        # Left to choose, LightGBM times both ways, and the model follows the clock.
        layout = (
            {} if {"force_col_wise", "force_row_wise"} & params.keys() else {"force_col_wise": True}
        )
        return _Trainer(
            binned,
            _FIXED | layout | params | {"num_threads": worker_resources.threads},
            init_booster,
        )

    def rounds_of(self, booster: Any, rounds: int) -> Any:
        """Return a copy of a booster's first rounds, refusing a random forest."""
        if "\naverage_output\n" in booster.model_to_string(1):
            raise CupolaError(
                "The earlier model is a random forest, whose trees are averaged, so rounds cannot "
                "be added to it. Train anew."
            )
        return _first_rounds(booster, rounds)

    @contextmanager
    def join_cluster(self, peers: Peers, workers: int) -> Iterator[Params]:
        """Exchange addresses with the peers, and yield LightGBM's network parameters."""
        from lightgbm.basic import _LIB  # type: ignore[attr-defined]

        with socket.create_server((peers.host, 0)) as reserved:
            port = reserved.getsockname()[1]
            machines = peers.gather(f"{peers.host}:{port}")
        try:
            yield {
                "tree_learner": "data",
                "pre_partition": True,
                "machines": ",".join(machines),
                "num_machines": workers,
                "local_listen_port": port,
            }
        finally:
            _LIB.LGBM_NetworkFree()  # Or the next fit in this process waits for the old peers.


class _Trainer:
    """Implements `BoosterTrainer` for LightGBM."""

    def __init__(self, datasets: dict[Part, Any], params: Params, init_booster: Any) -> None:
        self._datasets, self._params, self._init_booster = datasets, params, init_booster
        self._booster: Any = None
        self._iterations: list[int] = []
        """The model's size after each round. A round that finds no split adds nothing."""

    def update(self) -> None:
        if self._booster:
            self._booster.update()
        else:
            self._first_update()
        self._iterations.append(self._booster.current_iteration())

    def _first_update(self) -> None:
        from lightgbm.basic import LightGBMError
        from lightgbm.engine import train  # MLflow's autologging replaces `lightgbm.train`.

        held_out = self._datasets.get("validation")
        try:
            self._booster = train(
                self._params,
                self._datasets["training"],
                num_boost_round=1,
                valid_sets=[held_out] if held_out else None,
                init_model=self._init_booster,
                keep_training_booster=True,
            )
        except LightGBMError as error:
            raise refused_rows(
                LightGBM.info.title, self._params["objective"], _reason(error)
            ) from error
        # `join_cluster` frees the network. A late finalizer would cut off a later fit.
        self._booster.network = False
        is_shared = self._params.get("num_machines", 1) > 1
        if is_shared and "[tree_learner: data]" not in self._booster.model_to_string(1):
            raise CupolaError(
                "With these params, LightGBM would train on one worker's rows alone. "
                "Pass workers=1."
            )

    def library_figures(self, part: Part) -> list[float]:
        return [float(result[2]) for result in self._evaluate(part)]

    def checkpoint(self, parts: Collection[Part]) -> Checkpoint:
        return partial(self._predictions, self._iterations[-1])

    def booster(self, rounds: int) -> Any:
        return _first_rounds(self._booster, self._iterations[rounds - 1])

    def _predictions(self, iterations: int, part: Part) -> Floats:
        """Return a part's predictions after this many iterations.

        Undoing rounds is quicker than predicting. Only a metric is handed the scores.
        """
        while self._booster.current_iteration() > iterations:
            self._booster.rollback_one_iter()
        seen: list[Floats] = []

        def keep(predictions: Floats, _: Any) -> list[Any]:
            seen.append(np.atleast_2d(predictions.T).copy())
            return []

        self._evaluate(part, keep)
        return seen[0]

    def _evaluate(self, part: Part, metric: Any = None) -> Any:
        booster = self._booster
        return booster.eval_train(metric) if part == "training" else booster.eval_valid(metric)


def _items(setting: Any) -> list[str]:
    """Read a setting that is one value, a list, or text with commas."""
    values = setting if isinstance(setting, list | tuple | set) else str(setting).split(",")
    items = (str(value).strip().lower() for value in values)
    return [item for item in items if item not in _NO_METRIC]


def _reason(error: Exception) -> str:
    """Return LightGBM's message without its source file."""
    return re.sub(r" at /\S+, line \d+ \.", "", str(error)).strip()


def _first_rounds(booster: Any, rounds: int) -> Any:
    import lightgbm

    text = booster.model_to_string(rounds)
    # The workers' addresses are no part of the model.
    text = re.sub(r"\[(machines|local_listen_port|num_machines): .*\]\n", "", text)
    return lightgbm.Booster(model_str=text)


def _check_has_effect(name: str, params: Params) -> None:
    if name in _SET_BY_CUPOLA.split():
        raise CupolaError(
            f"Cupola sets {name!r} itself, from workers= and categorical=. Remove it."
        )
    if name not in _main_names():
        raise CupolaError(f"LightGBM has no parameter {name!r}.{did_you_mean(name, _main_names())}")
    for names, (other, values) in _NEEDS.items():
        if re.fullmatch(names, name) and not re.fullmatch(values, str(params.get(other))):
            raise CupolaError(
                f"{name!r} does nothing unless {other} is {values.replace('|', ' or ')}. "
                "Set that too, or leave it out."
            )


@cache
def _main_names() -> dict[str, str]:
    from lightgbm.basic import _ConfigAliases

    aliases = _ConfigAliases._get_all_param_aliases()
    return {alias: main for main, names in aliases.items() for alias in names}
