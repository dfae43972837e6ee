//! The watches on our own resources and objects. Each keeps [`State`] current, and enqueues the resources that its
//! changes affect.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::{
    api::{
        batch::v1::Job,
        core::v1::{ConfigMap, Event, Pod, Secret},
    },
    jiff::Timestamp,
};
use kube::{Resource, ResourceExt, api::DynamicObject};
use parking_lot::Mutex;
use tokio::{
    sync::watch::{Receiver, Sender, channel},
    task::JoinSet,
};

use super::{
    Context, admission_queue, classes,
    cluster_metrics::Vitals,
    expectations::SelfEvent,
    provisioning_index::IndexKey,
    state::{Owned, State},
};
use crate::{
    client::{kind, typed},
    crd::{ClusterBackup, ClusterRestore, Provisioning, ProvisioningClass, Software, items, keys},
    domain::{Key, PackageLists, SourceState, class::class_name},
    planner::{LEGACY_JOB_NAMESPACE, PodFacts, backup_objects::Found, cloud_provider, rollout::Subscriber},
    raw_object::RawObject,
    sources::{Notice, SharedIndex},
    store::{last_known_macs, owner},
    text::clip,
    watch::{Change, Metadata, SMALL_PAGE, Watch, Watched},
};

/// Makes the host index, set up to enqueue the clusters that its changes affect.
pub fn shared_index(state: &Arc<State>) -> SharedIndex {
    let state = state.clone();
    SharedIndex::new(move |notice| match notice {
        Notice::Macs(macs, revision) => state.enqueue_for_macs(macs, revision.map(SelfEvent::Written)),
        Notice::Feed(SourceState::Syncing) => {}
        Notice::Feed(_) => state.provisionings.lock().all().for_each(|key| state.clusters.enqueue(key)),
    })
}

pub fn is_syncing(shared_index: &SharedIndex) -> bool {
    shared_index.index().sources().any(|(_, state)| *state == SourceState::Syncing)
}

pub fn start(context: &Arc<Context>, tasks: &mut JoinSet<()>) {
    let all = [String::new()];
    let namespaces = if context.settings.namespaces.is_empty() { &all[..] } else { &context.settings.namespaces };
    let ours = format!("{}={}", keys::MANAGED_BY, keys::OPERATOR);
    context.state.claim_index.lock().set_known_namespaces(context.settings.namespaces.clone());
    let mut spawner = Spawner { context, tasks };
    for namespace in namespaces {
        let watch = |resource| Watch::new(resource, namespace);
        spawner.spawn(watch(kind::<Provisioning>()).pages_of(SMALL_PAGE), on_provisioning);
        spawner.spawn(watch(kind::<ProvisioningClass>()).pages_of(SMALL_PAGE), classes::on_change());
        spawner.spawn(watch(kind::<Software>()).pages_of(SMALL_PAGE), on_software);
        spawner.spawn(watch(kind::<ClusterBackup>()), on_request(|state| &state.backup_requests));
        spawner.spawn(watch(kind::<ClusterRestore>()), on_request(|state| &state.restore_requests));
        spawner.spawn(watch(kind::<Pod>()).labels(&ours).pages_of(SMALL_PAGE), on_pod);
        // Events get no bookmarks, so a quiet watch of them expires every few minutes, and each list reads them all from etcd.
        let (tell, has_unfinished_job) = channel(false);
        let refusals = watch(kind::<Event>()).fields("reason=FailedCreate,involvedObject.kind=Job");
        spawner.spawn_on_demand(refusals, Some(has_unfinished_job), on_pod_refusal);
        spawner.spawn(watch(kind::<Job>()).labels(keys::CLUSTER).pages_of(SMALL_PAGE), on_job(tell));
        spawner
            .spawn(watch(kind::<ConfigMap>()).labels(&format!("!{}", keys::RECORD)), on_nameable(IndexKey::ConfigMap));
        for resource in cloud_provider::kinds().into_iter().filter(|resource| *resource != kind::<ConfigMap>()) {
            let label = format!("{}={}", cloud_provider::APP_LABEL, cloud_provider::APP);
            spawner.spawn(watch(resource).labels(&format!("{ours},{label}")), on_cluster_object(written::<Metadata>));
        }
        spawner.spawn(watch(kind::<Secret>()), on_nameable(IndexKey::Secret));
    }
    // Machines are shared across namespaces, so records are watched in all of them, even with --watch-namespace.
    spawner.spawn(
        Watch::new(kind::<ConfigMap>(), "").labels(keys::RECORD),
        on_record(context.settings.namespaces.clone()),
    );
    if !namespaces.iter().any(|namespace| namespace.is_empty() || namespace == LEGACY_JOB_NAMESPACE) {
        spawner
            .spawn(Watch::new(kind::<Job>(), LEGACY_JOB_NAMESPACE).labels(keys::CLUSTER), on_cluster_object(job_event));
    }
}

struct Spawner<'a> {
    context: &'a Arc<Context>,
    tasks: &'a mut JoinSet<()>,
}

impl Spawner<'_> {
    /// Starts a watch that must sync before any reconcile. `on` gets each object, or `None` once it is gone.
    fn spawn<K: Watched>(&mut self, watch: Watch, on: impl FnMut(&State, Key, Option<K>) + Send + 'static) {
        self.spawn_on_demand(watch, None, on);
    }

    fn spawn_on_demand<K: Watched>(
        &mut self,
        watch: Watch,
        is_needed: Option<Receiver<bool>>,
        mut on: impl FnMut(&State, Key, Option<K>) + Send + 'static,
    ) {
        let state = self.context.state.clone();
        let plural = watch.resource.plural.clone();
        let name =
            format!("{} {}", Key::new(&watch.namespace, &plural), watch.config.label_selector.as_deref().unwrap_or(""));
        let name = name.trim_end().to_owned();
        state.set_unsynced(&name, Some("loading".into()));
        let mut last = SourceState::Syncing;
        let client = self.context.client.clone();
        self.tasks.spawn(watch.follow_on_demand(client, is_needed, move |change: Change<K>| match change {
            Change::Put(object) => on(&state, Key::of(&object), Some(object)),
            Change::Gone(key) => on(&state, key, None),
            Change::State(current) if current == last => {}
            Change::State(current) => {
                let trouble = match &current {
                    SourceState::Failing(cause) => Some(cause.as_str()),
                    SourceState::Absent if plural == Provisioning::plural(&()) => {
                        Some("the CRD is not installed; run `bpa manifests --crds | kubectl apply -f -`")
                    }
                    _ => None,
                };
                let mut unsynced = state.unsynced.lock();
                if let Some(trouble) = trouble {
                    tracing::warn!("cannot watch {name}: {trouble}");
                    unsynced.entry(name.clone()).and_modify(|cause| *cause = trouble.into());
                } else if current != SourceState::Syncing {
                    unsynced.remove(&name);
                }
                last = current;
            }
        }));
    }
}

fn written<K: Watched>(object: &K) -> Option<SelfEvent> {
    object.resource_version().map(SelfEvent::Written)
}

fn job_event(job: &RawObject) -> Option<SelfEvent> {
    let is_end = |condition: &serde_json::Value| condition["type"] == "Complete" || condition["type"] == "Failed";
    let is_over =
        job.metadata.deletion_timestamp.is_some() || items(&job.field("status")["conditions"]).iter().any(is_end);
    (!is_over).then_some(SelfEvent::JobIsUnfinished)
}

/// Also tells whether any Job is unfinished.
fn on_job(tell: Sender<bool>) -> impl FnMut(&State, Key, Option<RawObject>) {
    let (mut on_own, mut unfinished) = (on_cluster_object(job_event), HashSet::new());
    move |state, key, job| {
        match job.as_ref().and_then(job_event) {
            Some(_) => unfinished.insert(key.clone()),
            None => unfinished.remove(&key),
        };
        tell.send_replace(!unfinished.is_empty());
        on_own(state, key, job);
    }
}

fn on_provisioning(state: &State, key: Key, provisioning: Option<RawObject>) {
    let provisioning = provisioning.map(RawObject::parse);
    let freed = state.claim_index.lock().put_provisioning(&key, provisioning.as_ref().map(last_known_macs));
    state.enqueue_waiting_for_freed(&key, freed);
    let subscriber = provisioning.as_ref().and_then(|it| Some((key.sibling(class_name(it)?), Subscriber::of(it)?)));
    let classes = state.subscribers.lock().set(key.clone(), subscriber);
    classes.iter().for_each(|class| state.classes.enqueue(class));
    let Some(provisioning) = provisioning else {
        state.provisionings.lock().remove(&key);
        state.vitals.lock().remove(&key);
        // One more reconcile finds the Provisioning gone, and drops what is kept in memory for it.
        return state.clusters.enqueue(&key);
    };
    let status = &provisioning.data["status"];
    let is_new = state.vitals.lock().insert(key.clone(), Vitals::of(&provisioning)).is_none();
    // After a restart, the admission queue is rebuilt from status, so that no cluster takes a slot out of turn.
    if is_new && status["queuePosition"].is_number() {
        state.admission_queue.lock().set(&key, Some(admission_queue::enqueue_time(&provisioning, Timestamp::now())));
    }
    if state.provisionings.lock().put(&provisioning) {
        state.clusters.register(&key);
        state.clusters.enqueue_unless_expected(&key, provisioning.resource_version().map(SelfEvent::Written));
    }
}

fn on_software(state: &State, key: Key, software: Option<RawObject>) {
    let entry = software.map(|software| {
        let mut software = software.without("status").parse();
        software.metadata.resource_version = None;
        software.annotations_mut().retain(|name, _| name == keys::RETRY);
        // A spec may have a megabyte, and a cluster's plan only needs to know that it is invalid.
        if PackageLists::parse(&software).is_err() {
            software.data["spec"] = "invalid".into();
        }
        (key.sibling(software.labels().get(keys::CLUSTER).cloned().unwrap_or_default()), software)
    });
    let exists = entry.is_some();
    let clusters = state.software_resources.lock().set(key.clone(), entry);
    if exists && !clusters.is_empty() {
        state.software.register(&key);
        state.software.enqueue(&key);
    } else if !exists {
        state.software.unregister(&key);
    }
    clusters.into_iter().for_each(|cluster| state.enqueue_referring_to(&IndexKey::Cluster(cluster.name)));
}

fn on_request(requests: fn(&State) -> &Mutex<Owned<DynamicObject>>) -> impl FnMut(&State, Key, Option<RawObject>) {
    move |state, key, object| {
        let entry =
            object.map(RawObject::parse).and_then(|object| Some((key.sibling(Found::addressee(&object)?), object)));
        let owners = requests(state).lock().set(key, entry);
        owners.iter().for_each(|owner| state.clusters.enqueue(owner));
    }
}

fn on_pod(state: &State, key: Key, pod: Option<RawObject>) {
    let entry = pod
        .and_then(|pod| typed::<Pod>(pod.without("spec").parse()))
        .and_then(|pod| Some((owner(&pod.metadata)?, PodFacts::of(&pod)?)));
    let is_untroubled = entry.as_ref().is_some_and(|(_, pod)| !pod.finished && pod.trouble.is_none());
    let owners = state.pods.lock().set(key, entry);
    owners.iter().for_each(|owner| {
        state.clusters.enqueue_unless_expected(owner, is_untroubled.then_some(SelfEvent::PodIsUntroubled))
    });
}

/// Notes why the API server refused a Job's pod. Kubernetes reports that in an Event, and not in the Job's status.
fn on_pod_refusal(state: &State, key: Key, event: Option<RawObject>) {
    let entry = event.map(RawObject::parse).and_then(|event| {
        let message = event.data["message"].as_str()?;
        // The start of the message names the pod, which differs with each try and would keep changing our status.
        let cause = message.split_once("is forbidden: ").map_or(message, |(_, cause)| cause);
        Some((key.sibling(event.data["involvedObject"]["uid"].as_str()?), clip(cause, 500)))
    });
    let is_refusal = entry.is_some();
    if !state.pod_refusals.lock().set(key.clone(), entry).is_empty() && is_refusal {
        let provisionings = state.provisionings.lock();
        provisionings
            .all()
            .filter(|cluster| cluster.namespace == key.namespace)
            .for_each(|cluster| state.clusters.enqueue(cluster));
    }
}

/// Takes in a record, or the mark on a released machine, which has the same label.
fn on_record(namespaces: Vec<String>) -> impl FnMut(&State, Key, Option<RawObject>) {
    move |state, key, stored| {
        let event = stored.as_ref().and_then(written);
        let stored: Option<ConfigMap> = stored.and_then(|stored| typed(stored.parse()));
        let freed = state.claim_index.lock().put_config_map(&key, stored.as_ref());
        let Some(owner) = freed.owner.clone() else { return state.enqueue_waiting_for_freed(&key, freed) };
        let labelled = stored.as_ref().and_then(|stored| stored.labels().get(keys::CLUSTER));
        let cluster = labelled.or(freed.claims.as_ref().map(|claims| &claims.cluster)).map(|name| key.sibling(name));
        state.enqueue_waiting_for_freed(&owner, freed);
        // The record's finalizer needs a reconcile to remove it, even if the Provisioning is gone and unregistered.
        let is_deleting = stored.is_some_and(|stored| stored.metadata.deletion_timestamp.is_some());
        if is_deleting && (namespaces.is_empty() || namespaces.contains(&owner.namespace)) {
            state.clusters.register(&owner);
        }
        state.clusters.enqueue_unless_expected(&owner, event);
        cluster.iter().for_each(|cluster| state.enqueue_software_of(cluster));
    }
}

/// For a kind of which a spec may name any object, and of which clusters also own some.
fn on_nameable(index_key: fn(Key) -> IndexKey) -> impl FnMut(&State, Key, Option<Metadata>) {
    let mut on_own = on_cluster_object(written::<Metadata>);
    move |state, key, object| {
        state.enqueue_referring_to(&index_key(key.clone()));
        on_own(state, key, object);
    }
}

/// Enqueues the object's owner. If it has none, enqueues the Provisionings whose cluster name is in its label.
fn on_cluster_object<K: Watched>(event_of: fn(&K) -> Option<SelfEvent>) -> impl FnMut(&State, Key, Option<K>) {
    let mut known: HashMap<Key, (Option<Key>, String)> = HashMap::new();
    move |state, key, object| {
        let event = object.as_ref().and_then(event_of);
        let current =
            object.and_then(|object| Some((owner(object.meta()), object.labels().get(keys::CLUSTER)?.clone())));
        let previous = match &current {
            Some(current) => known.insert(key, current.clone()),
            None => known.remove(&key),
        };
        match current.or(previous) {
            Some((Some(owner), _)) => state.clusters.enqueue_unless_expected(&owner, event),
            Some((None, cluster)) => state.enqueue_referring_to(&IndexKey::Cluster(cluster)),
            None => {}
        }
    }
}
