"""Passes TCP connections from loopback to a live API server. TLS stays end to end."""

from __future__ import annotations

import contextlib
import http.client
import logging
import random
import socket
import ssl
import threading
import time

from .nodes import CA, Node

API_PORT = 6443
PROBE_SECONDS = 3
TIMEOUT_SECONDS = 4
MISSES_ALLOWED = 1

log = logging.getLogger("proxy")


def is_ready(address: str, port: int) -> bool:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    connection = http.client.HTTPSConnection(address, port, context=context, timeout=TIMEOUT_SECONDS)
    try:
        if CA.exists():
            context.load_verify_locations(CA)
        else:
            # The node has not joined yet. The probe sends nothing secret, and clients verify for themselves.
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        connection.request("GET", "/readyz")
        # A server that refuses anonymous requests is alive all the same.
        return connection.getresponse().status < http.client.INTERNAL_SERVER_ERROR
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def hang_up(connection: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(how)


def pump(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := source.recv(65536):
            sink.sendall(data)
        hang_up(sink, socket.SHUT_WR)
    except OSError:
        hang_up(sink)
        hang_up(source)


class Proxy:
    def __init__(self, own_address: str, servers: list[str], api_port: int = API_PORT) -> None:
        self.own_address = own_address
        self.api_port = api_port
        self.servers = servers
        self.misses: dict[str, int] = {}
        self.open: dict[socket.socket, str] = {}

    def follow(self, known: list[Node]) -> None:
        servers = [node.address for node in known if node.control_plane and node.address]
        if servers and servers != self.servers:
            log.info("API servers: %s", " ".join(servers))
            self.servers = servers

    def start(self, port: int) -> int:
        listener = socket.create_server(("127.0.0.1", port))
        threading.Thread(target=self.accept, args=(listener,), daemon=True).start()
        threading.Thread(target=self.supervise, daemon=True).start()
        return int(listener.getsockname()[1])

    def candidates(self) -> list[str]:
        """Ready servers first, and of those this host's own; the rest share the load."""
        return sorted(
            self.servers,
            key=lambda server: (self.misses.get(server, 1), server != self.own_address, random.random()),
        )

    def supervise(self) -> None:
        while True:
            self.probe_all()
            time.sleep(PROBE_SECONDS)

    def probe_all(self) -> None:
        servers = self.servers
        if len(servers) == 1 and set(self.open.copy().values()) <= set(servers):
            return
        probes = [threading.Thread(target=self.probe, args=(server,), daemon=True) for server in servers]
        for probe in probes:
            probe.start()
        for probe in probes:
            probe.join()
        if all(self.misses[server] for server in servers):
            return
        # A dead host closes nothing, and a kubelet would wait on it until its node is marked NotReady.
        for upstream, server in self.open.copy().items():
            if server not in servers or self.misses[server] > MISSES_ALLOWED:
                log.warning("moving a connection away from %s", server)
                hang_up(upstream)

    def probe(self, server: str) -> None:
        self.misses[server] = 0 if is_ready(server, self.api_port) else self.misses.get(server, 0) + 1

    def accept(self, listener: socket.socket) -> None:
        while True:
            try:
                client, _ = listener.accept()
            except OSError as error:
                log.warning("cannot accept a connection: %s", error)
                time.sleep(1)
                continue
            threading.Thread(target=self.serve, args=(client,), daemon=True).start()

    def serve(self, client: socket.socket) -> None:
        with client:
            for server in self.candidates():
                try:
                    upstream = socket.create_connection((server, self.api_port), TIMEOUT_SECONDS)
                except OSError:
                    continue
                with upstream, contextlib.suppress(OSError):
                    self.relay(client, upstream, server)
                return

    def relay(self, client: socket.socket, upstream: socket.socket, server: str) -> None:
        upstream.settimeout(None)
        for connection in (client, upstream):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upstream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        self.open[upstream] = server
        sender = threading.Thread(target=pump, args=(client, upstream), daemon=True)
        sender.start()
        pump(upstream, client)
        hang_up(client)
        sender.join()
        del self.open[upstream]
