import json
import os
import unittest
from unittest import mock

from ansible.module_utils.bpa_host import gist
from bpa import explain, presentable, software_outcome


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

    def test_the_software_outcome_fits_and_loses_messages_before_names(self) -> None:
        for count, all_named in ((1, True), (100, True), (1000, False)):
            failed = {f"node-{n}": '"' * 900 for n in range(count)}
            text = software_outcome(["good"], failed)
            self.assertLess(len(text), 4000)
            self.assertEqual(list(json.loads(text)["failed"]) == list(failed), all_named)
