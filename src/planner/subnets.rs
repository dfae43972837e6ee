//! Refuses subnets that cannot work, naming the ranges that clash, and picks one for `PodSubnet: auto`.

use ipnet::IpNet;

use super::{Planner, Stage};
use crate::{
    crd::Reason,
    domain::*,
    installers::{Subnets, installer},
    text::list,
};

/// The smallest IPv4 pod subnet that `auto` picks: 64 nodes.
const AUTO_PREFIX: u8 = 18;
/// How many times its first size a cluster may grow to in a picked subnet.
const AUTO_GROWTH: usize = 4;

pub fn check(layout: &Topology) -> Stage {
    let installer = installer(layout.settings.installer);
    let Subnets { pods, services } = installer.subnets(&layout.settings, layout.is_ipv6());
    let invalid = |message: String| Err(Reason::InvalidSpec.because(message));
    for (field, what, subnet) in [("PodSubnet", "pod", pods), ("serviceSubnet", "service", services)] {
        if let Some(node) = layout.members.iter().find(|node| subnet.contains(&node.address)) {
            return invalid(format!(
                "node {}'s address {} lies inside the {what} subnet {subnet}; set spec.{field} to a range that the \
                 machines' network does not use",
                node.name, node.address
            ));
        }
    }
    if overlap(pods, services) {
        return invalid(format!(
            "the pod subnet {pods} overlaps the service subnet {services}; change spec.PodSubnet or spec.serviceSubnet"
        ));
    }
    installer.check_network(layout).or_else(invalid)
}

impl Planner<'_> {
    /// The networks of the cluster that this operator runs in.
    fn parent(&self) -> Networks {
        let (mut parent, settings) = (Networks::clone(&self.observed.parent), self.input.settings);
        parent.pods.extend(&settings.parent_pod_subnets);
        parent.services.extend(&settings.parent_service_subnets);
        parent
    }

    /// The spec's settings, with `auto` replaced by the subnet that an installed cluster has.
    pub(super) fn settings_of(&self, spec: &ClusterSpec) -> ClusterSettings {
        let mut settings = spec.settings.clone();
        if spec.picks_subnet && self.record.installed {
            settings.pod_subnet = self.record.layout.settings.pod_subnet;
        }
        settings
    }

    /// Refuses a clash with the parent before any VM is made for the cluster.
    pub(super) fn check_vm_pools(&self, spec: &ClusterSpec) -> Stage {
        let is_nested = |pool: &Pool| {
            pool.count > 0 && matches!(pool.recipe, MachineTemplate::KubeVirt(_) | MachineTemplate::Virtlet(_))
        };
        if self.record.installed || spec.picks_subnet || !spec.pools.iter().any(is_nested) {
            return Ok(());
        }
        self.require_clear_of_parent(installer(spec.settings.installer).subnets(&spec.settings, false).pods)
    }

    /// Gives the goal its picked subnet, and keeps a cluster on this cluster's VMs clear of this cluster's networks.
    pub(super) fn settle_subnets(&mut self, spec: &ClusterSpec, goal: &mut Topology) -> Stage {
        if !self.record.installed {
            self.record.picked_subnet = match self.record.picked_subnet {
                _ if !spec.picks_subnet => None,
                Some(picked) => Some(picked),
                None => Some(self.pick_subnet(goal)?),
            };
            goal.settings.pod_subnet = self.record.picked_subnet.or(goal.settings.pod_subnet);
        }
        let nested = Vec::from_iter(goal.members.iter().filter(|member| member.source.is_tenant_written()));
        if nested.is_empty() {
            return Ok(());
        }
        let Subnets { pods, services } = installer(goal.settings.installer).subnets(&goal.settings, goal.is_ipv6());
        if nested.iter().any(|member| !self.record.installed || self.record.layout.member(&member.name).is_none()) {
            self.require_clear_of_parent(pods)?;
        }
        self.warnings.extend(self.clashes(services).map(|clashes| {
            format!("the service subnet {services} overlaps {clashes}, which the VMs then cannot reach")
        }));
        Ok(())
    }

    fn require_clear_of_parent(&self, pods: IpNet) -> Stage {
        let Some(clashes) = self.clashes(pods) else { return Ok(()) };
        let way_out = match self.record.installed {
            true => "add machines that are not VMs of this cluster",
            false => "set spec.PodSubnet to auto, or to another range",
        };
        Err(Reason::InvalidSpec
            .because(format!("the pod subnet {pods} overlaps {clashes}, where its VMs run; {way_out}")))
    }

    fn clashes(&self, subnet: IpNet) -> Option<String> {
        let Networks { pods, services, .. } = self.parent();
        let clashes = [("pod", pods), ("service", services)].into_iter().filter_map(|(what, ranges)| {
            // Each Node's block lies inside the whole pod subnet, where that is known.
            let widest = IpNet::aggregate(&Vec::from_iter(ranges));
            let clashing = list(widest.into_iter().filter(|&range| overlap(range, subnet)), ", ");
            (!clashing.is_empty()).then(|| format!("{what} range {clashing}"))
        });
        let clashes = Vec::from_iter(clashes);
        (!clashes.is_empty()).then(|| format!("the parent cluster's {}", clashes.join(" and ")))
    }

    fn pick_subnet(&self, goal: &Topology) -> Stage<IpNet> {
        let is_ipv6 = goal.is_ipv6();
        let defaults = installer(goal.settings.installer).subnets(&goal.settings, is_ipv6);
        let blocks = (goal.members.len() * AUTO_GROWTH).next_power_of_two().ilog2() as u8;
        let prefix = if is_ipv6 { defaults.pods.prefix_len() } else { AUTO_PREFIX.min(24_u8.saturating_sub(blocks)) };

        let parent = self.parent();
        let siblings = Vec::from_iter(self.input.ledger.others(&self.key));
        let machines = goal.members.iter().chain(siblings.iter().flat_map(|sibling| &sibling.machines));
        let addresses = machines.map(|machine| machine.address).chain(parent.addresses);
        let mut taken = vec![defaults.services];
        taken.extend(addresses.map(surroundings).chain(parent.pods).chain(parent.services));
        taken.extend(siblings.iter().flat_map(|sibling| &sibling.subnets));
        free_range(is_ipv6, prefix, &taken).ok_or_else(|| {
            Reason::InvalidSpec.because(format!(
                "spec.PodSubnet: no private /{prefix} is clear of the nodes, this cluster and its other clusters; write \
                 a range in place of auto"
            ))
        })
    }
}
