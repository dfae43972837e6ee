//! A record that is unreadable, deleted or left behind frees no machine, and the spec never stands in for it.

use crate::harness::*;

/// Machines that only the lease file knows have no claim of their own, so the record is all that holds them.
fn leased_site() -> Site {
    let site = Site::stopped(&[]);
    site.write_leases(&[1, 2, 3, 4].map(|slot| site.machine(slot).lease()));
    site.start(&[]);
    site
}

/// Installs `edge`, and returns it with a cluster that waits for its worker.
fn holder_and_rival(site: &Site) -> (Cluster<'_>, Cluster<'_>) {
    let edge = site.install(kubeadm(site.spec(&[1], &[2])));
    let rival = site.apply("rival", kubeadm(site.spec(&[2], &[])));
    rival.await_message("HostClaimed", &["edge"]);
    (edge, rival)
}

#[track_caller]
fn assert_waits_across_a_restart(site: &Site, rival: &Cluster) {
    rival.assert_jobs_stay_at(0);
    site.restart();
    rival.assert_jobs_stay_at(0);
    rival.await_message("HostClaimed", &[&format!("{}/edge", site.name)]);
}

/// Deletes an object without the operator's consent.
fn force_away(site: &Site, kind: &str, name: &str) {
    site.kill_operator();
    site.patch(kind, name, json!({"metadata": {"finalizers": null}}));
    site.delete(kind, name);
    site.await_gone(kind, name);
}

#[test]
fn an_unreadable_record_still_holds_its_machines() {
    let site = leased_site();
    let (edge, rival) = holder_and_rival(&site);
    let sound = site.get("ConfigMap", "edge-record")["data"]["record.json"].take();
    let store = |record: &str| site.patch("ConfigMap", "edge-record", json!({"data": {"record.json": record}}));
    let newer = with(serde_json::from_str(text(&sound)).unwrap(), json!({"format": 99})).to_string();

    for unreadable in ["{ cut off", &newer] {
        store(unreadable);
        edge.await_message("RecordUnavailable", &["edge-record", "cannot be read"]);
        assert_waits_across_a_restart(&site, &rival);
        store(text(&sound));
        edge.await_reason("Installed");
    }
    edge.assert_jobs_stay_at(1);
}

#[test]
fn a_new_provisioning_whose_records_name_is_in_use_gets_no_job_and_no_finalizer() {
    let site = leased_site();
    site.install(kubeadm(site.spec(&[1], &[2])));
    force_away(&site, "Provisioning", "edge");
    site.patch("ConfigMap", "edge-record", json!({"data": {"record.json": "{ cut off"}}));
    // No watch shows this one, since it lacks the records' label.
    site.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other-record"}}));
    site.start(&[]);

    for (name, slot, reason, jobs) in [("edge", 3, "RecordUnavailable", 1), ("other", 4, "NameConflict", 0)] {
        let cluster = site.apply(name, kubeadm(site.spec(&[slot], &[])));
        cluster.await_reason(reason);
        cluster.assert_jobs_stay_at(jobs);
        assert_eq!(cluster.object()["metadata"]["finalizers"], Value::Null);
    }

    // As a crash would leave it.
    site.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "left-record"}}));
    let finalizer = json!({"metadata": {"finalizers": ["bpa.akraino.org/cleanup"]}});
    let left = site.apply_object(with(site.manifest("left", kubeadm(site.spec(&[5], &[]))), finalizer));
    left.await_reason("NameConflict");
    assert_eq!(left.object()["metadata"]["finalizers"], Value::Null);
}

#[test]
fn a_deleted_record_still_holds_its_machines() {
    let site = leased_site();
    let (edge, rival) = holder_and_rival(&site);

    site.delete("ConfigMap", "edge-record");
    edge.await_message("RecordUnavailable", &["edge-record", "missing"]);
    assert_waits_across_a_restart(&site, &rival);
    edge.assert_jobs_stay_at(1);
}

#[test]
fn nothing_is_adopted_from_the_spec_once_the_record_and_the_installed_annotation_are_gone() {
    let site = leased_site();
    let (edge, rival) = holder_and_rival(&site);
    force_away(&site, "ConfigMap", "edge-record");
    site.patch("Provisioning", "edge", json!({"metadata": {"annotations": {"bpa.akraino.org/installed": null}}}));
    site.start(&[]);

    edge.await_message("AdoptionBlocked", &["edge-record", "Restore the record"]);
    assert_waits_across_a_restart(&site, &rival);
    edge.assert_jobs_stay_at(1);
    assert_eq!(edge.condition("Ready")["reason"], "AdoptionBlocked");
    assert_eq!(site.get("ConfigMap", "edge-record"), Value::Null);
}

#[test]
fn a_cluster_that_waits_for_an_orphaned_record_is_told_which_config_map_to_delete() {
    let site = leased_site();
    let (_, rival) = holder_and_rival(&site);
    force_away(&site, "Provisioning", "edge");
    site.start(&[]);

    let here = &site.name;
    rival.await_message("HostClaimed", &[&format!("{here}/edge is gone"), &format!("ConfigMap {here}/edge-record")]);
    rival.assert_jobs_stay_at(0);

    site.delete("ConfigMap", "edge-record");
    rival.await_job(1);
}

#[test]
fn a_new_provisioning_changes_the_cluster_of_an_orphaned_record_only_once_approved() {
    let site = leased_site();
    site.install(kubeadm(site.spec(&[1], &[2])));
    force_away(&site, "Provisioning", "edge");
    site.start(&[]);

    let heir = site.apply("edge", with(kubeadm(site.spec(&[3], &[4])), json!({"requireApproval": "Never"})));
    heir.await_message("AwaitingApproval", &["an earlier Provisioning", "master-1", "bpa approve edge"]);
    heir.assert_jobs_stay_at(1);

    heir.tell("approve");
    assert_eq!(operation_of(&heir.await_job(2)), "add");
}
