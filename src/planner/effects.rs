//! The writes that bring the management cluster in line with an outcome. Everything was decided before this.

use std::collections::{BTreeMap, HashSet};

use kube::api::ApiResource;

use super::{
    JobState, adopt, backup_objects, cloud_provider,
    context::Context,
    hold::Hold,
    hosts,
    objects::{self, Object, ObjectBuilder},
    proposal::{Conclusion, Outcome},
    remediation,
    runs::{Absorbed, job_of, may_be_legacy},
    workload,
};
use crate::{
    crd::{DeletionPolicy, Reason},
    domain::{
        ClusterSettings, Exclusion, Health, Key, Mac, MachineState, MachineTemplate, PoolMachine, Power, Run, Ssh,
        WantedNode, is_dns_name,
    },
    installers::{installer, job},
    store::{ActiveRun, Record, ReleasedMachine, StoredRecord, last_known_macs},
};

/// In the order that they are made. The record lists a host from before it is claimed until after it is released, so a
/// crash between any two writes leaks nothing.
#[derive(Debug, Default)]
pub struct Effects {
    /// Machines that leave the record and may still run the cluster.
    pub mark: Vec<ReleasedMachine>,
    pub releases: Vec<Release>,
    pub delete_jobs: Vec<Run>,
    pub delete_objects: Vec<Deletion>,
    pub backups: backup_objects::Writes,
    pub record: RecordWrite,
    /// An unfinished Job to delete. The record already says why.
    pub stop_job: Option<Run>,
    pub claims: Vec<Key>,
    pub objects: Vec<Object>,
    pub launch: Option<Launch>,
    /// For a Job that has yet to report, since its Role and binding are made after it.
    pub reporter_access: Option<Box<[Object; 3]>>,
    /// Whether the Provisioning is to bear the annotation `installed`.
    pub is_installed: bool,
    /// The ConfigMaps that mark machines which have since joined this cluster.
    pub unmark: Vec<Key>,
    /// The BareMetalHosts whose annotation `holds-cluster` is outdated for the same reason.
    pub unmark_hosts: Vec<Key>,
    /// Machines to make. Each that is done is then noted in the record, as is each that is destroyed.
    pub create: Vec<CreateRequest>,
    /// The nodes that those machines are to be.
    pub pool_nodes: Vec<WantedNode>,
    /// The spec's login, which new machines must admit. It may be newer than the record's.
    pub login: Option<Ssh>,
    pub destroy: Vec<PoolMachine>,
    /// Machines to switch off or on. Each that is done is noted in the record too.
    pub power: Vec<(PoolMachine, Power)>,
    /// The pools whose guests do not start with their hypervisor. Any other gets that back with its power.
    pub without_autostart: Vec<String>,
    /// The cloud provider's objects, one at a time. They come last, so that trouble with them holds up no run.
    pub cloud_provider: Vec<Object>,
    pub remove_finalizer: bool,
    /// The record once all this is done. `None` if there is to be none, or if it is left alone.
    pub outcome: Option<Record>,
}

#[derive(Debug, Default)]
pub enum RecordWrite {
    #[default]
    Keep,
    Put(Box<Object>),
    Delete,
}

#[derive(Debug, PartialEq)]
pub struct Release {
    pub host: Key,
    /// The cluster that the machine may still be running.
    pub still_holds: Option<String>,
}

#[derive(Debug)]
pub struct Deletion {
    pub resource: ApiResource,
    pub name: String,
    pub even_if_unowned: bool,
}

#[derive(Clone, Debug)]
pub struct CreateRequest {
    pub machine: PoolMachine,
    pub recipe: MachineTemplate,
}

#[derive(Debug)]
pub struct Launch {
    /// The Role, the account and the binding. Each is made where missing.
    pub reporter_access: [Object; 3],
    pub job: Object,
}

pub fn render(cx: &Context, absorbed: &Absorbed, outcome: &Outcome) -> Effects {
    let record = &outcome.record;
    let remove_finalizer = outcome.conclusion == Conclusion::Deleted;
    if matches!(cx.snapshot.record, StoredRecord::Foreign) {
        return Effects { remove_finalizer, ..Effects::default() };
    }
    let mark = marks(cx, absorbed, outcome);
    let leaving = Effects {
        releases: releases(cx, outcome, &mark),
        mark,
        delete_jobs: forgotten_runs(cx, &absorbed.record, record),
        delete_objects: deletions(cx, outcome),
        record: if cx.snapshot.record.decoded().is_some() { RecordWrite::Delete } else { RecordWrite::Keep },
        remove_finalizer,
        ..Effects::default()
    };
    if record.is_blank() { leaving } else { with_record(cx, outcome, leaving) }
}

/// Adds the effects of a plan that leaves a record.
fn with_record(cx: &Context, outcome: &Outcome, leaving: Effects) -> Effects {
    let record = &outcome.record;
    let builder = ObjectBuilder::new(cx, record.cluster_name());
    let launch = outcome.launch.clone().zip(record.live_run());
    let launch = launch.map(|(spec, active)| Launch {
        reporter_access: builder.reporter_access(),
        job: builder.job_for(active, spec),
    });
    let objects =
        [inventory(cx, record, &builder), address_map(cx, record, &builder), kubeconfig(cx, outcome, &builder)];
    let mut claims = outcome.machines.claims.clone();
    claims.sort();
    claims.dedup();

    let is_own = !cx.has_inherited(record);
    let may_act = is_own && !cx.policy.is_suspended && !outcome.conclusion.is_refusal();
    let joined =
        record.cluster.installed_members().iter().filter(|member| may_act && !cx.is_deleting() && member.has_joined());
    let is_marked = |host: &&Key| {
        cx.index.host(host).is_some_and(|host| hosts::is_ours(cx, host) && host.barred == Some(Exclusion::HoldsCluster))
    };
    let to_stop = |active: &&ActiveRun| {
        let job = job_of(cx, record, &active.run).filter(|job| job.metadata.deletion_timestamp.is_none());
        active.failure.is_some()
            && !cx.policy.is_suspended
            && job.is_some_and(|job| JobState::of(job) == JobState::Unfinished)
    };
    let is_silent = |run: &Run| !run.adopted && cx.snapshot.result_of(&run.job).is_none();
    let awaits_report = launch.is_none() && record.live_run().is_some_and(|active| is_silent(&active.run));
    Effects {
        reporter_access: awaits_report.then(|| builder.reporter_access().into()),
        // Before a launch the write is a guard too: it fails if anyone has changed the record since it was read.
        record: match cx.stored() != record || launch.is_some() {
            true => RecordWrite::Put(Box::new(builder.record(record, cx.snapshot.record.metadata()))),
            false => RecordWrite::Keep,
        },
        stop_job: record.active_runs().find(to_stop).map(|active| believed(cx, record, &active.run)),
        claims,
        objects: objects.into_iter().flatten().collect(),
        launch,
        is_installed: record.cluster.installed && is_own,
        unmark: joined.clone().flat_map(|member| hosts::marks(cx, member.mac)).map(|(key, _)| key.clone()).collect(),
        unmark_hosts: joined.filter_map(|member| member.host.as_ref()).filter(is_marked).cloned().collect(),
        create: outcome.machines.create.clone(),
        pool_nodes: outcome.notes.pool_nodes.clone(),
        login: cx.spec.as_ref().ok().map(|spec| spec.settings.ssh.clone()),
        destroy: record
            .pool_machines
            .iter()
            .filter(|machine| may_act && machine.state == MachineState::Leaving)
            .cloned()
            .collect(),
        power: remediation::power_requests(cx, record),
        without_autostart: (cx.spec.iter().flat_map(|spec| &spec.pools))
            .filter(|pool| matches!(&pool.recipe, MachineTemplate::Libvirt(it) if it.autostart == Some(false)))
            .map(|pool| pool.name.clone())
            .collect(),
        cloud_provider: cloud_provider::writes(cx, record),
        outcome: Some(record.clone()),
        ..leaving
    }
}

/// The machines that this plan lets go of, neither reset nor to be destroyed, although they may be in the cluster.
fn marks(cx: &Context, absorbed: &Absorbed, outcome: &Outcome) -> Vec<ReleasedMachine> {
    let (stored, planned) = (cx.stored(), &outcome.record);
    if stored.is_blank()
        && outcome.conclusion == Conclusion::Deleted
        && (cx.was_installed() || adopt::own_trace(cx).is_some())
    {
        let cluster =
            ClusterSettings { name: cx.cluster_name(stored), id: cx.resource_id(), ..ClusterSettings::default() };
        let mark = |mac| {
            let host = cx
                .resolution(mac)
                .host
                .clone()
                .filter(|host| cx.index.host(host).is_some_and(|host| hosts::is_ours(cx, host)));
            ReleasedMachine { host, ..ReleasedMachine::new(mac, &cx.key, &cluster) }
        };
        return last_known_macs(&cx.snapshot.provisioning).into_iter().map(mark).collect();
    }
    let kept = planned.machines().map(|member| member.mac).chain(planned.made_machines().map(|machine| machine.mac));
    let mut settled: HashSet<Mac> = kept.chain(absorbed.wiped.iter().copied()).collect();
    let members = absorbed.record.possible_members().chain(&stored.cluster.topology.members);
    let left = members.filter(|member| settled.insert(member.mac));
    left.map(|member| ReleasedMachine::of(member, &cx.key, &stored.cluster.topology.settings)).collect()
}

fn releases(cx: &Context, outcome: &Outcome, marks: &[ReleasedMachine]) -> Vec<Release> {
    let is_deleted = outcome.conclusion == Conclusion::Deleted;
    match cx.snapshot.record.decoded() {
        _ if is_deleted && cx.policy.deletion == DeletionPolicy::Orphan => Vec::new(),
        Some(stored) => {
            let mut settled: HashSet<&Key> = outcome.record.hosts().collect();
            let release = |host: &Key| {
                let mark = marks.iter().find(|mark| mark.host.as_ref() == Some(host));
                Release { host: host.clone(), still_holds: mark.map(|mark| mark.cluster.clone()) }
            };
            stored
                .hosts()
                .filter(|host| is_dns_name(&host.namespace) && is_dns_name(&host.name) && settled.insert(host))
                .map(release)
                .collect()
        }
        // Claims that no record lists, as when it was deleted with its namespace. Nothing says what those hosts run. Two
        // clusters that each kept such a host while waiting for the other's would wait for ever.
        None if is_deleted || outcome.conclusion.reason() == Reason::HostClaimed && !cx.policy.is_suspended => {
            let claimed = cx.index.hosts().filter(|(_, host)| hosts::is_ours(cx, host));
            claimed
                .map(|(host, _)| Release { host: host.clone(), still_holds: Some(cx.cluster_name(cx.stored())) })
                .collect()
        }
        None => Vec::new(),
    }
}

/// A run's Job is kept for as long as the record remembers the run.
fn forgotten_runs(cx: &Context, absorbed: &Record, planned: &Record) -> Vec<Run> {
    let mut settled: HashSet<&Key> = planned.runs().into_iter().map(|run| &run.job).collect();
    let before = cx.stored().history.iter().map(|past| &past.run).chain(absorbed.runs());
    let forgotten =
        before.filter(|run| is_dns_name(&run.job.namespace) && is_dns_name(&run.job.name) && settled.insert(&run.job));
    forgotten.map(|run| believed(cx, absorbed, run)).collect()
}

fn believed(cx: &Context, record: &Record, run: &Run) -> Run {
    Run { adopted: may_be_legacy(cx, record, run), ..run.clone() }
}

/// A cluster's objects go when its record is given up for good.
fn deletions(cx: &Context, outcome: &Outcome) -> Vec<Deletion> {
    let (stored, cluster) = (cx.stored(), cx.cluster_name(cx.stored()));
    // A run that was given up before its Job leaves the kubeconfig Secret, and no record.
    let may_have_objects = !stored.is_blank()
        || cx.snapshot.own_kubeconfig().is_some()
        || cx.was_installed()
        || adopt::own_trace(cx).is_some();
    let is_given_up = [Conclusion::Deleted, Hold::Renaming.into()].contains(&outcome.conclusion);
    let mut deletions = cloud_provider::deletions(cx, &outcome.record);
    if is_given_up && may_have_objects && is_dns_name(&cluster) {
        deletions.splice(..0, ObjectBuilder::new(cx, &cluster).all(adopt::may_take_address_map(cx, stored)));
    }
    deletions
}

fn inventory(cx: &Context, record: &Record, builder: &ObjectBuilder) -> Option<Object> {
    let existing = cx.snapshot.inventory.as_ref();
    let stored = existing.and_then(|map| map.data.clone()).unwrap_or_default();
    let files = match record.live_run().or(record.active_runs().last()) {
        // It never changes under a live Job, but one that was deleted is put back.
        Some(active) if active.launched && existing.is_some() => return None,
        Some(active) => {
            let request = active.request();
            job::files(request, &request.invocation(&cx.settings), &record.cluster.host_keys)
        }
        None if record.cluster.installed && !cx.is_deleting() => {
            let topology = &record.cluster.topology;
            let inventory = installer(topology.settings.installer).inventory(topology, &[]).render();
            stored.clone().into_iter().chain([(job::INVENTORY_KEY.into(), inventory)]).collect::<BTreeMap<_, _>>()
        }
        None => return None,
    };
    let metadata = existing.map(|map| &map.metadata);
    let is_stale = files != stored || cx.is_deleting() && metadata.is_some_and(|meta| meta.owner_references.is_some());
    (is_stale && metadata.is_none_or(|metadata| cx.snapshot.owns(metadata)))
        .then(|| builder.inventory(&files, metadata))
}

fn address_map(cx: &Context, record: &Record, builder: &ObjectBuilder) -> Option<Object> {
    let addresses = objects::address_map(&record.cluster.topology);
    let existing = cx.snapshot.address_map.as_ref();
    let is_needed = match existing {
        _ if !record.cluster.installed || cx.is_deleting() => false,
        Some(map) if cx.snapshot.owns(&map.metadata) => map.data.as_ref() != Some(&addresses),
        Some(_) => adopt::may_take_address_map(cx, record),
        None => true,
    };
    is_needed.then(|| builder.address_map(&addresses, existing.map(|map| &map.metadata)))
}

fn kubeconfig(cx: &Context, outcome: &Outcome, builder: &ObjectBuilder) -> Option<Object> {
    match (&cx.snapshot.kubeconfig, &cx.snapshot.health) {
        (None, _) => outcome.launch.as_ref().map(|_| builder.kubeconfig(None, None)),
        (Some(secret), Some(Health::AnswersAt(server))) => {
            let workload =
                workload::watch(cx, &outcome.record).filter(|workload| workload.fallbacks.contains(server))?;
            let mut object = builder.kubeconfig(Some(&workload.kubeconfig.with_server(server)), Some(&secret.metadata));
            // The Secret also holds the last Job's result.
            for (key, value) in secret.data.iter().flatten() {
                object.body.data["data"].as_object_mut()?.entry(key).or_insert(serde_json::json!(value));
            }
            Some(object)
        }
        (Some(_), _) => None,
    }
}
