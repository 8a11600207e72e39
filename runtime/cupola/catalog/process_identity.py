"""Identifies a process well enough for another on its machine to tell that it has ended."""

import os
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from subprocess import CalledProcessError, check_output


@dataclass(frozen=True)
class ProcessIdentity:
    """Names one process. Whatever the system does not reveal is None, and proves nothing."""

    host: str
    pid: int
    machine_id: str | None = None
    boot_id: str | None = None
    pid_namespace: str | None = None
    start_time: str | None = None

    def has_exited(self) -> bool:
        """Tell whether this machine has run the process since it booted, and no longer does."""
        here = this_process()
        is_visible = replace(self, pid=here.pid, start_time=here.start_time) == here
        if not (is_visible and self.boot_id):
            return False
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass  # Another user's process has the number.
        with suppress(OSError):
            return _start_time(self.pid) != self.start_time
        return False

    def predates_reboot(self) -> bool:
        """Tell whether the process ran on this machine before it last booted."""
        here = this_process()
        is_here = self.machine_id and (self.host, self.machine_id) == (here.host, here.machine_id)
        return bool(is_here and self.boot_id and here.boot_id and self.boot_id != here.boot_id)


def this_process() -> ProcessIdentity:
    """Return the identity of the calling process."""
    return _identify(os.getpid())


@cache
def _identify(pid: int) -> ProcessIdentity:
    host = socket.gethostname()
    with suppress(OSError, CalledProcessError):
        if sys.platform == "darwin":
            boot_id = check_output(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], text=True)
            return ProcessIdentity(host, pid, None, boot_id.strip(), None, _start_time(pid))
        # A /proc that was mounted for another namespace shows other processes by these numbers.
        if Path("/proc/self").readlink().name == str(pid):
            machine = Path("/etc/machine-id")
            return ProcessIdentity(
                host,
                pid,
                machine.read_text().strip() if machine.exists() else None,
                Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
                str(Path("/proc/self/ns/pid").readlink()),
                _start_time(pid),
            )
    return ProcessIdentity(host, pid)


def _start_time(pid: int) -> str | None:
    """Return when a process started, or None if it has ended and awaits its parent."""
    if sys.platform == "darwin":
        import psutil

        try:
            process = psutil.Process(pid)
            # Its start time is left out, since psutil corrects that whenever the clock is set.
            return None if process.status() == psutil.STATUS_ZOMBIE else "running"
        except psutil.Error as error:
            raise OSError(error) from error
    # These are ticks since the boot, which setting the clock does not change.
    state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return None if state in b"ZX" else fields[18].decode()
