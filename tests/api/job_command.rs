//! The command of a Job that the operator made, run against a real sshd and stand-ins for KUD's `./installer`.

use std::fs;

use crate::harness::*;

const RELEASED_KUD: &str = concat!(include_str!("kud/released.sh"), include_str!("kud/install.sh"));
const KUD_WITH_NETWORK: &str = concat!(include_str!("kud/with-network.sh"), include_str!("kud/install.sh"));
const SUBNET: &str = "172.21.64.0/18";

/// The Job of a one-node cluster that logs in to this sshd.
fn job_for(site: &Site, sshd: &Sshd) -> Value {
    let masters = [site.machine(1).entry("solo")];
    let spec = json!({"masters": masters, "PodSubnet": SUBNET, "KUDPlugins": ["istio", "bpa", "multus"]});
    site.apply("edge", with(spec, sshd.login())).await_job(1)
}

#[track_caller]
fn assert_stops_before_the_installer(sandbox: &Sandbox, parts: &[&str]) {
    sandbox.run(RELEASED_KUD, &[]).exits(UNTOUCHED);
    assert_mentions(read(sandbox.path("termination-log")), parts);
    assert!(!sandbox.path("arguments").exists(), "the installer ran");
}

#[test]
fn the_subnet_and_plugins_take_effect_with_both_kinds_of_kud() {
    let site = Site::with_hosts(&[1]);
    let sshd = Sshd::start(&site);
    let (job, edge) = (job_for(&site, &sshd), site.cluster("edge"));

    for (script, network) in [(RELEASED_KUD, String::new()), (KUD_WITH_NETWORK, format!(" --network {SUBNET}"))] {
        let sandbox = Sandbox::new(&site, &job, &sshd.machine());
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
    let site = Site::with_hosts(&[1]);
    let sshd = Sshd::start(&site);
    let job = job_for(&site, &sshd);

    for (script, status) in [(RELEASED_KUD, 7), (KUD_WITH_NETWORK, 42)] {
        let sandbox = Sandbox::new(&site, &job, &sshd.machine());
        sandbox.run(script, &[("KUD_EXIT_STATUS", &status.to_string())]).exits(status);
        assert_mentions(read(sandbox.path("termination-log")), &[&format!("status {status}")]);
    }
}

#[test]
fn a_failed_add_on_gives_its_cause_and_the_new_clusters_kubeconfig() {
    let site = Site::with_hosts(&[1]);
    let sshd = Sshd::start(&site);
    let (job, edge) = (job_for(&site, &sshd), site.cluster("edge"));
    let sandbox = Sandbox::new(&site, &job, &sshd.machine());
    let artifacts = sandbox.path(&format!("/opt/kud/multi-cluster/{}/artifacts", edge.label));
    fs::create_dir_all(&artifacts).unwrap();
    fs::write(artifacts.join("admin.conf"), "an earlier cluster's").unwrap();

    let error = "ERROR! no role at http://me:s3cret@galaxy.example/helm";
    sandbox.run(RELEASED_KUD, &[("KUD_EXIT_STATUS", "1"), ("KUD_ERROR", error)]).exits(1);
    assert_eq!(read(sandbox.path("termination-log")), "no role at http://[hidden]@galaxy.example/helm\n");
    assert_eq!(read(sandbox.path("/run/bpa/out/step")), "Installing add-ons\n");
    assert_eq!(read(sandbox.path("/run/bpa/out/kubeconfig")), format!("kubeconfig of {}\n", edge.label));
}

#[test]
fn a_key_loads_with_the_white_space_that_pasting_adds() {
    let site = Site::with_hosts(&[1]);
    let sshd = Sshd::start(&site);
    let job = job_for(&site, &sshd);

    let pastes: [fn(&str) -> String; 3] = [
        |key| format!("\n{key}"),
        |key| format!("{} ", key.trim_end()),
        |key| format!("\u{feff}  {}", key.replace('\n', " \r\n\r\n\t")),
    ];
    for paste in pastes {
        let sandbox = Sandbox::new(&site, &job, &sshd.machine());
        let key = sandbox.path("/.ssh/id_rsa");
        fs::write(&key, paste(&read(&key))).unwrap();
        sandbox.run(RELEASED_KUD, &[]).exits(0);
    }
}

#[test]
fn a_host_that_only_says_whom_to_log_in_as_is_quoted() {
    for status in [142, 0] {
        let site = Site::with_hosts(&[1]);
        let sshd = Sshd::with_options(&site, &[&format!("ForceCommand=echo Log in as ubuntu.; exit {status}")]);
        let job = job_for(&site, &sshd);

        let sandbox = Sandbox::new(&site, &job, &sshd.machine());
        let said = format!("(status {status}: Log in as ubuntu.)");
        assert_stops_before_the_installer(&sandbox, &["host solo", "does not run our command", "spec.ssh.user", &said]);
    }
}

#[test]
fn a_host_that_refuses_the_key_is_told_from_one_that_is_down() {
    let site = Site::with_hosts(&[1]);
    let sshd = Sshd::with_options(&site, &["DenyUsers=*"]);
    let job = job_for(&site, &sshd);
    assert_stops_before_the_installer(&Sandbox::new(&site, &job, &sshd.machine()), &["SSH login as", "was refused"]);

    // This one shares no cipher with the client. An optional host is given up on within seconds.
    let site = Site::with_hosts(&[1]);
    let sshd = Sshd::with_options(&site, &["Ciphers=aes128-cbc"]);
    let job = job_for(&site, &sshd);
    let sandbox = Sandbox::new(&site, &job, &sshd.machine());
    let request = sandbox.path("/run/bpa/config/request.json");
    fs::write(&request, read(&request).replace(" required", " optional")).unwrap();
    assert_stops_before_the_installer(&sandbox, &["solo: unreachable over SSH"]);
}

#[test]
fn a_host_with_the_wrong_mac_stops_the_job_before_the_installer_runs() {
    let site = Site::with_hosts(&[1]);
    let (sshd, mac) = (Sshd::start(&site), site.machine(1).mac);
    let job = job_for(&site, &sshd);

    let sandbox = Sandbox::new(&site, &job, &Machine { mac: mac.clone(), ..sshd.machine() });
    assert_stops_before_the_installer(&sandbox, &["host solo", "does not have the MAC", &mac]);
    assert_eq!(fs::read_to_string(sandbox.path("/run/bpa/out/known_hosts")).unwrap_or_default(), "");
}

#[test]
fn a_host_whose_key_differs_from_the_pinned_one_stops_the_job() {
    let site = Site::with_hosts(&[1]);
    let (sshd, earlier) = (Sshd::start(&site), Sshd::start(&site));
    let job = job_for(&site, &sshd);

    let sandbox = Sandbox::new(&site, &job, &sshd.machine());
    let pin = format!("{} ssh-ed25519 {}\n", sshd.machine().mac.replace(':', ""), earlier.host_key());
    fs::write(sandbox.path("/run/bpa/config/known_hosts"), pin).unwrap();
    assert_stops_before_the_installer(&sandbox, &["host solo", "bpa retry edge --forget-host-key solo"]);
}

#[test]
fn a_reporter_that_is_no_sidecar_publishes_and_ends_with_the_installer() {
    let site = Site::stopped(&[1]);
    site.start(&["--no-sidecars"]);
    let sshd = Sshd::start(&site);
    let job = job_for(&site, &sshd);
    assert_eq!(pod_spec(&job)["initContainers"], Value::Null);

    let sandbox = Sandbox::new(&site, &job, &sshd.machine());
    let mut reporter = start_reporter(&site, &job, &pod_spec(&job)["containers"][1], &sandbox.path("/run/bpa/out"));
    // A reporter that took the installer for finished would publish at most one more step.
    for step in ["first step", "second step"] {
        std::fs::write(sandbox.path("/run/bpa/out").join("step"), step).unwrap();
        until(|| site.cluster("edge").status(), |status| status["step"] == step);
    }
    assert!(reporter.is_running(), "it did not wait for the installer");
    sandbox.run(RELEASED_KUD, &[]).exits(0);
    assert_eq!(reporter.await_exit().code(), Some(0));
    assert_mentions(&site.get("Secret", &site.cluster("edge").named("kubeconfig"))["metadata"], &[&sshd.host_key()]);
}
