//! Whatever is lost or interrupted, a cluster is installed once.

use crate::harness::*;

#[test]
fn a_restart_in_the_middle_of_a_job_resumes_it() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    site.start_pod(&edge.await_job(1));

    site.restart();
    edge.assert_jobs_stay_at(1);
    edge.await_reason("Installing");
    edge.complete(1);
    edge.assert_jobs_stay_at(1);
}

#[test]
fn a_job_that_ends_while_the_operator_is_down_is_recorded_and_may_then_be_deleted() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    let job = edge.await_job(1);
    site.kill_operator();
    site.succeed(&job);
    until(|| site.get("Job", name_of(&job)), is_finished);

    site.start(&[]);
    edge.await_reason("Installed");
    site.delete("Job", name_of(&job));
    site.await_gone("Job", name_of(&job));
    edge.assert_jobs_stay_at(1);

    site.restart();
    edge.assert_jobs_stay_at(1);
    assert_eq!(edge.condition("Ready")["status"], "True");
}

#[test]
fn a_job_that_is_deleted_while_it_runs_is_not_started_again_unasked() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    let job = edge.await_job(1);
    edge.await_reason("Installing");

    site.delete("Job", name_of(&job));
    edge.await_message("InstallFailed", &[name_of(&job), "bpa retry"]);
    edge.assert_jobs_stay_at(1);
}

#[test]
fn a_crash_after_any_write_still_ends_in_one_job() {
    let site = Site::stopped(&[1, 2]);
    let edge = site.apply("edge", site.spec(&[1], &[2]));
    let writes = || {
        let requests = site.operator_requests();
        requests
            .iter()
            .filter(|request| ["create ", "patch ", "update "].iter().any(|v| request.starts_with(v)))
            .count()
    };

    // Each life is cut short once it has written something, until one gets as far as the Job.
    while edge.jobs().is_empty() {
        let before = writes();
        site.start(&[]);
        eventually(|| (writes() > before || !edge.jobs().is_empty()).then_some(()).ok_or("no write"));
        site.kill_operator();
    }
    site.start(&[]);
    edge.complete(1);
    edge.assert_jobs_stay_at(1);
}

/// An object as a backup tool restores it: with no UID and no status.
fn restored(mut object: Value) -> Value {
    object.as_object_mut().unwrap().remove("status");
    for field in ["uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"] {
        object["metadata"].as_object_mut().unwrap().remove(field);
    }
    object
}

/// Deletes a Provisioning as a disaster would, with no operator to clean up, and returns its backup.
fn lose(site: &Site, cluster: &Cluster) -> Value {
    site.kill_operator();
    let backup = restored(cluster.object());
    site.patch("Provisioning", &cluster.name, json!({"metadata": {"finalizers": null}}));
    let job = cluster.await_job(1);
    cluster.delete();
    site.delete("Job", name_of(&job));
    site.await_gone("Job", name_of(&job));
    backup
}

#[test]
fn a_resource_restored_with_a_new_uid_and_no_status_recognises_its_cluster() {
    let site = Site::with_hosts(&[1, 2]);
    let edge = site.install(site.spec(&[1], &[2]));
    let (addresses, claim) = (edge.address_map(), site.claim_on(1));

    site.create(lose(&site, &edge));
    site.start(&[]);
    edge.await_reason("Installed");
    edge.assert_jobs_stay_at(1);
    assert_eq!((edge.address_map(), site.claim_on(1)), (addresses, claim));
    assert!(site.get("Secret", &edge.named("kubeconfig")).is_object());
}

#[test]
fn a_resource_restored_ahead_of_its_record_waits_for_it() {
    let site = Site::with_hosts(&[1]);
    let edge = site.install(site.spec(&[1], &[]));
    site.await_reconciled();
    let backup = lose(&site, &edge);
    let mut config_maps = site.list("ConfigMap", &format!("cluster={}", edge.label));
    // Once the record is back, the operator makes the others itself.
    config_maps.sort_by_key(|config_map| name_of(config_map) == "edge-record");
    config_maps.iter().for_each(|config_map| site.delete("ConfigMap", name_of(config_map)));

    site.create(backup);
    site.start(&[]);
    edge.await_message("RecordUnavailable", &["edge-record"]);
    edge.assert_jobs_stay_at(1);

    for config_map in config_maps {
        site.create(with(restored(config_map), json!({"apiVersion": "v1", "kind": "ConfigMap"})));
    }
    edge.await_reason("Installed");
    edge.assert_jobs_stay_at(1);
}

#[test]
fn a_damaged_record_is_reported_and_causes_no_install() {
    let site = Site::with_hosts(&[1]);
    let edge = site.install(site.spec(&[1], &[]));
    let mut data = site.get("ConfigMap", "edge-record")["data"].take();
    data.as_object_mut().unwrap().values_mut().for_each(|value| *value = json!("{ cut off"));

    site.patch("ConfigMap", "edge-record", json!({"data": data}));
    edge.await_message("RecordUnavailable", &["edge-record"]);
    edge.assert_jobs_stay_at(1);
    assert_eq!(site.get("ConfigMap", "edge-record")["data"], data);
}

#[test]
fn a_deleted_address_map_is_written_again() {
    let site = Site::with_hosts(&[1]);
    let edge = site.install(site.spec(&[1], &[]));
    let addresses = until(|| edge.address_map(), Value::is_object);

    site.delete("ConfigMap", &edge.named("configmap"));
    until(|| edge.address_map(), |now| *now == addresses);
    edge.assert_jobs_stay_at(1);
}
