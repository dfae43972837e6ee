//! A run that changed nothing is tried again unasked: after a delay, or at once with a new login.

use k8s_openapi::jiff::Timestamp;

use crate::harness::*;

const REFUSED: &str = "host master-1: Permission denied (publickey,password)";

/// Fails a Job before it has changed a host. Returns how many seconds after that the status promises another.
#[track_caller]
fn fail_untouched(site: &Site, cluster: &Cluster, number: usize, message: &str) -> i64 {
    let job = cluster.await_job(number);
    site.finish(&job, UNTOUCHED, message);
    cluster.await_message("InstallFailed", &[&format!("Job {} failed", name_of(&job)), "when the SSH Secret changes"]);
    let status = cluster.status();
    let ready = find(&status["conditions"], "type", "Ready");
    let (_, promise) = text(&ready["message"]).split_once("tried again at ").unwrap();
    let second = |time: &str| time.parse::<Timestamp>().unwrap().as_second();
    second(promise.split(',').next().unwrap())
        - second(text(&find(&status["runs"], "job", name_of(&job))["finishedAt"]))
}

#[test]
fn a_run_that_changed_nothing_is_tried_again_after_20_seconds_and_then_after_40() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", kubeadm(site.spec(&[1], &[])));
    assert_eq!(fail_untouched(&site, &edge, 1, "host master-1: unreachable over SSH"), 20);
    assert_eq!(fail_untouched(&site, &edge, 2, "host master-1: unreachable over SSH"), 40);
}

#[test]
fn a_refused_login_waits_an_hour_unless_the_key_or_the_password_changes() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", kubeadm(site.spec(&[1], &[])));
    assert_eq!(fail_untouched(&site, &edge, 1, REFUSED), 3600);

    site.patch("Secret", SSH_SECRET, json!({"metadata": {"labels": {"team": "a"}, "annotations": {"synced": "now"}}}));
    edge.assert_jobs_stay_at(1);
    site.restart();
    edge.assert_jobs_stay_at(1);

    generate_key(&site.file("new_key"));
    site.patch("Secret", SSH_SECRET, json!({"stringData": {"id_rsa": read(site.file("new_key"))}}));
    assert!(fail_untouched(&site, &edge, 2, REFUSED) >= 3600);
    edge.assert_jobs_stay_at(2);

    site.patch("Secret", SSH_SECRET, json!({"stringData": {"password": "another"}}));
    edge.complete(3);
}
