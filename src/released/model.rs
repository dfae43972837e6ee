//! The validated vocabulary: MACs, names, the spec, the host index and the record.

// An alias cannot stand for an enum in a `use`, so these are re-exports.
pub use super::record::{Attempt, PastRun, Record, Step};
#[deprecated = "renamed to `Exclusion`"]
pub use crate::domain::Exclusion as Barred;
#[deprecated = "renamed to `Indeterminate`"]
pub use crate::domain::Indeterminate as Unfinished;
#[deprecated = "renamed to `InfrastructureRef`"]
pub use crate::domain::InfrastructureRef as Place;
#[deprecated = "renamed to `MachineTemplate`"]
pub use crate::domain::MachineTemplate as Recipe;
#[deprecated = "renamed to `ObservationFlag`"]
pub use crate::domain::ObservationFlag as Caveat;
#[deprecated = "renamed to `SourceState`"]
pub use crate::domain::SourceState as FeedState;
pub use crate::domain::{
    Capacity, ChildState, ClusterSettings, ClusterSpec, Consumer, Endpoint, Evidence, Exclusion, Facts, Failure,
    Health, HostIndex, HostKeys, HostState, Indeterminate, InfrastructureRef, KUBECONFIG_KEY, Key, Kubeconfig, Labels,
    Mac, MacError, MachineState, MachineTemplate, Member, MultiMap, Networks, NodeHealth, NodeName, Observation,
    ObservationFlag, Origin, OriginKind, Outcome, Package, PackageLists, Pool, PoolMachine, Report, Resolution,
    Revision, Roles, Run, Scope, Size, SoftwareResult, Source, SourceInstance, SourceState, Ssh, SshTarget, Topology,
    Vars, Verdict, Version, WantedNode, address_map_name, check_vars, cloud_provider_name, cluster_name,
    default_cluster_name, first_boot_secret_name, free_range, inventory_name, is_dns_name, is_usable, job_name,
    kubeconfig_name, nearest, not_synced_reason, other_holder, overlap, parse_address, parse_bytes, parse_known_hosts,
    record_name, render_known_hosts, reporter_name, resolve, selector, short_hash, surroundings, vm_mac, vm_name,
};
pub use crate::store::{Basis, ClaimIndex, Claims, RECORD_KEY};

#[deprecated = "renamed to `Topology`"]
pub type Layout = Topology;
#[deprecated = "renamed to `SshTarget`"]
pub type Contact = SshTarget;
#[deprecated = "renamed to `ClaimIndex`"]
pub type Ledger = ClaimIndex;
#[deprecated = "renamed to `Claims`"]
pub type Holding = Claims;
#[deprecated = "renamed to `Observation`"]
pub type Sighting = Observation;
#[deprecated = "renamed to `SourceInstance`"]
pub type Feed = SourceInstance;

#[deprecated = "renamed to `not_synced_reason`"]
pub fn doubt(index: &HostIndex, resolution: &Resolution, scope: &Scope) -> Option<String> {
    not_synced_reason(index, resolution, scope)
}

impl HostIndex {
    #[deprecated = "renamed to `sources`"]
    pub fn feeds(&self) -> impl Iterator<Item = (&SourceInstance, &SourceState)> {
        self.sources()
    }

    #[deprecated = "renamed to `observations`"]
    pub fn sightings(&self, mac: Mac) -> impl Iterator<Item = (&Origin, &Observation)> {
        self.observations(mac)
    }

    #[deprecated = "renamed to `observations_at`"]
    pub fn sightings_at(&self, address: std::net::IpAddr) -> impl Iterator<Item = (&Origin, &Observation)> {
        self.observations_at(address)
    }
}

impl ClaimIndex {
    #[deprecated = "renamed to `active_runs`"]
    pub fn runners(&self) -> std::collections::BTreeSet<&Key> {
        self.active_runs()
    }

    #[deprecated = "renamed to `with_cluster_name`"]
    pub fn namesakes(&self, cluster: &str) -> impl Iterator<Item = (&Key, super::api::InstallerKind)> {
        self.with_cluster_name(cluster)
    }
}
