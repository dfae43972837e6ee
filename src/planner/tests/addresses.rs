//! Which address a node gets when its machine has several, and when that changes.

use serde_json::{Value, json};

use super::{machines::*, site::*};
use crate::{crd::Reason, domain::*, installers::EXIT_NOTHING_CHANGED};

const HOUR: i64 = 3600;

impl Site {
    /// Replaces the lease file. Each lease is a machine, an address, and how long ago it was renewed for twelve hours.
    fn lease_aged(&mut self, leases: &[(u8, &str, i64)]) {
        let lease = |&(machine, address, age): &(u8, &str, i64)| Observation {
            renewed: Some(self.now - age),
            expires: Some(self.now - age + 12 * HOUR),
            ..Observation::new(mac(machine), address.parse().ok())
        };
        self.put_leases(leases.iter().map(lease).collect());
    }

    fn put_leases(&mut self, sightings: Vec<Observation>) {
        self.index
            .put(Origin { kind: OriginKind::LeaseFile, key: Key::new("", "leases") }, Facts { sightings, host: None });
    }

    /// Gives the BareMetalHost of a machine these NICs, each by the number of its MAC.
    fn inspect(&mut self, machine: u8, nics: &[(u8, &str)]) {
        let sightings = nics.iter().map(|&(nic, address)| Observation::new(mac(nic), address.parse().ok())).collect();
        self.index.put(Origin { kind: OriginKind::HardwareData, key: host(machine) }, Facts { sightings, host: None });
    }

    /// Where the plan sees a node: where it has moved to, or else where it is or would be installed.
    fn seen_at(&self, name: &str) -> String {
        let node = self.plan().status.nodes.into_iter().find(|node| node.name == name).unwrap();
        node.observed_address.or(node.address).unwrap_or_default()
    }

    fn warnings(&self) -> String {
        self.plan().warnings_beside_end_of_life().join("\n")
    }

    #[track_caller]
    fn assert_warns(&self, parts: &[&str]) {
        let warnings = self.warnings();
        assert!(parts.iter().all(|part| warnings.contains(part)), "{warnings}");
    }
}

fn at(machine: u8, address: &str) -> Value {
    json!({"mac-address": mac(machine), "address": address})
}

fn pool_site(pool: Value, has_os: bool) -> Site {
    let mut site = Site::new(json!({"installer": "kubeadm", "pools": [pool]})).with_hosts([1], has_os);
    site.lease([]);
    site
}

#[test]
fn two_networks_give_the_same_address_whichever_was_renewed_last() {
    for (first_age, second_age) in [(0, 5), (5, 0), (6 * HOUR, 0), (0, 6 * HOUR)] {
        let both = [(1, "198.51.100.1", first_age), (1, "192.0.2.1", second_age)];
        let mut alone = Site::new(kubeadm("m1:1", ""));
        alone.lease_aged(&both);
        assert_eq!(alone.seen_at("m1"), "192.0.2.1");
        alone.assert_warns(&["m1 has several", "192.0.2.1", "198.51.100.1", "lowest", "spec.nodeSubnet"]);

        let mut with_peer = Site::new(kubeadm("m1:1", "w1:2"));
        with_peer.lease_aged(&[&both[..], &[(2, "198.51.100.2", 0)]].concat());
        assert_eq!(with_peer.seen_at("m1"), "198.51.100.1");
        with_peer.assert_warns(&["192.0.2.1", "the other nodes"]);
    }
}

#[test]
fn node_subnet_chooses_with_no_warning_and_waits_for_an_address_inside_it() {
    let mut site = Site::new(kubeadm("m1:1", ""));
    site.lease_aged(&[(1, "198.51.100.1", 9), (1, "192.0.2.1", 0)]);
    site.edit(json!({"nodeSubnet": "198.51.100.0/24"}));
    assert_eq!((site.seen_at("m1"), site.warnings()), ("198.51.100.1".into(), String::new()));

    site.edit(json!({"nodeSubnet": "203.0.113.0/24"}));
    site.assert_says(Reason::WaitingForHosts, "198.51.100.1, which is outside spec.nodeSubnet 203.0.113.0/24");
}

#[test]
fn a_written_address_needs_no_source_and_beats_them_all() {
    let mut site = Site::new(json!({"installer": "kubeadm", "masters": [{"m1": at(99, "203.0.113.9")}]}));
    site.edit(json!({"workers": [{"w1": at(2, "203.0.113.2")}], "nodeSubnet": "192.0.2.0/24"}));
    let failing = SourceState::Failing("gone".into());
    site.index.set_state(SourceInstance { kind: OriginKind::LeaseFile, scope: "leases".into() }, failing);
    site.converge();

    let nodes =
        site.plan().status.nodes.into_iter().map(|node| format!("{} {}", node.address.unwrap(), node.source.unwrap()));
    assert_eq!(Vec::from_iter(nodes), ["203.0.113.9 spec", "203.0.113.2 spec"]);
    assert_eq!((site.reason(), site.warnings()), (Reason::Installed, String::new()));
    assert_eq!(site.record().to_json()["format"], 1);

    site.edit(json!({"kubernetesVersion": "a slip"}));
    assert_eq!(site.seen_at("w1"), "203.0.113.2");
}

#[test]
fn a_written_address_that_is_leased_to_another_machine_is_warned_of() {
    let site = Site::new(json!({"installer": "kubeadm", "masters": [{"m1": at(1, "192.0.2.7")}]}));
    site.assert_warns(&["the spec says 192.0.2.7", &mac(7).to_string()]);
}

#[test]
fn an_address_or_a_node_subnet_that_cannot_work_is_refused() {
    let worker = |address: &str| json!({"workers": [{"w1": at(2, address)}], "nodeSubnet": "192.0.2.0/24"});
    for (fields, words) in [
        (worker("192.0.2.2/24"), "spec.workers[0].w1.address: 192.0.2.2/24 has a prefix length; write 192.0.2.2"),
        (worker("w1.example"), "is not an IP address"),
        (worker("192.0.2.02"), "no leading zero"),
        (worker("127.0.0.1"), "no other machine can reach"),
        (worker("192.0.2.255"), "an end of spec.nodeSubnet"),
        (worker("10.244.0.9"), "lies inside"),
        (json!({"workers": [{"w1": at(2, "192.0.2.50"), "w2": at(3, "192.0.2.50")}]}), "w1 has 192.0.2.50 too"),
        (json!({"masters": [{"m1": at(1, "192.0.2.50")}], "workers": [{"m1": {"address": "192.0.2.51"}}]}), "keep one"),
        (json!({"nodeSubnet": "192.0.2.1/24"}), "spec.nodeSubnet: 192.0.2.1/24 has host bits set"),
        (json!({"nodeSubnet": "10.244.3.0/24"}), "spec.nodeSubnet: 10.244.3.0/24 lies inside the pod subnet"),
        (json!({"nodeSubnet": "169.254.0.0/16"}), "no other machine can reach"),
    ] {
        let mut site = Site::new(kubeadm("m1:1", ""));
        site.edit(fields);
        site.assert_says(Reason::InvalidSpec, words);
    }
}

#[test]
fn an_endpoint_on_a_worker_on_loopback_or_of_the_other_family_is_warned_of() {
    for (endpoint, words) in [
        ("192.0.2.2", "the worker w1"),
        ("[2001:db8::5]:6443", "IP family"),
        ("127.0.0.1:8443", "loopback"),
        ("localhost:8443", "loopback"),
    ] {
        let mut site = Site::new(kubeadm("m1:1", "w1:2"));
        site.edit(json!({"controlPlaneEndpoint": endpoint}));
        site.assert_warns(&["spec.controlPlaneEndpoint", words]);
    }
}

#[test]
fn a_reservation_beats_a_lease_on_its_network() {
    let mut site = Site::new(kubeadm("m1:1", ""));
    let leased = Observation::new(mac(1), Some(address(5)));
    let leased = Observation { renewed: Some(site.now), expires: Some(site.now + HOUR), ..leased };
    site.put_leases(vec![leased, Observation::new(mac(1), Some(address(200)))]);
    assert_eq!(site.seen_at("m1"), "192.0.2.200");
    site.assert_warns(&["192.0.2.5", "it is reserved"]);
}

#[test]
fn a_member_keeps_the_lease_that_it_renews_whatever_is_reserved_for_it() {
    let mut site = Site::installed(kubeadm("m1:1", ""));
    let leased = Observation::new(mac(1), Some(address(1)));
    let leased = Observation { renewed: Some(site.now), expires: Some(site.now + 60), ..leased };
    site.put_leases(vec![leased, Observation::new(mac(1), Some(address(200)))]);
    assert_eq!(site.seen_at("m1"), "192.0.2.1");
    site.assert_warns(&["192.0.2.200", "was installed on"]);
    assert!(site.plan().recheck.unwrap().as_secs() <= 40);
    site.now += 40;
    assert_eq!(site.seen_at("m1"), "192.0.2.200");
}

#[test]
fn a_node_subnet_that_spans_two_networks_leaves_nothing_to_their_renewals() {
    for (first_age, second_age) in [(0, 5), (5, 0)] {
        let mut site = Site::new(kubeadm("m1:1", ""));
        site.edit(json!({"nodeSubnet": "192.0.0.0/16"}));
        site.lease_aged(&[(1, "192.0.2.1", first_age), (1, "192.0.3.1", second_age)]);
        assert_eq!(site.seen_at("m1"), "192.0.2.1");
    }
}

#[test]
fn a_member_moves_only_when_its_own_lease_is_superseded_or_gone() {
    let mut site = Site::installed(kubeadm("m1:1", ""));
    for (own_age, other, seen_at) in [
        // A second network, which is lower and was renewed later.
        (6 * HOUR, "10.0.0.1", "192.0.2.1"),
        // A new client identifier, on the same network.
        (60, "192.0.2.75", "192.0.2.75"),
        // Another network, and the old lease was not renewed when it was due.
        (9 * HOUR, "198.51.100.1", "198.51.100.1"),
        (13 * HOUR, "198.51.100.1", "198.51.100.1"),
    ] {
        site.lease_aged(&[(1, "192.0.2.1", own_age), (1, other, 0)]);
        assert_eq!(site.seen_at("m1"), seen_at, "{own_age} {other}");
    }
    site.lease_aged(&[(1, "10.0.0.1", 0), (1, "192.0.2.75", 60)]);
    assert_eq!(site.seen_at("m1"), "192.0.2.75");

    site.lease_aged(&[(1, "192.0.2.1", 60), (1, "198.51.100.1", 0)]);
    site.edit(json!({"nodeSubnet": "198.51.100.0/24"}));
    assert_eq!(site.seen_at("m1"), "198.51.100.1");
}

#[test]
fn the_family_is_the_clusters_and_counts_before_the_rank_of_a_source() {
    let mut site = Site::new(kubeadm("m1:1", ""));
    let sightings = vec![Observation::new(mac(1), "2001:db8::1".parse().ok())];
    site.index
        .put(Origin { kind: OriginKind::LibvirtDomain, key: Key::new("kvm", "m1") }, Facts { sightings, host: None });
    assert_eq!(site.seen_at("m1"), "192.0.2.1");
    site.assert_warns(&["2001:db8::1", "IP family"]);

    site.edit(json!({"PodSubnet": "fd00:1::/56"}));
    assert_eq!((site.seen_at("m1"), site.warnings()), ("2001:db8::1".into(), String::new()));
    site.edit(json!({"PodSubnet": null, "nodeSubnet": "2001:db8::/64"}));
    site.converge();
    site.edit(json!({"nodeSubnet": null}));
    assert_eq!((site.reason(), site.seen_at("m1")), (Reason::Installed, "2001:db8::1".into()));
}

#[test]
fn a_pools_host_is_not_installed_on_the_network_that_it_boots_from() {
    for (second_nic, subnet, seen_at, is_warned) in [
        ("198.51.100.20", None, "198.51.100.20", true),
        ("172.22.0.19", None, "172.22.0.20", true),
        ("198.51.100.20", Some("172.22.0.0/24"), "172.22.0.20", false),
        ("", None, "172.22.0.20", false),
    ] {
        let mut site = pool_site(ready_pool("cp", "master", 1), true);
        site.inspect(1, &[(1, "172.22.0.20"), (101, second_nic)]);
        site.edit(json!({"nodeSubnet": subnet}));
        assert_eq!(site.seen_at("cp-0"), seen_at);
        assert_eq!(site.warnings().contains("other NICs"), is_warned, "{second_nic} {subnet:?}");
    }
}

#[test]
fn a_pool_images_no_host_whose_nics_are_all_outside_the_node_subnet() {
    let mut site = pool_site(imaged_pool("cp", "master", 1), false);
    site.inspect(1, &[(1, "172.22.0.20"), (101, "198.51.100.20")]);
    site.edit(json!({"nodeSubnet": "203.0.113.0/24"}));
    site.converge();
    assert!(site.plan().decision.message.contains("1 with no address in spec.nodeSubnet (host-01)"));
    assert_eq!(site.machines.made, []);
}

#[test]
fn node_subnet_corrects_the_nic_of_a_host_that_could_not_be_reached() {
    let mut site = pool_site(imaged_pool("cp", "master", 1), false);
    site.inspect(1, &[(1, "172.22.0.20"), (101, "198.51.100.20")]);
    site.fail_next_job(EXIT_NOTHING_CHANGED);
    site.edit(json!({"nodeSubnet": "172.22.0.0/24"}));
    site.converge();
    assert_eq!((site.reason(), site.seen_at("cp-0")), (Reason::Installed, "172.22.0.20".into()));
    assert_eq!((site.machines.made.len(), site.machines.destroyed.len()), (1, 0));
}

#[test]
fn a_host_that_was_just_imaged_is_not_contacted_at_its_ramdisks_lease() {
    let mut site = Site::new(kubeadm("m1:1", "")).with_hosts([1], true);
    let facts = Facts {
        sightings: vec![Observation::new(mac(1), Some(address(99)))],
        host: site.index.host(&host(1)).cloned().map(Box::new),
    };
    let details = Details { imaged_at: Some(site.now - 60), ..Details::default() };
    site.index.put_detailed(Origin { kind: OriginKind::BareMetalHost, key: host(1) }, facts, details);

    for ramdisks_age in [1200, 13 * HOUR] {
        site.lease_aged(&[(1, "192.0.2.99", ramdisks_age)]);
        site.assert_says(Reason::WaitingForHosts, "192.0.2.99, but that was before the host was imaged");
        assert_eq!(site.plan().recheck, Some(std::time::Duration::from_mins(14)));
    }
    for system in ["192.0.2.100", "198.51.100.1"] {
        site.lease_aged(&[(1, "192.0.2.99", 1200), (1, system, 10)]);
        assert_eq!(site.seen_at("m1"), system);
    }
    site.lease_aged(&[(1, "192.0.2.99", 1200)]);
    site.now += 14 * 60;
    assert_eq!((site.reason(), site.seen_at("m1")), (Reason::Installing, "192.0.2.99".into()));
}

#[test]
fn a_job_that_still_waits_for_a_new_machine_is_replaced_when_the_machine_comes_up_elsewhere() {
    for (step, addresses) in [("Checking hosts", vec![address(99), address(100)]), ("Preparing", vec![address(99)])] {
        let mut site = pool_site(imaged_pool("cp", "master", 1), false);
        site.lease([(1, 99)]);
        assert!((0..5).any(|_| site.reconcile().effects.launch.is_some()));
        site.start_pod();
        let report =
            Report { job: site.launched[0].run.job.name.clone(), step: Some(step.into()), ..Report::default() };
        let annotations = site.snapshot.kubeconfig.as_mut().unwrap().metadata.annotations.get_or_insert_default();
        annotations.insert(crate::crd::keys::REPORT.into(), json!(report).to_string());

        site.lease([(1, 100)]);
        for _ in 0..5 {
            site.reconcile();
        }
        assert_eq!(Vec::from_iter(site.launched.iter().map(|run| run.topology.members[0].address)), addresses);
    }
    assert!(include_str!("../../../templates/job/prelude.sh").contains("step \"Checking hosts\""));
}

#[test]
fn a_pool_makes_no_account_with_a_directorys_name() {
    for (pool, is_refused) in [(imaged_pool("cp", "master", 1), true), (ready_pool("cp", "master", 1), false)] {
        let mut site = pool_site(pool, true);
        site.edit(json!({"ssh": {"user": r"LAB\nodes"}}));
        assert_eq!(site.plan().decision.message.contains("spec.ssh.user: the pool cp makes"), is_refused);
    }
}
