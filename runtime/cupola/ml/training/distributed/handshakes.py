"""Admits to the coordinator's socket only the workers that know the fit's key."""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from multiprocessing import AuthenticationError, Pipe
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from threading import Lock, Thread

REFUSED = (AuthenticationError, EOFError, OSError, AssertionError)
"""How the standard library's challenge fails when the other side is a stranger, or hangs up."""
MAX_STRANGERS = 64


class Handshakes:
    """Challenges each connection on a thread of its own, so that a silent one delays no other.

    Attributes:
        admitted: Becomes readable when `take` has a worker to give.
    """

    def __init__(self, key: bytes, workers: int) -> None:
        self._key, self._max_pending = key, workers + MAX_STRANGERS
        self.admitted, self._announce = Pipe(duplex=False)
        self._lock = Lock()
        self._pending: list[socket.socket] = []
        self._passed: list[tuple[Connection, int]] = []

    def begin(self, server: socket.socket) -> None:
        """Accept one connection. Past the limit, the one that has waited longest is dropped."""
        with self._lock, suppress(OSError):  # The caller may have hung up already.
            if len(self._pending) == self._max_pending:
                _hang_up(self._pending.pop(0))
            caller = server.accept()[0]
            caller.setblocking(True)
            connection = Connection(os.dup(caller.fileno()))
            self._pending.append(caller)
            Thread(target=self._challenge, args=[caller, connection], daemon=True).start()

    def take(self) -> tuple[Connection, int]:
        """Return an admitted worker's connection and rank."""
        self.admitted.recv()
        with self._lock:
            return self._passed.pop()

    def close(self) -> None:
        """Drop every connection that has not been taken."""
        with self._lock, self.admitted, self._announce:
            while self._pending:
                _hang_up(self._pending.pop())
            for connection, _ in self._passed:
                connection.close()

    def _challenge(self, caller: socket.socket, connection: Connection) -> None:
        rank = None
        with suppress(*REFUSED):
            deliver_challenge(connection, self._key)
            answer_challenge(connection, self._key)
            rank = connection.recv()
        with self._lock, caller:
            if caller in self._pending:
                self._pending.remove(caller)
                if rank is not None:
                    self._passed.append((connection, rank))
                    self._announce.send(None)
                    return
            connection.close()


def _hang_up(caller: socket.socket) -> None:
    """Shut a connection down, which wakes the thread that reads from it, as closing would not."""
    with suppress(OSError):
        caller.shutdown(socket.SHUT_RDWR)
