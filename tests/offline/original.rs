//! The Go operator's KUD inventory, without its faults.

use crate::harness::*;

#[test]
fn bare_metal_gets_the_originals_groups_and_variables() {
    let inventory = plan(&on_hosts(RACK.spec(&[1, 2, 3], &[4, 5]))).inventory();

    for group in ["kube-master", "etcd", "ovn-central"] {
        assert_eq!(inventory.hosts(group), ["master-1", "master-2", "master-3"], "{group}");
    }
    for group in ["kube-node", "ovn-controller", "virtlet"] {
        assert_eq!(inventory.hosts(group), ["worker-4", "worker-5"], "{group}");
    }
    assert_eq!(inventory.children("k8s-cluster"), ["kube-master", "kube-node"]);
    assert_eq!(
        *inventory.vars("worker-5"),
        json!({"ansible_ssh_host": RACK.machine(5).address, "ansible_ssh_port": 22})
    );
}

#[test]
fn each_virtlet_vm_gets_its_own_line_and_no_password() {
    let mut objects = vec![with(provisioning("edge", RACK.spec(&[1], &[2, 3])), virtlet_label())];
    objects.extend([1, 2, 3].map(|slot| RACK.machine(slot).virtlet_pod(OLD_MULTUS_STATUS)));
    let inventory = plan(&objects).inventory();

    for (node, slot) in [("master-1", 1), ("worker-2", 2), ("worker-3", 3)] {
        let address = RACK.machine(slot).address;
        assert_eq!(
            *inventory.vars(node),
            json!({"ansible_ssh_host": address, "ansible_ssh_port": 22, "ansible_ssh_user": "root"})
        );
    }
    assert_eq!(inventory.children("all"), ["etcd", "k8s-cluster", "ungrouped"]);
}

#[test]
fn a_virtlet_cluster_takes_no_bare_metal() {
    let mut objects = on_hosts(RACK.spec(&[1], &[]));
    objects[0] = with(objects[0].take(), virtlet_label());
    plan(&objects).assert_held("WaitingForHosts", &["master-1", "virtlet-vm"]);
}

#[test]
fn with_no_workers_every_master_is_one() {
    assert_eq!(
        plan(&on_hosts(RACK.spec(&[1, 2, 3], &[]))).inventory().hosts("kube-node"),
        ["master-1", "master-2", "master-3"]
    );
}

#[test]
fn any_master_can_be_named_as_a_worker() {
    let workers = json!({"workers": [{"master-2": null}, {"master-3": {}}, RACK.machine(4).entry("master-4")]});
    let inventory = plan(&on_hosts(with(RACK.spec(&[1, 2, 3, 4, 5], &[]), workers))).inventory();
    assert_eq!(inventory.hosts("kube-node"), ["master-2", "master-3", "master-4"]);
}

#[test]
fn etcd_runs_on_the_first_odd_number_of_masters_with_a_warning() {
    let objects = on_hosts(RACK.spec(&[1, 2, 3, 4], &[]));
    let inventory = plan(&objects).inventory();
    assert_eq!(inventory.hosts("etcd"), ["master-1", "master-2", "master-3"]);
    assert_eq!(inventory.hosts("kube-master").len(), 4);
    assert_mentions(bpa("plan --offline -f in.yaml", &[("in.yaml", &documents(&objects))]).exits(0).stdout, &["odd"]);
}

#[test]
fn a_name_that_begins_another_is_kept() {
    assert_eq!(plan(&on_hosts(RACK.spec(&[2], &[10, 1]))).inventory().hosts("kube-node"), ["worker-10", "worker-1"]);
}

#[test]
fn macs_are_compared_as_numbers() {
    let machine = RACK.machine(10);
    let shouted = Machine { mac: machine.mac.to_uppercase(), ..machine.clone() };
    for (in_spec, on_host) in [(&shouted, &machine), (&machine, &shouted)] {
        let planned = plan(&[provisioning("edge", json!({"masters": [in_spec.entry("m")]})), on_host.host()]);
        assert_eq!(planned.0["nodes"][0]["address"], machine.address);
    }
    let prefix = json!({"masters": [{"m": {"mac-address": machine.mac[..14]}}]});
    plan(&on_hosts(prefix)).assert_held("InvalidSpec", &["spec.masters[0].m.mac-address"]);
}

#[test]
fn specs_that_it_would_have_started_a_broken_job_for_are_refused() {
    let workers = |entries: &[(u8, &str)]| json!({"workers": entries.iter().map(|(slot, name)| RACK.machine(*slot).entry(name)).collect::<Vec<_>>()});
    let cases: [(Value, &[&str]); 5] = [
        (RACK.spec(&[], &[2]), &["spec.masters"]),
        (workers(&[(2, "a"), (2, "b")]), &["spec.workers[1]", &RACK.machine(2).mac]),
        (workers(&[(2, "a"), (3, "a")]), &["spec.workers[1]", "twice"]),
        (workers(&[(2, "master-1")]), &["spec.workers[0]", "master-1"]),
        (json!({"KUDPlugins": ["istio; reboot"]}), &["spec.KUDPlugins[0]"]),
    ];
    for (change, parts) in cases {
        plan(&on_hosts(with(RACK.spec(&[1], &[]), change))).assert_held("InvalidSpec", parts);
    }
}

#[test]
fn expired_and_reassigned_leases_give_no_address() {
    let machine = RACK.machine(1);
    let reassigned = RACK.machine(2).at(&machine.address).lease();
    for leases in [vec![machine.lease_for(-1)], vec![machine.lease(), reassigned]] {
        let planned = plan_all(&[provisioning("edge", RACK.spec(&[1], &[]))], &leases).remove(0);
        planned.assert_held("WaitingForHosts", &["master-1"]);
        assert_eq!(planned.0["nodes"][0]["address"], Value::Null);
    }
}

#[test]
fn the_first_cluster_keeps_a_host_or_a_name_and_the_second_is_told_who() {
    let mut objects = on_hosts(RACK.spec(&[1], &[]));
    objects.push(provisioning("same-host", RACK.spec(&[1], &[])));
    objects.push(with(
        provisioning("same-name", RACK.spec(&[2], &[])),
        json!({"metadata": {"labels": {"cluster": "edge"}}}),
    ));
    let planned = plan_all(&objects, &[]);

    assert_eq!(planned[0].0["action"], "Install");
    planned[1].assert_held("HostClaimed", &["default/edge"]);
    planned[2].assert_held("NameConflict", &["default/edge"]);
}

#[test]
fn one_mistyped_resource_blocks_no_other() {
    let mut objects = on_hosts(RACK.spec(&[1], &[]));
    objects.insert(0, provisioning("broken", json!({"masters": "none"})));
    let planned = plan_all(&objects, &[]);

    planned[0].assert_held("InvalidSpec", &["spec.masters"]);
    assert_eq!(planned[1].0["action"], "Install");
}

#[test]
fn a_node_may_have_a_groups_name_only_if_it_is_that_whole_group() {
    let named = |masters: &[(u8, &str)]| {
        let masters: Vec<Value> = masters.iter().map(|(slot, name)| RACK.machine(*slot).entry(name)).collect();
        plan(&on_hosts(json!({"masters": masters, "workers": [RACK.machine(9).entry("kube-node")]})))
    };
    assert_eq!(named(&[(1, "kube-master")]).0["action"], "Install");
    named(&[(1, "kube-master"), (2, "second")]).assert_held("Unsupported", &["kube-master", "another name"]);
    named(&[(1, "virtlet")]).assert_held("Unsupported", &["virtlet"]);
}
