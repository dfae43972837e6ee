"""Logs in to the host afresh, with one key alone, and fails unless the host answers as expected."""

from __future__ import annotations

import os
import subprocess
from typing import Any

from ansible.plugins.action import ActionBase

Values = dict[str, Any]


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: Values | None = None) -> Values:
        super().run(tmp, task_vars)
        key, should_admit = self._task.args["key"], self._task.args["is_admitted"]
        config = f"{os.environ['BPA_KEY_CONFIGS']}.{key}"
        options = ["-oControlPath=none", "-oPreferredAuthentications=publickey"]
        command = ["ssh", "-n", "-F", config, *options, "--", str((task_vars or {})["ansible_host"]), "true"]
        login = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        is_admitted, is_refused = login.returncode == 0, "Permission denied" in login.stderr
        if is_admitted if should_admit else is_refused:
            return {}
        if is_admitted:
            why = f"the {key} key still opens it, so sshd also finds it outside ~/.ssh; remove it there"
        elif is_refused:
            why = f"it refuses the {key} key, so no key was removed anywhere; see AuthorizedKeysFile in sshd_config"
        else:
            why = f"ssh: {login.stderr.strip()}"
        return {"failed": True, "msg": why}
