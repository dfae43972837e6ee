//! The last checks before a Job, and the run that it is to be.

use serde_json::Value;

use super::{
    Credentials, adopt,
    context::Context,
    hold::{Hold, Invalid, Refusal},
    hosts,
    proposal::Step,
    replacement, retry, rules, targets,
};
use crate::{
    crd::keys,
    domain::{Key, Mac, Run, Ssh, Topology, address_map_name, inventory_name, is_dns_name, job_name, kubeconfig_name},
    installers::{
        can,
        job::{self, Request},
    },
    ops::{Capability, NamedSecret, rotate_key},
    store::{ActiveRun, MAX_CONFIG_MAP_BYTES, Record},
};

pub struct Launched {
    pub run: ActiveRun,
    pub job_spec: Value,
    /// The hosts of the run's targets. Each claim is checked against the live host, which may just have been taken.
    pub claims: Vec<Key>,
    /// The machines whose pinned SSH keys a person has asked us to discard.
    pub forgotten_keys: Vec<Mac>,
}

pub fn prepare(cx: &Context, record: &Record, Step { operation, mut topology }: Step) -> Result<Launched, Hold> {
    let title = operation.title(&topology);
    cx.require_not_suspended(&title)?;
    rules::require_enabled(cx, topology.settings.installer)?;
    let targets = targets::of(cx, record, &operation, &topology)?;
    require_free_names(cx, record, &topology.settings.name)?;
    require_credentials(cx, &topology.settings.ssh)?;
    operation.secrets(&topology).iter().try_for_each(|secret| require_secret(cx, secret))?;
    // The pod of a Job that was deleted can outlive it.
    if let Some(pod) = cx.snapshot.pods.iter().find(|pod| pod.started && !pod.finished) {
        return Err(Hold::PodRunning { job: pod.job.clone() });
    }
    let mut members = record.cluster.installed_members().iter();
    let is_urgent =
        operation.is_urgent() || members.any(|it| targets::is_dead(cx, it)) || replacement::is_under_way(record);
    if let Some(position) = cx.snapshot.queue_position.filter(|_| !(is_urgent && cx.snapshot.has_urgent_slot)) {
        return Err(Hold::Queued { position, title });
    }

    for member in &mut topology.members {
        member.host = hosts::host_of(cx, member);
    }
    // Until a rotation is done, some hosts may take only the former key. Removing a dead one may be what it waits for.
    let former = cx.request(record, rotate_key::NAME).map(rotate_key::former_secret);
    let takes_it = record.cluster.installed && can(topology.settings.installer, Capability::OwnPlaybooks);
    let former = former.filter(|secret| takes_it && require_secret(cx, secret).is_ok() && is_dns_name(&secret.name));
    let former_key = former.map(|secret| secret.name);
    let number = record.next_run_number().max(adopt::last_lost_run(cx, record).saturating_add(1));
    let name = job_name(topology.settings.installer, &topology.settings.name, number);
    let request =
        Request { operation: &operation, topology: &topology, targets: &targets, former_key: former_key.as_deref() };
    let invocation = request.invocation(&cx.settings);
    let files = job::files(request, &invocation, &record.cluster.host_keys);
    if files.values().map(String::len).sum::<usize>() > MAX_CONFIG_MAP_BYTES {
        return Err(Invalid::TooLarge { what: "inventory" }.into());
    }
    let mut job_spec =
        job::spec(&name, request, &invocation, &cx.key.name, &cx.settings, cx.templates).map_err(Refusal::Template)?;
    if let Some(bastion) = &cx.bastion {
        let keys = cx.snapshot.jump.iter().flat_map(|jump| &jump.keys).next();
        job::add_bastion(&mut job_spec, request, bastion, keys.map_or(&[], |keys| &keys.pinned));
    }
    let contacted = topology.members.iter().filter(|member| targets.iter().any(|target| target.mac == member.mac));
    let claims = contacted
        .filter_map(|member| member.host.clone())
        .filter(|host| hosts::may_claim_as_member(cx, host))
        .collect();
    let forgotten_keys = forgotten_keys(cx, record, &topology);
    let run = ActiveRun {
        run: Run { number, job: cx.key.sibling(name), title, started: cx.now(), adopted: false },
        request: Some(request.hash()),
        retry: Some(retry::begin(cx, record, &operation)),
        fingerprint: cx.fingerprint.clone(),
        launched: false,
        failure: None,
        operation,
        topology,
        targets,
        former_key,
    };
    if record.encode().len() + serde_json::json!(run).to_string().len() > MAX_CONFIG_MAP_BYTES {
        return Err(Invalid::TooLarge { what: "record" }.into());
    }
    Ok(Launched { run, job_spec, claims, forgotten_keys })
}

/// The request names the run that failed, so it holds only for the next run of that lane.
fn forgotten_keys(cx: &Context, record: &Record, topology: &Topology) -> Vec<Mac> {
    let Some((job, names)) = cx.annotation(keys::FORGET_HOST_KEYS).and_then(|text| text.split_once(':')) else {
        return Vec::new();
    };
    let named = record.history.iter().find(|past| past.run.job.name == job);
    let is_current = named
        .is_some_and(|past| record.history_of(past.lane).next_back() == Some(past) && record.lane(past.lane).is_none());
    let members = topology
        .members
        .iter()
        .filter(|member| is_current && names.split(',').any(|name| name == member.name.as_str()));
    members.map(|member| member.mac).collect()
}

fn require_free_names(cx: &Context, record: &Record, cluster: &str) -> Result<(), Hold> {
    let snapshot = cx.snapshot;
    let address_map = snapshot.address_map.as_ref().filter(|_| !adopt::may_take_address_map(cx, record));
    let existing = [
        ("ConfigMap", inventory_name(cluster), snapshot.inventory.as_ref().map(|map| &map.metadata)),
        ("ConfigMap", address_map_name(cluster), address_map.map(|map| &map.metadata)),
        ("Secret", kubeconfig_name(cluster), snapshot.kubeconfig.as_ref().map(|secret| &secret.metadata)),
    ];
    match existing.into_iter().find(|(_, _, metadata)| metadata.is_some_and(|metadata| !snapshot.owns(metadata))) {
        Some((kind, name, _)) => Err(Hold::NameTaken { kind: kind.into(), name }),
        None => Ok(()),
    }
}

/// A pod whose Secret is missing would wait for ever, and say so only in an Event.
pub fn require_secret(cx: &Context, NamedSecret { name, keys }: &NamedSecret) -> Result<(), Hold> {
    let Some(found) = &cx.snapshot.secret_keys else { return Ok(()) };
    let has = |key: &&str| found.get(name).is_some_and(|present| present.iter().any(|it| it == key));
    match keys.iter().find(|choices| !choices.iter().any(has)) {
        Some(choices) => Err(Hold::NoNamedSecret { name: name.clone(), key: choices.join(" or ") }),
        None => Ok(()),
    }
}

pub fn require_credentials(cx: &Context, ssh: &Ssh) -> Result<(), Hold> {
    let about_bastion = cx.snapshot.jump.as_ref().and_then(|jump| jump.keys.as_ref().err());
    match cx.snapshot.credentials {
        Credentials::Usable => about_bastion.map_or(Ok(()), |cause| Err(Hold::BastionSecret(cause.clone()))),
        Credentials::NoSecret => Err(Hold::NoSecret(cx.key.sibling(&ssh.secret))),
        Credentials::NoKey => Err(Hold::NoCredential(cx.key.sibling(&ssh.secret))),
    }
}
