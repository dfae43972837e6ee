//! Gives every host the spec's SSH key, proves it on them all, and only then takes the former key away.

use serde::{Deserialize, Serialize};

use super::{Capability, Deadline, Definition, Ending, Lane, NamedSecret, Need, Risk, Situation, Traits};
use crate::domain::{ClusterState, Member, Topology};

pub const NAME: &str = "rotate-key";
/// Where an SSH Secret may have its key.
pub const PRIVATE_KEYS: &[&str] = &["id_rsa", "ssh-privatekey"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RotateKey {
    /// The Secret with the former key, which is also the value of the request.
    pub former: String,
}

pub fn former_secret(name: String) -> NamedSecret {
    NamedSecret { name, keys: &[PRIVATE_KEYS] }
}

impl Definition for RotateKey {
    fn traits(&self) -> Traits {
        Traits {
            name: NAME,
            needs: Capability::OwnPlaybooks,
            risk: Risk::Routine,
            lane: Lane::Maintenance,
            deadline: Deadline { hours: 1, minutes_per_host: 2 },
        }
    }

    fn propose(situation: &Situation) -> Option<Self> {
        situation.request(NAME).filter(|_| !situation.backing_off.contains(&NAME)).map(|former| Self { former })
    }

    fn title(&self, topology: &Topology) -> String {
        format!("replace the SSH key of Secret {} with that of {}", self.former, topology.settings.ssh.secret)
    }

    /// A host that was left out could never be reached again.
    fn need(&self, _: &Member) -> Need {
        Need::Required
    }

    fn secrets(&self, _: &Topology) -> Vec<NamedSecret> {
        vec![former_secret(self.former.clone())]
    }

    /// Each host takes one of the two keys at every moment.
    fn is_repeatable(&self) -> bool {
        true
    }

    /// It may be what ends the refusals.
    fn ignores_refused_logins(&self) -> bool {
        true
    }

    fn request(&self) -> Option<&String> {
        Some(&self.former)
    }

    fn on_success(&self, cluster: &mut ClusterState, ending: &Ending) {
        cluster.topology.settings.ssh = ending.topology.settings.ssh.clone();
    }

    fn on_failure(&self, _: &mut ClusterState, _: &Ending) {}
}
