//! Proves the pod network on new nodes. A node is Ready as soon as it has a CNI file, whether or not that works.

use std::{
    io::ErrorKind,
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result, bail};

use super::{kubeadm, nodes::API_SECONDS};
use crate::{
    model::{
        objects::{Event, Pod},
        settings::Settings,
    },
    render::cluster_objects::{PROBE_LABEL, network_probe},
    system::{
        api::{Api, SYSTEM},
        patiently,
    },
};

/// Nothing listens there, so the pod's refusal is the answer.
const CLOSED_PORT: u16 = 9;

/// Starts a pod on each node, and reaches it from this control plane.
pub fn run(api: &Api, settings: &Settings, names: &[String]) -> Result<()> {
    if !settings.vars.has_pod_network() || settings.vars.waives("PodNetwork") {
        return Ok(());
    }
    let image = kubeadm::image(settings, "pause")?;
    let clear = || patiently(API_SECONDS, || api.delete(&format!("{SYSTEM}/pods?labelSelector={PROBE_LABEL}")));
    clear()?;
    let mut unproven = Vec::from_iter(names);
    let outcome = patiently(settings.vars.cluster_ready_timeout, || {
        let pods = api.system_pods(PROBE_LABEL)?;
        let pod_on = |name: &String| pods.iter().find(|pod| pod.spec.node_name == *name);
        for name in unproven.iter().filter(|name| pod_on(name).is_none()) {
            api.create(&format!("{SYSTEM}/pods"), &network_probe(name, &image))
                .context("cannot start a pod to try the pod network")?;
        }
        while let Some(name) = unproven.last() {
            check(api, settings, pod_on(name).context("its pod has yet to be seen")?)
                .with_context(|| format!("the pod network does not work on {name}"))?;
            unproven.pop();
        }
        Ok(())
    });
    outcome.and(clear())
}

fn check(api: &Api, settings: &Settings, pod: &Pod) -> Result<()> {
    if !pod.is_ready() {
        let about = format!("fieldSelector=involvedObject.name={},type=Warning", pod.metadata.name);
        let warning = api.list::<Event>(&format!("{SYSTEM}/events?{about}"))?.pop();
        bail!("a pod does not start there: {}", warning.map_or_else(|| pod.trouble(), |event| event.message));
    }
    let address = pod.status.pod_ip.parse().ok().filter(|address| settings.node.pod_subnet.contains(address));
    let address =
        address.with_context(|| format!("a pod got the address {}, from another network", pod.status.pod_ip))?;
    match TcpStream::connect_timeout(&SocketAddr::new(address, CLOSED_PORT), Duration::from_secs(2)) {
        Err(error) if error.kind() != ErrorKind::ConnectionRefused => {
            let (own, port) = (&settings.node.name, settings.vars.host_vxlan_port);
            bail!("{own} cannot reach a pod there ({error}); open UDP port {port} between the nodes")
        }
        _ => Ok(()),
    }
}
