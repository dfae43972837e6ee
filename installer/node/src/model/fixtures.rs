//! Values that tests start from.

use serde_json::{Value, json};

use super::settings::{Mirrors, Node, Settings};

/// Names that start with m are control planes.
pub fn node(name: &str) -> Node {
    let address = |name: &str| format!("192.0.{}.{}", name.as_bytes()[0], &name[1..]);
    let control_planes = ["m1", "m2", "m3"].map(|name| json!({"name": name, "address": address(name)}));
    let node = json!({
        "name": name, "address": address(name), "control_planes": control_planes, "workers": ["w1", "m3"],
        "cluster": "edge", "cluster_id": "id", "version": "1.34.3",
        "pod_subnet": "10.244.0.0/16", "service_subnet": "10.96.0.0/12",
    });
    serde_json::from_value(node).unwrap()
}

pub fn settings(name: &str, vars: Value) -> Settings {
    Settings { node: node(name), vars: serde_json::from_value(vars).unwrap(), mirrors: Mirrors::default() }
}
