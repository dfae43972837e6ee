//! Decides whom a run logs in to, and at which address.

use std::net::IpAddr;

use super::{
    context::Context,
    hold::{Hold, NodeCause, NodeHold},
    hosts,
};
use crate::{
    domain::{Member, Outcome, SshTarget, Topology, not_synced_reason, other_holder},
    installers::{installer, runner},
    ops::{Change, Need, Operation},
    store::Record,
};

pub fn of(cx: &Context, record: &Record, operation: &Operation, topology: &Topology) -> Result<Vec<SshTarget>, Hold> {
    let runner = installer(runner(operation, topology));
    let is_joining = matches!(operation.change(), Some(Change::Install | Change::Add { .. }));
    let (mut targets, mut holds) = (Vec::new(), Vec::new());
    for member in &topology.members {
        let required = match runner.need(operation, member, topology) {
            Need::Untouched => continue,
            // Another machine may answer at a dead node's address.
            Need::Optional if is_dead(cx, member) => continue,
            Need::Optional => false,
            Need::Required => true,
        };
        match address_of(cx, member) {
            Ok(address) => {
                let booting = (is_joining || operation.joining().contains(&member.name))
                    && record.has_made(member.mac)
                    && !record.cluster.host_keys.contains_key(&member.mac);
                targets.push(SshTarget { name: member.name.clone(), address, mac: member.mac, required, booting });
            }
            // A source that is still loading holds up the run. An optional node that is known to be out of reach does not.
            Err(cause) if required || matches!(cause, NodeCause::Unresolved(_)) => {
                holds.push(NodeHold { node: member.name.clone(), mac: member.mac, cause });
            }
            Err(_) => {}
        }
    }
    Hold::worst_of(holds).map_or(Ok(targets), Err)
}

/// Whether a person has declared this member dead. A machine that the spec names is not, whatever the list says.
pub fn is_dead(cx: &Context, member: &Member) -> bool {
    cx.policy.listed_as_dead.contains(&member.name)
        && !cx.spec.iter().flat_map(|spec| &spec.nodes).any(|node| node.mac == member.mac)
}

/// Where the sources see a member now, or else where it was, unless that address has passed to another machine.
fn address_of(cx: &Context, member: &Member) -> Result<IpAddr, NodeCause> {
    let resolution = cx.resolution(member.mac);
    if let Some(cause) = not_synced_reason(cx.index, &resolution, &cx.scope) {
        return Err(NodeCause::Unresolved(cause));
    }
    // Two records have one machine only if one was edited. A claim on its host says whose it is.
    let host = hosts::host_of(cx, member);
    let is_claimed = host.and_then(|host| cx.index.host(&host)).is_some_and(|host| hosts::is_ours(cx, host));
    if let Some(holder) =
        hosts::lost_claim(cx, member).or_else(|| hosts::other_cluster(cx, member).filter(|_| !is_claimed))
    {
        return Err(NodeCause::MemberTaken(holder));
    }
    match (&resolution.outcome, hosts::moved_to(cx, member)) {
        (Outcome::Conflict(cause), _) => Err(NodeCause::MemberConflict(cause.clone())),
        (_, Some(address)) => Ok(address),
        (Outcome::Found { address, .. }, None) if *address == member.address => Ok(*address),
        _ => match other_holder(cx.index, member.mac, member.address, &cx.scope) {
            Some((to, by)) if cx.site().has(to, &by) => {
                Err(NodeCause::AddressReassigned { address: member.address, to, by })
            }
            _ => Ok(member.address),
        },
    }
}
