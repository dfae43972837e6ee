"""The cluster's Nodes, read with the kubelet's own certificate."""

from __future__ import annotations

import http.client
import json
import logging
import ssl
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from . import files

CA = Path("/etc/kubernetes/pki/ca.crt")
CLIENT = Path("/var/lib/kubelet/pki/kubelet-client-current.pem")
WATCH_SECONDS = 60

log = logging.getLogger("nodes")


class Node(NamedTuple):
    name: str
    address: str
    pod_subnet: str
    control_plane: bool


def parse(item: dict[str, Any]) -> Node:
    addresses = item.get("status", {}).get("addresses", [])
    return Node(
        name=item["metadata"]["name"],
        address=next((entry["address"] for entry in addresses if entry["type"] == "InternalIP"), ""),
        pod_subnet=item.get("spec", {}).get("podCIDR", ""),
        control_plane="node-role.kubernetes.io/control-plane" in item["metadata"].get("labels", {}),
    )


def recall(path: Path) -> list[Node]:
    try:
        return [Node(**entry) for entry in json.loads(path.read_text())]
    except (OSError, ValueError, TypeError):
        return []


def remember(path: Path, known: list[Node]) -> None:
    files.replace(path, json.dumps([node._asdict() for node in known]))


def get(endpoint: str, query: str) -> Iterator[dict[str, Any]]:
    """Yields each JSON line of the answer. The certificate is read every time, since it rotates."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(CA)
    context.load_cert_chain(CLIENT)
    connection = http.client.HTTPSConnection(endpoint, context=context, timeout=WATCH_SECONDS + 10)
    try:
        connection.request("GET", f"/api/v1/nodes?{query}")
        response = connection.getresponse()
        if response.status != http.client.OK:
            raise http.client.HTTPException(f"{response.status} {response.reason}")
        yield from map(json.loads, response)
    finally:
        connection.close()


def snapshots(endpoint: str) -> Iterator[list[Node]]:
    """Lists, then watches until the server no longer has our place."""
    (listing,) = get(endpoint, "")
    version = listing["metadata"]["resourceVersion"]
    known = {node.name: node for node in map(parse, listing["items"])}
    yield sorted(known.values())
    while True:
        query = f"watch=1&allowWatchBookmarks=1&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}"
        for event in get(endpoint, query):
            if event["type"] == "ERROR":
                return
            version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] == "BOOKMARK":
                continue
            node = parse(event["object"])
            if event["type"] == "DELETED":
                known.pop(node.name, None)
            else:
                known[node.name] = node
            yield sorted(known.values())
        time.sleep(0.2)


def watch(endpoint: str, learn: Callable[[list[Node]], None]) -> None:
    complaint = ""
    while True:
        while not CLIENT.exists():
            time.sleep(0.2)
        try:
            for current in snapshots(endpoint):
                complaint = ""
                learn(current)
        except (OSError, ValueError, KeyError, http.client.HTTPException) as error:
            if str(error) != complaint:
                complaint = str(error)
                log.warning("cannot follow the nodes at %s: %s", endpoint, error)
        time.sleep(1)
