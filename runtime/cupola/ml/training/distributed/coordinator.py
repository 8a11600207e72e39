"""Coordinates a fit's workers through a socket: on the driver if they can reach it, or on rank 0.

The coordinator adds up their metrics, so that all stop early at the same round, and on the driver
it carries live progress. It also learns which worker failed first: Spark often reports another
worker's lost connection instead.
"""

from __future__ import annotations

import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge, wait
from threading import Thread
from typing import TYPE_CHECKING, Any

from cupola.core.errors import CupolaError
from cupola.core.tracebacks import was_cancelled
from cupola.ml.training.channel import OnRound, Report, answer
from cupola.ml.training.distributed.handshakes import REFUSED, Handshakes

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_SECONDS_TO_CONNECT = 30
_SECONDS_TO_MISS_A_WORKER = 2
_WELCOME = "welcome"
_LOST = (
    "A training worker was killed, most often for lack of memory. Add a larger "
    "EXECUTOR_MEMORY_OVERHEAD profile or more executors, or pass a lower memory= to train."
)


@dataclass(frozen=True)
class Address:
    """Tells a worker where the coordinator listens, and the key that admits it."""

    host: str
    port: int
    key: str = field(repr=False)


@dataclass(frozen=True)
class _Ended:
    """Says that a worker has ended or, coming from the coordinator, that the fit has failed."""

    error: Exception | None = None


@contextmanager
def naming_killed_workers() -> Iterator[None]:
    """Explain Spark's error for a task whose Python process died."""
    try:
        yield
    except Exception as error:
        if not was_cancelled(error) and "Python worker exited unexpectedly" in str(error):
            raise CupolaError(_LOST) from error
        raise


def run_coordinator_on_driver(
    spark: SparkSession, workers: int, on_round: OnRound | None
) -> AbstractContextManager[Address]:
    """Run the coordinator at the address by which tasks reach the driver."""
    from cupola.ml.resources import driver_address

    return run_coordinator(*driver_address(spark), workers, on_round)


@contextmanager
def run_coordinator(
    host: str, listen_on: str, workers: int, on_round: OnRound | None
) -> Iterator[Address]:
    """Serve the workers for the length of the block, and yield the address.

    If the block fails, the first worker's failure is raised in place of its error.
    """
    # IPv4 comes first where the name has both, since LightGBM's workers know no other.
    family = min(found[0] for found in socket.getaddrinfo(listen_on, 0))
    server = socket.create_server((listen_on, 0), family=family, backlog=socket.SOMAXCONN)
    server.setblocking(False)
    stop, stopped = Pipe()
    with server, stop, stopped:
        address = Address(host, server.getsockname()[1], secrets.token_hex(32))
        coordinator = _Server(server, address.key.encode(), workers, on_round)
        thread = Thread(target=coordinator.serve, args=[stopped], daemon=True)
        thread.start()
        try:
            try:
                yield address
            finally:
                stop.send(None)
                thread.join(_SECONDS_TO_CONNECT)
        except Exception as error:
            if coordinator.failure and not was_cancelled(error):
                raise coordinator.failure from error
            raise


class _Server:
    """Waits for a message from every worker, and then replies to all of them."""

    def __init__(self, server: socket.socket, key: bytes, workers: int, on_round: OnRound | None):
        self._server, self._key, self._workers, self._on_round = server, key, workers, on_round
        self._ranks: dict[Connection, int] = {}
        self._waiting: dict[int, Any] = {}
        self.failure: Exception | None = None

    def serve(self, stopped: Connection) -> None:
        with ExitStack() as stack:  # Closing them releases the workers that wait.
            handshakes = stack.enter_context(closing(Handshakes(self._key, self._workers)))
            admitted: list[Connection] = []
            always: list[Any] = [stopped, self._server, handshakes.admitted]
            try:
                while True:
                    ready = wait([*always, *self._ranks])
                    connections = [connection for connection in self._ranks if connection in ready]
                    if stopped in ready and not connections:
                        return
                    self._receive(connections)
                    if handshakes.admitted in ready:
                        connection, rank = handshakes.take()
                        self._ranks[stack.enter_context(connection)] = rank
                        admitted.append(connection)
                        with suppress(OSError):  # The next read finds out why.
                            connection.send(_WELCOME)
                    if self._server in ready:
                        handshakes.begin(self._server)
            except Exception as error:
                self.failure = error
                self._server.close()
                for connection in admitted:  # Spark may report the error of any one of them.
                    with suppress(OSError):
                        connection.send(_Ended(CupolaError(str(error))))

    def _receive(self, connections: list[Connection]) -> None:
        for connection in connections:
            if error := self._read(connection):
                self._check_none_was_killed()
                raise error
        if len(self._waiting) == self._workers:
            values = [self._waiting.pop(rank) for rank in range(self._workers)]
            reply = answer(values, self._on_round) if isinstance(values[0], Report) else values
            for connection in self._ranks:
                with suppress(OSError):  # The next read finds out why.
                    connection.send(reply)

    def _read(self, connection: Connection) -> Exception | None:
        """Take one message, and return the error that the worker ended with, if it did."""
        try:
            message = connection.recv()
        except (EOFError, OSError):
            raise CupolaError(_LOST) from None
        if isinstance(message, _Ended):
            del self._ranks[connection]
            return message.error
        self._waiting[self._ranks[connection]] = message
        return None

    def _check_none_was_killed(self) -> None:
        """Wait a moment, and raise if a worker's connection is lost.

        A killed worker's sockets close one by one, so a peer's error may get here first.
        """
        deadline = time.monotonic() + _SECONDS_TO_MISS_A_WORKER
        while self._ranks and (ready := wait(list(self._ranks), deadline - time.monotonic())):
            for connection in [connection for connection in self._ranks if connection in ready]:
                self._read(connection)


class WorkerChannel:
    """Connects one worker to the coordinator."""

    def __init__(self, address: Address, rank: int) -> None:
        self.rank = rank
        self._failure: Exception | None = None
        deadline = time.monotonic() + _SECONDS_TO_CONNECT
        while not self._join(address):  # A crowd of strangers can push a worker out.
            if time.monotonic() > deadline:
                raise CupolaError(
                    f"The fit's coordinator at {address.host}:{address.port} keeps hanging up on a "
                    "worker. Check for a proxy between them, or a program that floods that port."
                )

    def _join(self, address: Address) -> bool:
        try:
            connected = socket.create_connection((address.host, address.port), _SECONDS_TO_CONNECT)
        except OSError as error:
            raise CupolaError(
                f"A worker cannot reach the fit's coordinator at {address.host}:{address.port} "
                f"({error}). Open the ports between them or, if that is the driver, set "
                "spark.driver.host to a name that the workers know."
            ) from error
        connected.settimeout(None)
        self.host: str = connected.getsockname()[0]
        self._connection = Connection(connected.detach())
        with suppress(*REFUSED):
            answer_challenge(self._connection, address.key.encode())
            deliver_challenge(self._connection, address.key.encode())
            self._connection.send(self.rank)
            return bool(self._connection.recv() == _WELCOME)
        self._connection.close()
        return False

    def gather(self, value: Any) -> Any:
        """Send a value, and return the reply that comes once every worker has sent one."""
        if not self._failure:
            try:
                if not self._connection.poll():  # Only a failure comes unasked.
                    self._connection.send(value)
                reply = self._connection.recv()
            except (EOFError, OSError):
                reply = _Ended(CupolaError(_LOST))
            if not isinstance(reply, _Ended):
                return reply
            self._failure = reply.error
        raise CupolaError(str(self._failure)) from None

    report = gather

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """Send an error in the block to the coordinator, and raise the fit's first failure."""
        try:
            yield
        except Exception as error:
            cause = str(error).partition("Stack trace")[0].strip()
            if not isinstance(error, CupolaError):
                cause = f"Training worker {self.rank} failed: {type(error).__name__}: {cause}"
            # This waits for the verdict: once this task fails, Spark kills the other workers.
            with suppress(CupolaError):
                self.gather(_Ended(CupolaError(cause)))
            first = CupolaError(str(self._failure or cause))
            raise first from (None if isinstance(error, CupolaError) else error)

    def close(self) -> None:
        """Tell the coordinator that this worker has ended, and disconnect."""
        with self._connection, suppress(OSError):
            self._connection.send(_Ended())
