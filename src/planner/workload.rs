//! What the controller is to follow and keep up in an installed cluster, through its API.

use std::{collections::BTreeMap, net::SocketAddr};

use super::{child, context::Context, situation};
use crate::{
    domain::{Kubeconfig, virtual_ip_of},
    store::Record,
};

#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadWatch {
    pub kubeconfig: Kubeconfig,
    /// The other control planes, to try when the kubeconfig's does not answer.
    pub fallbacks: Vec<String>,
    /// By node: the providerID to give a Node that has none.
    pub provider_ids: BTreeMap<String, String>,
    /// The operator to keep running in it.
    pub operator: Option<child::ChildOperator>,
}

pub fn watch(cx: &Context, record: &Record) -> Option<WorkloadWatch> {
    let kubeconfig = cx.kubeconfig.clone()?.ok().filter(|_| record.cluster.installed)?;
    let topology = &record.cluster.topology;
    // With a load balancer or a virtual IP in front, finding a live control plane is its job.
    let current = kubeconfig.socket_address();
    let virtual_ip = virtual_ip_of(situation::wanted_vars(cx, record).unwrap_or(&topology.settings.vars));
    let current = current.filter(|current| topology.settings.endpoint.is_none() && Some(current.ip()) != virtual_ip);
    let fallbacks = current.into_iter().flat_map(|current| {
        let others = topology.masters().filter(move |master| master.has_joined() && master.address != current.ip());
        others.map(move |master| format!("https://{}", SocketAddr::new(master.address, current.port())))
    });
    let joined =
        record.pool_machines.iter().filter(|machine| topology.members.iter().any(|member| member.mac == machine.mac));
    let provider_ids = joined.filter_map(|machine| {
        Some((machine.node.to_string(), format!("metal3://{}/{}", machine.place.host()?, machine.node)))
    });
    Some(WorkloadWatch {
        fallbacks: fallbacks.collect(),
        provider_ids: provider_ids.collect(),
        operator: child::operator(cx, record),
        kubeconfig,
    })
}
