"""The pod network: a bridge on each node, and VXLAN between nodes.

A node's end of the tunnel takes its addresses from the node's pod subnet, so the Node objects say
everything that a peer needs and the agent writes nothing to the cluster.
"""

from __future__ import annotations

import hashlib
import ipaddress
import json
import logging
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from . import files
from .nodes import Node

TUNNEL = "bpa-vxlan"
BRIDGE = "bpa0"
VNI = 4242
CNI_CONFIG = Path("/etc/cni/net.d/10-bpa.conflist")

log = logging.getLogger("network")


class End(NamedTuple):
    """One node's end of the tunnel."""

    host: str
    subnet: str
    gateway: str
    mac: str


def ends(known: list[Node], pod_subnet: str) -> dict[str, End]:
    """A kubelet reports its own address, so nothing reaches `ip` before it has been parsed."""
    whole = ipaddress.ip_network(pod_subnet)
    found = {}
    for node in known:
        try:
            host, subnet = ipaddress.ip_address(node.address), ipaddress.ip_network(node.pod_subnet)
        except ValueError:
            continue
        if host.version == whole.version and subnet.network_address in whole and "%" not in node.address:
            mac = (b"\x02" + hashlib.sha256(str(subnet).encode()).digest()[:5]).hex(":")
            found[node.name] = End(str(host), str(subnet), str(subnet.network_address), mac)
    return found


def cni_config(subnet: str, mtu: int) -> dict[str, Any]:
    bridge = {
        "type": "bridge",
        "bridge": BRIDGE,
        "mtu": mtu,
        "isDefaultGateway": True,
        "forceAddress": True,
        "hairpinMode": True,
        # Under /run, so that a reboot frees the addresses of the pods that it ended.
        "ipam": {"type": "host-local", "dataDir": "/run/bpa-ipam", "ranges": [[{"subnet": subnet}]]},
    }
    host_ports = {"type": "portmap", "capabilities": {"portMappings": True}}
    return {"cniVersion": "0.4.0", "name": "bpa", "plugins": [bridge, host_ports]}


def run(*command: str, lines: list[str] | None = None) -> str:
    text = "".join(f"{line}\n" for line in lines or [])
    return subprocess.run(command, input=text, check=True, capture_output=True, text=True, timeout=60).stdout


def query(*command: str) -> list[dict[str, Any]]:
    return list(json.loads(run(command[0], "-json", *command[1:]) or "[]"))


class Network:
    def __init__(self, name: str, address: str, pod_subnet: str, service_subnet: str, port: int) -> None:
        self.name = name
        self.address = ipaddress.ip_address(address)
        self.family = f"-{self.address.version}"
        self.pod_subnet = pod_subnet
        self.service_subnet = service_subnet
        self.port = int(port)

    def apply(self, known: list[Node]) -> None:
        peers = ends(known, self.pod_subnet)
        own = peers.pop(self.name, None)
        if own is None:
            return
        links = query("ip", "-details", "address")
        uplink = self.uplink(links)
        mtu = uplink["mtu"] - (50 if self.address.version == 4 else 70)
        self.make_tunnel(own, mtu, next((link for link in links if link["ifname"] == TUNNEL), None))
        self.route(list(peers.values()))
        self.route_services(uplink["ifname"])
        self.admit_traffic()
        # Last, because this file makes the node Ready.
        files.replace(CNI_CONFIG, json.dumps(cni_config(own.subnet, mtu), indent=2))

    def uplink(self, links: list[dict[str, Any]]) -> dict[str, Any]:
        for link in links:
            if any(entry.get("local") == str(self.address) for entry in link.get("addr_info", [])):
                return link
        raise OSError(f"no interface has this node's address, {self.address}")

    def make_tunnel(self, own: End, mtu: int, existing: dict[str, Any] | None) -> None:
        commands = []
        if existing and (existing["address"], existing["linkinfo"]["info_data"]["port"]) != (own.mac, self.port):
            commands.append(f"link delete {TUNNEL}")
            existing = None
        if not existing:
            log.info("creating the tunnel for %s", own.subnet)
            commands.append(
                f"link add {TUNNEL} address {own.mac} type vxlan id {VNI}"
                f" local {self.address} dstport {self.port} nolearning"
            )
        commands.append(f"link set {TUNNEL} mtu {mtu} up")
        commands.append(f"address replace {own.gateway} dev {TUNNEL}" + (" nodad" if self.address.version == 6 else ""))
        run("ip", self.family, "-batch", "-", lines=commands)

    def route(self, peers: list[End]) -> None:
        subnets, gateways, macs = ({getattr(peer, field) for peer in peers} for field in ("subnet", "gateway", "mac"))
        forwarding = [f"fdb replace {peer.mac} dev {TUNNEL} dst {peer.host} self permanent" for peer in peers]
        for entry in query("bridge", "fdb", "show", "dev", TUNNEL):
            if "dst" in entry and entry["mac"] not in macs:
                forwarding.append(f"fdb delete {entry['mac']} dev {TUNNEL} self")
        run("bridge", "-force", "-batch", "-", lines=forwarding)

        commands = []
        for entry in query("ip", self.family, "route", "show", "dev", TUNNEL):
            if "gateway" in entry and entry["dst"] not in subnets:
                commands.append(f"route delete {entry['dst']} dev {TUNNEL}")
        for entry in query("ip", self.family, "neighbour", "show", "dev", TUNNEL, "nud", "permanent"):
            if entry["dst"] not in gateways:
                commands.append(f"neighbour delete {entry['dst']} dev {TUNNEL}")
        for peer in peers:
            commands.append(f"neighbour replace {peer.gateway} lladdr {peer.mac} dev {TUNNEL} nud permanent")
            commands.append(f"route replace {peer.subnet} via {peer.gateway} dev {TUNNEL} onlink")
        run("ip", self.family, "-force", "-batch", "-", lines=commands)

    def route_services(self, uplink: str) -> None:
        """The kernel wants a route before kube-proxy may rewrite a Service address; isolated sites have none."""
        if not query("ip", self.family, "route", "show", "match", self.service_subnet):
            run("ip", self.family, "route", "add", self.service_subnet, "dev", uplink, "metric", str(VNI))

    def admit_traffic(self) -> None:
        iptables = "iptables" if self.address.version == 4 else "ip6tables"
        multicast = "224.0.0.0/4" if self.address.version == 4 else "ff00::/8"
        pods = self.pod_subnet
        chains = {
            # Docker, for one, makes the host drop what it would forward.
            ("filter", "FORWARD"): [f"-s {pods} -j ACCEPT", f"-d {pods} -j ACCEPT"],
            ("nat", "POSTROUTING"): [
                f"-d {multicast} -j RETURN",
                f"-s {pods} ! -d {pods} -j MASQUERADE --random-fully",
            ],
        }
        for (table, parent), rules in chains.items():
            chain = f"BPA-{parent}"
            lines = [f"*{table}", f":{chain} - [0:0]", *(f"-A {chain} {rule}" for rule in rules), "COMMIT"]
            run(f"{iptables}-restore", "--wait", "--noflush", lines=lines)
            try:
                run(iptables, "--wait", "-t", table, "-C", parent, "-j", chain)
            except subprocess.CalledProcessError:
                run(iptables, "--wait", "-t", table, "-A", parent, "-j", chain)
