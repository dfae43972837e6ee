"""The run's log, its current step and its outcome.

It prints names, times and failure messages, never a task's arguments or results, and it hides
whatever looks like a credential in those messages. The name of the running play is the step.

The Kubespray Job ships this file too, so it must import nothing else of the installer's.
"""

from __future__ import annotations

import json
import os
import re
import time
from pathlib import Path
from typing import Any

from ansible.plugins.callback import CallbackBase

DOCUMENTATION = """
name: bpa
type: stdout
short_description: Reports the step and the outcome of a run to the operator
description: Writes to the files that templates/job/kubeadm.sh names in the environment.
"""

MESSAGE_BYTES = 1000
HOST_BYTES = 300
SECRETS = re.compile(
    r"-----BEGIN.*?(-----END[^-]*-----|$)"  # PEM
    r"|\b[a-z0-9]{6}\.[a-z0-9]{16}\b"  # bootstrap token
    r"|(?<=://)[^/\s]+(?=@)"  # login in a URL
    r"|[A-Za-z0-9+/]{120,}=*",  # base64
    re.DOTALL,
)


def presentable(text: str) -> str:
    """One line of ASCII, without credentials."""
    if password := os.environ.get("ANSIBLE_BECOME_PASS"):
        text = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "[hidden]", text)
    return re.sub(r"[^!-~]+", " ", SECRETS.sub("[hidden]", text)).strip()


def explain(result: dict[str, Any]) -> str:
    """A module that could not even start leaves its reason in its output."""
    result = next((item for item in result.get("results", []) if item.get("failed")), result)
    message = str(result.get("msg", "it failed"))
    output = str(result.get("module_stderr") or result.get("stderr") or "").strip()
    if "python3: not found" in output or "python3: No such file" in output:
        return "the host has no /usr/bin/python3"
    if "SyntaxError" in output:
        return "the host's Python is too old; 3.9 or later is needed"
    if "sudo password" in message:
        return f"{message}: give the user passwordless sudo, or put its password in the SSH Secret"
    return f"{message.splitlines()[0]}: {output.splitlines()[-1]}" if output and message else message


def left_out() -> dict[str, str]:
    """The optional hosts that did not pass the prelude's check, each with the reason."""
    path = os.environ.get("BPA_LEFT_OUT")
    lines = Path(path).read_text().splitlines() if path else []
    return {name: presentable(why) for name, _, why in (line.partition(" ") for line in lines)}


def publish(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}")
    draft.write_text(text)
    draft.chmod(0o644)
    draft.replace(path)


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "bpa"

    def __init__(self) -> None:
        super().__init__()
        self.started = time.monotonic()
        self.play: Any = None
        self.step = ""
        self.task = ""
        self.failures: dict[str, tuple[str, str]] = {}

    def log(self, text: str) -> None:
        print(f"{time.monotonic() - self.started:6.1f}s {text}", flush=True)

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self.play = play

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        """A play without hosts starts no task, and so is no step."""
        self.task = task.name or task.action
        if not self.play.vars.get("bpa_read_only"):
            Path(os.environ["BPA_TOUCHED"]).touch()
        if self.play.name != self.step:
            self.step = self.play.name
            self.log(self.step)
            publish(Path(os.environ["BPA_OUT"], "step"), f"{self.step}\n")

    def v2_playbook_on_handler_task_start(self, task: Any) -> None:
        self.v2_playbook_on_task_start(task, is_conditional=False)

    def v2_runner_on_ok(self, result: Any) -> None:
        self.log(f"  {result._host.name}: {self.task}: {'changed' if result._result.get('changed') else 'ok'}")

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        message = presentable(explain(result._result))
        self.log(f"  {result._host.name}: {self.task}: FAILED: {message}")
        if not ignore_errors:
            self.failures.setdefault(result._host.name, (self.task, message))

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self.v2_runner_on_failed(result, bool(result._task.ignore_unreachable))

    def v2_playbook_on_stats(self, stats: Any) -> None:
        failed = {name: why for name, (_, why) in self.failures.items()}
        hosts = {**dict.fromkeys(stats.processed), **left_out(), **failed}
        clipped = {name: why and why[:HOST_BYTES] for name, why in hosts.items()}
        publish(Path(os.environ["BPA_OUT"], "hosts"), json.dumps(clipped))
        lines = [f'host {name}, task "{task}": {message}' for name, (task, message) in self.failures.items()]
        Path(os.environ["BPA_OUTCOME"]).write_text("\n".join(lines)[:MESSAGE_BYTES])
        self.log("Failed" if self.failures else "Done")
