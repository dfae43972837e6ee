//! Reads a Job and its pod as the few facts that tell how a run stands.

use k8s_openapi::{
    api::{
        batch::v1::Job,
        core::v1::{ContainerStatus, Pod},
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::ResourceExt;

use crate::{crd::keys, store::owner};

/// The namespace that the Go operator put every Job in.
pub const LEGACY_JOB_NAMESPACE: &str = "default";

/// Whether a Job looks like one that the Go operator made for this cluster.
pub fn is_legacy_job(metadata: &ObjectMeta, cluster: &str) -> bool {
    let label = metadata.labels.as_ref().and_then(|labels| labels.get(keys::CLUSTER));
    owner(metadata).is_none() && label.is_some_and(|label| label == cluster)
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
