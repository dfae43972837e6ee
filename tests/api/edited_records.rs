//! Others write to a record too: the users of its namespace, and later releases.

use crate::{
    harness::*,
    pools::{pool, pools},
};

fn record(site: &Site) -> Value {
    serde_json::from_str(text(&site.get("ConfigMap", "edge-record")["data"]["record.json"])).unwrap()
}

fn store(site: &Site, record: &Value) {
    site.patch("ConfigMap", "edge-record", json!({"data": {"record.json": record.to_string()}}));
}

#[test]
fn an_edited_record_gets_no_host_of_a_namespace_that_its_pools_may_not_use() {
    let site = Site::stopped(&[1]);
    let other = Namespace::make(site.plane.clone(), &format!("{}-other", site.name));
    let (blank, running) = (site.machine(2), site.machine(3));
    let mut available = blank.host_in("available");
    available["spec"] = json!({"online": false, "bootMACAddress": blank.mac});
    other.create(available);
    other.create(running.host());
    let hosts = other.list("BareMetalHost", "");
    site.start_watching(&site.name, &[]);
    let edge = site.install(kubeadm(site.spec(&[1], &[])));
    let image = json!({"url": "http://images.example/own.qcow2", "checksum": "http://images.example/own.sha256sum"});
    edge.edit(pools(&[pool("node", "worker", 1, json!({"image": image}))]));
    edge.await_message("WaitingForHosts", &[&format!("in {} match", site.name)]);
    site.await_reconciled();

    let sound = record(&site);
    let host = |machine: &Machine| json!({"namespace": other.name, "name": machine.name});
    let pooled = |machine: &Machine, is_imaged: bool, state: &str| {
        let place = json!({"kind": "baremetal", "host": host(machine), "imagedByUs": is_imaged});
        let entry = json!({"node": "node-0", "pool": "node", "mac": machine.mac, "place": place, "state": state});
        json!({"poolMachines": [entry]})
    };
    let master = &sound["layout"]["members"][0];
    let stranger = json!({"name": "node-0", "mac": blank.mac, "address": blank.address, "host": host(&blank)});
    let member = json!({"layout": {"members": [master, with(master.clone(), stranger)]}});

    for edit in [
        member.clone(),
        with(member, pooled(&blank, true, "ordered")),
        pooled(&blank, true, "ordered"),
        pooled(&running, false, "chosen"),
        pooled(&running, true, "leaving"),
    ] {
        store(&site, &with(sound.clone(), edit.clone()));
        site.await_reconciled();
        let ready = edge.condition("Ready");
        assert_ne!(ready["reason"], "RecordUnavailable", "the edit is no record, so it proves nothing: {ready}");
        assert_eq!(other.list("BareMetalHost", ""), hosts, "after {edit}");
        assert_eq!(other.list("Secret", ""), [Value::Null; 0], "after {edit}");
    }
    edge.assert_jobs_stay_at(1);
}

#[test]
fn fields_that_a_later_release_has_added_outlast_a_run() {
    let site = Site::with_hosts(&[1, 2, 3]);
    let edge = site.install(kubeadm(site.spec(&[1], &[2])));
    site.await_reconciled();
    let objects = ["", "/layout", "/layout/members/0", "/history/0"];
    let mut newer = record(&site);
    for object in objects {
        newer.pointer_mut(object).unwrap()["addedLater"] = json!({"in": object});
    }
    store(&site, &newer);

    edge.edit(site.spec(&[1], &[2, 3]));
    edge.complete(2);
    let after = record(&site);
    assert_eq!(column(&after["layout"]["members"], "name"), ["master-1", "worker-2", "worker-3"]);
    for object in objects {
        assert_eq!(after.pointer(object).unwrap()["addedLater"], json!({"in": object}), "{after:#}");
    }
    assert_eq!(after["layout"]["members"][2]["addedLater"], Value::Null);
}
