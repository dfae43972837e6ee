//! What Kubespray would reject only once its Job runs, or accept and then break on.

use serde_json::Value;

use super::RELEASE;
use crate::{
    domain::{ClusterSettings, ClusterSpec, Topology, Vars, Version},
    installers::{
        Subnets,
        limits::{check_kubespray_layout, check_single_stack},
    },
    text::closest,
};

/// For each minor version, the last patch that the release has checksums for. It has every earlier one too.
const NEWEST: [Version; 3] = [Version::new(1, 33, 11), Version::new(1, 34, 7), DEFAULT_VERSION];
pub const DEFAULT_VERSION: Version = Version::new(1, 35, 4);

const CHOICES: [(&str, &[&str]); 7] = [
    (
        "kube_network_plugin",
        &["calico", "cilium", "cloud", "cni", "custom_cni", "flannel", "kube-ovn", "kube-router", "macvlan", "none"],
    ),
    ("cert_management", &["script", "none"]),
    ("container_manager", &["containerd", "crio", "docker"]),
    ("dns_mode", &["coredns", "coredns_dual", "manual", "none"]),
    ("etcd_deployment_type", &["host", "docker", "kubeadm"]),
    ("kube_proxy_mode", &["ipvs", "iptables", "nftables"]),
    ("resolvconf_mode", &["host_resolvconf", "docker_dns", "none"]),
];

const BOOLEANS: [&str; 4] = ["download_always_pull", "download_run_once", "helm_enabled", "openstack_lbaas_enabled"];

const BY_NODE: &str = "it would give every node the same value";
const FORBIDDEN: [(&str, &str); 7] = [
    ("credentials_dir", "the Job sets it"),
    ("first_kube_control_plane", "the operator chooses the first master"),
    ("kube_override_hostname", BY_NODE),
    ("kubelet_static_pod_path", "Kubespray no longer has it"),
    ("main_access_ip", BY_NODE),
    ("main_ip", BY_NODE),
    ("upgrade_cluster_setup", "spec.kubernetesVersion starts an upgrade"),
];

/// Switches that must be off.
const IMPOSSIBLE: [(&str, &str); 4] = [
    ("download_localhost", "the Job's pod has no container runtime"),
    ("enable_dual_stack_networks", "a cluster has one IP family"),
    ("upgrade_node_confirm", "nobody can answer a prompt in a Job"),
    ("upgrade_node_post_upgrade_confirm", "nobody can answer a prompt in a Job"),
];

pub fn check(spec: &ClusterSpec) -> Result<Vec<String>, String> {
    let settings = &spec.settings;
    check_kubespray_layout(spec)?;
    settings.version.map_or(Ok(()), check_version)?;
    check_vars(&settings.vars)?;
    if spec.nodes.iter().any(|node| node.name.as_str() == "bastion") {
        return Err("Kubespray would reach every host through a node named bastion; choose another name".into());
    }
    if let Some(endpoint) = settings.endpoint.as_ref().filter(|endpoint| endpoint.host.contains(':')) {
        return Err(format!(
            "spec.controlPlaneEndpoint: Kubespray would write {endpoint} without its brackets; use a DNS name"
        ));
    }
    let masters = spec.master_count();
    if masters.is_multiple_of(2) {
        return Err(format!(
            "spec.masters: each runs etcd, and Kubespray refuses an even number of etcd members; use an odd number of \
             masters, not {masters}"
        ));
    }
    let no_network = (network_plugin(&settings.vars) == "none")
        .then(|| "kube_network_plugin is none, so no node is ready until you install a pod network".into());
    let rsync = rsync_under_sudo(settings).map(|name| {
        format!("{name} copies files with rsync, so {} must be able to use sudo without a password", settings.ssh.user)
    });
    Ok(no_network.into_iter().chain(rsync).chain(settings.vars.keys().filter_map(|name| misspelling(name))).collect())
}

/// Only a warning, since Kubespray has many more variables than we know.
fn misspelling(name: &str) -> Option<String> {
    let known =
        CHOICES.iter().map(|(name, _)| *name).chain(BOOLEANS).chain(["kube_network_node_prefix", "kubelet_max_pods"]);
    let meant = closest(name, known).filter(|&meant| meant != name)?;
    Some(format!("spec.vars.{name} looks like a misspelling of {meant}, and Kubespray would ignore it"))
}

/// The switch, if any, that makes Kubespray run `sudo rsync`, to which Ansible cannot give a password.
pub fn rsync_under_sudo(settings: &ClusterSettings) -> Option<&'static str> {
    let mut switches = ["download_run_once", "download_force_cache"].into_iter();
    switches.find(|name| settings.ssh.user != "root" && is_on(&settings.vars, name))
}

pub fn network_plugin(vars: &Vars) -> &str {
    text(vars, "kube_network_plugin").unwrap_or("calico")
}

fn text<'a>(vars: &'a Vars, name: &str) -> Option<&'a str> {
    vars.get(name)?.as_str()
}

fn is_on(vars: &Vars, name: &str) -> bool {
    vars.get(name).is_some_and(|value| *value != false)
}

fn check_version(version: Version) -> Result<(), String> {
    let oldest = |newest: Version| Version { patch: 0, ..newest };
    if NEWEST.iter().any(|&newest| (oldest(newest)..=newest).contains(&version)) {
        return Ok(());
    }
    let ranges = NEWEST.map(|newest| format!("{} to {newest}", oldest(newest))).join(", ");
    Err(format!("spec.kubernetesVersion: Kubespray {RELEASE} has no checksums for {version}; choose from {ranges}"))
}

fn check_vars(vars: &Vars) -> Result<(), String> {
    let refuse = |name: &str, cause: &str| Err(format!("spec.vars.{name}: {cause}"));
    for (name, choices) in CHOICES {
        if let Some(value) = vars.get(name).filter(|value| !choices.iter().any(|choice| *value == choice)) {
            return refuse(name, &format!("Kubespray {RELEASE} has no {value}; choose from {}", choices.join(", ")));
        }
    }
    if let Some(name) = BOOLEANS.iter().find(|name| vars.get(**name).is_some_and(|value| !value.is_boolean())) {
        return refuse(name, "write true or false, without quotes");
    }
    let forbidden = FORBIDDEN.iter().filter(|(name, _)| vars.contains_key(*name));
    if let Some((name, why)) = forbidden.chain(IMPOSSIBLE.iter().filter(|(name, _)| is_on(vars, name))).next() {
        return refuse(name, &format!("{why}; remove it"));
    }
    let runtime = text(vars, "container_manager").unwrap_or("containerd");
    let mismatches = [
        ("etcd_deployment_type", text(vars, "etcd_deployment_type") == Some("docker") && runtime != "docker"),
        ("gvisor_enabled", is_on(vars, "gvisor_enabled") && runtime != "containerd"),
        ("kata_containers_enabled", is_on(vars, "kata_containers_enabled") && runtime == "docker"),
    ];
    match mismatches.iter().find(|(_, is_wrong)| *is_wrong) {
        Some((name, _)) => refuse(name, &format!("this does not go with container_manager {runtime}; change one")),
        None => Ok(()),
    }
}

pub fn check_network(topology: &Topology, subnets: Subnets) -> Result<(), String> {
    let vars = &topology.settings.vars;
    let plugin = network_plugin(vars);
    let has_own_blocks = plugin == "calico" && !is_on(vars, "calico_ipam_host_local");
    let (name, default) = match (has_own_blocks, topology.is_ipv6()) {
        (true, false) => ("calico_pool_blocksize", 26),
        (true, true) => ("calico_pool_blocksize_ipv6", 122),
        (false, false) => ("kube_network_node_prefix", 24),
        (false, true) => ("kube_network_node_prefix_ipv6", 120),
    };
    let longest = subnets.pods.max_prefix_len();
    let prefix = vars.get(name).map_or(Some(default), |value| u8::try_from(value.as_u64()?).ok());
    let Some(prefix) = prefix.filter(|prefix| *prefix <= longest) else {
        return Err(format!("spec.vars.{name}: write a prefix length of at most {longest}, without quotes"));
    };
    // Calico is not bound by the controller manager's limit on the number of blocks.
    let counted = if has_own_blocks { prefix.min(subnets.pods.prefix_len().saturating_add(16)) } else { prefix };
    check_single_stack(topology, subnets, counted)?;

    let most_pods = vars.get("kubelet_max_pods").and_then(Value::as_u64).unwrap_or(110);
    let addresses = 2u64.saturating_pow((longest - prefix).into()).saturating_sub(2);
    if !topology.is_ipv6() && !["calico", "none"].contains(&plugin) && most_pods > addresses {
        return Err(format!(
            "a node's /{prefix} has {addresses} addresses for {most_pods} pods; lower kubelet_max_pods or {name} in \
             spec.vars"
        ));
    }
    Ok(())
}
