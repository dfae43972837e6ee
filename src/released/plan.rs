//! The planner, with the first release's types for its input and its result.
//!
//! [`Writes`] has no field for the marks on released machines, so a program that carries it out makes none. Nor can an
//! order say that a BareMetalHost reads Ignition, so such a host gets no order.

use std::{sync::Arc, time::Duration};

use ipnet::IpNet;
use k8s_openapi::{
    api::{
        batch::v1::Job,
        core::v1::{ConfigMap, Secret},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::api::DynamicObject;

use super::record::Record;
use crate::{
    crd::{FirstBoot, ProvisioningStatus, Reason},
    domain::{ChildState, Health, HostIndex, Key, Networks, PoolMachine, Report, Run, Scope, Ssh, WantedNode},
    installers::InstallerSettings,
    planner::{self, Effects, Snapshot, objects::Object},
    store::{self, ClaimIndex},
    templates::Templates,
};
pub use crate::{
    planner::{
        Action, CREDENTIAL_KEYS, CreateRequest, Credentials, Decision, Deletion, Exit, JobState, LEGACY_JOB_NAMESPACE,
        Launch, Lookups, PROMPT_PLACES, PodFacts, RecordWrite, Release, WorkloadWatch, child, conditions,
        is_legacy_job, status_after_failure, why_pod_waits,
    },
    store::owner,
};

#[deprecated = "renamed to `WorkloadWatch`"]
pub type Follow = WorkloadWatch;
#[deprecated = "renamed to `CreateRequest`"]
pub type Order = CreateRequest;

pub mod cloud_provider {
    pub use crate::planner::cloud_provider::{APP, APP_LABEL, BALANCER_LABEL, Found, kinds};

    pub fn rules() -> Vec<serde_json::Value> {
        crate::manifests::cloud_provider::policy_rules().iter().map(|rule| serde_json::json!(rule)).collect()
    }
}

pub mod objects {
    pub use crate::planner::objects::{Object, ObjectBuilder as Objects, address_map};
}

pub mod software {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::{Decision, DynamicObject, Record};
    use crate::crd::SoftwareStatus;

    pub fn status(software: &DynamicObject, record: Option<&Record>, now: Time) -> (Decision, SoftwareStatus) {
        crate::planner::software::status(software, record.and_then(|record| record.to_current().ok()).as_ref(), now)
    }
}

pub struct Input<'a> {
    pub observed: &'a Observed,
    pub index: &'a HostIndex,
    pub ledger: &'a ClaimIndex,
    pub scope: Scope,
    pub settings: &'a InstallerSettings,
    pub templates: &'a Templates,
}

#[derive(Debug)]
pub struct Plan {
    pub action: Action,
    pub decision: Decision,
    pub status: ProvisioningStatus,
    pub inventory: Option<String>,
    pub pod_subnet: Option<IpNet>,
    pub writes: Writes,
    pub follow: Option<WorkloadWatch>,
    pub recheck: Option<Duration>,
    pub wants_any_host: bool,
}

pub fn plan(Input { observed, index, ledger: claims, scope, settings, templates }: Input) -> Plan {
    // A `WorkloadWatch` cannot say that its addresses are another site's.
    let is_local = observed.provisioning.data["spec"]["ssh"]["bastion"].is_null();
    let input = planner::Input { snapshot: &observed.to_current(), index, claims, scope, settings, templates };
    let planner::Plan {
        action,
        decision,
        status,
        inventory,
        pod_subnet,
        effects,
        workload: follow,
        recheck,
        wants_any_host,
        ..
    } = planner::plan(input);
    Plan {
        action,
        decision,
        status,
        inventory,
        pod_subnet,
        writes: Writes::from_current(effects),
        follow: follow.filter(|_| is_local),
        recheck,
        wants_any_host,
    }
}

impl Plan {
    pub fn is_complete(&self) -> bool {
        let has_stages =
            |record: &Record| !record.pool_machines.is_empty() || record.layout.settings.cloud_provider.is_some();
        matches!(self.decision.reason, Reason::Installing | Reason::Installed)
            && !self.writes.outcome.as_ref().is_some_and(has_stages)
    }

    pub fn note_hindrance(&mut self, hindrance: String) {
        let has_launched = self.writes.launch.is_some();
        self.recheck =
            Some(planner::note_provider_error(&mut self.decision, &mut self.status, has_launched, hindrance));
    }
}

#[derive(Debug, Default)]
pub struct Writes {
    pub releases: Vec<Release>,
    pub delete_jobs: Vec<Run>,
    pub delete_objects: Vec<Deletion>,
    pub record: RecordWrite,
    pub stop_job: Option<Run>,
    pub claims: Vec<Key>,
    pub objects: Vec<Object>,
    pub launch: Option<Launch>,
    pub orders: Vec<CreateRequest>,
    pub pool_nodes: Vec<WantedNode>,
    pub login: Option<Ssh>,
    pub destroy: Vec<PoolMachine>,
    pub cloud_provider: Vec<Object>,
    pub let_go: bool,
    pub outcome: Option<Record>,
}

impl Writes {
    fn from_current(effects: Effects) -> Self {
        let Effects {
            releases,
            delete_jobs,
            delete_objects,
            record,
            stop_job,
            claims,
            objects,
            launch,
            mut create,
            pool_nodes,
            login,
            destroy,
            cloud_provider,
            ..
        } = effects;
        if let Some(record) = &effects.outcome {
            create.retain(|order| record.first_boot_of(&order.machine) == FirstBoot::CloudInit);
        }
        let (let_go, outcome) =
            (effects.remove_finalizer, effects.outcome.and_then(|record| Record::from_current(&record).ok()));
        Self {
            releases,
            delete_jobs,
            delete_objects,
            record,
            stop_job,
            claims,
            objects,
            launch,
            orders: create,
            pool_nodes,
            login,
            destroy,
            cloud_provider,
            let_go,
            outcome,
        }
    }

    pub fn is_empty(&self) -> bool {
        let lists = [
            self.releases.len(),
            self.delete_jobs.len(),
            self.delete_objects.len(),
            self.claims.len(),
            self.objects.len(),
            self.orders.len(),
            self.destroy.len(),
            self.cloud_provider.len(),
        ];
        matches!(self.record, RecordWrite::Keep)
            && lists == [0; 8]
            && self.stop_job.is_none()
            && self.launch.is_none()
            && !self.let_go
    }
}

#[derive(Clone, Debug)]
pub struct Observed {
    pub provisioning: DynamicObject,
    pub record: StoredRecord,
    pub inventory: Option<ConfigMap>,
    pub address_map: Option<ConfigMap>,
    pub kubeconfig: Option<Secret>,
    pub credentials: Credentials,
    pub jobs: Vec<Job>,
    pub pods: Vec<PodFacts>,
    pub pod_refusal: Option<String>,
    pub software: Vec<DynamicObject>,
    pub health: Option<Health>,
    pub child_operator: Option<ChildState>,
    pub parent: Arc<Networks>,
    pub cloud_provider: cloud_provider::Found,
    pub place: Option<usize>,
    pub is_uninstalling: bool,
}

/// Builds one of `Observed` and `Snapshot` from the other: the fields that they share, and then those given.
macro_rules! with_shared_fields {
    ($from:ident => $to:ident { $($rest:tt)* }) => {
        $to {
            provisioning: $from.provisioning, inventory: $from.inventory, address_map: $from.address_map,
            kubeconfig: $from.kubeconfig, credentials: $from.credentials, jobs: $from.jobs, pods: $from.pods,
            pod_refusal: $from.pod_refusal, software: $from.software, health: $from.health,
            child_operator: $from.child_operator, parent: $from.parent, cloud_provider: $from.cloud_provider,
            is_uninstalling: $from.is_uninstalling, $($rest)*
        }
    };
}

impl Observed {
    pub(super) fn from_current(current: Snapshot) -> Self {
        with_shared_fields!(current => Self { record: StoredRecord::from_current(current.record), place: current.queue_position })
    }

    fn to_current(&self) -> Snapshot {
        let (observed, record, blank) =
            (self.clone(), self.record.to_current(), Snapshot::new(self.provisioning.clone()));
        with_shared_fields!(observed => Snapshot { record, queue_position: observed.place, ..blank })
    }

    pub fn new(provisioning: DynamicObject) -> Self {
        Self::from_current(Snapshot::new(provisioning))
    }

    pub fn job(&self, key: &Key) -> Option<&Job> {
        self.jobs.iter().find(|job| Key::of(*job) == *key)
    }

    pub fn owns(&self, metadata: &ObjectMeta) -> bool {
        owner(metadata) == Some(Key::of(&self.provisioning))
    }

    pub fn own_kubeconfig(&self) -> Option<&Secret> {
        self.kubeconfig.as_ref().filter(|secret| self.owns(&secret.metadata))
    }

    pub fn is_moving(&self) -> bool {
        self.to_current().is_moving()
    }

    pub fn report(&self) -> Option<Report> {
        self.to_current().result().map(|result| result.report)
    }
}

#[derive(Clone, Debug)]
pub enum StoredRecord {
    Absent,
    Foreign,
    Unreadable(String),
    Present(Box<(Record, ObjectMeta)>),
}

impl StoredRecord {
    pub(super) fn from_current(current: store::StoredRecord) -> Self {
        match current {
            store::StoredRecord::Absent => Self::Absent,
            store::StoredRecord::Foreign => Self::Foreign,
            store::StoredRecord::Unreadable(cause) => Self::Unreadable(cause),
            store::StoredRecord::Present(record, metadata) => Record::from_current(&record)
                .map_or_else(Self::Unreadable, |record| Self::Present(Box::new((record, *metadata)))),
        }
    }

    pub(super) fn to_current(&self) -> store::StoredRecord {
        match self {
            Self::Absent => store::StoredRecord::Absent,
            Self::Foreign => store::StoredRecord::Foreign,
            Self::Unreadable(cause) => store::StoredRecord::Unreadable(cause.clone()),
            Self::Present(stored) => stored.0.to_current().map_or_else(store::StoredRecord::Unreadable, |record| {
                store::StoredRecord::Present(Box::new(record), Box::new(stored.1.clone()))
            }),
        }
    }

    pub fn read(stored: Option<ConfigMap>, provisioning: &Key) -> Self {
        Self::from_current(store::StoredRecord::read(stored.as_ref(), provisioning))
    }

    pub fn decoded(&self) -> Option<&Record> {
        if let Self::Present(stored) = self { Some(&stored.0) } else { None }
    }
}

impl Lookups {
    pub fn new(provisioning: &DynamicObject, record: Option<&Record>) -> Self {
        Self::of(provisioning, record.and_then(|record| record.to_current().ok()).as_ref())
    }
}
