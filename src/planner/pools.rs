//! Keeps each pool at its count: which machines stay, which are chosen or made, and which are let go.
//!
//! A machine enters the record before anything is done to it, so neither a stale cache nor a restart takes one too
//! many. Nothing is imaged or made until every host that the cluster needs has been claimed.

use std::{cmp::Reverse, collections::HashSet};

use super::{CreateRequest, Planner, Stage, choice::Demand};
use crate::{
    crd::{Approval, Reason},
    domain::*,
    text::list,
};

impl Planner<'_> {
    /// Fills `pool_nodes`, and succeeds once each of them has a machine that needs nothing more from us.
    pub(super) fn staff_pools(&mut self, spec: &ClusterSpec) -> Stage {
        self.record.awaited.clear();
        let earlier = self.drop_uncertain_choices();
        let mut kept: Vec<(&Pool, PoolMachine)> = Vec::new();
        for pool in &spec.pools {
            kept.extend(self.keepers(pool, spec).into_iter().map(|machine| (pool, machine)));
        }
        let wanted: HashSet<NodeName> = kept.iter().map(|(_, machine)| machine.node.clone()).collect();
        self.let_go_of(|machine| !wanted.contains(&machine.node));
        self.want(spec, &kept);

        let shortfall = |pool: &Pool| pool.count - kept.iter().filter(|(of, _)| of.name == pool.name).count();
        let demands =
            spec.pools.iter().map(|pool| Demand { pool, names: self.free_names(pool, shortfall(pool), spec) });
        let demands: Vec<Demand> = demands.filter(|demand| !demand.names.is_empty()).collect();
        if demands.is_empty() && kept.iter().all(|(_, machine)| self.is_held(machine)) {
            return Ok(());
        }
        self.require_not_suspended("get the pools' machines")?;
        let goal = self.goal_for(spec, &[])?;
        let named = goal.members.into_iter();
        let named: Vec<Member> = named.filter(|member| self.record.layout.member(&member.name).is_none()).collect();
        let chosen = self.choose(&demands, spec, &earlier)?;
        kept.extend(chosen.iter().cloned());
        self.want(spec, &kept);
        if spec.approval == Approval::Always && chosen.iter().any(|(_, machine)| machine.place.is_ours_to_make()) {
            let titles = chosen.iter().map(|(_, machine)| format!("make {} from {}", machine.node, machine.place));
            self.propose(spec, titles.collect(), true)?;
        }
        if !self.record.installed && self.record.layout.members.is_empty() {
            self.record.layout.settings = goal.settings;
        }
        self.record.pool_machines.extend(chosen.into_iter().map(|(_, machine)| machine));
        self.writes.claims.extend(named.iter().filter_map(|member| member.host.clone()));
        self.record.awaited = named;
        self.advance(&kept)
    }

    /// Notes the nodes that these machines are to be.
    fn want(&mut self, spec: &ClusterSpec, machines: &[(&Pool, PoolMachine)]) {
        let node = |(pool, machine): &(&Pool, PoolMachine)| WantedNode {
            name: machine.node.clone(),
            mac: machine.mac,
            roles: spec.roles_in(pool),
        };
        self.pool_nodes = machines.iter().map(node).collect();
        self.pool_nodes.sort_by_key(|node| (!node.roles.is_master(), node.name.as_str().len(), node.name.clone()));
        for node in &self.pool_nodes {
            self.resolutions.entry(node.mac).or_insert_with(|| resolve(self.input.index, node.mac, &self.input.scope));
        }
    }

    /// Whether the machine is in the cluster, or a run may have begun to put it there.
    fn is_held(&self, machine: &PoolMachine) -> bool {
        self.record.machines().any(|member| member.mac == machine.mac)
    }

    /// A choice stands once every one of its claims is seen. Until then it is made afresh, so that a cluster which
    /// loses one host holds none. Returns the hosts that were given up, which the new choice prefers.
    fn drop_uncertain_choices(&mut self) -> HashSet<Key> {
        let is_uncertain = |machine: &PoolMachine| machine.state == MachineState::Chosen && !self.is_held(machine);
        let uncertain: Vec<PoolMachine> =
            self.record.pool_machines.iter().filter(|machine| is_uncertain(machine)).cloned().collect();
        let is_settled = uncertain.iter().all(|machine| self.is_claimed_and_fit(machine));
        if !is_settled {
            self.record.pool_machines.retain(|machine| !uncertain.contains(machine));
        }
        for machine in self.record.pool_machines.iter_mut().filter(|machine| machine.state == MachineState::Chosen) {
            machine.state = if machine.place.is_ours_to_make() { MachineState::Ordered } else { MachineState::Made };
        }
        uncertain.iter().filter_map(|machine| machine.place.host().cloned()).collect()
    }

    fn is_claimed_and_fit(&self, machine: &PoolMachine) -> bool {
        let InfrastructureRef::BareMetal { host, imaged_by_us } = &machine.place else { return true };
        self.input.index.host(host).is_some_and(|host| {
            host.consumer.as_ref().is_some_and(|consumer| consumer.is_provisioning(&self.key))
                && super::choice::wrong_state(host, *imaged_by_us).is_none()
        })
    }

    /// The pool's machines that stay. On a scale-down the marked go first, then those not yet joined, then the newest.
    fn keepers(&mut self, pool: &Pool, spec: &ClusterSpec) -> Vec<PoolMachine> {
        let mut machines = self.record.pool_machines.clone();
        machines.retain(|machine| machine.pool == pool.name && machine.state != MachineState::Leaving);
        // Listing a pool's node as dead asks for another in its place.
        machines.retain(|machine| !spec.ungraceful.contains(&machine.node));
        machines.retain(|machine| machine.state == MachineState::Made || self.is_to_recipe(machine, pool, spec));
        machines.retain(|machine| {
            let loss = machine.place.host().filter(|_| !self.is_joined(machine)).and_then(|host| self.loss_of(host));
            self.warnings.extend(loss.iter().map(|loss| format!("{loss}, so {} gets another host", machine.node)));
            loss.is_none()
        });
        machines.sort_by_cached_key(|machine| {
            let host = machine.place.host().and_then(|host| self.input.index.host(host));
            let is_marked = host.is_some_and(|host| host.goes_first);
            (is_marked, Reverse(self.is_held(machine)), machine.node.as_str().len(), machine.node.clone())
        });
        machines.truncate(pool.count);
        machines
    }

    fn is_joined(&self, machine: &PoolMachine) -> bool {
        self.record.installed && self.record.layout.members.iter().any(|member| member.mac == machine.mac)
    }

    /// Whether a machine that is not finished can still be finished by the pool as it is now.
    fn is_to_recipe(&self, machine: &PoolMachine, pool: &Pool, spec: &ClusterSpec) -> bool {
        match (&machine.place, &pool.recipe) {
            (InfrastructureRef::BareMetal { imaged_by_us, .. }, MachineTemplate::BareMetal(recipe)) => {
                *imaged_by_us == recipe.image.is_some()
            }
            (place, recipe) => {
                InfrastructureRef::of_vm(recipe, &self.key, &spec.settings.name, &machine.node).as_ref() == Some(place)
            }
        }
    }

    /// The lowest numbers that no machine has, not even one that is still leaving or is listed as dead.
    fn free_names(&self, pool: &Pool, count: usize, spec: &ClusterSpec) -> Vec<NodeName> {
        let held = self.record.pool_machines.iter().map(|machine| &machine.node);
        let members = self.record.layout.members.iter().filter(|_| self.record.installed).map(|member| &member.name);
        let taken: HashSet<&NodeName> = held.chain(members).chain(&spec.ungraceful).collect();
        (0..).map(|number| pool.node_name(number)).filter(|name| !taken.contains(name)).take(count).collect()
    }

    /// Starts to give up the unwanted machines, but none that is still in the cluster.
    pub(super) fn let_go_of(&mut self, is_unwanted: impl Fn(&PoolMachine) -> bool) {
        let mut machines = std::mem::take(&mut self.record.pool_machines);
        machines.retain_mut(|machine| {
            if !is_unwanted(machine) || self.is_held(machine) || self.is_suspended() {
                return true;
            }
            let may_exist = machine.place.is_ours_to_make() && machine.state != MachineState::Chosen;
            machine.state = MachineState::Leaving;
            self.record.host_keys.remove(&machine.mac);
            may_exist
        });
        self.record.pool_machines = machines;
    }

    /// Claims, then orders, then waits for each machine to come up.
    fn advance(&mut self, kept: &[(&Pool, PoolMachine)]) -> Stage {
        let machines = &mut self.record.pool_machines;
        let unclaimed =
            machines.iter().filter(|machine| machine.state == MachineState::Chosen).filter_map(|m| m.place.host());
        let unclaimed: Vec<Key> = unclaimed.cloned().collect();
        if unclaimed.is_empty() {
            machines
                .iter_mut()
                .filter(|m| m.state == MachineState::Chosen)
                .for_each(|m| m.state = MachineState::Ordered);
        }
        let mut waits = Vec::new();
        for (pool, PoolMachine { node, .. }) in kept {
            let Some(machine) = self.record.pool_machines.iter().find(|machine| machine.node == *node) else {
                continue;
            };
            let host = machine.place.host().and_then(|host| self.input.index.host(host));
            let place = &machine.place;
            match machine.state {
                MachineState::Chosen if place.is_ours_to_make() => {
                    waits.push(format!("{node} waits until every host is claimed"))
                }
                MachineState::Ordered if unclaimed.is_empty() => {
                    self.writes.orders.push(CreateRequest { machine: machine.clone(), recipe: pool.recipe.clone() });
                    waits.push(format!("{node} is being made as {place}"));
                }
                _ if self.is_held(machine) => {}
                MachineState::Ordered => waits.push(format!("{node} waits until every host is claimed")),
                _ => match (host.and_then(|host| host.error.as_ref()), host.filter(|host| host.lacks_os)) {
                    (Some(error), _) => waits.push(format!("{node}: {place} is in error: {error}")),
                    (None, Some(host)) if place.is_ours_to_make() => {
                        waits.push(format!(
                            "{node}: {place} is \"{}\", and Metal3 has yet to finish its image",
                            host.state
                        ));
                    }
                    _ if self.resolutions[&machine.mac].evidence.is_empty() => {
                        waits.push(format!("{node}: {place} has no address yet"))
                    }
                    _ => {}
                },
            }
        }
        self.writes.claims.extend(unclaimed);
        if waits.is_empty() { Ok(()) } else { Err(Reason::WaitingForHosts.because(list(waits, ". "))) }
    }

    /// The providerID that each node from a bareMetal pool is to have.
    pub(super) fn provider_ids(&self) -> impl Iterator<Item = (String, String)> {
        self.record.pool_machines.iter().filter(|machine| self.is_joined(machine)).filter_map(|machine| {
            Some((machine.node.to_string(), format!("metal3://{}/{}", machine.place.host()?, machine.node)))
        })
    }
}
