//! What the record says of members that have been seen at another address.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{ClusterState, NodeName, Topology};

/// A member's MAC at an address, from the first sighting until the node has been moved there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub address: IpAddr,
    /// In Unix seconds.
    pub since: i64,
    /// What a run last found there, and when.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found: Option<(Finding, i64)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub debt: Option<Debt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Finding {
    /// Its pinned key has answered there, and its former address is gone.
    Moved,
    KeepsAddress,
    NoAnswer,
}

/// Why a node needs a run even if it is back at its recorded address.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Debt {
    HalfMoved,
    /// It was off when all the masters moved, and so knows none of them.
    Stranded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub node: NodeName,
    pub from: IpAddr,
    pub to: IpAddr,
}

impl Sighting {
    pub fn is(&self, finding: Finding) -> bool {
        self.found.is_some_and(|(found, _)| found == finding)
    }

    /// Whether the node is known to work where it is.
    pub fn is_harmless(&self) -> bool {
        self.is(Finding::KeepsAddress) && self.debt.is_none()
    }
}

impl Topology {
    pub fn apply_moves(&mut self, moves: &[Move]) {
        for member in &mut self.members {
            member.address = moves.iter().find(|it| it.node == member.name).map_or(member.address, |it| it.to);
        }
    }
}

impl ClusterState {
    pub fn finish_moves(&mut self, moves: &[Move]) {
        self.topology.apply_moves(moves);
        self.sightings.retain(|node, _| moves.iter().all(|it| it.node != *node));
    }

    pub fn note_debt(&mut self, node: &NodeName, debt: Debt, now: i64) {
        let Some(member) = self.topology.member(node) else { return };
        let at_home = Sighting { address: member.address, since: now, found: None, debt: None };
        let owed = &mut self.sightings.entry(node.clone()).or_insert(at_home).debt;
        *owed = owed.filter(|&owed| owed == Debt::HalfMoved).or(Some(debt));
    }
}
