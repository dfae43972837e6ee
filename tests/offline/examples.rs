//! The examples work with the machines in examples/site.

use crate::harness::*;

#[test]
fn every_example_cluster_can_go_ahead_beside_the_others() {
    let files = [files_in(&repo("examples"), "yaml"), files_in(&repo("examples/site"), "yaml")].concat();
    let objects: Vec<Value> = files.iter().flat_map(|file| parse_yaml(&read(file))).collect();
    let resources: Vec<&Value> = objects.iter().filter(|object| object["kind"] == "Provisioning").collect();
    let planned = plan_all(&objects, &[read(repo("examples/site/dhcpd.leases"))]);

    assert!(!resources.is_empty());
    assert_eq!(planned.len(), resources.len());
    for (resource, planned) in resources.into_iter().zip(planned) {
        if resource["spec"]["requireApproval"] == "Always" {
            planned.assert_held("AwaitingApproval", &["bpa approve"]);
            continue;
        }
        let inventory = planned.inventory();
        for node in items(&planned.0["nodes"]) {
            assert_eq!(inventory.address(text(&node["name"])), node["address"]);
        }
    }
}
