"""Finds what the Spark session offers a fit, before any data is read.

Left to itself, Spark retries an impossible barrier stage for ten minutes, and XGBoost trains on the
CPU when it finds no GPU.
"""

import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Condition

from pyspark.sql import SparkSession

from cupola.core import conf
from cupola.core.errors import CupolaError
from cupola.spark.capabilities import capabilities
from cupola.spark.executors import is_cluster, on_executors, prepare_executors

_SECONDS_FOR_EXECUTORS = 60
_SECONDS_FOR_THE_REST = 10
_LOOPBACK = "127.0.0.1"
_OVERHEAD_FACTOR = "0.1"
_MIN_OVERHEAD_MEGABYTES = 384

_slots_changed = Condition()
_slots_taken = 0


def check_fit(spark: SparkSession, workers: int, on_gpu: bool, in_barrier: bool = True) -> None:
    """Raise, naming every change that is needed, unless this fit can start."""
    problems = []
    if workers > 1 and not has_open_ports(spark):
        problems.append(
            f"Training on {workers} workers needs open ports between them. Add the profile "
            "KUBERNETES_OPEN_PORTS_ALL to @configure, or train on one worker."
        )
    if in_barrier and has_dynamic_allocation(spark):
        problems.append(
            "Spark cannot start training workers together under dynamic allocation. "
            "Put the profile DYNAMIC_ALLOCATION_DISABLED last in @configure."
        )
    elif in_barrier and not capabilities(spark).allows_barrier:
        problems.append(
            "This Spark Connect server does not run barrier stages, in which training workers "
            "start together. Train on one worker, with cupola.train."
        )
    if on_gpu and spark.conf.get(conf.GPU_ENABLED, "true") != "true":
        problems.append(
            "Training on a GPU needs the profile EXECUTOR_GPU_ENABLED. "
            'Add it to @configure, or use device="cpu".'
        )
    if not problems and in_barrier and workers > (slots := task_slots(spark, wait_for=workers)):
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


@contextmanager
def slots_reserved(spark: SparkSession, workers: int) -> Iterator[None]:
    """Reserve task slots for the block, waiting until they are free.

    Fits on several threads take turns, and so never ask for more slots than there are.
    """
    global _slots_taken
    slots = max(workers, task_slots(spark))
    with _slots_changed:
        _slots_changed.wait_for(lambda: _slots_taken + workers <= slots)
        _slots_taken += workers
    try:
        yield
    finally:
        with _slots_changed:
            _slots_taken -= workers
            _slots_changed.notify_all()


def task_slots(
    spark: SparkSession, wait_for: int = 1, seconds: float = _SECONDS_FOR_EXECUTORS
) -> int:
    """Return how many tasks can run at once. A cluster gets some time to bring its executors up."""
    session = capabilities(spark)
    allowed = int(spark.conf.get(conf.SLOTS, None) or 2**31)
    deadline = time.monotonic() + seconds
    while True:
        running = session.task_slots
        if session.is_one_machine or running >= wait_for or time.monotonic() > deadline:
            return min(running, allowed)
        if wait_for > allowed:
            return allowed
        time.sleep(0.2)


def useful_slots(spark: SparkSession) -> int:
    """Return the slots that have a core behind them, once the requested executors are up."""
    session = capabilities(spark)
    if not session.is_cluster:
        return max(1, min(task_slots(spark), conf.usable_cores() // task_cpus(spark)))
    task_slots(spark)
    asked = int(session.setting("spark.executor.instances", "0"))
    deadline = time.monotonic() + _SECONDS_FOR_THE_REST
    while (up := session.executors) is not None and up < asked and time.monotonic() < deadline:
        time.sleep(0.2)
    return max(1, task_slots(spark, seconds=0))


def driver_address(spark: SparkSession) -> tuple[str, str]:
    """Return the host by which tasks reach the driver, and the one on which it listens for them."""
    session = capabilities(spark)
    if not session.tasks_reach_driver:
        raise CupolaError("Through Spark Connect, tasks cannot connect to this process.")
    if not session.is_cluster:
        return _LOOPBACK, _LOOPBACK
    host = session.setting("spark.driver.host")
    # Spark writes an IPv6 address in brackets.
    return host.strip("[]"), session.setting("spark.driver.bindAddress", host).strip("[]")


def driver_cores(spark: SparkSession) -> int:
    """Return the cores that this process may use. A cluster reserves some for its driver."""
    session = capabilities(spark)
    if session.is_cluster and not session.is_connect:
        return int(session.setting("spark.driver.cores", "1"))
    return conf.usable_cores()


def task_cpus(spark: SparkSession) -> int:
    """Return the number of cores that Spark gives each task."""
    return capabilities(spark).task_cpus


def has_open_ports(spark: SparkSession) -> bool:
    """Tell whether the job's profiles let workers connect to each other."""
    return spark.conf.get(conf.PORTS_OPEN, "true") == "true"


def has_dynamic_allocation(spark: SparkSession) -> bool:
    """Tell whether the cluster, or a profile, turns dynamic allocation on."""
    is_asked_for = spark.conf.get(conf.DYNAMIC_ALLOCATION, None) == "true"
    return is_asked_for or capabilities(spark).has_dynamic_allocation


def memory_per_worker(spark: SparkSession, workers: int) -> int:
    """Return a worker's bytes outside the JVM's heap, where Python and the learners live."""
    session = capabilities(spark)
    if not session.is_cluster:
        return conf.free_memory() // workers
    granted = executor_memory_outside_heap(session.setting, session.master, spark.version)
    executors = session.executors
    if granted is None or executors is None:
        prepare_executors(spark)
        free = dict(on_executors(spark, lambda: (platform.node(), conf.free_memory())))
        # Connect does not count the executors, but there is at least one on each host.
        granted, executors = granted or min(free.values()), executors or len(free)
    return granted // -(-workers // max(1, executors))


def executor_memory_outside_heap(
    setting: Callable[[str, str], str], master: str, spark_version: str
) -> int | None:
    """Return the bytes that Spark adds to an executor's heap, or None if nothing sets a limit.

    `setting` takes a key and its default. The sum is how Spark sizes a pod or a container.
    """

    def megabytes(key: str, default: str = "0", unit: str = "m") -> int:
        return conf.size_in_bytes(setting(key, default), unit) >> 20

    overhead = megabytes("spark.executor.memoryOverhead")
    python = megabytes("spark.executor.pyspark.memory")
    off_heap = 0
    if setting("spark.memory.offHeap.enabled", "false").lower() == "true":
        off_heap = megabytes("spark.memory.offHeap.size", unit="b")
    factor = _OVERHEAD_FACTOR
    if master.startswith("k8s"):
        # Only cluster mode sets these two, to 0.4 and "python".
        factor = setting("spark.kubernetes.memoryOverheadFactor", factor)
        if setting("spark.kubernetes.resource.type", "") != "python":
            python = 0
    elif not (master.startswith("yarn") or overhead or python or off_heap):
        return None
    if not overhead:
        factor = setting("spark.executor.memoryOverheadFactor", factor)
        minimum = _MIN_OVERHEAD_MEGABYTES
        if not spark_version.startswith("3."):  # Spark 3 ignores this setting.
            minimum = megabytes("spark.executor.minMemoryOverhead", str(minimum))
        overhead = max(minimum, int(float(factor) * megabytes("spark.executor.memory", "1g")))
    return (overhead + python + off_heap) << 20


def _why_workers_have_no_gpu(spark: SparkSession, workers: int) -> str | None:
    from cupola_adapters.native.xgboost_model import why_no_gpu

    if not is_cluster(spark):
        return why_no_gpu(workers - 1)  # Locally, each worker takes the GPU of its own number.

    def probe() -> str | None:
        gpu = conf.gpu_of_task()
        return "Spark gives its tasks none" if gpu is None else why_no_gpu(gpu)

    prepare_executors(spark)
    return next(filter(None, on_executors(spark, probe)), None)
