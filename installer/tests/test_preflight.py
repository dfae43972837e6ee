import unittest
from typing import Any

from bpa_preflight import Host, plan

NOW = 1_000_000


def fresh(name: str, cluster_id: str = "id", **changes: Any) -> Host:
    """Names that start with m are control planes."""
    wanted = {
        "cluster": "edge",
        "cluster_id": cluster_id,
        "name": name,
        "address": f"192.0.2.{ord(name[0])}{name[1:]}",
        "control_plane": name.startswith("m"),
        "version": "1.34.3",
        "pod_subnet": "10.244.0.0/16",
        "service_subnet": "10.96.0.0/12",
        "endpoint": "127.0.0.1:6445",
        "cloud_provider": "none",
    }
    host: Host = {
        "wanted": wanted,
        "record": {},
        "progress": "",
        "ca": "",
        "signs": [],
        "api_complaint": "not a member",
    }
    host.update(os="Debian", family="debian", systemd=True, memory_mb=2000, cpus=2, owns_address=True)
    return {**host, "clock": NOW, "ports": [22], "containerd": None, **changes}


def member(name: str, cluster_id: str = "id", recorded: "dict[str, Any] | None" = None, **changes: Any) -> Host:
    host = fresh(name, cluster_id, progress="joined", ca="ours", signs=["kubelet.conf"], api_complaint="")
    return {**host, "record": {**host["wanted"], **(recorded or {})}, "ports": [6443, 10250], **changes}


def decide(step: str, hosts: list[Host], targets: "list[str] | None" = None, **settings: Any) -> dict[str, Any]:
    targets = targets or [host["wanted"]["name"] for host in hosts]
    return plan(hosts, {"step": step, "targets": targets, "began": NOW, "now": NOW, "proxy_port": "6445", **settings})


class Preflight(unittest.TestCase):
    def refused(self, decision: dict[str, Any], name: str, words: str) -> None:
        self.assertEqual(list(decision["refusals"]), [name])
        self.assertIn(words, decision["refusals"][name])

    def test_the_first_control_plane_founds_and_the_rest_join(self) -> None:
        parts = decide("install", [fresh("m1"), fresh("m2"), fresh("w1")])["parts"]
        self.assertEqual(parts["m1"], ["bpa_leader", "bpa_targets", "bpa_founder"])
        self.assertEqual([parts["m2"], parts["w1"]], [["bpa_targets", "bpa_joining"]] * 2)

    def test_a_rerun_founds_and_joins_nothing(self) -> None:
        decision = decide("install", [member("m1"), member("w1")])
        self.assertEqual(decision["parts"], {"m1": ["bpa_leader", "bpa_targets"], "w1": ["bpa_targets"]})
        self.assertEqual(decision["fresh"], {})

    def test_a_half_done_init_is_resumed_wherever_the_spec_now_lists_it(self) -> None:
        decision = decide("install", [fresh("m2"), member("m1", progress="init", api_complaint="down")])
        self.assertIn("bpa_founder", decision["parts"]["m1"])
        self.assertIn("bpa_joining", decision["parts"]["m2"])

    def test_a_reinstalled_first_control_plane_joins_and_founds_no_second_cluster(self) -> None:
        decision = decide("install", [fresh("m1"), member("m2"), member("m3")])
        self.assertEqual((decision["leader"], list(decision["fresh"])), ("m2", ["m1"]))
        self.assertNotIn("bpa_founder", decision["parts"]["m1"])

    def test_a_half_joined_control_plane_never_founds(self) -> None:
        self.refused(decide("install", [member("m2", progress="join")]), "m2", "not part of this run")

    def test_a_host_of_another_cluster_is_refused_by_every_step_that_would_change_it(self) -> None:
        strangers = {
            "did not install": member("w1", record={}),
            "the cluster core": member("w1", recorded={"cluster": "core"}),
            "also named edge, so": member("w1", recorded={"cluster_id": "older"}),
            "also named edge": member("w1", ca="theirs"),
        }
        for step in ("install", "add", "remove", "upgrade", "reset"):
            for words, stranger in strangers.items():
                with self.subTest(step=step, words=words):
                    targets = ["w1"] if step in ("add", "remove") else None
                    self.refused(decide(step, [member("m1"), stranger], targets), "w1", words)

    def test_an_older_cluster_of_the_same_name_is_not_adopted(self) -> None:
        older = member("m1", recorded={"cluster_id": "older"})
        self.refused(decide("install", [older, fresh("w1")]), "m1", "also named edge")

    def test_without_an_id_only_the_first_control_plane_says_what_the_cluster_is(self) -> None:
        self.refused(decide("install", [fresh("m1", ""), member("m2", "")]), "m2", "also named edge")

    def test_a_reset_without_its_control_planes_needs_the_id(self) -> None:
        self.assertEqual(decide("reset", [fresh("m1"), member("w1")])["refusals"], {})
        self.refused(decide("reset", [fresh("m1", ""), member("w1", "")]), "w1", "also named edge")

    def test_an_edit_after_a_half_done_install_is_refused(self) -> None:
        for key in ("pod_subnet", "service_subnet", "endpoint", "cloud_provider", "version", "name", "address"):
            with self.subTest(key):
                self.refused(decide("install", [member("m1", recorded={key: "old"})]), "m1", "old, not")

    def test_an_unfit_host_is_named_with_the_cause(self) -> None:
        faults: dict[str, dict[str, Any]] = {
            "it runs Alpine": {"family": "", "os": "Alpine"},
            "1024 MB": {"memory_mb": 1024},
            "1 CPU": {"cpus": 1},
            "600 s away": {"clock": NOW - 600},
            "port 6443": {"ports": [6443]},
            "port 6445": {"ports": [6445]},
            "has the address": {"owns_address": False},
            "disables the CRI": {"containerd": {"cri": False, "reads_mirrors": True}},
            "config_path": {"containerd": {"cri": True, "reads_mirrors": False}},
        }
        for words, fault in faults.items():
            with self.subTest(words):
                self.refused(decide("install", [fresh("m1", **fault), fresh("w1")], image_mirror=True), "m1", words)

    def test_checks_can_be_waived(self) -> None:
        small = fresh("m1", memory_mb=1024, cpus=1)
        self.assertEqual(decide("install", [small], ignored=["Mem", "NumCPU"])["refusals"], {})

    def test_an_unknown_network_plugin_is_not_replaced_by_ours(self) -> None:
        self.refused(decide("install", [fresh("m1")], network_plugin="cilium"), "m1", "cilium")

    def test_the_leader_works_and_stays(self) -> None:
        hosts = [member("m1"), member("m2", api_complaint="down"), member("m3")]
        self.assertEqual(decide("remove", hosts, ["m1"])["leader"], "m3")
        self.refused(decide("remove", hosts[:2], ["m1"]), "m1", "m2: down")

    def test_an_add_never_founds(self) -> None:
        self.refused(decide("add", [fresh("m1"), fresh("m2")], ["m2"]), "m1", "no control plane")

    def test_a_node_that_was_half_removed_or_reset_by_hand_is_wiped_and_joins_again(self) -> None:
        for host in (member("m2", progress="leaving"), member("m2", signs=[], ca="", ports=[6445])):
            decision = decide("add", [member("m1"), host], ["m2"])
            self.assertEqual(decision["parts"]["m2"], ["bpa_targets", "bpa_joining", "bpa_leftovers"])
            self.assertEqual(list(decision["fresh"]), ["m2"])

    def test_a_removal_does_not_wipe_another_node_of_the_cluster(self) -> None:
        renamed = member("w1", recorded={"name": "w9"})
        self.refused(decide("remove", [member("m1"), renamed], ["w1"]), "w1", "node w9")

    def test_an_upgrade_takes_one_step_forward_and_skips_what_is_done(self) -> None:
        for old in ("1.33.9", "1.34.1"):
            parts = decide("upgrade", [member("m1"), member("w1", recorded={"version": old})])["parts"]
            self.assertEqual([name for name in parts if "bpa_outdated" in parts[name]], ["w1"])
        for old in ("1.32.9", "1.34.10", "1.35.0"):
            self.refused(decide("upgrade", [member("m1", recorded={"version": old})]), "m1", f"it runs {old}")
