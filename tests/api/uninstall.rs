//! Removing the operator's CRD stops no installer half-way.

use crate::harness::*;

/// The garbage collector learns of a new kind only now and then. It alone can finish a deletion in the foreground.
fn await_collector_watching_provisionings(site: &Site) {
    site.apply("probe", site.spec(&[9], &[]));
    site.kubectl(&["delete", "bpa", "probe", "--cascade=foreground", "--timeout=120s"], "").exits(0);
}

#[test]
fn deleting_the_crd_leaves_a_running_job_all_that_it_needs() {
    let site = Site::on(ControlPlane::start(&[]));
    await_collector_watching_provisionings(&site);
    site.create(site.machine(1).host());
    site.start(&[]);
    let edge = site.apply("edge", kubeadm(site.spec(&[1], &[])));
    let job = edge.await_job(1);
    let pod = site.start_pod(&job);
    site.await_reconciled();
    let uid = edge.object()["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": "Provisioning", "name": "edge", "uid": uid});
    let metadata = json!({"name": "decoy", "ownerReferences": [owner]});
    site.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));

    site.kubectl(&["delete", "crd", "provisionings.bpa.akraino.org", "--timeout=60s"], "").exits(0);
    site.await_gone("ConfigMap", "decoy");

    let account = text(&pod_spec(&job)["serviceAccountName"]);
    for (kind, name) in [
        ("Job", name_of(&job)),
        ("Pod", name_of(&pod)),
        ("ConfigMap", "edge-record"),
        ("ConfigMap", &edge.named("inventory")),
        ("Secret", &edge.named("kubeconfig")),
        ("ServiceAccount", account),
        ("Role", account),
        ("RoleBinding", account),
    ] {
        let metadata = site.get(kind, name)["metadata"].take();
        assert!(metadata.is_object() && metadata["deletionTimestamp"].is_null(), "{kind} {name} is collected");
        // The collector may not have reached it yet.
        let owners = column(&metadata["ownerReferences"], "kind");
        assert!(owners != ["Provisioning"], "{kind} {name} is about to be collected");
    }
}
