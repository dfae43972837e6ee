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

/// What making a machine takes, besides its recipe.
pub struct Workshop<'a> {
    pub client: &'a Client,
    pub templates: &'a Templates,
    pub hypervisors: &'a [Hypervisor],
    /// The Provisioning. Its name marks what is ours, since its UID does not survive a restore.
    pub owner: &'a Key,
    pub cluster: &'a ClusterSettings,
    /// The nodes that the pools' machines are to be.
    pub nodes: &'a [WantedNode],
}

/// Why a machine cannot be made or destroyed just now, with the next step. It is shown in status, and tried again.
#[derive(Debug, PartialEq)]
pub struct Hindrance(pub String);

impl From<CallError> for Hindrance {
    fn from(error: CallError) -> Self {
        Self(describe(&error))
    }
}

/// Finds whatever would stop [`make`], and changes nothing. Every machine is checked before any is made.
pub async fn check(workshop: &Workshop<'_>, machine: &PoolMachine, recipe: &MachineTemplate) -> Result<(), Hindrance> {
    match recipe {
        MachineTemplate::BareMetal(recipe) => baremetal::check(workshop, machine, recipe).await,
        MachineTemplate::Libvirt(pool) => libvirt::check(workshop, machine, pool).await,
        MachineTemplate::KubeVirt(recipe) => kubevirt::check(workshop, machine, recipe).await,
        MachineTemplate::Virtlet(recipe) => virtlet::check(workshop, machine, recipe).await,
    }
}

/// Makes whatever part of the machine is missing. It does not wait for the machine to boot.
pub async fn make(workshop: &Workshop<'_>, machine: &PoolMachine, recipe: &MachineTemplate) -> Result<(), Hindrance> {
    match recipe {
        MachineTemplate::BareMetal(recipe) => baremetal::make(workshop, machine, recipe).await,
        MachineTemplate::Libvirt(pool) => libvirt::make(workshop, machine, pool).await,
        MachineTemplate::KubeVirt(recipe) => kubevirt::make(workshop, machine, recipe).await,
        MachineTemplate::Virtlet(recipe) => virtlet::make(workshop, machine, recipe).await,
    }
}

/// Succeeds once nothing of ours is left of the machine. While it is still going, the hindrance says so.
pub async fn destroy(workshop: &Workshop<'_>, machine: &PoolMachine) -> Result<(), Hindrance> {
    match &machine.place {
        InfrastructureRef::BareMetal { host, .. } => baremetal::destroy(workshop, host).await,
        InfrastructureRef::Libvirt { .. } => libvirt::destroy(workshop, machine).await,
        InfrastructureRef::KubeVirt { .. } => kubevirt::destroy(workshop, machine).await,
        InfrastructureRef::Virtlet { .. } => virtlet::destroy(workshop, machine).await,
    }
}
