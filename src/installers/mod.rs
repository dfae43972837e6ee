//! The installers: what each can do, its inventory, and its Job. Pure: no client, file or clock.

pub mod inventory;
pub mod job;
mod kubeadm;
mod kubespray;
mod kud;
mod settings;

use ipnet::IpNet;
pub use settings::InstallerSettings;

use crate::{
    crd::InstallerKind,
    domain::{ClusterSettings, ClusterSpec, Member, NodeName, SshTarget, Step, Topology},
};

/// The exit status of a run that stopped before it changed any host.
pub const EXIT_NOTHING_CHANGED: i32 = 90;

pub fn installer(kind: InstallerKind) -> &'static dyn Installer {
    match kind {
        InstallerKind::Kud => &kud::Kud,
        InstallerKind::Kubespray => &kubespray::Kubespray,
        InstallerKind::Kubeadm => &kubeadm::Kubeadm,
    }
}

/// Whose image runs a step. Packages are installed by our own playbooks, whoever installed the cluster.
pub fn runner(step: &Step, layout: &Topology) -> InstallerKind {
    match step {
        Step::Software { .. } => InstallerKind::Kubeadm,
        _ => layout.settings.installer,
    }
}

pub trait Installer: Sync {
    /// Refuses a spec that it cannot install, naming the alternative. Otherwise gives its warnings.
    fn check(&self, spec: &ClusterSpec) -> Result<Vec<String>, String>;

    /// Why it cannot take this step, and the alternative.
    fn refusal(&self, _step: &Step) -> Option<String> {
        None
    }

    /// Whether it can set kubelets to an external cloud provider, and make each Node name its VM.
    fn can_use_cloud_provider(&self) -> bool {
        false
    }

    /// Fills in the defaults that are ours to choose, so that the record outlives a change of them.
    fn fill_defaults(&self, _settings: &mut ClusterSettings, _is_ipv6: bool) {}

    /// The subnets that it would use.
    fn subnets(&self, settings: &ClusterSettings, is_ipv6: bool) -> Subnets;

    /// Refuses addresses and subnets that it cannot join into one network.
    fn check_network(&self, _layout: &Topology) -> Result<(), String> {
        Ok(())
    }

    /// Adapts the layout of a step's inventory to the installer's needs. The `dead` await an ungraceful removal.
    fn arrange(&self, _step: &Step, _layout: &mut Topology, _dead: &[NodeName]) {}

    /// How much the step needs this member to answer.
    fn need(&self, step: &Step, member: &Member, layout: &Topology) -> Need;

    /// A member that is among `contacts` is reached at the address given there.
    fn inventory(&self, cluster: &Topology, contacts: &[SshTarget]) -> inventory::Inventory;

    /// What else its Job reads, beside `hosts.ini`.
    fn files(&self, _step: &Step, _layout: &Topology, _contacts: &[SshTarget]) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// The shell that follows the prelude.
    fn script(&self) -> &'static str;

    fn arguments(&self, step: &Step, layout: &Topology, operator: &InstallerSettings) -> Vec<String>;

    fn privilege(&self) -> Privilege;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Subnets {
    pub pods: IpNet,
    pub services: IpNet,
}

impl Subnets {
    /// The cluster's own subnets, or else these.
    fn or(settings: &ClusterSettings, pods: &'static str, services: &'static str) -> Self {
        let literal = |network: &str| network.parse().expect("a literal network parses");
        Self {
            pods: settings.pod_subnet.unwrap_or_else(|| literal(pods)),
            services: settings.service_subnet.unwrap_or_else(|| literal(services)),
        }
    }

    fn write_to(self, settings: &mut ClusterSettings) {
        settings.pod_subnet = Some(self.pods);
        settings.service_subnet = Some(self.services);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Required,
    /// The step goes on without it.
    Optional,
    /// The step must not contact it.
    Untouched,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    /// Privileged, on the host's network, with a host path.
    Host,
    /// Root in the container, with no capabilities.
    Root,
    NonRoot,
}
