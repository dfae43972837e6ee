//! `bpa hosts` and `bpa plan` on a machine that has none of the operator's files or flags.

use std::path::Path;

use crate::harness::*;

fn ask(site: &Site, kubeconfig: &Path, line: &str, input: &str) -> Outcome {
    run(site.command(&bpa_path(), kubeconfig).args(line.split_whitespace()), input)
}

/// The first answer that exits 0, since the operator publishes a moment after it has read.
#[track_caller]
fn await_yes(ask: impl Fn() -> Outcome) -> Outcome {
    eventually(|| Some(ask()).filter(|outcome| outcome.code == Some(0)).ok_or_else(|| format!("{:#?}", ask())))
}

#[test]
fn they_see_the_operators_leases_and_settings_unless_a_flag_replaces_them() {
    let site = Site::stopped(&[]);
    let templates = site.file("templates");
    std::fs::create_dir(&templates).unwrap();
    let job = read(repo("templates/job.yaml.hbs")).replace("backoffLimit: 0", "backoffLimit: 0\n  parallelism: 1");
    std::fs::write(templates.join("job.yaml.hbs"), job).unwrap();
    let templates = templates.to_str().unwrap();
    site.start(&["--kubeadm-image", "images.example/ours:1", "--accept-expired-leases", "--templates", templates]);
    let (live, expired) = (site.machine(1), site.machine(2));
    site.write_leases(&[live.lease(), expired.lease_for(-60)]);

    let found = await_yes(|| site.bpa(&["hosts", &expired.mac, "-o", "json"], ""));
    assert_eq!((text(&found.json()["address"]), &*found.stderr), (&*expired.address, ""));
    let manifest = site.manifest("edge", kubeadm(site.spec(&[1], &[2]))).to_string();
    let plan = |flags: &[&str]| site.bpa(&[&["plan", "-f", "-", "-o", "json"], flags].concat(), &manifest);
    let planned = plan(&[]).exits(0).json()["clusters"][0].take();
    assert_eq!(column(&planned["nodes"], "address"), [&live.address, &expired.address]);
    assert_mentions(&planned["job"], &["images.example/ours:1", "\"parallelism\":1"]);
    assert_mentions(plan(&["--kubeadm-image", "images.example/next:2"]).exits(0).stdout, &["images.example/next:2"]);

    std::fs::write(site.file("other.leases"), live.lease()).unwrap();
    assert_mentions(plan(&["--leases", site.file("other.leases").to_str().unwrap()]).exits(1).stdout, &[&expired.mac]);

    std::fs::write(site.file("dhcpd.leases"), "<html>\n").unwrap();
    until(|| json!(plan(&[]).stdout), |planned| text(planned).contains("dhcpd.leases is failing"));
}

#[test]
#[cfg(feature = "libvirt")]
fn they_see_the_operators_libvirt_guests_and_not_its_uri() {
    let site = Site::stopped(&[]);
    site.start(&["--libvirt", "lab=test:///default"]);
    assert_mentions(site.bpa(&["hosts"], "").exits(0).stdout, &["libvirt", "lab/test", "192.168.122.3"]);
    let view = site.beside("bpa-system").get("ConfigMap", &format!("{}-view", site.name));
    assert!(view.is_object() && !view.to_string().contains("test:///"), "{view}");
}

#[test]
fn only_a_caller_who_may_read_the_view_is_told_and_any_other_hears_why_not() {
    let site = Site::on(ControlPlane::start(&[]));
    let machine = site.machine(1);
    site.write_leases(&[machine.lease()]);
    let manifest = site.manifest("edge", kubeadm(site.spec(&[1], &[]))).to_string();
    let assert_blind = |kubeconfig: &Path, cause: &str| {
        for line in [&format!("hosts {}", machine.mac), "hosts", "plan -f -"] {
            let Outcome { stdout, stderr, code } = ask(&site, kubeconfig, line, &manifest);
            assert_mentions(&stderr, &["could not be asked for", cause]);
            assert_eq!(code, Some((line != "hosts").into()), "{line}: {stderr}");
            let said = (stdout + &stderr).to_lowercase();
            assert!(!said.contains("no source knows") && !said.contains(&machine.address), "{said}");
        }
    };
    assert_blind(&site.admin_kubeconfig(), "no operator in bpa-system");
    site.start_watching("", &[]);

    // It may read all of its own namespace, and nothing of any other.
    let kubectl = |line: &str| drop(site.kubectl(&Vec::from_iter(line.split_whitespace()), "").exits(0));
    let account = format!("--serviceaccount {}:ci", site.name);
    kubectl("create serviceaccount ci");
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]);
    site.create(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "all"}, "rules": rules}));
    kubectl(&format!("create rolebinding all --role all {account}"));
    let ci = site.kubeconfig_of("ci");
    assert_blind(&ci, "may not get the ConfigMap bpa-system/bpa-operator-view");

    kubectl("-n bpa-system create role view --verb get --resource configmaps --resource-name bpa-operator-view");
    kubectl(&format!("-n bpa-system create rolebinding view --role view {account}"));
    assert_mentions(await_yes(|| ask(&site, &ci, "plan -f -", &manifest)).stdout, &[&machine.address]);

    let rules = json!([{"apiGroups": ["", "batch", "bpa.akraino.org"], "resources": ["*"], "verbs": ["get", "list"]}]);
    site.patch("Role", "all", json!({"rules": rules}));
    let unmetalled = eventually(|| {
        let outcome = ask(&site, &ci, "plan -f -", &manifest);
        if outcome.stderr.contains("you cannot list baremetalhosts") { Ok(outcome) } else { Err(outcome.stderr) }
    });
    assert_mentions(unmetalled.exits(0).stdout, &[&machine.address]);
}

#[test]
fn a_view_is_doubted_once_its_operator_has_stopped_or_where_that_cannot_be_told() {
    let site = Site::stopped(&[]);
    let mut operator = site.replica(&site.plane.file("operator.conf"), &[]).ready();
    let line = format!("hosts {}", site.machine(9).mac);
    let said_to = |kubeconfig: &Path| json!(ask(&site, kubeconfig, &line, "").exits(1).stdout.to_lowercase());
    until(|| said_to(&site.admin_kubeconfig()), |said| text(said).contains("no source knows"));

    let kubectl = |line: &str| drop(site.kubectl(&Vec::from_iter(line.split_whitespace()), "").exits(0));
    let name = &site.name;
    kubectl("create serviceaccount ci");
    kubectl(&format!("create clusterrole {name} --verb get,list --resource configmaps"));
    kubectl(&format!("create clusterrolebinding {name} --clusterrole {name} --serviceaccount {name}:ci"));
    let ci = site.kubeconfig_of("ci");
    until(|| json!(ask(&site, &ci, &line, "").stderr), |said| text(said).contains("you may not get the Lease"));

    assert_eq!(operator.terminate().code(), Some(0));
    assert_mentions(said_to(&site.admin_kubeconfig()), &["last published", "it is not running"]);
}
