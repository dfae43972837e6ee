//! A cluster as an installer sees it: its members and its settings. These types are part of the stored record.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Key, Mac, NodeName, Source, Vars, Version};
use crate::crd::{CloudProvider, InstallerKind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    pub settings: ClusterSettings,
    /// In the order that they joined, which installers rely on.
    pub members: Vec<Member>,
}

impl Topology {
    pub fn member(&self, name: &NodeName) -> Option<&Member> {
        self.members.iter().find(|member| member.name == *name)
    }

    pub fn masters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.roles.is_master())
    }

    pub fn workers(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.roles.is_worker())
    }

    pub fn is_ipv6(&self) -> bool {
        self.members.first().is_some_and(|member| member.address.is_ipv6())
    }
}

/// Everything that a spec says of a cluster, other than its nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSettings {
    pub name: String,
    /// Tells this cluster from an earlier one of the same name that its machines may still hold. No spec sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub installer: InstallerKind,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub virtlet_only: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_subnet: Option<IpNet>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_subnet: Option<IpNet>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud_provider: Option<CloudProvider>,
    /// The plugins that are passed on to KUD.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plugins: Vec<String>,
    #[serde(default, skip_serializing_if = "Vars::is_empty")]
    pub vars: Vars,
    pub ssh: Ssh,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ssh {
    pub secret: String,
    pub user: String,
    pub port: u16,
}

impl Default for Ssh {
    fn default() -> Self {
        Self { secret: "ssh-key-secret".into(), user: "root".into(), port: 22 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    /// A DNS name, or an address without brackets.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(out, "[{host}]:{port}") } else { write!(out, "{host}:{port}") }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Roles {
    Master,
    Worker,
    Both,
}

impl Roles {
    pub fn is_master(self) -> bool {
        self != Self::Worker
    }

    pub fn is_worker(self) -> bool {
        self != Self::Master
    }

    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::Master => &["master"],
            Self::Worker => &["worker"],
            Self::Both => &["master", "worker"],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: NodeName,
    pub roles: Roles,
    pub mac: Mac,
    pub address: IpAddr,
    pub source: Source,
    /// The BareMetalHost that we claim for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Key>,
    /// The pod, VMI or domain that reported its address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<Key>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etcd_name: Option<String>,
    /// Set while a failed run may have left the node half-way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Indeterminate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Indeterminate {
    /// It may or may not be in the cluster.
    Membership,
    /// It may or may not take workloads.
    Roles,
}

impl Member {
    /// Whether it is known to be in the cluster.
    pub fn has_joined(&self) -> bool {
        self.unfinished != Some(Indeterminate::Membership)
    }

    /// Whether the two cannot be members at once.
    pub(crate) fn clashes_with(&self, other: &Self) -> bool {
        let share_machine = self.host.is_some() && self.host == other.host || self.vm.is_some() && self.vm == other.vm;
        self.name == other.name || self.mac == other.mac || self.address == other.address || share_machine
    }

    /// Whether it only stands in for a node whose machine has no address yet. No run is launched with such a member.
    pub(crate) fn is_placeholder(&self) -> bool {
        self.address.is_unspecified()
    }

    /// The namespace whose users could have made up this machine's MAC and address, if any could.
    pub(crate) fn tenant(&self) -> Option<&String> {
        self.vm.as_ref().filter(|_| self.source.is_tenant_written()).map(|vm| &vm.namespace)
    }

    /// Whether these are one machine. Tenants may each have a VM with the same MAC, at different addresses.
    pub fn is_same_machine(&self, other: &Self) -> bool {
        self.mac == other.mac && (self.address == other.address || self.tenant() == other.tenant())
    }
}
