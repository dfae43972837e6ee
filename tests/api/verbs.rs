//! The verbs that look at a cluster: `status`, `watch`, `logs`, `kubeconfig` and `inventory`.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::harness::*;

fn bpa(site: &Site, line: &str) -> Outcome {
    site.bpa(&Vec::from_iter(line.split(' ')), "")
}

fn start_watch(site: &Site, log: &str) -> Daemon {
    Daemon::start(site.command(&bpa_path(), &site.admin_kubeconfig()).args(["watch", "edge"]), &site.file(log))
}

#[track_caller]
fn await_line(watch: &Daemon, part: &str) {
    until(|| json!(watch.log()), |log| text(log).contains(part));
}

#[test]
fn status_and_watch_follow_a_cluster_from_waiting_through_a_failure_to_ready() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", kubeadm(site.spec(&[1], &[2])));
    edge.await_reason("WaitingForHosts");
    assert_mentions(bpa(&site, "status").exits(0).stdout, &["edge", "Pending", "1/2", "WaitingForHosts"]);
    assert_mentions(
        bpa(&site, "status edge").exits(0).stdout,
        &["worker-2", &format!("bpa hosts {}", site.machine(2).mac)],
    );
    assert_mentions(bpa(&site, "watch edge --timeout 1s").exits(1).stderr, &["timed out"]);
    assert_mentions(bpa(&site, "logs edge").exits(1).stderr, &["has had no run"]);
    assert_mentions(bpa(&site, "status other").exits(2).stderr, &["no Provisioning other", "-n"]);

    let mut watch = start_watch(&site, "first");
    await_line(&watch, "WaitingForHosts");
    site.create(site.machine(2).host());
    let reporter = Reporter::start(&site, &edge.await_job(1));
    reporter.announce(&edge, "Checking the hosts");
    await_line(&watch, "► Checking the hosts");
    assert_mentions(bpa(&site, "logs edge").exits(1).stderr, &["has not started"]);
    reporter.stop();
    site.finish(&edge.await_job(1), 2, "disk \u{1b}[31mfull");
    assert_eq!(watch.await_exit().code(), Some(1));
    assert_mentions(watch.log(), &["✔ worker-2 is at", "✗ Checking the hosts", "is stalled", "full", "bpa retry edge"]);
    assert!(!watch.log().contains('\u{1b}'), "{}", watch.log());

    edge.tell("retry");
    let mut watch = start_watch(&site, "second");
    edge.complete(2);
    assert_eq!(watch.await_exit().code(), Some(0), "{}", watch.log());
    assert_eq!(bpa(&site, "status edge -o json").json()["status"], edge.status());
    assert_mentions(bpa(&site, "status -A").exits(0).stdout, &["NAMESPACE", &site.name]);
}

#[test]
fn the_kubeconfig_works_with_kubectl_and_one_that_runs_a_program_is_refused() {
    let site = Site::with_hosts(&[1]);
    let edge = site.install_with_kubeconfig("edge", site.spec(&[1], &[]), &site.plane.admin_kubeconfig());
    fs::write(site.file("edge.conf"), bpa(&site, "kubeconfig edge").exits(0).stdout).unwrap();
    site.kubectl_as(&site.file("edge.conf"), &["get", "provisioning", "edge"], "").exits(0);

    let mut unsafe_one = site.plane.admin_kubeconfig();
    unsafe_one["users"][0]["user"]["exec"] = json!({"command": "true"});
    site.patch("Secret", &edge.named("kubeconfig"), json!({"stringData": {"value": unsafe_one.to_string()}}));
    let refused = bpa(&site, "kubeconfig edge").exits(2);
    assert_eq!((refused.stdout.as_str(), refused.stderr.contains("exec")), ("", true));
}

#[test]
fn ansible_reads_the_same_inventory_from_every_form() {
    let site = Site::with_hosts(&[1, 2]);
    let vars = json!({"vars": {"text": "1.30", "list": [1, true, "a b"], "word": "no"}});
    let edge = site.apply("edge", with(kubeadm(site.spec(&[1], &[2])), vars));
    assert_mentions(bpa(&site, "inventory edge").exits(1).stderr, &["not installed yet"]);
    edge.complete(1);
    let ini = bpa(&site, "inventory edge").exits(0).stdout;
    assert_eq!(ini, edge.hosts_ini());
    let expected = Inventory::read(&ini);

    let script = format!("#!/bin/sh\nexec '{}' inventory edge \"$@\"\n", bpa_path().display());
    for (name, content, mode) in
        [("hosts.yaml", bpa(&site, "inventory edge -o yaml").stdout, 0o644), ("dynamic", script, 0o755)]
    {
        fs::write(site.file(name), content).unwrap();
        fs::set_permissions(site.file(name), fs::Permissions::from_mode(mode)).unwrap();
        let mut command = site.command(&tool("ansible-inventory"), &site.admin_kubeconfig());
        let found = Inventory(run(command.arg("--list").arg("-i").arg(site.file(name)), "").exits(0).json());
        assert_eq!(found.0["_meta"]["hostvars"], expected.0["_meta"]["hostvars"], "{name}");
        for group in ["kube_control_plane", "kube_node", "etcd", "k8s_cluster"] {
            assert_eq!((found.hosts(group), found.children(group)), (expected.hosts(group), expected.children(group)));
        }
    }
    assert_eq!(bpa(&site, "inventory edge --host worker-2").json()["ansible_host"], site.machine(2).address);
}
