"""Opens the cluster to new nodes, or closes it again. Runs on a working control plane."""

from __future__ import annotations

import json
import secrets
import time

from ansible.module_utils.bpa_api import kubectl
from ansible.module_utils.bpa_host import PKI, Values, patiently, serve

LABEL = "bpa.akraino.org/join-token"
LIFE_SECONDS = 3600
SHARED_BY_CONTROL_PLANES = [
    *("ca.crt", "ca.key", "sa.key", "sa.pub"),
    *("front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key"),
]


def token_secret(public: str, private: str) -> Values:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": f"bootstrap-token-{public}", "namespace": "kube-system", "labels": {LABEL: "true"}},
        "stringData": {
            "token-id": public,
            "token-secret": private,
            "expiration": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + LIFE_SECONDS)),
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    }


def act(params: Values) -> Values:
    if params["state"] == "closed":
        deleted = patiently(60, lambda: kubectl("delete", "secret", "--namespace=kube-system", f"--selector={LABEL}"))
        return {"changed": "deleted" in deleted}
    public, private = secrets.token_hex(3), secrets.token_hex(8)
    objects = json.dumps(
        {"apiVersion": "v1", "kind": "List", "items": [*params["objects"], token_secret(public, private)]}
    )
    patiently(60, lambda: kubectl("apply", "--server-side", "--validate=false", "--filename=-", stdin=objects))
    pki = {name: (PKI / name).read_text() for name in SHARED_BY_CONTROL_PLANES}
    token = f"{public}.{private}"
    return {
        "changed": True,
        "worker": {"token": token, "pki": {"ca.crt": pki["ca.crt"]}},
        "control_plane": {"token": token, "pki": pki},
    }


if __name__ == "__main__":
    serve(
        {
            "state": {"choices": ["open", "closed"], "required": True},
            "objects": {"type": "list", "elements": "dict", "default": []},
        },
        act,
    )
