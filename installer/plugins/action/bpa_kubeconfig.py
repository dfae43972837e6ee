"""Hands this control plane's admin kubeconfig to the sidecar, without making it a variable or a result."""

from __future__ import annotations

import base64
import os
import re
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        found = self._execute_module(
            "ansible.builtin.slurp", {"src": "/etc/kubernetes/admin.conf"}, task_vars=task_vars
        )
        if found.get("failed"):
            return {"failed": True, "msg": found.get("msg", "cannot read admin.conf")}
        server = f"server: https://{self._task.args['server']}"
        text = re.sub(r"\bserver: \S+", lambda _: server, base64.b64decode(found["content"]).decode())
        draft = Path(os.environ["BPA_OUT"], ".kubeconfig")
        draft.write_text(text)
        draft.chmod(0o644)
        draft.replace(draft.with_name("kubeconfig"))
        return {"changed": False}
