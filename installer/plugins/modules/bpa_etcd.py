"""Takes a node out of etcd, unless that would cost the quorum. Check mode only gives the verdict.

Runs on a control plane that stays. With no node named, it demands that every member and this API server are healthy.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from ansible.module_utils.bpa_api import etcd, kubectl
from ansible.module_utils.bpa_host import Failure, Values, host_port, patiently, serve
from ansible.module_utils.bpa_quorum import Member, objection


def examine(entry: Values) -> Member:
    address = urlsplit(entry["peerURLs"][0]).hostname or ""
    try:
        healthy = etcd(host_port(address, 2379), "/health").get("health") == "true"
    except Failure:
        healthy = False
    return Member(entry["ID"], entry.get("name", ""), address, not entry.get("isLearner"), healthy)


def members(own_address: str) -> list[Member]:
    listing = etcd(host_port(own_address, 2379), "/v3/cluster/member/list", {})
    with ThreadPoolExecutor() as pool:
        return list(pool.map(examine, listing["members"]))


def demand_health(own_address: str) -> Values:
    kubectl("get", "--raw=/readyz")
    down = [member.name or member.address for member in members(own_address) if not member.healthy]
    if down:
        raise Failure(f"etcd is not healthy on {', '.join(down)}; repair or remove that control plane first")
    return {"changed": False}


def remove(params: Values) -> Values:
    current = members(params["via"])
    # A member that was added and never started has no name yet.
    same = [m for m in current if (m.name == params["name"] if m.name else m.address == params["address"])]
    if not same:
        return {"changed": False}
    if params["same_address_only"] and same[0].address != params["address"]:
        raise Failure(f"etcd already has a member named {params['name']}, at {same[0].address}")
    if why := objection(current, same[0]):
        raise Failure(why)
    if not params["check_mode"]:
        etcd(host_port(params["via"], 2379), "/v3/cluster/member/remove", {"ID": same[0].id})
    return {"changed": True}


def act(params: Values) -> Values:
    # etcd refuses changes for some seconds after a member connects or a leader is chosen.
    patience = 10 if params["check_mode"] else 120
    return patiently(patience, lambda: remove(params) if params["name"] else demand_health(params["via"]), 2)


if __name__ == "__main__":
    serve(
        {"via": {"required": True}, "name": {}, "address": {}, "same_address_only": {"type": "bool", "default": False}},
        act,
        check_mode=True,
    )
