//! Restores in place, from a survivor and onto new machines.

use serde_json::{Value, json};

use super::{backup_store::*, site::*};
use crate::{
    crd::{Reason, StoredBackup},
    domain::*,
    installers::EXIT_NOTHING_CHANGED,
    planner::Credentials,
    store::{Basis, Claims},
};

fn ask(site: &mut Site, spec: Value) {
    site.ask_for("ClusterRestore", "undo", spec);
    site.converge();
}

fn approve_and_finish(site: &mut Site) {
    site.approve();
    site.converge();
    assert_eq!(site.reason(), Reason::Installed);
    assert!(site.shelf.phases().contains("undo=Completed"), "{}", site.shelf.phases());
}

fn machines(site: &Site) -> Vec<Mac> {
    site.record().cluster.topology.members.iter().map(|member| member.mac).collect()
}

/// The same store, with nothing left of the management cluster.
fn another_manager(old: &Site, spec: Value) -> Site {
    let mut site = Site::new(with_backup(spec));
    site.snapshot.provisioning.metadata.uid = Some("second".into());
    (site.shelf.stored, site.now) = (old.shelf.stored.clone(), old.now);
    site
}

#[test]
fn it_waits_for_approval_under_any_policy_and_is_carried_out_once_between_two_backups() {
    let mut site = backed_up();
    site.edit(json!({"requireApproval": "Never"}));
    ask(&mut site, json!({"backup": "b1"}));
    site.assert_says(Reason::AwaitingApproval, "take a backup, then restore the backup b1, losing every change");
    approve_and_finish(&mut site);
    assert_eq!(site.operations()[2..], ["backup", "restore", "backup"]);

    ask(&mut site, json!({"backup": "b2"}));
    assert_eq!((site.reason(), site.launched.len()), (Reason::AwaitingApproval, 5));
}

#[test]
fn while_it_waits_its_backup_is_neither_pruned_nor_overtaken_and_no_other_change_runs() {
    let mut site = backed_up();
    ask(&mut site, json!({"backup": "latest"}));
    let plan = site.plan().status.plan;
    for _ in 0..3 {
        site.now += 12 * 3600;
        site.converge();
    }
    assert_eq!(site.shelf.phases(), "b1=Completed b3=Completed b4=Completed undo=AwaitingApproval");
    assert_eq!(site.plan().status.plan, plan);
    site.edit(json!({"kubernetesVersion": "1.34.3"}));
    assert!(site.plan().effects.launch.is_none());
}

#[test]
fn an_approval_does_not_release_an_edited_request() {
    let mut site = backed_up();
    ask(&mut site, json!({"backup": "b1"}));
    site.approve();
    site.shelf.objects.last_mut().unwrap().data["spec"] = json!({"provisioning": "edge", "fromSurvivor": "m1"});
    site.converge();
    assert_eq!((site.reason(), site.launched.len()), (Reason::AwaitingApproval, 2));
}

#[test]
fn a_cluster_that_does_not_answer_is_not_backed_up_first() {
    let mut site = backed_up();
    site.snapshot.health = Some(Health::Unreachable("off".into()));
    ask(&mut site, json!({"backup": "b1"}));
    approve_and_finish(&mut site);
    assert_eq!(site.operations()[2], "restore");
}

#[test]
fn a_lost_quorum_is_mended_from_a_survivor_as_its_refusal_advises() {
    let mut site = backed_up();
    site.snapshot.health = Some(Health::Unreachable("no quorum".into()));
    site.set_nodes("m1:1 m2:5 m4:6", "w1:4");
    site.edit(json!({"ungracefulRemovals": ["m2", "m3"]}));
    site.assert_says(Reason::Unsupported, "bpa restore --from-survivor");
    for stranger in ["m2", "m3", "w1"] {
        ask(&mut site, json!({"fromSurvivor": stranger}));
        site.assert_says(Reason::Unsupported, "is no master that is in the cluster");
    }
    ask(&mut site, json!({"fromSurvivor": "m1"}));
    site.assert_says(Reason::AwaitingApproval, "giving up m2 (192.0.2.2), m3 (192.0.2.3), setting up m2");
    approve_and_finish(&mut site);
    assert_eq!((site.operations()[2], machines(&site)), ("restore", [1, 4, 5, 6].map(mac).into()));
    assert!(site.launched[2].targets.iter().all(|target| ![mac(2), mac(3)].contains(&target.mac)));
}

#[test]
fn after_a_restore_by_hand_the_dead_are_removed_since_the_api_answers() {
    let mut site = backed_up();
    let ready = NodeHealth { ready: true, version: None, provider_id: None };
    site.snapshot.health = Some(Health::Nodes([("m1".into(), ready)].into()));
    site.set_nodes("m1:1", "w1:4");
    site.edit(json!({"ungracefulRemovals": ["m2", "m3"]}));
    site.approve();
    site.converge();
    assert_eq!((site.reason(), machines(&site)), (Reason::Installed, [1, 4].map(mac).into()));
}

#[test]
fn a_member_is_given_up_only_if_it_is_declared_dead() {
    let mut site = backed_up();
    site.set_nodes("m1:1 m2:2 m3:3", "w2:5");
    ask(&mut site, json!({"backup": "b1"}));
    site.assert_says(Reason::Unsupported, "w1 is a member that the spec no longer has");
    assert_eq!(site.shelf.phases(), "b1=Completed undo=Failed");
}

#[test]
fn a_new_manager_finds_the_backups_and_restores_in_place_of_an_install() {
    let old = backed_up();
    let mut site = another_manager(&old, kubeadm("m1:5 m2:6 m3:7", "w1:8"));
    ask(&mut site, json!({"backup": "latest"}));
    assert_eq!(site.shelf.phases(), "b1=Completed undo=AwaitingApproval");
    approve_and_finish(&mut site);
    assert_eq!(site.operations(), ["find-backups", "restore", "backup"]);
    assert_eq!(site.record().cluster.topology.settings.id, old.record().cluster.topology.settings.id);

    site.set_nodes("m1:5 m2:6 m3:7", "w1:8 w2:9");
    site.converge();
    assert_eq!((site.reason(), site.operations()[3]), (Reason::Installed, "add"));
}

#[test]
fn the_store_is_searched_once_for_a_backup_that_it_lacks_and_again_when_its_secret_changes() {
    let mut site = another_manager(&backed_up(), kubeadm("m1:5", ""));
    ask(&mut site, json!({"backup": "b9"}));
    site.assert_says(Reason::Unsupported, "the store has no backup \"b9\"");
    site.snapshot.secrets_stamp = "another key".into();
    site.converge();
    assert_eq!(site.operations(), ["find-backups"; 2]);
}

#[test]
fn a_search_that_reports_nothing_is_made_again_before_latest_is_chosen() {
    let mut site = another_manager(&backed_up(), kubeadm("m1:5", ""));
    site.ask_for("ClusterRestore", "undo", json!({"backup": "latest"}));
    site.reconcile();
    site.finish_job(0);
    site.reconcile();
    assert_eq!(site.record().cluster.backups.searched_for, None);
    site.now += 3600;
    site.converge();
    assert_eq!(site.operations(), ["find-backups"; 2]);
    site.assert_says(Reason::AwaitingApproval, "restore the backup b1");
}

#[test]
fn a_backup_of_another_cluster_or_of_a_version_that_does_not_fit_is_refused() {
    let old = backed_up();
    let mut site = another_manager(&old, kubeadm("m1:5", ""));
    site.shelf.stored[0].id = "theirs".into();
    site.converge();
    ask(&mut site, json!({"backup": "theirs"}));
    site.assert_says(Reason::Unsupported, "theirs is a backup of another cluster");

    let mut site = another_manager(&old, kubeadm("m1:5", ""));
    site.shelf.stored[0].kubernetes_version = "1.34.3".into();
    ask(&mut site, json!({"backup": "b1"}));
    site.assert_says(Reason::Unsupported, "kubernetesVersion: 1.34.3");
}

#[test]
fn a_half_restored_cluster_is_neither_ready_nor_backed_up_until_a_restore_succeeds() {
    for (code, reason) in [(EXIT_NOTHING_CHANGED, Reason::Installed), (2, Reason::InstallFailed)] {
        let mut site = backed_up();
        ask(&mut site, json!({"backup": "b1", "withoutBackup": true}));
        site.approve();
        site.fail_next_job(code);
        site.shelf.delete("undo");
        site.now += 12 * 3600;
        site.converge();
        assert_eq!((site.reason(), site.launched.len()), (reason, if code == 2 { 3 } else { 4 }));
        ask(&mut site, json!({"backup": "b1"}));
        approve_and_finish(&mut site);
    }
}

#[test]
fn a_site_that_was_half_restored_is_not_installed_over() {
    let mut site = another_manager(&backed_up(), kubeadm("m1:5", "w1:6"));
    ask(&mut site, json!({"backup": "latest"}));
    site.approve();
    site.fail_next_job(2);
    site.shelf.delete("undo");
    site.converge();
    site.assert_says(Reason::InstallFailed, "a restore was begun and not finished");
    assert_eq!(site.operations(), ["find-backups", "restore"]);
}

#[test]
fn it_runs_once_wherever_the_operator_dies() {
    for crash in [Crash::BeforeRecord, Crash::BeforeJob, Crash::BeforeLaunchIsRecorded, Crash::BeforeStatus] {
        let mut site = another_manager(&backed_up(), kubeadm("m1:5", "w1:6"));
        site.ask_for("ClusterRestore", "undo", json!({"backup": "latest"}));
        for _ in 0..10 {
            site.reconcile_until(crash);
            site.reconcile();
            if site.live_job().is_some() {
                site.succeed();
            } else if site.reason() == Reason::AwaitingApproval {
                site.approve();
            }
        }
        assert_eq!(site.operations(), ["find-backups", "restore", "backup"], "{crash:?}");
    }
}

#[test]
fn a_dead_worker_does_not_cancel_the_backup_and_an_approval_with_it_does_not_hold_without() {
    let mut site = backed_up();
    site.set_nodes("m1:1 m2:2 m3:3", "");
    site.edit(json!({"ungracefulRemovals": ["w1"]}));
    ask(&mut site, json!({"backup": "b1"}));
    site.assert_says(Reason::AwaitingApproval, "take a backup, then restore");
    site.approve();
    site.fail_next_job(EXIT_NOTHING_CHANGED);
    site.snapshot.health = Some(Health::Unreachable("off".into()));
    site.assert_says(Reason::AwaitingApproval, "would restore");
}

#[test]
fn latest_is_the_stores_newest_but_for_a_state_that_was_being_undone() {
    let mut site = backed_up();
    site.now += 12 * 3600;
    site.converge();
    site.shelf.delete("b2");
    ask(&mut site, json!({"backup": "latest"}));
    site.approve();
    site.reconcile();
    site.succeed();
    site.fail_next_job(2);
    assert!(site.launched.last().unwrap().run.title.starts_with("restore the backup b2"));
    ask(&mut site, json!({"backup": "latest"}));
    site.assert_says(Reason::AwaitingApproval, "would restore the backup b2");
}

#[test]
fn latest_is_refused_where_it_may_be_another_clusters() {
    let old = backed_up();
    let mut site = another_manager(&old, kubeadm("m1:5", ""));
    site.shelf.stored.push(StoredBackup {
        id: "theirs".into(),
        cluster_id: "other".into(),
        ..old.shelf.stored[0].clone()
    });
    ask(&mut site, json!({"backup": "latest"}));
    site.assert_says(Reason::Unsupported, "the latest backup may be theirs");

    let mut site = another_manager(&old, kubeadm("m1:5", ""));
    site.claims.set(&Key::new("other", "edge"), Basis::Stored, Some(Claims::of(old.record())));
    ask(&mut site, json!({"backup": "latest"}));
    site.assert_says(Reason::Unsupported, "the latest backup may be theirs");
    ask(&mut site, json!({"backup": "b1"}));
    assert_eq!(site.reason(), Reason::AwaitingApproval);
}

#[test]
fn deleting_the_request_does_not_install_an_empty_cluster_unasked() {
    let mut site = another_manager(&backed_up(), kubeadm("m1:5", ""));
    ask(&mut site, json!({"backup": "latest"}));
    site.shelf.delete("undo");
    site.converge();
    site.assert_says(Reason::AwaitingApproval, "begin with an empty cluster, and not with a backup, then install");
    site.approve();
    site.converge();
    assert_eq!(site.operations(), ["find-backups", "install", "backup"]);
}

#[test]
fn a_refused_restore_is_tried_a_few_times_unasked_and_each_try_has_a_backup_of_its_own() {
    let mut site = backed_up();
    ask(&mut site, json!({"backup": "b1"}));
    site.approve();
    for _ in 0..4 {
        assert!((0..2).any(|_| site.reconcile().effects.launch.is_some()));
        site.succeed();
        site.fail_next_job(EXIT_NOTHING_CHANGED);
        site.now += 900;
    }
    site.converge();
    assert_eq!(site.operations()[2..], ["backup", "restore"].repeat(4));
    site.assert_says(Reason::InstallFailed, "bpa retry");
    site.retry();
    site.converge();
    assert_eq!(site.operations()[10..], ["backup", "restore", "backup"]);
}

#[test]
fn a_failed_change_gives_way_to_an_approved_restore_and_is_not_repeated_for_a_withdrawn_one() {
    let mut site = backed_up();
    site.set_nodes("m1:1 m2:2 m3:3", "w1:4 w2:5");
    site.fail_next_job(2);
    ask(&mut site, json!({"backup": "b1"}));
    assert_eq!(site.reason(), Reason::AwaitingApproval);
    site.shelf.delete("undo");
    site.converge();
    assert_eq!((site.reason(), &site.operations()[2..]), (Reason::InstallFailed, &["add"][..]));
    ask(&mut site, json!({"backup": "b1"}));
    approve_and_finish(&mut site);
    assert_eq!(site.operations()[2..], ["add", "backup", "restore", "backup"]);
}

#[test]
fn the_former_key_of_a_rotation_is_not_recorded_by_a_restore() {
    for code in [0, 2] {
        let mut site = backed_up();
        site.edit(json!({"ssh": {"secretName": "new"}}));
        site.annotate(&request_annotation("rotate-key"), "old");
        site.fail_next_job(EXIT_NOTHING_CHANGED);
        ask(&mut site, json!({"backup": "b1", "withoutBackup": true}));
        site.approve();
        site.fail_next_job(code);
        assert_eq!(site.launched[3].former_key.as_deref(), Some("old"));
        site.shelf.delete("undo");
        site.reconcile();
        assert!(site.record().cluster.topology.settings.vars.is_empty());
    }
}

#[test]
fn a_site_that_is_rebuilt_on_new_machines_takes_the_virtual_ip_of_its_spec() {
    let mut site = backed_up();
    site.set_nodes("m1:5", "");
    site.edit(json!({"ungracefulRemovals": ["m1", "m2", "m3", "w1"], "virtualIP": "192.0.2.50"}));
    ask(&mut site, json!({"backup": "b1"}));
    approve_and_finish(&mut site);
    assert_eq!(site.operations()[2..], ["restore", "backup"]);
    assert_eq!(virtual_ip_of(&site.launched[2].topology.settings.vars), Some(address(50)));
}

#[test]
fn a_restore_that_is_held_long_after_its_backup_is_approved_and_backed_up_again() {
    let mut site = backed_up();
    ask(&mut site, json!({"backup": "b1"}));
    site.approve();
    site.reconcile();
    site.succeed();
    site.snapshot.credentials = Credentials::NoSecret;
    site.converge();
    site.now += 2 * 3600;
    site.snapshot.credentials = Credentials::Usable;
    site.converge();
    site.assert_says(Reason::AwaitingApproval, "take a backup, then restore");
    approve_and_finish(&mut site);
    assert_eq!(site.operations()[2..], ["backup", "backup", "restore", "backup"]);
}
