"""Trains with XGBoost."""

import ctypes
import json
import os
import re
import socket
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.core.names import as_names
from cupola.ml.learners.base import (
    COMMON,
    Checkpoint,
    Learner,
    Params,
    ParamsRefusedError,
    Part,
    Peers,
    Range,
    Table,
    Task,
    WorkerResources,
    refused_rows,
)
from cupola_adapters.arrays import Floats
from cupola_adapters.learners import LEARNERS

_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
}
# XGBoost accepts these without a word, under objectives or growth policies that ignore them.
_NEEDS = {"scale_pos_weight": ("binary",), "num_class": ("multiclass",)}
# One cannot read binned data, and the other needs two label columns.
_UNSUPPORTED = {"booster": "gblinear", "objective": "survival:aft"}
_HIST_UPDATER = "grow_quantile_histmaker"
_SECONDS_HELD_BACK = 8 * 3600
_SECONDS_TO_FINISH_A_MESSAGE = 5
_SECONDS_FOR_WORKERS_TO_LEAVE = 30


class XGBoost(Learner):
    """Implements `Learner` for XGBoost, on CPUs or a GPU."""

    info = LEARNERS["xgboost"]
    metric_key = "eval_metric"
    device_key = "device"
    quantile_key = "quantile_alpha"
    objectives: ClassVar[dict[Task, str]] = {
        "regression": "reg:squarederror",
        "quantile": "reg:quantileerror",
        "count": "count:poisson",
        "binary": "binary:logistic",
        "multiclass": "multi:softprob",
        "ranking": "rank:ndcg",
    }
    default_metrics: ClassVar[dict[str, str]] = {
        "reg:squarederror": "rmse",
        "reg:linear": "rmse",
        "reg:squaredlogerror": "rmsle",
        "reg:absoluteerror": "mae",
        "reg:pseudohubererror": "mae",
        "reg:quantileerror": "pinball",
        "reg:logistic": "cross_entropy",
        "binary:logistic": "cross_entropy",
        "reg:gamma": "gamma",
        "reg:tweedie": "tweedie",
        "count:poisson": "poisson",
        "survival:cox": "cox",
    }
    logloss_names: ClassVar[dict[str, str]] = {
        "binary:logistic": "logloss",
        "multi:softprob": "mlogloss",
    }
    automl_space: ClassVar[dict[str, Range | list[Any]]] = {
        "max_depth": Range(3, 10),
        "min_child_weight": Range(0.1, 100, log=True),
        "colsample_bytree": Range(0.3, 1),
        "subsample": Range(0.6, 1),
        "reg_lambda": Range(0.01, 100, log=True),
        "max_bin": [255, 1023],
    }
    automl_openings: ClassVar[dict[int, tuple[Any, ...]]] = {
        2: (5, 1.0, 0.6, 0.9, 1.0, 255),
        5: (8, 5.0, 0.6, 0.9, 10.0, 1023),
    }

    def canonical(self, name: str) -> str:
        """Return a parameter's main name, such as `learning_rate` for `eta`."""
        return COMMON.get(name) or _ALIASES.get(name, name)

    def task_of(self, objective: str) -> Task:
        """Return the task of an objective, which is regression unless its name says otherwise."""
        families: dict[str, Task] = {"binary": "binary", "multi": "multiclass", "rank": "ranking"}
        tasks = {name: task for task, name in self.objectives.items()}
        return tasks.get(objective) or families.get(objective.partition(":")[0], "regression")

    def objective_params(self, model_file: bytes) -> Params:
        """Read the quantile level and the variance power from a saved model."""
        objective = model_file[model_file.rindex(b'"objective":{') :]
        found = re.findall(rb'"(quantile_alpha|tweedie_variance_power)":"(.*?)"', objective)
        return {name.decode(): value.decode() for name, value in found}

    def metric_names(self, params: Params) -> list[str]:
        """Return `eval_metric` in reverse, since XGBoost stops by the last of several."""
        names = params.get(self.metric_key, [])
        if not isinstance(names, str | list | tuple):
            raise CupolaError(
                f"eval_metric is a name or a list of names; got a {type(names).__name__}. "
                "Pass a function as metric=."
            )
        return [str(name) for name in reversed(as_names(names))]

    def with_metrics(self, params: Params, names: list[str]) -> Params:
        """Return params whose `eval_metric` is just these names."""
        others = {name: value for name, value in params.items() if name != self.metric_key}
        return others | {self.metric_key: names} if names else others

    def with_task_defaults(self, params: Params, task: Task, classes: int) -> Params:
        """Add the level or the class count, and refuse what cannot train on binned data."""
        for name in params.keys() & _NEEDS.keys():
            if task not in _NEEDS[name]:
                raise CupolaError(f"{name!r} does nothing in a {task} task. Leave it out.")
        if params.get("tree_method", "hist") not in ("hist", "auto"):
            raise CupolaError("Only tree_method='hist' trains on binned data. Leave it out.")
        if not str(params.get("updater", _HIST_UPDATER)).startswith(_HIST_UPDATER):
            raise CupolaError(f"Only updater={_HIST_UPDATER!r} trains on binned data. Remove it.")
        for name, value in _UNSUPPORTED.items():
            if params.get(name) == value:
                raise CupolaError(
                    f"train does not support {name}={value!r}. Fit it with XGBoost itself, and "
                    "wrap the result in BoosterModelAdapter."
                )
        if task == "quantile" and "reg_alpha" in params and "quantile_alpha" not in params:
            raise CupolaError("In XGBoost, alpha is a penalty. Give the level as quantile_alpha.")
        params = ({"quantile_alpha": 0.5} if task == "quantile" else {}) | params
        if task == "multiclass":  # multi:softmax grows the same trees, and hides probabilities.
            params |= {"num_class": classes, "objective": self.objectives[task]}
        if not isinstance(signs := params.get("monotone_constraints", ""), str):
            params["monotone_constraints"] = f"({', '.join(map(str, np.atleast_1d(signs)))})"
        if not isinstance(groups := params.get("interaction_constraints", ""), str):
            params["interaction_constraints"] = json.dumps(groups)
        return params

    def validate_params(self, params: Params, width: int) -> None:
        """Train a round on dummy rows, and refuse parameters that fail or go unused.

        Only XGBoost knows which names an objective reads, and it says so only in a warning.
        """
        import xgboost

        data = xgboost.DMatrix(np.zeros((2, width)), label=[1, 1], group=[2], nthread=1)
        # XGBoost 3.0 refuses the base score that it would estimate from these labels.
        settings = {"base_score": 0.5} | params
        settings |= {"validate_parameters": True, "nthread": 1, "verbosity": 1}
        try:
            with _messages() as caught:
                xgboost.Booster(settings, [data]).update(data, 0)
        except (ValueError, TypeError) as error:  # XGBoostError is a ValueError.
            raise ParamsRefusedError(_reason(error)) from None
        for warning in caught:
            if unused := re.search(r'Parameters: \{ "(.*?)"', warning.decode()):
                hint = did_you_mean(unused[1], _known_names())
                if unused[1] in _known_names():
                    hint = " The objective or booster does not read it; leave it out."
                raise CupolaError(f"XGBoost has no use for the parameter {unused[1]!r}.{hint}")

    def why_not_distributed(self, params: Params) -> str | None:
        """Return why the fit needs one worker, as Cox's objective does, or None."""
        if params.get("objective") == "survival:cox":
            return "Cox's likelihood compares each row with all the others"
        return super().why_not_distributed(params)

    def has_dropout(self, params: Params) -> bool:
        """Tell whether the params turn dart on."""
        # Since XGBoost 3.3, these turn dropout on without the booster's name.
        return params.get("booster") == "dart" or any(map(params.get, ["rate_drop", "one_drop"]))

    def bytes_per_value(self, has_missing: bool) -> int:
        """Return the peak bytes for one value, which are more where some are missing."""
        return 7 if has_missing else 3

    def binning(self, params: Params) -> Params:
        """Return `max_bin`, and what decides how missing values are filled."""
        from cupola.ml.learners.xgboost_missing import filling_for

        return {
            "max_bin": int(params.get("max_bin", 256)),
            "filling": filling_for(params),
            "classes": params.get("num_class", 0),
        }

    def bin(self, table: Table, params: Params, worker_resources: WorkerResources) -> Any:
        """Return XGBoost's matrices for the table."""
        from cupola.ml.learners.xgboost_data import bin_table

        return bin_table(table, worker_resources, **self.binning(params))

    def start(
        self,
        binned: Any,
        params: Params,
        worker_resources: WorkerResources,
        init_booster: Any = None,
    ) -> "_Trainer":
        """Return a trainer that uses the worker's threads and GPU."""
        device = "cpu" if worker_resources.gpu is None else f"cuda:{worker_resources.gpu}"
        return _Trainer(
            binned, params | {"nthread": worker_resources.threads, "device": device}, init_booster
        )

    def rounds_of(self, booster: Any, rounds: int) -> Any:
        """Return a copy of a booster's first rounds, refusing a linear model."""
        import xgboost

        if json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear":
            raise CupolaError("The earlier model is linear, and train adds only trees. Train anew.")
        document = json.loads(booster[:rounds].save_raw("json"))
        trees = document["learner"]["gradient_booster"]
        # The rows come as codes, which XGBoost 3.4 refuses for a model that has category lists.
        trees.get("gbtree", trees)["model"].pop("cats", None)
        kept = xgboost.Booster(model_file=bytearray(json.dumps(document).encode()))
        kept.set_attr(best_iteration=None, best_score=None)
        kept.feature_names = None
        return kept

    @contextmanager
    def join_cluster(self, peers: Peers, workers: int) -> Iterator[Params]:
        """Join XGBoost's collective for the block. Rank 0 runs its tracker."""
        from xgboost import config_context
        from xgboost.collective import CommunicatorContext

        peers.gather(None)  # Reading a shard can take longer than the tracker waits.
        with nullcontext() if peers.rank else _run_tracker(workers, peers.host) as own:
            tracker_args = peers.gather(own)[0]
            with (
                config_context(verbosity=0),
                CommunicatorContext(**tracker_args, dmlc_task_id=f"{peers.rank:05}"),
            ):
                yield {}
                peers.gather(None)  # The tracker must not be left waiting for a slow worker.


class _Trainer:
    """Implements `BoosterTrainer` for XGBoost."""

    def __init__(self, binned: Any, params: Params, init_booster: Any) -> None:
        import xgboost

        matrices, self._layout = binned
        self._matrices: dict[Part, Any] = matrices
        self._booster = xgboost.Booster(params, list(matrices.values()), model_file=init_booster)
        self._before = self._round = init_booster.num_boosted_rounds() if init_booster else 0
        self._device, self._objective = params["device"], params["objective"]
        self._metrics = params.get(XGBoost.metric_key, [])
        self._outputs: dict[Part, Floats] = {}

    def update(self) -> None:
        self._outputs = {}
        if self._round == self._before:
            self._first_update()
        else:
            self._booster.update(self._matrices["training"], self._round)
        self._round += 1

    def _first_update(self) -> None:
        from xgboost.core import XGBoostError

        try:
            self._booster.update(self._matrices["training"], self._round)
        except XGBoostError as error:
            raise refused_rows(XGBoost.info.title, self._objective, _reason(error)) from error
        if self._device != "cpu":
            used = json.loads(self._booster.save_config())["learner"]["generic_param"]["device"]
            if used != self._device:
                raise CupolaError(f"XGBoost finds no device {self._device}. Use device='cpu'.")

    def library_figures(self, part: Part) -> list[float]:
        from xgboost.core import XGBoostError

        try:
            line = self._booster.eval_set([(self._matrices[part], "")], output_margin=False)
        except XGBoostError as error:
            raise CupolaError(
                f"XGBoost cannot measure eval_metric={listed(self._metrics)} on the {part} rows: "
                f"{_reason(error).rstrip('.')}. Choose a metric that suits the labels."
            ) from error
        return [float(field.rpartition(":")[2]) for field in line.split("\t")[1:]]

    def checkpoint(self, parts: Collection[Part]) -> Checkpoint:
        """Keep these parts' present predictions.

        XGBoost caches the margins of these matrices, so it applies only the newest trees.
        """
        from scipy.special import expit, softmax

        # In 32 bits, probabilities near 1 would tie.
        link = {
            "binary:logistic": expit,
            "binary:logitraw": expit,
            "multi:softprob": partial(softmax, axis=0),
        }.get(self._objective, np.asarray)
        outputs = self._outputs
        for part in set(parts) - outputs.keys():
            outputs[part] = self._booster.predict(
                self._matrices[part],
                output_margin=link is not np.asarray,
                validate_features=False,
                strict_shape=True,
            )
        return lambda part: link(outputs[part].T.astype(np.float64, order="C"))

    def booster(self, rounds: int) -> Any:
        kept = self._booster[: self._before + rounds]
        kept.set_param("device", "cpu")
        if self._layout:
            self._layout.restore(kept)
        return kept


def _reason(error: Exception) -> str:
    """Return XGBoost's message without its time, source file and stack trace."""
    return re.sub(r"\[[\d:]+\] \S+ ", "", str(error).partition("Stack trace")[0]).strip()


@contextmanager
def _run_tracker(workers: int, host: str) -> Iterator[Any]:
    """Run XGBoost's tracker for the block, and yield its arguments for the workers."""
    from xgboost.core import XGBoostError
    from xgboost.tracker import RabitTracker

    tracker = RabitTracker(n_workers=workers, host_ip=host, sortby="task")
    tracker.start()
    try:
        tracker_args = tracker.worker_args()
        _ignore_silent_callers(int(tracker_args["dmlc_tracker_port"]))
        yield tracker_args
        tracker.wait_for(_SECONDS_FOR_WORKERS_TO_LEAVE)
    finally:
        with suppress(XGBoostError):  # It raises after a worker was lost.
            tracker.free()


def _ignore_silent_callers(port: int) -> None:
    """Keep silent connections from the tracker, which would wait on each for ever.

    Workers speak first, so Linux can hold back a connection until it has sent something. The
    tracker has no setting for that, or for its socket's timeout.
    """
    if sys.platform != "linux":
        return
    import psutil

    for found in psutil.net_connections("tcp"):
        if (found.pid, found.status, found.laddr[1:]) == (os.getpid(), psutil.CONN_LISTEN, (port,)):
            with socket.fromfd(found.fd, found.family, found.type) as listener:
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, _SECONDS_HELD_BACK)
                timeout = struct.pack("ll", _SECONDS_TO_FINISH_A_MESSAGE, 0)
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)


@contextmanager
def _messages() -> Iterator[list[bytes]]:
    """Capture what XGBoost logs on this thread.

    It raises warnings only on the thread that imported it.
    """
    from xgboost.core import _LIB

    messages: list[bytes] = []
    keep = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(messages.append)
    _LIB.XGBRegisterLogCallback(keep)
    try:
        yield messages
    finally:
        _LIB.XGBRegisterLogCallback(_LIB.callback)


@cache
def _known_names() -> frozenset[str]:
    import xgboost

    of_objectives = ["quantile_alpha", "huber_slope", "tweedie_variance_power"]
    return frozenset([*xgboost.XGBRegressor().get_params(), *_ALIASES, *of_objectives])
