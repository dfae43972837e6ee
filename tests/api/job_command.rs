//! The command of a Job that the operator made, run against a real sshd and stand-ins for KUD's `./installer`.

use std::fs;

use crate::harness::*;

const RELEASED_KUD: &str = concat!(include_str!("kud/released.sh"), include_str!("kud/install.sh"));
const KUD_WITH_NETWORK: &str = concat!(include_str!("kud/with-network.sh"), include_str!("kud/install.sh"));
const SUBNET: &str = "172.21.64.0/18";

/// A one-node cluster whose address the sshd answers at, and whose node has this MAC in the spec.
fn apply<'a>(site: &'a Site, sshd: &Sshd, mac: String) -> Cluster<'a> {
    let machine = Machine { mac, ..site.machine(1) };
    site.write_leases(&[machine.lease()]);
    let spec =
        json!({"masters": [machine.entry("solo")], "PodSubnet": SUBNET, "KUDPlugins": ["istio", "bpa", "multus"]});
    site.apply("edge", with(spec, sshd.login()))
}

#[track_caller]
fn assert_stops_before_the_installer(sandbox: &Sandbox, parts: &[&str]) {
    sandbox.run(RELEASED_KUD, &[]).exits(UNTOUCHED);
    assert_mentions(read(sandbox.path("termination-log")), parts);
    assert!(!sandbox.path("arguments").exists(), "the installer ran");
}

#[test]
fn the_subnet_and_plugins_take_effect_with_both_kinds_of_kud() {
    let site = Site::with_hosts(&[]);
    let sshd = Sshd::start(&site);
    let edge = apply(&site, &sshd, own_mac());
    let job = edge.await_job(1);

    for (script, network) in [(RELEASED_KUD, String::new()), (KUD_WITH_NETWORK, format!(" --network {SUBNET}"))] {
        let sandbox = Sandbox::new(&site, &job, 1, &sshd);
        let outcome = sandbox.run(script, &[]).exits(0);
        assert_eq!(
            read(sandbox.path("arguments")),
            format!("--cluster {}{network} --plugins istio multus\n", edge.label)
        );
        assert_mentions(outcome.stdout, &[&format!("solo gets pods from {SUBNET}")]);
        assert_eq!(read(sandbox.path("/run/bpa/out/kubeconfig")), format!("kubeconfig of {}\n", edge.label));
        assert_mentions(read(sandbox.path("/run/bpa/out/known_hosts")), &[&sshd.host_key()]);
    }
}

#[test]
fn the_installers_exit_status_comes_through() {
    let site = Site::with_hosts(&[]);
    let sshd = Sshd::start(&site);
    let job = apply(&site, &sshd, own_mac()).await_job(1);

    for (script, status) in [(RELEASED_KUD, 7), (KUD_WITH_NETWORK, 42)] {
        let sandbox = Sandbox::new(&site, &job, 1, &sshd);
        sandbox.run(script, &[("KUD_EXIT_STATUS", &status.to_string())]).exits(status);
        assert_mentions(read(sandbox.path("termination-log")), &[&format!("status {status}")]);
    }
}

#[test]
fn a_host_with_the_wrong_mac_stops_the_job_before_the_installer_runs() {
    let site = Site::with_hosts(&[]);
    let (sshd, mac) = (Sshd::start(&site), site.machine(1).mac);
    let job = apply(&site, &sshd, mac.clone()).await_job(1);

    let sandbox = Sandbox::new(&site, &job, 1, &sshd);
    assert_stops_before_the_installer(&sandbox, &["host solo", "does not have the MAC", &mac]);
    assert_eq!(fs::read_to_string(sandbox.path("/run/bpa/out/known_hosts")).unwrap_or_default(), "");
}

#[test]
fn a_host_whose_key_differs_from_the_pinned_one_stops_the_job() {
    let site = Site::with_hosts(&[]);
    let (sshd, earlier) = (Sshd::start(&site), Sshd::start(&site));
    let job = apply(&site, &sshd, own_mac()).await_job(1);

    let sandbox = Sandbox::new(&site, &job, 1, &sshd);
    let pin = format!("{} ssh-ed25519 {}\n", own_mac().replace(':', ""), earlier.host_key());
    fs::write(sandbox.path("/run/bpa/config/known_hosts"), pin).unwrap();
    assert_stops_before_the_installer(&sandbox, &["host solo", "bpa retry edge --forget-host-key solo"]);
}
