//! The Software resource: packages by role, once the cluster is Ready.

use crate::harness::*;

fn apply_software(site: &Site, name: &str, spec: Value) {
    let metadata = json!({"name": name, "labels": {"cluster": site.cluster("edge").label}});
    let software =
        json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": "Software", "metadata": metadata, "spec": spec});
    site.kubectl(&["apply", "-f", "-"], &software.to_string()).exits(0);
}

/// The variables of a run in which each of these nodes gets packages of its own.
fn groups(packages: &[(&str, &Value)]) -> Value {
    let groups = packages.iter().map(|(node, packages)| json!({"packages": packages, "nodes": [node]}));
    json!({"bpa_package_groups": Vec::from_iter(groups)})
}

/// Ends the Job as the first release's did, with the results in its termination message.
fn report(site: &Site, job: &Value, ok: &[&str], failed: Value) {
    let code = if failed == json!({}) { 0 } else { 2 };
    site.finish(job, code, &json!({"ok": ok, "failed": failed}).to_string());
}

fn results(site: &Site) -> Value {
    site.get("Software", "tools")["status"]["nodes"].take()
}

#[test]
fn packages_go_by_role_once_the_cluster_is_ready_and_again_to_later_nodes() {
    let site = Site::with_hosts(&[1, 2, 3]);
    apply_software(
        &site,
        "tools",
        json!({"masterSoftware": ["curl", {"jq": {"version": "1.5"}}], "workerSoftware": ["tree"]}),
    );
    site.await_reason_of("Software", "tools", "WaitingForCluster");
    let edge = site.apply("edge", site.spec(&[1], &[2]));
    let install = edge.await_job(1);
    edge.assert_jobs_stay_at(1);

    site.succeed(&install);
    let tree = json!([{"name": "tree"}]);
    let for_masters = json!([{"name": "curl"}, {"name": "jq", "version": "1.5"}]);
    let first = edge.await_step(2, "software", groups(&[("master-1", &for_masters), ("worker-2", &tree)]));
    assert_eq!(installer(&first)["image"], "bpa-installer:0.1.0", "even for a cluster that kud installed");

    edge.edit(site.spec(&[1], &[2, 3]));
    edge.assert_jobs_stay_at(2);
    report(&site, &first, &["master-1", "worker-2"], json!({}));
    site.succeed(&edge.await_job(3));
    let second = edge.await_step(4, "software", groups(&[("worker-3", &tree)]));
    report(&site, &second, &["worker-3"], json!({}));

    until(|| results(&site), |nodes| column(nodes, "result") == ["Installed"; 3]);
    site.await_reason_of("Software", "tools", "Installed");
    site.restart();
    edge.assert_jobs_stay_at(4);
}

#[test]
fn a_node_that_fails_is_named_and_leaves_the_cluster_ready() {
    let site = Site::with_hosts(&[1, 2]);
    let edge = site.install(kubeadm(site.spec(&[1], &[2])));
    apply_software(&site, "tools", json!({"masterSoftware": ["curl"], "workerSoftware": ["crul"]}));
    report(&site, &edge.await_job(2), &["master-1"], json!({"worker-2": "No package matching 'crul' is available"}));

    assert_mentions(site.await_reason_of("Software", "tools", "InstallFailed"), &["worker-2"]);
    assert_eq!(column(&results(&site), "result"), ["Installed", "Failed"]);
    assert_mentions(&results(&site)[1]["message"], &["No package matching"]);
    edge.await_reason("Installed");
    edge.assert_jobs_stay_at(2);

    apply_software(&site, "tools", json!({"masterSoftware": ["curl"], "workerSoftware": ["curl"]}));
    edge.await_step(3, "software", groups(&[("worker-2", &json!([{"name": "curl"}]))]));
}

#[test]
fn bad_names_and_versions_start_no_job() {
    let site = Site::with_hosts(&[1]);
    let edge = site.install(site.spec(&[1], &[]));
    for (name, item) in [
        ("shell", json!("curl; reboot")),
        ("option", json!("--purge")),
        ("jinja", json!({"curl": {"version": "{{ 1 }}"}})),
        ("number", json!({"curl": {"version": 1.5}})),
    ] {
        apply_software(&site, name, json!({"masterSoftware": ["tree", item]}));
        assert_mentions(site.await_reason_of("Software", name, "InvalidSpec"), &["spec.masterSoftware[1]"]);
    }
    edge.assert_jobs_stay_at(1);
    assert_mentions(site.kubectl(&["get", "sw"], "").exits(0).stdout, &["InvalidSpec", &edge.label]);
}

#[test]
fn the_example_gives_its_cluster_its_packages() {
    let site = Site::with_hosts(&[]);
    site.write_leases(&[read(repo("examples/site/dhcpd.leases"))]);
    let [cluster, software] =
        ["kubeadm", "software"].map(|name| parse_yaml(&read(repo(&format!("examples/{name}.yaml")))).remove(0));
    site.create(software);
    let cluster = site.apply_object(cluster);
    site.succeed(&cluster.await_job(1));

    let groups = site.variables_of(&cluster.await_job(2))["bpa_package_groups"].take();
    let group = items(&groups).iter().find(|group| items(&group["nodes"]).contains(&json!("node-3"))).unwrap();
    assert_eq!(group["packages"], json!([{"name": "curl"}, {"name": "jq", "version": "1.6"}]));
}
