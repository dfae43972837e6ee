import functools
import hashlib
import http.server
import tempfile
import threading
import unittest
from pathlib import Path
from typing import Any

import bpa_binaries
import bpa_packages
import tomllib
from ansible.module_utils.bpa_host import Failure
from bpa_formats import registry_hosts, toml_tables, unit_environment


class Mirror(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: Any, **__: Any) -> None:
        pass


class Binaries(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        handler = functools.partial(Mirror, directory=str(self.folder))
        server = self.enterContext(http.server.HTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(server.shutdown)
        self.url = f"http://me:secret@127.0.0.1:{server.server_port}/kubelet"
        self.target = self.folder / "bin/kubelet"
        (self.folder / "kubelet.sha256").write_text(hashlib.sha256(b"genuine").hexdigest())

    def test_a_matching_download_is_kept(self) -> None:
        (self.folder / "kubelet").write_bytes(b"genuine")
        bpa_binaries.download(self.url, self.target)
        self.assertEqual((self.target.read_bytes(), self.target.stat().st_mode & 0o777), (b"genuine", 0o755))

    def test_a_damaged_download_leaves_nothing(self) -> None:
        (self.folder / "kubelet").write_bytes(b"genu")
        self.assertRaisesRegex(Failure, "has the checksum", bpa_binaries.download, self.url, self.target)
        self.assertEqual(list(self.target.parent.iterdir()), [])

    def test_a_missing_file_is_named_without_the_login(self) -> None:
        self.assertRaisesRegex(Failure, r"http://127\S+/kubelet: .*404", bpa_binaries.download, self.url, self.target)


class Packages(unittest.TestCase):
    def test_a_version_is_matched_at_a_boundary(self) -> None:
        offered = ["1.50-1", "1.5~rc1", "2:1.5.1+dfsg-2", "1.5-1"]
        self.assertEqual(bpa_packages.choose({"name": "jq", "version": "1.5"}, offered), "2:1.5.1+dfsg-2")
        self.assertEqual(bpa_packages.choose({"name": "jq", "version": "1.5-1"}, offered), "1.5-1")
        self.assertRaisesRegex(Failure, "offer 1.50-1", bpa_packages.choose, {"name": "jq", "version": "1.6"}, offered)

    def test_only_plain_names_pass(self) -> None:
        for name in ("jq-", "-y", "a b", "jq\n", "./x.deb", "j*"):
            self.assertIsNone(bpa_packages.NAME.match(name), name)
        self.assertIsNotNone(bpa_packages.NAME.match("g++"))


class Settings(unittest.TestCase):
    def test_toml_reads_back_the_same(self) -> None:
        values = {"a.b": {"c": {"d": True}, "e": ['"\n', {"f": 1}]}, "version": 2}
        self.assertEqual(tomllib.loads(toml_tables(values)), values)

    def test_a_mirror_replaces_the_registry(self) -> None:
        for mirror, url in {
            "http://mirror:5000/": "http://mirror:5000/v2",
            "https://me:pw@mirror/k8s": "https://mirror/v2/k8s",
            "https://mirror/v2/k8s": "https://mirror/v2/k8s",
        }.items():
            hosts = tomllib.loads(registry_hosts(mirror))
            self.assertEqual((hosts["server"], list(hosts["host"])), (url, [url]))
            self.assertEqual("header" in hosts["host"][url], "@" in mirror)

    def test_systemd_does_not_expand_a_proxys_password(self) -> None:
        text = unit_environment({"http_proxy": "http://a:%40@p", "https_proxy": ""})
        self.assertEqual(text, 'Environment="HTTP_PROXY=http://a:%%40@p"\n')
