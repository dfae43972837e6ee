//! An approval can be committed with its edit, works once, and under `Always` covers a deletion too.

use crate::harness::*;

fn leased_site() -> Site {
    let site = Site::stopped(&[]);
    site.write_leases(&[1, 2, 3].map(|slot| site.machine(slot).lease()));
    site.start(&[]);
    site
}

/// The manifest of `edge`, annotated with the id that `bpa plan` prints for it.
#[track_caller]
fn reviewed(site: &Site, spec: Value) -> Value {
    let (manifest, file, leases) = (site.manifest("edge", spec), site.file("edge.json"), site.file("dhcpd.leases"));
    std::fs::write(&file, manifest.to_string()).unwrap();
    let args = ["plan", "-o", "json", "-f", file.to_str().unwrap(), "--leases", leases.to_str().unwrap()];
    let plan = site.bpa(&args, "").exits(1).json()["clusters"][0].take();
    assert_eq!(plan["reason"], "AwaitingApproval", "{plan:#}");
    with(manifest, json!({"metadata": {"annotations": {"bpa.akraino.org/approve": plan["planId"]}}}))
}

#[track_caller]
fn commit(site: &Site, manifest: &Value) {
    site.kubectl(&["apply", "-f", "-"], &manifest.to_string()).exits(0);
}

#[test]
fn the_id_from_bpa_plan_releases_the_edit_that_it_is_committed_with_and_no_later_one() {
    let site = leased_site();
    let edge = site.install(kubeadm(site.spec(&[1], &[2, 3])));
    let removal = reviewed(&site, kubeadm(site.spec(&[1], &[2])));
    commit(&site, &removal);
    assert_eq!(operation_of(&edge.await_job(2)), "remove");
    edge.complete(2);

    edge.edit(site.spec(&[1], &[2, 3]));
    edge.complete(3);
    commit(&site, &removal);
    edge.await_message("AwaitingApproval", &["worker-3"]);
    edge.assert_jobs_stay_at(3);
}

#[test]
fn the_id_from_bpa_plan_releases_a_first_install_under_always() {
    let site = leased_site();
    commit(&site, &reviewed(&site, with(kubeadm(site.spec(&[1], &[2])), json!({"requireApproval": "Always"}))));
    assert_eq!(operation_of(&site.cluster("edge").await_job(1)), "install");
}

#[test]
fn a_committed_approval_does_not_install_over_the_cluster_that_it_made() {
    let site = leased_site();
    let spec = with(kubeadm(site.spec(&[1], &[2])), json!({"requireApproval": "Always"}));
    let edge = site.cluster("edge");

    // The second approval is of an install over the first cluster, and says nothing of the second.
    for installs in [1, 2] {
        let manifest = reviewed(&site, spec.clone());
        commit(&site, &manifest);
        edge.complete(installs);

        site.kubectl(&["replace", "--force", "--timeout=60s", "-f", "-"], &manifest.to_string()).exits(0);
        edge.assert_jobs_stay_at(installs);
        edge.await_message("AwaitingApproval", &["may still run"]);
    }
}

#[test]
fn under_always_a_deletion_resets_no_host_until_it_is_approved() {
    let site = leased_site();
    let edge = site.install(kubeadm(site.spec(&[1], &[2])));
    edge.edit(json!({"requireApproval": "Always", "deletionPolicy": "Reset"}));
    edge.delete();
    edge.await_message("AwaitingApproval", &["reset", "bpa approve edge"]);
    assert_eq!(edge.status()["phase"], "Deleting");
    edge.assert_jobs_stay_at(1);

    edge.tell("approve");
    let reset = edge.await_job(2);
    assert_eq!(operation_of(&reset), "reset");
    site.succeed(&reset);
    edge.await_gone();
    assert_eq!(site.list("ConfigMap", "bpa.akraino.org/record"), [Value::Null; 0], "a host that was reset is marked");
}
