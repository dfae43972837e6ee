//! `bpa plan` against a cluster, and the operator as a process.

use crate::harness::*;

fn plan(site: &Site, manifest: &Value, format: &str) -> Outcome {
    let flags = ["--host-namespace", &site.name, "--kud-namespace", &site.name];
    site.bpa(&[&["plan", "-f", "-", "-o", format], &flags[..]].concat(), &manifest.to_string())
}

#[test]
fn plan_writes_nothing_and_shows_what_the_operator_then_does() {
    let site = Site::with_hosts(&[1, 2]);
    let (manifest, edge) = (site.manifest("edge", site.spec(&[1], &[2])), site.cluster("edge"));

    let planned = plan(&site, &manifest, "json").exits(0).json()["clusters"][0].take();
    assert_eq!((text(&planned["action"]), text(&planned["namespace"])), ("Install", &*site.name));
    assert_eq!((edge.object(), site.claim_on(1), edge.objects()), (Value::Null, Value::Null, vec![]));

    site.create(manifest.clone());
    edge.complete(1);
    assert_eq!(planned["inventory"], edge.hosts_ini());
    assert_eq!(planned["nodes"], edge.status()["nodes"]);
    assert_eq!(plan(&site, &manifest, "json").exits(0).json()["clusters"][0]["action"], "None");
}

#[test]
fn plan_knows_of_claims_and_secrets() {
    let site = Site::with_hosts(&[1, 2]);
    site.install(site.spec(&[1], &[]));
    let no_secret = with(site.spec(&[2], &[]), json!({"ssh": {"secretName": "absent"}}));

    for (spec, reason, culprit) in
        [(site.spec(&[1], &[]), "HostClaimed", "edge"), (no_secret, "WaitingForSecret", "absent")]
    {
        let planned = plan(&site, &site.manifest("second", spec), "json").exits(1).json()["clusters"][0].take();
        assert_eq!((text(&planned["action"]), text(&planned["reason"])), ("Wait", reason));
        assert_mentions(&planned["message"], &[culprit]);
    }
}

#[test]
fn plan_shows_the_steps_of_an_edit_and_a_diff_of_the_inventory() {
    let site = Site::with_hosts(&[1, 2, 3]);
    let edge = site.install(kubeadm(site.spec(&[1], &[2])));
    let edited = site.manifest("edge", kubeadm(site.spec(&[1], &[3])));

    let shown = plan(&site, &edited, "text").stdout;
    let has_line = |sign: char, slot: u8| {
        shown.lines().any(|line| line.trim_start().starts_with(sign) && line.contains(&site.machine(slot).address))
    };
    assert_eq!((has_line('+', 3), has_line('-', 2), has_line('-', 1)), (true, true, false), "{shown}");
    assert_mentions(shown.to_lowercase(), &["add", "remove"]);

    let grown = site.manifest("edge", kubeadm(site.spec(&[1], &[2, 3])));
    assert_eq!(plan(&site, &grown, "json").exits(0).json()["clusters"][0]["action"], "Update");
    edge.assert_jobs_stay_at(1);
}

#[test]
fn the_operator_answers_its_probes_and_stops_cleanly() {
    let site = Site::with_hosts(&[]);
    for path in ["/livez", "/readyz"] {
        assert_mentions(site.operator().get(path).unwrap(), &[" 200 "]);
    }
    assert_eq!(site.take_operator().terminate().code(), Some(0));
}

#[test]
fn watch_namespace_keeps_the_operator_out_of_other_namespaces() {
    let (site, neighbour) = (Site::with_hosts(&[1]), Site::stopped(&[]));
    let theirs = neighbour.create(neighbour.manifest("edge", site.spec(&[1], &[])));

    site.install(site.spec(&[1], &[]));
    assert_eq!(neighbour.get("Provisioning", "edge"), theirs);
}
