//! The playbooks, limits and variables that carry out each change.

use std::fmt;

use serde_json::{Value, json};

use super::rules;
use crate::{
    domain::{Member, NodeName, Topology},
    installers::job::INVENTORY_KEY,
    ops::Change,
};

/// What Kubespray leaves to be done by hand. A tag picks the play.
pub const OWN_PLAYBOOK: &str = "bpa.yml";
/// The inventory of the nodes that stay when a master leaves.
pub const REMAINING_INVENTORY: &str = "remaining.ini";

const CONTROL_PLANE: &str = "kube_control_plane";
const TAINT: &str = "node-role.kubernetes.io/control-plane:NoSchedule";

/// One call of `ansible-playbook`. It prints as the runner takes it, so no word may hold a space.
pub struct PlaybookCall {
    is_read_only: bool,
    inventory: &'static str,
    playbook: &'static str,
    options: Vec<String>,
}

impl PlaybookCall {
    fn new(playbook: &'static str) -> Self {
        Self { is_read_only: false, inventory: INVENTORY_KEY, playbook, options: Vec::new() }
    }

    fn own(tag: &str) -> Self {
        Self::new(OWN_PLAYBOOK).option("tags", tag)
    }

    fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    fn option(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.options.push(format!("--{name}={value}"));
        self
    }

    fn limit(self, pattern: &str) -> Self {
        self.option("limit", pattern)
    }

    fn with(self, variables: Value) -> Self {
        self.option("extra-vars", variables)
    }

    /// A cluster passes through an even number of masters, and only this switch lets Kubespray work on it then.
    fn on(self, topology: &Topology) -> Self {
        match topology.masters().count() % 2 {
            0 if self.playbook != OWN_PLAYBOOK => self.with(json!({"ignore_assert_errors": true})),
            _ => self,
        }
    }
}

impl fmt::Display for PlaybookCall {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {} {}", if self.is_read_only { "check" } else { "change" }, self.inventory, self.playbook)?;
        self.options.iter().try_for_each(|option| write!(out, " {option}"))
    }
}

pub fn of(change: Change, topology: &Topology) -> Vec<PlaybookCall> {
    let mut runs = vec![PlaybookCall::new("playbooks/boilerplate.yml").read_only()];
    runs.extend(check_rsync(change, topology));
    match change {
        Change::Install => {
            // A half-done install cannot be finished at another version, or from another first master.
            let first = topology.masters().next().map(|master| master.name.to_string());
            let origin = first.into_iter().chain(topology.settings.version.map(String::from));
            runs.extend(claim("all", topology, origin));
            runs.push(PlaybookCall::new("cluster.yml"));
        }
        Change::Add { nodes } => runs.extend(add(nodes, topology)),
        Change::Remove { node, ungraceful } => {
            // With an endpoint, nothing in the cluster depends on one master's address.
            if leaving_master(change, topology).is_some() && topology.settings.endpoint.is_none() {
                runs.push(PlaybookCall { inventory: REMAINING_INVENTORY, ..PlaybookCall::own("repoint") });
            }
            runs.push(PlaybookCall::new("remove-node.yml").limit(node.as_str()).with(json!({
                "node": node,
                "skip_confirmation": true,
                "reset_nodes": !ungraceful,
                "allow_ungraceful_removal": ungraceful,
            })));
        }
        Change::Roles { nodes } => runs.push(kubectl(members(nodes, topology).flat_map(taint))),
        Change::Upgrade => runs.push(PlaybookCall::new("upgrade-cluster.yml")),
        Change::Reset => runs.push(PlaybookCall::new("reset.yml").with(json!({"reset_confirmation": "yes"}))),
    }
    let runs = runs.into_iter().map(|run| run.on(topology));
    runs.chain(after_removal(change, topology)).collect()
}

/// Finds a sudo that wants a password before any host is changed, and not at the first download.
fn check_rsync(change: Change, topology: &Topology) -> Option<PlaybookCall> {
    rules::rsync_under_sudo(&topology.settings)?;
    let inventory = match change {
        Change::Install | Change::Add { .. } | Change::Upgrade => INVENTORY_KEY,
        Change::Remove { .. } => leaving_master(change, topology).map(|_| REMAINING_INVENTORY)?,
        Change::Roles { .. } | Change::Reset => return None,
    };
    Some(PlaybookCall { inventory, ..PlaybookCall::own("rsync").read_only() })
}

/// Whether a member is in the cluster both before and after the change, as far as the record knows.
pub fn stays(change: Change, member: &Member) -> bool {
    match change {
        Change::Add { nodes } if nodes.contains(&member.name) => false,
        Change::Remove { node, .. } if *node == member.name => false,
        Change::Install
        | Change::Add { .. }
        | Change::Remove { .. }
        | Change::Roles { .. }
        | Change::Upgrade
        | Change::Reset => member.has_joined(),
    }
}

pub fn remaining(change: Change, topology: &Topology) -> Topology {
    let members = topology.members.iter().filter(|member| stays(change, member)).cloned().collect();
    Topology { settings: topology.settings.clone(), members }
}

pub fn leaving_master<'a>(change: Change, topology: &'a Topology) -> Option<&'a Member> {
    let Change::Remove { node, .. } = change else { return None };
    topology.member(node).filter(|member| member.roles.is_master())
}

fn members<'a>(names: &'a [NodeName], topology: &'a Topology) -> impl Iterator<Item = &'a Member> {
    names.iter().filter_map(|name| topology.member(name))
}

/// Kubespray would take over whatever cluster it finds on a host, so we mark ours and refuse any other.
fn claim(pattern: &str, topology: &Topology, more: impl IntoIterator<Item = String>) -> [PlaybookCall; 2] {
    let settings = &topology.settings;
    let subnets = [settings.pod_subnet, settings.service_subnet].into_iter().flatten().map(|net| net.to_string());
    let names = [settings.name.clone()].into_iter().chain(settings.id.clone());
    let parts = names.chain(subnets).chain(settings.endpoint.as_ref().map(ToString::to_string)).chain(more);
    let mark = format!("+{}+", Vec::from_iter(parts).join("+"));
    let run = |tag| PlaybookCall::own(tag).limit(pattern).with(json!({"bpa_mark": mark}));
    [run("inspect").read_only(), run("mark")]
}

fn add(nodes: &[NodeName], topology: &Topology) -> Vec<PlaybookCall> {
    let mut runs = Vec::new();
    let names = Vec::from_iter(nodes.iter().map(NodeName::as_str));
    let new = names.join(",");
    if members(nodes, topology).any(|member| member.roles.is_master()) {
        runs.extend(claim(&new, topology, None));
        runs.push(PlaybookCall::new("cluster.yml").with(json!({"etcd_retries": 10})));
        runs.extend([rewrite_control_planes(), PlaybookCall::new("cluster.yml").limit(CONTROL_PLANE)]);
    } else {
        // A limited run needs the others' facts. Without the bootstrap, gathering them changes nothing.
        let others = format!("all,!{}", names.join(",!"));
        runs.push(
            PlaybookCall::new("playbooks/facts.yml").read_only().limit(&others).option("skip-tags", "bootstrap_os"),
        );
        runs.extend(claim(&new, topology, None));
        runs.push(PlaybookCall::new("scale.yml").limit(&new));
    }
    // A removal that failed half-way has left the node cordoned.
    let returning = Vec::from_iter(members(nodes, topology).filter(|member| !member.has_joined()));
    if !returning.is_empty() {
        runs.push(kubectl(returning.iter().map(|member| json!(["uncordon", member.name]))));
    }
    runs
}

/// Tells the nodes that stay that a master has left. While another is half in the cluster, Kubespray would wait for it
/// in vain, and the step that deals with that one does this for both.
fn after_removal(change: Change, topology: &Topology) -> Vec<PlaybookCall> {
    let remaining = remaining(change, topology);
    if leaving_master(change, topology).is_none() || remaining.masters().count() + 1 != topology.masters().count() {
        return Vec::new();
    }
    let facts = PlaybookCall::new("playbooks/facts.yml").option("skip-tags", "bootstrap_os");
    let runs = [facts, rewrite_control_planes(), PlaybookCall::new("cluster.yml")];
    runs.map(|run| PlaybookCall { inventory: REMAINING_INVENTORY, ..run.on(&remaining) }).into()
}

/// Only an upgrade, here to the same version, gives the API servers a new list of etcd members. It also points
/// kube-proxy at the first master alone, which a later `cluster.yml` undoes.
fn rewrite_control_planes() -> PlaybookCall {
    PlaybookCall::new("upgrade-cluster.yml").limit(CONTROL_PLANE).with(json!({"drain_nodes": false}))
}

fn kubectl(commands: impl Iterator<Item = Value>) -> PlaybookCall {
    PlaybookCall::own("kubectl").with(json!({"bpa_commands": Vec::from_iter(commands)}))
}

/// kubectl fails to lift a taint that is not there, so it is always set first.
fn taint(master: &Member) -> Vec<Value> {
    let set = json!(["taint", "node", master.name, TAINT, "--overwrite"]);
    let lift = master.roles.is_worker().then(|| json!(["taint", "node", master.name, format!("{TAINT}-")]));
    [set].into_iter().chain(lift).collect()
}
