//! When a failed run is tried again unasked.

use serde_json::json;

use super::site::*;
use crate::{crd::Reason, installers::EXIT_NOTHING_CHANGED};

/// Fails `count` runs in a row, and returns the seconds that the operator lets pass after each.
fn delays(message: &str, count: usize) -> Vec<u64> {
    let mut site = Site::new(kubeadm("m1:1", ""));
    site.reconcile();
    let delay = |_| {
        site.finish_job(EXIT_NOTHING_CHANGED);
        site.snapshot.pods[0].exit.as_mut().unwrap().message = message.into();
        let delay = site.reconcile().recheck.unwrap().as_secs();
        site.now += delay as i64 - 1;
        assert_eq!(site.reason(), Reason::InstallFailed);
        assert_eq!(site.reconcile().decision.reason, Reason::Installing);
        delay
    };
    (0..count).map(delay).collect()
}

#[test]
fn a_run_that_changed_nothing_is_tried_again_with_back_off() {
    assert_eq!(delays("unreachable over SSH", 8), [20, 40, 80, 160, 320, 640, 900, 900]);
}

#[test]
fn a_refused_login_is_not_repeated_within_an_hour() {
    for message in ["SSH login as root at 192.0.2.1 was refused", "Incorrect sudo password"] {
        assert_eq!(delays(message, 6), [1, 2, 4, 8, 16, 24].map(|hours| hours * 3600));
    }
}

#[test]
fn only_a_run_that_changed_nothing_is_tried_again_when_the_login_changes() {
    for (code, reason) in [(EXIT_NOTHING_CHANGED, Reason::Installing), (2, Reason::InstallFailed)] {
        let mut site = Site::new(kubeadm("m1:1", ""));
        site.fail_next_job(code);
        assert_eq!(site.reason(), Reason::InstallFailed);
        site.snapshot.credentials_stamp = "another key".into();
        assert_eq!(site.reason(), reason);
    }
}

#[test]
fn no_time_brings_back_a_run_that_may_have_changed_hosts_or_that_the_first_release_began() {
    for (code, is_old) in [(2, false), (EXIT_NOTHING_CHANGED, true)] {
        let mut site = Site::new(kubeadm("m1:1", ""));
        site.reconcile();
        site.record_mut().change.as_mut().unwrap().retry.take_if(|_| is_old);
        site.finish_job(code);
        site.reconcile();
        site.now += 365 * 24 * 3600;
        assert_eq!(site.reason(), Reason::InstallFailed);
    }
}

#[test]
fn suspend_holds_a_retry() {
    let mut site = Site::new(kubeadm("m1:1", ""));
    site.fail_next_job(EXIT_NOTHING_CHANGED);
    site.edit(json!({"suspend": true}));
    site.now += 3600;
    assert_eq!(site.reason(), Reason::Suspended);
}

#[test]
fn retries_do_not_push_the_last_success_out_of_the_history() {
    let mut site = Site::installed(kubeadm("m1:1", ""));
    site.set_nodes("m1:1", "w1:2");
    for _ in 0..8 {
        site.now += 3600;
        site.fail_next_job(EXIT_NOTHING_CHANGED);
    }
    assert_eq!(Vec::from_iter(site.record().runs().iter().map(|run| run.number)), [1, 6, 7, 8, 9]);
}

#[test]
fn one_refused_login_holds_back_all_maintenance() {
    for code in [EXIT_NOTHING_CHANGED, 2] {
        let mut site = Site::installed(kubeadm("m1:1", ""));
        ["a", "b", "c"].iter().for_each(|name| site.add_software(name, json!({"masterSoftware": ["jq"]})));
        site.reconcile();
        site.finish_job(code);
        site.snapshot.pods.last_mut().unwrap().exit.as_mut().unwrap().message = "Incorrect sudo password".into();
        site.converge();
        assert_eq!(site.launched.len(), 2);
        assert!(site.plan().status.warnings.iter().any(|warning| warning.contains("no account is locked")));
        site.snapshot.credentials_stamp = "another password".into();
        site.converge();
        assert!(site.launched.len() >= 4);
    }
}
