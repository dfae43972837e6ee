//! Edits to an installed cluster.

use serde_json::json;

use super::site::*;
use crate::{crd::Reason, domain::*, installers::EXIT_NOTHING_CHANGED};

/// The steps, without the addresses in them.
fn steps_for(from: (&str, &str), to: (&str, &str)) -> Vec<String> {
    let mut site = Site::installed(kubeadm(from.0, from.1));
    site.set_nodes(to.0, to.1);
    let addresses = regex::Regex::new(r" \([0-9.]+\)| and reset it").unwrap();
    site.steps().iter().map(|step| addresses.replace_all(step, "").into()).collect()
}

fn contacted(site: &Site) -> Vec<String> {
    site.launched
        .last()
        .unwrap()
        .targets
        .iter()
        .map(|contact| format!("{}@{}", contact.name, contact.address))
        .collect()
}

#[test]
fn an_edit_becomes_ordered_steps() {
    let cases: [(_, _, &[&str]); 7] = [
        (("m1:1", "w1:2"), ("m2:3 m3:4 m1:1", "w2:5 w1:2"), &["add masters m2, m3", "add worker w2"]),
        (("m1:1", ""), ("m1:1", "w1:2"), &["add worker w1", "keep workloads off m1"]),
        (("m1:1", "w1:2"), ("m1:1", ""), &["let m1 run workloads", "remove w1"]),
        (("m1:1", "w1:2"), ("m1:1", "w1:3"), &["remove w1", "add worker w1"]),
        (("m1:1", "w1:2"), ("m2:3", "w1:2"), &["add master m2", "remove m1"]),
        (("m1:1", "w1:2"), ("w1:2", "m1:1"), &["remove w1", "add master w1", "remove m1", "add worker m1"]),
        (("m1:1 m2:2 m3:3", "w1:4"), ("m3:3 m1:1 m2:2", "w1:4"), &[]),
    ];
    for (from, to, steps) in cases {
        assert_eq!(steps_for(from, to), steps, "{from:?} to {to:?}");
    }
}

#[test]
fn new_masters_go_last_and_etcd_names_are_kept() {
    let mut site = Site::installed(kubeadm("m1:1 m2:2 m3:3", "w1:9"));
    site.edit(json!({"masters": nodes("m4:4 m3:3 m2:2"), "requireApproval": "Never"}));
    site.converge();
    let masters = site
        .record()
        .cluster
        .topology
        .masters()
        .map(|master| format!("{}={}", master.name, master.etcd_name.as_ref().unwrap()));
    assert_eq!(Vec::from_iter(masters), ["m2=etcd2", "m3=etcd3", "m4=etcd4"]);
}

#[test]
fn adding_a_worker_contacts_no_other_worker() {
    let mut site = Site::installed(kubeadm("m1:1", "w1:2"));
    site.set_nodes("m1:1", "w1:2 w2:3");
    site.reconcile();
    assert_eq!(contacted(&site), ["m1@192.0.2.1", "w2@192.0.2.3"]);
}

#[test]
fn what_would_hurt_is_refused_with_the_reason() {
    for (fields, reason) in [
        (json!({"kubernetesVersion": "1.33.3"}), "cannot downgrade"),
        (json!({"kubernetesVersion": "1.35.0"}), "go to 1.34 first"),
        (json!({"PodSubnet": "172.21.0.0/16"}), "spec.PodSubnet cannot change from 10.244.0.0/16"),
        (json!({"installer": "kud", "kubernetesVersion": null}), "spec.installer cannot change"),
        (json!({"vars": {"kube_network_plugin": "none"}}), "kube_network_plugin cannot change"),
        (json!({"vars": {"host_vxlan_port": 8472}}), "host_vxlan_port cannot change"),
        (json!({"masters": nodes("m1:5")}), "last control plane"),
        (json!({"masters": nodes("m2:5"), "ungracefulRemovals": ["m1"]}), "no quorum"),
    ] {
        let mut site = Site::installed(kubeadm("m1:1", "w1:2"));
        site.edit(fields);
        let plan = site.plan();
        assert_eq!(plan.decision.reason, Reason::Unsupported, "{reason}");
        assert!(plan.decision.message.contains(reason) && plan.effects.is_empty(), "{}", plan.decision.message);
    }
}

#[test]
fn a_lease_that_moves_or_vanishes_is_reported_and_starts_nothing() {
    let mut site = Site::installed(kubeadm("m1:1", "w1:2"));
    site.lease([(1, 99)]);
    let plan = site.plan();
    assert!(plan.decision.reason == Reason::Installed && plan.effects.is_empty());
    assert_eq!(plan.status.nodes[0].observed_address.as_deref(), Some("192.0.2.99"));
    assert_eq!(plan.warnings_beside_end_of_life().len(), 2, "{:?}", plan.status.warnings);
}

#[test]
fn a_remembered_address_is_used_only_while_no_other_machine_has_it() {
    let mut site = Site::installed(kubeadm("m1:1", "w1:2 w2:3"));
    site.edit(json!({"workers": nodes("w2:3"), "requireApproval": "Never"}));
    site.lease([(1, 1), (3, 3)]);
    let launch = site.plan().effects.outcome.unwrap().change.unwrap();
    assert!(launch.targets.iter().any(|contact| contact.address == address(2)));

    site.lease([(1, 1), (3, 3), (7, 2)]);
    assert_eq!(site.reason(), Reason::AddressConflict);
    site.edit(json!({"ungracefulRemovals": ["w1"]}));
    site.reconcile();
    assert_eq!(contacted(&site), ["m1@192.0.2.1"]);
}

#[test]
fn a_node_whose_failed_addition_changed_nothing_is_simply_forgotten() {
    for (code, reason) in [(EXIT_NOTHING_CHANGED, Reason::Installed), (2, Reason::AwaitingApproval)] {
        let mut site = Site::installed(kubeadm("m1:1", "w1:2"));
        site.set_nodes("m1:1", "w1:2 w2:3");
        site.reconcile();
        site.finish_job(code);
        site.set_nodes("m1:1", "w1:2");
        assert_eq!(site.reason(), reason);
    }
}

#[test]
fn a_failed_upgrade_cannot_be_forgotten_by_putting_the_version_back() {
    let mut site = Site::installed(kubeadm("m1:1", "w1:2"));
    site.edit(json!({"kubernetesVersion": "1.34.3"}));
    site.reconcile();
    site.finish_job(2);
    site.edit(json!({"kubernetesVersion": "1.33.4"}));
    for _ in 0..2 {
        assert!(site.reconcile().decision.message.contains("may already run 1.34.3"));
    }
    site.edit(json!({"kubernetesVersion": "1.34.3", "workers": nodes("w1:2 w2:3")}));
    assert_eq!(site.steps(), ["upgrade to 1.34.3", "add worker w2 (192.0.2.3)"]);
}

#[test]
fn an_edit_made_during_an_upgrade_is_judged_against_its_result() {
    let mut site = Site::installed(kubeadm("m1:1", ""));
    site.edit(json!({"kubernetesVersion": "1.34.3"}));
    site.reconcile();
    site.edit(json!({"kubernetesVersion": "1.35.0"}));
    assert_eq!(site.reason(), Reason::Installing);
    site.converge();
    assert_eq!(site.record().cluster.topology.settings.version, Some(Version::new(1, 35, 0)));
}

#[test]
fn one_approval_covers_every_step_of_its_plan_and_no_later_edit() {
    let mut site = Site::installed(kubeadm("m1:1", "w1:2 w2:3 w3:4 w4:5"));
    site.set_nodes("m1:1", "w3:4 w4:5");
    site.approve();
    site.converge();
    assert_eq!((site.reason(), site.launched.len()), (Reason::Installed, 3));
    site.set_nodes("m1:1", "w4:5");
    assert_eq!(site.reason(), Reason::AwaitingApproval);
}

#[test]
fn a_reset_leaves_out_a_host_that_is_listed_as_dead() {
    let mut site = Site::installed(kubeadm("m1:1", "w1:2"));
    site.edit(json!({"deletionPolicy": "Reset"}));
    site.delete();
    site.reconcile();
    site.finish_job(EXIT_NOTHING_CHANGED);
    assert!(site.reconcile().decision.message.contains("spec.ungracefulRemovals"));
    site.edit(json!({"ungracefulRemovals": ["w1"]}));
    site.converge();
    assert_eq!(contacted(&site), ["m1@192.0.2.1"]);
    assert!(site.is_gone && site.snapshot.jobs.is_empty());
}

#[test]
fn changed_vars_are_not_recorded_as_applied_by_a_run_that_sets_up_one_node() {
    for (installer, is_applied) in [("kubeadm", false), ("kubespray", false), ("kud", true)] {
        let mut site =
            Site::installed(json!({"installer": installer, "masters": nodes("m1:1"), "workers": nodes("w1:2")}));
        site.edit(json!({"vars": {"answer": 42}, "workers": nodes("w1:2 w2:3")}));
        site.converge();
        assert!(site.launched[1].topology.settings.vars.contains_key("answer"));
        assert_eq!(site.record().cluster.topology.settings.vars.contains_key("answer"), is_applied, "{installer}");
        assert_eq!(site.plan().warnings_beside_end_of_life().is_empty(), is_applied, "{installer}");
    }
}

#[test]
fn no_removal_contacts_another_node_that_is_listed_as_dead() {
    let mut site = Site::installed(kubeadm("m1:1 m2:2 m3:3 m4:4 m5:5", "w1:6"));
    site.edit(
        json!({"masters": nodes("m1:1 m2:2 m5:5"), "ungracefulRemovals": ["m3", "m4"], "requireApproval": "Never"}),
    );
    site.reconcile();
    assert_eq!(contacted(&site), ["m1@192.0.2.1", "m2@192.0.2.2", "m5@192.0.2.5"]);
}

#[test]
fn a_reset_respects_the_dead_and_the_operators_settings_whatever_the_spec_is() {
    let mut site = Site::installed(kubeadm("m1:1", "w1:2"));
    site.edit(json!({"deletionPolicy": "Reset", "ungracefulRemovals": ["w1"], "PodSubnet": "nonsense"}));
    site.delete();
    site.settings.disabled = vec![crate::crd::InstallerKind::Kubeadm];
    site.assert_says(Reason::Unsupported, "--disable-installer");
    site.settings.disabled.clear();
    site.reconcile();
    assert_eq!(contacted(&site), ["m1@192.0.2.1"]);
}
