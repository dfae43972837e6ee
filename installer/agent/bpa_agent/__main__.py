"""Follows the cluster's Nodes and keeps the API proxy and the pod network in step with them."""

from __future__ import annotations

import json
import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

from . import nodes
from .network import Network
from .proxy import Proxy

REMEMBERED = Path("/var/lib/bpa-agent/nodes.json")
REPAIR_SECONDS = 60
RETRY_SECONDS = 5

log = logging.getLogger("agent")


def die(failure: threading.ExceptHookArgs) -> None:
    """Half an agent is worse than none: systemd starts a whole one."""
    log.critical("a thread failed", exc_info=failure.exc_value)
    os._exit(1)


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(name)s: %(message)s")
    threading.excepthook = die
    config = json.loads(Path(sys.argv[1]).read_text())
    proxy = Proxy(config["address"], config["control_planes"]) if config["proxy"] else None
    network = Network(config["name"], config["address"], **config["network"]) if config["network"] else None
    # After a reboot, the API servers to ask are those that were last known.
    known = nodes.recall(REMEMBERED)
    changed = threading.Event()

    def learn(current: list[nodes.Node]) -> None:
        nonlocal known
        if current != known:
            known = current
            if proxy:
                proxy.follow(current)
            changed.set()

    if proxy:
        proxy.follow(known)
        proxy.start(int(config["endpoint"].rpartition(":")[2]))
    threading.Thread(target=nodes.watch, args=(config["endpoint"], learn), daemon=True).start()

    while True:
        changed.clear()
        pause = REPAIR_SECONDS
        try:
            if network:
                network.apply(known)
        except (OSError, subprocess.SubprocessError) as error:
            log.error("cannot set up the pod network: %s %s", error, getattr(error, "stderr", ""))
            pause = RETRY_SECONDS
        try:
            nodes.remember(REMEMBERED, known)
        except OSError as error:
            log.error("cannot save the nodes: %s", error)
        changed.wait(pause)


if __name__ == "__main__":
    main()
