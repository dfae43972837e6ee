//! Against the real kernel, in a network namespace of the test's own. iproute2 is the independent witness.

use std::{env, process::Command, thread};

use super::*;
use crate::{model::agent_config::PodNetwork, system::command::program};

/// Runs the calling test again in a new namespace, and returns whether this is that second run.
fn is_isolated() -> bool {
    const MARK: &str = "BPA_TEST_ISOLATED";
    if env::var_os(MARK).is_some() {
        return true;
    }
    let mut again = Command::new("unshare");
    again.args(["--user", "--map-root-user", "--net"]).arg(env::current_exe().unwrap());
    let output = again.args(["--exact", thread::current().name().unwrap()]).env(MARK, "1").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(text.contains("1 passed"), "{text}");
    false
}

fn shell(script: &str) -> String {
    program("sh", &["-ec", script]).run().unwrap()
}

/// `host` and `pods` give a node's address and subnet from its number. This node is number 1.
fn follows_the_cluster(host: fn(u8) -> String, pods: fn(u8) -> String, all_pods: &str, services: &str) {
    shell(&format!(
        "ip link add up0 mtu 1400 type veth peer up1; ip link set up0 up; ip link set up1 up; ip address add {} dev up0",
        host(1)
    ));
    let end = |n| End { host: host(n).parse().unwrap(), subnet: pods(n).parse().unwrap() };
    let network =
        PodNetwork { pod_subnet: all_pods.parse().unwrap(), service_subnet: services.parse().unwrap(), port: 4789 };
    let mut overlay = Overlay { network, own: end(1), others: vec![end(2), end(3)] };
    let apply = |overlay: &Overlay| netlink::session(async |handle| converge(handle, overlay).await).unwrap();
    let family = if overlay.own.host.is_ipv4() { "-4" } else { "-6" };
    let state = || shell(&format!("ip {family} route; ip {family} neighbour show nud permanent; bridge fdb show"));
    let entries = |end: End| {
        let mac = Vec::from_iter(end.mac().iter().map(|byte| format!("{byte:02x}"))).join(":");
        let (gateway, state) = (end.gateway(), state());
        [
            format!("{} via {gateway} dev bpa-vxlan", end.subnet),
            format!("{gateway} dev bpa-vxlan lladdr {mac}"),
            format!("{mac} dev bpa-vxlan dst {} self permanent", end.host),
        ]
        .map(|entry| state.contains(&entry))
    };
    let index = || shell("ip -o link show bpa-vxlan | cut -d: -f1");

    assert_eq!(apply(&overlay), 1400 - overlay.tunnel_overhead());
    assert_eq!([entries(end(2)), entries(end(3))], [[true; 3]; 2], "{}", state());
    assert!(state().contains(&format!("{services} dev up0")));

    // One peer leaves and another moves. The tunnel stays the same device throughout.
    let (first, moved) = (index(), End { host: end(9).host, ..end(2) });
    overlay.others = vec![moved];
    apply(&overlay);
    assert_eq!([entries(moved), entries(end(2)), entries(end(3))], [[true; 3], [true, true, false], [false; 3]]);
    assert_eq!(index(), first);

    overlay.network.port = 8472;
    apply(&overlay);
    assert!(index() != first && entries(moved) == [true; 3]);

    netlink::session(async |handle| remove(handle, network.service_subnet).await).unwrap();
    assert!(!shell("ip link").contains("bpa") && !state().contains(services));
}

#[test]
fn an_ipv4_network_follows_the_cluster() {
    if is_isolated() {
        follows_the_cluster(
            |n| format!("192.0.2.{n}"),
            |n| format!("10.244.{n}.0/24"),
            "10.244.0.0/16",
            "10.96.0.0/12",
        );
    }
}

#[test]
fn an_ipv6_network_follows_the_cluster() {
    if is_isolated() {
        follows_the_cluster(|n| format!("2001:db8::{n}"), |n| format!("fd00:0:0:{n}::/64"), "fd00::/56", "fd01::/112");
    }
}
