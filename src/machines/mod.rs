//! Makes and destroys the machines of pools, one file for each kind. The planner has decided which.
//!
//! Everything here can be repeated after a crash at any point, and touches nothing that is not its owner's.

mod baremetal;
pub mod first_boot;
mod kubevirt;
#[cfg_attr(not(feature = "libvirt"), path = "libvirt/absent.rs")]
mod libvirt;
mod owned;
mod virtlet;

use kube::Client;

use crate::{
    client::CallError,
    domain::{ClusterSettings, InfrastructureRef, Key, MachineTemplate, PoolMachine, WantedNode},
    error::describe,
    sources::Hypervisor,
    templates::Templates,
};

/// What a provider needs to make or destroy a machine, besides the machine's template.
pub struct ProviderContext<'a> {
    pub client: &'a Client,
    pub templates: &'a Templates,
    pub hypervisors: &'a [Hypervisor],
    /// The Provisioning. Objects are marked as ours with its name, since its UID does not survive a restore.
    pub owner: &'a Key,
    pub cluster: &'a ClusterSettings,
    /// The nodes that the pools' machines will become.
    pub nodes: &'a [WantedNode],
}

/// Why a machine cannot be made or destroyed now, and what the user can do. Status shows it, and the call is retried.
#[derive(Debug, PartialEq)]
pub struct ProviderError(pub String);

impl From<CallError> for ProviderError {
    fn from(error: CallError) -> Self {
        Self(describe(&error))
    }
}

/// Finds whatever would stop [`make`], and changes nothing. Every machine is checked before any is made.
pub async fn check(
    context: &ProviderContext<'_>,
    machine: &PoolMachine,
    template: &MachineTemplate,
) -> Result<(), ProviderError> {
    match template {
        MachineTemplate::BareMetal(template) => baremetal::check(context, machine, template).await,
        MachineTemplate::Libvirt(pool) => libvirt::check(context, machine, pool).await,
        MachineTemplate::KubeVirt(template) => kubevirt::check(context, machine, template).await,
        MachineTemplate::Virtlet(template) => virtlet::check(context, machine, template).await,
    }
}

/// Makes whatever part of the machine is missing. It does not wait for the machine to boot.
pub async fn make(
    context: &ProviderContext<'_>,
    machine: &PoolMachine,
    template: &MachineTemplate,
) -> Result<(), ProviderError> {
    match template {
        MachineTemplate::BareMetal(template) => baremetal::make(context, machine, template).await,
        MachineTemplate::Libvirt(pool) => libvirt::make(context, machine, pool).await,
        MachineTemplate::KubeVirt(template) => kubevirt::make(context, machine, template).await,
        MachineTemplate::Virtlet(template) => virtlet::make(context, machine, template).await,
    }
}

/// Succeeds once nothing of ours is left of the machine. Until then, the error says what it is waiting for.
pub async fn destroy(context: &ProviderContext<'_>, machine: &PoolMachine) -> Result<(), ProviderError> {
    match &machine.place {
        InfrastructureRef::BareMetal { host, .. } => baremetal::destroy(context, host).await,
        InfrastructureRef::Libvirt { .. } => libvirt::destroy(context, machine).await,
        InfrastructureRef::KubeVirt { .. } => kubevirt::destroy(context, machine).await,
        InfrastructureRef::Virtlet { .. } => virtlet::destroy(context, machine).await,
    }
}

#[deprecated = "renamed to `ProviderContext`"]
pub type Workshop<'a> = ProviderContext<'a>;
#[deprecated = "renamed to `ProviderError`"]
pub use ProviderError as Hindrance;
