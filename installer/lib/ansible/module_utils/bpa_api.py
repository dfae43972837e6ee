"""Talking to the API server and the etcd member on this control plane."""

from __future__ import annotations

import http.client
import json
import ssl
from typing import Any

from ansible.module_utils.bpa_host import ADMIN_CONF, PKI, RECORD, Failure, binary, host_port, read, run


def own_record() -> dict[str, Any]:
    try:
        return dict(json.loads(read(RECORD) or "{}"))
    except (ValueError, TypeError):
        raise Failure(f"{RECORD} is damaged, so it is unknown which cluster this host is in") from None


def kubectl(*arguments: str, stdin: str = "") -> str:
    """Asks this host's own API server, which works whatever state the endpoint is in."""
    record = own_record()
    command = [binary(record["version"], "kubectl"), f"--kubeconfig={ADMIN_CONF}", "--cache-dir=/run/bpa-kubectl"]
    server = f"--server=https://{host_port(record['address'], 6443)}"
    return run([*command, server, "--request-timeout=20s", *arguments], stdin)


def https(server: str, path: str, context: ssl.SSLContext, body: dict[str, Any] | None = None) -> str:
    connection = http.client.HTTPSConnection(server, context=context, timeout=8)
    try:
        connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body))
        response = connection.getresponse()
        text = response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        raise Failure(f"{server} does not answer: {error}") from None
    finally:
        connection.close()
    if response.status != http.client.OK:
        raise Failure(f"{server} answered {response.status}: {text[:200]}")
    return text


def etcd(server: str, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(PKI / "etcd/ca.crt")
    context.load_cert_chain(PKI / "etcd/healthcheck-client.crt", PKI / "etcd/healthcheck-client.key")
    return dict(json.loads(https(server, path, context, body)))
