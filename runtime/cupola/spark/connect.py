"""Opens and ends a Spark Connect session, and fails quickly when the server cannot be used."""

import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from threading import Thread, Timer
from typing import Any
from uuid import uuid4

from pyspark.sql import SparkSession

from cupola.core.errors import CupolaError
from cupola.core.redaction import first_line
from cupola.spark.executors import on_executors

_SECONDS_TO_CONNECT = 20
_SECONDS_TO_CLOSE = 3
# About half a minute. PySpark would wait ten minutes for a server that has gone.
_RETRIES = {"max_retries": 9, "max_backoff": 5000}


def import_client() -> Any:
    """Import PySpark's Connect client, and return its session class."""
    try:
        return import_module("pyspark.sql.connect.session").SparkSession
    except ImportError as error:
        raise CupolaError(
            f"Spark Connect needs libraries that are missing here ({first_line(error)}). "
            'Install them with: pip install "pyspark[connect]"'
        ) from None


class RemoteSession:
    """Names a new session on a Connect server, so that one process can end what another opened."""

    def __init__(self, url: str) -> None:
        address, _, parameters = url.partition("/;")
        self._opened: SparkSession | None = None
        self.address = address.rstrip("/")
        self._url = ";".join(
            filter(None, [f"{self.address}/", parameters, f"session_id={uuid4()}"])
        )

    def open(self, settings: Mapping[str, str]) -> SparkSession:
        """Connect, apply the settings, and make the session this process's active one."""
        session_class = import_client()
        # So that PySpark's functions and `getOrCreate` use this session, and start no JVM.
        os.environ.update(SPARK_CONNECT_MODE_ENABLED="1", SPARK_REMOTE=self.address)
        spark: SparkSession = session_class(self._url)
        self._opened = spark
        self._check_server(spark.client)
        _limit_retries(spark.client)
        session_class._set_default_and_active_session(spark)
        self._apply(spark, settings)
        return spark

    def close(self) -> None:
        """Cancel the session's queries and free it. A server that is not reached does so later."""
        import grpc

        spark = self._opened or import_client()(self._url)
        client: Any = spark.client
        if client.is_closed:  # The job stopped it.
            return
        interrupt = client._interrupt_request("all")
        with suppress(grpc.RpcError):
            _call(client, "Interrupt", interrupt, _SECONDS_TO_CLOSE)
            if self._opened:
                _end_python_daemons(self._opened)
            proto = import_module("pyspark.sql.connect.proto")
            if hasattr(proto, "ReleaseSessionRequest"):  # Spark 3.5 only lets a session expire.
                release = proto.ReleaseSessionRequest(
                    session_id=interrupt.session_id, user_context=interrupt.user_context
                )
                _call(client, "ReleaseSession", release, _SECONDS_TO_CLOSE)
        client.close()

    def _check_server(self, client: Any) -> None:
        import grpc

        request = client._analyze_plan_request_with_metadata()
        request.spark_version.SetInParent()
        try:
            _call(client, "AnalyzePlan", request, _SECONDS_TO_CONNECT)
        except grpc.RpcError as error:
            if error.code().name in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
                advice = f"Give it a valid token, as in {self.address}/;token=..."
            elif client._builder.secure:
                advice = (
                    "Check the address, that the server is running, and that it has TLS, which a "
                    "token needs unless the host is localhost."
                )
            else:
                advice = "Check the address, and that the server is running."
            said = first_line(Exception(error.details() or error.code().name)).rstrip(".")
            raise CupolaError(
                f"Cannot use the Spark Connect server at {self.address} ({said}). {advice}"
            ) from None

    def _apply(self, spark: SparkSession, settings: Mapping[str, str]) -> None:
        """Set what the server lets a client set, and refuse it if any setting then differs."""
        from pyspark.errors import PySparkException

        for key, value in settings.items():
            with suppress(PySparkException):
                spark.conf.set(key, value)
        wrong = []
        for key, value in settings.items():
            try:
                found = spark.conf.get(key, None)
            except PySparkException:
                found = None
            if str(found).lower() != value.lower():
                wrong.append(f"{key}={value}" + (f" (it has {found})" if found else ""))
        if wrong:
            raise CupolaError(
                f"The Spark Connect server at {self.address} does not accept {', '.join(wrong)}. "
                "Results could differ without that. Correct the profile that sets it, or have the "
                "server allow it."
            )


def _call(client: Any, method: str, request: Any, seconds: float) -> None:
    """Send one request, with a deadline and none of the client's retries."""
    getattr(client._stub, method)(request, metadata=client._builder.metadata(), timeout=seconds)


def _end_python_daemons(spark: SparkSession) -> None:
    """End the Python daemons of this session, which executors would keep until they stop."""

    def end_own_daemon() -> None:
        main = sys.modules["__main__"].__spec__
        is_forked_by_daemon = (
            main and main.name == "pyspark.daemon" and os.getpgid(0) == os.getppid()
        )
        # Spark starts a daemon for each value of this, and a session has a value of its own.
        if (
            is_forked_by_daemon
            and os.environ.get("SPARK_JOB_ARTIFACT_UUID", "default") != "default"
        ):
            Timer(_SECONDS_TO_CLOSE, os.kill, [os.getppid(), signal.SIGTERM]).start()

    def ask() -> None:
        with suppress(Exception):  # The job's own result is the one to report.
            on_executors(spark, end_own_daemon)

    asking = Thread(target=ask, daemon=True)
    asking.start()
    asking.join(_SECONDS_TO_CLOSE)  # Other users' tasks may hold all the slots.


def _limit_retries(client: Any) -> None:
    if hasattr(client, "set_retry_policies"):
        retries = import_module("pyspark.sql.connect.client.retries")
        client.set_retry_policies([retries.DefaultPolicy(**_RETRIES)])
    else:
        client._retry_policy.update(_RETRIES)
