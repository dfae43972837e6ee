//! ProvisioningClasses and their rollouts.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use crate::harness::*;

const CLASS: &str = "ProvisioningClass";

fn class(defaults: Value, rollout: Value) -> Value {
    let spec = json!({"defaults": with(json!({"installer": "kubeadm"}), defaults), "rollout": rollout});
    json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": CLASS, "metadata": {"name": "sites"}, "spec": spec})
}

fn classed(site: &Site, slot: u8) -> Value {
    json!({"class": "sites", "masters": [site.machine(slot).entry(&format!("{}-node-{slot}", site.name))]})
}

fn set_version(site: &Site, version: &str) {
    site.patch(CLASS, "sites", json!({"spec": {"defaults": {"kubernetesVersion": version}}}));
}

#[track_caller]
fn await_phase(site: &Site, phase: &str, updated: usize) -> Value {
    let is_it = |it: &Value| {
        it["status"]["observedGeneration"] == it["metadata"]["generation"]
            && it["status"]["phase"] == phase
            && it["status"]["updated"] == updated
    };
    until(|| site.get(CLASS, "sites"), is_it)["status"].take()
}

fn rollout(site: &Site, verb: &str) -> Outcome {
    site.bpa(&["rollout", verb, "sites"], "")
}

#[test]
fn a_class_rolls_through_forty_clusters_with_a_failing_canary_an_offline_site_and_a_killed_leader() {
    let site = Site::with_hosts(&Vec::from_iter(1..=40));
    let plan = json!({"canaries": {"matchLabels": {"canary": "yes"}}, "maxConcurrent": 13, "soak": "1s"});
    site.create(class(json!({"kubernetesVersion": "1.33.4"}), plan));
    let clusters = Vec::from_iter((1..=39).map(|slot| site.apply(&format!("c{slot:02}"), classed(&site, slot))));
    clusters.iter().for_each(|cluster| site.succeed(&cluster.await_job(1)));
    let (canary, others) = clusters.split_last().unwrap();
    site.patch("Provisioning", &canary.name, json!({"metadata": {"labels": {"canary": "yes"}}}));
    let mut closed = site.plane.admin_kubeconfig();
    closed["clusters"][0]["cluster"]["server"] = json!(format!("https://{}", free_address()));
    let offline = site.install_with_kubeconfig("away", classed(&site, 40), &closed);
    offline.await_condition("ClusterHealthy", "False");
    await_phase(&site, "Complete", 40);
    site.await_idle();
    let versions = || Vec::from_iter(others.iter().map(|it| it.object()["metadata"]["resourceVersion"].take()));
    let before = versions();

    set_version(&site, "1.34.3");
    site.finish(&canary.await_job(2), 1, "the kubelet does not start");
    assert_eq!(await_phase(&site, "Halted", 0)["failed"], json!([canary.name]));
    assert_mentions(
        rollout(&site, "status").exits(1).stdout,
        &["Halted", "the kubelet does not start", "it is offline"],
    );
    site.restart();
    site.await_idle();
    assert_eq!(versions(), before, "a cluster that waits for its turn is not written to");

    canary.tell("retry");
    site.succeed(&canary.await_job(3));
    for (number, wave) in others.chunks(13).enumerate() {
        let jobs = Vec::from_iter(wave.iter().map(|cluster| cluster.await_job(2)));
        let (last, rest) = jobs.split_last().unwrap();
        rest.iter().for_each(|job| site.succeed(job));
        if number == 1 {
            site.restart();
        }
        await_phase(&site, "Rolling", 13 * number + wave.len());
        let begun = others.iter().filter(|cluster| cluster.jobs().len() > 1).count();
        assert_eq!(begun, 13 * number + wave.len(), "the next wave waits for the last of this one");
        site.succeed(last);
    }
    assert_eq!(await_phase(&site, "Complete", 39)["skipped"], json!({"away": "it is offline"}));

    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let node = json!({"name": format!("{}-node-40", site.name)});
    site.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": node, "status": status}));
    let value = site.plane.admin_kubeconfig().to_string();
    site.patch("Secret", &offline.named("kubeconfig"), json!({"stringData": {"value": value}}));
    offline.complete(2);
    await_phase(&site, "Complete", 40);
    rollout(&site, "status").exits(0);
    let operations = BTreeSet::from_iter(
        others.iter().map(|it| Vec::from_iter(it.jobs().iter().map(|job| operation_of(job).to_owned()))),
    );
    assert_eq!(operations, [vec!["install".into(), "upgrade".into()]].into());
}

#[test]
fn a_rollout_is_planned_paused_resumed_and_undone_with_no_downgrade() {
    let site = Site::with_hosts(&[1, 2]);
    let first = site.apply("first", classed(&site, 1));
    first.await_message("InvalidSpec", &["no ProvisioningClass sites"]);
    let defaults = json!({"kubernetesVersion": "1.33.4", "ssh": {"secretName": "fleet"}});
    site.create(class(defaults.clone(), json!({"soak": "0s"})));
    first.await_message("WaitingForSecret", &["fleet"]);
    site.create(with(site.ssh_secret(), json!({"metadata": {"name": "fleet"}})));
    let second = site.apply("second", classed(&site, 2));
    second.await_reason("Installing");
    assert_mentions(rollout(&site, "status").stdout, &["NotInstalled"]);
    [&first, &second].into_iter().for_each(|cluster| cluster.complete(1));
    await_phase(&site, "Complete", 2);
    assert_mentions(rollout(&site, "undo").exits(1).stderr, &["no earlier revision"]);

    let edited = class(with(defaults.clone(), json!({"kubernetesVersion": "1.34.3"})), json!({})).to_string();
    let planned = site.bpa(&["plan", "-f", "-"], &edited).exits(0).stdout;
    assert_mentions(planned, &["ssh.secretName", "class sites", "upgrade to 1.34.3", "first, second"]);

    let hour = |ahead: u64| (Timestamp::now() + Duration::from_hours(ahead)).strftime("%H:%M").to_string();
    let closed = json!({"kubernetesVersion": "1.34.3", "window": {"start": hour(2), "end": hour(3)}});
    let held = class(with(defaults, closed), json!({})).to_string();
    assert_mentions(site.bpa(&["plan", "-f", "-"], &held).exits(0).stdout, &["spec.window to open"]);

    rollout(&site, "pause").exits(0);
    set_version(&site, "1.34.3");
    await_phase(&site, "Paused", 0);
    first.assert_jobs_stay_at(1);
    rollout(&site, "resume").exits(0);
    let upgrade = first.await_job(2);
    rollout(&site, "undo").exits(0);
    site.succeed(&upgrade);
    await_phase(&site, "Complete", 2);
    first.await_status_mentioning(&["stays at 1.34.3"]);
    assert_mentions(rollout(&site, "status").stdout, &["stays at 1.34.3"]);

    site.delete(CLASS, "sites");
    second.await_status_mentioning(&["keeps the revision that it has"]);
    second.assert_jobs_stay_at(1);
    first.assert_jobs_stay_at(2);
    second.tell("refresh");
    assert_eq!(operation_of(&second.await_job(2)), "refresh");
}

#[test]
fn an_undo_takes_back_an_upgrade_whose_pod_never_started() {
    let site = Site::with_hosts(&[1]);
    site.create(class(json!({"kubernetesVersion": "1.33.4"}), json!({"soak": "0s"})));
    let edge = site.install(classed(&site, 1));
    await_phase(&site, "Complete", 1);
    set_version(&site, "1.34.3");
    let upgrade = edge.await_job(2);
    site.fail_to_pull(&upgrade);
    edge.await_status_mentioning(&["ImagePullBackOff"]);
    rollout(&site, "undo").exits(0);
    await_phase(&site, "Complete", 1);
    assert!(site.get("Job", text(&upgrade["metadata"]["name"])).is_null());
    edge.assert_jobs_stay_at(2);
    assert!(!edge.object()["status"].to_string().contains("stays at"));
}

#[test]
fn the_api_server_refuses_in_a_class_what_it_would_in_a_provisioning() {
    let site = Site::stopped(&[]);
    for (defaults, words) in
        [(json!({"kubernetesVersion": "1.34"}), "all three numbers"), (json!({"masters": []}), "unknown field")]
    {
        let refusal = site.kubectl(&["create", "-f", "-"], &class(defaults, json!({})).to_string()).exits(1);
        assert_mentions(refusal.stderr, &[words]);
    }
}

#[test]
fn a_move_takes_the_class_its_secrets_and_the_backups_along_and_not_during_a_rollout() {
    let source = Site::with_hosts(&[1]);
    let target = source.twin(ControlPlane::second());
    source.create(with(source.ssh_secret(), json!({"metadata": {"name": "fleet"}})));
    source.create(class(json!({"kubernetesVersion": "1.33.4", "ssh": {"secretName": "fleet"}}), json!({})));
    source.install(classed(&source, 1));
    let backup =
        json!({"spec": {"provisioning": "edge"}, "status": {"phase": "Completed"}, "metadata": {"name": "old"}});
    let backup = with(backup, json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": "ClusterBackup"}));
    source.kubectl(&["create", "-f", "-"], &backup.to_string()).exits(0);
    await_phase(&source, "Complete", 1);
    let kubeconfig = target.admin_kubeconfig();
    let move_it = || source.bpa(&["move", "edge", "--to-kubeconfig", kubeconfig.to_str().unwrap()], "");

    rollout(&source, "pause").exits(0);
    set_version(&source, "1.34.3");
    assert_mentions(move_it().exits(1).stderr, &["finish or undo that rollout"]);
    rollout(&source, "undo").exits(0);
    rollout(&source, "resume").exits(0);
    move_it().exits(0);
    assert_eq!(target.get(CLASS, "sites")["spec"], source.get(CLASS, "sites")["spec"]);
    assert!(target.get("Secret", "fleet").is_object() && source.get("ClusterBackup", "old").is_null());
    assert_eq!(target.get("ClusterBackup", "old")["status"]["phase"], "Completed");
}
