"""Linux namespaces that stand for separate machines, each with its own address, name and disk.

The hosts are joined by a bridge in the first one's namespace. This machine's own network is left
as it is, and no route leads out of theirs.
"""

import ctypes
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Thread
from types import SimpleNamespace
from uuid import uuid4

import pytest

from store_proxy import Proxy
from support import lacks

_CLONE_NEWNET = 0x40000000


def _ip(*args):
    subprocess.run(["ip", *args], check=True, capture_output=True, text=True)


class Host:
    def __init__(self, name, namespace, folder, stack):
        self.name, self.namespace, self.folder, self._stack = name, namespace, folder / name, stack
        self.folder.mkdir()
        self._setup = [["hostname", name], ["mount", "--bind", folder / "hosts", "/etc/hosts"]]

    def hide(self, folders, but):
        """Give its processes empty folders of their own at these paths, with only `but` inside."""
        folders = {folder.resolve() for folder in folders if folder.exists()}
        outermost = [f for f in folders if not folders.intersection(f.parents)]
        # Its own folders are hidden too, so the one that holds them goes last.
        for hidden in sorted(outermost, key=self.folder.is_relative_to):
            own = self.folder / "disk" / hidden.relative_to("/")
            own.mkdir(parents=True)
            for kept in sorted({path.resolve() for path in but}):
                if kept.is_relative_to(hidden):
                    (own / kept.relative_to(hidden)).mkdir(parents=True, exist_ok=True)
                    self._setup.append(["mount", "--bind", kept, own / kept.relative_to(hidden)])
            self._setup.append(["mount", "--rbind", own, hidden])

    def command(self, *args, cwd="/"):
        """All that it starts ends with it, since they have a namespace of process ids."""
        steps = [*self._setup, ["cd", cwd], ["exec", *args]]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        unshare = ["unshare", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"]
        # A shell that waits is the first process, so that it reaps those that are orphaned.
        return ["ip", "netns", "exec", self.namespace, *unshare, "bash", "-c", f"({script}); exit"]

    def run(self, *args, env, cwd="/", status=0):
        command = self.command(*args, cwd=cwd)
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def start(self, *args, env):
        """Start a server, and return a function that waits for some words in its log."""
        log = self.folder / "log"
        with log.open("w") as file:
            process = subprocess.Popen(self.command(*args), env=env, stdout=file, stderr=file)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)

        def wait_for(words):
            deadline = time.monotonic() + 120
            while words not in log.read_text():
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)

        return wait_for

    def tunnel(self, port):
        """Return a proxy on this host's loopback to a server on the test's own."""
        with self._in_network():
            proxy = Proxy(SimpleNamespace(host="127.0.0.1", port=port))
        self._stack.enter_context(proxy)
        Thread(target=proxy.serve_forever, args=(0.2,), daemon=True).start()
        self._stack.callback(proxy.shutdown)
        return proxy

    @contextmanager
    def _in_network(self):
        def enter(namespace):
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "setns failed")

        ours, its = Path("/proc/thread-self/ns/net"), Path("/run/netns", self.namespace)
        with ours.open() as before, its.open() as inside:
            enter(inside)
            try:
                yield
            finally:
                enter(before)


@contextmanager
def separate_hosts(*names):
    """Yield a host of each name. Their processes, namespaces and files go when the block ends."""
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("network namespaces need root on Linux")
    if not shutil.which("ip"):
        lacks("iproute2")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, start=1)}
        lines = [f"{address} {name}\n" for name, address in addresses.items()]
        (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))
        hosts, prefix = [], f"cupola-{uuid4().hex[:8]}"
        for number, name in enumerate(names):
            namespace, switch = f"{prefix}-{name}", f"{prefix}-{names[0]}"
            try:
                _ip("netns", "add", namespace)
            except subprocess.CalledProcessError as error:  # As in most containers.
                pytest.skip(f"network namespaces are not allowed here: {error.stderr.strip()}")
            stack.callback(_ip, "netns", "delete", namespace)
            if namespace == switch:
                _ip("-n", switch, "link", "add", "eth0", "type", "bridge")
            else:
                peer = ("peer", "name", "eth0", "netns", namespace)
                _ip("-n", switch, "link", "add", f"port{number}", "type", "veth", *peer)
                _ip("-n", switch, "link", "set", f"port{number}", "master", "eth0", "up")
            _ip("-n", namespace, "address", "add", f"{addresses[name]}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                _ip("-n", namespace, "link", "set", device, "up")
            hosts.append(Host(name, namespace, folder, stack))
        yield hosts
