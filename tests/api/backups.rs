//! Backups and restores, as the command line asks for them and the API server sees them.

use crate::harness::*;

fn with_backup(site: &Site) -> Value {
    let store =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "store"}, "stringData": {"age-key": "hush"}});
    site.create(store);
    with(kubeadm(site.spec(&[1], &[])), json!({"backup": {"secretName": "store", "claimName": "volume"}}))
}

/// Ends a Job that has found these backups, each with the ClusterBackup that asked for it.
fn report(site: &Site, job: &Value, backups: &[(&str, Option<&str>)]) {
    let cluster = site.request_of(job)["bpa_cluster_id"].as_str().unwrap_or("former").to_owned();
    let entry = |(id, request): &(&str, Option<&str>)| {
        json!({
            "id": id, "location": format!("edge/{id}.tar.gz.age"), "takenAt": job["metadata"]["creationTimestamp"],
            "size": 2_500_000, "revision": 7, "kubernetesVersion": "1.34.3", "proved": true, "clusterID": cluster,
            "requestedAs": request,
        })
    };
    let catalog = json!({"backups": Vec::from_iter(backups.iter().map(entry)), "made": backups.last().unwrap().0});
    let reporter = Reporter::start(site, job);
    reporter.hand("catalog", &catalog.to_string());
    let has_it = |secret: &Value| {
        secret["data"]["result.json"].is_string() && decode(&secret["data"]["result.json"]).contains(name_of(job))
    };
    eventually(|| site.list("Secret", "").iter().any(has_it).then_some(()).ok_or("the reporter has not reported"));
    reporter.stop();
    site.succeed(job);
}

#[track_caller]
fn await_phase(site: &Site, kind: &str, name: &str, phase: &str) {
    until(|| site.get(kind, name), |object| object["status"]["phase"] == phase);
}

#[test]
fn cluster_backups_follow_the_store_and_outlive_their_provisioning() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", with_backup(&site));
    site.succeed(&edge.await_job(1));
    let job = edge.await_job(2);
    assert_eq!(volume_at(&job, installer(&job), "/run/bpa/volume")["persistentVolumeClaim"]["claimName"], "volume");
    assert_eq!(volume_at(&job, installer(&job), "/run/bpa/secrets/store")["secret"]["secretName"], "store");
    assert!(!site.config_of(&job).to_string().contains("hush"));
    report(&site, &job, &[("first", None)]);
    edge.await_condition("BackupCurrent", "True");

    site.bpa(&["backup", "edge", "--as", "mine"], "").exits(0);
    let job = edge.await_job(3);
    await_phase(&site, "ClusterBackup", "mine", "Running");
    report(&site, &job, &[("second", Some("mine"))]);
    site.await_gone("ClusterBackup", "first");
    until(|| edge.status(), |status| status["lastBackup"]["name"] == "mine");
    edge.assert_jobs_stay_at(3);

    site.kubectl(&["delete", "bpa", "edge"], "").exits(0);
    let listed = site.bpa(&["backups", "edge", "-o", "wide"], "").exits(0).stdout;
    assert_mentions(listed, &["mine", "Completed", "2.5 MB", "edge/second.tar.gz.age"]);
}

#[test]
fn a_restore_that_comes_before_its_provisioning_takes_the_place_of_the_install() {
    let site = Site::with_hosts(&[1]);
    site.create(json!({
        "apiVersion": "bpa.akraino.org/v1alpha1", "kind": "ClusterRestore", "metadata": {"name": "undo"},
        "spec": {"provisioning": "edge", "backup": "latest"},
    }));
    await_next_second();
    let edge = site.apply("edge", with_backup(&site));
    let job = edge.await_job(1);
    assert_eq!((operation_of(&job), site.hosts_of(&job).as_str()), ("find-backups", ""));
    report(&site, &job, &[("newer", None)]);
    edge.await_status_mentioning(&["no backup", "latest"]);
    assert_mentions(site.bpa(&["restore", "edge"], "").exits(1).stderr, &["no backup \"latest\""]);

    let plan = eventually(|| {
        let answer = site.bpa(&["restore", "edge", "--backup", "newer"], "");
        if answer.stdout.contains("approve") { Ok(answer.stdout) } else { Err(answer.stderr) }
    });
    assert_mentions(plan, &["ClusterRestore undo", "restore the backup newer, losing every change"]);
    edge.assert_jobs_stay_at(1);
    site.bpa(&["approve", "edge"], "").exits(0);
    let job = edge.await_job(2);
    assert_eq!((operation_of(&job), &site.request_of(&job)["bpa_cluster_id"]), ("restore", &json!("former")));
    await_phase(&site, "ClusterRestore", "undo", "Running");
    assert_mentions(site.bpa(&["restore", "edge"], "").exits(1).stderr, &["is under way"]);
    site.succeed(&job);
    await_phase(&site, "ClusterRestore", "undo", "Completed");
    assert_eq!(operation_of(&edge.await_job(3)), "backup");
}

#[test]
fn the_api_server_refuses_a_restore_with_no_source_or_two() {
    let site = Site::stopped(&[]);
    for spec in [json!({"provisioning": "edge"}), json!({"provisioning": "edge", "backup": "a", "fromSurvivor": "b"})] {
        let restore = json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": "ClusterRestore", "metadata": {"name": "undo"}, "spec": spec});
        let refusal = site.kubectl(&["create", "-f", "-"], &restore.to_string()).exits(1).stderr;
        assert_mentions(refusal, &["set either backup or fromSurvivor"]);
    }
}
