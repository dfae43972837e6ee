//! The watches on our own resources and objects. Each keeps [`State`] current and wakes whom its changes concern.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::{
    api::{
        batch::v1::Job,
        core::v1::{ConfigMap, Event, Pod, Secret},
    },
    jiff::Timestamp,
};
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use tokio::task::JoinSet;

use super::{Context, agenda::Echo, line, state::State, wake::Interest};
use crate::{
    client::{kind, typed},
    crd::{Provisioning, Software, items, keys},
    domain::{Basis, Claims, Key, SourceState},
    lazy::Lazy,
    planner::{LEGACY_JOB_NAMESPACE, PodFacts, StoredRecord, cloud_provider, owner},
    sources::{Hub, Notice},
    text::clip,
    watch::{Change, Metadata, SMALL_PAGE, Watch, Watched},
};

/// The host index, wired to wake the clusters that its changes concern.
pub fn hub(state: &Arc<State>) -> Hub {
    let state = state.clone();
    Hub::new(move |notice| match notice {
        Notice::Macs(macs, revision) => state.wake_macs(macs, revision.map(Echo::Written)),
        Notice::Feed(SourceState::Syncing) => {}
        Notice::Feed(_) => state.interests.lock().all().for_each(|key| state.clusters.wake(key)),
    })
}

pub fn is_loading(hub: &Hub) -> bool {
    hub.index().sources().any(|(_, state)| *state == SourceState::Syncing)
}

pub fn start(context: &Arc<Context>, tasks: &mut JoinSet<()>) {
    let all = [String::new()];
    let namespaces = if context.settings.namespaces.is_empty() { &all[..] } else { &context.settings.namespaces };
    let ours = format!("{}={}", keys::MANAGED_BY, keys::OPERATOR);
    let mut spawner = Spawner { context, tasks };
    for namespace in namespaces {
        let watch = |resource| Watch::new(resource, namespace);
        spawner.spawn(watch(kind::<Provisioning>()).pages_of(SMALL_PAGE), on_provisioning);
        spawner.spawn(watch(kind::<Software>()), on_software);
        spawner.spawn(watch(kind::<Pod>()).labels(&ours).pages_of(SMALL_PAGE), on_pod);
        spawner.spawn(watch(kind::<Event>()).fields("reason=FailedCreate,involvedObject.kind=Job"), on_pod_refusal);
        spawner.spawn(watch(kind::<Job>()).labels(keys::CLUSTER).pages_of(SMALL_PAGE), on_cluster_object(job_echo));
        spawner.spawn(
            watch(kind::<ConfigMap>()).labels(&format!("{},!{}", keys::CLUSTER, keys::RECORD)),
            on_cluster_object(written::<Metadata>),
        );
        for resource in cloud_provider::kinds().into_iter().filter(|resource| *resource != kind::<ConfigMap>()) {
            let label = format!("{}={}", cloud_provider::APP_LABEL, cloud_provider::APP);
            spawner.spawn(watch(resource).labels(&format!("{ours},{label}")), on_cluster_object(written::<Metadata>));
        }
        let mut on_own_secret = on_cluster_object(written::<Metadata>);
        spawner.spawn(watch(kind::<Secret>()), move |state: &State, key: Key, secret: Option<Metadata>| {
            state.wake_interested(&Interest::Secret(key.clone()));
            on_own_secret(state, key, secret);
        });
    }
    // Machines are shared across namespaces, so every record counts, whoever acts on it.
    spawner.spawn(
        Watch::new(kind::<ConfigMap>(), "").labels(keys::RECORD),
        on_record(context.settings.namespaces.clone()),
    );
    if !namespaces.iter().any(|namespace| namespace.is_empty() || namespace == LEGACY_JOB_NAMESPACE) {
        spawner
            .spawn(Watch::new(kind::<Job>(), LEGACY_JOB_NAMESPACE).labels(keys::CLUSTER), on_cluster_object(job_echo));
    }
}

struct Spawner<'a> {
    context: &'a Arc<Context>,
    tasks: &'a mut JoinSet<()>,
}

impl Spawner<'_> {
    /// `on` gets each object, or `None` once it is gone.
    fn spawn<K: Watched>(&mut self, watch: Watch, mut on: impl FnMut(&State, Key, Option<K>) + Send + 'static) {
        let state = self.context.state.clone();
        let plural = watch.resource.plural.clone();
        let name =
            format!("{} {}", Key::new(&watch.namespace, &plural), watch.config.label_selector.as_deref().unwrap_or(""));
        let name = name.trim_end().to_owned();
        state.set_unloaded(&name, Some("loading".into()));
        let mut last = SourceState::Syncing;
        self.tasks.spawn(watch.follow(self.context.client.clone(), move |change: Change<K>| match change {
            Change::Put(object) => on(&state, Key::of(&object), Some(object)),
            Change::Gone(key) => on(&state, key, None),
            Change::State(feed) if feed == last => {}
            Change::State(feed) => {
                let trouble = match &feed {
                    SourceState::Failing(cause) => Some(cause.as_str()),
                    SourceState::Absent if plural == Provisioning::plural(&()) => {
                        Some("the CRD is not installed; run `bpa manifests --crds | kubectl apply -f -`")
                    }
                    _ => None,
                };
                let mut unloaded = state.unloaded.lock();
                if let Some(trouble) = trouble {
                    tracing::warn!("cannot watch {name}: {trouble}");
                    unloaded.entry(name.clone()).and_modify(|cause| *cause = trouble.into());
                } else if feed != SourceState::Syncing {
                    unloaded.remove(&name);
                }
                last = feed;
            }
        }));
    }
}

fn written<K: Watched>(object: &K) -> Option<Echo> {
    object.resource_version().map(Echo::Written)
}

fn job_echo(job: &Lazy) -> Option<Echo> {
    let is_end = |condition: &serde_json::Value| condition["type"] == "Complete" || condition["type"] == "Failed";
    let is_over =
        job.metadata.deletion_timestamp.is_some() || items(&job.field("status")["conditions"]).iter().any(is_end);
    (!is_over).then_some(Echo::JobIsUnfinished)
}

fn on_provisioning(state: &State, key: Key, provisioning: Option<Lazy>) {
    let Some(provisioning) = provisioning else {
        state.interests.lock().remove(&key);
        state.phases.lock().remove(&key);
        // Its last reconcile finds it gone, and forgets it.
        return state.clusters.wake(&key);
    };
    let provisioning = provisioning.parse();
    let status = &provisioning.data["status"];
    let phase = Deserialize::deserialize(&status["phase"]).unwrap_or(crate::crd::Phase::Pending);
    let is_new = state.phases.lock().insert(key.clone(), phase).is_none();
    // After a restart, the line must be whole before anyone takes a slot.
    if is_new && status["queuePosition"].is_number() {
        state.line.lock().set(&key, Some(line::ticket(&provisioning, Timestamp::now())));
    }
    if state.interests.lock().put(&provisioning) {
        state.clusters.add(&key);
        state.clusters.wake_for(&key, provisioning.resource_version().map(Echo::Written));
    }
}

fn on_software(state: &State, key: Key, software: Option<Lazy>) {
    let entry = software.map(|software| {
        let mut software = software.without("status").parse();
        software.metadata.resource_version = None;
        (key.sibling(software.labels().get(keys::CLUSTER).cloned().unwrap_or_default()), software)
    });
    let exists = entry.is_some();
    let clusters = state.software_resources.lock().set(key.clone(), entry);
    if exists && !clusters.is_empty() {
        state.software.add(&key);
        state.software.wake(&key);
    } else if !exists {
        state.software.remove(&key);
    }
    clusters.into_iter().for_each(|cluster| state.wake_interested(&Interest::Cluster(cluster.name)));
}

fn on_pod(state: &State, key: Key, pod: Option<Lazy>) {
    let entry = pod
        .and_then(|pod| typed::<Pod>(pod.without("spec").parse()))
        .and_then(|pod| Some((owner(&pod.metadata)?, PodFacts::of(&pod)?)));
    let is_untroubled = entry.as_ref().is_some_and(|(_, pod)| !pod.finished && pod.trouble.is_none());
    let owners = state.pods.lock().set(key, entry);
    owners.iter().for_each(|owner| state.clusters.wake_for(owner, is_untroubled.then_some(Echo::PodIsUntroubled)));
}

/// A Job that admission refuses a pod says so nowhere but in an Event.
fn on_pod_refusal(state: &State, key: Key, event: Option<Lazy>) {
    let entry = event.map(Lazy::parse).and_then(|event| {
        let message = event.data["message"].as_str()?;
        // What comes before names a pod, and differs with each try.
        let cause = message.split_once("is forbidden: ").map_or(message, |(_, cause)| cause);
        Some((key.sibling(event.data["involvedObject"]["uid"].as_str()?), clip(cause, 500)))
    });
    let is_refusal = entry.is_some();
    if !state.pod_refusals.lock().set(key.clone(), entry).is_empty() && is_refusal {
        let interests = state.interests.lock();
        interests
            .all()
            .filter(|cluster| cluster.namespace == key.namespace)
            .for_each(|cluster| state.clusters.wake(cluster));
    }
}

fn on_record(namespaces: Vec<String>) -> impl FnMut(&State, Key, Option<Lazy>) {
    let mut known: HashMap<Key, (Key, Key)> = HashMap::new();
    move |state, key, stored| {
        let (is_gone, echo) = (stored.is_none(), stored.as_ref().and_then(written));
        let is_deleting = stored.as_ref().is_some_and(|stored| stored.metadata.deletion_timestamp.is_some());
        let current = stored.as_ref().and_then(|stored| {
            let cluster = key.sibling(stored.labels().get(keys::CLUSTER)?);
            Some((owner(&stored.metadata)?, cluster))
        });
        let previous = match &current {
            Some(current) => known.insert(key, current.clone()),
            None => known.remove(&key),
        };
        let Some((owner, cluster)) = current.or(previous) else { return };
        // One that cannot be read keeps what it last held.
        match StoredRecord::read(stored.and_then(|stored| typed(stored.parse())), &owner).decoded() {
            Some(record) => state.hold(&owner, Basis::Stored, Some(Claims::from(record))),
            None if is_gone => state.hold(&owner, Basis::Stored, None),
            None => {}
        }
        // Its Provisioning may be gone, and so unknown to the queue.
        if is_deleting && (namespaces.is_empty() || namespaces.contains(&owner.namespace)) {
            state.clusters.add(&owner);
        }
        state.clusters.wake_for(&owner, echo);
        state.wake_software_of(&cluster);
    }
}

/// Wakes the owner of an object of ours, or else whoever wants the name of the cluster that it is labelled with.
fn on_cluster_object<K: Watched>(echo_of: fn(&K) -> Option<Echo>) -> impl FnMut(&State, Key, Option<K>) {
    let mut known: HashMap<Key, (Option<Key>, String)> = HashMap::new();
    move |state, key, object| {
        let echo = object.as_ref().and_then(echo_of);
        let current =
            object.and_then(|object| Some((owner(object.meta()), object.labels().get(keys::CLUSTER)?.clone())));
        let previous = match &current {
            Some(current) => known.insert(key, current.clone()),
            None => known.remove(&key),
        };
        match current.or(previous) {
            Some((Some(owner), _)) => state.clusters.wake_for(&owner, echo),
            Some((None, cluster)) => state.wake_interested(&Interest::Cluster(cluster)),
            None => {}
        }
    }
}
