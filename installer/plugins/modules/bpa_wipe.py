"""Takes Kubernetes off a host. Packages, containerd, images and the data of volumes stay.

The host's record goes last, so a wipe that is cut short is recognised and can be finished.
"""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from ansible.module_utils.bpa_api import own_record
from ansible.module_utils.bpa_host import (
    ADMIN_CONF,
    ETCD_DATA,
    JOINED_CA,
    PATH,
    PROGRESS,
    RECORD,
    RELEASES,
    STAMPS,
    Failure,
    Values,
    attempt,
    exclusive,
    run,
    serve,
    write,
)

SERVICES = ["kubelet", "bpa-agent", "bpa-kernel"]
LEFTOVERS: list[str | Path] = [
    *(f"/etc/systemd/system/{service}.service" for service in SERVICES),
    "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf",
    "/etc/sysctl.d/90-bpa.conf",
    "/etc/cni/net.d/10-bpa.conflist",
    "/etc/kubernetes/tmp",
    "/etc/bpa/agent.json",
    "/run/bpa-ipam",
    "/run/bpa-kubectl",
    "/var/lib/bpa-agent",
    ETCD_DATA,
    JOINED_CA,
    STAMPS,
    RELEASES.parent,
]
OUR_RULES = re.compile(r"(^:|^-A | -[jg] )(KUBE-|BPA-|CNI-HOSTPORT-|CNI-DN-)")


def optional(*command: str) -> str:
    """For what may be gone already, tool and all."""
    return attempt(command).stdout if shutil.which(command[0], path=PATH) else ""


def delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def reset_node() -> None:
    """kubeadm unmounts the pods' volumes before it deletes anything; nothing else may touch their folder."""
    kubeadm = next(RELEASES.glob("*/bin/kubeadm"), None)
    if kubeadm is None:
        return
    # With this file kubeadm would wait for an API server that may be gone.
    ADMIN_CONF.unlink(missing_ok=True)
    optional("systemctl", "start", "containerd")
    socket = "--cri-socket=unix:///run/containerd/containerd.sock"
    run([kubeadm, "reset", "--force", socket, "--skip-phases=remove-etcd-member"])
    tasks = optional("ctr", "--namespace=k8s.io", "tasks", "list", "--quiet").split()
    if tasks:
        optional("ctr", "--namespace=k8s.io", "tasks", "delete", "--force", *tasks)
    if Path("/etc/kubernetes/pki/ca.crt").exists():
        raise Failure("kubeadm reset left /etc/kubernetes/pki behind")


def clear_network(service_subnet: str) -> None:
    for link in ("bpa-vxlan", "bpa0"):
        optional("ip", "link", "delete", link)
    optional("ip", "route", "delete", service_subnet, "metric", "4242")
    for tool, family in (("iptables", "ip"), ("ip6tables", "ip6")):
        rules = optional(f"{tool}-save").splitlines()
        kept = [rule for rule in rules if not OUR_RULES.search(rule)]
        if kept != rules:
            run([f"{tool}-restore", "--wait"], "\n".join(kept) + "\n")
        optional("nft", "delete", "table", family, "kube-proxy")


def act(params: Values) -> Values:
    with exclusive():
        record = own_record()
        if not record:
            return {"changed": False}
        write(PROGRESS, "leaving\n")
        if params["announce_only"]:
            return {"changed": True}
        for service in SERVICES:
            optional("systemctl", "disable", "--now", "--no-reload", service)
        reset_node()
        clear_network(record["service_subnet"])
        for link in Path("/usr/local/bin").glob("kube*"):
            if link.is_symlink() and RELEASES in link.readlink().parents:
                link.unlink()
        for path in LEFTOVERS:
            delete(Path(path))
        run(["systemctl", "daemon-reload"])
        PROGRESS.unlink()
        RECORD.unlink()
    return {"changed": True}


if __name__ == "__main__":
    serve({"announce_only": {"type": "bool", "default": False}}, act)
