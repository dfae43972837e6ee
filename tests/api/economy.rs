//! What a cluster costs the API server, in requests.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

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

#[test]
fn events_are_listed_again_only_for_a_job_whose_pod_may_be_refused() {
    let site = Site::stopped(&[1]);
    let (calls, expire) = (Arc::new(Mutex::new(Vec::<Call>::new())), Arc::new(AtomicBool::new(false)));
    let (seen, is_due, is_first) = (calls.clone(), expire.clone(), AtomicBool::new(true));
    let proxy = Proxy::start(&site.plane.file("operator.conf"), move |call, watches| {
        seen.lock().extend((call.method == "GET").then(|| call.clone()));
        if is_due.swap(false, SeqCst) {
            watches.suffer(Mishap::Expire);
        }
        // The first list expires too, which must not keep the operator from becoming ready.
        if call.path.ends_with("/events") && is_first.swap(false, SeqCst) { Fate::Refuse(410) } else { Fate::Pass }
    });
    site.adopt(site.replica(&proxy.kubeconfig, &[]));
    let watches_of =
        |plural| json!(calls.lock().iter().filter(|call| call.is_watch() && call.path.ends_with(plural)).count());
    until(|| watches_of("/events"), |count| *count == 1);
    // After two rounds, a list of Events would long have come.
    for round in 1..=2 {
        until(|| watches_of("/secrets"), |count| *count == round);
        expire.store(true, SeqCst);
    }
    until(|| watches_of("/secrets"), |count| *count == 3);
    assert_eq!(calls.lock().iter().filter(|call| call.path.ends_with("/events")).count(), 3, "two lists and a watch");

    let none = json!({"pods": "0"});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}});
    site.create(with(quota, json!({"spec": {"hard": none}, "status": {"hard": none, "used": none}})));
    site.apply("edge", kubeadm(site.spec(&[1], &[]))).await_message("InstallStuck", &["its pod is refused", "quota"]);
}
