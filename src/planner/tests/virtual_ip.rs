//! The virtual IP, from the spec to the runs that apply it.

use serde_json::{Value, json};

use super::site::*;
use crate::{crd::Reason, domain::*};

pub fn with_virtual_ip(address: &str) -> Value {
    let mut spec = kubeadm("m1:1 m2:2 m3:3", "w1:4");
    spec["virtualIP"] = address.into();
    spec
}

#[test]
fn it_is_added_changed_and_dropped_by_runs_on_the_masters_alone() {
    let mut site = Site::installed(kubeadm("m1:1 m2:2 m3:3", "w1:4"));
    for (address, difference, format) in [
        (json!("192.0.2.100"), r#"unset -> "192.0.2.100""#, 2),
        (json!("192.0.2.101"), r#""192.0.2.100" -> "192.0.2.101""#, 2),
        (Value::Null, r#""192.0.2.101" -> unset"#, 1),
    ] {
        site.edit(json!({"virtualIP": address}));
        assert_eq!(site.steps(), [format!("reconfigure m1, m2, m3 with virtualIP: {difference}")]);
        site.converge();
        assert_eq!(site.condition("SettingsApplied").0, "Applied");
        assert_eq!(site.record().to_json()["format"], format);
    }
    assert_eq!(site.operations().len(), 4);
}

#[test]
fn masters_come_and_go_with_no_further_run_unless_the_address_is_new_too() {
    let mut site = Site::installed(with_virtual_ip("192.0.2.100"));
    assert!(site.plan().inventory.unwrap().contains("\nbpa_virtual_ip=192.0.2.100\n"));
    site.edit(json!({"masters": nodes("m2:2 m3:3 m4:5"), "requireApproval": "Never"}));
    site.converge();
    assert_eq!(site.operations(), ["install", "add", "remove"]);

    site.edit(json!({"masters": nodes("m2:2 m3:3 m4:5 m5:6"), "virtualIP": "192.0.2.101"}));
    site.converge();
    assert!(site.launched[4].run.title.starts_with("reconfigure m2, m3, m4, m5 with virtualIP"));
}

#[test]
fn an_address_that_cannot_work_is_refused_before_any_job() {
    for (address, reason, words) in [
        ("192.0.2.100/24", Reason::InvalidSpec, "spec.virtualIP: \"192.0.2.100/24\" is not an address"),
        ("127.0.0.1", Reason::InvalidSpec, "no host can have"),
        ("fd00::5", Reason::InvalidSpec, "not of the family of m1's"),
        ("10.96.0.9", Reason::InvalidSpec, "inside the cluster's own subnet 10.96.0.0/12"),
        ("192.0.2.4", Reason::InvalidSpec, "is the address of w1"),
        ("192.0.2.9", Reason::AddressConflict, "gives it to 02:00:00:00:00:09"),
    ] {
        Site::new(with_virtual_ip(address)).assert_says(reason, words);
    }
    for (edit, reason, words) in [
        (json!({"controlPlaneEndpoint": "api.example"}), Reason::InvalidSpec, "remove one"),
        (json!({"nodeSubnet": "192.0.2.0/26"}), Reason::InvalidSpec, "is outside spec.nodeSubnet 192.0.2.0/26"),
        (json!({"installer": "kubespray"}), Reason::Unsupported, "kubespray cannot keep a virtual IP"),
        (json!({"vars": {"bpa_virtual_ip": "192.0.2.9"}}), Reason::InvalidSpec, "sets this variable"),
    ] {
        let mut site = Site::new(with_virtual_ip("192.0.2.100"));
        site.edit(edit);
        site.assert_says(reason, words);
    }
}

#[test]
fn a_lease_that_comes_later_is_a_warning_and_a_masters_own_report_is_none() {
    let mut site = Site::installed(with_virtual_ip("192.0.2.100"));
    let sightings = [1, 100].map(|last| Observation::new(mac(1), Some(address(last)))).into();
    let guest = Origin { kind: OriginKind::LibvirtDomain, key: Key::new("qemu", "m1") };
    site.index.put(guest.clone(), Facts { sightings, host: None });
    assert_eq!(site.plan().warnings_beside_end_of_life(), [""; 0]);

    site.index.put(guest, Facts::default());
    site.lease([(1, 1), (2, 2), (3, 3), (4, 4), (9, 100)]);
    assert_eq!(site.reason(), Reason::Installed);
    assert!(site.plan().warnings_beside_end_of_life()[0].contains("gives it to 02:00:00:00:00:09"));
}

#[test]
fn the_kubeconfig_stays_at_the_address_for_as_long_as_the_spec_has_it() {
    let mut site = Site::installed(with_virtual_ip("192.0.2.100"));
    let file = json!({
        "clusters": [{"cluster": {"server": "https://192.0.2.100:6443", "certificate-authority-data": "Q0E="}}],
        "users": [{"user": {"token": "t"}}],
        "contexts": [{"context": {}}],
    });
    let data = site.snapshot.kubeconfig.as_mut().unwrap().data.get_or_insert_default();
    data.insert(KUBECONFIG_KEY.into(), k8s_openapi::ByteString(file.to_string().into()));
    assert_eq!(site.plan().workload.unwrap().fallbacks.len(), 0);
    site.edit(json!({"virtualIP": null}));
    assert_eq!(site.plan().workload.unwrap().fallbacks.len(), 3);
}
