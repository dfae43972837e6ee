//! What the planner is shown of the management cluster.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        batch::v1::Job,
        core::v1::{ConfigMap, ContainerStatus, Pod, Secret},
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::{ResourceExt, api::DynamicObject};

use super::cloud_provider;
use crate::{
    crd::{InstallerKind, keys},
    domain::*,
};

/// The namespace that the Go operator put every Job in.
pub const LEGACY_JOB_NAMESPACE: &str = "default";
/// The keys of the SSH Secret that let an installer log in.
pub const CREDENTIAL_KEYS: [&str; 3] = ["id_rsa", "ssh-privatekey", "password"];

#[derive(Clone, Debug)]
pub struct Observed {
    pub provisioning: DynamicObject,
    pub record: StoredRecord,
    pub inventory: Option<ConfigMap>,
    pub address_map: Option<ConfigMap>,
    pub kubeconfig: Option<Secret>,
    pub credentials: Credentials,
    /// Those of [`Lookups::jobs`] that exist.
    pub jobs: Vec<Job>,
    /// The pods of this Provisioning's Jobs.
    pub pods: Vec<PodFacts>,
    /// Why admission refuses the running Job a pod, if it does.
    pub pod_refusal: Option<String>,
    /// The Software resources that name this cluster.
    pub software: Vec<DynamicObject>,
    /// `None` until the cluster has been asked.
    pub health: Option<Health>,
    /// `None` until the cluster has been asked.
    pub child_operator: Option<ChildState>,
    /// The networks of the cluster that the operator runs in.
    pub parent: Arc<Networks>,
    pub cloud_provider: cloud_provider::Found,
    /// Where a new run would stand in line, if it could not start at once.
    pub place: Option<usize>,
    /// Whether the Provisioning is being deleted because its CRD is.
    pub is_uninstalling: bool,
}

impl Observed {
    /// A Provisioning for which nothing exists yet, and whose SSH Secret is taken on trust.
    pub fn new(provisioning: DynamicObject) -> Self {
        Self {
            provisioning,
            record: StoredRecord::Absent,
            inventory: None,
            address_map: None,
            kubeconfig: None,
            credentials: Credentials::Usable,
            jobs: Vec::new(),
            pods: Vec::new(),
            pod_refusal: None,
            software: Vec::new(),
            health: None,
            child_operator: None,
            parent: Arc::default(),
            cloud_provider: cloud_provider::Found::default(),
            place: None,
            is_uninstalling: false,
        }
    }

    pub fn job(&self, key: &Key) -> Option<&Job> {
        self.jobs.iter().find(|job| Key::of(*job) == *key)
    }

    pub fn owns(&self, metadata: &ObjectMeta) -> bool {
        owner(metadata).is_some_and(|owner| owner == Key::of(&self.provisioning))
    }

    pub fn own_kubeconfig(&self) -> Option<&Secret> {
        self.kubeconfig.as_ref().filter(|secret| self.owns(&secret.metadata))
    }

    /// Whether `bpa move` has locked the cluster. The record bears the lock, since every run begins by writing it.
    pub fn is_moving(&self) -> bool {
        let is_locked =
            |metadata: &ObjectMeta| metadata.annotations.as_ref().is_some_and(|all| all.contains_key(keys::MOVING));
        is_locked(&self.provisioning.metadata)
            || matches!(&self.record, StoredRecord::Present(stored) if is_locked(&stored.1))
    }

    pub fn report(&self) -> Option<Report> {
        serde_json::from_str(self.own_kubeconfig()?.annotations().get(keys::REPORT)?).ok()
    }
}

/// The Provisioning that an object was made for.
pub fn owner(metadata: &ObjectMeta) -> Option<Key> {
    Some(Key::new(metadata.namespace.as_ref()?, metadata.annotations.as_ref()?.get(keys::OWNER)?))
}

/// Whether a Job looks like one that the Go operator made for this cluster.
pub fn is_legacy_job(metadata: &ObjectMeta, cluster: &str) -> bool {
    let label = metadata.labels.as_ref().and_then(|labels| labels.get(keys::CLUSTER));
    owner(metadata).is_none() && label.is_some_and(|label| label == cluster)
}

#[derive(Clone, Debug)]
pub enum StoredRecord {
    Absent,
    /// A ConfigMap of that name is someone else's.
    Foreign,
    Unreadable(String),
    Present(Box<(Record, ObjectMeta)>),
}

impl StoredRecord {
    pub fn read(stored: Option<ConfigMap>, provisioning: &Key) -> Self {
        let Some(stored) = stored else { return Self::Absent };
        if owner(&stored.metadata).as_ref() != Some(provisioning) {
            return Self::Foreign;
        }
        match Record::decode(stored.data.unwrap_or_default().get(RECORD_KEY).map_or("", String::as_str)) {
            Ok(record) => Self::Present(Box::new((record, stored.metadata))),
            Err(cause) => Self::Unreadable(cause),
        }
    }

    pub fn decoded(&self) -> Option<&Record> {
        match self {
            Self::Present(stored) => Some(&stored.0),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credentials {
    Usable,
    NoSecret,
    NoKey,
}

impl Credentials {
    pub fn of(secret: Option<&Secret>) -> Self {
        let has =
            |key: &&str| secret.and_then(|secret| secret.data.as_ref()?.get(*key)).is_some_and(|v| !v.0.is_empty());
        match secret {
            None => Self::NoSecret,
            Some(_) if CREDENTIAL_KEYS.iter().any(has) => Self::Usable,
            Some(_) => Self::NoKey,
        }
    }
}

/// The objects that a plan depends on, by name, so that observing never has to list.
#[derive(Clone, Debug, Default)]
pub struct Lookups {
    /// `None` when the spec gives no usable name.
    pub cluster: Option<String>,
    pub ssh_secret: Option<String>,
    pub jobs: Vec<Key>,
}

impl Lookups {
    pub fn new(provisioning: &DynamicObject, record: Option<&Record>) -> Self {
        let key = Key::of(provisioning);
        let wanted = ClusterSpec::parse(provisioning).ok().map(|spec| spec.settings);
        let recorded = record.map(|record| &record.layout.settings);
        let mut jobs = Vec::from_iter(record.and_then(|record| Some(record.attempt.as_ref()?.run.job.clone())));
        let may_adopt = record.is_none_or(|record| {
            !record.installed && record.history.is_empty() && record.attempt.as_ref().is_none_or(|run| !run.launched)
        });
        if let Some(wanted) = wanted.as_ref().filter(|_| may_adopt) {
            jobs.push(key.sibling(job_name(wanted.installer, &wanted.name, 1)));
            if wanted.installer == InstallerKind::Kud {
                jobs.push(Key::new(LEGACY_JOB_NAMESPACE, job_name(wanted.installer, &wanted.name, 1)));
            }
        }
        jobs.sort();
        jobs.dedup();
        Self {
            cluster: recorded
                .or(wanted.as_ref())
                .map(|settings| settings.name.clone())
                .filter(|name| is_dns_name(name)),
            ssh_secret: wanted.as_ref().or(recorded).map(|settings| settings.ssh.secret.clone()),
            jobs,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    Unfinished,
    Succeeded(Option<Time>),
    Failed { at: Option<Time>, message: String },
}

impl JobState {
    pub fn of(job: &Job) -> Self {
        let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let end = conditions.filter(|condition| condition.status == "True").find_map(|condition| {
            let at = condition.last_transition_time.clone();
            match condition.type_.as_str() {
                "Complete" => Some(Self::Succeeded(at)),
                "Failed" => Some(Self::Failed { at, message: condition.message.clone().unwrap_or_default() }),
                _ => None,
            }
        });
        end.unwrap_or(Self::Unfinished)
    }
}

/// An installer's pod, shrunk to what explains its Job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodFacts {
    pub job: String,
    pub job_uid: String,
    /// Whether the installer's container has ever run.
    pub started: bool,
    pub finished: bool,
    /// Why it does not start, or why the kubelet ended it.
    pub trouble: Option<String>,
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exit {
    pub code: i32,
    pub reason: String,
    /// What the Job's script wrote to the termination log.
    pub message: String,
}

impl PodFacts {
    pub fn of(pod: &Pod) -> Option<Self> {
        // Labels, since a Job that is deleted without its pod takes the owner reference with it.
        // Before Kubernetes 1.27 they had no prefix.
        let label =
            |name: &str| pod.labels().get(&format!("batch.kubernetes.io/{name}")).or(pod.labels().get(name)).cloned();
        let (job, job_uid) = label("job-name").zip(label("controller-uid"))?;
        let status = pod.status.clone().unwrap_or_default();
        let phase = status.phase.as_deref().unwrap_or_default();
        let installer = status.container_statuses.iter().flatten().find(|container| container.name != "reporter");
        let state = installer.and_then(|container| container.state.as_ref());
        let exit = state.and_then(|state| state.terminated.clone()).map(|ended| Exit {
            code: ended.exit_code,
            reason: ended.reason.unwrap_or_default(),
            message: ended.message.unwrap_or_default(),
        });
        let started = exit.is_some() || state.is_some_and(|state| state.running.is_some()) || phase == "Running";
        let trouble = cause(&status.reason, &status.message).or_else(|| why_pod_waits(pod).filter(|_| !started));
        let finished = matches!(phase, "Succeeded" | "Failed");
        Some(Self { job, job_uid, started, finished, trouble, exit })
    }
}

/// Why a pod has no node, or a container that does not start.
pub fn why_pod_waits(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let unscheduled = status.conditions.iter().flatten().find(|c| c.type_ == "PodScheduled" && c.status == "False");
    let mut containers = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    unscheduled
        .and_then(|condition| cause(&condition.reason, &condition.message))
        .or_else(|| containers.find_map(blocked))
}

fn blocked(container: &ContainerStatus) -> Option<String> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    match waiting.reason.as_deref()? {
        "ContainerCreating" | "PodInitializing" => None,
        _ => cause(&waiting.reason, &waiting.message),
    }
}

fn cause(reason: &Option<String>, message: &Option<String>) -> Option<String> {
    let parts: Vec<&str> = [reason, message].into_iter().flatten().map(String::as_str).collect();
    (!parts.is_empty()).then(|| crate::text::clip(&parts.join(": "), 500))
}
