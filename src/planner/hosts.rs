//! Finds the spec's machines, and makes sure that they are this cluster's to touch.

use std::collections::HashMap;

use super::{Decision, Planner, Stage, steps::continues_as};
use crate::{
    crd::Reason,
    domain::*,
    installers::{Need, installer, runner},
    text::list,
};

impl Planner<'_> {
    /// The cluster that the spec asks for. Members keep their recorded addresses, whatever the sources say now.
    pub(super) fn goal_for(&mut self, spec: &ClusterSpec, pool_nodes: &[WantedNode]) -> Stage<Topology> {
        let installer = installer(spec.settings.installer);
        let recorded = self.record.layout.members.iter().filter(|_| self.record.installed);
        let recorded: HashMap<&NodeName, &Member> = recorded.map(|member| (&member.name, member)).collect();
        let keeps_worker_role = installer.refusal(&Step::Roles { nodes: Vec::new() }).is_some();

        let (mut members, mut obstacles) = (Vec::new(), Vec::new());
        let mut nodes = Vec::from_iter(spec.nodes.iter().chain(pool_nodes));
        nodes.sort_by_key(|node| !node.roles.is_master());
        for node in nodes {
            match recorded.get(&node.name).filter(|member| continues_as(member, node.mac, node.roles)) {
                // Adding a first worker must not be refused just because the masters would stop being workers.
                Some(&member) if keeps_worker_role && member.roles == Roles::Both && node.roles == Roles::Master => {
                    let kind = spec.settings.installer;
                    self.warnings
                        .push(format!("{} stays a worker too, as {kind} cannot take that role away", node.name));
                    members.push(member.clone());
                }
                Some(&member) => members.push(Member { roles: node.roles, ..member.clone() }),
                None => match self.newcomer(node) {
                    Ok(member) => members.push(member),
                    Err(obstacle) => obstacles.push(obstacle),
                },
            }
        }
        worst_of(obstacles)?;
        check_distinct(&members)?;

        let mut goal = Topology { settings: self.settings_of(spec), members };
        let uid = self.observed.provisioning.metadata.uid.as_ref();
        goal.settings.id = self.record.layout.settings.id.clone().or(uid.map(short_hash));
        if self.record.installed {
            goal.settings.version = spec.settings.version.or(self.record.layout.settings.version);
        }
        let is_ipv6 = if self.record.installed { self.record.layout.is_ipv6() } else { goal.is_ipv6() };
        installer.fill_defaults(&mut goal.settings, is_ipv6);
        self.require_instances(spec, &goal)?;
        Ok(goal)
    }

    fn newcomer(&self, node: &WantedNode) -> Stage<Member> {
        let (index, scope) = (self.input.index, &self.input.scope);
        let resolution = &self.resolutions[&node.mac];
        let about =
            |reason: Reason, cause: String| reason.because(format!("node {} ({}): {cause}", node.name, node.mac));
        if let Some(cause) = not_synced_reason(index, resolution, scope) {
            return Err(about(Reason::WaitingForHosts, cause));
        }
        if let Some(cause) = resolution.host.as_ref().and_then(|host| self.foreign_claim(host)) {
            return Err(about(Reason::HostClaimed, format!("{cause}; free it, or name another machine")));
        }
        if let Some(owner) = self.input.ledger.pool_owner(node.mac).filter(|owner| **owner != self.key) {
            return Err(about(
                Reason::HostClaimed,
                format!("Provisioning {owner} holds it in a pool; name another machine"),
            ));
        }
        let Outcome::Found { address, origin } = &resolution.outcome else {
            let is_conflict = matches!(resolution.outcome, Outcome::Conflict(_));
            let reason = if is_conflict { Reason::AddressConflict } else { Reason::WaitingForHosts };
            return Err(about(reason, resolution.explain(index, scope)));
        };
        let source = origin.kind.source();
        let member = Member {
            name: node.name.clone(),
            roles: node.roles,
            mac: node.mac,
            address: *address,
            source,
            host: resolution.host.clone(),
            vm: source.is_vm().then(|| origin.key.clone()),
            etcd_name: None,
            unfinished: None,
        };
        match self
            .input
            .ledger
            .holders(node.mac)
            .find(|(owner, held)| **owner != self.key && held.is_same_machine(&member))
        {
            Some((owner, held)) => Err(about(
                Reason::HostClaimed,
                format!("Provisioning {owner} holds it as {}; remove it there, or name another machine", held.name),
            )),
            None => Ok(member),
        }
    }

    fn foreign_claim(&self, host: &Key) -> Option<String> {
        let consumer = self.input.index.host(host)?.consumer.as_ref()?;
        (!consumer.is_provisioning(&self.key)).then(|| format!("BareMetalHost {host} is claimed by {consumer}"))
    }

    /// What has become of a host that we had claimed, if it is ours no more.
    pub(super) fn loss_of(&self, host: &Key) -> Option<String> {
        let index = self.input.index;
        let is_known =
            index.sources().all(|(feed, state)| feed.kind != OriginKind::BareMetalHost || *state == SourceState::Ready);
        let is_deleted = is_known && index.host(host).is_none();
        self.foreign_claim(host).or_else(|| is_deleted.then(|| format!("BareMetalHost {host} has been deleted")))
    }

    /// The BareMetalHost that a member is now, which may have appeared or been renamed since it joined.
    pub(super) fn host_of(&self, member: &Member) -> Option<Key> {
        // A host of the remembered name that lacks the MAC is another machine, unless it still bears our claim.
        let is_still_ours = |key: &Key| {
            let host = self.input.index.host(key);
            host.is_none_or(|host| host.consumer.as_ref().is_some_and(|consumer| consumer.is_provisioning(&self.key)))
        };
        self.resolutions[&member.mac].host.clone().or_else(|| member.host.clone().filter(is_still_ours))
    }

    pub(super) fn lost_claim(&self, member: &Member) -> Option<String> {
        self.foreign_claim(&self.host_of(member)?)
    }

    /// Claims the members' hosts that are free, as after an adoption or a restore, and reports any that were taken.
    pub(super) fn keep_claims(&mut self) -> Stage {
        let mut obstacles = Vec::new();
        for position in 0..self.record.layout.members.len() {
            let member = &self.record.layout.members[position];
            let Some(key) = self.host_of(member) else { continue };
            if let Some(cause) = self.foreign_claim(&key) {
                obstacles.push(Reason::HostClaimed.because(format!(
                    "node {} has lost its claim: {cause}; clear that claim, or take the node out of the spec and list \
                     it in spec.ungracefulRemovals",
                    member.name
                )));
            } else if let Some(loss) = self.loss_of(&key) {
                self.warnings.push(format!("node {}: {loss}", member.name));
            } else if let Some(host) = self.input.index.host(&key).filter(|_| !self.is_suspended()) {
                if host.consumer.is_none() && !host.lacks_os {
                    self.writes.claims.push(key.clone());
                }
                self.record.layout.members[position].host = Some(key);
            }
        }
        worst_of(obstacles)
    }

    /// Who the step logs in to, and where.
    pub(super) fn contacts(&self, step: &Step, layout: &Topology) -> Stage<Vec<SshTarget>> {
        let (mut contacts, mut obstacles) = (Vec::new(), Vec::new());
        for member in &layout.members {
            let need = installer(runner(step, layout)).need(step, member, layout);
            let required = need == Need::Required;
            let is_made =
                self.record.pool_machines.iter().any(|made| made.mac == member.mac && made.place.is_ours_to_make());
            let booting = is_made
                && !self.record.host_keys.contains_key(&member.mac)
                && matches!(step, Step::Install | Step::Add { .. });
            match (need, self.reach(member)) {
                (Need::Untouched, _) => {}
                (_, Ok(address)) => {
                    contacts.push(SshTarget { name: member.name.clone(), address, mac: member.mac, required, booting })
                }
                // A source that is still loading holds up the run; a node that is known to be out of reach need not.
                (_, Err(obstacle)) if required || obstacle.reason == Reason::WaitingForHosts => {
                    obstacles.push(obstacle)
                }
                (_, Err(_)) => {}
            }
        }
        worst_of(obstacles).map(|()| contacts)
    }

    /// Where the sources see a member now, or else where it was, unless that address has passed to another machine.
    fn reach(&self, member: &Member) -> Stage<std::net::IpAddr> {
        let (index, scope) = (self.input.index, &self.input.scope);
        let resolution = &self.resolutions[&member.mac];
        let about = |reason: Reason, cause: String| {
            let way_out =
                "if the machine is gone for good, list it in spec.ungracefulRemovals and take it out of the spec";
            reason.because(format!("node {} ({}): {cause}; {way_out}", member.name, member.mac))
        };
        if let Some(cause) = not_synced_reason(index, resolution, scope) {
            return Err(Reason::WaitingForHosts.because(format!("node {} ({}): {cause}", member.name, member.mac)));
        }
        if let Some(cause) = self.lost_claim(member) {
            return Err(about(Reason::HostClaimed, cause));
        }
        match (&resolution.outcome, self.moved_to(member)) {
            (Outcome::Conflict(cause), _) => Err(about(Reason::AddressConflict, cause.clone())),
            (_, Some(address)) => Ok(address),
            (Outcome::Found { address, .. }, _) if *address == member.address => Ok(*address),
            _ => match other_holder(index, member.mac, member.address, scope) {
                Some((mac, origin)) => Err(about(
                    Reason::AddressConflict,
                    format!("{origin} gives its former address {} to {mac}", member.address),
                )),
                None => Ok(member.address),
            },
        }
    }

    /// A member's new address. What inspection once saw is no news, and neither is a second address.
    pub(super) fn moved_to(&self, member: &Member) -> Option<std::net::IpAddr> {
        let resolution = &self.resolutions[&member.mac];
        let Outcome::Found { address, origin } = &resolution.outcome else { return None };
        let source = origin.kind.source();
        let is_stale = source == Source::BareMetalHost && member.source != source;
        let keeps_address = resolution.evidence.iter().any(|piece| {
            let is_as_good =
                piece.origin == *origin && (source.is_vm() || member.address.is_ipv4() != address.is_ipv4());
            is_as_good && piece.is_candidate() && piece.sighting.address == Some(member.address)
        });
        (*address != member.address && !is_stale && !keeps_address).then_some(*address)
    }

    /// An address that changes or vanishes is reported, and never acted on.
    pub(super) fn warn_about_addresses(&mut self) {
        let (index, scope) = (self.input.index, &self.input.scope);
        let members = self.record.layout.members.iter().filter(|_| self.record.installed);
        let mut warnings = Vec::from_iter(members.filter_map(|member| {
            let resolution = &self.resolutions[&member.mac];
            let news = match self.moved_to(member) {
                None if resolution.address().is_some() || not_synced_reason(index, resolution, scope).is_some() => {
                    return None;
                }
                _ => resolution.explain(index, scope),
            };
            Some(format!("node {} was installed at {}, but now {news}", member.name, member.address))
        }));
        for node in self.spec.iter().flat_map(|spec| &spec.nodes) {
            let resolution = &self.resolutions[&node.mac];
            if let Some(other) =
                resolution.disagreement().filter(|other| other.origin.kind.source() == Source::BareMetalHost)
            {
                warnings.push(format!("node {}: {}; {other}", node.name, resolution.explain(index, scope)));
            }
        }
        self.warnings.append(&mut warnings);
    }
}

/// One decision for all the nodes that share the obstacle that most needs a person.
fn worst_of(obstacles: Vec<Decision>) -> Stage {
    let order = [Reason::AddressConflict, Reason::HostClaimed, Reason::WaitingForHosts];
    match order.into_iter().find(|&reason| obstacles.iter().any(|obstacle| obstacle.reason == reason)) {
        Some(reason) => {
            let messages =
                obstacles.iter().filter(|obstacle| obstacle.reason == reason).map(|obstacle| &obstacle.message);
            Err(reason.because(list(messages, ". ")))
        }
        None => Ok(()),
    }
}

fn check_distinct(members: &[Member]) -> Stage {
    let mut seen: HashMap<String, &NodeName> = HashMap::new();
    for member in members {
        let machine = member.host.iter().chain(&member.vm).map(|key| format!("are the one machine {key}"));
        for sameness in machine.take(1).chain([format!("have the one address {}", member.address)]) {
            if let Some(other) = seen.insert(sameness.clone(), &member.name) {
                return Err(Reason::AddressConflict.because(format!(
                    "nodes {other} and {} {sameness}; correct a MAC, or the source that is stale",
                    member.name
                )));
            }
        }
    }
    Ok(())
}
