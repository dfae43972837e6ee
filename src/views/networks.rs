//! What the management cluster's own objects say about the networks that it uses.

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde_json::Value;

use crate::crd::{is_kind, items, parsed, resource};
use crate::domain::Networks;

/// Where kubeadm, and so Kubespray and KUD, leave a cluster's subnets.
pub const KUBEADM_CONFIG: (&str, &str) = ("kube-system", "kubeadm-config");

pub fn service_cidr_resource() -> ApiResource {
    resource("networking.k8s.io", "v1", "ServiceCIDR", "servicecidrs")
}

/// Reads the networks from a Node, a ServiceCIDR or kubeadm's ConfigMap. Any other object gives none.
pub fn networks_of(object: &DynamicObject) -> Networks {
    let listed = |value: &Value| items(value).iter().filter_map(parsed).collect();
    let is_kubeadm_config =
        (object.namespace().unwrap_or_default().as_str(), object.name_any().as_str()) == KUBEADM_CONFIG;
    if is_kind(object, &ApiResource::erase::<Node>(&())) {
        let addresses = items(&object.data["status"]["addresses"]).iter().filter_map(|entry| parsed(&entry["address"]));
        Networks {
            pods: listed(&object.data["spec"]["podCIDRs"]),
            addresses: addresses.collect(),
            ..Networks::default()
        }
    } else if is_kind(object, &service_cidr_resource()) {
        Networks { services: listed(&object.data["spec"]["cidrs"]), ..Networks::default() }
    } else if is_kind(object, &ApiResource::erase::<ConfigMap>(&())) && is_kubeadm_config {
        let text = object.data["data"]["ClusterConfiguration"].as_str().unwrap_or_default();
        let configuration: Value = serde_saphyr::from_str(text).unwrap_or_default();
        let subnets = |field: &str| {
            let dual_stack = configuration["networking"][field].as_str().unwrap_or_default().split(',');
            dual_stack.filter_map(|subnet| subnet.trim().parse::<IpNet>().ok()).collect()
        };
        Networks { pods: subnets("podSubnet"), services: subnets("serviceSubnet"), ..Networks::default() }
    } else {
        Networks::default()
    }
}
