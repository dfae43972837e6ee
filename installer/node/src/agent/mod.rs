//! The node agent: a local door to the live API servers, and the pod network.
//!
//! Following the Nodes, keeping the network and serving the proxy each have a thread, so that trouble in the first two
//! never costs the kubelet its API server.

mod fence;
mod overlay;
pub mod peers;
mod proxy;
pub mod tunnel;
pub mod virtual_ip;

use std::{
    net::SocketAddr,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use tokio::sync::watch;

use self::overlay::Overlay;
use crate::{
    decide::firewall,
    model::{
        agent_config::{AgentConfig, NetworkChoice, PodNetwork},
        objects::Peer,
        paths,
        settings::API_PORT,
    },
    system::{cni, command::program, files, netlink},
};

const REPAIR: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(1);

pub fn run(config: &Path) -> Result<()> {
    let config: AgentConfig = files::read_json(config)?.with_context(|| format!("{} is missing", config.display()))?;
    let config = &*Box::leak(Box::new(config));
    // After a reboot, the API servers to ask are those that were last known.
    let (publish, known) = watch::channel(peers::recall());
    let (wake, woken) = mpsc::sync_channel(1);

    thread::spawn(move || {
        forever("cannot follow the nodes", || {
            peers::follow(&config.endpoint, |current| {
                if *publish.borrow() != current {
                    publish.send_replace(current);
                    let _ = wake.try_send(());
                    report("cannot save the nodes", peers::remember(&publish.borrow().clone()));
                }
            })
        })
    });
    if config.control_planes.contains(&config.address) {
        let known = known.clone();
        thread::spawn(move || {
            forever("cannot stand down", || {
                let known = known.borrow().clone();
                fence::check(config.address, &known)
            })
        });
    }
    if let NetworkChoice::Ours(network) = config.network {
        let known = known.clone();
        thread::spawn(move || {
            // A reboot is when an update of the distribution's plugins has most likely arrived.
            report("cannot refresh the CNI plugins", cni::refresh());
            forever("cannot set up the pod network", || {
                let known = known.borrow().clone();
                keep_network(config, network, &known)?;
                let _ = woken.recv_timeout(REPAIR);
                Ok(())
            })
        });
    }
    if !config.proxy {
        loop {
            thread::park();
        }
    }
    let listen: SocketAddr = config.endpoint.parse().context("the endpoint is not an address")?;
    let servers = proxy::Servers::new(config.address, config.control_planes.clone(), API_PORT);
    proxy::run(listen, servers, known)
}

fn report(what: &str, outcome: Result<()>) {
    if let Err(error) = outcome {
        eprintln!("{what}: {error:#}");
    }
}

/// Repeats the work whatever becomes of it, and logs each new kind of failure once.
fn forever(what: &str, mut work: impl FnMut() -> Result<()>) -> ! {
    let mut last = None;
    loop {
        let outcome = catch_unwind(AssertUnwindSafe(&mut work)).unwrap_or_else(|_| Err(anyhow!("it panicked")));
        let complaint = outcome.err().map(|error| format!("{error:#}"));
        if let Some(text) = &complaint {
            let is_new = complaint != last;
            if is_new {
                eprintln!("{what}: {text}");
            }
            thread::sleep(if is_new { RETRY } else { 3 * RETRY });
        }
        last = complaint;
    }
}

fn keep_network(config: &AgentConfig, network: PodNetwork, known: &[Peer]) -> Result<()> {
    let Some(overlay) = Overlay::new(&config.name, config.address, network, known) else { return Ok(()) };
    let mtu = netlink::session(async |handle| tunnel::converge(handle, &overlay).await)?;
    let iptables = if config.address.is_ipv4() { "iptables" } else { "ip6tables" };
    for chain in firewall::pod_chains(network.pod_subnet) {
        program(&format!("{iptables}-restore"), &["--wait", "--noflush"]).input(&chain.rules).limit(60).run()?;
        let jump =
            |verb| program(iptables, &["--wait", "-t", chain.table, verb, chain.parent, "-j", &chain.name]).limit(60);
        if !jump("--check").succeeds() {
            jump("--append").run()?;
        }
    }
    // Last, because this file makes the node Ready.
    files::write_json(paths::CNI_CONFIG, &overlay.cni_config(mtu)).map(drop)
}
