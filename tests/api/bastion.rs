//! Jobs, the operator and a person go through a real sshd. The loopback control plane stands in for the remote cluster.

use std::{fs, os::unix::fs::symlink};

use crate::harness::*;

const LOGIN: &str = "Accepted publickey";
/// Stands in for Ansible: twenty new connections at once, and as many again after the bastion's has dropped.
const PLAYBOOK: &str = r#"#!/bin/sh -e
for round in 1 2; do
    seq 20 | xargs -P 20 -I {} ssh -F "$BPA_SCRATCH/ssh_config" -o ControlPath=none -o ConnectTimeout=120 "$HOST" echo reached
    ssh -F /dev/null -S "$BPA_SCRATCH/bastion.sock" -O exit any
    while [ -S "$BPA_SCRATCH/bastion.sock" ]; do sleep 0.1; done
done"#;

/// A bastion with a key of its own, which allows no command and only one login at a time.
fn start_bastion(site: &Site, key_type: &[&str], options: &[&str]) -> Sshd {
    let mut keygen = isolated(tool("ssh-keygen"), &site.file(""));
    run(keygen.args(["-q", "-N", "", "-f", "jump"]).args(key_type), "").exits(0);
    let options = [options, &["MaxSessions=0", "MaxStartups=1", "LogLevel=VERBOSE"]].concat();
    let bastion = Sshd::admitting(&site.file("jump.pub"), &options);
    let data = json!({"id_rsa": read(site.file("jump")), "known_hosts": pin_of(&bastion)});
    site.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "jump"}, "stringData": data}));
    bastion
}

fn pin_of(sshd: &Sshd) -> String {
    format!("ssh-ed25519 {}", sshd.host_key())
}

fn set(site: &Site, key: &str, value: String) {
    site.patch("Secret", "jump", json!({"stringData": {key: value}}));
}

fn run_job(site: &Site, job: &Value, host: &Sshd) -> Outcome {
    let sandbox = Sandbox::new(site, job, &host.machine());
    fs::write(sandbox.path("install.yml"), "").unwrap();
    symlink("installer", sandbox.path("ansible-playbook")).unwrap();
    let path = format!("{}:{}:/usr/bin:/bin", sandbox.path("").display(), tool("ssh").with_file_name("").display());
    sandbox.run(PLAYBOOK, &[("PATH", &path), ("HOST", &host.machine().address)])
}

fn spec(site: &Site, bastion: &Sshd, host: &Sshd) -> Value {
    with(with(kubeadm(site.spec(&[1], &[])), host.login()), bastion.as_bastion("jump"))
}

/// An installed cluster whose one Node is Ready.
fn install<'a>(site: &'a Site, bastion: &Sshd) -> Cluster<'a> {
    let (name, status) = (format!("{}-node", site.name), json!({"conditions": [{"type": "Ready", "status": "True"}]}));
    site.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}));
    let spec = with(json!({"masters": [site.machine(1).entry(&name)]}), bastion.as_bastion("jump"));
    site.install_with_kubeconfig("edge", spec, &site.plane.admin_kubeconfig())
}

#[test]
fn a_job_shares_one_connection_and_offers_each_hop_only_its_own_key() {
    let site = Site::with_hosts(&[1]);
    let bastion = start_bastion(&site, &["-t", "ed25519"], &[]);
    let host = Sshd::with_options(&site, &["MaxStartups=100", "LogLevel=VERBOSE"]);
    let job = site.apply("edge", spec(&site, &bastion, &host)).await_job(1);

    assert_eq!(run_job(&site, &job, &host).exits(0).stdout.matches("reached").count(), 40);
    assert_eq!([bastion.logged(LOGIN), host.logged(LOGIN)], [2, 41]);
    assert_eq!([bastion.logged("Failed "), host.logged("Failed ")], [0, 0]);
}

#[test]
fn a_job_stops_at_a_bastion_with_another_host_key_and_runs_again_once_that_is_pinned() {
    let site = Site::with_hosts(&[1]);
    let (bastion, host) = (start_bastion(&site, &["-t", "ed25519"], &[]), Sshd::start(&site));
    set(&site, "known_hosts", format!("elsewhere.example {}", pin_of(&bastion)));
    let edge = site.apply("edge", spec(&site, &bastion, &host));
    edge.await_message("WaitingForSecret", &["Secret jump has no host key", "ssh-keyscan"]);

    set(&site, "known_hosts", pin_of(&host));
    let job = edge.await_job(1);
    let said = run_job(&site, &job, &host).exits(UNTOUCHED).stderr;
    assert_mentions(&said, &["host key of the bastion", "not the one pinned"]);
    assert_eq!([bastion.logged(LOGIN), host.logged(LOGIN)], [0, 0]);

    site.finish(&job, UNTOUCHED, &said);
    edge.await_reason("InstallFailed");
    set(&site, "known_hosts", pin_of(&bastion));
    set(&site, "id_rsa", read(site.file("id_rsa")));
    let said = run_job(&site, &edge.await_job(2), &host).exits(UNTOUCHED).stderr;
    assert_mentions(said, &["SSH login as", "at the bastion", "was refused"]);
}

#[test]
fn the_operator_watches_through_the_bastion_and_never_around_it() {
    let site = Site::with_hosts(&[1]);
    let bastion = start_bastion(&site, &["-t", "rsa", "-b", "2048", "-m", "PEM"], &[]);
    let edge = install(&site, &bastion);
    let await_unreachable =
        |words: &str| until(|| edge.condition("ClusterHealthy"), |it| text(&it["message"]).contains(words));
    edge.await_condition("ClusterHealthy", "True");
    assert_eq!(bastion.logged(LOGIN), 1);

    set(&site, "id_rsa", read(site.file("id_rsa")));
    await_unreachable("refuses the key of Secret jump");
    assert_eq!(bastion.logged("Failed publickey"), 1, "more refusals could get the operator banned");
    set(&site, "known_hosts", read(site.file("id_rsa.pub")));
    await_unreachable("is not the one pinned in Secret jump");
    site.delete("Secret", "jump");
    await_unreachable("Secret jump does not exist");

    edge.edit(json!({"ssh": null}));
    edge.await_condition("ClusterHealthy", "True");
}

#[test]
fn a_bastion_that_forbids_forwarding_is_named() {
    let site = Site::with_hosts(&[1]);
    let edge = install(&site, &start_bastion(&site, &["-t", "ed25519"], &[]));
    let closed = Sshd::admitting(&site.file("jump.pub"), &["AllowTcpForwarding=no"]);
    set(&site, "known_hosts", pin_of(&closed));
    edge.edit(closed.as_bastion("jump"));
    until(|| edge.condition("ClusterHealthy"), |it| text(&it["message"]).contains("does not allow TCP forwarding"));
}

#[test]
fn the_printed_kubeconfig_works_while_the_tunnel_runs() {
    let site = Site::with_hosts(&[1]);
    let bastion = start_bastion(&site, &["-t", "ecdsa"], &[]);
    install(&site, &bastion).await_condition("ClusterHealthy", "True");
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();

    let printed = site.bpa(&["kubeconfig", "edge", "--port", &port], "").exits(0);
    assert_mentions(printed.stderr, &[&format!("bpa tunnel edge --port {port}"), "ssh -N -L"]);
    fs::write(site.file("edge.conf"), printed.stdout).unwrap();
    let mut command = site.command(&bpa_path(), &site.admin_kubeconfig());
    let mut tunnel = Daemon::start(command.args(["tunnel", "edge", "--port", &port]), &site.file("tunnel.log"));
    until(|| json!(tunnel.log()), |log| text(log).contains("leads to"));
    for _ in 0..3 {
        site.kubectl_as(&site.file("edge.conf"), &["get", "nodes"], "").exits(0);
    }
    assert_eq!(bastion.logged(LOGIN), 2, "one for the operator, and one for the tunnel");
    assert_eq!(tunnel.terminate().code(), Some(0));

    let server = site.plane.admin_kubeconfig()["clusters"][0]["cluster"]["server"].take();
    assert_mentions(site.bpa(&["kubeconfig", "edge", "--direct"], "").exits(0).stdout, &[text(&server)]);
}
