//! An edit of an installed cluster becomes ordered steps, one Job at a time.

use crate::harness::*;

fn nodes(names: &[&str]) -> Value {
    json!({"bpa_nodes": names})
}

fn removal(node: &str, ungraceful: bool) -> Value {
    json!({"bpa_nodes": [node], "bpa_ungraceful": ungraceful})
}

fn unattended(spec: Value) -> Value {
    with(kubeadm(spec), json!({"requireApproval": "Never"}))
}

/// Whether a Job may log in to the machine in this slot.
fn contacts(site: &Site, job: &Value, slot: u8) -> bool {
    site.hosts_of(job).contains(&site.machine(slot).mac)
}

#[test]
fn new_control_planes_go_after_the_old_ones_and_new_workers_touch_no_other() {
    let site = Site::with_hosts(&[1, 2, 3, 4, 5]);
    let edge = site.install(kubeadm(site.spec(&[3], &[4])));
    edge.edit(site.spec(&[1, 2, 3], &[4, 5]));

    let add_masters = edge.await_step(2, "add", nodes(&["master-1", "master-2"]));
    let inventory = edge.inventory();
    assert_eq!(inventory.hosts("kube_control_plane"), ["master-3", "master-1", "master-2"]);
    assert_eq!(inventory.vars("master-3")["etcd_member_name"], "etcd1");
    edge.await_reason("Installing");
    assert_eq!(edge.status()["phase"], "Updating");
    site.succeed(&add_masters);

    let add_worker = edge.await_step(3, "add", nodes(&["worker-5"]));
    assert_eq!([4, 5].map(|slot| contacts(&site, &add_worker, slot)), [false, true]);
    assert_eq!(edge.address_map()["WORKER_worker-5"], Value::Null);
    edge.complete(3);
    assert_eq!(edge.address_map()["WORKER_worker-5"], site.machine(5).address);

    edge.edit(site.spec(&[2, 3, 1], &[5, 4]));
    edge.await_reason("Installed");
    edge.assert_jobs_stay_at(3);
}

#[test]
fn a_removal_waits_for_approval_of_exactly_its_plan() {
    let site = Site::with_hosts(&[1, 2, 3, 4]);
    let edge = site.install(kubeadm(site.spec(&[1], &[2, 3, 4])));
    assert_mentions(site.bpa(&["approve", "edge"], "").refusal(), &["edge"]);
    edge.edit(site.spec(&[1], &[2, 3]));
    edge.await_message("AwaitingApproval", &["bpa approve"]);
    assert_eq!(edge.status()["phase"], "AwaitingApproval");
    assert_mentions(&edge.status()["plan"]["steps"], &["worker-4"]);

    site.kill_operator();
    edge.tell("approve");
    edge.edit(site.spec(&[1], &[2]));
    site.start(&[]);
    edge.await_reason("AwaitingApproval");
    edge.assert_jobs_stay_at(1);

    edge.tell("approve");
    for number in [2, 3] {
        let job = edge.await_job(number);
        assert_eq!(operation_of(&job), "remove");
        site.succeed(&job);
    }
    edge.await_reason("Installed");
    assert_eq!(column(&edge.status()["nodes"], "name"), ["master-1", "worker-2"]);
    until(|| json!([site.claim_on(3), site.claim_on(4)]), |claims| *claims == json!([null, null]));
    assert_eq!(edge.address_map().as_object().unwrap().len(), 2);
}

#[test]
fn an_approval_is_not_used_a_second_time() {
    let site = Site::with_hosts(&[1, 2, 3]);
    let edge = site.install(kubeadm(site.spec(&[1], &[2, 3])));
    edge.edit(site.spec(&[1], &[2]));
    edge.await_reason("AwaitingApproval");
    edge.tell("approve");
    edge.complete(2);
    edge.edit(site.spec(&[1], &[2, 3]));
    edge.complete(3);

    edge.edit(site.spec(&[1], &[2]));
    edge.await_reason("AwaitingApproval");
    edge.assert_jobs_stay_at(3);
}

#[test]
fn require_approval_always_holds_the_first_install_too() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", with(site.spec(&[1], &[]), json!({"requireApproval": "Always"})));
    edge.await_reason("AwaitingApproval");
    edge.assert_jobs_stay_at(0);

    let approval = format!("bpa.akraino.org/approve={}", text(&edge.status()["plan"]["id"]));
    site.kubectl(&["annotate", "bpa/edge", &approval], "").exits(0);
    edge.complete(1);
}

#[test]
fn a_new_mac_under_an_old_name_is_a_removal_and_an_add() {
    let site = Site::with_hosts(&[1, 2, 3]);
    let edge = site.install(unattended(site.spec(&[1], &[2])));
    edge.edit(json!({"workers": [site.machine(3).entry("worker-2")]}));

    let remove = edge.await_step(2, "remove", removal("worker-2", false));
    assert_eq!([2, 3].map(|slot| contacts(&site, &remove, slot)), [true, false]);
    site.succeed(&remove);
    let add = edge.await_step(3, "add", nodes(&["worker-2"]));
    assert_eq!([2, 3].map(|slot| contacts(&site, &add, slot)), [false, true]);
    edge.complete(3);
    assert_eq!(edge.address_map()["WORKER_worker-2"], site.machine(3).address);
}

#[test]
fn a_node_whose_lease_has_gone_is_removed_at_its_remembered_address() {
    let site = Site::stopped(&[1, 2]);
    site.write_leases(&[site.machine(3).lease()]);
    site.start(&[]);
    let edge = site.install(unattended(site.spec(&[1], &[2, 3])));
    site.write_leases(&[site.machine(50).lease()]);
    site.restart();

    edge.edit(site.spec(&[1], &[2]));
    let graceful = edge.await_step(2, "remove", removal("worker-3", false));
    assert_eq!(edge.inventory().address("worker-3"), site.machine(3).address);
    site.finish(&graceful, UNTOUCHED, "host worker-3, task \"Check hosts\": unreachable over SSH");
    edge.await_message("InstallFailed", &["worker-3", "ungracefulRemovals"]);

    edge.edit(json!({"ungracefulRemovals": ["worker-3"]}));
    let ungraceful = edge.await_step(3, "remove", removal("worker-3", true));
    assert!(!contacts(&site, &ungraceful, 3));
    edge.complete(3);
}

#[test]
fn a_remembered_address_that_another_mac_now_has_is_never_contacted() {
    let site = Site::stopped(&[1, 2]);
    let gone = site.machine(3);
    site.write_leases(&[gone.lease()]);
    site.start(&[]);
    let edge = site.install(unattended(site.spec(&[1], &[2, 3])));
    site.write_leases(&[site.machine(50).at(&gone.address).lease()]);
    site.restart();

    edge.edit(site.spec(&[1], &[2]));
    edge.await_status_mentioning(&[&site.machine(50).mac, "ungracefulRemovals"]);
    edge.assert_jobs_stay_at(1);

    edge.edit(json!({"ungracefulRemovals": ["worker-3"]}));
    let job = edge.await_step(2, "remove", removal("worker-3", true));
    assert!(!site.hosts_of(&job).contains(&gone.address));
}

#[test]
fn a_replaced_control_plane_leaves_only_after_the_new_one_has_joined() {
    let site = Site::with_hosts(&[1, 2, 3]);
    let edge = site.install(unattended(site.spec(&[1], &[3])));
    edge.edit(site.spec(&[2], &[3]));

    site.succeed(&edge.await_step(2, "add", nodes(&["master-2"])));
    edge.await_step(3, "remove", removal("master-1", false));
    edge.complete(3);
}

#[test]
fn a_master_gains_the_worker_role_in_place() {
    let site = Site::with_hosts(&[1, 2]);
    let edge = site.install(kubeadm(site.spec(&[1], &[2])));
    edge.edit(json!({"workers": [{"master-1": {}}, site.machine(2).entry("worker-2")]}));

    edge.await_step(2, "roles", nodes(&["master-1"]));
    edge.complete(2);
    assert_eq!(edge.address_map()["WORKER_master-1"], site.machine(1).address);
}

#[test]
fn changes_that_would_hurt_are_refused_and_an_upgrade_by_one_minor_is_not() {
    let site = Site::with_hosts(&[1, 2, 3]);
    let installed = with(kubeadm(site.spec(&[1, 2, 3], &[])), json!({"kubernetesVersion": "1.33.4"}));
    let edge = site.install(installed.clone());
    let replace_spec = |spec: Value| {
        let patch = json!([{"op": "replace", "path": "/spec", "value": spec}]).to_string();
        site.kubectl(&["patch", "bpa/edge", "--type=json", "-p", &patch], "").exits(0);
    };
    let await_refusal = |part: &str| {
        let is_refusal = |object: &Value| {
            let stalled = kstatus::condition(object, "Stalled");
            stalled["observedGeneration"] == object["metadata"]["generation"]
                && text(&stalled["message"]).contains(part)
        };
        until(|| edge.object(), is_refusal);
    };
    let two_dead = json!({"ungracefulRemovals": ["master-2", "master-3"], "requireApproval": "Never"});

    for (change, part) in [
        (json!({"kubernetesVersion": "1.33.1"}), "1.33.4"),
        (json!({"kubernetesVersion": "1.35.0"}), "1.34"),
        (json!({"PodSubnet": "172.21.0.0/16"}), "PodSubnet"),
        (json!({"serviceSubnet": "172.22.0.0/16"}), "serviceSubnet"),
        (json!({"installer": "kubespray"}), "installer"),
        (with(site.spec(&[1], &[]), two_dead), "quorum"),
    ] {
        replace_spec(with(installed.clone(), change));
        await_refusal(part);
    }
    replace_spec(installed);
    edge.await_reason("Installed");
    let rename = |to: &str| site.patch("Provisioning", "edge", json!({"metadata": {"labels": {"cluster": to}}}));
    rename("renamed");
    await_refusal(&edge.label);
    rename(&edge.label);
    assert_eq!(site.list("Job", "").len(), 1);

    edge.edit(json!({"kubernetesVersion": "1.34.3"}));
    edge.await_step(2, "upgrade", json!({}));
    assert_eq!(edge.inventory().vars("master-1")["kube_version"], "1.34.3");
    edge.complete(2);
}

#[test]
fn kud_adds_nodes_and_names_the_alternative_to_removing_one() {
    let site = Site::with_hosts(&[1, 2, 3]);
    let edge = site.install(site.spec(&[1], &[2]));
    edge.edit(site.spec(&[1], &[2, 3]));
    edge.complete(2);
    assert_eq!(edge.inventory().hosts("kube-node"), ["worker-2", "worker-3"]);

    edge.edit(site.spec(&[1], &[2]));
    edge.await_message("Unsupported", &["worker-3", "kubeadm"]);
    edge.assert_jobs_stay_at(2);
    assert_eq!(site.claim_on(3)["name"], "edge");
}

#[test]
fn an_edit_during_a_run_waits_for_it() {
    let site = Site::with_hosts(&[1, 2, 3]);
    let edge = site.apply("edge", kubeadm(site.spec(&[1], &[2])));
    let install = edge.await_job(1);
    let pod = site.start_pod(&install);

    edge.edit(site.spec(&[1], &[2, 3]));
    edge.await_reason("Installing");
    edge.assert_jobs_stay_at(1);
    assert_eq!(site.get("Pod", name_of(&pod))["metadata"]["deletionTimestamp"], Value::Null);

    site.succeed(&install);
    edge.await_step(2, "add", nodes(&["worker-3"]));
}

#[test]
fn a_retry_resumes_at_the_step_that_failed() {
    let site = Site::with_hosts(&[1, 2, 3, 4, 5]);
    let edge = site.install(kubeadm(site.spec(&[1], &[4])));
    edge.edit(site.spec(&[1, 2, 3], &[4, 5]));
    site.succeed(&edge.await_job(2));
    site.finish(&edge.await_job(3), 2, "host worker-5, task \"Join\": timed out");
    edge.await_message("InstallFailed", &["worker-5"]);
    assert_eq!(edge.address_map()["MASTER_master-3"], site.machine(3).address);
    assert_eq!(edge.address_map()["WORKER_worker-5"], Value::Null);

    site.restart();
    edge.tell("retry");
    edge.await_step(4, "add", nodes(&["worker-5"]));
    edge.complete(4);
}

#[test]
fn suspend_stops_installs_edits_and_deletion() {
    let site = Site::with_hosts(&[1, 2, 3]);
    let edge = site.apply("edge", with(kubeadm(site.spec(&[1], &[2])), json!({"suspend": true})));
    edge.await_reason("Suspended");
    edge.assert_jobs_stay_at(0);
    assert_eq!(site.claim_on(1), Value::Null);
    edge.edit(json!({"suspend": false}));
    edge.complete(1);

    edge.edit(with(site.spec(&[1], &[2, 3]), json!({"suspend": true})));
    edge.await_reason("Suspended");
    edge.delete();
    edge.assert_jobs_stay_at(1);
    assert_eq!(site.claim_on(1)["name"], "edge");

    edge.edit(json!({"suspend": false}));
    edge.await_gone();
    assert_eq!((edge.jobs().len(), site.claim_on(1)), (1, Value::Null));
}
