//! Clusters behind bastions, and the addresses that they share.

use serde_json::{Value, json};

use super::site::*;
use crate::{crd::Reason, domain::*, store::*};

pub fn behind(host: Option<&str>, mut spec: Value) -> Value {
    spec["ssh"] = json!({"bastion": host.map(|host| json!({"host": host, "secretName": "jump"}))});
    spec
}

/// Adds a lease file that gives each machine its last octet, as of this time.
pub fn lease_file(site: &mut Site, name: &str, renewed: i64, leases: &[(u8, u8)]) {
    let lease = |&(machine, last)| Observation {
        renewed: Some(renewed),
        ..Observation::new(mac(machine), Some(address(last)))
    };
    let facts = Facts { sightings: leases.iter().map(lease).collect(), host: None };
    site.index.put(Origin { kind: OriginKind::LeaseFile, key: Key::new("", name) }, facts);
}

#[test]
fn two_clusters_may_have_one_address_only_at_different_sites() {
    for (ours, theirs, is_conflict) in [
        (None, None, true),
        (Some("a"), Some("a"), true),
        (Some("a"), Some("b"), false),
        (Some("a"), None, false),
        (None, Some("b"), false),
    ] {
        for (our_time, their_time) in [(1, 2), (2, 1), (1, 1)] {
            let mut site = Site::new(behind(ours, kubeadm("m1:20", "")));
            site.add_neighbour("other", behind(theirs, kubeadm("m9:1", "")));
            lease_file(&mut site, "leases", their_time, &[(1, 1)]);
            lease_file(&mut site, "ours", our_time, &[(20, 1)]);
            match is_conflict {
                true if our_time < their_time => site.assert_says(Reason::WaitingForHosts, "gives that address to"),
                true => {
                    site.assert_says(Reason::AddressConflict, "default/other has its node m9 at 192.0.2.1 too");
                    assert!(site.plan().recheck.is_some());
                }
                false => site.assert_says(Reason::Installing, "192.0.2.1"),
            }
        }
    }
}

#[test]
fn an_address_that_its_holder_has_left_is_free() {
    let mut site = Site::new(kubeadm("m1:2", ""));
    site.add_neighbour("other", kubeadm("m9:1", ""));
    site.lease([(1, 50), (2, 1)]);
    site.assert_says(Reason::Installing, "192.0.2.1");
}

#[test]
fn a_stranger_takes_an_address_away_only_within_its_site() {
    let mut remote = Site::new(behind(Some("a"), kubeadm("m1:20", "")));
    lease_file(&mut remote, "ours", 1, &[(20, 100)]);
    lease_file(&mut remote, "elsewhere", 2, &[(30, 100)]);
    remote.converge();
    lease_file(&mut remote, "ours", 1, &[]);
    remote.annotate("bpa.akraino.org/refresh", "1");
    remote.converge();
    assert_eq!(remote.operations(), ["install", "refresh"]);

    let mut local = Site::new(kubeadm("m1:20", ""));
    lease_file(&mut local, "ours", 1, &[(20, 100)]);
    lease_file(&mut local, "leases", 2, &[(1, 1), (30, 100)]);
    local.assert_says(Reason::WaitingForHosts, "gives that address to");
    local.add_neighbour("other", behind(Some("a"), kubeadm("m9:1", "")));
    assert_eq!(local.reason(), Reason::Installing);
}

#[test]
fn the_record_keeps_the_bastion_from_the_first_release_and_through_a_bad_edit() {
    let format = |site: &Site| site.record().to_json()["format"].clone();
    let mut site = Site::installed(kubeadm("m1:1", ""));
    site.edit(behind(Some("a"), json!({})));
    site.converge();
    assert_eq!((format(&site), site.operations().len()), (json!(2), 1));
    assert_eq!(Record::decode(&site.record().encode()).as_ref(), Ok(site.record()));

    site.edit(behind(Some("a b"), json!({})));
    site.converge();
    site.assert_says(Reason::InvalidSpec, "spec.ssh.bastion.host");
    assert_eq!(site.record().bastion.as_ref().unwrap().at.host, "a");

    site.edit(json!({"ssh": null}));
    site.converge();
    assert_eq!(format(&site), 1);
}

#[test]
fn what_cannot_go_through_a_bastion_is_refused() {
    let refusal = |spec| Site::new(behind(Some("a"), spec));
    refusal(json!({"masters": nodes("m1:1")})).assert_says(Reason::Unsupported, "use installer: kubeadm or kubespray");
    refusal(json!({"installer": "kubeadm", "masters": nodes("m1:1"), "cloudProvider": "kubevirt"}))
        .assert_says(Reason::Unsupported, "remove spec.ssh.bastion");
    let kubespray = refusal(json!({"installer": "kubespray", "masters": nodes("m1:1")}));
    assert_eq!(kubespray.reason(), Reason::Installing);
}

#[test]
fn a_virtual_ip_must_be_free_only_within_its_site() {
    let with = |masters, address: &str| {
        let mut spec = kubeadm(masters, "");
        spec["virtualIP"] = address.into();
        spec
    };
    for (address, words) in
        [("192.0.2.100", "default/other has it"), ("192.0.2.1", "default/other has it"), ("192.0.2.9", "gives it to")]
    {
        for (ours, is_conflict) in [(None, true), (Some("a"), false)] {
            let mut site = Site::new(behind(ours, with("m1:20", address)));
            lease_file(&mut site, "ours", 1, &[(20, 20)]);
            site.add_neighbour("other", with("m9:1", "192.0.2.100"));
            match is_conflict {
                true => site.assert_says(Reason::AddressConflict, words),
                false => assert_eq!(site.reason(), Reason::Installing),
            }
        }
    }
}
