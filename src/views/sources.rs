//! The kinds of Kubernetes object that are address sources. A new one needs a view here and a row in [`SOURCES`].

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{ApiResource, DynamicObject, ObjectMeta};

use super::{baremetalhost, kubevirt, leases, virtlet};
use crate::{
    crd::keys,
    domain::{Details, Facts, OriginKind},
};

pub struct ObjectSource {
    pub kind: OriginKind,
    pub resource: fn() -> ApiResource,
    /// A field selector that spares us objects that cannot matter.
    pub fields: &'static str,
    /// Whether an object is worth parsing.
    pub may_matter: fn(&ObjectMeta) -> bool,
    pub facts: fn(&DynamicObject) -> Facts,
}

impl ObjectSource {
    /// A label selector that spares us objects that cannot matter.
    pub(crate) fn labels(&self) -> &'static str {
        if self.kind == OriginKind::LeaseFile { keys::LEASES } else { "" }
    }

    /// The facts, with what the released type has no room for.
    pub(crate) fn view(&self, object: &DynamicObject) -> (Facts, Details) {
        match self.kind {
            OriginKind::BareMetalHost => ((self.facts)(object), baremetalhost::host_details(object)),
            OriginKind::VirtletPod => virtlet::read_pod(object),
            OriginKind::VirtualMachineInstance => kubevirt::read_instance(object),
            OriginKind::LeaseFile => leases::read_config_map(object),
            OriginKind::HardwareData | OriginKind::LibvirtDomain => ((self.facts)(object), Details::default()),
        }
    }
}

/// The watches, the operator's RBAC rules and the kinds that `-f` reads all come from this table.
pub static SOURCES: &[ObjectSource] = &[
    ObjectSource {
        kind: OriginKind::BareMetalHost,
        resource: baremetalhost::host_resource,
        fields: "",
        may_matter: |_| true,
        facts: baremetalhost::host_facts,
    },
    ObjectSource {
        kind: OriginKind::HardwareData,
        resource: baremetalhost::hardware_resource,
        fields: "",
        may_matter: |_| true,
        facts: baremetalhost::hardware_facts,
    },
    ObjectSource {
        kind: OriginKind::VirtletPod,
        resource: || ApiResource::erase::<Pod>(&()),
        fields: "status.phase=Running",
        may_matter: virtlet::is_vm,
        facts: |pod| virtlet::read_pod(pod).0,
    },
    ObjectSource {
        kind: OriginKind::VirtualMachineInstance,
        resource: kubevirt::instance_resource,
        fields: "",
        may_matter: |_| true,
        facts: |instance| kubevirt::read_instance(instance).0,
    },
    ObjectSource {
        kind: OriginKind::LeaseFile,
        resource: || ApiResource::erase::<ConfigMap>(&()),
        fields: "",
        may_matter: leases::is_labelled,
        facts: |map| leases::read_config_map(map).0,
    },
];
