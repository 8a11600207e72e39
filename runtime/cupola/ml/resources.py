"""Whether the session can run a fit, decided before any data is read.

Left to itself, Spark retries an impossible barrier stage for ten minutes, and XGBoost trains on the
CPU when it finds no GPU.
"""

import time
from typing import Any

from pyspark.sql import SparkSession

from cupola.core import conf
from cupola.core.errors import CupolaError

_SECONDS_FOR_EXECUTORS = 60


def check_fit(spark: SparkSession, workers: int, on_gpu: bool) -> None:
    """Raise, naming every change that is needed, unless this fit can start."""
    problems = []
    if workers > 1 and spark.conf.get(conf.PORTS_OPEN, "true") != "true":
        problems.append(
            f"Training on {workers} workers needs open ports between them. Add the profile "
            "KUBERNETES_OPEN_PORTS_ALL to @configure, or train on one worker."
        )
    if _has_dynamic_allocation(spark):
        problems.append(
            "Spark cannot start training workers together under dynamic allocation. "
            "Put the profile DYNAMIC_ALLOCATION_DISABLED last in @configure."
        )
    if on_gpu and spark.conf.get(conf.GPU_ENABLED, "true") != "true":
        problems.append(
            "Training on a GPU needs the profile EXECUTOR_GPU_ENABLED. "
            'Add it to @configure, or use device="cpu".'
        )
    if not problems and workers > (slots := task_slots(spark, wait_for=workers)):
        problems.append(
            f"The fit asks for {workers} workers, and the job has {slots} task slot(s). Use the "
            f"profile NUM_EXECUTORS_{1 << (workers - 1).bit_length()}, or at most {slots} workers."
        )
    if not problems and on_gpu and (reason := _why_workers_have_no_gpu(spark, workers)):
        problems.append(
            f"Training on a GPU needs a real GPU as well as EXECUTOR_GPU_ENABLED, and {reason}. "
            'Run it where there is one, or use device="cpu".'
        )
    if problems:
        raise CupolaError("\n".join(problems))


def task_slots(spark: SparkSession, wait_for: int = 1) -> int:
    """How many tasks can run at once. A cluster gets some time to bring its executors up."""
    context = _scala_context(spark)
    allowed = int(spark.conf.get(conf.SLOTS, None) or 2**31)
    deadline = time.monotonic() + _SECONDS_FOR_EXECUTORS
    while True:
        profile = context.resourceProfileManager().defaultResourceProfile()
        running = int(context.maxNumConcurrentTasks(profile))
        if context.isLocal() or running >= wait_for or time.monotonic() > deadline:
            return min(running, allowed)
        if wait_for > allowed:
            return allowed
        time.sleep(0.2)


def _why_workers_have_no_gpu(spark: SparkSession, workers: int) -> str | None:
    from cupola_adapters.native.xgboost_model import why_no_gpu

    if _scala_context(spark).isLocal():
        return why_no_gpu(workers - 1)  # Locally, each worker takes the GPU of its own number.
    tasks = spark.sparkContext.parallelize(range(workers), workers)
    return next(filter(None, tasks.map(lambda _: why_no_gpu(0)).collect()), None)


def _has_dynamic_allocation(spark: SparkSession) -> bool:
    on_cluster = not _scala_context(spark).isLocal()
    real = spark.sparkContext.getConf().get("spark.dynamicAllocation.enabled", "false") == "true"
    return (on_cluster and real) or spark.conf.get(conf.DYNAMIC_ALLOCATION, None) == "true"


def _scala_context(spark: SparkSession) -> Any:
    return spark.sparkContext._jsc.sc()
