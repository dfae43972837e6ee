//! The kubespray installer. The expected values were checked against Kubespray v2.31.0, which these tests do not need.

mod job;
mod rules;
mod steps;

use std::collections::BTreeMap;

use bpa_operator::{
    api::InstallerKind,
    installer::{Installer, InstallerSettings, Need, installer, job::files},
    model::{Attempt, NodeName, SshTarget, Step, Topology},
};
use clap::{Args, Command, FromArgMatches};

use crate::harness::*;

fn kubespray() -> &'static dyn Installer {
    installer(InstallerKind::Kubespray)
}

fn name(text: &str) -> NodeName {
    text.parse().unwrap()
}

fn add(nodes: &[&str]) -> Step {
    Step::Add { nodes: nodes.iter().copied().map(name).collect() }
}

fn remove(node: &str, ungraceful: bool) -> Step {
    Step::Remove { node: name(node), ungraceful }
}

/// A step on a cluster, arranged as the planner would.
struct Case {
    step: Step,
    layout: Topology,
}

impl Case {
    /// A name starts with m for a master, w for a worker, or b for both. One that ends in `?` is half in the cluster,
    /// and one that ends in `!` is dead.
    fn new(nodes: &str, step: Step) -> Self {
        let members = nodes.split(' ').zip(1..).map(|(word, slot): (&str, u8)| {
            let roles = [('m', "master"), ('w', "worker"), ('b', "both")];
            let roles = roles.iter().find(|(letter, _)| word.starts_with(*letter)).unwrap().1;
            json!({
                "name": word.trim_end_matches(['?', '!']),
                "roles": roles,
                "mac": format!("02:00:00:00:00:{slot:02x}"),
                "address": format!("127.0.1.{slot}"),
                "source": "lease",
                "etcdName": (roles != "worker").then(|| format!("etcd{slot}")),
                "unfinished": word.ends_with('?').then_some("membership"),
            })
        });
        let mut layout =
            Topology { members: serde_json::from_value(members.collect()).unwrap(), ..Topology::default() };
        layout.settings.name = "edge".into();
        layout.settings.id = Some("1a2b".into());
        layout.settings.installer = InstallerKind::Kubespray;
        kubespray().fill_defaults(&mut layout.settings, false);
        let dead = Vec::from_iter(nodes.split(' ').filter_map(|word| word.strip_suffix('!')).map(name));
        kubespray().arrange(&step, &mut layout, &dead);
        Self { step, layout }
    }

    fn contacts(&self) -> Vec<SshTarget> {
        let needs = self.layout.members.iter().map(|node| (node, kubespray().need(&self.step, node, &self.layout)));
        let contacted = needs.filter(|(_, need)| *need != Need::Untouched);
        Vec::from_iter(contacted.map(|(node, need)| SshTarget {
            name: node.name.clone(),
            address: node.address,
            mac: node.mac,
            required: need == Need::Required,
            booting: false,
        }))
    }

    /// The content of the Job's ConfigMap.
    fn files(&self) -> BTreeMap<String, String> {
        let run = json!({"number": 1, "job": bpa_operator::model::Key::new("site", "job"), "title": "", "started": "2026-01-01T00:00:00Z"});
        let attempt = Attempt {
            run: serde_json::from_value(run).unwrap(),
            step: self.step.clone(),
            layout: self.layout.clone(),
            contacts: self.contacts(),
            fingerprint: String::new(),
            launched: false,
            failure: None,
        };
        files(&attempt, &Default::default())
    }

    /// The Job's arguments, from an operator with these flags.
    fn arguments(&self, flags: &[&str]) -> Vec<String> {
        let command = InstallerSettings::augment_args(Command::new("bpa").no_binary_name(true));
        let matches = command.mut_args(|flag| flag.env(None)).get_matches_from(flags);
        kubespray().arguments(&self.step, &self.layout, &InstallerSettings::from_arg_matches(&matches).unwrap())
    }
}
