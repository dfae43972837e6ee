//! Answers questions about one machine: which BareMetalHost it is, who else has it, and what it may still run.

use std::net::IpAddr;

use super::{
    context::Context,
    hold::{FormerCluster, Holder},
};
use crate::{
    domain::{Exclusion, HostState, Key, Mac, Member, NodeName, OriginKind, Outcome, Source, SourceState},
    store::ReleasedMachine,
};

pub fn is_ours(cx: &Context, host: &HostState) -> bool {
    host.consumer.as_ref().is_some_and(|consumer| consumer.is_provisioning(&cx.key))
}

/// The BareMetalHost that a member is now, which may have appeared or been renamed since it joined.
pub fn host_of(cx: &Context, member: &Member) -> Option<Key> {
    let recorded = member.host.as_ref().map(|key| (key, cx.index.host(key)));
    match recorded {
        // While it bears our claim, no other host that shows the same MAC takes its place.
        Some((key, Some(host))) if is_ours(cx, host) => Some(key.clone()),
        Some((key, None)) => cx.resolution(member.mac).host.clone().or(Some(key.clone())),
        _ => cx.resolution(member.mac).host.clone(),
    }
}

/// Whether a member's host may be claimed. A host with no operating system can be no member, whatever a record says.
pub fn may_claim_as_member(cx: &Context, host: &Key) -> bool {
    cx.index.host(host).is_some_and(|host| is_ours(cx, host) || !host.lacks_os)
}

/// A pool can wipe a host, so it looks only where its owner, or the operator's, has put hosts for it.
pub fn pool_namespaces(cx: &Context) -> Vec<String> {
    let mut namespaces = Vec::from_iter(cx.scope.host_namespaces.iter().chain([&cx.key.namespace]).cloned());
    namespaces.sort_unstable();
    namespaces.dedup();
    namespaces
}

pub fn foreign_claim(cx: &Context, host: &Key) -> Option<Holder> {
    let consumer = cx.index.host(host)?.consumer.as_deref()?;
    (!consumer.is_provisioning(&cx.key))
        .then(|| Holder::Consumer { host: host.clone(), consumer: consumer.clone().into() })
}

pub fn lost_claim(cx: &Context, member: &Member) -> Option<Holder> {
    foreign_claim(cx, &host_of(cx, member)?)
}

/// Whether a host is known not to exist, as opposed to not having been listed yet.
pub fn is_deleted(cx: &Context, host: &Key) -> bool {
    let mut sources = cx.index.sources().filter(|(source, _)| source.kind == OriginKind::BareMetalHost);
    cx.index.host(host).is_none() && sources.all(|(_, state)| *state == SourceState::Ready)
}

/// Another Provisioning whose record has this machine.
pub fn other_cluster(cx: &Context, member: &Member) -> Option<Holder> {
    let mut holders = cx.claims.holders(member.mac);
    let (owner, held) = holders.find(|(owner, held)| **owner != cx.key && held.is_same_machine(member))?;
    Some(or_orphaned(cx, owner, Holder::Cluster { owner: owner.clone(), node: held.name.clone() }))
}

/// Another Provisioning that has this MAC in a pool, or that may have it and cannot say.
pub fn other_claim(cx: &Context, mac: Mac) -> Option<Holder> {
    let pooled = cx.claims.pool_owner(mac).filter(|owner| **owner != cx.key);
    let presumed = || cx.claims.presumed_owners(mac).find(|owner| **owner != cx.key);
    let pooled = pooled.map(|owner| or_orphaned(cx, owner, Holder::Pool(owner.clone())));
    pooled.or_else(|| presumed().map(|owner| or_orphaned(cx, owner, Holder::LostRecord(owner.clone()))))
}

fn or_orphaned(cx: &Context, owner: &Key, holder: Holder) -> Holder {
    if cx.claims.is_orphaned(owner) { Holder::OrphanedRecord(owner.clone()) } else { holder }
}

/// The marks on the machine that this cluster knows by this MAC.
pub fn marks<'a>(cx: &'a Context, mac: Mac) -> impl Iterator<Item = (&'a Key, &'a ReleasedMachine)> {
    let is_visible = |tenant: &String| cx.scope.vm_namespaces.as_ref().is_none_or(|all| all.contains(tenant));
    cx.claims.released(mac).filter(move |(_, machine)| machine.tenant.as_ref().is_none_or(is_visible))
}

/// A mark that still stands.
///
/// To give a BareMetalHost back to the pools, it is enough to remove its annotation. For a machine that the spec names
/// every mark stands, since a host that is deleted and applied again loses the annotation with nobody's consent.
pub fn standing_mark<'a>(cx: &'a Context, mac: Mac) -> Option<(&'a Key, &'a ReleasedMachine)> {
    let is_named = || cx.spec.as_ref().is_ok_and(|spec| spec.nodes.iter().any(|node| node.mac == mac));
    marks(cx, mac)
        .find(|(_, machine)| machine.host.as_ref().is_none_or(|host| cx.index.host(host).is_none()) || is_named())
}

/// The sign, if there is one, that a machine which is to join still runs a cluster.
pub fn former_cluster(cx: &Context, node: &NodeName, mac: Mac) -> Option<FormerCluster> {
    let node = node.clone();
    let key = cx.resolution(mac).host.clone();
    match key.as_ref().and_then(|key| Some((key.clone(), cx.index.host(key)?))) {
        Some((host, state)) if state.barred == Some(Exclusion::HoldsCluster) => {
            Some(FormerCluster::Annotated { node, host })
        }
        // The record lists a host from before its claim until after its release, so this claim is an earlier record's.
        Some((host, state))
            if is_ours(cx, state) && !state.lacks_os && !cx.stored().hosts().any(|own| *own == host) =>
        {
            Some(FormerCluster::StrayClaim { node, host })
        }
        _ => {
            let (mark, machine) = standing_mark(cx, mac)?;
            Some(FormerCluster::Released { node, cluster: machine.cluster.clone(), mark: mark.clone() })
        }
    }
}

/// A member's new address, if it has one.
///
/// An address that Metal3's inspection saw is older than the one the node was installed at, so it does not count.
pub fn moved_to(cx: &Context, member: &Member) -> Option<IpAddr> {
    let resolution = cx.resolution(member.mac);
    let Outcome::Found { address, origin } = &resolution.outcome else { return None };
    let source = origin.kind.source();
    let is_stale = source == Source::BareMetalHost && member.source != source;
    (*address != member.address && !is_stale).then_some(*address)
}
