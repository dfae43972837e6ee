//! The operator follows the new cluster's Nodes. The loopback control plane stands in for that cluster too.

use std::net::TcpListener;

use crate::harness::*;

fn readiness(status: &str) -> Value {
    json!({"conditions": [{"type": "Ready", "status": status}], "nodeInfo": {"kubeletVersion": "v1.34.3"}})
}

fn join(site: &Site, name: &str) {
    let spec = json!({"providerID": format!("test://{name}")});
    site.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": spec, "status": readiness("True")}));
}

/// Nodes have no namespace, so each test has names of its own.
fn node_name(site: &Site, slot: u8) -> String {
    format!("{}-node-{slot}", site.name)
}

fn masters(site: &Site, slots: &[u8]) -> Value {
    json!({"masters": slots.iter().map(|slot| site.machine(*slot).entry(&node_name(site, *slot))).collect::<Vec<_>>()})
}

#[test]
fn the_new_clusters_nodes_show_in_status() {
    let site = Site::with_hosts(&[1, 2]);
    let [first, second] = [1, 2].map(|slot| node_name(&site, slot));
    join(&site, &first);
    let edge = site.install_with_kubeconfig("edge", masters(&site, &[1, 2]), &site.plane.admin_kubeconfig());
    assert_mentions(edge.await_condition("ClusterHealthy", "False"), &[&second]);

    join(&site, &second);
    edge.await_condition("ClusterHealthy", "True");
    let node = edge.node(&second);
    assert_eq!(node["ready"], true);
    assert_eq!(node["version"], "v1.34.3");
    assert_eq!(node["providerID"], format!("test://{second}"));

    site.await_reconciled();
    let before = edge.object();
    let heartbeat =
        json!({"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}]});
    await_next_second();
    let version = site.patch_status("Node", &first, heartbeat)["metadata"]["resourceVersion"].take();
    site.operator().await_log(&["monitor{", &format!("saw version {} of Node", text(&version))]);
    site.await_idle();
    assert_eq!(edge.object(), before, "a heartbeat is no news");

    site.restart();
    site.patch_status("Node", &first, readiness("Unknown"));
    assert_mentions(edge.await_condition("ClusterHealthy", "False"), &[&first]);
    assert_eq!(edge.node(&first)["ready"], false);
    assert_eq!(edge.condition("Ready")["status"], "True", "Ready is about the last run, not about health");
}

#[test]
fn a_cluster_that_never_answers_delays_no_other() {
    let site = Site::with_hosts(&[1, 2]);
    let black_hole = TcpListener::bind(free_address()).unwrap();
    black_hole.set_nonblocking(true).unwrap();
    let mut kubeconfig = site.plane.admin_kubeconfig();
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(format!("https://{}", black_hole.local_addr().unwrap()));
    let silent = site.install_with_kubeconfig("silent", masters(&site, &[1]), &kubeconfig);
    let _unanswered = eventually(|| black_hole.accept());

    join(&site, &node_name(&site, 2));
    let healthy = site.install_with_kubeconfig("healthy", masters(&site, &[2]), &site.plane.admin_kubeconfig());
    healthy.await_condition("ClusterHealthy", "True");

    let address = black_hole.local_addr().unwrap().to_string();
    let verdict = until(|| silent.condition("ClusterHealthy"), |it| text(&it["message"]).contains(&address));
    assert_ne!(verdict["status"], "True");
    silent.delete();
    silent.await_gone();
}

#[test]
fn a_sick_cluster_shows_in_the_list_the_watch_the_events_and_the_metrics() {
    let site = Site::stopped(&[1]);
    site.start(&["--cluster-metrics"]);
    let node = node_name(&site, 1);
    join(&site, &node);
    let edge = site.install_with_kubeconfig("edge", masters(&site, &[1]), &site.plane.admin_kubeconfig());
    edge.await_condition("ClusterHealthy", "True");
    let watch = |flags: &[&str]| site.bpa(&[&["watch", "edge"], flags].concat(), "");
    assert_mentions(watch(&["--healthy"]).exits(0).stderr, &["✔ edge is Ready and Healthy at 1.34.3"]);

    site.patch("Node", &node, json!({"spec": {"unschedulable": true}}));
    site.patch_status("Node", &node, readiness("Unknown"));
    edge.await_event("NodesNotReady");
    assert_eq!(edge.status()["cordonedNodes"], json!([node]));
    assert_mentions(site.bpa(&["status"], "").exits(0).stdout, &["Degraded", "1.34.3"]);
    let said = watch(&[]).exits(0).stderr;
    assert!(said.contains("but Degraded") && !said.contains("✔ edge"), "{said}");
    watch(&["--healthy", "--timeout", "1s"]).exits(1);
    for (name, value) in [("nodes_not_ready", 1.0), ("nodes_cordoned", 1.0), ("unreachable", 0.0)] {
        let sample = format!(r#"bpa_cluster_{name}{{provisioning="{}/edge"}}"#, site.name);
        until(|| json!(site.operator().metric(&sample)), |found| *found == value);
    }

    site.patch_status("Node", &node, readiness("True"));
    edge.await_event("NodesReady");
}
