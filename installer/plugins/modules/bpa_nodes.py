"""Brings Node objects into a state. Runs on a working control plane."""

from __future__ import annotations

import contextlib
import json

from ansible.module_utils.bpa_api import kubectl
from ansible.module_utils.bpa_host import Failure, Values, patiently, serve

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
WORKER = "node-role.kubernetes.io/worker"
NO_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
# Tells our cordon from one that an administrator set, which stays.
CORDONED = "bpa.akraino.org/cordoned"
API_SECONDS = 60


def listing(*arguments: str) -> list[Values]:
    return list(json.loads(kubectl("get", *arguments, "--output=json"))["items"])


def nodes() -> dict[str, Values]:
    return {node["metadata"]["name"]: node for node in listing("nodes")}


def system_pods(app: str) -> list[Values]:
    pods = listing("pods", "--namespace=kube-system", f"--selector=k8s-app={app}")
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def readiness(item: Values) -> Values:
    return next((entry for entry in item["status"].get("conditions", []) if entry["type"] == "Ready"), {})


def is_ready(item: Values) -> bool:
    return readiness(item).get("status") == "True"


def patch(name: str, change: Values) -> None:
    kubectl("patch", "node", name, "--type=merge", f"--patch={json.dumps(change)}")


def role_patch(node: Values, worker: bool) -> Values | None:
    """Guarded by resourceVersion, because a merge patch replaces all taints."""
    labels, taints = node["metadata"].get("labels", {}), node["spec"].get("taints", [])
    change: Values = {"metadata": {"labels": {WORKER: "" if worker else None}}}
    if CONTROL_PLANE not in labels:
        return None if (WORKER in labels) == worker else change
    others = [taint for taint in taints if taint["key"] != CONTROL_PLANE]
    if (WORKER in labels) == worker == (others == taints):
        return None
    change["metadata"]["labels"][NO_LOAD_BALANCERS] = None if worker else ""
    change["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"]
    change["spec"] = {"taints": others if worker else [*others, {"key": CONTROL_PLANE, "effect": "NoSchedule"}]}
    return change


def set_roles(params: Values) -> bool:
    current, changed = nodes(), False
    for name in params["names"]:
        if name not in current:
            raise Failure(f"the node {name} has not registered; see `journalctl -u kubelet` on it")
        if change := role_patch(current[name], name in params["workers"]):
            patch(name, change)
            changed = True
    return changed


def complaint(node: Values, params: Values) -> str:
    name, version = node["metadata"]["name"], node["status"]["nodeInfo"]["kubeletVersion"]
    if version.partition("-")[0].partition("+")[0] != f"v{params['version']}":
        return f"{name} still runs {version}"
    why = readiness(node).get("message", "")
    if is_ready(node) or (not params["network"] and "NetworkReady=false" in why):
        return ""
    return f"{name} is not Ready: {why}; see `journalctl -u kubelet -u bpa-agent` on it"


def demand_ready(params: Values) -> dict[str, Values]:
    current = nodes()
    for name in params["names"]:
        if why := complaint(current[name], params) if name in current else f"{name} is not a node":
            raise Failure(why)
    for pod in system_pods("kube-proxy"):
        if pod["spec"].get("nodeName") in params["names"] and not is_ready(pod):
            states = [status["state"].get("waiting", {}) for status in pod["status"].get("containerStatuses", [])]
            why = " ".join(text for state in states for text in state.values())
            raise Failure(f"kube-proxy is not running on {pod['spec']['nodeName']}: {why}")
    return current


def spread_dns() -> None:
    """CoreDNS starts when there is one node; were that node lost, names would fail for five minutes."""
    placed = [pod for pod in system_pods("kube-dns") if pod["spec"].get("nodeName")]
    homes = {pod["spec"]["nodeName"] for pod in placed}
    if len(placed) < 2 or len(homes) > 1:
        return
    others = [
        n for name, n in nodes().items() if name not in homes and is_ready(n) and not n["spec"].get("unschedulable")
    ]
    if not others:
        return
    if all(any(taint["key"] != CONTROL_PLANE for taint in node["spec"].get("taints", [])) for node in others):
        raise Failure("no other node takes pods yet")
    spare = min(placed, key=is_ready)
    kubectl("delete", "pod", "--namespace=kube-system", "--wait=false", spare["metadata"]["name"])


def make_ready(params: Values) -> bool:
    changed = patiently(params["timeout"], lambda: set_roles(params))
    current = patiently(params["timeout"], lambda: demand_ready(params), 0.5)
    for name in params["names"]:
        if CORDONED in current[name]["metadata"].get("annotations", {}):
            patch(name, {"metadata": {"annotations": {CORDONED: None}}, "spec": {"unschedulable": None}})
            changed = True
    # A node is still tainted for a moment after it turns Ready, and one may be tainted for good.
    with contextlib.suppress(Failure):
        patiently(10, spread_dns, 0.5)
    return changed


def drain(params: Values) -> bool:
    current = nodes()
    names = [name for name in params["names"] if name in current]
    for name in names:
        if not current[name]["spec"].get("unschedulable"):
            patch(name, {"metadata": {"annotations": {CORDONED: "true"}}, "spec": {"unschedulable": True}})
    for name in names:
        flags = ["--ignore-daemonsets", "--delete-emptydir-data", "--force", f"--timeout={params['timeout']}s"]
        if not is_ready(current[name]):
            # No kubelet will confirm that the pods have gone.
            flags.append("--skip-wait-for-delete-timeout=1")
        kubectl("drain", name, *flags)
    return bool(names)


def delete(params: Values) -> bool:
    current = nodes()
    names = [name for name in params["names"] if name in current]
    for name in names:
        addresses = [entry["address"] for entry in current[name]["status"].get("addresses", [])]
        if name in params["only_at"] and params["only_at"][name] not in addresses:
            raise Failure(f"the cluster already has a node named {name}, at {', '.join(addresses)}")
        kubectl("delete", "node", name)
        # The garbage collector would do this a minute later.
        kubectl(
            "delete", "pods", "--all-namespaces", f"--field-selector=spec.nodeName={name}", "--force", "--wait=false"
        )
    return bool(names)


def act(params: Values) -> Values:
    if params["state"] == "ready":
        return {"changed": make_ready(params)}
    change = {"labelled": set_roles, "drained": drain, "absent": delete}[params["state"]]
    return {"changed": patiently(API_SECONDS, lambda: change(params))}


if __name__ == "__main__":
    serve(
        {
            "state": {"choices": ["ready", "labelled", "drained", "absent"], "required": True},
            "names": {"type": "list", "elements": "str", "required": True},
            "workers": {"type": "list", "elements": "str", "default": []},
            "only_at": {"type": "dict", "default": {}},
            "version": {},
            "network": {"type": "bool", "default": True},
            "timeout": {"type": "int", "default": 300},
        },
        act,
    )
