//! Deleting a Provisioning stops its Job, frees its hosts and removes its objects.

use crate::harness::*;

const HOLDS_CLUSTER: &str = "bpa.akraino.org/holds-cluster";

fn held_cluster(site: &Site, slot: u8) -> Value {
    site.get("BareMetalHost", &site.machine(slot).name)["metadata"]["annotations"][HOLDS_CLUSTER].take()
}

#[track_caller]
fn await_nothing_left(cluster: &Cluster) {
    cluster.await_gone();
    until(|| json!(cluster.objects()), |objects| items(objects).is_empty());
}

#[test]
fn deleting_an_installed_cluster_frees_its_hosts_and_removes_its_objects() {
    let site = Site::with_hosts(&[1, 2]);
    let host_spec = || site.get("BareMetalHost", &site.machine(2).name)["spec"].take();
    let unclaimed = host_spec();
    let edge = site.install(site.spec(&[1], &[2]));
    let objects = edge.objects();
    assert!(objects.iter().any(|object| name_of(object) == "edge-record"), "{objects:#?}");
    for object in objects.iter().filter(|object| object["kind"] != "Pod") {
        assert_eq!(object["metadata"]["labels"]["app.kubernetes.io/managed-by"], "bpa-operator", "{object:#}");
    }

    site.kubectl(&["delete", "bpa", "edge", "--timeout=60s"], "").exits(0);
    await_nothing_left(&edge);
    assert_eq!((site.claim_on(1), host_spec()), (Value::Null, unclaimed));
    assert_eq!(held_cluster(&site, 1), edge.label);
    assert!(site.get("Secret", SSH_SECRET).is_object());
    assert_eq!(edge.jobs().len(), 1);
}

#[test]
fn hosts_stay_claimed_until_the_running_installer_has_stopped() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    let pod = site.start_pod(&edge.await_job(1));

    edge.delete();
    until(|| site.get("Pod", name_of(&pod)), |pod| pod["metadata"]["deletionTimestamp"].is_string());
    until(|| edge.status(), |status| status["phase"] == "Deleting");
    site.await_reconciled();
    assert_eq!(site.claim_on(1)["name"], "edge");

    site.delete_now("Pod", name_of(&pod));
    await_nothing_left(&edge);
    assert_eq!(site.claim_on(1), Value::Null);
}

#[test]
fn a_delete_while_the_operator_is_down_is_finished_when_it_returns() {
    let site = Site::with_hosts(&[1]);
    let edge = site.install(site.spec(&[1], &[]));
    site.kill_operator();
    edge.delete();

    site.start(&[]);
    await_nothing_left(&edge);
    assert_eq!(site.claim_on(1), Value::Null);
}

#[test]
fn a_cluster_that_never_ran_or_no_longer_validates_can_be_deleted() {
    let site = Site::with_hosts(&[1, 2]);
    let broken = site.install(site.spec(&[1], &[]));
    broken.edit(json!({"workers": [site.machine(1).entry("twin")]}));
    broken.await_reason("InvalidSpec");
    let waiting = site.apply("waiting", site.spec(&[2], &[3]));
    waiting.await_reason("WaitingForHosts");

    for cluster in [broken, waiting] {
        cluster.delete();
        await_nothing_left(&cluster);
    }
    assert_eq!((site.claim_on(1), site.claim_on(2), held_cluster(&site, 2)), (Value::Null, Value::Null, Value::Null));
}

#[test]
fn deleting_the_namespace_frees_hosts_that_live_in_another() {
    let (site, metal3) = (Site::stopped(&[]), Site::stopped(&[1]));
    site.start_watching(&site.name, &["--host-namespace", &metal3.name, "--kud-namespace", &site.name]);
    let edge = site.install(metal3.spec(&[1], &[]));

    // The namespace controller deletes kinds in no fixed order. This is the worst one.
    site.kill_operator();
    site.delete("Namespace", &site.name);
    site.await_gone("ConfigMap", "edge-record");
    until(|| edge.object(), |object| object["metadata"]["deletionTimestamp"].is_string());
    site.start_watching(&site.name, &["--host-namespace", &metal3.name]);

    edge.await_gone();
    assert_eq!((metal3.claim_on(1), held_cluster(&metal3, 1)), (Value::Null, json!(edge.label)));
}

#[test]
fn orphan_leaves_the_claims() {
    let site = Site::with_hosts(&[1]);
    let edge = site.install(with(site.spec(&[1], &[]), json!({"deletionPolicy": "Orphan"})));
    let host = site.get("BareMetalHost", &site.machine(1).name);

    edge.delete();
    await_nothing_left(&edge);
    assert_eq!(site.get("BareMetalHost", &site.machine(1).name), host);
}

fn delete_with_reset(site: &Site) -> (Cluster<'_>, Value) {
    let edge = site.install(with(kubeadm(site.spec(&[1], &[2])), json!({"deletionPolicy": "Reset"})));
    edge.delete();
    let reset = edge.await_job(2);
    assert_eq!(operation_of(&reset), "reset");
    (edge, reset)
}

#[test]
fn reset_wipes_the_hosts_before_it_frees_them() {
    let site = Site::with_hosts(&[1, 2]);
    let (edge, reset) = delete_with_reset(&site);
    assert_mentions(site.hosts_of(&reset), &[&site.machine(1).mac, &site.machine(2).mac]);
    site.await_reconciled();
    assert_eq!(site.claim_on(2)["name"], "edge");

    site.succeed(&reset);
    await_nothing_left(&edge);
    assert_eq!((site.claim_on(2), held_cluster(&site, 2)), (Value::Null, Value::Null));
}

#[test]
fn a_reset_that_is_stuck_on_a_dead_host_says_how_to_get_out() {
    let site = Site::with_hosts(&[1, 2]);
    let (edge, reset) = delete_with_reset(&site);
    site.finish(&reset, UNTOUCHED, "host worker-2, task \"Check hosts\": unreachable over SSH");
    edge.await_status_mentioning(&["unreachable over SSH", "deletionPolicy"]);
    edge.assert_jobs_stay_at(2);

    edge.edit(json!({"deletionPolicy": "Release"}));
    await_nothing_left(&edge);
    assert_eq!((site.claim_on(2), held_cluster(&site, 2)), (Value::Null, json!(edge.label)));
}
