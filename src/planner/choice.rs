//! Chooses machines for pools that are short: for all of them, or for none.

use std::collections::{BTreeMap, HashMap, HashSet};

use kube::core::SelectorExt;

use super::{Planner, Stage};
use crate::{
    crd::{BareMetalPool, Reason, keys},
    domain::*,
    text::list,
};

/// The nodes that a pool has no machine for.
pub struct Demand<'a> {
    pub pool: &'a Pool,
    pub names: Vec<NodeName>,
}

struct Candidate<'a> {
    key: &'a Key,
    host: &'a HostState,
    mac: Mac,
}

/// The hosts that match a pool's selector.
struct Survey<'a, 'b> {
    demand: &'b Demand<'b>,
    recipe: &'b BareMetalPool,
    fit: Vec<Candidate<'a>>,
    /// The others, by what is wrong with them.
    unfit: BTreeMap<String, Vec<&'a Key>>,
}

impl<'a> Planner<'a> {
    /// `earlier` are hosts that we may have claimed a moment ago.
    pub(super) fn choose<'b>(
        &mut self,
        demands: &'b [Demand<'b>],
        spec: &ClusterSpec,
        earlier: &HashSet<Key>,
    ) -> Stage<Vec<(&'b Pool, PoolMachine)>> {
        let mut chosen = Vec::new();
        let mut surveys = Vec::new();
        let machine = |pool: &Pool, node: &NodeName, mac, place| PoolMachine {
            node: node.clone(),
            pool: pool.name.clone(),
            mac,
            place,
            state: MachineState::Chosen,
        };
        for demand @ Demand { pool, names } in demands {
            if let MachineTemplate::BareMetal(recipe) = &pool.recipe {
                self.wants_any_host = true;
                self.require_host_feeds(pool)?;
                surveys.push(self.survey(demand, recipe, spec));
            }
            for node in names {
                let place = InfrastructureRef::of_vm(&pool.recipe, &self.key, &spec.settings.name, node);
                chosen.extend(place.map(|place| (*pool, machine(pool, node, vm_mac(&self.key, node), place))));
            }
        }

        // The pool with the least to spare goes first, and each takes the hosts that the fewest others could use.
        surveys.sort_by_key(|survey| survey.fit.len().saturating_sub(survey.demand.names.len()));
        let mut suitors: HashMap<&Key, usize> = HashMap::new();
        surveys
            .iter()
            .flat_map(|survey| &survey.fit)
            .for_each(|candidate| *suitors.entry(candidate.key).or_default() += 1);
        let mut taken: HashSet<&Key> = HashSet::new();
        for mut survey in surveys {
            let Demand { pool, names } = survey.demand;
            for gone in survey.fit.extract_if(.., |candidate| taken.contains(candidate.key)) {
                survey.unfit.entry("needed by another pool of this cluster".into()).or_default().push(gone.key);
            }
            if survey.fit.len() < names.len() {
                return Err(Reason::WaitingForHosts.because(self.shortage(&survey)));
            }
            let zone = |host: &'a HostState| host.labels.get(survey.recipe.topology_key.as_ref()?);
            let held = self
                .record
                .pool_machines
                .iter()
                .filter(|machine| machine.pool == pool.name && machine.state != MachineState::Leaving);
            let mut crowd: HashMap<Option<&str>, usize> = HashMap::new();
            held.filter_map(|machine| self.input.index.host(machine.place.host()?))
                .for_each(|host| *crowd.entry(zone(host)).or_default() += 1);
            for node in names {
                let free = survey.fit.iter().filter(|candidate| !taken.contains(candidate.key));
                let Some(Candidate { key, host, mac }) = free.min_by_key(|Candidate { key, host, .. }| {
                    let is_ours = earlier.contains(*key) || host.consumer.is_some();
                    (crowd.get(&zone(host)).copied().unwrap_or(0), suitors[key], !is_ours, zone(host).is_none(), *key)
                }) else {
                    break;
                };
                taken.insert(key);
                *crowd.entry(zone(host)).or_default() += 1;
                let place =
                    InfrastructureRef::BareMetal { host: (*key).clone(), imaged_by_us: survey.recipe.image.is_some() };
                chosen.push((*pool, machine(pool, node, *mac, place)));
            }
        }
        Ok(chosen)
    }

    fn require_host_feeds(&self, pool: &Pool) -> Stage {
        let feeds = self.input.index.sources().filter(|(feed, _)| feed.kind.source() == Source::BareMetalHost);
        let trouble = feeds.into_iter().find_map(|(feed, state)| match state {
            SourceState::Absent if feed.kind == OriginKind::BareMetalHost => {
                Some("the BareMetalHost CRD is not installed; install Metal3".into())
            }
            SourceState::Syncing => Some(format!("{feed} is still loading")),
            SourceState::Failing(cause) => Some(format!("{feed} is failing: {cause}")),
            _ => None,
        });
        trouble.map_or(Ok(()), |trouble| Err(Reason::WaitingForHosts.because(format!("pool {}: {trouble}", pool.name))))
    }

    /// A pool can wipe a host, so it looks only where its owner, or the operator's, has put hosts for it.
    fn pool_namespaces(&self) -> Vec<&str> {
        let mut namespaces =
            Vec::from_iter(self.input.scope.host_namespaces.iter().chain([&self.key.namespace]).map(String::as_str));
        namespaces.sort_unstable();
        namespaces.dedup();
        namespaces
    }

    fn survey<'b>(&self, demand: &'b Demand<'b>, recipe: &'b BareMetalPool, spec: &ClusterSpec) -> Survey<'a, 'b> {
        let (namespaces, selector) = (self.pool_namespaces(), selector(recipe).ok());
        let own_hosts: HashSet<&Key> = self.record.hosts().collect();
        let mut survey = Survey { demand, recipe, fit: Vec::new(), unfit: BTreeMap::new() };
        for (key, host) in self.input.index.hosts() {
            let matches = namespaces.contains(&key.namespace.as_str())
                && selector.as_ref().is_some_and(|selector| selector.matches(&host.labels.to_map()));
            if matches && !own_hosts.contains(key) {
                match self.suitable_mac(key, host, recipe, spec) {
                    Ok(mac) => survey.fit.push(Candidate { key, host, mac }),
                    Err(flaw) => survey.unfit.entry(flaw).or_default().push(key),
                }
            }
        }
        survey
    }

    /// The MAC to know the host by, or why the pool cannot have it.
    fn suitable_mac(
        &self,
        key: &Key,
        host: &HostState,
        recipe: &BareMetalPool,
        spec: &ClusterSpec,
    ) -> Result<Mac, String> {
        let (index, scope) = (self.input.index, &self.input.scope);
        let macs = index.macs_of(key);
        let is_taken = |&mac: &Mac| self.input.ledger.owners(mac).any(|owner| *owner != self.key);
        if host.consumer.as_ref().is_some_and(|consumer| !consumer.is_provisioning(&self.key))
            || macs.iter().any(is_taken)
        {
            return Err("claimed".into());
        }
        if spec.nodes.iter().any(|node| macs.contains(&node.mac)) {
            return Err("named in masters or workers".into());
        }
        wrong_state(host, recipe.image.is_some()).map_or(Ok(()), Err)?;
        let capacity = index.capacity(key);
        if recipe.min_cpu.is_some_and(|least| capacity.cpus < u64::from(least.unsigned_abs())) {
            return Err("too few CPUs".into());
        }
        if recipe
            .min_memory
            .as_deref()
            .and_then(|least| parse_bytes(least).ok())
            .is_some_and(|least| capacity.memory < least)
        {
            return Err("too little memory".into());
        }
        // The boot NIC may be on a provisioning network only, so a NIC that has an address is the better guess.
        let resolutions = macs.iter().map(|&mac| resolve(index, mac, scope));
        let best = resolutions.filter(|resolution| !matches!(resolution.outcome, Outcome::Conflict(_))).min_by_key(
            |resolution| {
                let source = resolution
                    .evidence
                    .iter()
                    .find(|piece| piece.is_candidate())
                    .map(|piece| piece.origin.kind.source());
                (source.is_none(), source, host.boot_mac != Some(resolution.mac), resolution.mac)
            },
        );
        let usable = best.filter(|resolution| recipe.image.is_some() || resolution.address().is_some());
        usable.map(|resolution| resolution.mac).ok_or_else(|| "without a MAC and address that are beyond doubt".into())
    }

    fn shortage(&self, Survey { demand, fit, unfit, .. }: &Survey) -> String {
        let matched = fit.len() + unfit.values().map(Vec::len).sum::<usize>();
        let flaws = unfit.iter().map(|(flaw, hosts)| {
            let mut hosts = hosts.clone();
            hosts.sort();
            format!("; {} {flaw} ({})", hosts.len(), list(hosts.iter().map(|host| &host.name), ", "))
        });
        format!(
            "pool {} needs {} more BareMetalHosts and takes none until it can have all: {matched} in {} match its \
             selector, {} of them usable{}. Free or add hosts, or lower the count",
            demand.pool.name,
            demand.names.len(),
            self.pool_namespaces().join(", "),
            fit.len(),
            flaws.collect::<String>()
        )
    }
}

/// What about a host's own state keeps it out of a pool that does, or does not, write an image.
pub fn wrong_state(host: &HostState, writes_image: bool) -> Option<String> {
    let is_blank = matches!(host.state.as_str(), "available" | "ready");
    let has_os = matches!(host.state.as_str(), "provisioned" | "externally provisioned");
    Some(match host.barred {
        Some(Exclusion::Deleting) => "being deleted".into(),
        Some(Exclusion::Paused) => "paused".into(),
        Some(Exclusion::Unhealthy) => "marked unhealthy".into(),
        Some(Exclusion::Detached) => "detached".into(),
        Some(Exclusion::HoldsCluster) => {
            format!("still holding a cluster, as the annotation {} says", keys::HOLDS_CLUSTER)
        }
        None if host.error.is_some() => "in error".into(),
        None if writes_image && (has_os || host.has_image) => "already imaged".into(),
        None if writes_image && !is_blank => format!("\"{}\" and not available", host.state),
        None if !writes_image && !has_os => {
            format!("\"{}\" with no operating system, while the pool has no image", host.state)
        }
        None if !writes_image && !host.is_online => "powered off".into(),
        None => return None,
    })
}
