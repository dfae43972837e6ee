//! Kubespray works through the first master of each run's layout, and needs every host that it is given.

use serde_json::json;

use super::site::*;
use crate::{crd::Reason, store::*};

fn installed(masters: &str, workers: &str) -> Site {
    Site::installed(
        json!({"installer": "kubespray", "requireApproval": "Never", "masters": nodes(masters), "workers": nodes(workers)}),
    )
}

/// Each run after the install: its step, its first master, and who it logs in to.
fn runs(site: &Site) -> Vec<String> {
    let outline = |run: &ActiveRun| {
        let logins = Vec::from_iter(run.targets.iter().map(|contact| contact.name.as_str()));
        format!(
            "{} through {}: {}",
            run.operation.traits().name,
            run.topology.masters().next().unwrap().name,
            logins.join(" ")
        )
    };
    site.launched[1..].iter().map(outline).collect()
}

#[test]
fn several_dead_nodes_leave_one_by_one_and_none_is_contacted() {
    let mut site = installed("m1:1 m2:2 m3:3 m4:4 m5:5", "w1:6 w2:7");
    site.set_nodes("m3:3 m4:4 m5:5", "w2:7");
    site.edit(json!({"ungracefulRemovals": ["m1", "m2", "w1"]}));
    site.converge();

    let master = "remove through m3: m3 m4 m5 w2";
    assert_eq!(runs(&site), [master, master, "remove through m3: m3"]);
    assert_eq!((site.reason(), site.record().cluster.topology.members.len()), (Reason::Installed, 4));
}

#[test]
fn the_only_master_is_replaced_through_its_successor() {
    let mut site = installed("m1:1", "w1:2");
    site.set_nodes("m2:3", "w1:2");
    site.converge();

    assert_eq!(runs(&site), ["add through m1: m1 w1 m2", "remove through m2: w1 m2 m1"]);
}

#[test]
fn a_first_master_that_may_have_been_reset_comes_back_through_another() {
    let mut site = installed("m1:1 m2:2 m3:3", "w1:4");
    site.set_nodes("m2:2", "w1:4");
    site.reconcile();
    site.finish_job(2);
    site.reconcile();
    site.set_nodes("m1:1 m2:2 m3:3", "w1:4");
    site.converge();

    assert_eq!(runs(&site), ["remove through m2: m2 m3 w1 m1", "add through m2: m2 m3 w1 m1"]);
}
