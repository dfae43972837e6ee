"""Runs kubeadm so that a command which was cut short can be taken up again, without a reset."""

from __future__ import annotations

import base64
import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from ansible.module_utils.bpa_host import (
    JOINED_CA,
    KUBELET_CONF,
    PATH,
    PKI,
    PROGRESS,
    Values,
    binary,
    exclusive,
    patiently,
    read,
    run,
    serve,
    write,
)

# In memory, since it holds the join token.
SCRATCH = Path("/run/bpa-kubeadm")
KUBELET_CLIENT = Path("/var/lib/kubelet/pki/kubelet-client-current.pem")


class Kubeadm:
    def __init__(self, params: Values, lock: int) -> None:
        self.params = params
        self.lock = lock
        self.resuming = read(PROGRESS).strip() == params["command"]

    def call(self, *arguments: str) -> None:
        """kubeadm inherits the lock, which it then holds even if this process is killed."""
        kubeadm = binary(self.params["version"], "kubeadm")
        run([kubeadm, *arguments], env={"PATH": f"{kubeadm.parent}:{PATH}"}, keep=[self.lock])

    def config(self, documents: Sequence[Values]) -> str:
        write(SCRATCH / "config.yaml", "\n---\n".join(map(json.dumps, documents)), 0o600)
        return f"--config={SCRATCH / 'config.yaml'}"

    def pull(self) -> None:
        config = self.config(self.params["documents"])
        patiently(10, lambda: self.call("config", "images", "pull", config))

    def enter(self, command: str, config: str, skip: list[str], *flags: str) -> None:
        """kubeadm's own preflight refuses the files of an earlier try, so it runs only until it has passed once."""
        if not self.resuming:
            self.call(command, "phase", "preflight", config)
            write(PROGRESS, f"{command}\n")
        skip = ["preflight", *skip, *self.params["documents"][0].get("skipPhases", [])]
        self.call(command, config, f"--skip-phases={','.join(skip)}", *flags)
        write(JOINED_CA, read(PKI / "ca.crt"))
        write(PROGRESS, "joined\n")

    def init(self) -> None:
        self.enter("init", self.config(self.params["documents"]), [], "--skip-token-print")

    def join(self) -> None:
        credentials = json.loads(self.params["credentials"])
        (document,) = self.params["documents"]
        authority = base64.b64encode(credentials["pki"]["ca.crt"].encode()).decode()
        cluster = {"server": f"https://{self.params['endpoint']}", "certificate-authority-data": authority}
        discovery = {"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": cluster}]}
        write(SCRATCH / "discovery.yaml", json.dumps(discovery))
        # Discovery by token would wait for the controller manager to sign cluster-info.
        document["discovery"] = {
            "file": {"kubeConfigPath": str(SCRATCH / "discovery.yaml")},
            "tlsBootstrapToken": credentials["token"],
        }
        if "controlPlane" in document:
            for name, text in credentials["pki"].items():
                write(PKI / name, text, 0o600 if name.endswith(".key") else 0o644)

        skip = []
        if self.resuming and KUBELET_CLIENT.exists() and KUBELET_CONF.exists():
            # This phase refuses to run once the node is Ready.
            skip.append("kubelet-start")
            run(["systemctl", "start", "kubelet"])
        elif self.resuming:
            # It may name the token of the earlier try.
            KUBELET_CONF.unlink(missing_ok=True)
        self.enter("join", self.config([document]), skip)

    def upgrade(self, *arguments: str) -> None:
        self.call("upgrade", *arguments, f"--ignore-preflight-errors={','.join(self.params['ignore'])}")


def act(params: Values) -> Values:
    with exclusive() as lock:
        if params["command"] in ("init", "join") and read(PROGRESS).strip() == "joined":
            return {"changed": False}
        kubeadm = Kubeadm(params, lock)
        try:
            if params["command"] == "upgrade-cluster":
                kubeadm.upgrade("apply", "--yes", f"v{params['version']}")
            elif params["command"] == "upgrade-node":
                kubeadm.upgrade("node")
            else:
                {"pull": kubeadm.pull, "init": kubeadm.init, "join": kubeadm.join}[params["command"]]()
        finally:
            shutil.rmtree(SCRATCH, ignore_errors=True)
    return {"changed": True}


if __name__ == "__main__":
    serve(
        {
            "command": {"choices": ["pull", "init", "join", "upgrade-cluster", "upgrade-node"], "required": True},
            "version": {"required": True},
            "documents": {"type": "list", "elements": "dict", "default": []},
            "endpoint": {},
            "credentials": {"type": "json", "no_log": True},
            "ignore": {"type": "list", "elements": "str", "default": []},
        },
        act,
    )
