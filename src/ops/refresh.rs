//! Reads the hosts' certificates and publishes the kubeconfig again, when that is lost or outdated, or a person asks.

use serde::{Deserialize, Serialize};

use super::{Capability, Deadline, Definition, Ending, Lane, Need, Risk, Situation, Traits};
use crate::domain::{ClusterState, Member, Topology};

const NAME: &str = "refresh";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refresh {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
}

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
        // The masters have newer certificates than it has, as after a renewal whose Job could not publish.
        let certificates = &situation.certificates;
        let is_outdated = certificates.admin.is_some_and(|admin| {
            certificates.of_masters().all(|(_, master)| master.until > admin.until)
                && situation.without_repeating(NAME, admin.renewal()) <= situation.now
        });
        let request = situation.request(NAME);
        let is_due = is_lost || is_outdated || request.is_some();
        (is_due && !situation.backing_off.contains(&NAME)).then_some(Self { request })
    }

    fn request(&self) -> Option<&String> {
        self.request.as_ref()
    }

    fn title(&self, _: &Topology) -> String {
        "publish the kubeconfig again".into()
    }

    fn need(&self, member: &Member) -> Need {
        if self.request.is_some() && member.has_joined() { Need::Optional } else { Need::any_control_plane(member) }
    }

    /// The planner sets the flag again if the kubeconfig has arrived. If it has not, another run would do no better.
    fn on_success(&self, cluster: &mut ClusterState, _: &Ending) {
        cluster.kubeconfig_published = false;
    }

    fn on_failure(&self, _: &mut ClusterState, _: &Ending) {}
}
