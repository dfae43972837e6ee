//! Our resource types, and minimal views of other people's.

pub use crate::{
    crd::{
        Approval, BareMetalPool, CloudProvider, DataVolume, DeletionPolicy, FirstBoot, HostImage, InstallerKind,
        KubeVirtPool, LibvirtPool, MAX_NODES, NodeEntry, NodeSpec, NodeStatus, Phase, PlanStatus, PoolRole, PoolSpec,
        Provisioning, ProvisioningSpec, ProvisioningStatus, Reason, RunStatus, Software, SoftwareNodeStatus,
        SoftwareSpec, SoftwareStatus, SshSpec, VirtletPool, is_kind, items, keys, parsed, read_spec, read_status,
        resource,
    },
    views::{addresses, baremetalhost, kubevirt, networks, virtlet},
};
