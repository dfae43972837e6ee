//! A machine that is let go while it runs a cluster is marked, and gets no install until a person says so.

use crate::harness::*;

const HOLDS_CLUSTER: &str = "bpa.akraino.org/holds-cluster";

fn mark(site: &Site, slot: u8) -> String {
    format!("bpa-released-{}", site.machine(slot).mac.replace(':', ""))
}

fn held_cluster(site: &Site, slot: u8) -> Value {
    site.get("BareMetalHost", &site.machine(slot).name)["metadata"]["annotations"][HOLDS_CLUSTER].take()
}

/// With these slots as BareMetalHosts, and those only in the lease file.
fn site_with(hosts: &[u8], leased: &[u8]) -> Site {
    let site = Site::stopped(hosts);
    site.write_leases(&Vec::from_iter(leased.iter().map(|slot| site.machine(*slot).lease())));
    site.start(&[]);
    site
}

/// A spec that asks for no approval of its own accord.
fn unattended(spec: Value) -> Value {
    with(spec, json!({"requireApproval": "Never"}))
}

fn install_and_replace(site: &Site) -> Cluster<'_> {
    let spec = unattended(site.spec(&[1], &[2]));
    let edge = site.install(spec.clone());
    site.kubectl(&["replace", "--force", "--timeout=60s", "-f", "-"], &site.manifest("edge", spec).to_string())
        .exits(0);
    edge
}

#[test]
fn a_forced_replace_installs_on_leased_machines_only_once_approved() {
    let site = site_with(&[], &[1, 2]);
    let edge = install_and_replace(&site);
    edge.await_message("AwaitingApproval", &[&edge.label, &mark(&site, 1), &mark(&site, 2), "bpa approve edge"]);
    site.restart();
    edge.assert_jobs_stay_at(1);

    edge.tell("approve");
    edge.await_job(2);
    site.await_reconciled();
    assert!(site.get("ConfigMap", &mark(&site, 1)).is_object(), "the mark went before the machine had joined");
    edge.complete(2);
    [1, 2].into_iter().for_each(|slot| site.await_gone("ConfigMap", &mark(&site, slot)));
}

#[test]
fn a_forced_replace_installs_on_bare_metal_hosts_only_once_approved() {
    let site = site_with(&[1, 2], &[]);
    let edge = install_and_replace(&site);
    edge.await_message("AwaitingApproval", &[HOLDS_CLUSTER, "machine-1", "machine-2", "bpa approve edge"]);
    edge.assert_jobs_stay_at(1);
    assert!(site.get("ConfigMap", &mark(&site, 1)).is_object());

    edge.tell("approve");
    edge.await_job(2);
    site.await_reconciled();
    assert_eq!(held_cluster(&site, 1), edge.label, "the mark went before the machine had joined");
    edge.complete(2);
    for slot in [1, 2] {
        until(|| held_cluster(&site, slot), Value::is_null);
        site.await_gone("ConfigMap", &mark(&site, slot));
    }
}

#[test]
fn a_waiting_cluster_goes_ahead_once_a_person_has_removed_every_mark() {
    let site = site_with(&[1], &[2]);
    let edge = site.install(site.spec(&[1], &[2]));
    let next = site.apply("next", unattended(site.spec(&[1], &[2])));
    next.await_reason("HostClaimed");
    edge.delete();
    next.await_message("AwaitingApproval", &[HOLDS_CLUSTER, &mark(&site, 2)]);

    site.patch("BareMetalHost", "machine-1", json!({"metadata": {"annotations": {HOLDS_CLUSTER: null}}}));
    until(|| next.condition("Ready"), |ready| !text(&ready["message"]).contains(HOLDS_CLUSTER));
    next.assert_jobs_stay_at(0);

    site.delete("ConfigMap", &mark(&site, 2));
    until(|| next.condition("Ready"), |ready| !text(&ready["message"]).contains(&mark(&site, 2)));
    next.assert_jobs_stay_at(0);

    site.delete("ConfigMap", &mark(&site, 1));
    next.complete(1);
}

#[test]
fn the_marks_of_a_deleted_namespace_are_kept_in_the_operators() {
    let (site, other) = (site_with(&[], &[1]), Site::stopped(&[]));
    let (edge, home) = (site.install(site.spec(&[1], &[])), site.beside("bpa-system"));
    site.delete("Namespace", &site.name);
    edge.await_gone();
    assert!(home.get("ConfigMap", &mark(&site, 1)).is_object());

    other.write_leases(&[site.machine(1).lease()]);
    other.start(&[]);
    let next = other.apply("next", unattended(site.spec(&[1], &[])));
    next.await_message("AwaitingApproval", &[&edge.label, &format!("bpa-system/{}", mark(&site, 1))]);
    next.assert_jobs_stay_at(0);

    next.tell("approve");
    next.complete(1);
    home.await_gone("ConfigMap", &mark(&site, 1));
}

#[test]
fn the_machines_of_a_cluster_that_has_moved_away_stay_marked_in_the_source() {
    let source = site_with(&[], &[1]);
    let edge = source.install(kubeadm(source.spec(&[1], &[])));
    let next = source.apply("next", unattended(source.spec(&[1], &[])));
    next.await_reason("HostClaimed");

    let target = source.twin(ControlPlane::second());
    target.write_leases(&[source.machine(1).lease()]);
    target.start(&[]);
    source.bpa(&["move", "edge", "--to-kubeconfig", target.admin_kubeconfig().to_str().unwrap()], "").exits(0);
    target.cluster("edge").await_reason("Installed");

    next.await_message("AwaitingApproval", &[&edge.label, &mark(&source, 1)]);
    next.assert_jobs_stay_at(0);
    assert_eq!(target.get("ConfigMap", &mark(&source, 1)), Value::Null);
}
