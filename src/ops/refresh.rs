//! Publishes the kubeconfig again, when its Secret has been lost.

use serde::{Deserialize, Serialize};

use super::{Capability, Deadline, Definition, Ending, Lane, Need, Risk, Situation, Traits};
use crate::domain::{ClusterState, Member, Topology};

const NAME: &str = "refresh";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refresh {}

impl Definition for Refresh {
    fn traits(&self) -> Traits {
        Traits {
            name: NAME,
            needs: Capability::OwnPlaybooks,
            risk: Risk::ReadOnly,
            lane: Lane::Maintenance,
            deadline: Deadline { hours: 1, minutes_per_host: 1 },
        }
    }

    fn propose(situation: &Situation) -> Option<Self> {
        let is_lost = situation.cluster.kubeconfig_published && !situation.has_kubeconfig;
        (is_lost && !situation.backing_off.contains(&NAME)).then_some(Self {})
    }

    fn title(&self, _: &Topology) -> String {
        "publish the kubeconfig again".into()
    }

    fn need(&self, member: &Member) -> Need {
        Need::any_control_plane(member)
    }

    /// The planner sets the flag again if the kubeconfig has arrived. If it has not, another run would do no better.
    fn on_success(&self, cluster: &mut ClusterState, _: &Ending) {
        cluster.kubeconfig_published = false;
    }

    fn on_failure(&self, _: &mut ClusterState, _: &Ending) {}
}
