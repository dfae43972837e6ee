//! From objects as their owners write them, through the index, to an address or the reason for none.

use kube::api::DynamicObject;
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::domain::*;
use crate::sources::{SourceSettings, objects::read_object};

const A: &str = "02:00:00:00:00:0a";
const B: &str = "02:00:00:00:00:0b";
const NOW: i64 = 1_800_000_000;

fn scope() -> Scope {
    Scope { vm_namespaces: Some(vec!["ours".into()]), now: NOW, ..Scope::default() }
}

fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "ours"}});
    object.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
    object
}

fn host(name: &str, state: &str, mac: &str, addresses: &[&str]) -> Value {
    let nics: Vec<_> = addresses.iter().map(|ip| json!({"name": "eno1", "mac": mac, "ip": ip})).collect();
    let status = json!({"provisioning": {"state": state}, "hardware": {"nics": nics}});
    object("metal3.io/v1alpha1", "BareMetalHost", name, json!({"spec": {"bootMACAddress": mac}, "status": status}))
}

fn pod(annotations: &[(&str, Value)]) -> Value {
    let mut pod = object("v1", "Pod", "vm", json!({"status": {"phase": "Running", "podIP": "192.0.2.99"}}));
    pod["metadata"]["annotations"] = json!({"kubernetes.io/target-runtime": "virtlet.cloud"});
    for (key, networks) in annotations {
        pod["metadata"]["annotations"][format!("k8s.v1.cni.cncf.io/{key}")] = networks.to_string().into();
    }
    pod
}

fn vmi(name: &str, declared: Value, reported: Value) -> Value {
    let spec = json!({"domain": {"devices": {"interfaces": declared}}});
    let status = json!({"phase": "Running", "interfaces": reported});
    object("kubevirt.io/v1", "VirtualMachineInstance", name, json!({"spec": spec, "status": status}))
}

fn bridged(name: &str, mac: &str, addresses: &[&str]) -> Value {
    vmi(
        name,
        json!([{"name": "default", "bridge": {}}]),
        json!([{"name": "default", "mac": mac, "ipAddresses": addresses}]),
    )
}

fn changed(mut object: Value, pointer: &str, value: &str) -> Value {
    *object.pointer_mut(pointer).unwrap() = value.into();
    object
}

/// Renewed `age` seconds ago, for an hour.
fn lease(mac: &str, address: &str, age: i64) -> Observation {
    let sighting = Observation::new(mac.parse().unwrap(), address.parse().ok());
    Observation { renewed: Some(NOW - age), expires: Some(NOW - age + 3600), ..sighting }
}

fn put(index: &mut HostIndex, kind: OriginKind, key: Key, sightings: &[Observation]) -> Vec<Mac> {
    index.put(Origin { kind, key }, Facts { sightings: sightings.into(), host: None })
}

fn index(objects: &[Value], leases: &[Observation]) -> HostIndex {
    let mut index = HostIndex::default();
    for object in objects {
        let object: DynamicObject = serde_json::from_value(object.clone()).unwrap();
        read_object(&object, &SourceSettings::default(), &mut index);
    }
    put(&mut index, OriginKind::LeaseFile, Key::new("", "leases"), leases);
    index
}

fn resolve_a(index: &HostIndex, scope: &Scope) -> Resolution {
    resolve(index, A.parse().unwrap(), scope)
}

/// `SOURCE ADDRESS`, or else the explanation.
fn answer_in(scope: &Scope, objects: &[Value], leases: &[Observation]) -> String {
    let index = index(objects, leases);
    let resolution = Locator::default().locate(&index, A.parse().unwrap(), scope);
    match &resolution.outcome {
        Outcome::Found { address, origin } => format!("{} {address}", origin.kind.source()),
        Outcome::Conflict(conflict) => format!("conflict: {conflict}"),
        _ => format!("wait: {}", resolution.explain(&index, scope)),
    }
}

fn answer(objects: &[Value], leases: &[Observation]) -> String {
    answer_in(&scope(), objects, leases)
}

#[track_caller]
fn assert_says(answer: String, opening: &str, part: &str) {
    assert!(answer.starts_with(opening) && answer.contains(part), "{answer}");
}

#[test]
fn a_live_lease_beats_what_inspection_saw_and_the_disagreement_is_kept() {
    let (hosts, leases) = ([host("a", "provisioned", A, &["192.0.2.10"])], [lease(A, "192.0.2.20", 0)]);
    assert_eq!(answer(&hosts, &leases), "lease 192.0.2.20");
    let resolution = resolve_a(&index(&hosts, &leases), &scope());
    assert_says(resolution.disagreement().unwrap().to_string(), "BareMetalHost ours/a", "192.0.2.10");
    assert_eq!((resolution.host, resolution.valid_until), (Some(Key::new("ours", "a")), Some(NOW + 3600)));
}

#[test]
fn a_running_vm_beats_a_lease_and_a_lease_fills_in_for_one_with_no_address() {
    let leases = [lease(A, "192.0.2.20", 0)];
    assert_eq!(answer(&[bridged("vm", A, &["192.0.2.5"])], &leases), "kubevirt 192.0.2.5");
    assert_eq!(answer(&[bridged("vm", A, &[])], &leases), "lease 192.0.2.20");
}

#[test]
fn of_two_live_leases_the_one_renewed_last_wins() {
    assert_eq!(answer(&[], &[lease(A, "192.0.2.9", 10), lease(A, "192.0.2.5", 600)]), "lease 192.0.2.9");
}

#[test]
fn an_expired_lease_is_named_and_used_only_when_allowed() {
    let leases = [lease(A, "192.0.2.5", 3600)];
    assert_says(answer(&[], &leases), "wait", "192.0.2.5, but the lease expired at 2027-01-15T08:00:00Z");
    assert_eq!(answer_in(&Scope { now: NOW - 1, ..scope() }, &[], &leases), "lease 192.0.2.5");
    assert_eq!(answer_in(&Scope { accept_expired_leases: true, ..scope() }, &[], &leases), "lease 192.0.2.5");
}

#[test]
fn an_address_that_better_evidence_gives_to_another_mac_is_never_used() {
    let stale_host = [host("a", "provisioned", A, &["192.0.2.5"])];
    assert_says(answer(&stale_host, &[lease(B, "192.0.2.5", 0)]), "wait", B);
    assert_says(answer(&[bridged("b", B, &["192.0.2.5"])], &[lease(A, "192.0.2.5", 0)]), "wait", B);
    assert_says(answer(&[], &[lease(A, "192.0.2.5", 60), lease(B, "192.0.2.5", 0)]), "wait", B);

    let remembered = "192.0.2.5".parse().unwrap();
    let holder = |leases: &[Observation]| {
        other_holder(&index(&[], leases), A.parse().unwrap(), remembered, &scope()).map(|held| held.0)
    };
    assert_eq!(holder(&[lease(B, "192.0.2.5", 0)]), B.parse().ok());
    assert_eq!(holder(&[lease(B, "192.0.2.5", 7200)]), None);
}

#[test]
fn ipv4_comes_before_ipv6_and_local_addresses_never_count() {
    let with = |addresses| answer(&[host("a", "provisioned", A, addresses)], &[]);
    assert_eq!(with(&["2001:db8::5", "192.0.2.5"]), "baremetalhost 192.0.2.5");
    assert_eq!(with(&["fe80::a%eno1", "169.254.0.5", "2001:DB8:0::5"]), "baremetalhost 2001:db8::5");
    assert_says(with(&["fe80::a", "127.0.0.1", "0.0.0.0", "::", "::ffff:127.0.0.1"]), "wait", "unusable");
}

#[test]
fn a_host_is_waited_for_only_when_its_state_says_that_it_has_no_os() {
    let in_state = |state| answer(&[host("a", state, A, &["192.0.2.10"])], &[lease(A, "192.0.2.20", 0)]);
    for state in ["provisioned", "externally provisioned", "", "future state"] {
        assert_eq!(in_state(state), "lease 192.0.2.20", "{state}");
    }
    for state in ["inspecting", "available", "provisioning", "deprovisioning"] {
        assert_says(in_state(state), "wait", state);
    }
}

#[test]
fn hardware_data_counts_only_beside_its_host() {
    let nics = json!({"spec": {"hardware": {"nics": [{"mac": A, "ip": "192.0.2.5"}]}}});
    let hardware = object("metal3.io/v1alpha1", "HardwareData", "a", nics);
    assert_eq!(answer(&[hardware.clone(), host("a", "", A, &[])], &[]), "baremetalhost 192.0.2.5");
    assert_says(answer(&[hardware], &[]), "wait", "its BareMetalHost does not exist");
}

#[test]
fn evidence_that_rank_cannot_settle_is_a_conflict() {
    let (metal, vm) = (host("a", "provisioned", A, &["192.0.2.10"]), bridged("vm", A, &["192.0.2.5"]));
    assert_says(answer(&[vm.clone(), bridged("twin", A, &["192.0.2.6"])], &[]), "conflict", "192.0.2.6");
    assert_says(answer(&[vm.clone(), metal.clone()], &[]), "conflict", "192.0.2.10");
    assert_says(answer(&[metal.clone(), host("b", "", A, &[])], &[]), "conflict", "ours/b");
    assert_eq!(answer(&[vm, bridged("twin", A, &["192.0.2.5"])], &[]), "kubevirt 192.0.2.5");

    // A libvirt domain is the operator's own evidence, and virtual bare metal is both.
    let mut index = index(&[metal], &[]);
    put(
        &mut index,
        OriginKind::LibvirtDomain,
        Key::new("kvm", "a"),
        &[Observation::new(A.parse().unwrap(), "192.0.2.5".parse().ok())],
    );
    assert_eq!(resolve_a(&index, &scope()).address(), "192.0.2.5".parse().ok());
}

#[test]
fn another_tenants_vm_neither_wins_nor_blocks_nor_shows() {
    let theirs = |mac, address| changed(bridged("secret", mac, &[address]), "/metadata/namespace", "theirs");
    let leases = [lease(A, "192.0.2.5", 0)];
    assert_eq!(answer(&[theirs(A, "192.0.2.66")], &leases), "lease 192.0.2.5");
    assert_eq!(answer(&[theirs(B, "192.0.2.5")], &leases), "lease 192.0.2.5");
    let message = answer(&[theirs(A, "192.0.2.66")], &[]);
    assert!(message.contains("--vm-namespace") && !message.contains("secret") && !message.contains(".66"), "{message}");
    assert!(!answer(&[theirs(B, "192.0.2.66")], &[]).contains(B));
}

#[test]
fn a_virtlet_vm_has_the_address_of_the_network_with_its_mac() {
    let networks = json!([{"mac": B, "ips": ["192.0.2.99"], "default": true}, {"mac": A, "ips": ["192.0.2.5"]}]);
    let stale = json!([{"mac": A, "ips": ["192.0.2.1"]}]);
    let both = pod(&[("network-status", networks), ("networks-status", stale.clone())]);
    assert_eq!(answer(std::slice::from_ref(&both), &[]), "virtlet 192.0.2.5");
    assert_eq!(answer(&[pod(&[("networks-status", stale)])], &[]), "virtlet 192.0.2.1");
    assert_says(answer(&[changed(both, "/status/phase", "Pending")], &[]), "wait", "no source knows");

    let with = |networks| answer(&[pod(&[("network-status", networks)])], &[]);
    assert_eq!(with(json!([{"mac": B}, {"mac": A, "default": true}])), "virtlet 192.0.2.99");
    assert_says(with(json!([{"mac": B, "default": true}, {"mac": A}])), "wait", "no address");
    assert_says(with(json!([])), "wait", "no source knows");

    let virtlet_only = Scope { virtlet_only: true, ..scope() };
    assert_says(answer_in(&virtlet_only, &[], &[lease(A, "192.0.2.5", 0)]), "wait", "only Virtlet VMs");
}

#[test]
fn a_masqueraded_vm_has_no_address_whichever_one_its_status_shows() {
    for shown in ["10.0.2.2", "192.0.2.5"] {
        let declared = json!([{"name": "default", "masquerade": {}}, {"name": "lan", "bridge": {}}]);
        let reported = |first, second| json!([{"name": "default", "mac": first, "ipAddress": shown}, {"name": "lan", "mac": second, "ipAddress": "192.0.2.7"}]);
        assert_says(answer(&[vmi("vm", declared.clone(), reported(A, B))], &[]), "wait", "masquerade");
        assert_eq!(answer(&[vmi("vm", declared, reported(B, A))], &[]), "kubevirt 192.0.2.7");
    }
}

#[test]
fn only_a_running_vms_own_interfaces_count() {
    let declared = json!([{"name": "default", "macAddress": "02-00-00-00-00-0A"}]);
    let with = |reported| answer(&[vmi("vm", declared.clone(), reported)], &[]);
    let guest_only = json!({"interfaceName": "cni0", "mac": A, "ipAddress": "10.244.0.1", "infoSource": "guest-agent"});
    assert_eq!(with(json!([guest_only, {"name": "default", "ipAddress": "192.0.2.5"}])), "kubevirt 192.0.2.5");
    assert_says(with(json!([guest_only, {"name": "default"}])), "wait", "no address");
    assert_says(with(Value::Null), "wait", "VirtualMachineInstance ours/vm has the MAC");

    let aliased = bridged("vm", A, &["fe80::a", "192.0.2.9", "192.0.2.1"]);
    assert_eq!(answer(std::slice::from_ref(&aliased), &[]), "kubevirt 192.0.2.9");
    assert_says(answer(&[changed(aliased, "/status/phase", "Failed")], &[]), "wait", "no address");
}

#[test]
fn a_vms_further_addresses_are_named_and_node_subnet_can_choose_one() {
    let networks = json!([{"mac": A, "ips": ["198.51.100.5", "192.0.2.5"]}]);
    for vm in [bridged("vm", A, &["198.51.100.5", "192.0.2.5"]), pod(&[("network-status", networks)])] {
        let (index, mac) = (index(&[vm], &[]), A.parse().unwrap());
        let locate = |spec| {
            let addressing = Addressing::parse(&spec).unwrap();
            Locator::of_cluster(&index, &scope(), addressing, &[], [mac]).1.remove(&mac).unwrap()
        };
        let choice = locate(json!({})).choice(|_| true).unwrap();
        assert!(choice.contains("says 198.51.100.5, which is preferred to 192.0.2.5"), "{choice}");
        let chosen = locate(json!({"nodeSubnet": "192.0.2.0/24"}));
        assert_eq!((chosen.address(), chosen.choice(|_| true)), ("192.0.2.5".parse().ok(), None));
    }
}

#[test]
fn the_end_of_an_imaging_is_read_from_the_host() {
    let mut imaged = host("a", "provisioned", A, &["192.0.2.5"]);
    imaged["status"]["operationHistory"] = json!({"provision": {"end": "2027-01-15T07:59:00Z"}});
    assert_says(answer(std::slice::from_ref(&imaged), &[lease(A, "192.0.2.5", 61)]), "wait", "ramdisk");
    assert_eq!(answer(&[imaged], &[lease(A, "192.0.2.5", 59)]), "lease 192.0.2.5");
}

#[test]
fn an_unknown_mac_is_given_the_nearest_known_one() {
    let leases = [
        lease("02:00:00:00:00:a0", "192.0.2.4", 0),
        lease(B, "192.0.2.5", 0),
        lease("52:54:00:12:34:56", "192.0.2.6", 0),
    ];
    assert_says(answer(&[], &leases), "wait", &format!("the nearest known is {B}"));
    assert_eq!(nearest(&index(&[], &leases), A.parse().unwrap(), &scope()).len(), 2);
}

#[test]
fn a_source_that_is_not_loaded_casts_doubt_only_on_what_it_could_overrule() {
    let is_doubted = |objects: &[Value], kind, state| {
        let mut index = index(objects, &[]);
        index.set_state(SourceInstance { kind, scope: "x".into() }, state);
        not_synced_reason(&index, &resolve_a(&index, &scope()), &scope()).is_some()
    };
    let (metal, vm) = ([host("a", "", A, &["192.0.2.5"])], [bridged("vm", A, &["192.0.2.5"])]);
    let failing = || SourceState::Failing("refused".into());
    assert!(is_doubted(&metal, OriginKind::LeaseFile, SourceState::Syncing));
    assert!(is_doubted(&metal, OriginKind::LeaseFile, failing()));
    assert!(!is_doubted(&metal, OriginKind::LeaseFile, SourceState::Absent));
    assert!(!is_doubted(&vm, OriginKind::LeaseFile, failing()));
    assert!(is_doubted(&vm, OriginKind::BareMetalHost, failing()));
    assert!(!is_doubted(&metal, OriginKind::LibvirtDomain, failing()));
    assert!(is_doubted(&[], OriginKind::LibvirtDomain, failing()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_index_has_no_memory_and_announces_every_change(
        updates in prop::collection::vec(
            (
                select(&[OriginKind::LeaseFile, OriginKind::LibvirtDomain, OriginKind::VirtletPod]),
                select(&["one", "two"]),
                prop::collection::vec((select(&[A, B]), select(&["192.0.2.1", "192.0.2.2", "fe80::1", ""]), select(&[0, 9, 9999])), 0..4),
            ),
            1..12,
        )
    ) {
        let resolutions = |index: &HostIndex| [A, B].map(|mac| resolve(index, mac.parse().unwrap(), &scope()));
        let (mut followed, mut latest) = (HostIndex::default(), std::collections::BTreeMap::new());
        for (kind, name, leases) in updates {
            let sightings: Vec<_> = leases.into_iter().map(|(mac, address, age)| lease(mac, address, age)).collect();
            let before = resolutions(&followed);
            let announced = put(&mut followed, kind, Key::new("ours", name), &sightings);
            for (before, after) in before.iter().zip(resolutions(&followed)) {
                prop_assert!(*before == after || announced.contains(&after.mac), "{before:?} became {after:?}");
                prop_assert!(after.address().is_none_or(is_usable));
            }
            latest.insert((kind, name), sightings);
        }
        let mut fresh = HostIndex::default();
        for ((kind, name), sightings) in latest {
            put(&mut fresh, kind, Key::new("ours", name), &sightings);
        }
        prop_assert_eq!(resolutions(&followed), resolutions(&fresh));
    }
}
