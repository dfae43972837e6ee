"""Moves a backup's archive between a host, this Job and the store, a piece at a time.

`list`, `put` and `get` are the verbs of bpa-backup, which alone reads the store's login and the key. `get` and `pull`
leave the archive in the Job, from the store or from the host, and `push` sends that to the host. All that passes to
or from a host goes the way of any other task, and so works with any login.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import subprocess
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase

Values = dict[str, Any]

PROGRAM = Path(os.environ.get("BPA_HOST_PROGRAMS", "/usr/lib/bpa"), os.uname().machine, "bpa-backup")
SECRETS = Path(os.environ.get("BPA_SECRETS", "/run/bpa/secrets"))
VOLUME = "/run/bpa/volume"
ON_HOST = "/var/lib/bpa/backup/archive.tar.gz"
PIECE_BYTES = 4 << 20
FORMAT = 1


def scratch(name: str) -> Path:
    return Path(os.environ["BPA_SCRATCH"], name)


def publish_catalog(catalog: Values) -> None:
    draft = Path(os.environ["BPA_OUT"], ".catalog")
    draft.write_text(json.dumps(catalog))
    draft.chmod(0o644)
    draft.replace(draft.with_name("catalog"))


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: Values | None = None) -> Values:
        super().run(tmp, task_vars)
        self.variables = task_vars or {}
        args = self._task.args
        if "list" in args:
            publish_catalog(self.ask_store({"list": {}})["catalog"])
        elif "put" in args:
            self.put(args["put"]["description"])
        elif "get" in args:
            return self.ask_store({"get": {"id": args["get"]["id"], "file": str(scratch("archive"))}})
        elif "pull" in args:
            with scratch("archive").open("wb") as file:
                file.writelines(self.pieces())
        elif "push" in args:
            self.push()
        else:
            raise AnsibleActionFail(f"no such action: {list(args)}")
        return {}

    def put(self, description: Values) -> None:
        """The time is this Job's, since a site's clock may be wrong."""
        now, wanted = time.gmtime(), self.variables["bpa_backup"]
        name = f"{self.variables['bpa_cluster']}-{time.strftime('%Y%m%d-%H%M%S', now)}"
        own = {"format": FORMAT, "id": name, "taken_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", now)}
        file = scratch("description")
        file.write_text(json.dumps({**own, **wanted["labels"], **description}))
        reply = self.ask_store({"put": {"description": str(file), "retention": wanted["retention"]}}, self.pieces())
        publish_catalog({**reply["catalog"], "made": name})

    def ask_store(self, verb: Values, pieces: Iterable[bytes] = ()) -> Values:
        store = self.variables["bpa_store"]
        request = {
            "cluster": self.variables["bpa_cluster"],
            "secret": str(SECRETS / store["secret"]),
            "volume": VOLUME if "claim" in store else None,
            "verb": verb,
        }
        pipe = subprocess.PIPE
        with subprocess.Popen([PROGRAM, json.dumps(request)], stdin=pipe, stdout=pipe, stderr=pipe) as program:
            assert program.stdin
            # If it has given up, it says why below.
            with contextlib.suppress(BrokenPipeError):
                program.stdin.writelines(pieces)
            reply, complaint = program.communicate()
        if program.returncode:
            raise AnsibleActionFail(complaint.decode(errors="replace").strip() or "bpa-backup was killed")
        return dict(json.loads(reply))

    def node(self) -> Any:
        loader = self._shared_loader_obj
        parts = (self._task, self._connection, self._play_context, self._loader, self._templar, loader)
        return loader.action_loader.get("bpa_node", *parts)

    def ask_host(self, task: Values) -> Values:
        reply: Values = self.node().carry_out(task, self.variables)
        if "failed" in reply:
            raise AnsibleActionFail(reply["msg"])
        return reply

    def pieces(self) -> Iterator[bytes]:
        offset = 0
        while piece := base64.b64decode(self.ask_host({"read_archive": {"offset": offset}})["piece"]):
            offset += len(piece)
            yield piece

    def push(self) -> None:
        archive, node = scratch("archive"), self.node()
        self.ask_host({"expect_archive": {"bytes": archive.stat().st_size}})
        with archive.open("rb") as file:
            while piece := file.read(PIECE_BYTES):
                node.shell(f"cat >>{ON_HOST}", piece)
