//! The kud installer. Ansible 2.9.20, which is KUD's, wrote the logs beside this file as it ran small playbooks.

use bpa_operator::{
    api::InstallerKind,
    installer::{InstallerSettings, installer},
    model::{Step, Topology},
};
use clap::{Args, Command, FromArgMatches};

use crate::harness::*;

/// What the Job makes of these logs, one after the other.
fn cause(logs: &[&str]) -> String {
    let home = tempfile::tempdir().unwrap();
    let log = String::from_iter(logs.iter().map(|name| read(repo(&format!("tests/offline/kud/{name}.log")))));
    let mut awk = isolated(tool("awk"), home.path());
    run(awk.arg("-f").arg(repo("templates/job/kud.awk")), &log).exits(0).stdout.trim_end().into()
}

#[test]
fn each_form_of_failure_gives_its_cause() {
    for (log, parts) in [
        ("assert", ["host master-1, task \"Stop if non systemd OS type\"", "failed: service_mgr == \"systemd\""]),
        ("command", ["non-zero return code: error execution phase", "[ERROR Port-6443]: Port 6443 is in use"]),
        ("hidden", ["Download item", "no_log"]),
        ("missing-role", ["the role 'andrewrothstein.kubernetes-helm'", "was not found"]),
        ("new-python", ["MODULE FAILURE: ModuleNotFoundError", "Python 3.12"]),
    ] {
        assert_mentions(cause(&["harmless", log]), &parts);
    }
    assert!(!cause(&["command"]).contains("stack trace"));
}

#[test]
fn a_failure_that_was_ignored_or_rescued_is_no_cause() {
    assert_eq!(cause(&["harmless"]), "");
    assert_eq!(cause(&["missing-role", "harmless"]), "");
    assert_eq!(cause(&["ignored-last"]), "host master-1, task \"Join\": no use for a");
}

#[test]
fn plugins_that_cannot_run_twice_are_left_out_when_nodes_are_added() {
    let command = InstallerSettings::augment_args(Command::new("bpa").no_binary_name(true));
    let matches = command.mut_args(|flag| flag.env(None)).get_matches_from([""; 0]);
    let settings = InstallerSettings::from_arg_matches(&matches).unwrap();
    let arguments = |step: Step, plugins: &str| {
        let mut cluster = Topology::default();
        cluster.settings.name = "edge".into();
        cluster.settings.plugins = plugins.split(' ').map(String::from).collect();
        installer(InstallerKind::Kud).arguments(&step, &cluster, &settings).join(" ")
    };
    let add = || Step::Add { nodes: vec!["w1".parse().unwrap()] };

    assert_eq!(arguments(Step::Install, "emco ovn cmk onap4k8s"), "--cluster edge --plugins emco ovn cmk onap4k8s");
    assert_eq!(arguments(add(), "emco ovn cmk onap4k8s"), "--cluster edge --plugins ovn");
    assert_eq!(arguments(add(), "onap4k8s"), "--cluster edge");
}

#[test]
fn the_plan_warns_of_onap4k8s_on_several_masters() {
    for (masters, is_warned) in [(&[1][..], false), (&[1, 2, 3], true)] {
        let Planned(cluster) = plan(&on_hosts(with(RACK.spec(masters, &[]), json!({"KUDPlugins": ["onap4k8s"]}))));
        assert_eq!(cluster["warnings"].to_string().contains("from every master"), is_warned);
    }
}

#[test]
fn the_plan_says_how_to_get_the_default_image_until_another_is_named() {
    let shown = |change: Value, flags: &str| {
        let objects = documents(&on_hosts(with(RACK.spec(&[1], &[]), change)));
        bpa(&format!("plan --offline -f in.yaml {flags}"), &[("in.yaml", &objects)]).exits(0).stdout
    };
    let advice = ["local build tag", "kud/build/Dockerfile", "--kud-image", "installer: kubeadm"];
    assert_mentions(shown(json!({}), ""), &advice);
    assert!(!shown(json!({}), "--kud-image registry.example/kud:1").contains("local build tag"));
    assert!(!shown(json!({"installer": "kubeadm"}), "").contains("local build tag"));
}
