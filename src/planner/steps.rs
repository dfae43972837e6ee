//! Turns the difference between the record and the spec into ordered steps, or refuses it.

use std::collections::{HashMap, HashSet};

use super::{Stage, subnets};
use crate::{crd::Reason, domain::*, installers::installer, text::list};

pub struct Work {
    /// Never empty. Only the first is run; the rest are derived again when it is done.
    pub steps: Vec<Step>,
    pub titles: Vec<String>,
    /// The layout that the first step runs with.
    pub first: Topology,
    pub end: Topology,
}

/// Refuses a change to an installed cluster's settings that no step can make.
pub fn check_settings(record: &Record, wanted: &ClusterSettings, warnings: &mut Vec<String>) -> Stage {
    let recorded = &record.layout.settings;
    let subnets = |settings: &ClusterSettings| installer(recorded.installer).subnets(settings, record.layout.is_ipv6());
    let or_unset = |value: Option<String>| value.unwrap_or_else(|| "unset".into());
    let fixed = |settings: &ClusterSettings| -> [(&str, String); 8] {
        let ClusterSettings { name, installer, virtlet_only, endpoint, cloud_provider, vars, .. } = settings;
        [
            ("metadata.labels.cluster", name.clone()),
            ("metadata.labels.cluster-type", or_unset(virtlet_only.then(|| "virtlet-vm".into()))),
            ("spec.installer", installer.to_string()),
            ("spec.PodSubnet", subnets(settings).pods.to_string()),
            ("spec.serviceSubnet", subnets(settings).services.to_string()),
            ("spec.controlPlaneEndpoint", or_unset(endpoint.as_ref().map(ToString::to_string))),
            ("spec.cloudProvider", or_unset(cloud_provider.map(|provider| provider.to_string()))),
            ("spec.vars.kube_network_plugin", or_unset(vars.get("kube_network_plugin").map(ToString::to_string))),
        ]
    };
    let unsupported = |message: String| Err(Reason::Unsupported.because(message));
    if let Some(((field, old), (_, new))) = fixed(recorded).into_iter().zip(fixed(wanted)).find(|(old, new)| old != new)
    {
        return unsupported(format!(
            "{field} cannot change from {old} to {new} once the cluster is installed; put it back, or make a new cluster"
        ));
    }
    if HashSet::<&String>::from_iter(&recorded.plugins) != HashSet::from_iter(&wanted.plugins) {
        return unsupported(format!(
            "spec.KUDPlugins cannot change once the cluster is installed, as KUD would run the whole install again; \
             put back [{}], and apply the add-on to the cluster yourself",
            recorded.plugins.join(", ")
        ));
    }
    if recorded.vars != wanted.vars {
        warnings.push("spec.vars has changed; the change takes effect with the next run, and starts none".into());
    }
    let Some(from) = recorded.version else { return Ok(()) };
    let to = wanted.version.unwrap_or(from);
    let field = "spec.kubernetesVersion";
    match record.upgrading_to {
        Some(begun) if to < begun || to.minor != begun.minor => {
            unsupported(format!("{field}: some nodes may already run {begun}; set that version to finish the upgrade"))
        }
        _ if to < from => {
            unsupported(format!("{field}: Kubernetes cannot downgrade from {from} to {to}; put back {from}"))
        }
        _ if to.major != from.major || to.minor > from.minor.saturating_add(1) => unsupported(format!(
            "{field}: an upgrade from {from} to {to} would skip a minor version; go to {}.{} first",
            from.major,
            from.minor.saturating_add(1)
        )),
        _ => Ok(()),
    }
}

/// `None` when the cluster already is what `goal` describes.
pub fn derive(record: &Record, goal: &Topology, ungraceful: &[NodeName]) -> Stage<Option<Work>> {
    let mut current = if record.installed { record.layout.clone() } else { Topology::default() };
    let version = current.settings.version;
    current.settings = ClusterSettings { version, ..goal.settings.clone() };
    let mut differ = Differ {
        wanted: goal.members.iter().map(|member| (&member.name, member)).collect(),
        wanted_macs: goal.members.iter().map(|member| member.mac).collect(),
        goal,
        ungraceful,
        is_mid_upgrade: record.upgrading_to.is_some(),
    };
    let (mut steps, mut titles, mut first) = (Vec::new(), Vec::new(), None);
    while let Some(step) = differ.next(&current)? {
        if let Some(refusal) = installer(goal.settings.installer).refusal(&step) {
            return Err(Reason::Unsupported.because(refusal));
        }
        differ.begin(&step, &mut current);
        let dead = current.members.iter().filter(|member| !differ.stays(member) && differ.is_dead(member));
        let dead = Vec::from_iter(dead.map(|member| member.name.clone()));
        installer(goal.settings.installer).arrange(&step, &mut current, &dead);
        if matches!(step, Step::Install | Step::Add { .. }) {
            subnets::check(&current)?;
        }
        titles.push(title(&step, &current));
        first.get_or_insert_with(|| current.clone());
        complete(&step, &mut current);
        steps.push(step);
    }
    Ok(first.map(|first| Work { steps, titles, first, end: current }))
}

/// Turns the layout that a step ran with into the one that its success leaves.
pub fn complete(step: &Step, layout: &mut Topology) {
    match step {
        Step::Remove { node, .. } => layout.members.retain(|member| member.name != *node),
        Step::Add { nodes } | Step::Roles { nodes } => {
            layout
                .members
                .iter_mut()
                .filter(|member| nodes.contains(&member.name))
                .for_each(|member| member.unfinished = None);
        }
        _ => {}
    }
}

pub fn title(step: &Step, layout: &Topology) -> String {
    let located = |member: &Member| format!("{} ({})", member.name, member.address);
    let members = |names: &[NodeName]| Vec::from_iter(names.iter().filter_map(|name| layout.member(name)));
    match step {
        Step::Install => format!("install on {}", list(layout.members.iter().map(located), ", ")),
        Step::Add { nodes } => {
            let added = members(nodes);
            let role = if added.iter().any(|member| member.roles.is_master()) { "master" } else { "worker" };
            format!(
                "add {role}{} {}",
                if added.len() == 1 { "" } else { "s" },
                list(added.into_iter().map(located), ", ")
            )
        }
        Step::Remove { node, ungraceful } => {
            let how = if *ungraceful { "without contacting it" } else { "and reset it" };
            format!("remove {} {how}", layout.member(node).map_or_else(|| node.to_string(), located))
        }
        Step::Roles { nodes } => {
            let change = |member: &Member| match member.roles.is_worker() {
                true => format!("let {} run workloads", member.name),
                false => format!("keep workloads off {}", member.name),
            };
            list(members(nodes).into_iter().map(change), ", ")
        }
        Step::Upgrade { to } => format!("upgrade to {to}"),
        Step::Reset => format!("reset {}", list(layout.members.iter().map(located), ", ")),
        Step::Software { name, packages } => format!("install Software {name} on {}", list(packages.keys(), ", ")),
    }
}

/// Whether a member can become this node without leaving the cluster.
pub fn continues_as(member: &Member, mac: Mac, roles: Roles) -> bool {
    member.mac == mac && member.roles.is_master() == roles.is_master()
}

/// Whether the two cannot be members at once.
pub fn clash(a: &Member, b: &Member) -> bool {
    let share_machine = a.host.is_some() && a.host == b.host || a.vm.is_some() && a.vm == b.vm;
    a.name == b.name || a.mac == b.mac || a.address == b.address || share_machine
}

struct Differ<'a> {
    goal: &'a Topology,
    wanted: HashMap<&'a NodeName, &'a Member>,
    wanted_macs: HashSet<Mac>,
    ungraceful: &'a [NodeName],
    is_mid_upgrade: bool,
}

impl Differ<'_> {
    /// The dead go first, as etcd takes no new member while one is down. Then the cluster grows before it shrinks.
    fn next(&self, current: &Topology) -> Stage<Option<Step>> {
        if current.members.is_empty() {
            return Ok(Some(Step::Install));
        }
        let leaving: Vec<&Member> = current.members.iter().filter(|member| !self.stays(member)).collect();
        let dead: Vec<&Member> = leaving.iter().copied().filter(|member| self.is_dead(member)).collect();
        if let Some(node) = dead.iter().max_by_key(|member| member.roles.is_master()) {
            check_quorum(current, &dead)?;
            return Ok(Some(Step::Remove { node: node.name.clone(), ungraceful: true }));
        }
        let upgrade = self
            .goal
            .settings
            .version
            .filter(|&to| Some(to) != current.settings.version)
            .map(|to| Step::Upgrade { to });
        if self.is_mid_upgrade && upgrade.is_some() {
            return Ok(upgrade);
        }
        if let Some(step) = self.addition(current, &leaving).or_else(|| self.role_change(current)) {
            return Ok(Some(step));
        }
        // Those that stand in the way of an addition go first, and a master only while another remains.
        let has_successor =
            |member: &Member| self.wanted.contains_key(&member.name) || self.wanted_macs.contains(&member.mac);
        let is_last = |member: &Member| {
            member.roles.is_master() && !current.masters().any(|other| other.has_joined() && other.name != member.name)
        };
        let removable = leaving.iter().filter(|member| !is_last(member));
        match (
            removable.min_by_key(|member| (member.has_joined(), !has_successor(member), member.roles.is_master())),
            leaving.first(),
        ) {
            (Some(member), _) => Ok(Some(Step::Remove { node: member.name.clone(), ungraceful: false })),
            (None, Some(last)) => Err(Reason::Unsupported.because(format!(
                "{} is the last control plane, and would have to leave before its successor could join; add a master \
                 with a new name and MAC first",
                last.name
            ))),
            (None, None) => Ok(upgrade),
        }
    }

    fn stays(&self, member: &Member) -> bool {
        self.wanted.get(&member.name).is_some_and(|wanted| continues_as(member, wanted.mac, wanted.roles))
    }

    /// A machine that is to join again under another name or role is not dead, whatever the list says.
    fn is_dead(&self, member: &Member) -> bool {
        self.ungraceful.contains(&member.name) && !self.wanted_macs.contains(&member.mac)
    }

    fn addition(&self, current: &Topology, leaving: &[&Member]) -> Option<Step> {
        let joined: HashSet<&NodeName> = current.members.iter().filter(|m| m.has_joined()).map(|m| &m.name).collect();
        let can_join = |new: &&Member| !joined.contains(&new.name) && !leaving.iter().any(|old| clash(old, new));
        let (masters, workers): (Vec<&Member>, _) =
            self.goal.members.iter().filter(can_join).partition(|m| m.roles.is_master());
        let batch = if masters.is_empty() { workers } else { masters };
        (!batch.is_empty()).then(|| Step::Add { nodes: batch.iter().map(|member| member.name.clone()).collect() })
    }

    fn role_change(&self, current: &Topology) -> Option<Step> {
        let changes = |member: &&Member| {
            self.stays(member)
                && member.has_joined()
                && (member.unfinished == Some(Indeterminate::Roles) || self.wanted[&member.name].roles != member.roles)
        };
        let nodes: Vec<NodeName> = current.masters().filter(changes).map(|member| member.name.clone()).collect();
        (!nodes.is_empty()).then_some(Step::Roles { nodes })
    }

    /// Turns the layout before a step into the one that it runs with.
    fn begin(&mut self, step: &Step, layout: &mut Topology) {
        match step {
            Step::Install => *layout = as_installed(self.goal),
            Step::Add { nodes } | Step::Roles { nodes } => {
                for &wanted in nodes.iter().filter_map(|name| self.wanted.get(name)) {
                    match layout.members.iter_mut().find(|member| member.name == wanted.name) {
                        Some(member) => member.roles = wanted.roles,
                        None => append(layout, wanted),
                    }
                }
            }
            Step::Upgrade { to } => {
                layout.settings.version = Some(*to);
                self.is_mid_upgrade = false;
            }
            _ => {}
        }
    }
}

/// New members go last, and no etcd name in use is given twice.
fn append(layout: &mut Topology, member: &Member) {
    let number = |member: &Member| member.etcd_name.as_ref()?.strip_prefix("etcd")?.parse::<u32>().ok();
    let next = || layout.members.iter().filter_map(number).max().unwrap_or(0).saturating_add(1);
    let etcd_name = member.roles.is_master().then(|| format!("etcd{}", next()));
    layout.members.push(Member { etcd_name, unfinished: None, ..member.clone() });
}

fn check_quorum(current: &Topology, dead: &[&Member]) -> Stage {
    let voters = current.masters().filter(|member| member.has_joined()).count();
    let dead: Vec<&NodeName> = dead.iter().filter(|m| m.roles.is_master() && m.has_joined()).map(|m| &m.name).collect();
    if 2 * (voters - dead.len()) > voters {
        return Ok(());
    }
    Err(Reason::Unsupported.because(format!(
        "without {}, etcd has {} of its {voters} members and no quorum, so it cannot remove one; bring a master back \
         and take it out of spec.ungracefulRemovals, or restore etcd from a snapshot",
        list(&dead, ", "),
        voters - dead.len()
    )))
}

/// The layout that a first install of `goal` runs with, and leaves.
pub fn as_installed(goal: &Topology) -> Topology {
    let mut layout = Topology { settings: goal.settings.clone(), members: Vec::new() };
    goal.members.iter().for_each(|member| append(&mut layout, member));
    layout
}
