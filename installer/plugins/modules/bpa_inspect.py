"""Reports what the preflight and the roles need to know about a host. Changes nothing."""

from __future__ import annotations

import contextlib
import hashlib
import os
import platform
import re
import shutil
import socket
import time
from pathlib import Path

from ansible.module_utils.bpa_api import kubectl, own_record
from ansible.module_utils.bpa_host import (
    ETCD_DATA,
    JOINED_CA,
    KUBELET_CONF,
    LOCK,
    PATH,
    PKI,
    PROGRESS,
    Failure,
    Values,
    attempt,
    exclusive,
    patiently,
    read,
    serve,
)

KUBEADM_SIGNS = [
    KUBELET_CONF,
    PKI / "ca.crt",
    ETCD_DATA,
    Path("/etc/kubernetes/manifests/kube-apiserver.yaml"),
]
OTHER_DISTRIBUTIONS = [
    Path("/var/lib/rancher/k3s/agent"),
    Path("/var/lib/rancher/rke2/agent"),
    Path("/var/lib/k0s/kubelet.conf"),
    Path("/var/snap/microk8s/current"),
]
CNI_FOLDERS = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"]
CNI_PLUGINS = ["bridge", "host-local", "loopback", "portmap"]
CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")
LISTENING = "0A"


def has(command: str) -> bool:
    return shutil.which(command, path=PATH) is not None


def system() -> Values:
    release = dict(re.findall(r'^(\w+)="?([^"\n]*)', read(Path("/etc/os-release")), re.MULTILINE))
    kin = {release.get("ID", ""), *release.get("ID_LIKE", "").split()}
    return {
        "os": release.get("PRETTY_NAME", "an unknown system"),
        "family": "debian" if kin & {"debian", "ubuntu"} else "redhat" if kin & {"rhel", "centos", "fedora"} else "",
        "systemd": Path("/run/systemd/system").is_dir(),
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine()),
        "memory_mb": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20,
        "cpus": len(os.sched_getaffinity(0)),
    }


def missing() -> list[str]:
    """What the host lacks, by the names that the host role maps to packages."""
    present = {name: has(name) for name in ("containerd", "runc", "iptables", "ip", "mount")}
    present["cni"] = all(any(Path(folder, name).exists() for folder in CNI_FOLDERS) for name in CNI_PLUGINS)
    present["modprobe"] = has("modprobe") or Path("/proc/sys/net/bridge").exists()
    present["certificates"] = any(
        map(os.path.exists, ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"])
    )
    confined = read(Path("/sys/module/apparmor/parameters/enabled")).startswith("Y")
    present["apparmor"] = not confined or has("apparmor_parser")
    return [name for name, there in present.items() if not there]


def listening_ports() -> list[int]:
    rows = [line.split() for table in ("tcp", "tcp6") for line in read(Path("/proc/net", table)).splitlines()[1:]]
    return sorted({int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == LISTENING})


def owns(address: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return True


def is_as_packaged(path: Path) -> bool:
    if has("dpkg-query"):
        listing = attempt(["dpkg-query", "--show", "--showformat=${Conffiles}\n", "containerd", "containerd.io"])
        return f"{path} {hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()}" in listing.stdout
    if has("rpm") and attempt(["rpm", "--query", "--file", path]).returncode == 0:
        return str(path) not in attempt(["rpm", "--verify", "--nomtime", "--file", path]).stdout
    return False


def own_containerd_config() -> Values | None:
    """What matters in a configuration that the host's owner wrote, which is never replaced."""
    text = read(CONTAINERD_CONFIG)
    if not text.strip() or text.startswith("# Written by bpa-operator") or is_as_packaged(CONTAINERD_CONFIG):
        return None
    if has("containerd"):
        text = attempt(["containerd", "config", "dump"]).stdout or text
    text = re.sub(r"(?m)^\s*#.*", "", text)
    return {
        "cri": not re.search(r"disabled_plugins\s*=\s*\[[^]]*[\"'.]cri[\"'.]", text),
        "systemd_cgroup": bool(re.search(r"SystemdCgroup\s*=\s*true", text)),
        "reads_mirrors": bool(re.search(r"config_path\s*=.*/etc/containerd/certs\.d", text)),
    }


def api_complaint() -> str:
    try:
        patiently(5, lambda: kubectl("get", "--raw=/readyz"))
    except (Failure, OSError) as error:
        return str(error)
    return ""


def membership() -> Values:
    record, progress, ca = own_record(), read(PROGRESS).strip(), read(PKI / "ca.crt").strip()
    joined_ca, others = read(JOINED_CA).strip(), [path for path in OTHER_DISTRIBUTIONS if path.exists()]
    if others or (ca and joined_ca and ca != joined_ca):
        # What we once wrote no longer describes this host.
        record, progress = {}, ""
    serves = progress == "joined" and record.get("control_plane")
    return {
        "record": record,
        "progress": progress,
        "ca": hashlib.sha256(ca.encode()).hexdigest() if ca else "",
        "signs": [str(path) for path in others + KUBEADM_SIGNS if path.exists()],
        "api_complaint": api_complaint() if serves else "it is not a working control plane",
    }


def act(params: Values) -> Values:
    with exclusive() if LOCK.exists() else contextlib.nullcontext():
        host = membership()
    host.update(
        system(),
        wanted=params["wanted"],
        missing=missing(),
        ports=listening_ports(),
        owns_address=owns(params["wanted"]["address"]),
        containerd=own_containerd_config(),
        firewalld=has("firewall-cmd") and attempt(["firewall-cmd", "--state"]).returncode == 0,
        router_advertised=[
            path.parent.name
            for path in sorted(Path("/proc/sys/net/ipv6/conf").glob("*/accept_ra"))
            if read(path).strip() != "0" and not re.match(r"all$|default$|lo$|veth|bpa", path.parent.name)
        ],
        clock=time.time(),
    )
    return {"changed": False, "host": host}


if __name__ == "__main__":
    serve({"wanted": {"type": "dict", "required": True}}, act, check_mode=True)
