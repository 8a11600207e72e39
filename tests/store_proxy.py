"""A proxy in front of the real object store, which counts requests and makes faults."""

import re
import socket
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Event, Thread

_REQUEST_LINE = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (\S+) HTTP/1\.1\r\n")
_BODY = b"<Error><Code>ServiceUnavailable</Code><Message>Unavailable</Message></Error>"
_REFUSAL = b"HTTP/1.1 503 Unavailable\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s"


class Proxy(ThreadingTCPServer):
    """`requests` has the method and path of each request so far."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, store):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.store, self.requests, self.closed = store, [], Event()
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.recover()

    def fail(self, fault, after=lambda method, path: True):
        """From the first request that `after` accepts, "stall", "refuse" or "vanish"."""
        self._planned = fault, after

    def recover(self):
        self._planned = self.fault = None

    def record(self, method, path):
        self.requests.append((method, path))
        if (planned := self._planned) and planned[1](method, path):
            self.fault = planned[0]


class _Connection(BaseRequestHandler):
    def handle(self):
        proxy, client = self.server, self.request
        address = proxy.store.host, proxy.store.port
        with suppress(OSError), socket.create_connection(address) as store:
            for end in (client, store):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            Thread(target=_relay, args=(store, client), daemon=True).start()
            # S3 clients await each reply, so a request always begins a chunk.
            while chunk := client.recv(1 << 20):
                if line := _REQUEST_LINE.match(chunk):
                    proxy.record(line[1].decode(), line[2].decode())
                if proxy.fault == "stall":
                    proxy.closed.wait()
                if proxy.fault == "refuse":
                    client.sendall(_REFUSAL % (len(_BODY), _BODY))
                if proxy.fault or proxy.closed.is_set():
                    break
                store.sendall(chunk)
            store.shutdown(socket.SHUT_RDWR)


def _relay(store, client):
    with suppress(OSError):
        while chunk := store.recv(1 << 20):
            client.sendall(chunk)
        client.shutdown(socket.SHUT_RDWR)


@contextmanager
def proxy_server(store):
    with Proxy(store) as proxy:
        Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.closed.set()
            proxy.shutdown()
