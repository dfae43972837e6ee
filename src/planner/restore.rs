//! Turns a ClusterRestore into the one run that it takes. While one waits, the cluster's other changes wait for it.

use std::collections::HashSet;

use kube::api::DynamicObject;

use super::{
    Snapshot, backups,
    context::Context,
    diff::{self, Work},
    following,
    hold::{Hold, RestoreTrouble},
    proposal::{Next, Step},
    rules, schedule, subnets,
};
use crate::{
    crd::{self, ClusterBackupStatus, ClusterRestoreSpec, StoredBackup},
    domain::{ClusterSettings, ClusterSpec, Member, Ticket, Topology, Version, short_hash},
    ops::{
        self, FindBackups, Operation, Restore,
        restore::{Lost, Source},
    },
    store::{ActiveRun, PastRun, Record},
};

const LATEST: &str = "latest";
const WAY_BACK_SECONDS: i64 = 3600;

pub struct Request {
    pub ticket: Ticket,
    pub spec: ClusterRestoreSpec,
    /// The backup that it names, if that is known.
    pub backup: Option<StoredBackup>,
}

impl Request {
    /// Those that have not been carried out, in their turn.
    pub fn all(snapshot: &Snapshot, record: &Record) -> Vec<Self> {
        let read = |object: &DynamicObject| {
            let spec: ClusterRestoreSpec = crd::read_spec(object).unwrap_or_default();
            let backup = spec.backup.as_ref().and_then(|name| named(snapshot, record, name, object));
            Self { ticket: Ticket::of(object), spec, backup }
        };
        backups::unserved(&snapshot.backups.restores, record).into_iter().map(read).collect()
    }

    /// Changes with what it asks for, as a spec's fingerprint does.
    pub fn fingerprint(&self) -> String {
        short_hash(&(&self.ticket, &self.spec, self.backup.as_ref().map(|backup| &backup.id)))
    }

    fn trouble(&self, trouble: RestoreTrouble) -> Hold {
        Hold::Restore { request: self.ticket.name.clone(), trouble }
    }
}

/// A failed change that a restore is planned without. Until that is approved, deleting its request must leave the change
/// waiting for a person, as it was.
pub struct SetAside {
    failed: ActiveRun,
    history: Vec<PastRun>,
    last_approval: Option<String>,
}

impl SetAside {
    pub fn of(cx: &Context, record: &Record) -> Option<Self> {
        let is_other =
            |active: &&ActiveRun| active.failure.is_some() && !matches!(active.operation, Operation::Restore(_));
        let failed = record.change.as_ref().filter(is_other).filter(|_| cx.restore.is_some())?.clone();
        Some(Self { failed, history: record.history.clone(), last_approval: record.last_approval.clone() })
    }

    pub fn put_back_unless_approved(self, record: &mut Record) {
        if record.last_approval == self.last_approval && record.cluster_name() == self.failed.topology.settings.name {
            (record.change, record.history) = (Some(self.failed), self.history);
        }
    }
}

/// A restore that could not start soon after its backup needs another approval and another backup.
pub fn expire_approval(cx: &Context, record: &mut Record) {
    let backup = record.past_runs(ops::backup::NAME).rfind(|past| past.error.is_none());
    let taken = backup.map(|past| past.finished.0.as_second());
    let is_stale = taken.is_none_or(|taken| cx.scope.now > taken.saturating_add(WAY_BACK_SECONDS));
    let waits = cx.restore.is_some() && record.change.is_none() && !record.cluster.backups.is_half_restored;
    if waits && is_stale && record.cluster.backups.taken_before.take().is_some() {
        record.approved = None;
    }
}

/// Each with the name of its ClusterBackup.
fn readable(snapshot: &Snapshot) -> impl Iterator<Item = (&str, StoredBackup)> {
    snapshot.backups.stored.iter().filter_map(|object| {
        let status = crd::read_status::<ClusterBackupStatus>(object);
        let is_there = status.phase == Some(crd::BackupPhase::Completed);
        Some((object.metadata.name.as_deref()?, status.stored.filter(|it| is_there && it.is_well_formed())?))
    })
}

/// A store's folder goes by the cluster's name alone, which other namespaces and earlier clusters may share.
fn has_namesakes(cx: &Context, spec: &ClusterSpec) -> bool {
    HashSet::<String>::from_iter(readable(cx.snapshot).map(|(_, backup)| backup.cluster_id)).len() > 1
        || cx.claims.with_cluster_name(&spec.settings.name).any(|(owner, _)| *owner != cx.key)
}

/// Whether an install would put an empty cluster where somebody has asked for a restored one.
pub fn was_expected(record: &Record) -> bool {
    !record.cluster.installed && record.past_runs(ops::find_backups::NAME).next().is_some()
}

/// Backups that are taken while the request waits do not move its `latest`, and nor does one of a state that somebody
/// was about to undo.
fn named(snapshot: &Snapshot, record: &Record, name: &str, request: &DynamicObject) -> Option<StoredBackup> {
    let own = record.cluster.topology.settings.id.as_ref().filter(|_| record.cluster.installed);
    let is_it = |(object, backup): &(&str, StoredBackup)| match name {
        LATEST => {
            own.is_none_or(|own| *own == backup.cluster_id)
                && backup.before.as_deref() != Some(ops::restore::NAME)
                && request.metadata.creation_timestamp.as_ref().is_none_or(|asked| backup.taken_at <= *asked)
        }
        _ => [Some(*object), Some(&backup.id), backup.requested_as.as_deref()].contains(&Some(name)),
    };
    readable(snapshot).filter(is_it).map(|(_, backup)| backup).max_by_key(|backup| backup.taken_at.clone())
}

/// What has to happen before the request can be planned. It needs no machine.
pub fn prepare(cx: &Context, record: &Record, spec: &ClusterSpec) -> Result<Option<Next>, Hold> {
    let Some(request) = &cx.restore else {
        return if record.cluster.backups.is_half_restored { Err(Hold::HalfRestored) } else { Ok(None) };
    };
    // The request, and the backups that it chooses from, are as they were before the last Job's result.
    if record.cluster.backups != cx.stored().cluster.backups {
        return Err(Hold::Recording);
    }
    let Some(name) = request.spec.backup.clone() else { return Ok(None) };
    let store = cx.policy.backup.as_ref().ok_or_else(|| request.trouble(RestoreTrouble::NoStore))?.store.clone();
    let search = short_hash(&(&request.ticket, &store, &cx.snapshot.secrets_stamp));
    // Only the store knows its newest, since anyone may delete a ClusterBackup.
    let needs_search = request.backup.is_none() || name == LATEST || !record.cluster.installed;
    if !needs_search || record.cluster.backups.searched_for.as_ref() == Some(&search) {
        let unreadable = record.cluster.backups.unreadable.map_or(0, Into::into);
        return match request.backup {
            None => Err(request.trouble(RestoreTrouble::NoSuchBackup { name, unreadable })),
            Some(_) if name == LATEST && !record.cluster.installed && has_namesakes(cx, spec) => {
                Err(request.trouble(RestoreTrouble::Namesakes))
            }
            Some(_) => Ok(None),
        };
    }
    let settings = match record.cluster.installed {
        true => record.cluster.topology.settings.clone(),
        false => ClusterSettings { id: record.cluster.topology.settings.id.clone(), ..spec.settings.clone() },
    };
    let (operation, topology) = (FindBackups { store, search }.into(), Topology { settings, members: Vec::new() });
    rules::require_capability(&operation, &topology)?;
    Ok(Some(schedule::unless_failing(cx, record, Step { operation, topology }, "delete the ClusterRestore")))
}

pub fn work(cx: &Context, record: &Record, request: &Request, goal: &Topology) -> Result<Work, Hold> {
    let (cluster, recorded) = (&record.cluster, &record.cluster.topology);
    let successor = |old: &Member| goal.member(&old.name).filter(|new| diff::continues_as(old, new.mac, new.roles));
    let lost = Vec::from_iter(recorded.members.iter().filter(|old| successor(old).is_none()).cloned());
    if let Some(living) = lost.iter().find(|member| !cx.policy.listed_as_dead.contains(&member.name)) {
        return Err(request.trouble(RestoreTrouble::Leaving(living.name.clone())));
    }

    // Settings and version stay as they were. What the spec has changed of them follows in runs of its own.
    let settings = match cluster.installed {
        true => ClusterSettings { ssh: goal.settings.ssh.clone(), ..recorded.settings.clone() },
        false => goal.settings.clone(),
    };
    let staying = cluster.installed_members().iter().filter_map(successor).cloned();
    let mut topology = Topology { settings, members: staying.collect() };
    if !topology.members.iter().any(Member::has_joined) {
        // No node has the former ones, and the site may be on another network, with another virtual IP and registries.
        topology.settings.vars.clone_from(&goal.settings.vars);
    }
    let mut moves = following::confirmed(cx, record);
    moves.retain(|it| topology.member(&it.node).is_some());
    topology.apply_moves(&moves);
    let new = Vec::from_iter(goal.members.iter().filter(|member| topology.member(&member.name).is_none()));
    let unsure = topology.members.iter().filter(|member| !member.has_joined());
    let joining = Vec::from_iter(unsure.chain(new.iter().copied()).map(|member| member.name.clone()));
    new.into_iter().for_each(|member| diff::append(&mut topology, member));

    let source = source(cx, record, request, &topology, &joining).map_err(|trouble| request.trouble(trouble))?;
    if let Some(backup) = request.backup.as_ref().filter(|_| !cluster.installed) {
        // Hosts that still run the cluster know it by this id.
        topology.settings.id = Some(backup.cluster_id.clone());
    }
    let addresses = lost.iter().map(|member| Lost { name: member.name.clone(), address: member.address }).collect();
    let operation =
        Operation::from(Restore { ticket: request.ticket.clone(), source, lost: addresses, joining, moves });
    rules::require_capability(&operation, &topology)?;
    subnets::check(&topology)?;
    Ok(Work {
        abandoned: Vec::new(),
        operations: vec![(operation.clone(), operation.title(&topology))],
        first: Some(Step { operation, topology: topology.clone() }),
        end: topology,
    })
}

fn source(
    cx: &Context,
    record: &Record,
    request: &Request,
    topology: &Topology,
    joining: &[crate::domain::NodeName],
) -> Result<Source, RestoreTrouble> {
    let Some(backup) = &request.backup else {
        let name = request.spec.from_survivor.clone().ok_or(RestoreTrouble::NoSource)?;
        let survivor = topology.masters().find(|it| it.name.as_str() == name && !joining.contains(&it.name));
        return survivor.map(|it| Source::Survivor(it.name.clone())).ok_or(RestoreTrouble::NoSurvivor(name));
    };
    let (id, taken_at) = (backup.id.clone(), backup.taken_at.clone());
    if record.cluster.installed && topology.settings.id.as_ref() != Some(&backup.cluster_id) {
        return Err(RestoreTrouble::Foreign(id));
    }
    // An API server reads the data of the minor version before its own, as it does in an upgrade.
    if let Some((its, runs)) = backup.kubernetes_version.parse::<Version>().ok().zip(topology.settings.version)
        && !(runs.minor.saturating_sub(1)..=record.cluster.upgrading_to.unwrap_or(runs).minor).contains(&its.minor)
    {
        return Err(RestoreTrouble::Version { id, its, runs });
    }
    let store = cx.policy.backup.as_ref().ok_or(RestoreTrouble::NoStore)?.store.clone();
    Ok(Source::Backup { store, id, taken_at })
}
