//! The validated vocabulary that every later stage works with. Pure: no client, file or clock.

mod additions;
mod addons;
mod addressing;
mod backups;
mod bastion;
mod certificates;
pub mod class;
mod evidence;
mod health;
mod import;
mod index;
mod key;
mod kubeconfig;
mod locate;
mod mac;
mod metadata;
mod moves;
mod multimap;
mod names;
mod networks;
mod packages;
mod pool;
mod remediation;
mod report;
mod requests;
mod resolve;
mod run;
mod settings;
mod spec;
mod state;
mod support;
mod topology;
mod vars;
mod version;
mod window;

use additions::Additions;
pub use addons::{Addon, AddonContent, AddonResults, Chart, NETWORK_PLUGIN, RecordedAddon, VALUES_KEY};
pub use addressing::Addressing;
pub use backups::{BackupPolicy, BackupState, BackupStore, Catalog, Ticket};
pub use bastion::{Bastion, BastionKeys, Jump, unpasted_key};
pub use certificates::{Certificates, KubeconfigDates, NodeCertificates, Validity};
pub use class::{Adopted, Class};
pub use evidence::{
    Capacity, Consumer, Details, Exclusion, Facts, HostState, Labels, Observation, ObservationFlag, Origin, OriginKind,
    Progress, Revision, Source, SourceInstance, SourceState, VmPart, is_usable, parse_address,
};
pub use health::{ChildState, Health, NodeHealth};
pub use import::FoundCluster;
pub use index::HostIndex;
pub use key::Key;
pub use kubeconfig::{KUBECONFIG_KEY, Kubeconfig};
pub use locate::{Located, Locator, Rival, resolve};
pub use mac::{Mac, MacError};
pub use moves::{Debt, Finding, Move, Sighting};
pub use multimap::MultiMap;
pub use names::{
    NodeName, address_map_name, cloud_provider_name, default_cluster_name, first_boot_secret_name, inventory_name,
    is_dns_name, is_mistyped_address, job_name, kubeconfig_name, record_name, reporter_name, short_hash, vm_name,
};
pub use networks::{Networks, free_range, overlap, surroundings};
pub use packages::{Package, PackageLists};
pub use pool::{
    InfrastructureRef, MachineState, MachineTemplate, Pool, PoolMachine, Size, parse_bytes, root_disk_name, selector,
    vm_mac,
};
pub use remediation::{Case, Power, RemediationPolicy, Reply};
pub use report::{
    FailureCause, HostKeys, HostResults, RESULT_KEY, Report, RunResult, parse_known_hosts, render_known_hosts,
};
pub use requests::{Requests, request_annotation, requests_of, unhandled};
pub use resolve::{Evidence, Outcome, Resolution, Scope, Verdict, nearest, not_synced_reason, other_holder};
pub use run::{Failure, Run, SshTarget};
pub use settings::{FieldSettings, changed_fixed_setting, differences, settings_hash, unappliable, virtual_ip_of};
pub use spec::{ClusterSpec, Policy, WantedNode, check_settings, cluster_name, named_macs};
pub use state::{ClusterState, SoftwareResult, SoftwareResults};
pub use support::{Minor, Support};
pub use topology::{ClusterSettings, Endpoint, Indeterminate, Member, Roles, Ssh, Topology};
pub use vars::{Vars, check_vars};
pub use version::Version;
pub use window::Window;
