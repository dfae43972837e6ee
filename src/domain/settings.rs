//! The settings that a running kubeadm cluster can be given, and which of its nodes lack them.
//!
//! They are all variables of the inventory. `registries`, `labels`, `taints` and `virtualIP` become variables of names
//! that no user may set, so that one record, one comparison and one playbook serve them all.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::LazyLock,
};

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    ClusterState, Member, NodeName, Vars, is_dns_name, is_usable, metadata::check_label, short_hash, spec::pattern,
};
use crate::{
    crd::{Registry, Taint},
    text::clip,
};

const REGISTRIES: &str = "bpa_registries";
const PLACEMENTS: &str = "bpa_placements";
/// Only masters have these two.
const VIRTUAL_IP: &str = "bpa_virtual_ip";
const CONTROL_PLANE: &str = "kubeadm_cluster_config";
/// A node that joins gets these from the cluster, whatever its run's inventory says.
const SHARED: [&str; 3] = [CONTROL_PLANE, "kubeadm_kubelet_config", "kubeadm_proxy_config"];
const PER_HOST: [&str; 3] = ["kubeadm_kubelet_args", "containerd_cri_options", REGISTRIES];
/// These steer runs, and leave nothing on a node.
const FOR_RUNS: [&str; 4] =
    ["cluster_drain_timeout", "cluster_ready_timeout", "kubeadm_ignore_preflight_errors", "upgrade_batch"];
/// Stands for the settings of a node that a run may have left half-way.
const UNKNOWN: &str = "unknown";

/// What no run can change in a cluster that is installed, as JSON pointers into the variables.
const FIXED: [&str; 18] = [
    "/kubeadm_skip_phases",
    "/kubeadm_cluster_config/certificatesDir",
    "/kubeadm_cluster_config/dns",
    "/kubeadm_cluster_config/etcd/external",
    "/kubeadm_cluster_config/etcd/local/dataDir",
    "/kubeadm_cluster_config/etcd/local/imageTag",
    "/kubeadm_cluster_config/etcd/local/peerCertSANs",
    "/kubeadm_cluster_config/etcd/local/serverCertSANs",
    "/kubeadm_cluster_config/imageRepository",
    "/kubeadm_cluster_config/networking/dnsDomain",
    "/kubeadm_cluster_config/proxy",
    "/kubeadm_kubelet_args/cgroup-driver",
    "/kubeadm_kubelet_args/cluster-domain",
    "/kubeadm_kubelet_args/node-labels",
    "/kubeadm_kubelet_args/register-with-taints",
    "/kubeadm_kubelet_args/root-dir",
    "/kubeadm_kubelet_config/cgroupDriver",
    "/kubeadm_kubelet_config/clusterDomain",
];

/// Flags in the control plane's settings. Others would void every pod's token, or lose etcd its data.
const FIXED_FLAGS: [(&str, &str); 6] = [
    ("/apiServer/extraArgs", "service-account-issuer"),
    ("/apiServer/extraArgs", "service-account-key-file"),
    ("/apiServer/extraArgs", "service-account-signing-key-file"),
    ("/controllerManager/extraArgs", "service-account-private-key-file"),
    ("/etcd/local/extraArgs", "data-dir"),
    ("/etcd/local/extraArgs", "wal-dir"),
];

static REGISTRY: LazyLock<Regex> = LazyLock::new(|| pattern("^[a-z0-9][-a-z0-9.]{0,252}(:[0-9]{1,5})?$"));
pub(super) static MIRROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^https?://([A-Za-z0-9][-A-Za-z0-9.]*|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[-A-Za-z0-9_./]*)?$")
});

/// The settings that have fields of their own in the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FieldSettings {
    #[serde(rename = "bpa_registries", skip_serializing_if = "BTreeMap::is_empty")]
    pub registries: BTreeMap<String, Registry>,
    /// By node, or as `POOL-*` for the nodes of a pool.
    #[serde(rename = "bpa_placements", skip_serializing_if = "BTreeMap::is_empty")]
    pub placements: BTreeMap<String, Placement>,
    #[serde(rename = "bpa_virtual_ip", skip_serializing_if = "Option::is_none")]
    pub virtual_ip: Option<IpAddr>,
}

/// What steers pods to a node, or away from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Placement {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
}

impl FieldSettings {
    pub const VARIABLES: [&str; 3] = [REGISTRIES, PLACEMENTS, VIRTUAL_IP];

    pub fn occur_in(vars: &Vars) -> bool {
        Self::VARIABLES.iter().any(|name| vars.contains_key(*name))
    }

    pub fn read(vars: &Vars) -> Result<Self, String> {
        let own = vars.iter().filter(|(name, _)| Self::VARIABLES.contains(&name.as_str()));
        let own = Value::from_iter(own.map(|(name, value)| (name.clone(), value.clone())));
        Self::deserialize(own).map_err(|error| error.to_string())
    }

    pub fn write_to(&self, vars: &mut Vars) {
        vars.extend(json!(self).as_object().into_iter().flatten().map(|(name, value)| (name.clone(), value.clone())));
    }

    /// The Secrets that hold the mirrors' logins.
    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        self.registries.values().filter_map(|registry| registry.secret_name.as_ref())
    }

    pub fn check(&self) -> Result<(), String> {
        if let Some(address) = self.virtual_ip.filter(|&address| !is_usable(address)) {
            return Err(format!(
                "spec.virtualIP: no host can have {address}; choose a free address beside the masters'"
            ));
        }
        for (name, registry) in &self.registries {
            check_registry(name, registry).map_err(|cause| format!("spec.registries[{name:?}]: {cause}"))?;
        }
        for (node, placement) in &self.placements {
            let is_name = is_dns_name(node.strip_suffix("-*").unwrap_or(node));
            let checked = if is_name { placement.check() } else { Err("it is no node's name".into()) };
            checked.map_err(|cause| format!("spec: the labels and taints of {node}: {cause}"))?;
        }
        Ok(())
    }
}

pub fn virtual_ip_of(vars: &Vars) -> Option<IpAddr> {
    vars.get(VIRTUAL_IP)?.as_str()?.parse().ok()
}

fn check_registry(name: &str, Registry { mirror, secret_name }: &Registry) -> Result<(), &'static str> {
    if !REGISTRY.is_match(name) {
        Err("not a registry; write its host as images name it, such as docker.io")
    } else if name == "registry.k8s.io" {
        Err("Kubernetes' own images come from the operator's --image-mirror; set that instead")
    } else if !MIRROR.is_match(mirror) {
        Err("mirror is not a plain URL; write one such as https://mirror.example/path, and put a login in secretName")
    } else if secret_name.as_ref().is_some_and(|name| !is_dns_name(name)) {
        Err("secretName is not a Secret's name; use lower-case letters, digits, '-' and '.'")
    } else {
        Ok(())
    }
}

impl Placement {
    fn check(&self) -> Result<(), String> {
        let taints = self.taints.iter().map(|taint| (&taint.key, taint.value.as_deref().unwrap_or_default()));
        for (key, value) in self.labels.iter().map(|(key, value)| (key, value.as_str())).chain(taints) {
            check_label(key, value)?;
            if ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/worker"].contains(&key.as_str()) {
                return Err(format!("{key} follows from spec.masters and spec.workers; remove it"));
            }
        }
        let is_repeated = |(at, taint): &(usize, &Taint)| {
            self.taints[..*at].iter().any(|other| (&other.key, other.effect) == (&taint.key, taint.effect))
        };
        match self.taints.iter().enumerate().find(is_repeated) {
            Some((_, taint)) => Err(format!("the taint {} is there twice with one effect; remove one", taint.key)),
            None => Ok(()),
        }
    }
}

/// A variable that is absent means the same as one that is empty.
fn meaning(value: Option<&Value>) -> &Value {
    let is_empty = |value: &Value| value.as_object().is_some_and(|it| it.is_empty()) || *value == json!([]);
    value.filter(|value| !is_empty(value)).unwrap_or(&Value::Null)
}

/// Stands for a node's settings, where the cluster has `shared` and its own run had `own`.
fn stamp(shared: &Vars, own: &Vars, member: &Member) -> String {
    let name = member.name.as_str();
    let pool = name.rsplit_once('-').filter(|(_, number)| number.bytes().all(|byte| byte.is_ascii_digit()));
    let placement = own.get(PLACEMENTS).and_then(|all| all.get(name).or_else(|| all.get(format!("{}-*", pool?.0))));
    // The names in a master's certificate come from the cluster, and its share in the address from its own run.
    let virtual_ip = [shared, own].map(|vars| vars.get(VIRTUAL_IP));
    let virtual_ip = (member.roles.is_master() && virtual_ip != [None, None]).then_some(virtual_ip);
    let shared =
        SHARED.iter().filter(|name| member.roles.is_master() || **name != CONTROL_PLANE).map(|name| shared.get(*name));
    let all =
        shared.chain(PER_HOST.map(|name| own.get(name))).chain([placement]).chain(virtual_ip.into_iter().flatten());
    let mut all = Value::from_iter(all.map(|value| meaning(value).clone()));
    all.sort_all_objects();
    short_hash(&all)
}

/// Stands for all that these variables would put on nodes.
pub fn settings_hash(vars: &Vars) -> String {
    short_hash(&Vec::from_iter(vars.iter().filter(|(name, _)| is_applied(name) && !FOR_RUNS.contains(&name.as_str()))))
}

fn is_applied(name: &str) -> bool {
    SHARED.iter().chain(&PER_HOST).chain(&FOR_RUNS).chain(&[PLACEMENTS, VIRTUAL_IP]).any(|known| *known == name)
}

/// The variables that differ, and that no reconfiguration would bring to a node.
pub fn unappliable<'a>(old: &'a Vars, new: &'a Vars) -> BTreeSet<&'a String> {
    old.keys().chain(new.keys()).filter(|name| !is_applied(name) && old.get(*name) != new.get(*name)).collect()
}

/// The first setting that differs although it cannot change: its path, the old value and the new one.
pub fn changed_fixed_setting(old: &Vars, new: &Vars) -> Option<(String, String, String)> {
    let (old, new) = (json!(old), json!(new));
    let pointed = FIXED
        .iter()
        .map(|at| (at.replace('/', "."), meaning(old.pointer(at)).clone(), meaning(new.pointer(at)).clone()));
    let flags = FIXED_FLAGS.iter().map(|(list, name)| {
        let values = |vars: &Value| {
            let flags = crate::crd::items(meaning(vars[CONTROL_PLANE].pointer(list))).iter();
            meaning(Some(&flags.filter(|flag| flag["name"] == *name).map(|flag| flag["value"].clone()).collect()))
                .clone()
        };
        (format!(".{CONTROL_PLANE}{}: {name}", list.replace('/', ".")), values(&old), values(&new))
    });
    let (path, old, new) = pointed.chain(flags).find(|(_, old, new)| old != new)?;
    Some((format!("spec.vars{path}"), shown(&old), shown(&new)))
}

fn shown(value: &Value) -> String {
    if value.is_null() { "unset".into() } else { clip(&value.to_string(), 100) }
}

/// Each setting that differs, as `PATH: OLD -> NEW`.
pub fn differences(old: &Vars, new: &Vars) -> Vec<String> {
    fn compare(path: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
        let is_table = |value: &Value| value.is_object() || value.is_null();
        if old != new && is_table(old) && is_table(new) {
            let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|table| table.keys());
            for key in BTreeSet::from_iter(keys) {
                compare(&format!("{path}.{key}"), &old[key], &new[key], found);
            }
        } else if old != new {
            found.push(format!("{}: {} -> {}", clip(path, 150), shown(old), shown(new)));
        }
    }
    let mut found = Vec::new();
    for name in SHARED.into_iter().chain(PER_HOST).chain([PLACEMENTS, VIRTUAL_IP]) {
        let label = match name {
            REGISTRIES => "registries",
            PLACEMENTS => "nodes",
            VIRTUAL_IP => "virtualIP",
            name => name,
        };
        compare(label, meaning(old.get(name)), meaning(new.get(name)), &mut found);
    }
    found
}

impl ClusterState {
    fn stamp_of(&self, member: &Member) -> String {
        let vars = &self.topology.settings.vars;
        self.node_settings.get(&member.name).cloned().unwrap_or_else(|| stamp(vars, vars, member))
    }

    /// The members whose settings are not, or may not be, these.
    pub fn lacking(&self, wanted: &Vars) -> Vec<NodeName> {
        let is_lacking = |member: &&Member| {
            member.has_joined()
                && (self.inherited_settings.is_some() || self.stamp_of(member) != stamp(wanted, wanted, member))
        };
        let mut lacking = Vec::from_iter(self.topology.members.iter().filter(is_lacking));
        if lacking.is_empty() && self.has_unstored_settings {
            lacking.extend(self.topology.masters().find(|master| master.has_joined()));
        }
        lacking.into_iter().map(|member| member.name.clone()).collect()
    }

    /// Notes that every node has these settings.
    pub fn note_all_have(&mut self, given: &Vars) {
        let vars = &mut self.topology.settings.vars;
        vars.retain(|name, _| !is_applied(name));
        vars.extend(
            given.iter().filter(|(name, _)| is_applied(name)).map(|(name, value)| (name.clone(), value.clone())),
        );
        self.node_settings.clear();
        self.inherited_settings = None;
        self.has_unstored_settings = false;
    }

    /// Notes what a run gave the nodes that it was to join. What an earlier try gave them may have stayed.
    pub fn note_joining<'a>(&mut self, members: impl Iterator<Item = &'a Member>, given: &Vars) {
        let shared = if self.installed { &self.topology.settings.vars } else { given };
        for member in members {
            let stamp = stamp(shared, given, member);
            let earlier = self.node_settings.entry(member.name.clone()).or_insert_with(|| stamp.clone());
            if *earlier != stamp {
                *earlier = UNKNOWN.into();
            }
        }
    }

    /// Notes that a node has all of these settings, or with `None` that it may have any.
    pub fn note_settings(&mut self, member: &Member, given: Option<&Vars>) {
        self.node_settings.insert(member.name.clone(), given.map_or(UNKNOWN.into(), |vars| stamp(vars, vars, member)));
    }

    /// An upgrade gives each node its shared settings afresh from the cluster, and some of its own from the run.
    pub fn note_upgrade(&mut self, given: &Vars) {
        let vars = &self.topology.settings.vars;
        let is_unsure = |member: &&Member| {
            self.node_settings.contains_key(&member.name) || stamp(vars, given, member) != stamp(vars, vars, member)
        };
        let unsure = Vec::from_iter(self.topology.members.iter().filter(is_unsure).map(|member| member.name.clone()));
        self.node_settings.extend(unsure.into_iter().map(|name| (name, UNKNOWN.into())));
    }

    /// Forgets the entries that say no more than the recorded variables do.
    pub fn tidy_settings(&mut self) {
        let super::Topology { settings, members } = &self.topology;
        let mut noted = std::mem::take(&mut self.node_settings);
        let differs = |member: &Member| {
            noted.remove_entry(&member.name).filter(|(_, has)| *has != stamp(&settings.vars, &settings.vars, member))
        };
        self.node_settings = members.iter().filter_map(differs).collect();
    }
}
