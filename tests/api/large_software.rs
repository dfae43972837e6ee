//! Software at the documented limits: 1,000 nodes, and 200 packages for each role.

use std::collections::BTreeMap;

use crate::harness::*;

const NODES: u16 = 1000;
const MASTERS: usize = 3;

/// A rack is too small, so these have MACs and addresses beside those of every rack.
fn machines() -> Vec<Machine> {
    let machine = |number: u16| {
        let (high, low) = (number / 250, number % 250 + 1);
        let (mac, address) = (format!("02:ab:ff:00:{high:02x}:{low:02x}"), format!("198.19.{}.{low}", 200 + high));
        Machine { name: format!("node-{number:04}"), mac, address }
    };
    (0..NODES).map(machine).collect()
}

fn software(cluster: &Cluster, name: &str) -> Value {
    let packages = |role: &str| {
        Vec::from_iter(
            (0..200).map(|number| json!({format!("lib{name}-{role}-{number}"): {"version": "1.2.3-4ubuntu5"}})),
        )
    };
    json!({
        "apiVersion": "bpa.akraino.org/v1alpha1",
        "kind": "Software",
        "metadata": {"name": name, "labels": {"cluster": cluster.label}},
        "spec": {"masterSoftware": packages("master"), "workerSoftware": packages("worker")},
    })
}

/// Linux allows an argument or a variable 128 KiB, and a ConfigMap holds 1 MiB.
#[track_caller]
fn assert_fits(site: &Site, job: &Value) {
    let variables = column(&installer(job)["env"], "value");
    let longest = command_line(installer(job)).into_iter().chain(variables).map(str::len).max().unwrap();
    assert!(longest < 32 << 10, "an argument has {longest} bytes");
    let record = text(&site.get("ConfigMap", "edge-record")["data"]["record.json"]).len();
    assert!((1..512 << 10).contains(&record), "the record has {record} bytes");
}

#[test]
fn three_full_software_resources_reach_a_thousand_nodes_and_each_failure_is_named() {
    let (site, machines) = (Site::stopped(&[]), machines());
    site.write_leases(&Vec::from_iter(machines.iter().map(Machine::lease)));
    site.start(&[]);
    let entries = Vec::from_iter(machines.iter().map(|machine| machine.entry(&machine.name)));
    let (masters, workers) = entries.split_at(MASTERS);
    let edge = site.install(kubeadm(json!({"masters": masters, "workers": workers, "PodSubnet": "10.128.0.0/12"})));

    for (number, name) in [(2, "first"), (3, "second")] {
        site.create(software(&edge, name));
        let job = edge.await_job(number);
        assert_fits(&site, &job);
        site.succeed(&job);
        site.await_reason_of("Software", name, "Installed");
    }

    site.create(software(&edge, "third"));
    let job = edge.await_job(4);
    assert_fits(&site, &job);
    let groups = site.variables_of(&job)["bpa_package_groups"].take();
    let sizes = items(&groups).iter().map(|group| (items(&group["nodes"]).len(), items(&group["packages"]).len()));
    assert_eq!(Vec::from_iter(sizes), [(MASTERS, 200), (workers.len(), 200)]);

    let failures = BTreeMap::from([("node-0001", "dpkg is locked"), ("node-0777", "no space left on device")]);
    let hosts = BTreeMap::from_iter(machines.iter().map(|machine| (&machine.name, failures.get(&*machine.name))));
    let reporter = Reporter::start(&site, &job);
    reporter.hand("hosts", &json!(hosts).to_string());
    until(|| site.get("Secret", &edge.named("kubeconfig")), |secret| secret["data"]["result.json"].is_string());
    reporter.stop();
    site.finish(&job, 2, "2 hosts failed");

    assert_mentions(site.await_reason_of("Software", "third", "InstallFailed"), &["node-0001", "node-0777"]);
    let nodes = site.get("Software", "third")["status"]["nodes"].take();
    let (installed, failed): (Vec<_>, Vec<_>) = items(&nodes).iter().partition(|node| node["result"] == "Installed");
    assert_eq!(BTreeMap::from_iter(failed.iter().map(|node| (text(&node["name"]), text(&node["message"])))), failures);
    assert_eq!(installed.len(), machines.len() - failures.len());
    assert_fits(&site, &job);

    site.restart();
    edge.assert_jobs_stay_at(4);
    assert_eq!(site.get("Software", "third")["status"]["nodes"], nodes);
}
