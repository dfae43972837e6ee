//! `bareMetal.firstBoot`: the record says what a host reads before it is imaged, in a format that the first release refuses.

use serde_json::{Value, json};

use super::{machines::*, site::*};
use crate::{
    crd::{FirstBoot, Reason},
    planner::Input,
    released,
};

fn reading(format: &str, mut pool: Value) -> Value {
    pool["bareMetal"]["firstBoot"] = format.into();
    pool
}

fn with_workers(format: &str, count: usize) -> Value {
    let pools = [imaged_pool("cp", "master", 1), reading(format, imaged_pool("w", "worker", count))];
    json!({"installer": "kubeadm", "requireApproval": "Never", "pools": pools})
}

/// The stored format, and what it says that the hosts read.
fn stored(site: &Site) -> (Value, Value) {
    let mut json = site.record().to_json();
    (json["format"].take(), json["firstBoot"].take())
}

/// Its hosts are claimed, and the next plan images them.
fn about_to_image(format: &str) -> Site {
    let mut site = Site::new(with_workers(format, 1)).with_hosts(1..=3, false);
    assert_eq!(site.reconcile().effects.claims.len(), 2);
    site
}

#[test]
fn the_record_has_format_2_from_the_claim_of_an_ignition_host_until_the_last_is_wiped() {
    let mut site = about_to_image("ignition");
    assert_eq!(stored(&site), (json!(2), json!({"w-0": "ignition"})));
    site.converge();
    assert_eq!((site.reason(), stored(&site)), (Reason::Installed, (json!(2), json!({"w-0": "ignition"}))));
    site.edit(with_workers("ignition", 0));
    site.converge();
    assert_eq!((site.machines.destroyed.len(), stored(&site)), (1, (json!(1), Value::Null)));
}

#[test]
fn naming_the_default_is_no_edit_and_needs_no_later_format() {
    let mut site = about_to_image("cloud-init");
    assert_eq!(stored(&site), (json!(1), Value::Null));
    let named = site.spec().fingerprint();
    site.edit(json!({"pools": [imaged_pool("cp", "master", 1), imaged_pool("w", "worker", 1)]}));
    assert_eq!(site.spec().fingerprint(), named);
    site.edit(with_workers("ignition", 1));
    assert_ne!(site.spec().fingerprint(), named);
}

#[test]
fn an_edit_reaches_the_hosts_that_are_not_imaged_yet_and_no_others() {
    for (first, then, expected) in
        [("cloud-init", "ignition", FirstBoot::Ignition), ("ignition", "cloud-init", FirstBoot::CloudInit)]
    {
        let mut site = about_to_image(first);
        site.edit(with_workers(then, 1));
        site.converge();
        site.edit(with_workers(first, 2));
        site.converge();
        let record = site.record();
        let read =
            Vec::from_iter(record.pool_machines.iter().map(|host| (host.node.as_str(), record.first_boot_of(host))));
        assert!(read.contains(&("w-0", expected)) && read.contains(&("cp-0", FirstBoot::CloudInit)), "{read:?}");
        assert!(!read.contains(&("w-1", expected)) && site.machines.made.len() == 3, "{read:?}");
    }
}

#[test]
fn what_no_image_would_read_is_refused() {
    let mut with_network = reading("ignition", imaged_pool("w", "worker", 1));
    with_network["bareMetal"]["networkDataSecret"] = "net".into();
    for (pool, words) in [
        (reading("ignition", ready_pool("w", "worker", 1)), "spec.pools[1]: bareMetal.firstBoot is read only by a new"),
        (with_network, "spec.pools[1]: bareMetal.networkDataSecret is not read by Ignition"),
        (
            reading("butane", imaged_pool("w", "worker", 1)),
            "spec.pools[1].bareMetal.firstBoot: it cannot be \"butane\"",
        ),
    ] {
        Site::new(json!({"pools": [imaged_pool("cp", "master", 1), pool]})).assert_says(Reason::InvalidSpec, words);
    }
}

#[test]
fn the_released_library_orders_no_host_that_it_would_give_the_wrong_data() {
    let site = about_to_image("ignition");
    let Input { index, claims: ledger, scope, settings, templates, .. } = site.input(&site.snapshot);
    let record = released::model::Record::decode(&site.record().encode()).unwrap();
    let observed = &released::plan::Observed {
        record: released::plan::StoredRecord::Present(Box::new((
            record,
            site.snapshot.record.metadata().unwrap().clone(),
        ))),
        ..released::plan::Observed::new(site.snapshot.provisioning.clone())
    };
    let plan = released::plan::plan(released::plan::Input { observed, index, ledger, scope, settings, templates });
    assert_eq!(Vec::from_iter(plan.writes.orders.iter().map(|order| order.machine.node.as_str())), ["cp-0"]);
    assert_eq!(site.plan().effects.create.len(), 2);
}
