//! Pools: no machine is imaged for an edit that cannot be made, and none is wiped while it may be in the cluster.

use serde_json::{Value, json};

use super::{machines::*, site::*};
use crate::{
    crd::{Reason, keys},
    domain::*,
    planner::Action,
};

fn masters(count: usize) -> Value {
    json!({"pools": [imaged_pool("cp", "master", count)]})
}

/// Hosts 1 to `hosts` are blank, and the first `count` of them are installed as masters.
fn installed(installer: &str, count: usize, hosts: u8) -> Site {
    let mut site = Site::new(masters(count)).with_hosts(1..=hosts, false);
    site.edit(json!({"installer": installer}));
    site.converge();
    assert_eq!(site.reason(), Reason::Installed);
    site
}

fn after_a_failed_growth(installer: &str) -> Site {
    let mut site = installed(installer, 1, 3);
    site.edit(masters(3));
    site.fail_next_job(2);
    site.edit(masters(1));
    site.converge();
    assert_eq!(site.machines.destroyed, []);
    site
}

#[test]
fn masters_that_a_failed_run_may_have_joined_are_removed_before_they_are_wiped() {
    let mut site = after_a_failed_growth("kubeadm");
    assert_eq!(site.reason(), Reason::AwaitingApproval);
    site.approve();
    site.converge();
    assert_eq!(site.operations(), ["install", "add", "remove", "remove"]);
    assert_eq!(site.machines.destroyed, [mac(2), mac(3)]);
}

#[test]
fn kud_gives_such_masters_up_only_once_they_are_listed_and_approved() {
    let mut site = after_a_failed_growth("kud");
    site.assert_says(Reason::Unsupported, "may have joined");
    site.edit(json!({"ungracefulRemovals": ["cp-1", "cp-2"]}));
    site.converge();
    assert_eq!((site.reason(), site.machines.destroyed.len()), (Reason::AwaitingApproval, 0));
    site.approve();
    site.converge();
    assert_eq!((site.reason(), site.launched.len()), (Reason::Installed, 2));
    assert_eq!(site.machines.destroyed, [mac(2), mac(3)]);
}

#[test]
fn a_machine_of_a_failed_first_install_is_not_wiped_when_the_count_drops() {
    for installer in ["kud", "kubeadm"] {
        let mut site = Site::new(masters(3)).with_hosts(1..=3, false);
        site.edit(json!({"installer": installer}));
        site.fail_next_job(2);
        site.edit(masters(1));
        site.converge();
        assert!(site.machines.destroyed.is_empty() && site.reason() != Reason::Installed, "{installer}");
    }
}

#[test]
fn a_refused_edit_claims_and_images_nothing() {
    let workers = |count| json!([imaged_pool("cp", "master", 1), vm_pool("vm", "worker", count)]);
    for (installer, edit) in [
        ("kud", json!({"pools": [imaged_pool("renamed", "master", 1)]})),
        ("kubeadm", json!({"pools": [imaged_pool("cp", "master", 2)], "kubernetesVersion": "1.20.0"})),
        ("kubeadm", json!({"pools": workers(300)})),
        ("kubeadm", json!({"pools": workers(1), "ungracefulRemovals": ["cp-0"]})),
    ] {
        let mut site = installed(installer, 1, 3);
        site.edit(edit.clone());
        let plan = site.plan();
        assert!(plan.action == Action::Refuse && plan.effects.is_empty(), "{edit}: {plan:?}");
    }
}

#[test]
fn a_dead_master_leaves_etcd_although_no_host_is_spare() {
    let mut site = installed("kubeadm", 3, 3);
    // It cannot be deprovisioned and used again.
    site.change_host(&host(2), |host| host.error = Some("no answer from the BMC".into()));
    site.edit(json!({"ungracefulRemovals": ["cp-1"], "requireApproval": "Never"}));
    site.converge();
    assert_eq!(site.operations(), ["install", "remove"]);
    site.assert_says(Reason::WaitingForHosts, "pool cp needs 1 more");
}

#[test]
fn a_dead_node_stays_while_its_successors_mac_may_be_a_typing_error() {
    let mut site = Site::installed(kubeadm("m1:1", "w1:2"));
    site.edit(json!({"workers": nodes("w1:99"), "ungracefulRemovals": ["w1"], "requireApproval": "Never"}));
    assert_eq!(site.reason(), Reason::WaitingForHosts);
}

#[test]
fn a_living_machine_is_replaced_by_adding_first_and_draining_then() {
    let mut site = installed("kubeadm", 1, 2);
    let ready = NodeHealth { ready: true, version: None, provider_id: None };
    site.snapshot.health = Some(Health::Nodes([("cp-0".into(), ready)].into()));
    site.annotate(keys::REPLACE, "cp-0");
    site.converge();
    assert_eq!(site.steps(), ["add master cp-1 (192.0.2.2)", "remove cp-0 (192.0.2.1) and reset it"]);
    site.approve();
    site.converge();
    assert_eq!((site.reason(), &site.machines.destroyed[..]), (Reason::Installed, &[mac(1)][..]));
}

#[test]
fn a_node_that_is_ready_is_not_taken_for_dead() {
    let mut site = installed("kubeadm", 3, 4);
    site.edit(json!({"ungracefulRemovals": ["cp-1"], "requireApproval": "Never"}));
    for (ready, reason) in [(true, Reason::WaitingForHosts), (false, Reason::Installing)] {
        let health = NodeHealth { ready, version: None, provider_id: None };
        site.snapshot.health = Some(Health::Nodes([("cp-1".into(), health)].into()));
        let plan = site.plan();
        assert_eq!((plan.decision.reason, plan.effects.is_empty()), (reason, ready));
    }
}

#[test]
fn renaming_a_cluster_whose_install_failed_wipes_nothing_unasked() {
    let mut site = Site::new(masters(1)).with_hosts([1], false);
    site.fail_next_job(2);
    site.snapshot.provisioning.metadata.labels = Some([(keys::CLUSTER.into(), "other".into())].into());
    site.converge();
    assert_eq!((site.reason(), site.machines.destroyed.len()), (Reason::AwaitingApproval, 0));
}

#[test]
fn kud_does_not_give_up_a_pool_node_that_is_ready() {
    let mut site = after_a_failed_growth("kud");
    site.edit(json!({"ungracefulRemovals": ["cp-1", "cp-2"], "requireApproval": "Never"}));
    let ready = NodeHealth { ready: true, version: None, provider_id: None };
    site.snapshot.health = Some(Health::Nodes([("cp-2".into(), ready)].into()));
    site.converge();
    site.assert_says(Reason::WaitingForHosts, "its Node is Ready");
    assert_eq!(site.machines.destroyed, []);
}

#[test]
fn an_imaged_machine_cannot_join_again_under_another_name() {
    let mut site = installed("kubeadm", 2, 2);
    site.edit(json!({"pools": [imaged_pool("cp", "master", 1)], "workers": nodes("db:2")}));
    site.assert_says(Reason::Unsupported, "a pool made as cp-1");
    assert!(site.plan().effects.is_empty());
}
