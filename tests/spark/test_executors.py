"""What every kind of session must do: run tasks, broadcast, cancel and describe itself."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pyspark import BarrierTaskContext

from cupola import CupolaError
from cupola.core.tracebacks import was_cancelled
from cupola.spark.broadcast import broadcasting
from cupola.spark.capabilities import capabilities
from cupola.spark.executors import cancel_scope, run_tasks
from cupola.spark.session import active_session, is_spark_frame
from cupola.spark.settings import all_settings, temporary_settings
from support import run_python


def check_session(spark):
    assert is_spark_frame(spark.range(1))
    assert not is_spark_frame(spark)
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(active_session).result() is spark

    before = all_settings(spark)
    with temporary_settings(spark, {"spark.sql.shuffle.partitions": "7"}):
        spark.conf.set("own.setting", "1")
        assert all_settings(spark) == before | {
            "spark.sql.shuffle.partitions": "7",
            "own.setting": "1",
        }
    assert all_settings(spark) == before

    with broadcasting(spark, bytes(3 << 20)) as large, broadcasting(spark, lambda n: -n) as small:
        found = run_tasks(spark, lambda n: (small.value(n), len(large.value)), [3, 1, 2])
    assert found == [(-3, 3 << 20), (-1, 3 << 20), (-2, 3 << 20)]

    def refuse(name):
        raise CupolaError(f"No {name}.")

    with pytest.raises(CupolaError, match=r"^No rows\.$"):
        run_tasks(spark, refuse, ["rows"])

    scope = cancel_scope(spark, "A test")
    with scope.entered():
        scope.cancel()
        with pytest.raises(Exception, match=r"(?i)cancel") as cancelled:
            run_tasks(spark, time.sleep, [100])
    assert was_cancelled(cancelled.value)
    assert run_tasks(spark, abs, [-1]) == [1]


def check_connect_session(spark):
    check_session(spark)
    session = capabilities(spark)
    assert (session.is_connect, session.is_cluster, session.is_one_machine) == (True, True, True)
    assert (session.task_slots, session.allows_barrier, session.allows_caching) == (2, True, True)
    gathered = run_tasks(spark, lambda s: BarrierTaskContext.get().allGather(s), "ab", barrier=True)
    assert gathered == [["a", "b"], ["a", "b"]]


def test_a_classic_session(spark_session):
    check_session(spark_session)
    session = capabilities(spark_session)
    assert (session.is_connect, session.is_cluster) == (False, False)
    assert session.master == f"local[{session.task_slots}]"


@pytest.mark.slow
def test_a_connect_session(connect_server):
    code = """
        import sys
        from pyspark.sql import SparkSession
        sys.path.insert(0, "..")
        from test_executors import check_connect_session

        spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
        try:
            check_connect_session(spark)
        finally:
            spark.stop()
    """
    run_python(code, Path(__file__).parent, connect_server)
