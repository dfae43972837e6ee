import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import bpa
from bpa import CallbackModule, Failure, explain, presentable

KUBEADM = """W1225 10:00:00.000000 1 checks.go:1] a warning
\t[WARNING Swap]: swap is on
[preflight] Some fatal errors occurred:
\t[ERROR Port-6443]: Port 6443 is in use
\t[ERROR Mem]: too little
[preflight] If you know what you are doing, you can make a check non-fatal
error: error execution phase preflight: preflight checks failed
To see the stack trace of this error execute with --v=5 or higher
"""


class Reports(unittest.TestCase):
    def test_credentials_are_hidden(self) -> None:
        cases = {
            "token abcdef.0123456789abcdef expired": "token [hidden] expired",
            "via http://me:p@ss@proxy:3128/x": "via http://[hidden]@proxy:3128/x",
            "key -----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY----- bad": "key [hidden] bad",
            "cut -----BEGIN RSA PRIVATE KEY-----\nMIIE": "cut [hidden]",
            "data: " + "LS0t" * 40: "data: [hidden]",
            "sudo said s3(ret\n\x1b": "sudo said [hidden]",
        }
        with mock.patch.dict(os.environ, ANSIBLE_BECOME_PASS="s3(ret"):
            for text, shown in cases.items():
                self.assertEqual(presentable(text), shown)

    def test_a_module_that_cannot_start_says_why(self) -> None:
        result = {"msg": "MODULE FAILURE\nSee stdout", "module_stderr": "/bin/sh: 1: /usr/bin/python3: not found\n"}
        self.assertEqual(explain(result), "the host has no /usr/bin/python3")
        self.assertEqual(explain({"msg": "One failed", "results": [{}, {"failed": True, "msg": "why"}]}), "why")

    def test_a_failed_command_gives_its_errors_and_not_its_advice(self) -> None:
        self.assertEqual(
            explain({"msg": "non-zero return code", "stderr": KUBEADM}),
            "non-zero return code: [ERROR Port-6443]: Port 6443 is in use [ERROR Mem]: too little "
            "error: error execution phase preflight: preflight checks failed",
        )
        self.assertEqual(explain({"msg": "rc", "stderr": "one\ntwo\nTo see the stack trace, add -v"}), "rc: two")

    def test_the_cause_is_taken_from_whichever_field_has_it(self) -> None:
        download = {"msg": "Request failed", "response": "HTTP Error 404", "url": "http://files.example/a?sig=secret"}
        self.assertEqual(explain(download), "Request failed: HTTP Error 404: http://files.example/a")
        self.assertEqual(explain({"msg": "Assertion failed", "assertion": "a > 1"}), "Assertion failed: a > 1")
        self.assertEqual(explain({"msg": "No package", "results": ["a line of yum's"]}), "No package")

    def test_each_host_has_a_result_also_one_that_was_left_out(self) -> None:
        with tempfile.TemporaryDirectory() as out:
            Path(out, "left-out").write_text("w3 unreachable over SSH\n")
            callback = CallbackModule()
            callback.failures["w2"] = [Failure("Install packages", "x" * 900, "", is_verdict=False)]
            with mock.patch.dict(os.environ, BPA_OUT=out, BPA_OUTCOME=f"{out}/outcome", BPA_LEFT_OUT=f"{out}/left-out"):
                callback.v2_playbook_on_stats(mock.Mock(processed={"w1": 1, "w2": 1}, rescued={}))
            hosts = json.loads(Path(out, "hosts").read_text())
            self.assertEqual(hosts, {"w1": None, "w2": "x" * 300, "w3": "unreachable over SSH"})


class Run(NamedTuple):
    log: list[str]
    outcome: str
    hosts: dict[str, str | None]


def play(*tasks: dict[str, Any]) -> Run:
    """Runs these tasks under real Ansible, on a host `a` that is this machine."""
    with tempfile.TemporaryDirectory() as out:
        Path(out, "play.yml").write_text(json.dumps([{"name": "Play", "hosts": "a", "tasks": tasks}]))
        settings = {
            "HOME": out,
            "LC_ALL": "C.UTF-8",
            "BPA_OUT": out,
            "BPA_OUTCOME": f"{out}/outcome",
            "ANSIBLE_CALLBACK_PLUGINS": str(Path(bpa.__file__).parent),
            "ANSIBLE_STDOUT_CALLBACK": "bpa",
            "ANSIBLE_GATHERING": "explicit",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        command = [sys.executable, "-m", "ansible.cli.playbook", "-i", "a,", "-c", "local", "play.yml"]
        ended = subprocess.run(command, cwd=out, env=settings, input="", capture_output=True, text=True, check=False)
        log = [line.partition("s ")[2].strip() for line in ended.stdout.splitlines()]
        return Run(log, Path(out, "outcome").read_text(), json.loads(Path(out, "hosts").read_text()))


def failing(name: str, **keywords: Any) -> dict[str, Any]:
    return {"name": name, "assert": {"that": "false", "fail_msg": f"{name} is false"}, **keywords}


MENDED = {"block": [failing("First try")], "rescue": [{"name": "Mend", "debug": {}}]}


class Runs(unittest.TestCase):
    def test_ignored_and_rescued_failures_are_marked_and_fail_nothing(self) -> None:
        run = play(failing("Probe", ignore_errors=True), MENDED)
        self.assertEqual((run.outcome, run.hosts), ("", {"a": None}))
        self.assertIn("a: Probe: ignored: Probe is false", run.log)
        self.assertEqual(run.log[-2:], ["a: First try: its failure was rescued", "Done"])

    def test_the_failure_that_ended_the_run_is_the_one_reported(self) -> None:
        run = play(MENDED, {"block": [failing("Join")], "always": [failing("Tidy up")]})
        self.assertEqual(run.outcome, 'host a, task "Join": Join is false')

    def test_a_rescue_that_gives_up_keeps_the_cause(self) -> None:
        run = play({"block": [failing("Drain")], "rescue": [{"name": "Give up", "fail": {"msg": "not drained"}}]})
        self.assertEqual(run.outcome, 'host a, task "Give up": not drained, after task "Drain": Drain is false')

    def test_the_log_shows_a_task_from_its_start_and_each_retry(self) -> None:
        run = play(failing("Wait", register="it", until="it is succeeded", retries=1, delay=0))
        retry = "a: Wait: retrying after try 1 of 2: Wait is false"
        self.assertEqual(run.log, ["Play", "> Wait", retry, "a: Wait: FAILED: Wait is false", "Failed"])

    def test_a_hidden_result_stays_hidden_and_says_so(self) -> None:
        run = play(failing("Log in", no_log=True))
        self.assertIn("unsafe_show_logs", run.outcome)
        self.assertNotIn("is false", "".join([*run.log, run.outcome]))
