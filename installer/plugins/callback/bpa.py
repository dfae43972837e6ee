"""The run's log, its current step and its outcome.

It prints names, times and failure messages, never a task's arguments or results, and it hides
whatever looks like a credential in those messages. The name of the running play is the step, unless
the file BPA_STEPS has a better one.

The Kubespray Job ships this file too, so it must import nothing else of the installer's.
"""

from __future__ import annotations

import json
import os
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

from ansible.plugins.callback import CallbackBase

DOCUMENTATION = """
name: bpa
type: stdout
short_description: Reports the step and the outcome of a run to the operator
description: Writes to the files that templates/job/kubeadm.sh names in the environment.
"""

MESSAGE_BYTES = 1000
HOST_BYTES = 300
VERDICTS = ("fail", "ansible.builtin.fail")
SECRETS = re.compile(
    r"-----BEGIN.*?(-----END[^-]*-----|$)"  # PEM
    r"|\b[a-z0-9]{6}\.[a-z0-9]{16}\b"  # bootstrap token
    r"|(?<=://)[^/\s]+(?=@)"  # login in a URL
    r"|[A-Za-z0-9+/]{120,}=*",  # base64
    re.DOTALL,
)
# A command's last line is often advice, such as kubeadm's on stack traces.
ASIDE = re.compile(r"[IW]\d{4} |W: |\[?warning|to see the stack trace|\[preflight\] If you know", re.IGNORECASE)
COMPLAINT = re.compile(r"\[?error|E: |fatal|failed|couldn't|unable", re.IGNORECASE)


class Failure(NamedTuple):
    task: str
    message: str
    file: str
    is_verdict: bool
    """It came from a `fail` task, which has no cause of its own."""


def presentable(text: str) -> str:
    """One line of ASCII, without credentials."""
    if password := os.environ.get("ANSIBLE_BECOME_PASS"):
        text = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "[hidden]", text)
    return re.sub(r"[^!-~]+", " ", SECRETS.sub("[hidden]", text)).strip()


def complaints(output: str) -> str:
    """The lines of a command's output that say what went wrong, or else its last."""
    lines = [line for line in map(str.strip, output.splitlines()) if line and not ASIDE.match(line)]
    found = list(dict.fromkeys(filter(COMPLAINT.match, lines)))
    return " ".join(found[-5:] or lines[-1:])


def explain(result: dict[str, Any]) -> str:
    """A module's message is often only a heading. The cause is in the other fields of its result."""
    items = [item for item in result.get("results", []) if isinstance(item, dict)]
    result = next((item for item in items if item.get("failed")), result)
    if "censored" in result:
        return "the task hides its result (no_log); with Kubespray, `unsafe_show_logs: true` in vars may show it"
    message = str(result.get("msg") or "it failed")
    output = str(result.get("module_stderr") or result.get("stderr") or "").strip()
    if "python3: not found" in output or "python3: No such file" in output:
        return "the host has no /usr/bin/python3"
    if "SyntaxError" in output:
        return "the host's Python is too old; 3.9 or later is needed"
    if "sudo password" in message:
        return f"{message}: give the user passwordless sudo, or put its password in the SSH Secret"
    # The query of a signed URL is a credential.
    url = str(result.get("url") or "").partition("?")[0]
    fields = [complaints(output), result.get("response"), result.get("assertion"), url]
    details = [field for field in fields if isinstance(field, str) and field not in message]
    return ": ".join([message.splitlines()[0] if "module_stderr" in result and details else message, *details])


def decisive(failures: list[Failure], rescued: int) -> Failure | None:
    """The failure that ended a host's run. Those that a `rescue` caught come before it."""
    if rescued >= len(failures):
        return None
    last, caught = failures[rescued], failures[rescued - 1]
    # A `rescue` that tidies up and then gives up has its cause in the task that it caught.
    if rescued and last.is_verdict and last.file == caught.file:
        return last._replace(message=f'{last.message}, after task "{caught.task}": {caught.message}')
    return last


def better_steps() -> dict[str, dict[str, str]]:
    """For a play's name, the step that it begins with, under "", and the step that each of its roles begins."""
    path = os.environ.get("BPA_STEPS")
    return dict(json.loads(Path(path).read_text())) if path else {}


def left_out() -> dict[str, str]:
    """The optional hosts that did not pass the prelude's check, each with the reason."""
    path = os.environ.get("BPA_LEFT_OUT")
    lines = Path(path).read_text().splitlines() if path else []
    return {name: presentable(why) for name, _, why in (line.partition(" ") for line in lines)}


def name_of(result: Any) -> str:
    return str(result._task.name or result._task.action)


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
        self.better_steps = better_steps()
        self.steps_of_play: dict[str, str] = {}
        self.may_change_hosts = True
        self.step = ""
        self.next_step = ""
        self.failures: dict[str, list[Failure]] = {}
        self.reports: dict[str, Any] = {}
        self.goes_by_host = False

    def log(self, text: str) -> None:
        # One write, since retries are reported from another thread.
        print(f"{time.monotonic() - self.started:6.1f}s {text}\n", end="", flush=True)

    def log_result(self, result: Any, text: str) -> None:
        """`bpa watch` reads this form."""
        self.log(f"  {result._host.name}: {name_of(result)}: {text}")

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self.may_change_hosts = not play.vars.get("bpa_read_only")
        self.steps_of_play = self.better_steps.get(play.name, {})
        self.next_step = self.steps_of_play.get("", play.name)
        self.goes_by_host = bool(play.serial) and not self.better_steps

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        """A play without hosts starts no task, and so is no step."""
        # The Job reads from this file whether any task may have changed a host. Each has a line, before it begins.
        if self.may_change_hosts and (touched := os.environ.get("BPA_TOUCHED")):
            with open(touched, "a") as file:
                file.write("\n")
        if task._role:
            self.next_step = self.steps_of_play.get(task._role.get_name().split("/")[0], self.next_step)
        if self.next_step != self.step:
            self.step = self.next_step
            self.log(self.step)
            publish(Path(os.environ["BPA_OUT"], "step"), f"{self.step}\n")
        self.log(f"  > {task.name or task.action}")

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        """A play that takes its hosts in turn lasts long, so the step says where it is."""
        if self.goes_by_host:
            publish(Path(os.environ["BPA_OUT"], "step"), f"{self.step}: {host.name}: {task.name or task.action}\n")

    def v2_playbook_on_handler_task_start(self, task: Any) -> None:
        self.v2_playbook_on_task_start(task, is_conditional=False)

    def v2_runner_on_ok(self, result: Any) -> None:
        if result._task.action == "bpa_node" and "report" in result._result:
            self.reports[result._host.name] = result._result["report"]
            publish(Path(os.environ["BPA_OUT"], "reports"), json.dumps(self.reports))
        self.log_result(result, "changed" if result._result.get("changed") else "ok")

    def v2_runner_retry(self, result: Any) -> None:
        tries = f"try {result._result.get('attempts', '?')} of {result._result.get('retries', '?')}"
        self.log_result(result, f"retrying after {tries}: {presentable(explain(result._result))[:HOST_BYTES]}")

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        message = presentable(explain(result._result))
        self.log_result(result, f"{'ignored' if ignore_errors else 'FAILED'}: {message}")
        if not ignore_errors:
            task = result._task
            failure = Failure(name_of(result), message, task.get_path().rpartition(":")[0], task.action in VERDICTS)
            self.failures.setdefault(result._host.name, []).append(failure)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self.v2_runner_on_failed(result, bool(result._task.ignore_unreachable))

    def v2_playbook_on_stats(self, stats: Any) -> None:
        failed = {}
        for name, failures in self.failures.items():
            rescued = stats.rescued.get(name, 0)
            for caught in failures[:rescued]:
                self.log(f"  {name}: {caught.task}: its failure was rescued")
            if failure := decisive(failures, rescued):
                failed[name] = failure
        hosts = {**dict.fromkeys(stats.processed), **left_out(), **{name: why.message for name, why in failed.items()}}
        clipped = {name: why and why[:HOST_BYTES] for name, why in hosts.items()}
        publish(Path(os.environ["BPA_OUT"], "hosts"), json.dumps(clipped))
        lines = [f'host {name}, task "{why.task}": {why.message}' for name, why in failed.items()]
        Path(os.environ["BPA_OUTCOME"]).write_text("\n".join(lines)[:MESSAGE_BYTES])
        self.log("Failed" if failed else "Done")
