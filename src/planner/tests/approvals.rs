//! Which plans wait for a person, and what one approval releases.

use serde_json::json;

use super::{machines::*, site::*};
use crate::crd::Reason;

fn id(site: &Site) -> String {
    site.plan().status.plan.unwrap().id
}

#[test]
fn the_id_is_the_same_for_a_file_and_for_the_resource_made_from_it() {
    let mut site = Site::new(kubeadm("m1:1", "w1:2"));
    site.edit(json!({"requireApproval": "Always"}));
    let applied = id(&site);
    (site.snapshot.provisioning.metadata.uid, site.snapshot.provisioning.metadata.generation) = (None, None);
    site.lease([(1, 51), (2, 52)]);
    assert_eq!(id(&site), applied);
    site.set_nodes("m1:1", "w2:2");
    assert_ne!(id(&site), applied);
}

#[test]
fn an_approval_does_not_release_a_later_plan_that_looks_the_same() {
    for is_carried_out in [true, false] {
        let mut site = Site::installed(kubeadm("m1:1", "w1:2 w2:3"));
        site.set_nodes("m1:1", "w1:2");
        site.approve();
        site.snapshot.queue_position = (!is_carried_out).then_some(1);
        site.converge();
        site.snapshot.queue_position = None;
        site.set_nodes("m1:1", "w1:2 w2:3");
        site.converge();
        site.set_nodes("m1:1", "w1:2");
        assert_eq!(site.reason(), Reason::AwaitingApproval);
    }
}

#[test]
fn an_approval_that_comes_with_suspend_is_not_used_up() {
    let mut site = Site::installed(kubeadm("m1:1", "w1:2 w2:3"));
    site.edit(json!({"workers": nodes("w1:2"), "suspend": true}));
    site.approve();
    assert_eq!(site.reconcile().decision.reason, Reason::Suspended);
    site.edit(json!({"suspend": false}));
    assert_eq!(site.reason(), Reason::Installing);
}

#[test]
fn one_approval_covers_making_the_machines_and_installing_on_them() {
    let spec =
        json!({"requireApproval": "Always", "pools": [imaged_pool("cp", "master", 1), vm_pool("vm", "worker", 1)]});
    let mut site = Site::new(spec).with_hosts([1], false);
    assert!(site.plan().effects.is_empty());
    site.approve();
    site.converge();
    assert_eq!(site.reason(), Reason::Installed);
}

#[test]
fn under_always_a_deletion_wipes_and_destroys_nothing_unasked() {
    for (spec, policy, waits) in [
        (kubeadm("m1:1", ""), "Reset", true),
        (json!({"pools": [vm_pool("cp", "master", 1)]}), "Release", true),
        (json!({"pools": [vm_pool("cp", "master", 1)]}), "Orphan", false),
        (kubeadm("m1:1", ""), "Release", false),
    ] {
        let mut site = Site::installed(spec);
        // The policy holds even when the rest of the spec cannot be read.
        site.edit(json!({"requireApproval": "Always", "deletionPolicy": policy, "PodSubnet": "nonsense"}));
        site.delete();
        site.converge();
        assert_eq!((!site.is_gone, site.launched.len(), site.machines.destroyed.len()), (waits, 1, 0), "{policy}");
        if waits {
            site.approve();
            site.converge();
            assert!(site.is_gone && site.launched.len() + site.machines.destroyed.len() == 2, "{policy}");
        }
    }
}

#[test]
fn an_approval_to_delete_does_not_wipe_the_next_cluster_made_from_the_file() {
    let mut site = Site::installed(kubeadm("m1:1", ""));
    for uid in ["second", "third"] {
        site.edit(json!({"requireApproval": "Always", "deletionPolicy": "Reset"}));
        site.delete();
        assert_eq!(site.reason(), Reason::AwaitingApproval);
        site.approve();
        site.converge();
        site.create_again(uid);
        site.edit(json!({"requireApproval": "Never"}));
        site.converge();
    }
}

#[test]
fn an_install_shows_the_removal_of_what_a_failed_one_left_behind() {
    let mut site = Site::new(kubeadm("m1:1", "w1:2"));
    site.fail_next_job(2);
    site.set_nodes("m1:1", "w2:3");
    site.converge();
    assert_eq!((site.reason(), site.launched.len()), (Reason::AwaitingApproval, 1));
    assert_eq!(site.steps(), ["install on m1 (192.0.2.1), w2 (192.0.2.3)", "remove w1 (192.0.2.2) and reset it"]);
    site.approve();
    site.converge();
    assert_eq!((site.reason(), site.operations()), (Reason::Installed, vec!["install", "install", "remove"]));
}

#[test]
fn kud_installs_without_such_a_machine_once_it_is_listed() {
    let mut site = Site::new(kubeadm("m1:1", "w1:2"));
    site.edit(json!({"installer": "kud", "kubernetesVersion": null}));
    site.fail_next_job(2);
    site.set_nodes("m1:1", "w2:3");
    site.converge();
    site.assert_says(Reason::Unsupported, "ungracefulRemovals");
    site.edit(json!({"ungracefulRemovals": ["w1"]}));
    site.approve();
    site.converge();
    assert_eq!((site.reason(), site.operations()), (Reason::Installed, vec!["install"; 2]));
    assert!(site.claims.released(mac(2)).next().is_some());
}
