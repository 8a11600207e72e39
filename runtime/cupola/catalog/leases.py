"""Keeps leases: the catalog's record of what each running writer locks, writes and reads.

A heartbeat renews a lease. One that has expired stays good until another process revokes it, to
take its lock or to free its files. A revoked lease cannot commit.
"""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from threading import Event, Thread, get_ident
from uuid import uuid4

from sqlalchemy import Connection, select

from cupola.catalog.database import Database
from cupola.catalog.process_identity import ProcessIdentity, this_process
from cupola.catalog.tables import leases
from cupola.core.errors import ConflictError, CupolaError

SECONDS_VARIABLE = "CUPOLA_LEASE_SECONDS"
MOVE_LOCK = "move"
"""This lock excludes every other lease."""

_DEFAULT_SECONDS = 60
_HEARTBEATS_PER_TERM = 6
_POLL_SECONDS = 0.05
_held: dict[str, "Lease"] = {}


@dataclass(frozen=True)
class LeaseRecord:
    """Describes any process's lease, as the catalog has it."""

    id: str
    holder: ProcessIdentity
    locks: list[str]
    folders: list[str]
    version_ids: list[int]
    seconds_left: float
    is_revoked: bool
    has_ended: bool
    """Tells whether the holder is known to have stopped for good, and not only to be silent."""

    @property
    def is_alive(self) -> bool:
        """Tell whether others must respect the lease."""
        is_over = self.is_revoked or self.has_ended or self.holder.predates_reboot()
        return self.seconds_left > 0 and not is_over


class Lease:
    """Is a lease that this process holds. `hold_lease` makes one."""

    def __init__(self, database: Database, locks: Collection[str]) -> None:
        self.id = uuid4().hex
        self._database, self._locks = database, sorted(locks)
        self._owner = os.getpid(), get_ident(), database.folder, self._locks
        self._seconds = _lease_seconds()
        self._folders: set[str] = set()
        self._version_ids: set[int] = set()
        self._may_have_row = False
        self._released = Event()

    def protect(self, folders: Collection[str], version_ids: Collection[int]) -> None:
        """Record folders that are about to be written, and versions that `gc` must spare."""
        self._folders.update(folders)
        self._version_ids.update(version_ids)
        with self._database.writing() as connection:
            self.check(connection)
            both = {"folders": sorted(self._folders), "version_ids": sorted(self._version_ids)}
            connection.execute(leases.update().filter_by(id=self.id).values(both))

    def settle(self, folders: Collection[str]) -> None:
        """Note that these folders were committed or deleted. Any others are left to `gc`."""
        self._folders.difference_update(folders)

    def check(self, connection: Connection | None = None) -> None:
        """Raise `ConflictError` if the lease was revoked.

        Given a connection that is writing, the answer holds until its transaction ends.
        """
        if connection is None:
            with self._database.reading() as reading:
                self.check(reading)
        elif not connection.scalar(select(leases.c.id).filter_by(id=self.id, is_revoked=False)):
            raise ConflictError(
                f"This process was paused or cut off from the catalog for over {self._seconds:g} "
                "seconds, so its lease expired and another process ended it. Nothing was "
                "committed here. Run this again."
            )

    def explain_failure(self) -> None:
        """After a failure, raise `ConflictError` if `gc` may have caused it, by freeing files."""
        try:
            self.check()
        except ConflictError:
            raise
        except CupolaError:
            pass  # The catalog cannot say, and the first error matters more.

    def _acquire(self, on_wait: Callable[[set[str]], None], interrupted: Event) -> None:
        if blocking := self._try_to_acquire():
            on_wait({lock for lease in blocking for lock in lease.locks}.intersection(self._locks))
        while blocking:
            time.sleep(_POLL_SECONDS)
            if interrupted.is_set():
                raise CupolaError("It was interrupted while it waited for another process.")
            with self._database.reading() as connection:
                is_free = not any(lease.is_alive for lease in self._rivals(connection))
            if is_free:
                blocking = self._try_to_acquire()
        Thread(target=self._beat, daemon=True, name="cupola-lease").start()

    def _try_to_acquire(self) -> list[LeaseRecord]:
        """Add the lease to the catalog, or else return the leases that are in its way."""
        with self._database.writing() as connection:
            rivals = self._rivals(connection)
            if blocking := [lease for lease in rivals if lease.is_alive]:
                if mover := next((each for each in blocking if MOVE_LOCK in each.locks), None):
                    raise ConflictError(
                        f"Process {mover.holder.pid} on {mover.holder.host} is moving this "
                        "workspace, so nothing was written. Run this again when it has finished."
                    )
                return blocking
            revoke(connection, rivals)
            self._may_have_row = True
            row = {"id": self.id, "holder": asdict(this_process()), "locks": self._locks}
            row |= {"folders": [], "version_ids": []}
            expires = self._database.now + self._seconds
            connection.execute(leases.insert().values(**row, expires=expires, is_revoked=False))
        return []

    def _rivals(self, connection: Connection) -> list[LeaseRecord]:
        wanted = {*self._locks, MOVE_LOCK}
        return [
            lease
            for lease in read_leases(self._database, connection)
            if MOVE_LOCK in self._locks or wanted.intersection(lease.locks)
        ]

    def _beat(self) -> None:
        renew = leases.update().filter_by(id=self.id, is_revoked=False)
        while not self._released.wait(self._seconds / _HEARTBEATS_PER_TERM):
            # The catalog may be back by the next beat, and the commit checks the lease anyway.
            with suppress(CupolaError), self._database.writing() as connection:
                connection.execute(renew.values(expires=self._database.now + self._seconds))

    def _release(self) -> None:
        self._released.set()
        if not self._may_have_row:
            return
        # A lease that cannot be released ends with its process, or expires.
        with suppress(CupolaError), self._database.writing() as connection:
            if self._folders:
                connection.execute(leases.update().filter_by(id=self.id).values(is_revoked=True))
            else:
                connection.execute(leases.delete().filter_by(id=self.id))


@contextmanager
def hold_lease(
    database: Database,
    locks: Collection[str],
    on_wait: Callable[[set[str]], None] = lambda locks: None,
    interrupted: Event | None = None,
) -> Iterator[Lease]:
    """Wait until all the locks are free, and hold them in one lease during the block.

    A thread that holds these very locks already is given the lease that it has.
    """
    lease = Lease(database, locks)
    if outer := next((each for each in [*_held.values()] if each._owner == lease._owner), None):
        yield outer
        return
    _held[lease.id] = lease
    try:
        lease._acquire(on_wait, interrupted or Event())
        yield lease
    finally:
        try:
            lease._release()
        finally:
            del _held[lease.id]


def read_leases(database: Database, connection: Connection) -> list[LeaseRecord]:
    """Read every lease, whether its holder is alive or not."""
    found = []
    for row in connection.execute(select(leases, (leases.c.expires - database.now).label("left"))):
        holder = ProcessIdentity(**row.holder)
        is_ours = holder.boot_id and holder == this_process()
        has_ended = row.id not in _held if is_ours else holder.has_exited()
        facts = row.locks, row.folders, row.version_ids, row.left, row.is_revoked, has_ended
        found.append(LeaseRecord(row.id, holder, *facts))
    return found


def revoke(connection: Connection, dead: Collection[LeaseRecord]) -> None:
    """Make sure that these leases never commit. One that names folders stays, for `gc`."""
    for lease in dead:
        if not lease.folders:
            connection.execute(leases.delete().filter_by(id=lease.id))
        elif not lease.is_revoked:
            connection.execute(leases.update().filter_by(id=lease.id).values(is_revoked=True))


def _lease_seconds() -> float:
    text = os.environ.get(SECONDS_VARIABLE) or str(_DEFAULT_SECONDS)
    if not text.isdecimal() or not 1 <= int(text) <= 86_400:
        raise CupolaError(f"{SECONDS_VARIABLE} is a whole number from 1 to 86400; got {text!r}.")
    return int(text)
