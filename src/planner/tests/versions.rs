//! Warnings about the Kubernetes version, by the simulator's clock, and the upgrades that kubeadm gets wrong.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::site::*;
use crate::{crd::Reason, domain::*, planner::Action};

fn spec(installer: &str, version: Option<&str>) -> Value {
    json!({"installer": installer, "kubernetesVersion": version, "masters": nodes("m1:1"), "workers": nodes("w1:2")})
}

fn at(mut site: Site, time: &str) -> Site {
    site.now = time.parse::<Timestamp>().unwrap().as_second();
    site
}

#[track_caller]
fn assert_warns(site: &Site, starts: &[&str]) {
    let mut warnings = site.plan().status.warnings;
    warnings.retain(|warning| warning.starts_with("Kubernetes "));
    let is_each_right = warnings.iter().zip(starts).all(|(warning, start)| warning.starts_with(start));
    assert!(warnings.len() == starts.len() && is_each_right, "{warnings:#?}");
}

#[test]
fn each_installers_default_warns_once_its_last_day_is_over_and_nothing_else_changes() {
    for (installer, minor, day) in
        [("kud", "1.20", "2022-02-28"), ("kubeadm", "1.34", "2026-10-27"), ("kubespray", "1.35", "2027-02-28")]
    {
        for site in [Site::new(spec(installer, None)), Site::installed(spec(installer, None))] {
            let mut site = at(site, &format!("{day}T23:59:59Z"));
            let before = site.plan();
            assert_warns(&site, &[]);
            assert_eq!(before.recheck, Some(Duration::from_secs(1)), "no event announces the date");
            site.now += 1;
            assert_warns(&site, &[&format!("Kubernetes {minor} reached its end of life on {day}")]);
            let after = site.plan();
            assert_eq!((after.action, after.decision, after.recheck), (before.action, before.decision, None));
        }
    }
}

#[test]
fn a_plan_that_waits_for_its_machines_warns_already() {
    let mut site = at(Site::new(spec("kubeadm", None)), "2027-01-01T00:00:00Z");
    site.lease([]);
    assert_eq!(site.reason(), Reason::WaitingForHosts);
    assert_warns(&site, &["Kubernetes 1.34 reached"]);
}

#[test]
fn the_installed_version_counts_when_the_spec_names_none_or_cannot_be_used() {
    let mut site = at(Site::installed(spec("kubeadm", Some("1.33.4"))), "2027-01-01T00:00:00Z");
    for version in [json!(null), json!("latest"), json!("1.99.0")] {
        site.edit(json!({"kubernetesVersion": version}));
        assert_warns(&site, &["Kubernetes 1.33 reached its end of life on 2026-06-28"]);
    }
    site.delete();
    assert_warns(&site, &[]);
}

#[test]
fn an_upgrade_ends_the_warning_only_once_it_has_succeeded() {
    let mut site = at(Site::installed(spec("kubeadm", None)), "2027-01-01T00:00:00Z");
    site.edit(json!({"kubernetesVersion": "1.35.9"}));
    site.reconcile();
    assert_warns(&site, &["Kubernetes 1.34 reached"]);
    site.converge();
    assert_warns(&site, &[]);
}

#[test]
fn a_version_that_is_newer_than_the_table_warns_before_the_upgrade_and_is_installed_all_the_same() {
    let mut site = at(Site::installed(spec("kubeadm", Some("1.37.99"))), "2027-01-01T00:00:00Z");
    assert_warns(&site, &[]);
    site.edit(json!({"kubernetesVersion": "1.38.0"}));
    let warning = ["Kubernetes 1.38 is newer than 1.37"];
    assert_warns(&site, &warning);
    site.converge();
    assert_eq!((site.reason(), site.operations()), (Reason::Installed, vec!["install", "upgrade"]));
    assert_warns(&site, &warning);
}

#[test]
fn a_kud_cluster_is_judged_by_what_its_nodes_run() {
    let mut site = at(Site::installed(spec("kud", None)), "2027-01-01T00:00:00Z");
    for (version, warnings) in [("v1.24.6", &["Kubernetes 1.24 reached its end of life, and"][..]), ("v1.36.1", &[])] {
        let node = |version: &str| NodeHealth { ready: true, version: Some(version.into()), provider_id: None };
        let nodes = [("m1".into(), node("v1.37.0")), ("w1".into(), node(version))];
        site.snapshot.health = Some(Health::Nodes(nodes.into()));
        assert_warns(&site, warnings);
    }
}

#[test]
fn kubeadm_upgrades_no_worker_to_the_two_releases_that_mistake_its_name() {
    for (from, to) in [("1.33.4", "1.34.0"), ("1.33.4", "1.34.1"), ("1.34.0", "1.34.1")] {
        let mut site = Site::installed(spec("kubeadm", Some(from)));
        site.edit(json!({"kubernetesVersion": to}));
        site.assert_says(Reason::Unsupported, "such as w1; choose 1.34.2 or later");
        assert!(site.plan().action == Action::Refuse && site.plan().effects.is_empty());
        site.edit(json!({"kubernetesVersion": "1.34.2"}));
        site.converge();
        assert_eq!((site.reason(), site.operations()), (Reason::Installed, vec!["install", "upgrade"]));
    }
}

#[test]
fn that_upgrade_is_judged_by_the_nodes_that_it_would_meet() {
    for (before, after, action) in [
        ("", "", Action::Update),
        ("m1", "m1", Action::Update),
        ("w1:2", "", Action::Update),
        ("", "w1:2", Action::Refuse),
    ] {
        let mut site = Site::installed(kubeadm("m1:1", before));
        site.edit(json!({"kubernetesVersion": "1.34.1", "workers": nodes(after), "requireApproval": "Never"}));
        assert_eq!(site.plan().action, action, "from {before:?} to {after:?}");
    }
}

#[test]
fn such_an_upgrade_that_has_begun_can_be_finished_with_a_later_patch() {
    let mut site = Site::installed(kubeadm("m1:1", "w1:2"));
    site.record_mut().cluster.upgrading_to = Some(Version::new(1, 34, 1));
    site.edit(json!({"kubernetesVersion": "1.34.3"}));
    site.converge();
    assert_eq!((site.reason(), site.record().cluster.upgrading_to), (Reason::Installed, None));
}
