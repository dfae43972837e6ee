//! Replays recorded runs of the Go operator, which are not part of this repository.
//!
//! BPA_TEST_COMPAT names a folder with a folder for each run. `input.yaml` and `dhcpd.leases` went in;
//! `original-hosts.ini`, `original-job.json` and `original-configmap.json` came out. We must give the same result,
//! apart from its faults, each of which is corrected here.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use crate::harness::*;

/// The runs whose input we refuse, with the field that the refusal names.
const REFUSED: [(&str, &str); 4] = [
    ("no-masters", "masters"),
    ("plugin-shell-metachar", "KUDPlugins"),
    ("two-workers-same-mac", "spec.workers[1]"),
    ("worker-is-master-other-mac", "spec.workers[0]"),
];
/// The runs that it gave up on, each with the run that differs only in what it could not handle.
const GAVE_UP: [(&str, &str); 2] = [("uppercase-mac", "no-workers"), ("no-cluster-label", "no-workers")];
/// The run in which it dropped a worker, with that worker's name and address.
const DROPPED: (&str, &str, &str) = ("prefix-worker-10-before-1", "worker-1", "192.0.2.13");

#[test]
#[ignore = "needs BPA_TEST_COMPAT; `make test` runs it when that is set"]
fn recorded_runs_of_the_go_operator_give_the_same_result() {
    let folder = env::var_os("BPA_TEST_COMPAT").expect("BPA_TEST_COMPAT is not set");
    let mut runs: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    runs.retain(|run| run.is_dir());
    assert!(!runs.is_empty(), "BPA_TEST_COMPAT holds no runs");

    // One at a time, since the runs share MACs and cluster names.
    for run in runs {
        println!("=== {}", run.display());
        let site = Site::stopped(&[]);
        replay(&site, &run);
        site.kubectl(&["delete", "provisionings", "--all", "--timeout=60s"], "").exits(0);
        // Otherwise the next run would wait for approval to install over this one's cluster.
        site.kubectl(&["delete", "configmaps", "-l", "bpa.akraino.org/record=released"], "").exits(0);
    }
}

fn replay(site: &Site, run: &Path) {
    let name = run.file_name().unwrap().to_str().unwrap();
    site.write_leases(&[read(run.join("dhcpd.leases"))]);
    let (resources, machines): (Vec<Value>, Vec<Value>) =
        parse_yaml(&read(run.join("input.yaml"))).into_iter().partition(|object| object["kind"] == "Provisioning");
    for machine in machines {
        // Today's CRD requires fields of a host's status that the recordings lack.
        let required =
            if machine["kind"] == "Pod" { json!({}) } else { json!({"status": site.machine(0).host()["status"]}) };
        site.create(with(with(required, machine), json!({"metadata": {"namespace": site.name}})));
    }
    site.start(&[]);
    let apply = |resource: &Value| site.kubectl(&["apply", "-f", "-"], &resource.to_string());
    let (applied, cluster) = (apply(&resources[0]), site.cluster_of(&resources[0]));

    if let Some((_, field)) = REFUSED.iter().find(|(refused, _)| *refused == name) {
        let message = if applied.code == Some(0) { cluster.await_reason("InvalidSpec") } else { applied.refusal() };
        assert_mentions(message, &[field]);
        return cluster.assert_jobs_stay_at(0);
    }
    applied.exits(0);
    let recording =
        GAVE_UP.iter().find(|(gave_up, _)| *gave_up == name).map_or(run.into(), |(_, twin)| run.with_file_name(twin));
    let (inventory, addresses) = corrected(&recording, &resources[0]["spec"]);
    assert_eq!(cluster.inventory().0, inventory.0);
    let job = cluster.await_job(1);
    assert_same_job(&job, &recorded(&recording, "job"));
    site.succeed(&job);
    // No recording has a cluster for the plugin's operator to run in.
    let has_plugin = resources[0]["spec"]["KUDPlugins"].as_array().is_some_and(|all| all.contains(&json!("bpa")));
    cluster.await_reason(if has_plugin { "WaitingForOperator" } else { "Installed" });
    assert_eq!(cluster.address_map(), addresses);

    let mut plan = site.command(&bpa_path(), Path::new("/dev/null"));
    plan.args(["plan", "--offline", "-o", "json", "-f"]).arg(run.join("input.yaml"));
    let planned = self::run(plan.arg("--leases").arg(run.join("dhcpd.leases")), "").json();
    assert_eq!(planned["clusters"][0]["inventory"], cluster.hosts_ini());

    for rival in &resources[1..] {
        apply(rival).exits(0);
        site.cluster_of(rival).await_message("HostClaimed", &[&cluster.name]);
    }
}

fn recorded(run: &Path, object: &str) -> Value {
    serde_json::from_str(&read(run.join(format!("original-{object}.json")))).unwrap()
}

/// The recorded inventory and address map, without the Go operator's faults.
fn corrected(run: &Path, spec: &Value) -> (Inventory, Value) {
    let (mut hosts_ini, mut addresses) =
        (read(run.join("original-hosts.ini")), recorded(run, "configmap")["data"].take());
    if let (dropped_in, worker, address) = DROPPED
        && run.ends_with(dropped_in)
    {
        addresses[format!("WORKER_{worker}")] = json!(address);
        hosts_ini.extend(["kube-node", "ovn-controller", "virtlet"].map(|group| format!("\n[{group}]\n{worker}\n")));
    }
    let Inventory(mut inventory) = Inventory::read(&hosts_ini);

    // It wrote Virtlet workers under the first master's name, so the address map says which node is where.
    let mut shared = inventory["_meta"]["hostvars"][text(&inventory["kube-master"]["hosts"][0])].clone();
    shared.as_object_mut().unwrap().remove("ansible_ssh_pass");
    if let Some(subnet) = spec.get("PodSubnet") {
        shared["kube_pods_subnet"] = subnet.clone();
    }
    for (key, address) in addresses.as_object().unwrap() {
        let (_, node) = key.split_once('_').unwrap();
        inventory["_meta"]["hostvars"][node] = with(shared.clone(), json!({"ansible_ssh_host": address}));
    }
    let etcd = inventory["etcd"]["hosts"].as_array_mut().unwrap();
    etcd.truncate((etcd.len() - 1) | 1);
    (Inventory(inventory), addresses)
}

fn assert_same_job(ours: &Value, theirs: &Value) {
    assert_eq!(name_of(ours), name_of(theirs));
    for field in ["name", "image", "imagePullPolicy", "securityContext"] {
        assert_eq!(installer(ours)[field], installer(theirs)[field]);
    }
    let (_, line) = text(&installer(theirs)["args"][0]).split_once("./installer ").unwrap();
    // It passed options with no value, and the plugin `bpa` is ours to carry out.
    let words: Vec<&str> = line.split_whitespace().filter(|word| *word != "bpa").collect();
    let options = words.chunk_by(|_, next| !next.starts_with("--")).filter(|option| option.len() > 1);
    assert_eq!(installer_args(ours), options.flatten().copied().collect::<Vec<_>>());
}
