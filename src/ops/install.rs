//! Installs a new cluster on all of its machines.

use serde::{Deserialize, Serialize};

use super::{Capability, Change, Deadline, Definition, Ending, Lane, NamedSecret, Need, Risk, Traits, located};
use crate::domain::{ClusterState, Indeterminate, Member, Topology};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Install {}

impl Definition for Install {
    fn traits(&self) -> Traits {
        Traits {
            name: "install",
            needs: Capability::Install,
            risk: Risk::Disruptive,
            lane: Lane::Change,
            deadline: Deadline { hours: 6, minutes_per_host: 15 },
        }
    }

    fn title(&self, topology: &Topology) -> String {
        format!("install on {}", located(&topology.members))
    }

    fn need(&self, _: &Member) -> Need {
        Need::Required
    }

    fn secrets(&self, topology: &Topology) -> Vec<NamedSecret> {
        NamedSecret::of_registries(topology)
    }

    fn on_success(&self, cluster: &mut ClusterState, ending: &Ending) {
        cluster.topology = with_leftovers(ending.topology, &cluster.topology.members);
        cluster.installed = true;
        let members = &cluster.topology.members;
        cluster.host_keys.retain(|mac, _| members.iter().any(|member| member.mac == *mac));
    }

    fn on_failure(&self, cluster: &mut ClusterState, ending: &Ending) {
        if ending.may_have_changed_hosts() {
            cluster.topology = with_leftovers(ending.topology, &cluster.topology.members);
            cluster.topology.members.iter_mut().for_each(|member| member.unfinished = Some(Indeterminate::Membership));
        }
    }

    fn change(&self) -> Option<Change<'_>> {
        Some(Change::Install)
    }
}

/// A machine that an earlier, failed install may have joined stays a member when the spec drops it, until it is removed.
/// Only one whose name or address has gone to another machine cannot stay.
pub fn with_leftovers(topology: &Topology, earlier: &[Member]) -> Topology {
    let is_dropped = |old: &&Member| !topology.members.iter().any(|new| old.clashes_with(new));
    let leftovers = earlier.iter().filter(is_dropped).map(|old| Member { etcd_name: None, ..old.clone() });
    Topology {
        settings: topology.settings.clone(),
        members: topology.members.iter().cloned().chain(leftovers).collect(),
    }
}
