//! Follows members to new addresses: notes where the sources see them, proposes the move, and says how it stands.
//!
//! A source's word only starts a `locate` run. A node is moved once that has found it there without its former address.

use std::{collections::BTreeMap, net::IpAddr};

use serde_json::json;
use thiserror::Error;

use super::{
    approval::{self, Request, Review},
    context::Context,
    hold::Hold,
    hosts,
    proposal::Proposal,
    schedule, situation, subnets, targets,
};
use crate::{
    crd::{FollowAddresses, InstallerKind},
    domain::{Debt, Finding, Member, Move, NodeName, Sighting, Topology, not_synced_reason, virtual_ip_of},
    installers::can,
    ops::{Capability, Operation, Readdress, Risk, locate, readdress::Reach},
    store::Record,
    text::list,
};

/// Why a node is not moved, whatever a run would find.
#[derive(Clone, Debug, PartialEq, Error)]
enum Obstacle {
    #[error("{0} cannot move a node, so give it its address back, or remove it and add it again")]
    Installer(InstallerKind),
    #[error("spec.followAddresses is Never, so give it its address back, or change that")]
    Forbidden,
    #[error("no SSH host key is pinned for it; `bpa renew` pins the one that answers")]
    NoKey,
    #[error("a node cannot change its address family, so give it an address of its former one")]
    Family,
    #[error("its former address is the cluster's controlPlaneEndpoint, so give it that back")]
    Endpoint,
    #[error("that is the address of the cluster's API, so give it another, and keep that one out of the DHCP range")]
    ApiAddress,
    #[error("that is outside spec.nodeSubnet, so give it its address back, or change that")]
    OutsideNodeSubnet,
    #[error("it cannot work there: {0}")]
    Network(String),
    #[error("the master {0} had that address, and has to move with it or be removed")]
    Occupied(NodeName),
    #[error("too few masters live for a quorum; `bpa restore --from-survivor` moves it too")]
    NoQuorum,
}

fn is_living(cx: &Context, member: &Member) -> bool {
    member.has_joined() && !targets::is_dead(cx, member)
}

/// These also rule out looking for it.
fn prohibition(cx: &Context, record: &Record, member: &Member) -> Option<Obstacle> {
    let installer = record.cluster.topology.settings.installer;
    match cx.policy.following {
        _ if !can(installer, Capability::OwnPlaybooks) => Some(Obstacle::Installer(installer)),
        FollowAddresses::Never => Some(Obstacle::Forbidden),
        FollowAddresses::Workers | FollowAddresses::Always => {
            (!record.cluster.host_keys.contains_key(&member.mac)).then_some(Obstacle::NoKey)
        }
    }
}

fn obstacle(cx: &Context, record: &Record, member: &Member, to: IpAddr) -> Option<Obstacle> {
    let (topology, sightings) = (&record.cluster.topology, &record.cluster.sightings);
    let endpoint = topology.settings.endpoint.as_ref().and_then(|it| it.host.parse().ok());
    let is_api_address = [endpoint, virtual_ip_of(&topology.settings.vars)].contains(&Some(to));
    let stays = |other: &&Member| sightings.get(&other.name).is_none_or(|it| !it.is(Finding::Moved));
    let occupant = topology.masters().filter(stays).find(|other| other.address == to && other.name != member.name);
    let alone =
        Topology { settings: topology.settings.clone(), members: vec![Member { address: to, ..member.clone() }] };
    prohibition(cx, record, member)
        .or((to.is_ipv4() != member.address.is_ipv4()).then_some(Obstacle::Family))
        .or((endpoint == Some(member.address) && to != member.address).then_some(Obstacle::Endpoint))
        .or((is_api_address && to != member.address).then_some(Obstacle::ApiAddress))
        .or((cx.resolution(member.mac).strayed_to == Some(to)).then_some(Obstacle::OutsideNodeSubnet))
        .or_else(|| subnets::check(&alone).err().map(|hold| Obstacle::Network(hold.to_string())))
        .or(occupant.filter(|_| member.roles.is_master()).map(|other| Obstacle::Occupied(other.name.clone())))
}

/// Brings the record's sightings up to date. One stands for as long as the sources say nothing of the MAC.
pub fn observe(cx: &Context, record: &mut Record) {
    let sighting = |member: &Member| {
        let (earlier, resolution) = (record.cluster.sightings.get(&member.name), cx.resolution(member.mac));
        let debt = earlier.and_then(|earlier| earlier.debt);
        if prohibition(cx, record, member).is_some() {
            return earlier.filter(|_| debt.is_some()).cloned();
        }
        if resolution.address().is_none() || not_synced_reason(cx.index, &resolution, &cx.scope).is_some() {
            return earlier.cloned();
        }
        let address = hosts::moved_to(cx, member).or(debt.map(|_| member.address))?;
        let new = Sighting { address, since: cx.scope.now, found: None, debt };
        Some(earlier.filter(|earlier| earlier.address == address).cloned().unwrap_or(new))
    };
    let living = record.cluster.installed_members().iter().filter(|member| is_living(cx, member));
    let sightings = BTreeMap::from_iter(living.filter_map(|member| Some((member.name.clone(), sighting(member)?))));
    record.cluster.sightings = sightings;
}

/// The moves that a run has confirmed, and that nothing rules out.
pub fn confirmed(cx: &Context, record: &Record) -> Vec<Move> {
    let confirmed = record.cluster.topology.members.iter().filter_map(|member| {
        let to = record.cluster.sightings.get(&member.name).filter(|it| it.is(Finding::Moved))?.address;
        obstacle(cx, record, member, to).is_none().then(|| Move { node: member.name.clone(), from: member.address, to })
    });
    confirmed.collect()
}

fn has_living_quorum(cx: &Context, record: &Record) -> bool {
    let voters = || record.cluster.topology.masters().filter(|master| master.has_joined());
    2 * voters().filter(|master| is_living(cx, master)).count() > voters().count()
}

/// Workers go first while a quorum stays, so that they wait for no approval. Masters go together.
fn next_run(cx: &Context, record: &Record) -> Option<Readdress> {
    let (topology, sightings) = (&record.cluster.topology, &record.cluster.sightings);
    let is_master = |it: &Move| topology.member(&it.node).is_some_and(|member| member.roles.is_master());
    let (of_masters, mut moves): (Vec<_>, Vec<_>) = confirmed(cx, record).into_iter().partition(is_master);
    let stays = |member: &Member| sightings.get(&member.name).is_none_or(Sighting::is_harmless);
    let (living, absent): (Vec<_>, Vec<_>) = topology.masters().partition(|master| is_living(cx, master));
    let staying = living.iter().filter(|master| stays(master)).count();
    let keeps_quorum = 2 * staying > topology.masters().filter(|master| master.has_joined()).count();

    let reach = match staying {
        _ if keeps_quorum && !moves.is_empty() => Reach::NoMaster,
        _ if of_masters.is_empty() || staying + of_masters.len() < living.len() => return None,
        _ if !has_living_quorum(cx, record) => return None,
        _ if keeps_quorum => Reach::Minority,
        0 => Reach::EveryMaster,
        _ => Reach::Majority,
    };
    moves.splice(..0, of_masters.into_iter().filter(|_| reach != Reach::NoMaster));
    let passed_over = topology.members.iter().filter(|it| !stays(it) && moves.iter().all(|own| own.node != it.name));
    let passed_over = passed_over.map(|member| member.name.clone()).collect();
    Some(Readdress {
        moves,
        reach,
        absent: absent.into_iter().map(|master| master.name.clone()).collect(),
        passed_over,
    })
}

/// A move comes before every other change, since those need the nodes to work.
pub fn propose(cx: &Context, record: &Record) -> Result<Option<Proposal>, Hold> {
    let sightings = &record.cluster.sightings;
    let Some(run) = (!sightings.is_empty()).then(|| next_run(cx, record)).flatten() else {
        let is_half_moved = |it: &&Member| sightings.get(&it.name).is_some_and(|it| it.debt == Some(Debt::HalfMoved));
        let master = record.cluster.topology.masters().find(is_half_moved);
        return master.map_or(Ok(None), |master| Err(Hold::HalfMoved { node: master.name.clone() }));
    };
    let mut step = schedule::as_it_is(cx, record, run.clone().into());
    step.topology.apply_moves(&run.moves);
    let is_master = |it: &&Move| step.topology.member(&it.node).is_some_and(|member| member.roles.is_master());
    let decisive = run.moves.iter().filter(|it| run.reach == Reach::NoMaster || is_master(it));
    let moved = Vec::from_iter(decisive.filter_map(|it| Some((it.clone(), sightings.get(&it.node)?.since))));
    let request = Request {
        steps: vec![step.operation.title(&step.topology)],
        content: json!(Vec::from_iter(moved.iter().map(|(it, _)| it))),
        risk: if cx.policy.following == FollowAddresses::Always { Risk::Routine } else { step.operation.traits().risk },
        former_clusters: Vec::new(),
        pool_nodes: &[],
        moved,
        has_way_back: false,
    };
    let (Review { plan, verdict }, goal) = (approval::review(cx, record, request), step.topology.clone());
    let mut proposal = match verdict {
        Ok(record) => Proposal::run(record, step),
        Err(hold) => Proposal::new(record.clone(), hold),
    };
    proposal.notes.goal = Some(goal);
    Ok(Some(proposal.with_plan(plan)))
}

/// Which nodes have moved, and what is to happen. A Node stays Ready at an address that it has lost.
pub fn complaint(cx: &Context, record: &Record) -> Option<String> {
    let mut groups = BTreeMap::<String, Vec<String>>::new();
    for member in record.cluster.topology.members.iter().filter(|member| is_living(cx, member)) {
        let sighting = record.cluster.sightings.get(&member.name);
        let strayed_to = cx.resolution(member.mac).strayed_to;
        let seen_at = strayed_to.or(sighting.map(|it| it.address)).or_else(|| hosts::moved_to(cx, member));
        let Some(to) = seen_at else { continue };
        if sighting.is_some_and(|it| it.is_harmless() && it.address == to) {
            continue;
        }
        let (node, from) = (&member.name, member.address);
        groups.entry(prospect(cx, record, member, to)).or_default().push(match sighting.and_then(|it| it.debt) {
            Some(Debt::Stranded) if to == from => format!("{node} was off when the masters moved"),
            Some(Debt::HalfMoved) if to == from => format!("{node} was half moved, and is back at {to}"),
            _ => format!("{node} has moved from {from} to {to}"),
        });
    }
    let groups = groups.into_iter().map(|(prospect, nodes)| format!("{}; {prospect}", list(nodes, ", ")));
    Some(list(groups, ". ")).filter(|text| !text.is_empty())
}

fn prospect(cx: &Context, record: &Record, member: &Member, to: IpAddr) -> String {
    let lacks_quorum = member.roles.is_master() && !has_living_quorum(cx, record);
    if let Some(obstacle) = obstacle(cx, record, member, to).or(lacks_quorum.then_some(Obstacle::NoQuorum)) {
        return obstacle.to_string();
    }
    let found = record.cluster.sightings.get(&member.name).and_then(|it| it.found).map(|(finding, _)| finding);
    let is_next = || next_run(cx, record).is_some_and(|run| run.moves.iter().any(|it| it.node == member.name));
    match (found, &record.change) {
        (None, _) => "the operator follows once the address has settled and the pinned host key answers there".into(),
        (Some(Finding::NoAnswer | Finding::KeepsAddress), _) => {
            "the operator follows once the pinned host key answers there; status.warnings says what hinders that".into()
        }
        (Some(Finding::Moved), Some(active)) => match (&active.operation, &active.failure) {
            (Operation::Readdress(_), None) => format!("Job {} is following", active.run.job.name),
            (_, None) => format!("the operator follows after Job {}", active.run.job.name),
            (_, Some(_)) => format!("the operator follows when Job {} is tried again", active.run.job.name),
        },
        (Some(Finding::Moved), None) if is_next() => "the condition Ready says what the move waits for".into(),
        (Some(Finding::Moved), None) => "the operator follows once every master has been found".into(),
    }
}

/// The times at which a sighting is due to be checked.
pub fn deadlines(cx: &Context, record: &Record) -> Vec<i64> {
    let sightings = &record.cluster.sightings;
    let Some(situation) = (!sightings.is_empty()).then(|| situation::of(cx, record)) else { return Vec::new() };
    sightings.values().filter_map(|it| locate::due_time(&situation, it)).filter(|&at| at > cx.scope.now).collect()
}
