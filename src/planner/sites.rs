//! Compares addresses within a site. The clusters behind one bastion are a site, and so are all that have none.

use std::collections::HashMap;

use super::{context::Context, hold::NodeCause, hosts};
use crate::{
    domain::{Bastion, Endpoint, HostIndex, Key, Located, Locator, Mac, Member, Origin, Resolution, Scope, Verdict},
    store::ClaimIndex,
};

/// One cluster's place among the sites.
pub struct Locality<'a> {
    pub cluster: &'a Key,
    pub bastion: Option<&'a Bastion>,
    /// The cluster's machines, as found with no regard to sites.
    pub machines: &'a HashMap<Mac, Located>,
    pub index: &'a HostIndex,
    pub claims: &'a ClaimIndex,
}

impl Locality<'_> {
    fn at(&self) -> Option<&Endpoint> {
        self.bastion.map(|bastion| &bastion.at)
    }

    /// Whether this is another cluster of the same site.
    pub fn is_neighbour(&self, owner: &Key) -> bool {
        owner != self.cluster && self.claims.site_of(owner) == self.at()
    }

    /// Whether a machine that `origin` reports is here. No source says where it is, so unless a cluster has the machine,
    /// that is judged by the other machines which the source knows.
    pub fn has(&self, mac: Mac, origin: &Origin) -> bool {
        if let Some((owner, _)) = self.claims.holders(mac).find(|(owner, _)| *owner != self.cluster) {
            return self.claims.site_of(owner) == self.at();
        }
        let knows = |mac: Mac| self.index.observations(mac).any(|(from, _)| from == origin);
        self.machines.keys().any(|&ours| ours == mac || knows(ours))
            || self.bastion.is_none() && !self.claims.remote_machines().any(|machine| knows(machine.mac))
    }

    /// Locates anew each machine against which another site's use of its address has counted.
    pub fn corrections(&self, locator: &Locator, scope: &Scope) -> Vec<(Mac, Located)> {
        let again = |first: &Located| Some((first.mac, locator.locate(&self.excerpt(first)?, first.mac, scope)));
        self.machines.values().filter_map(again).collect()
    }

    fn excerpt(&self, resolution: &Resolution) -> Option<HostIndex> {
        let is_foreign = |verdict: &Verdict| matches!(verdict, Verdict::GivenTo { mac, by } if !self.has(*mac, by));
        resolution.evidence.iter().find(|piece| is_foreign(&piece.verdict))?;

        let addresses = resolution.evidence.iter().filter_map(|piece| piece.sighting.address);
        let rivals = addresses.flat_map(|address| self.index.observations_at(address));
        let kept = self.index.observations(resolution.mac).chain(rivals.filter(|(by, rival)| self.has(rival.mac, by)));
        Some(self.index.excerpt(kept))
    }
}

/// Refuses a new node at the address of another cluster's. Tenants' VMs are exempt, as their addresses are soon reused.
pub fn require_free_address(cx: &Context, new: &Member) -> Result<(), NodeCause> {
    let mut others = cx
        .claims
        .at(new.address)
        .filter(|(owner, held)| cx.site().is_neighbour(owner) && new.tenant().or(held.tenant()).is_none());
    match others.find(|(_, held)| held.mac != new.mac && hosts::moved_to(cx, held).is_none()) {
        Some((owner, held)) => {
            Err(NodeCause::AddressTaken { address: new.address, owner: owner.clone(), node: held.name.clone() })
        }
        None => Ok(()),
    }
}
