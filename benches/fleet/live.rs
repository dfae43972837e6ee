//! The fleet once its clusters run: each has a class, a watch on its Nodes, and backups.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Bench, CLUSTERS, Table,
    api::{CLASS, JOB, MAP, PROVISIONING, SECRET},
    fleet::{self, FLEET, NODES},
    for_each, latency,
    processes::{Entry, Operator},
    sites::{Plug, Sites},
};

const WAVE: usize = 10;
/// Long enough for every watch to be renewed several times, and for every retry to come once.
const SAMPLE: Duration = Duration::from_mins(1);

pub fn name(number: usize) -> String {
    format!("burst-{number}")
}

pub async fn publish_kubeconfig(bench: &Bench, namespace: &str, cluster: &str, kubeconfig: String) {
    let patch = json!({"stringData": {"value": kubeconfig}});
    bench.admin.patch(SECRET, namespace, &format!("{cluster}-kubeconfig"), patch.to_string()).await;
}

/// As the reporter and the Job controller would.
async fn complete_backup(Bench { admin, .. }: &Bench, cluster: &str) {
    let record = |map: &Value| serde_json::from_str::<Value>(map["data"]["record.json"].as_str().unwrap()).unwrap();
    let is_launched = |map: &Value| record(map)["maintenance"]["launched"] == true;
    let record = record(&admin.until(MAP, FLEET, &format!("{cluster}-record"), is_launched).await);
    let job = record["maintenance"]["run"]["job"]["name"].as_str().unwrap();
    let backup = json!({
        "id": "first", "location": "first.tar.gz.age", "takenAt": format!("{:.0}", Timestamp::now()), "size": 1, "revision": 1,
        "kubernetesVersion": "1.33.4", "proved": true, "clusterID": record["layout"]["settings"]["id"],
    });
    let result = json!({"job": job, "catalog": {"backups": [backup], "made": "first"}});
    let patch = json!({"stringData": {"result.json": result.to_string()}});
    admin.patch(SECRET, FLEET, &format!("{cluster}-kubeconfig"), patch.to_string()).await;
    admin.patch(JOB, FLEET, &format!("{job}/status"), fleet::completion()).await;
}

pub async fn bring_to_life(bench: &Bench, operator: &Operator, sites: &Sites) {
    let admin = &bench.admin;
    admin
        .create(SECRET, FLEET, json!({"metadata": {"name": "store"}, "stringData": {"age-key": "unused"}}).to_string())
        .await;
    let defaults = json!({"backup": {"secretName": "store", "claimName": "backups"}});
    let spec = json!({"defaults": defaults, "rollout": {"maxConcurrent": WAVE}});
    let class = json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": "ProvisioningClass", "metadata": {"name": "sites"}, "spec": spec});
    admin.create(CLASS, FLEET, class.to_string()).await;
    for_each(0..CLUSTERS, async |n| {
        publish_kubeconfig(bench, FLEET, &name(n), sites.kubeconfig(n * NODES)).await;
        admin.patch(PROVISIONING, FLEET, &name(n), json!({"spec": {"class": "sites"}}).to_string()).await;
        complete_backup(bench, &name(n)).await;
    })
    .await;
    let is_live = |it: &Value| it["status"]["health"] == "Healthy" && it["status"]["lastBackup"].is_object();
    for_each(0..CLUSTERS, async |n| drop(admin.until(PROVISIONING, FLEET, &name(n), is_live).await)).await;
    operator.await_rest().await;
}

/// Of one core, in per cent, and the requests to the management cluster meanwhile.
async fn sample(bench: &Bench, operator: &Operator) -> (f64, Vec<Entry>) {
    let (began, cpu, requests) = (Instant::now(), operator.cpu(), bench.plane.audit().len());
    sleep(SAMPLE).await;
    (100.0 * (operator.cpu() - cpu).div_duration_f64(began.elapsed()), bench.plane.audit().split_off(requests))
}

/// The sites are on before and after. Each rest follows a reconcile of every cluster, so no resync falls into it.
pub async fn outage(bench: &Bench, operator: &Operator, sites: &Sites, plug: &mut Option<Plug>, table: &mut Table) {
    let unreachable = || operator.metric("bpa_cluster_unreachable") as usize;
    let quiet = latency::of_neighbour(bench, |rounds| rounds < 30).await;
    plug.take();
    let failing = latency::of_neighbour(bench, |_| unreachable() < CLUSTERS).await;
    table.ratio("to Job, while all go down", &failing, &quiet, 3.0);
    // Until the retries have backed off.
    sleep(Duration::from_secs(75)).await;
    let (cpu, requests) = sample(bench, operator).await;
    table.row("% of a core, none reachable", String::new(), cpu, 5.0);
    table.no_requests("requests, none reachable", &requests);

    *plug = Some(sites.power_on());
    let returning = latency::of_neighbour(bench, |_| unreachable() > 0).await;
    table.ratio("to Job, while all come back", &returning, &quiet, 3.0);
    operator.await_rest().await;
    let (cpu, requests) = sample(bench, operator).await;
    table.row("% of a core, all reachable", String::new(), cpu, 2.0);
    table.no_requests("requests, all reachable", &requests);
}

/// Counts the clusters of which any object is written, once the first wave has begun.
pub async fn class_edit(bench: &Bench, operator: &Operator, table: &mut Table) {
    let before = bench.plane.audit().len();
    let edit = json!({"spec": {"defaults": {"kubernetesVersion": "1.34.4"}}});
    bench.admin.patch(CLASS, FLEET, "sites", edit.to_string()).await;
    bench.admin.until(CLASS, FLEET, "sites", |it| it["status"]["wave"].is_array()).await;
    operator.await_rest().await;
    let entries = bench.plane.audit().split_off(before);
    let writes = entries.iter().filter(|entry| !["get", "list"].contains(&entry.verb.as_str()));
    let numbers = writes.filter_map(|entry| entry.uri.split_once("burst-")?.1.split(['-', '/', '?']).next());
    let written = BTreeSet::from_iter(numbers).len();
    assert!(written > 0, "the wave has not begun");
    table.row("clusters written for a class edit", format!("the wave has {WAVE}"), written as f64, WAVE as f64);
}
