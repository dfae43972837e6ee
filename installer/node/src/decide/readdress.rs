//! What changes when a node gets another address: the text of its files, etcd's members, and some pods.

use std::net::IpAddr;

use regex_lite::{Captures, Regex};
use serde::{Deserialize, Serialize};

use super::{etcd::Member, restore::peer_url};
use crate::model::{backup::NewCluster, objects::Pod, settings::ControlPlane};

/// Replaces whole addresses only, so 192.0.2.1 leaves 192.0.2.10 alone.
pub fn replace_addresses(text: &str, formers: &[IpAddr], new: IpAddr) -> String {
    let word = Regex::new(if new.is_ipv4() { r"[\w.]+" } else { r"[\w.:]+" }).expect("a literal pattern compiles");
    let replaced = |found: &Captures| match found[0].parse() {
        Ok(address) if formers.contains(&address) => new.to_string(),
        _ => found[0].into(),
    };
    word.replace_all(text, replaced).into()
}

/// Each member's id with its next URL, in order.
///
/// etcd refuses a URL that another member has, so one whose URL is wanted first waits on a port where nothing listens.
pub fn url_changes<'a>(members: &'a [Member], masters: &[ControlPlane]) -> Vec<(&'a str, String)> {
    let wanted = |member: &'a Member| {
        let master = masters.iter().find(|master| master.name == member.name)?;
        Some((member, peer_url(master.address))).filter(|(_, url)| *url != member.peer_url)
    };
    let moving = Vec::from_iter(members.iter().filter_map(wanted));
    let in_the_way = moving.iter().filter(|(member, _)| moving.iter().any(|(_, url)| *url == member.peer_url));
    let parked = in_the_way.map(|(member, url)| (member.id.as_str(), format!("{url}0")));
    parked.chain(moving.iter().map(|(member, url)| (member.id.as_str(), url.clone()))).collect()
}

/// How one master's etcd stands once all have their new addresses.
#[derive(Serialize, Deserialize)]
pub struct Resumed {
    pub master: ControlPlane,
    pub has_quorum: bool,
    /// An earlier run has begun to rebuild it, so the members may have different data.
    pub is_rebuilding: bool,
}

#[derive(Deserialize)]
pub struct EtcdMove {
    pub members: Vec<Resumed>,
    /// The living masters that did not answer.
    pub silent: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    /// This master tells etcd the new addresses.
    Through(String),
    /// Without a quorum nothing can tell it, so all members are restored from the one with the newest data.
    Rebuild(NewCluster),
}

impl EtcdMove {
    pub fn way(&self, now: u64, token: String) -> Result<Way, String> {
        let is_whole = self.members.iter().all(|member| !member.is_rebuilding);
        match self.members.iter().find(|member| member.has_quorum && is_whole) {
            Some(member) => Ok(Way::Through(member.master.name.clone())),
            None if self.silent.is_empty() => {
                let members = self.members.iter().map(|it| (it.master.name.as_str(), it.master.address));
                Ok(Way::Rebuild(NewCluster::of(members, now, token)))
            }
            None => Err(format!(
                "etcd has no quorum, and cannot be rebuilt while {} does not answer; switch it on, or declare it dead",
                self.silent.join(", ")
            )),
        }
    }
}

/// A pod on the host's network keeps the address that it began with. Only one that something makes again is replaced.
pub fn is_outdated(pod: &Pod, address: IpAddr) -> bool {
    pod.spec.host_network
        && pod.status.pod_ip.parse().is_ok_and(|its: IpAddr| its != address)
        && pod.metadata.owner_references.iter().any(|owner| owner["controller"] == true && owner["kind"] != "Job")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(last: u8) -> IpAddr {
        [192, 0, 2, last].into()
    }

    fn master(number: u8, last: u8) -> ControlPlane {
        ControlPlane { name: format!("m{number}"), address: at(last) }
    }

    #[test]
    fn only_whole_addresses_are_replaced() {
        let text = "--ip=192.0.2.1 https://192.0.2.2:6443,192.0.2.10 v192.0.2.1 192.0.2.1.nip.example\n";
        let replaced = "--ip=192.0.2.9 https://192.0.2.9:6443,192.0.2.10 v192.0.2.1 192.0.2.1.nip.example\n";
        assert_eq!(replace_addresses(text, &[at(1), at(2)], at(9)), replaced);
        let [old, new] = ["fd00::1", "fd00::9"].map(|text| text.parse().unwrap());
        let replaced = replace_addresses("host: fd00::1\n[fd00::1]:2380 fd00::1:7", &[old], new);
        assert_eq!(replaced, "host: fd00::9\n[fd00::9]:2380 fd00::1:7");
    }

    #[test]
    fn members_that_swap_addresses_never_ask_for_a_url_that_is_in_use() {
        let masters = [master(1, 2), master(2, 1), master(3, 3)];
        // Each try is cut short after one change.
        let mut members = [1, 2, 3].map(|n| Member {
            id: n.to_string(),
            name: format!("m{n}"),
            address: String::new(),
            peer_url: peer_url(at(n)),
            is_voter: true,
            is_healthy: true,
        });
        for _ in 0..4 {
            let Some((id, url)) = url_changes(&members, &masters).into_iter().next() else { break };
            assert!(id != "3" && members.iter().all(|member| member.peer_url != url));
            let position = members.iter().position(|member| member.id == id).unwrap();
            members[position].peer_url = url;
        }
        assert_eq!(members.map(|member| member.peer_url), masters.map(|master| peer_url(master.address)));
    }

    #[test]
    fn etcd_is_rebuilt_only_without_a_quorum_or_after_a_rebuild_was_begun_and_never_without_a_living_master() {
        let way = |states: [(bool, bool); 2], silent: &[&str]| {
            let members = [1, 2].into_iter().zip(states).map(|(n, (has_quorum, is_rebuilding))| Resumed {
                master: master(n, n),
                has_quorum,
                is_rebuilding,
            });
            EtcdMove { members: members.collect(), silent: silent.iter().map(|&it| it.into()).collect() }
                .way(1, "t".into())
        };
        assert_eq!(way([(false, false), (true, false)], &["m3"]), Ok(Way::Through("m2".into())));
        for states in [[(false, false); 2], [(true, false), (false, true)]] {
            let Ok(Way::Rebuild(cluster)) = way(states, &[]) else { panic!() };
            assert_eq!(cluster.members, "m1=https://192.0.2.1:2380,m2=https://192.0.2.2:2380");
            assert!(way(states, &["m3"]).unwrap_err().contains("while m3 does not answer"));
        }
    }

    #[test]
    fn only_a_pod_that_has_the_former_address_and_comes_back_is_replaced() {
        let is_replaced = |host_network: bool, ip: &str, kind: Option<&str>| {
            let owners = Vec::from_iter(kind.map(|kind| json!({"kind": kind, "controller": true})));
            let pod = json!({"metadata": {"ownerReferences": owners}, "spec": {"hostNetwork": host_network}, "status": {"podIP": ip}});
            is_outdated(&serde_json::from_value(pod).unwrap(), at(9))
        };
        assert!(is_replaced(true, "192.0.2.1", Some("DaemonSet")));
        assert!(
            !is_replaced(true, "192.0.2.9", Some("DaemonSet")) && !is_replaced(false, "10.244.0.3", Some("DaemonSet"))
        );
        assert!(!is_replaced(true, "192.0.2.1", None) && !is_replaced(true, "192.0.2.1", Some("Job")));
    }
}
