//! Runs `bpa` where there is no cluster and no kubeconfig.

use std::fs;

pub use serde_json::{Value, json};

pub use crate::support::{fixtures::*, inventory::*, program::*, *};

pub const RACK: Rack = Rack(0);

/// Runs `bpa` with the words of `line`, in a folder that holds only `files`.
pub fn bpa(line: &str, files: &[(&str, &str)]) -> Outcome {
    let home = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(home.path().join(name), content).unwrap();
    }
    run(isolated(bpa_path(), home.path()).args(line.split_whitespace()), "")
}

pub fn documents(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

/// A Provisioning named `edge`, followed by BareMetalHosts in slots 1 to 10.
pub fn on_hosts(spec: Value) -> Vec<Value> {
    [provisioning("edge", spec)].into_iter().chain((1..=10).map(|slot| RACK.machine(slot).host())).collect()
}

/// What `bpa plan -o json` says of each cluster. Its exit status must agree with their actions.
#[track_caller]
pub fn plan_all(objects: &[Value], leases: &[String]) -> Vec<Planned> {
    let files = [("in.yaml", &*documents(objects)), ("leases", &*leases.concat())];
    let outcome = bpa("plan --offline -f in.yaml --leases leases -o json", &files);
    let clusters = outcome.json()["clusters"].take();
    let is_held_up = column(&clusters, "action").iter().any(|action| ["Wait", "Refuse"].contains(action));
    outcome.exits(is_held_up.into());
    items(&clusters).iter().cloned().map(Planned).collect()
}

#[track_caller]
pub fn plan(objects: &[Value]) -> Planned {
    plan_all(objects, &[]).remove(0)
}

pub struct Planned(pub Value);

impl Planned {
    /// The inventory of a cluster that must be ready to install.
    #[track_caller]
    pub fn inventory(&self) -> Inventory {
        assert_eq!(self.0["action"], "Install", "{:#}", self.0);
        Inventory::read(text(&self.0["inventory"]))
    }

    #[track_caller]
    pub fn assert_held(&self, reason: &str, parts: &[&str]) {
        let action = if ["InvalidSpec", "Unsupported"].contains(&reason) { "Refuse" } else { "Wait" };
        assert_eq!((text(&self.0["action"]), text(&self.0["reason"])), (action, reason), "{:#}", self.0);
        assert_mentions(text(&self.0["message"]), parts);
    }
}
