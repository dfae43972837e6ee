"""Decides, from what bpa_inspect saw, whether a run may go ahead and which part each host plays in it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Host = dict[str, Any]

CLOCK_SECONDS = 60
MEMORY_MB = {True: 1700, False: 900}
CONTROL_PLANE_PORTS = [2379, 2380, 6443, 10257, 10259]
KUBELET_PORTS = [10248, 10250]
CLUSTER_SETTINGS = {
    "pod_subnet": "pod subnet",
    "service_subnet": "service subnet",
    "endpoint": "API endpoint",
    "cloud_provider": "cloud provider",
}
NODE_SETTINGS = {"name": "node name", "address": "address", "control_plane": "control plane role"}


@dataclass
class Run:
    step: str
    targets: list[str]
    began: float
    now: float
    proxy_port: int = 0
    image_mirror: bool = False
    ignored: tuple[str, ...] = ()
    network_plugin: str = "bpa"

    def __post_init__(self) -> None:
        """Before 2.19, Ansible turns numbers into text."""
        self.began, self.now, self.proxy_port = float(self.began), float(self.now), int(self.proxy_port)
        self.ignored = tuple(check.lower() for check in self.ignored)


def name_of(host: Host) -> str:
    return str(host["wanted"]["name"])


def holds_cluster(host: Host) -> bool:
    """A host that was only prepared, or that its owner reset, belongs to no cluster."""
    return bool(host["signs"])


def progress(host: Host) -> str:
    return str(host["progress"]) if holds_cluster(host) else ""


def claims_ours(host: Host) -> bool:
    return all(host["record"].get(key) == host["wanted"][key] for key in ("cluster", "cluster_id"))


def our_ca(hosts: list[Host], run: Run) -> str:
    """The authority that most of our control planes hold.

    Without an id, a name is all that ties a host to this cluster, so a node that is to be added or
    removed has no say, and in an install only the first control plane has.
    """
    witnesses = [host for host in hosts if host["wanted"]["control_plane"]]
    if run.step in ("add", "remove"):
        witnesses = [host for host in witnesses if name_of(host) not in run.targets]
    elif run.step == "install" and not hosts[0]["wanted"]["cluster_id"]:
        witnesses = witnesses[:1]
    votes = Counter(host["ca"] for host in witnesses if host["ca"] and claims_ours(host))
    return str(votes.most_common(1)[0][0]) if votes else ""


def foreignness(host: Host, ca: str, run: Run) -> str:
    if not holds_cluster(host):
        return ""
    if not host["record"]:
        return f"it is in a cluster that this operator did not install ({host['signs'][0]} exists)"
    if host["record"].get("cluster") != host["wanted"]["cluster"]:
        return f"it belongs to the cluster {host['record'].get('cluster')}"
    # The control planes may be gone by the time of a reset; then the id is proof enough.
    vouched = run.step == "reset" and not ca and host["wanted"]["cluster_id"]
    if not claims_ours(host) or (host["ca"] and host["ca"] != ca and not vouched):
        return f"it belongs to another cluster that is also named {host['wanted']['cluster']}"
    return ""


def differences(host: Host, settings: dict[str, str]) -> Iterator[str]:
    for key, label in settings.items():
        if host["record"].get(key) != host["wanted"][key]:
            yield (
                f"it was installed with the {label} {host['record'].get(key)}, not {host['wanted'][key]};"
                " put the spec back, or reset the cluster"
            )


def unfitness(host: Host, run: Run) -> Iterator[str]:
    control_plane = host["wanted"]["control_plane"]
    if not host["family"] or not host["systemd"]:
        yield f"it runs {host['os']}; Debian, Ubuntu or a RHEL-family system with systemd is needed"
    if host["memory_mb"] < MEMORY_MB[control_plane] and "mem" not in run.ignored:
        yield f"it has {host['memory_mb']} MB of memory and needs {MEMORY_MB[control_plane]}"
    if control_plane and host["cpus"] < 2 and "numcpu" not in run.ignored:
        yield "it has 1 CPU and a control plane needs 2"
    if not host["owns_address"]:
        yield f"none of its interfaces has the address {host['wanted']['address']}"
    if not run.began - CLOCK_SECONDS <= host["clock"] <= run.now + CLOCK_SECONDS:
        yield f"its clock is {abs(host['clock'] - run.now):.0f} s away from the management cluster's; set up NTP"
    if not holds_cluster(host):
        needed = KUBELET_PORTS + (CONTROL_PLANE_PORTS if control_plane else [])
        needed += [] if host["record"] else [run.proxy_port]
        if taken := [str(port) for port in needed if port in host["ports"] and f"port-{port}" not in run.ignored]:
            yield f"something already listens on port {', '.join(taken)}"
    if host["containerd"] and not host["containerd"]["cri"]:
        yield "its own /etc/containerd/config.toml disables the CRI plugin; enable it, or delete the file"
    if host["containerd"] and run.image_mirror and not host["containerd"]["reads_mirrors"]:
        yield 'its own /etc/containerd/config.toml needs config_path = "/etc/containerd/certs.d" for the image mirror'


def upgrade_obstacles(host: Host) -> Iterator[str]:
    if progress(host) != "joined":
        yield "it is not a member of the cluster"
        return
    old, new = host["record"]["version"], host["wanted"]["version"]
    before, after = ([int(part) for part in version.split(".")] for version in (old, new))
    if after < before or after[:2] > [before[0], before[1] + 1]:
        yield f"it runs {old}, and can go only to a later patch or the next minor version, not to {new}"
    if host["wanted"]["control_plane"] and host["api_complaint"]:
        yield f"its API server is not ready: {host['api_complaint']}"


def obstacles(host: Host, ca: str, run: Run) -> Iterator[str]:
    if why := foreignness(host, ca, run):
        yield f"{why}, so it was left alone"
    elif run.step in ("install", "add"):
        yield from unfitness(host, run)
        if progress(host) not in ("", "leaving"):
            yield from differences(host, {**CLUSTER_SETTINGS, **NODE_SETTINGS, "version": "version"})
    elif run.step == "upgrade":
        yield from upgrade_obstacles(host)
        if progress(host) == "joined":
            yield from differences(host, {**CLUSTER_SETTINGS, **NODE_SETTINGS})
    elif run.step == "remove" and holds_cluster(host) and host["record"]["name"] != name_of(host):
        yield f"it is this cluster's node {host['record']['name']}, so it was left alone"


def choose_leader(hosts: list[Host], ca: str, run: Run) -> tuple[Host | None, str]:
    """The control plane through which the run talks to the cluster, or why there is none."""
    control_planes = [host for host in hosts if host["wanted"]["control_plane"]]
    if run.step in ("add", "remove"):
        control_planes = [host for host in control_planes if name_of(host) not in run.targets]
    members = [host for host in control_planes if progress(host) == "joined" and not foreignness(host, ca, run)]
    if working := [host for host in members if not host["api_complaint"]]:
        return working[0], ""
    if run.step != "install":
        details = "; ".join(
            f"{name_of(host)}: {host['api_complaint'] or 'in another cluster'}" for host in control_planes
        )
        return None, f"no control plane that stays in the cluster is working ({details or 'none answered'})"
    # Its API server may be waiting for the etcd member that this run is about to finish.
    if begun := members or [host for host in control_planes if progress(host) == "init"]:
        return begun[0], ""
    if ca:
        return (
            None,
            "it was joining a control plane that is not part of this run; put that one back, or reset the cluster",
        )
    return control_planes[0], ""


def parts(host: Host, leader: Host | None, run: Run) -> Iterator[str]:
    if host is leader:
        yield "bpa_leader"
    if name_of(host) not in run.targets:
        return
    yield "bpa_targets"
    if run.step == "upgrade" and host["record"]["version"] != host["wanted"]["version"]:
        yield "bpa_outdated"
    if run.step in ("install", "add") and progress(host) != "joined":
        yield "bpa_founder" if host is leader else "bpa_joining"
        abandoned = host["record"] and not holds_cluster(host) and (host["progress"] or not claims_ours(host))
        if abandoned or host["progress"] == "leaving":
            yield "bpa_leftovers"


def plan(hosts: list[Host], settings: dict[str, Any]) -> dict[str, Any]:
    """`hosts` are in the inventory's order, control planes first."""
    run = Run(**settings)
    if run.step in ("install", "add", "upgrade") and run.network_plugin not in ("bpa", "none"):
        why = f"kube_network_plugin is {run.network_plugin}; this installer has bpa, or none if you bring your own"
        return {"refusals": {name_of(hosts[0]): why}}
    ca = our_ca(hosts, run)
    leader, complaint = (None, "") if run.step == "reset" else choose_leader(hosts, ca, run)
    found = {name_of(host): list(obstacles(host, ca, run)) for host in hosts if name_of(host) in run.targets}
    if complaint and (run.step != "install" or not any(found.values())):
        # Without a control plane to compare with, nothing said about the others would be true.
        found = {name_of(hosts[0]): [complaint]}
    elif leader and run.step == "add":
        found[name_of(leader)] = list(differences(leader, CLUSTER_SETTINGS))
    refusals = {name: "; ".join(reasons) for name, reasons in found.items() if reasons}
    if refusals:
        return {"refusals": refusals}
    return {
        "refusals": {},
        "leader": name_of(leader) if leader else "",
        "parts": {name_of(host): list(parts(host, leader, run)) for host in hosts},
        "fresh": {
            name_of(host): host["wanted"]["address"]
            for host in hosts
            if name_of(host) in run.targets and host is not leader and progress(host) in ("", "leaving")
        },
    }


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"bpa_plan": plan}
