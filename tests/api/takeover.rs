//! Clusters that the Go operator installed, or is installing, are adopted and never installed again.

use crate::harness::*;

/// The address map that the Go operator wrote after a successful install.
fn leave_address_map(site: &Site, data: Value) -> Value {
    let edge = site.cluster("edge");
    let metadata = json!({"name": edge.named("configmap"), "labels": {"cluster": edge.label}});
    site.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
}

/// The Go operator's Job, which it always put in `default`.
fn leave_job(namespace: &Namespace, cluster: &Cluster) -> Value {
    let labels = json!({"cluster": cluster.label});
    let container = json!({
        "name": "kud",
        "image": "github.com/onap/multicloud-k8s:latest",
        "command": ["/bin/sh", "-c"],
        "args": [format!("./installer --cluster {}", cluster.label)],
    });
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": "Never", "containers": [container]}});
    namespace.create(json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": format!("kud-{}", cluster.label), "labels": labels},
        "spec": {"backoffLimit": 0, "template": template},
    }))
}

#[test]
fn a_cluster_whose_address_map_matches_is_adopted() {
    let site = Site::stopped(&[1, 2]);
    let addresses = json!({"MASTER_master-1": site.machine(1).address, "WORKER_worker-2": site.machine(2).address});
    leave_address_map(&site, addresses.clone());
    let edge = site.apply("edge", site.spec(&[1], &[2]));
    site.start(&[]);

    edge.await_reason("Installed");
    edge.assert_jobs_stay_at(0);
    assert_eq!(edge.address_map(), addresses);
    assert_eq!(site.claim_on(2)["name"], "edge");

    edge.delete();
    edge.await_gone();
    until(|| edge.address_map(), Value::is_null);
}

#[test]
fn an_address_map_left_by_another_cluster_blocks_until_it_is_deleted() {
    let site = Site::with_hosts(&[1]);
    let elsewhere = site.machine(9).address;
    let stale = leave_address_map(&site, json!({"MASTER_master-1": elsewhere, "WORKER_master-1": elsewhere}));
    let edge = site.apply("edge", site.spec(&[1], &[]));

    edge.await_message("AdoptionBlocked", &[name_of(&stale), "master-1", &elsewhere]);
    edge.assert_jobs_stay_at(0);
    assert_eq!(site.get("ConfigMap", name_of(&stale)), stale);

    site.delete("ConfigMap", name_of(&stale));
    edge.await_job(1);
}

#[test]
fn an_address_map_with_other_nodes_is_not_adopted_or_deleted() {
    let site = Site::with_hosts(&[1, 2]);
    let master = site.machine(1).address;
    let theirs = leave_address_map(&site, json!({"MASTER_master-1": master, "WORKER_old": site.machine(3).address}));
    let edge = site.apply("edge", site.spec(&[1], &[2]));
    edge.await_message("AdoptionBlocked", &[name_of(&theirs)]);

    edge.delete();
    edge.await_gone();
    assert_eq!(site.get("ConfigMap", name_of(&theirs)), theirs);
    assert!(edge.jobs().is_empty());
}

#[test]
fn a_job_still_running_in_default_is_followed_to_its_end() {
    let site = Site::stopped(&[1]);
    let (edge, default) = (site.apply("edge", site.spec(&[1], &[])), site.beside("default"));
    let job = leave_job(&default, &edge);
    site.start(&[]);
    edge.await_message("Installing", &[name_of(&job)]);
    edge.assert_jobs_stay_at(0);

    default.succeed(&job);
    edge.await_reason("Installed");
    edge.assert_jobs_stay_at(0);
    let address = site.machine(1).address;
    assert_eq!(edge.address_map(), json!({"MASTER_master-1": address, "WORKER_master-1": address}));
}

#[test]
fn a_failed_job_in_the_same_namespace_is_run_again_only_by_a_retry() {
    let site = Site::stopped(&[1]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    let job = leave_job(&site, &edge);
    site.start(&[]);
    edge.await_reason("Installing");

    site.finish(&job, 1, "");
    edge.await_message("InstallFailed", &[name_of(&job)]);
    edge.assert_jobs_stay_at(1);
    edge.tell("retry");
    edge.complete(2);
}
