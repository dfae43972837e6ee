//! Random edits, failures and crashes, checked against a model of what is really on the machines.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::site::*;
use crate::{crd::Reason, domain::*, store::*, installers::EXIT_NOTHING_CHANGED};

#[derive(Clone, Debug)]
enum Event {
    /// Puts a node in the spec, in place of any with its name or machine.
    Want {
        name: u8,
        machine: u8,
        roles: Roles,
    },
    Drop(u8),
    /// The node's machine dies for good, and the user says so in the spec.
    Die(u8),
    Version(u16),
    Approve,
    Retry,
    Reconcile(Crash),
    Finish(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Succeeds,
    FailsEarly,
    FailsBeforeTakingEffect,
    FailsAfterTakingEffect,
    IsDeleted,
}

fn event() -> impl Strategy<Value = Event> {
    use prop::sample::select;
    let roles = select(&[Roles::Master, Roles::Worker, Roles::Both][..]);
    let crash =
        select(&[Crash::BeforeRecord, Crash::BeforeJob, Crash::BeforeLaunchIsRecorded, Crash::BeforeStatus][..]);
    let failure = select(
        &[Ending::FailsEarly, Ending::FailsBeforeTakingEffect, Ending::FailsAfterTakingEffect, Ending::IsDeleted][..],
    );
    prop_oneof![
        3 => (0..6_u8, 1..=MACHINES, roles).prop_map(|(name, machine, roles)| Event::Want { name, machine, roles }),
        2 => (0..6_u8).prop_map(Event::Drop),
        1 => (0..6_u8).prop_map(Event::Die),
        1 => (33..36_u16).prop_map(Event::Version),
        4 => Just(Event::Approve),
        3 => Just(Event::Retry),
        10 => Just(Event::Reconcile(Crash::Never)),
        3 => crash.prop_map(Event::Reconcile),
        6 => Just(Event::Finish(Ending::Succeeds)),
        3 => failure.prop_map(Event::Finish),
    ]
}

struct Life {
    site: Site,
    wanted: BTreeMap<u8, (u8, Roles)>,
    /// The machines that really are in the cluster, and whether each is a master.
    joined: BTreeMap<Mac, bool>,
    dead: BTreeMap<Mac, u8>,
    approved_generations: BTreeSet<Option<i64>>,
}

impl Life {
    fn new() -> Self {
        let wanted = BTreeMap::from([
            (0, (1, Roles::Master)),
            (1, (2, Roles::Master)),
            (2, (3, Roles::Both)),
            (3, (4, Roles::Worker)),
        ]);
        let joined = wanted.values().map(|&(machine, roles)| (mac(machine), roles.is_master())).collect();
        let site = Site::installed(kubeadm("n0:1 n1:2 n2:3", "n2 n3:4"));
        Self { site, wanted, joined, dead: BTreeMap::new(), approved_generations: BTreeSet::new() }
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::Want { name, machine, roles } if !self.dead.contains_key(&mac(machine)) => {
                self.wanted.retain(|_, (other, _)| *other != machine);
                self.wanted.insert(name, (machine, roles));
            }
            Event::Drop(name) => drop(self.wanted.remove(&name)),
            // Between runs, since no plan can allow for a machine that dies under it.
            Event::Die(name) if self.site.live_job().is_none() => {
                let member =
                    self.site.record().cluster.topology.member(&format!("n{name}").parse().unwrap()).map(|member| member.mac);
                self.wanted.retain(|_, (machine, _)| Some(mac(*machine)) != member);
                self.dead.extend(member.map(|mac| (mac, name)));
            }
            Event::Version(minor) => self.site.edit(json!({"kubernetesVersion": format!("1.{minor}.4")})),
            Event::Approve => self.approve(),
            Event::Retry if self.site.reason() == Reason::InstallFailed => self.site.retry(),
            Event::Reconcile(crash) => self.reconcile(crash),
            Event::Finish(ending) if self.site.live_job().is_some() => self.finish(ending),
            _ => {}
        }
        self.write_spec();
    }

    fn write_spec(&mut self) {
        let list = |has_role: fn(Roles) -> bool| {
            let nodes = self.wanted.iter().filter(|(_, (_, roles))| has_role(*roles));
            nodes.map(|(name, (machine, _))| format!("n{name}:{machine} ")).collect::<String>()
        };
        self.site.set_nodes(&list(Roles::is_master), &list(Roles::is_worker));
        let is_held = |mac: &Mac| self.site.record().machines().any(|machine| machine.mac == *mac);
        let dead = Vec::from_iter(self.dead.iter().filter(|(mac, _)| is_held(mac)).map(|(_, name)| format!("n{name}")));
        self.site.edit(json!({"ungracefulRemovals": dead}));
    }

    fn approve(&mut self) {
        if self.site.reason() == Reason::AwaitingApproval {
            self.site.approve();
            self.approved_generations.insert(self.site.snapshot.provisioning.metadata.generation);
        }
    }

    fn reconcile(&mut self, crash: Crash) {
        let runs = self.site.launched.len();
        let plan = self.site.reconcile_until(crash);
        if let Some(attempt) = self.site.launched.get(runs) {
            self.check_launch(attempt);
        }
        if crash == Crash::Never {
            let again = self.site.plan();
            assert!(again.effects.is_empty(), "planning twice wrote {:?}", again.effects);
            assert_eq!(again.status, plan.status);
        }
    }

    fn check_launch(&self, attempt: &ActiveRun) {
        assert_ne!(attempt.step, Step::Install, "a second install");
        let Step::Remove { node, ungraceful } = &attempt.step else { return };
        let generation = self.site.snapshot.provisioning.metadata.generation;
        assert!(self.approved_generations.contains(&generation), "an unapproved removal of {node}");
        let leaving = attempt.topology.member(node).unwrap().mac;
        assert_eq!(attempt.targets.iter().any(|contact| contact.mac == leaving), !ungraceful);
        assert!(!self.has_quorum(None) || self.has_quorum(Some(leaving)), "removing {node} loses quorum");
    }

    fn has_quorum(&self, without: Option<Mac>) -> bool {
        let masters =
            Vec::from_iter(self.joined.iter().filter(|&(mac, is_master)| *is_master && Some(*mac) != without));
        2 * masters.iter().filter(|(mac, _)| !self.dead.contains_key(mac)).count() > masters.len()
    }

    fn finish(&mut self, ending: Ending) {
        let attempt = self.site.launched.last().unwrap().clone();
        if matches!(ending, Ending::Succeeds | Ending::FailsAfterTakingEffect | Ending::IsDeleted) {
            let member = |name| attempt.topology.member(name).unwrap();
            match &attempt.step {
                Step::Add { nodes } => {
                    self.joined.extend(nodes.iter().map(member).map(|new| (new.mac, new.roles.is_master())))
                }
                Step::Remove { node, .. } => drop(self.joined.remove(&member(node).mac)),
                _ => {}
            }
        }
        match ending {
            Ending::Succeeds => self.site.finish_job(0),
            Ending::FailsEarly => self.site.finish_job(EXIT_NOTHING_CHANGED),
            Ending::FailsBeforeTakingEffect | Ending::FailsAfterTakingEffect => self.site.finish_job(2),
            Ending::IsDeleted => {
                self.site.start_pod();
                self.site.delete_job(&self.site.live_job().unwrap().name_any());
            }
        }
        let is_recorded = |mac: &Mac| self.site.record().machines().any(|machine| machine.mac == *mac);
        assert!(self.joined.keys().all(is_recorded), "the record has lost a machine that is in the cluster");
    }

    /// With a willing user and no more faults, it ends as the spec asks, or says why it cannot.
    fn settle(&mut self) {
        for _ in 0..60 {
            for event in [Event::Finish(Ending::Succeeds), Event::Retry, Event::Approve, Event::Reconcile(Crash::Never)]
            {
                self.happen(event);
            }
            match self.site.reason() {
                _ if self.site.live_job().is_some() => {}
                Reason::Installed => {
                    let wanted = self.wanted.values().map(|&(machine, roles)| (mac(machine), roles.is_master()));
                    return assert_eq!(self.joined, wanted.collect());
                }
                Reason::InvalidSpec | Reason::Unsupported => return,
                _ => {}
            }
        }
        panic!("it never settles: {:?}", self.site.plan().decision);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn quorum_approval_and_the_record_hold_through_any_life(events in prop::collection::vec(event(), 0..60)) {
        let mut life = Life::new();
        events.into_iter().for_each(|event| life.happen(event));
        life.settle();
    }
}
