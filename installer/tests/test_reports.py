import json
import os
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from ansible.module_utils.bpa_host import gist
from bpa import CallbackModule, explain, presentable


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

    def test_errors_are_picked_out_of_a_commands_output(self) -> None:
        output = "W1225 noise\n[preflight] Running\n\t[ERROR Mem]: too little\nTo see the stack trace use --v=5\n"
        self.assertEqual(gist(output), "[ERROR Mem]: too little")

    def test_each_host_has_a_result_also_one_that_was_left_out(self) -> None:
        with tempfile.TemporaryDirectory() as out:
            Path(out, "left-out").write_text("w3 unreachable over SSH\n")
            callback = CallbackModule()
            callback.failures["w2"] = ("Install packages", "x" * 900)
            with mock.patch.dict(os.environ, BPA_OUT=out, BPA_OUTCOME=f"{out}/outcome", BPA_LEFT_OUT=f"{out}/left-out"):
                callback.v2_playbook_on_stats(mock.Mock(processed={"w1": 1, "w2": 1}))
            hosts = json.loads(Path(out, "hosts").read_text())
            self.assertEqual(hosts, {"w1": None, "w2": "x" * 300, "w3": "unreachable over SSH"})
