import socket
import unittest
from unittest import mock

from bpa_agent import network, proxy
from bpa_agent.nodes import Node, parse


class Tunnels(unittest.TestCase):
    def test_a_node_that_has_only_just_registered_is_read(self) -> None:
        self.assertEqual(parse({"metadata": {"name": "new"}}), Node("new", "", "", False))

    def test_only_nodes_with_a_sound_address_and_subnet_get_a_tunnel(self) -> None:
        known = [
            Node("a", "192.0.2.1", "10.244.0.0/24", True),
            Node("b", "192.0.2.2", "10.244.1.0/24", False),
            Node("no-subnet", "192.0.2.3", "", False),
            Node("outside", "192.0.2.4", "10.9.0.0/24", False),
            Node("other-family", "2001:db8::5", "10.244.5.0/24", False),
            Node("text", "192.0.2.6\nlink delete eth0", "10.244.6.0/24", False),
        ]
        ends = network.ends(known, "10.244.0.0/16")
        self.assertEqual({name: end.gateway for name, end in ends.items()}, {"a": "10.244.0.0", "b": "10.244.1.0"})
        self.assertNotEqual(ends["a"].mac, ends["b"].mac)


class Failover(unittest.TestCase):
    """Two listeners on loopback stand for API servers. The test sets their health and runs each round of probes."""

    def setUp(self) -> None:
        self.own = self.enterContext(socket.create_server(("127.0.0.2", 0)))
        port = self.own.getsockname()[1]
        self.other = self.enterContext(socket.create_server(("127.0.0.3", port)))
        self.ready = {"127.0.0.2", "127.0.0.3"}
        self.enterContext(mock.patch.object(proxy, "is_ready", lambda address, _: address in self.ready))
        self.enterContext(mock.patch.object(proxy.Proxy, "supervise"))
        self.enterContext(mock.patch.object(proxy, "log"))
        self.proxy = proxy.Proxy("127.0.0.2", ["127.0.0.3", "127.0.0.2"], port)
        self.port = self.proxy.start(0)
        self.proxy.probe_all()

    def connect(self, expected: socket.socket) -> tuple[socket.socket, socket.socket]:
        client = self.enterContext(socket.create_connection(("127.0.0.1", self.port), 30))
        expected.settimeout(30)
        server = self.enterContext(expected.accept()[0])
        self.assert_open(client, server)
        return client, server

    def assert_open(self, client: socket.socket, server: socket.socket) -> None:
        server.sendall(b"x")
        self.assertEqual(client.recv(1), b"x")

    def test_a_server_that_refuses_is_passed_over_at_once(self) -> None:
        self.own.close()
        self.connect(self.other)

    def test_clients_are_moved_off_a_silent_server_at_the_second_miss(self) -> None:
        client, server = self.connect(self.own)
        self.ready.remove("127.0.0.2")
        self.proxy.probe_all()
        self.assert_open(client, server)
        self.proxy.probe_all()
        self.assertEqual(client.recv(1), b"")
        self.connect(self.other)

    def test_clients_stay_when_no_server_is_better(self) -> None:
        client, server = self.connect(self.own)
        self.ready.clear()
        for _ in range(3):
            self.proxy.probe_all()
        self.assert_open(client, server)

    def test_clients_leave_a_control_plane_that_was_removed(self) -> None:
        client, _ = self.connect(self.own)
        self.proxy.follow([Node("m2", "127.0.0.3", "", True), Node("w1", "127.0.0.4", "", False)])
        self.proxy.probe_all()
        self.assertEqual(client.recv(1), b"")
        self.connect(self.other)
