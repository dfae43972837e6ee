//! A failed or stuck Job shows its cause, and runs again only when asked.

use crate::harness::*;

const FAILURE: &str = "host master-1, task \"Pull images\": no space left on device";

#[test]
fn a_failed_job_shows_its_cause_and_each_retry_runs_it_once() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    site.finish(&edge.await_job(1), 2, FAILURE);

    edge.await_message("InstallFailed", &[FAILURE, "bpa retry"]);
    assert_eq!(edge.status()["phase"], "Failed");
    assert_eq!(edge.condition("Stalled")["status"], "True");
    assert_mentions(text(&edge.await_event("InstallFailed")["message"]), &[FAILURE]);
    assert_eq!(edge.address_map(), Value::Null);
    site.restart();
    edge.assert_jobs_stay_at(1);

    edge.tell("retry");
    let second = edge.await_job(2);
    assert!(name_of(&second).starts_with(&format!("kud-{}-2-", edge.label)), "{}", name_of(&second));
    site.finish(&second, 137, "");
    edge.await_message("InstallFailed", &["137"]);
    edge.assert_jobs_stay_at(2);

    // `bpa retry` only sets an annotation, so kubectl can do the same.
    site.kubectl(&["annotate", "--overwrite", "bpa/edge", &format!("bpa.akraino.org/retry={}", name_of(&second))], "")
        .exits(0);
    edge.complete(3);
    assert_eq!(column(&edge.status()["runs"], "result"), ["Failed", "Failed", "Succeeded"]);
}

#[test]
fn the_cause_outlives_the_failed_job() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    let job = edge.await_job(1);
    site.finish(&job, 2, FAILURE);
    edge.await_reason("InstallFailed");

    site.delete("Job", name_of(&job));
    site.restart();
    edge.assert_jobs_stay_at(1);
    edge.await_message("InstallFailed", &[FAILURE]);
}

#[test]
fn a_corrected_spec_runs_a_failed_install_again() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    site.finish(&edge.await_job(1), UNTOUCHED, "SSH login as root was refused");
    edge.await_reason("InstallFailed");

    edge.edit(json!({"ssh": {"user": "admin"}}));
    assert_eq!(find(&installer(&edge.await_job(2))["env"], "name", "BPA_SSH_USER")["value"], "admin");
    edge.complete(2);
}

#[test]
fn an_image_that_cannot_be_pulled_shows_in_status_and_a_corrected_spec_replaces_the_job() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    site.fail_to_pull(&edge.await_job(1));
    edge.await_message("InstallStuck", &["ImagePullBackOff", "multicloud-k8s"]);
    edge.assert_jobs_stay_at(1);

    edge.edit(json!({"installer": "kubeadm"}));
    assert_eq!(installer(&edge.await_job(2))["name"], "kubeadm");
    edge.complete(2);
}

#[test]
fn a_corrected_image_setting_takes_effect_with_a_retry() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    site.fail_to_pull(&edge.await_job(1));
    edge.await_reason("InstallStuck");

    site.kill_operator();
    site.start(&["--kud-image", "images.example/kud:1"]);
    edge.tell("retry");
    assert_eq!(installer(&edge.await_job(2))["image"], "images.example/kud:1");
}

#[test]
fn a_pod_that_cannot_be_scheduled_shows_in_status_until_it_runs() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    let job = edge.await_job(1);
    let message = "0/1 nodes are available: 1 node(s) had untolerated taint";
    let unschedulable =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
    site.patch_status("Pod", name_of(&site.pod_of(&job)), json!({"conditions": [unschedulable]}));
    edge.await_message("InstallStuck", &[message]);

    site.start_pod(&job);
    edge.await_reason("Installing");
    edge.complete(1);
}

#[test]
fn a_pod_that_admission_refuses_shows_in_status() {
    let site = Site::with_hosts(&[1]);
    site.patch(
        "Namespace",
        &site.name,
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}}),
    );
    let edge = site.apply("edge", site.spec(&[1], &[]));

    edge.await_message("InstallStuck", &["PodSecurity"]);
}

#[test]
fn retry_refuses_what_has_not_failed() {
    let site = Site::with_hosts(&[1]);
    assert_mentions(site.bpa(&["retry", "nowhere"], "").refusal(), &["nowhere"]);

    let edge = site.apply("edge", site.spec(&[1], &[]));
    site.start_pod(&edge.await_job(1));
    edge.await_reason("Installing");
    assert_mentions(site.bpa(&["retry", "edge"], "").refusal(), &["edge"]);

    edge.complete(1);
    assert_mentions(site.bpa(&["retry", "edge"], "").refusal(), &["edge"]);
    let by_hand = json!({"bpa.akraino.org/retry": name_of(&edge.await_job(1))});
    site.patch("Provisioning", "edge", json!({"metadata": {"annotations": by_hand}}));
    edge.assert_jobs_stay_at(1);
}
