//! Whose machine is it: duplicate hosts, lost and inherited records, and machines that still run a cluster.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;

use super::{machines::*, site::*};
use crate::{
    crd::{Reason, keys},
    domain::*,
    store::{RECORD_KEY, StoredRecord},
};

fn record_map(owner: &str, text: &str) -> ConfigMap {
    let metadata = json!({"name": record_name(owner), "namespace": "default", "annotations": {keys::OWNER: owner}});
    serde_json::from_value(json!({"metadata": metadata, "data": {RECORD_KEY: text}})).unwrap()
}

#[test]
fn a_second_host_with_a_members_mac_takes_nothing() {
    let mut site = Site::new(kubeadm("m1:1", "")).with_hosts([1], true);
    site.converge();
    site.add_host(Key::new("aaa", "typo"), 1, true);
    assert!(site.plan().effects.is_empty());
    assert_eq!(site.record().cluster.topology.members[0].host, Some(host(1)));
}

#[test]
fn a_lost_record_is_not_made_up_from_the_spec() {
    let mut site = Site::installed(kubeadm("m1:1", ""));
    site.snapshot.record = StoredRecord::Absent;
    site.snapshot.provisioning.annotations_mut().remove(keys::INSTALLED);
    site.edit(json!({"kubernetesVersion": "1.35.0"}));
    let plan = site.plan();
    assert!(plan.decision.reason == Reason::AdoptionBlocked && plan.effects.is_empty(), "{:?}", plan.decision);
    assert_eq!(plan.status.nodes.len(), 1);
}

#[test]
fn a_record_that_cannot_be_read_holds_its_machines() {
    let whole = Site::installed(kubeadm("m1:1", "w1:2")).record().encode();
    for text in [whole.replace(r#""format":1"#, r#""format":99"#), whole[..whole.len() - 9].into()] {
        let mut site = Site::new(kubeadm("m1:2", ""));
        let key = key().sibling(record_name("other"));
        site.claims.put_config_map(&key, Some(&record_map("other", &text)));
        site.assert_says(Reason::HostClaimed, "cannot be read");
        site.claims.put_config_map(&key, None);
        assert_eq!(site.reason(), Reason::Installing);
    }
}

#[test]
fn a_cluster_whose_record_is_missing_holds_its_machines_also_from_pools() {
    let other = Site::installed(kubeadm("m1:1", ""));
    let macs = crate::store::last_known_macs(&other.snapshot.provisioning);
    for (spec, reason) in [
        (kubeadm("m1:1", ""), Reason::HostClaimed),
        (json!({"pools": [ready_pool("cp", "master", 1)]}), Reason::WaitingForHosts),
    ] {
        let mut site = Site::new(spec).with_hosts([1], true);
        site.claims.put_provisioning(&key().sibling("other"), Some(macs.clone()));
        assert!(site.reason() == reason && site.plan().effects.is_empty());
    }
}

#[test]
fn the_holder_of_an_orphaned_record_is_said_to_be_gone() {
    let mut site = Site::new(kubeadm("m1:1", ""));
    site.add_neighbour("other", kubeadm("m1:1", ""));
    site.claims.set_known_namespaces(Vec::new());
    site.assert_says(Reason::HostClaimed, "is gone, but its record, ConfigMap default/other-record");
    site.claims.put_provisioning(&key().sibling("other"), Some(Vec::new()));
    site.assert_says(Reason::HostClaimed, "remove it there");
}

#[test]
fn a_resource_made_again_installs_over_its_old_cluster_only_once_approved() {
    for (policy, has_host) in [("Release", false), ("Release", true), ("Orphan", false), ("Orphan", true)] {
        let mut site = Site::new(kubeadm("m1:1", "")).with_hosts(has_host.then_some(1), true);
        site.edit(json!({"deletionPolicy": policy, "requireApproval": "Never"}));
        for round in 1..=2 {
            site.converge();
            site.delete();
            site.converge();
            // The file that is applied again still has the last approval.
            site.create_again(&format!("uid-{round}"));
            site.converge();
            site.assert_says(Reason::AwaitingApproval, "may still run");
            site.approve();
            site.converge();
            assert_eq!(site.reason(), Reason::Installed, "{policy}, {has_host}");
            assert!(
                site.claims.released(mac(1)).next().is_none()
                    && site.index.host(&host(1)).is_none_or(|host| host.barred.is_none())
            );
        }
    }
}

#[test]
fn removing_the_annotation_frees_a_host_for_pools_only_and_a_reset_leaves_no_mark() {
    for (policy, is_named) in [("Release", false), ("Release", true), ("Reset", true)] {
        let pool = json!({"installer": "kubeadm", "pools": [ready_pool("cp", "master", 1)]});
        let mut site = Site::new(if is_named { kubeadm("m1:1", "") } else { pool }).with_hosts([1], true);
        site.edit(json!({"deletionPolicy": policy}));
        site.converge();
        site.delete();
        site.converge();
        site.create_again("second");
        assert_eq!(site.reason() == Reason::Installing, policy == "Reset");
        site.change_host(&host(1), |host| host.barred = None);
        site.converge();
        assert_eq!(
            site.reason(),
            if is_named && policy == "Release" { Reason::AwaitingApproval } else { Reason::Installed }
        );
    }
}

#[test]
fn deleting_a_cluster_whose_record_is_lost_still_marks_its_machines() {
    let mut site = Site::installed(kubeadm("m1:1", "w1:2"));
    site.snapshot.record = StoredRecord::Absent;
    site.reconcile();
    site.delete();
    assert_eq!(Vec::from_iter(site.plan().effects.mark.iter().map(|mark| mark.mac)), [mac(1), mac(2)]);
}

#[test]
fn a_new_resource_changes_an_inherited_cluster_only_once_approved() {
    let inherit = || {
        let mut site = Site::installed(kubeadm("m1:1", "w1:2"));
        site.edit(json!({"requireApproval": "Never", "deletionPolicy": "Reset"}));
        site.create_again("second");
        site
    };
    let (mut changed, mut deleted, mut same) = (inherit(), inherit(), inherit());
    changed.set_nodes("m2:3", "");
    deleted.delete();
    for site in [&mut changed, &mut deleted] {
        site.converge();
        site.assert_says(Reason::AwaitingApproval, "an earlier Provisioning");
        site.approve();
        assert!(site.plan().effects.launch.is_some());
    }
    same.converge();
    same.set_nodes("m1:1", "");
    assert_eq!(same.reason(), Reason::Installing);
}

#[test]
fn a_record_from_before_the_install_starts_no_second_one() {
    let mut site = Site::new(kubeadm("m1:1", ""));
    site.fail_next_job(2);
    let backup = site.snapshot.record.clone();
    site.retry();
    site.converge();
    site.snapshot.record = backup;
    site.assert_says(Reason::RecordUnavailable, "restore a later one");
    assert!(site.plan().effects.is_empty());
}

fn hold_cluster(site: &mut Site, machine: u8) {
    site.change_host(&host(machine), |host| host.barred = Some(Exclusion::HoldsCluster));
}

#[test]
fn an_overwrite_is_approved_for_these_machines_and_this_resource_only() {
    let id = |marked: &[u8], uid: &str| {
        let mut site = Site::new(kubeadm("m1:1", "w1:2")).with_hosts([1, 2], true);
        site.create_again(uid);
        marked.iter().for_each(|&machine| hold_cluster(&mut site, machine));
        site.plan().status.plan.unwrap().id
    };
    let ids = [id(&[1], "a"), id(&[2], "a"), id(&[1, 2], "a"), id(&[1], "b")];
    assert_eq!(std::collections::HashSet::from(ids).len(), 4);
}

#[test]
fn an_approval_does_not_cover_a_mark_that_comes_later() {
    let mut site = Site::installed(kubeadm("m1:1", "")).with_hosts([2, 3], true);
    hold_cluster(&mut site, 2);
    site.set_nodes("m1:1 m2:2", "w1:3");
    site.approve();
    site.reconcile();
    hold_cluster(&mut site, 3);
    site.converge();
    site.assert_says(Reason::AwaitingApproval, "w1 may still run");
    assert_eq!(site.operations(), ["install", "add"]);
}
