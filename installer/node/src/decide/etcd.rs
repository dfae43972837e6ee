//! Whether etcd can spare a member, and the way from one of its versions to the next.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::model::version::Version;

/// For each minor version, the patch that every member must have run before any goes to the next minor. Older patches
/// can bring removed members back and stop the cluster. kubeadm does not check this.
const LAST_STOPS: [Version; 2] = [Version(3, 5, 32), Version(3, 6, 11)];

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub id: String,
    /// Empty for a member that was added and has never started.
    pub name: String,
    pub address: String,
    pub peer_url: String,
    pub is_voter: bool,
    pub is_healthy: bool,
}

impl Member {
    pub fn label(&self) -> &str {
        if self.name.is_empty() { &self.address } else { &self.name }
    }
}

/// What a member says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub cluster: String,
    pub revision: u64,
    pub has_leader: bool,
    pub is_learner: bool,
}

/// `restored` has the members' addresses from each other master whose etcd has a quorum and comes from a restore.
pub fn is_left_behind(own: IpAddr, restored: impl IntoIterator<Item = Vec<String>>) -> bool {
    restored.into_iter().any(|members| !members.is_empty() && members.iter().all(|it| it.parse() != Ok(own)))
}

/// The member to remove for this node, if it has one. `same_address_only` keeps a new node from evicting a namesake.
pub fn removal<'a>(
    members: &'a [Member],
    name: &str,
    address: &str,
    same_address_only: bool,
) -> Result<Option<&'a Member>, String> {
    let is_the_node =
        |member: &&Member| if member.name.is_empty() { member.address == address } else { member.name == name };
    let Some(leaving) = members.iter().find(is_the_node) else { return Ok(None) };
    if same_address_only && leaving.address != address {
        return Err(format!("etcd already has a member named {name}, at {}", leaving.address));
    }
    let left = Vec::from_iter(members.iter().filter(|member| member.is_voter && *member != leaving));
    let down = Vec::from_iter(left.iter().filter(|member| !member.is_healthy).map(|member| member.label()));
    let (needed, healthy) = (left.len() / 2 + 1, left.len() - down.len());
    if !leaving.is_voter || healthy >= needed {
        Ok(Some(leaving))
    } else if left.is_empty() {
        Err(format!("{} is the last etcd member", leaving.label()))
    } else {
        Err(format!(
            "without {}, etcd would need {needed} healthy members of {} and have {healthy}; first repair or remove {}",
            leaving.label(),
            left.len(),
            down.join(", ")
        ))
    }
}

/// The image tag that a member must run before it goes from one image to the other.
pub fn intermediate_tag(running: &str, coming: &str) -> Option<String> {
    let version = |image: &str| Version::find(image.rsplit('/').next()?);
    let (running, coming) = (version(running)?, version(coming)?);
    let stop = LAST_STOPS.into_iter().find(|stop| stop.minor() == running.minor())?;
    (running < stop && coming.minor() > running.minor()).then(|| format!("{stop}-0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One letter a member: `h` is healthy, `d` is down, and `l` is a learner that never started.
    fn cluster(states: &str) -> Vec<Member> {
        Vec::from_iter(states.chars().enumerate().map(|(n, state)| Member {
            id: n.to_string(),
            name: if state == 'l' { String::new() } else { format!("m{n}") },
            address: format!("192.0.2.{n}"),
            peer_url: String::new(),
            is_voter: state != 'l',
            is_healthy: state == 'h',
        }))
    }

    #[test]
    fn the_first_member_may_leave_only_if_a_healthy_majority_stays() {
        for (states, may_leave) in [
            ("h", false),
            ("hl", false),
            ("hh", true),
            ("hd", false),
            ("hhd", false),
            ("dhh", true),
            ("hhhd", true),
            ("hhhdd", false),
            ("lhdd", true),
        ] {
            let members = cluster(states);
            assert_eq!(
                removal(&members, "m0", "192.0.2.0", false).ok(),
                may_leave.then(|| members.first()),
                "{states}"
            );
        }
    }

    #[test]
    fn only_the_nodes_own_member_is_removed() {
        let members = cluster("hhh");
        assert_eq!(removal(&members, "m9", "192.0.2.0", false), Ok(None));
        assert!(removal(&members, "m0", "192.0.2.9", true).unwrap_err().contains("already has a member named m0"));
    }

    #[test]
    fn a_master_is_left_behind_only_by_a_restored_cluster_that_lacks_it() {
        let own = "fd00::1".parse().unwrap();
        let list = |addresses: &[&str]| Vec::from_iter(addresses.iter().map(ToString::to_string));
        assert!(is_left_behind(own, [list(&["fd00::1"]), list(&["fd00::2"])]));
        assert!(!is_left_behind(own, [list(&["fd00::2", "fd00:0::1"]), list(&[])]) && !is_left_behind(own, []));
    }

    #[test]
    fn a_new_minor_version_is_reached_through_the_last_stop_of_the_old() {
        let tag =
            |from: &str, to: &str| intermediate_tag(&format!("10.0.0.1:5000/etcd:{from}"), &format!("r/etcd:{to}"));
        assert_eq!(tag("3.5.21-0", "3.6.5-0").as_deref(), Some("3.5.32-0"));
        assert_eq!(tag("3.6.8-0", "3.7.0-0").as_deref(), Some("3.6.11-0"));
        for (from, to) in
            [("3.5.32-0", "3.6.5-0"), ("3.5.21-0", "3.5.24-0"), ("3.6.5-0", "3.6.8-0"), ("own", "3.6.5-0")]
        {
            assert_eq!(tag(from, to), None, "{from} to {to}");
        }
    }
}
