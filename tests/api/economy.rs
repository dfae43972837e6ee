//! What a cluster costs the API server, in requests.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::harness::*;

#[test]
fn an_install_takes_few_writes_and_rest_takes_none() {
    let site = Site::stopped(&[1, 2, 3, 4, 5, 6]);
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let proxy = Proxy::start(&site.plane.file("operator.conf"), move |call, _| {
        seen.lock().extend((!call.is_watch() && !call.is_for_lease()).then(|| call.clone()));
        Fate::Pass
    });
    site.adopt(site.replica(&proxy.kubeconfig, &[]));
    let view = || site.beside("bpa-system").get("ConfigMap", &format!("{}-view", site.name));
    until(view, |view| view.to_string().contains("Ready"));
    calls.lock().clear();

    let edge = site.install(site.spec(&[1, 2, 3], &[4, 5]));
    edge.await_event("Installed");
    site.await_idle();
    let writes = Vec::from_iter(calls.lock().drain(..).filter(Call::is_write).map(|call| call.path));
    assert!(writes.len() <= 16 + 5, "{writes:#?}");

    let reconciles = site.operator().metric("bpa_reconciles_total");
    site.patch_status("BareMetalHost", "machine-1", json!({"lastUpdated": "2030-01-01T00:00:00Z"}));
    site.patch("BareMetalHost", "machine-2", json!({"metadata": {"annotations": {"note": "dusty"}}}));
    site.patch_status("BareMetalHost", "machine-6", json!({"provisioning": {"state": "deprovisioning"}}));
    site.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "unrelated"}}));
    site.await_idle();
    assert_eq!((calls.lock().clone(), site.operator().metric("bpa_reconciles_total")), (vec![], reconciles));
}
