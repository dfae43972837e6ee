//! Backups on a schedule, on request and before a change.

use serde_json::json;

use super::{backup_store::*, site::*};
use crate::{crd::Reason, installers::EXIT_NOTHING_CHANGED};

const HOUR: i64 = 3600;

#[test]
fn the_first_follows_the_install_and_the_others_the_schedule() {
    let mut site = backed_up();
    assert_eq!((site.operations(), site.shelf.phases()), (vec!["install", "backup"], "b1=Completed".into()));
    for (hours, phases) in [(11, "b1=Completed"), (1, "b1=Completed b2=Completed"), (500, "b2=Completed b3=Completed")]
    {
        site.now += hours * HOUR;
        site.converge();
        assert_eq!((site.shelf.phases(), site.condition("BackupCurrent").0), (phases.into(), "Current".into()));
    }
    assert_eq!(site.plan().added_status.last_backup.unwrap().name.unwrap(), "b3");
    site.now += 12 * HOUR - 100;
    assert!(site.plan().recheck.unwrap().as_secs() <= 100);
}

#[test]
fn a_failure_is_a_warning_until_the_backup_is_stale_and_never_ends_ready() {
    let mut site = backed_up();
    for reason in ["Current", "Stale"] {
        site.now += 12 * HOUR;
        site.fail_next_job(2);
        assert_eq!((site.reason(), site.condition("BackupCurrent").0), (Reason::Installed, reason.into()));
        assert!(site.plan().effects.is_empty() && site.plan().warnings_beside_end_of_life()[0].contains("backup"));
    }
    site.now += 60;
    site.converge();
    assert_eq!(
        (site.condition("BackupCurrent").0, site.plan().warnings_beside_end_of_life()),
        ("Current".into(), vec![])
    );
}

#[test]
fn another_store_needs_a_backup_at_once() {
    let mut site = backed_up();
    site.edit(json!({"backup": {"secretName": "store", "claimName": "volume"}}));
    assert_eq!(site.condition("BackupCurrent").0, "Pending");
    assert!(site.plan().effects.launch.is_some());
}

#[test]
fn a_request_is_served_once_wherever_the_operator_dies() {
    for crash in [Crash::BeforeRecord, Crash::BeforeJob, Crash::BeforeLaunchIsRecorded, Crash::BeforeStatus] {
        let mut site = backed_up();
        site.ask_for("ClusterBackup", "mine", json!({}));
        site.reconcile_until(crash);
        site.reconcile();
        site.succeed();
        site.reconcile_until(crash);
        site.converge();
        assert_eq!((site.launched.len(), site.shelf.phases()), (3, "b1=Completed mine=Completed".into()), "{crash:?}");
    }
}

#[test]
fn a_request_from_git_stays_when_its_backup_is_pruned() {
    let mut site = backed_up();
    site.ask_for("ClusterBackup", "mine", json!({}));
    for _ in 0..3 {
        site.converge();
        site.now += 12 * HOUR;
    }
    assert_eq!(site.shelf.phases(), "b3=Completed b4=Completed mine=Gone");
}

#[test]
fn a_request_that_cannot_be_served_says_why() {
    let mut site = Site::installed(kubeadm("m1:1", ""));
    site.ask_for("ClusterBackup", "mine", json!({}));
    site.converge();
    assert_eq!((site.launched.len(), site.shelf.phases()), (1, "mine=Pending".into()));
    assert!(site.shelf.objects[0].data.to_string().contains("no valid spec.backup"));
}

#[test]
fn one_comes_before_an_upgrade_and_each_removal_of_a_master_and_prunes_nothing() {
    let mut site = backed_up();
    site.edit(json!({"kubernetesVersion": "1.34.3"}));
    assert_eq!(site.steps()[0], "take a backup");
    site.converge();
    site.set_nodes("m1:1", "w2:5");
    site.approve();
    site.converge();
    assert_eq!(site.operations()[2..].join(" "), "backup upgrade add remove backup remove backup remove");
    assert_eq!(site.shelf.stored.len(), 4);
}

#[test]
fn an_upgrade_waits_for_its_backup_and_takes_no_second_when_it_is_tried_again() {
    let mut site = backed_up();
    site.edit(json!({"kubernetesVersion": "1.34.3"}));
    site.fail_next_job(EXIT_NOTHING_CHANGED);
    site.assert_says(Reason::InstallFailed, "to go on without it, remove spec.backup");
    site.now += 60;
    site.reconcile();
    site.succeed();
    site.fail_next_job(2);
    site.retry();
    site.converge();
    assert_eq!(site.operations()[2..], ["backup", "backup", "upgrade", "upgrade"]);
}

#[test]
fn what_cannot_work_is_refused_and_shows_no_current_backup() {
    for (backup, words) in [
        (json!({"secretName": "store", "every": "daily"}), "such as 30m, 12h or 7d"),
        (json!({"secretName": "store", "every": "5s"}), "from a minute to a year"),
        (json!({"secretName": "store", "keep": 0}), "from 1 to 200"),
        (json!({"secretName": "../store"}), "spec.backup.secretName"),
    ] {
        let mut site = backed_up();
        site.edit(json!({"backup": backup}));
        site.assert_says(Reason::InvalidSpec, words);
        assert_eq!(site.condition("BackupCurrent").0, "InvalidSpec");
    }
    Site::new(with_backup(json!({"masters": nodes("m1:1")})))
        .assert_says(Reason::Unsupported, "kud cannot take backups");
}

#[test]
fn one_that_no_longer_opens_is_not_shown_as_good() {
    let mut site = backed_up();
    site.shelf.unreadable.push(site.shelf.stored.remove(0).id);
    site.now += 12 * HOUR;
    site.converge();
    assert_eq!(site.shelf.phases(), "b1=Unreadable b2=Completed");
    assert!(site.plan().warnings_beside_end_of_life()[0].starts_with("1 of the backups in the store are damaged"));
}
