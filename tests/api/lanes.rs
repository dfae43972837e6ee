//! Maintenance goes on while a change is held up, and leaves that change as it was.

use crate::harness::*;

/// Applies a Software, and lets the cluster's Job of this number install it.
#[track_caller]
fn install_software(site: &Site, cluster: &Cluster, number: usize) {
    let metadata = json!({"name": "tools", "labels": {"cluster": cluster.label}});
    let spec = json!({"masterSoftware": ["jq"]});
    site.create(
        json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": "Software", "metadata": metadata, "spec": spec}),
    );
    let job = cluster.await_job(number);
    assert_eq!(operation_of(&job), "software");
    site.succeed(&job);
    site.await_reason_of("Software", "tools", "Installed");
}

#[test]
fn software_is_installed_beside_a_failed_change_which_bpa_retry_then_runs_again() {
    let site = Site::with_hosts(&[1, 2, 3]);
    let edge = site.install(kubeadm(site.spec(&[1], &[2])));
    edge.edit(site.spec(&[1], &[2, 3]));
    let add = edge.await_job(2);
    site.finish(&add, 2, "disk full");
    edge.await_message("InstallFailed", &["disk full"]);

    install_software(&site, &edge, 3);
    edge.assert_jobs_stay_at(3);
    edge.await_message("InstallFailed", &[name_of(&add), "disk full"]);

    edge.tell("retry");
    let again = edge.await_job(4);
    assert_eq!(operation_of(&again), "add");
    assert_mentions(site.hosts_of(&again), &["worker-3"]);
    edge.complete(4);
}

#[test]
fn software_is_installed_while_a_change_awaits_approval_and_its_plan_keeps_its_id() {
    let site = Site::with_hosts(&[1, 2, 3]);
    let edge = site.install(kubeadm(site.spec(&[1], &[2, 3])));
    edge.edit(site.spec(&[1], &[2]));
    edge.await_reason("AwaitingApproval");
    let plan = edge.status()["plan"].take();

    install_software(&site, &edge, 2);
    edge.assert_jobs_stay_at(2);
    assert_eq!(edge.status()["plan"], plan);

    site.bpa(&["approve", "edge", "--plan", text(&plan["id"])], "").exits(0);
    assert_eq!(operation_of(&edge.await_job(3)), "remove");
}

#[test]
fn jobs_of_both_lanes_have_an_operation_and_a_deadline_even_from_the_first_releases_template() {
    let site = Site::stopped(&[1, 2]);
    let templates = repo("tests/api/released_templates");
    for (slot, flags) in [(1, &[][..]), (2, &["--templates", templates.to_str().unwrap()])] {
        site.start(flags);
        let cluster = site.apply(&format!("c{slot}"), site.spec(&[slot], &[]));
        cluster.complete(1);
        install_software(&site, &cluster, 2);

        let jobs = cluster.jobs();
        assert_eq!(Vec::from_iter(jobs.iter().map(operation_of)), ["install", "software"]);
        for job in jobs {
            assert!(job["spec"]["activeDeadlineSeconds"].as_i64() >= Some(3600), "{job:#}");
        }
        site.delete("Software", "tools");
        site.kill_operator();
    }
}
