//! From a MAC to an address, while the sources change under a running operator.

use crate::harness::*;

#[track_caller]
fn assert_found(cluster: &Cluster, node: &str, machine: &Machine, source: &str) {
    cluster.await_reason("Installing");
    let found = cluster.node(node);
    assert_eq!((text(&found["address"]), text(&found["source"])), (&*machine.address, source));
    assert_mentions(cluster.hosts_ini(), &[&machine.address]);
}

#[test]
fn hosts_leases_and_vms_that_come_later_are_picked_up() {
    let site = Site::with_hosts(&[]);
    let [metal, leased, vm, old_vm] = [1, 2, 3, 4].map(|slot| site.machine(slot));
    let edge = site.apply("edge", site.spec(&[1], &[2, 3, 4]));
    let await_resolved = |count: &str| drop(until(|| edge.status(), |status| status["resolved"] == count));
    await_resolved("0/4");

    site.create(metal.host());
    await_resolved("1/4");
    site.write_leases(&[leased.lease()]);
    await_resolved("2/4");
    site.create(vm.virtlet_pod(MULTUS_STATUS));
    await_resolved("3/4");
    assert!(edge.jobs().is_empty());
    site.create(old_vm.virtlet_pod(OLD_MULTUS_STATUS));

    assert_found(&edge, "master-1", &metal, "baremetalhost");
    assert_found(&edge, "worker-2", &leased, "lease");
    assert_found(&edge, "worker-3", &vm, "virtlet");
    assert_found(&edge, "worker-4", &old_vm, "virtlet");
}

#[test]
fn hardware_data_stands_in_for_an_empty_host_status() {
    let site = Site::with_hosts(&[]);
    let machine = site.machine(1);
    site.create(with(machine.host(), json!({"status": {"hardware": null}})));
    let edge = site.apply("edge", site.spec(&[1], &[]));
    edge.await_reason("WaitingForHosts");

    site.create(machine.hardware_data());
    assert_found(&edge, "master-1", &machine, "baremetalhost");
}

#[test]
fn a_live_lease_beats_the_address_that_inspection_saw() {
    let site = Site::stopped(&[1]);
    let (inspected, leased) = (site.machine(1), site.machine(1).at(&site.machine(20).address));
    site.write_leases(&[leased.lease()]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    site.start(&[]);

    assert_found(&edge, "master-1", &leased, "lease");
    assert_mentions(&edge.status()["warnings"], &["master-1", &inspected.address]);
    assert_eq!(site.claim_on(1)["name"], "edge");
}

#[test]
fn an_expired_lease_is_named_and_used_only_when_allowed() {
    let site = Site::stopped(&[]);
    site.write_leases(&[site.machine(1).lease_for(-60)]);
    site.start(&[]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    edge.await_message("WaitingForHosts", &["master-1", &site.machine(1).address, "expired"]);

    site.kill_operator();
    site.start(&["--accept-expired-leases"]);
    assert_found(&edge, "master-1", &site.machine(1), "lease");
}

#[test]
fn a_lease_that_runs_out_is_noticed_with_no_change_to_the_file() {
    let site = Site::with_hosts(&[]);
    let edge = site.apply("edge", site.spec(&[1], &[2]));
    site.write_leases(&[site.machine(1).lease_for(4)]);

    edge.await_message("WaitingForHosts", &["master-1", "expired"]);
}

#[test]
fn a_host_with_no_operating_system_is_waited_for() {
    let site = Site::with_hosts(&[]);
    let machine = site.machine(1);
    site.create(machine.host_in("provisioning"));
    let edge = site.apply("edge", site.spec(&[1], &[]));
    edge.await_message("WaitingForHosts", &["master-1", "provisioning"]);

    site.patch_status("BareMetalHost", &machine.name, json!({"provisioning": {"state": "provisioned"}}));
    edge.await_job(1);
}

#[test]
fn a_vm_in_another_namespace_counts_only_when_that_namespace_is_named() {
    let site = Site::with_hosts(&[]);
    let tenant = Namespace::make(site.plane.clone(), &format!("{}-vms", site.name));
    tenant.create(site.machine(1).virtlet_pod(MULTUS_STATUS));
    let edge = site.apply_object(with(site.manifest("edge", site.spec(&[1], &[])), virtlet_label()));
    edge.await_reason("WaitingForHosts");
    edge.assert_jobs_stay_at(0);

    site.kill_operator();
    site.start(&["--vm-namespace", &tenant.name]);
    assert_found(&edge, "master-1", &site.machine(1), "virtlet");
}

#[test]
fn a_pod_that_contradicts_a_bare_metal_host_starts_no_job_even_at_start_up() {
    let site = Site::stopped(&[1]);
    let forged = site.machine(1).at(&site.machine(66).address);
    site.create(forged.virtlet_pod(MULTUS_STATUS));
    let edge = site.apply("edge", site.spec(&[1], &[]));
    site.start(&[]);
    edge.await_message("AddressConflict", &["master-1", &forged.address, &site.machine(1).address]);
    edge.assert_jobs_stay_at(0);

    site.delete("Pod", &forged.name);
    assert_found(&edge, "master-1", &site.machine(1), "baremetalhost");
}

#[test]
fn an_address_that_changes_or_vanishes_after_the_install_is_only_reported() {
    let site = Site::with_hosts(&[]);
    let (machine, new_address) = (site.machine(1), site.machine(9).address);
    site.write_leases(&[machine.lease()]);
    let edge = site.install(site.spec(&[1], &[]));

    site.write_leases(&[machine.at(&new_address).lease()]);
    until(|| edge.node("master-1"), |node| node["observedAddress"] == new_address);
    site.write_leases(&[site.machine(50).lease()]);
    until(|| edge.node("master-1"), |node| node["observedAddress"].is_null());
    assert_mentions(&edge.status()["warnings"], &["master-1"]);

    edge.assert_jobs_stay_at(1);
    assert_eq!(edge.condition("Ready")["status"], "True");
    assert_eq!(edge.node("master-1")["address"], machine.address);
}

#[test]
fn odd_hosts_and_pods_harm_no_other() {
    let site = Site::stopped(&[]);
    site.create(site.machine(1).host_in("future state"));
    site.create(with(site.machine(2).host(), json!({"status": {"hardware": {"nics": [{}, {"name": "no-mac"}]}}})));
    for (slot, networks) in [(3, "[]"), (4, "not JSON"), (5, r#"[{"mac": 7, "ips": "none"}]"#)] {
        let annotations = json!({"metadata": {"annotations": {MULTUS_STATUS: networks}}});
        site.create(with(site.machine(slot).virtlet_pod(MULTUS_STATUS), annotations));
    }
    site.start(&[]);

    assert_found(&site.apply("edge", site.spec(&[1], &[])), "master-1", &site.machine(1), "baremetalhost");
}

#[test]
fn a_lease_file_that_cannot_be_read_holds_back_what_it_could_overrule() {
    let site = Site::with_hosts(&[1]);
    let canary = site.apply("canary", site.spec(&[7], &[]));
    std::fs::write(site.file("dhcpd.leases"), "<html>not leases</html>\n").unwrap();
    canary.await_message("WaitingForHosts", &["dhcpd.leases"]);

    let edge = site.apply("edge", site.spec(&[1], &[]));
    edge.await_message("WaitingForHosts", &["dhcpd.leases"]);
    site.write_leases(&[]);
    edge.await_job(1);
}
