//! Refuses subnets that cannot work, naming the ranges that clash.

use ipnet::IpNet;

use super::Stage;
use crate::{
    api::Reason,
    installer::{Subnets, installer},
    model::Layout,
};

pub fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

pub fn check(layout: &Layout) -> Stage {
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
