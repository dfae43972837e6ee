//! A remote site's leases, which reach the operator in a ConfigMap.

use std::fs;

use crate::harness::*;

fn lease_map(name: &str, content: &str) -> Value {
    let metadata = json!({"name": name, "labels": {"bpa.akraino.org/leases": "true"}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"dnsmasq.leases": content}})
}

fn dnsmasq(machine: &Machine) -> String {
    format!("4102444800 {} {} private-name *\n", machine.mac, machine.address)
}

#[test]
fn the_sender_keeps_its_config_map_current_with_leave_to_write_only_that() {
    let site = Site::with_hosts(&[]);
    let kubectl = |line: &str| drop(site.kubectl(&Vec::from_iter(line.split_whitespace()), "").exits(0));
    kubectl("create serviceaccount dhcp");
    kubectl("create role dhcp --verb create,patch --resource configmaps --resource-name far-leases");
    kubectl(&format!("create rolebinding dhcp --role dhcp --serviceaccount {}:dhcp", site.name));
    let (machine, file) = (site.machine(1), site.file("far.leases"));
    fs::write(&file, dnsmasq(&machine)).unwrap();
    let mut command = site.command(&bpa_path(), &site.kubeconfig_of("dhcp"));
    let mut sender =
        Daemon::start(command.args(["send-leases", "far", "--leases"]).arg(&file), &site.file("sender.log"));

    let edge = site.apply("edge", site.spec(&[1], &[]));
    edge.complete(1);
    assert_eq!(
        (text(&edge.node("master-1")["address"]), text(&edge.node("master-1")["source"])),
        (&*machine.address, "lease")
    );
    assert_mentions(site.bpa(&["hosts", &machine.mac], "").exits(0).stdout, &["lease ConfigMap", "far-leases"]);
    assert!(!site.get("ConfigMap", "far-leases").to_string().contains("private-name"));

    let moved = machine.at(&site.machine(9).address);
    fs::write(&file, dnsmasq(&moved)).unwrap();
    until(|| edge.node("master-1"), |node| node["observedAddress"] == moved.address);

    fs::write(&file, "<html>\n").unwrap();
    until(|| json!(sender.log()), |log| text(log).contains("is failing"));
    assert_eq!(sender.terminate().code(), Some(0));
    assert_mentions(&site.get("ConfigMap", "far-leases")["data"], &[&moved.address]);
}

#[test]
fn sending_once_says_what_it_did_or_why_it_could_not() {
    let site = Site::stopped(&[]);
    let file = site.file("far.leases");
    let send = |name: &str| site.bpa(&["send-leases", name, "--once", "--leases", file.to_str().unwrap()], "");
    assert_mentions(send("far").exits(2).stderr, &["cannot read", "far.leases"]);
    fs::write(&file, dnsmasq(&site.machine(1))).unwrap();
    assert_mentions(send("Far_1").exits(2).stderr, &["lower-case"]);
    assert_mentions(send("far").exits(0).stderr, &["1 MACs", "far-leases"]);

    let many = |expiry: u32| {
        let lease = |[high, low]: [u8; 2]| format!("{expiry} 02:00:00:00:{high:02x}:{low:02x} 10.0.{high}.{low} * *\n");
        String::from_iter((1..20_000).map(u16::to_be_bytes).map(lease))
    };
    fs::write(&file, many(4_102_444_800)).unwrap();
    assert_mentions(send("far").exits(2).stderr, &["do not fit"]);
    fs::write(&file, many(1_500_000_000) + &dnsmasq(&site.machine(2))).unwrap();
    send("far").exits(0);
    assert_eq!(text(&site.get("ConfigMap", "far-leases")["data"]["1.leases"]).lines().count(), 1);
}

#[test]
fn a_config_map_neither_helps_nor_hinders_another_namespace() {
    let (site, neighbour) = (Site::stopped(&[]), Site::stopped(&[]));
    neighbour.create(lease_map("theirs", &dnsmasq(&site.machine(1))));
    neighbour.create(lease_map("damaged", "<html>"));
    let both = format!("{},{}", site.name, neighbour.name);
    site.start_watching(
        &both,
        &["--lease-name", &site.name, "--vm-namespace", &neighbour.name, "--host-namespace", &site.name],
    );
    let edge = site.apply("edge", kubeadm(site.spec(&[1], &[])));
    edge.await_message("WaitingForHosts", &["in another namespace", "only in its own"]);

    site.create(lease_map("ours", "<html>"));
    edge.await_message("WaitingForHosts", &["lease ConfigMap", "ours cannot be read", "dnsmasq.leases: line 1"]);
    let own = site.machine(1).at(&site.machine(7).address);
    site.patch("ConfigMap", "ours", lease_map("ours", dnsmasq(&own).trim_end()));
    edge.await_job(1);
    edge.await_reason("Installing");
    assert_eq!(
        (text(&edge.node("master-1")["address"]), &edge.status()["warnings"].to_string().contains("several")),
        (&*own.address, &false)
    );
}
