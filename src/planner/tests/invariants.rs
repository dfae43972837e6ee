//! The invariant checker stops harm, whether an edited record or a wrong stage would cause it.

use serde_json::json;

use super::{machines::*, site::*};
use crate::{
    crd::Reason,
    domain::*,
    planner::{
        CreateRequest, Effects,
        context::Context,
        hold::Refusal,
        invariants::{Violation, check},
        proposal::{Conclusion, Outcome},
    },
};

fn pooled(node: &str, machine: u8, host: Key, state: MachineState) -> PoolMachine {
    let place = InfrastructureRef::BareMetal { host, imaged_by_us: true };
    PoolMachine { node: node.parse().unwrap(), pool: "w".into(), mac: mac(machine), place, state }
}

#[test]
fn an_edited_record_reaches_no_host_of_another_namespace() {
    let stranger = Key::new("other", "host");
    for (state, is_member) in [
        (MachineState::Chosen, false),
        (MachineState::Ordered, false),
        (MachineState::Ordered, true),
        (MachineState::Leaving, false),
    ] {
        let mut site = Site::installed(kubeadm("m1:1", "w9:2"));
        site.expects_stops = true;
        site.add_host(stranger.clone(), 5, false);
        site.edit(json!({"pools": [imaged_pool("w", "worker", 1)]}));
        let record = site.record_mut();
        record.pool_machines.push(pooled("w-0", 5, stranger.clone(), state));
        let member = Member {
            name: "w-0".parse().unwrap(),
            mac: mac(5),
            address: address(5),
            host: Some(stranger.clone()),
            unfinished: Some(Indeterminate::Membership),
            ..record.cluster.topology.members[1].clone()
        };
        record.cluster.topology.members.extend(is_member.then_some(member));
        site.converge();
        assert!(
            !site.is_claimed(&stranger) && site.machines.made.is_empty() && site.machines.destroyed.is_empty(),
            "{state:?}"
        );
    }
}

#[test]
fn an_edited_record_reaches_no_machine_of_another_cluster() {
    let mut site = Site::installed(kubeadm("m1:1", "w1:2"));
    site.add_neighbour("other", kubeadm("m1:3", ""));
    let member = &mut site.record_mut().cluster.topology.members[1];
    (member.mac, member.address) = (mac(3), address(3));
    site.edit(json!({"deletionPolicy": "Reset"}));
    site.delete();
    site.assert_says(Reason::HostClaimed, "default/other holds it");
}

#[test]
fn an_edited_record_gets_no_variable_or_mac_that_a_spec_could_not() {
    let mut site = Site::installed(kubeadm("m1:1", ""));
    site.record_mut().cluster.topology.settings.vars.insert("ansible_connection".into(), json!("local"));
    site.add_software("tools", json!({"masterSoftware": ["jq"]}));
    site.assert_says(Reason::Unsupported, "settings that no spec could have");
    assert!(site.plan().effects.launch.is_none());

    let mut site = Site::new(json!({"pools": [vm_pool("cp", "master", 1)]}));
    site.reconcile_until(Crash::BeforeJob);
    site.record_mut().pool_machines[0].mac = mac(7);
    site.converge();
    assert!(!site.machines.made.contains(&mac(7)));
}

#[test]
fn a_record_that_would_not_fit_is_not_written() {
    let mut site = Site::installed(kubeadm("m1:1", ""));
    site.record_mut().cluster.host_keys.insert(mac(1), vec!["x".repeat(1 << 20)]);
    site.record_mut().approved = Some("cleared at rest".into());
    let plan = site.plan();
    assert!(
        plan.decision.message.contains("does not fit a ConfigMap") && plan.effects.is_empty(),
        "{:?}",
        plan.decision
    );
}

#[test]
fn whatever_a_stage_proposes_a_member_is_kept_and_a_refusal_does_nothing() {
    let mut site = Site::new(json!({"pools": [imaged_pool("cp", "master", 1)]})).with_hosts([1, 2], false);
    site.converge();
    let (before, recipe) = (site.record(), site.spec().pools[0].recipe.clone());
    let (machine, spare) = (before.pool_machines[0].clone(), pooled("w-0", 2, host(2), MachineState::Ordered));
    let create = |machine: &PoolMachine| Effects {
        create: vec![CreateRequest { machine: machine.clone(), recipe: recipe.clone() }],
        ..Effects::default()
    };
    let mut emptied = before.clone();
    emptied.cluster.topology.members.clear();
    let refused = || Refusal::Installer(String::new()).into();
    let release = crate::planner::Release { host: host(1), still_holds: None };

    for (record, conclusion, effects, violation) in [
        (before, Conclusion::Installed, create(&machine), Violation::CreatesMember(machine.place.clone())),
        (
            before,
            Conclusion::Installed,
            Effects { destroy: vec![machine.clone()], ..Effects::default() },
            Violation::DestroysMember(machine.place.clone()),
        ),
        (&emptied, Conclusion::Installed, Effects::default(), Violation::ForgetsMember(machine.node.clone())),
        (
            before,
            Conclusion::Installed,
            Effects { releases: vec![release], ..Effects::default() },
            Violation::ForgetsMember(machine.node.clone()),
        ),
        (
            before,
            Conclusion::Installed,
            Effects { claims: vec![host(2)], ..Effects::default() },
            Violation::ClaimsStranger(host(2)),
        ),
        (before, refused(), create(&spare), Violation::ActsThoughRefused),
    ] {
        let (machines, notes) = Default::default();
        let outcome = Outcome { record: record.clone(), conclusion, launch: None, machines, notes };
        assert_eq!(check(&Context::new(site.input(&site.snapshot)), before, &outcome, &effects), Err(violation));
    }
}
