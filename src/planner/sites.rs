//! Compares addresses within a site. The clusters behind one bastion are a site, and so are all that have none.

use super::{context::Context, hold::NodeCause, hosts};
use crate::domain::{Endpoint, HostIndex, Key, Mac, Member, Origin, Resolution, Verdict};

fn own<'a>(cx: &'a Context) -> Option<&'a Endpoint> {
    cx.bastion.as_ref().map(|bastion| &bastion.at)
}

/// Whether this is another cluster of the same site.
pub fn is_neighbour(cx: &Context, owner: &Key) -> bool {
    *owner != cx.key && cx.claims.site_of(owner) == own(cx)
}

/// Whether a machine that `origin` reports is at this cluster's site. No source says where it is, so unless a cluster has
/// the machine, that is judged by the other machines which the source knows.
pub fn is_here(cx: &Context, mac: Mac, origin: &Origin) -> bool {
    if let Some((owner, _)) = cx.claims.holders(mac).find(|(owner, _)| **owner != cx.key) {
        return cx.claims.site_of(owner) == own(cx);
    }
    let knows = |mac: Mac| cx.index.observations(mac).any(|(from, _)| from == origin);
    cx.resolutions.keys().any(|&ours| ours == mac || knows(ours))
        || own(cx).is_none() && !cx.claims.remote_machines().any(|machine| knows(machine.mac))
}

/// The index as this site sees one machine, if another site's use of its address has counted against it.
pub fn excerpt(cx: &Context, resolution: &Resolution) -> Option<HostIndex> {
    let is_foreign = |verdict: &Verdict| matches!(verdict, Verdict::GivenTo { mac, by } if !is_here(cx, *mac, by));
    resolution.evidence.iter().find(|piece| is_foreign(&piece.verdict))?;

    let addresses = resolution.evidence.iter().filter_map(|piece| piece.sighting.address);
    let rivals = addresses.flat_map(|address| cx.index.observations_at(address));
    let kept = cx.index.observations(resolution.mac).chain(rivals.filter(|(by, rival)| is_here(cx, rival.mac, by)));
    Some(cx.index.excerpt(kept))
}

/// Refuses a new node at the address of another cluster's. Tenants' VMs are exempt, as their addresses are soon reused.
pub fn require_free_address(cx: &Context, new: &Member) -> Result<(), NodeCause> {
    let mut others = cx
        .claims
        .at(new.address)
        .filter(|(owner, held)| is_neighbour(cx, owner) && new.tenant().or(held.tenant()).is_none());
    match others.find(|(_, held)| held.mac != new.mac && hosts::moved_to(cx, held).is_none()) {
        Some((owner, held)) => {
            Err(NodeCause::AddressTaken { address: new.address, owner: owner.clone(), node: held.name.clone() })
        }
        None => Ok(()),
    }
}
