//! The sources that feed the host index: followed by `bpa run`, and read once by the other commands.

mod hub;
pub mod objects;

use std::path::PathBuf;

pub use hub::{Hub, Notice};
use kube::Client;
use tokio::task::JoinSet;

use crate::model::HostIndex;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Sources")]
pub struct SourceSettings {
    /// A DHCP lease file, or a folder of them; repeatable
    #[arg(long, value_name = "PATH", env = "BPA_LEASES", value_delimiter = ',')]
    pub leases: Vec<PathBuf>,

    /// Use a lease that has run out when there is no better evidence
    #[arg(long, env = "BPA_ACCEPT_EXPIRED_LEASES")]
    pub accept_expired_leases: bool,

    /// Read BareMetalHosts from this namespace only; repeatable [default: all]
    #[arg(long = "host-namespace", value_name = "NAMESPACE", env = "BPA_HOST_NAMESPACE", value_delimiter = ',')]
    pub host_namespaces: Vec<String>,

    /// Believe the VM pods and VMIs of this namespace, besides a Provisioning's own; repeatable
    #[arg(long = "vm-namespace", value_name = "NAMESPACE", env = "BPA_VM_NAMESPACE", value_delimiter = ',')]
    pub vm_namespaces: Vec<String>,
}

/// Starts one task for each source. `namespaces` are those of the Provisionings; none means all.
///
/// Every feed has a state before this returns, so that no plan can mistake a source not yet started for an empty one.
pub fn follow(client: &Client, settings: &SourceSettings, namespaces: &[String], hub: &Hub, tasks: &mut JoinSet<()>) {
    objects::follow(client, settings, namespaces, hub, tasks);
}

/// Reads the sources that are not Kubernetes objects, once.
pub async fn read_local(_settings: &SourceSettings, _index: &mut HostIndex) -> anyhow::Result<()> {
    Ok(())
}
