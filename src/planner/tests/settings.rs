//! Edits of the settings, and the runs that a person asks for.

use serde_json::{Value, json};

use super::site::*;
use crate::{crd::Reason, domain::*};

fn flag(value: &str) -> Value {
    json!({"vars": {"kubeadm_cluster_config": {"apiServer": {"extraArgs": [{"name": "v", "value": value}]}}}})
}

fn three_nodes() -> Site {
    Site::installed(kubeadm("m1:1", "w1:2 w2:3"))
}

/// As the first release leaves a cluster, which knew neither the operations' names nor the condition.
fn as_released(site: &mut Site) {
    site.record_mut().history.iter_mut().for_each(|past| past.operation = None);
    site.snapshot.provisioning.data["status"] = json!({});
}

#[test]
fn an_edit_is_shown_as_a_difference_and_goes_only_to_the_nodes_that_it_concerns() {
    let labelled = json!({"workers": [nodes("w1:2")[0], {"w2": {"mac-address": mac(3), "labels": {"rack": "a"}}}]});
    for (edit, step) in [
        (flag("2"), r#"m1 with kubeadm_cluster_config.apiServer.extraArgs: unset -> [{"name":"v","value":"2"}]"#),
        (labelled, r#"w2 with nodes.w2.labels.rack: unset -> "a""#),
        (
            json!({"registries": {"docker.io": {"mirror": "https://m"}}}),
            r#"m1, w1, w2 with registries.docker.io.mirror: unset -> "https://m""#,
        ),
    ] {
        let mut site = three_nodes();
        site.edit(edit);
        assert_eq!(
            (site.steps(), site.condition("SettingsApplied").0),
            (vec![format!("reconfigure {step}")], "Pending".into())
        );
        site.converge();
        assert_eq!(
            (site.operations(), site.condition("SettingsApplied").0),
            (vec!["install", "reconfigure"], "Applied".into())
        );
    }
}

#[test]
fn an_edit_that_changes_nothing_on_a_node_starts_no_run() {
    let mut site = three_nodes();
    site.edit(json!({"vars": {"cluster_drain_timeout": 20, "kubeadm_kubelet_args": {}}}));
    site.converge();
    assert_eq!(
        (site.operations().len(), &site.record().cluster.topology.settings.vars),
        (1, &site.spec().settings.vars)
    );
}

#[test]
fn a_node_that_joins_with_its_own_settings_needs_no_second_run_but_shared_ones_do() {
    let mut site = three_nodes();
    let tainted = json!({"w3": {"mac-address": mac(4), "taints": [{"key": "gpu", "effect": "NoSchedule"}]}});
    site.edit(json!({"workers": [nodes("w1:2")[0], nodes("w2:3")[0], tainted]}));
    site.converge();
    assert_eq!(site.operations(), ["install", "add"]);

    site.edit(json!({"masters": nodes("m1:1 m2:5"), "vars": flag("2")["vars"]}));
    assert_eq!(site.steps().len(), 2);
    site.converge();
    assert!(site.launched[3].run.title.starts_with("reconfigure m1, m2 with"));
}

#[test]
fn after_a_failure_undoing_the_edit_visits_each_node_that_may_have_it() {
    let clean = json!({"reports": {"m1": {}}, "hosts": {"m1": null, "w1": "it failed", "w2": null}});
    let at_the_end =
        json!({"reports": {"m1": {}, "w1": {}, "w2": {}}, "hosts": {"m1": "no upload", "w1": null, "w2": null}});
    for (result, undone, retried) in
        [(clean, "m1, w1", "w1, w2"), (json!({}), "m1, w1, w2", "m1, w1, w2"), (at_the_end, "m1, w1, w2", "m1")]
    {
        for (is_undone, nodes) in [(true, undone), (false, retried)] {
            let mut site = three_nodes();
            site.edit(json!({"vars": {"kubeadm_kubelet_args": {"v": 2}}}));
            site.reconcile();
            site.finish_job_with(2, result.clone());
            site.reconcile();
            assert_eq!(site.reason(), Reason::InstallFailed);
            if is_undone {
                site.edit(json!({"vars": null}))
            } else {
                site.retry()
            }
            assert_eq!(site.steps()[0].split(" with").next().unwrap(), format!("reconfigure {nodes}"));
        }
    }
}

#[test]
fn an_install_that_was_resumed_with_other_settings_is_not_believed_to_have_them() {
    let mut site = Site::new(kubeadm("m1:1", "w1:2"));
    site.fail_next_job(2);
    site.edit(flag("2"));
    site.converge();
    assert_eq!(
        (site.operations(), &site.launched[2].run.title),
        (vec!["install", "install", "reconfigure"], &"reconfigure m1".into())
    );
}

#[test]
fn what_cannot_be_applied_is_refused() {
    let node = |fields: Value| json!({"masters": [{"m1": {"mac-address": mac(1), "labels": fields["labels"], "taints": fields["taints"]}}]});
    let taint = json!({"key": "a", "effect": "NoSchedule"});
    let keys = json!({"apiServer": {"extraArgs": [{"name": "service-account-key-file", "value": "/a"}]}});
    for (edit, reason, words) in [
        (
            json!({"vars": {"kubeadm_cluster_config": {"networking": {"dnsDomain": "a"}}}}),
            Reason::Unsupported,
            "networking.dnsDomain cannot change",
        ),
        (
            json!({"vars": {"kubeadm_cluster_config": keys}}),
            Reason::Unsupported,
            "service-account-key-file cannot change",
        ),
        (json!({"vars": {"bpa_registries": {}}}), Reason::InvalidSpec, "sets this variable"),
        (node(json!({"labels": {"a": "{{ b }}"}})), Reason::InvalidSpec, "is not a value"),
        (node(json!({"taints": [taint, taint]})), Reason::InvalidSpec, "twice"),
        (json!({"registries": {"../etc": {"mirror": "https://m"}}}), Reason::InvalidSpec, "not a registry"),
        (
            json!({"registries": {"a.io": {"mirror": "https://me:pw@m"}}}),
            Reason::InvalidSpec,
            "put a login in secretName",
        ),
    ] {
        let mut site = three_nodes();
        site.edit(edit);
        site.assert_says(reason, words);
    }
    Site::new(node(json!({"labels": {"a": "b"}}))).assert_says(Reason::Unsupported, "kud cannot set");
}

#[test]
fn what_the_first_release_left_unapplied_starts_nothing_until_an_edit_or_a_request() {
    for (was_misrecorded, reason) in [(false, "Drifted"), (true, "NotVerified")] {
        let mut site = three_nodes();
        site.edit(flag("2"));
        if was_misrecorded {
            site.converge();
        }
        as_released(&mut site);
        let runs = site.launched.len();
        site.converge();
        assert_eq!(
            (site.launched.len(), site.reason(), site.condition("SettingsApplied").0),
            (runs, Reason::Installed, reason.into())
        );
        if was_misrecorded {
            site.annotate(&request_annotation("reconfigure"), "1")
        } else {
            site.edit(flag("3"))
        }
        site.converge();
        assert!(site.launched[runs].run.title.starts_with("reconfigure m1, w1, w2"));
        assert_eq!(site.condition("SettingsApplied").0, "Applied");
    }
}

#[test]
fn the_first_edit_of_a_released_cluster_is_applied() {
    let mut site = three_nodes();
    as_released(&mut site);
    assert!(site.reconcile().effects.is_empty());
    site.edit(flag("2"));
    site.converge();
    assert_eq!(site.operations(), ["install", "reconfigure"]);
}

#[test]
fn a_request_runs_once_for_each_value_and_never_for_a_new_cluster() {
    let (mut site, reboot) = (Site::new(kubeadm("m1:1", "w1:2")), request_annotation("reboot"));
    site.annotate(&reboot, "from an earlier life");
    site.converge();
    for value in ["1", "1", "2/w1", "1", "3/nobody"] {
        site.annotate(&reboot, value);
        site.converge();
    }
    assert_eq!(
        Vec::from_iter(site.launched[1..].iter().map(|active| &active.run.title)),
        ["reboot m1, w1", "reboot w1"]
    );
    assert!(site.plan().warnings_beside_end_of_life()[0].contains("names no node"));
}

#[test]
fn a_reboot_that_is_tried_again_is_the_same_round_and_waits_for_approval_under_always() {
    let mut site = three_nodes();
    site.edit(json!({"requireApproval": "Always"}));
    site.annotate(&request_annotation("reboot"), "1");
    assert_eq!(site.reason(), Reason::AwaitingApproval);
    site.approve();
    site.fail_next_job(2);
    site.retry();
    site.converge();
    assert_eq!((site.launched.len(), &site.launched[1].operation), (3, &site.launched[2].operation));
    site.annotate(&request_annotation("reboot"), "2");
    assert_eq!(site.reason(), Reason::AwaitingApproval);
}

#[test]
fn a_rotation_waits_for_the_former_secret_and_then_records_the_new_one() {
    let mut site = three_nodes();
    site.edit(json!({"ssh": {"secretName": "new"}}));
    site.annotate(&request_annotation("rotate-key"), "old");
    site.snapshot.secret_keys = Some(Default::default());
    assert!(
        site.plan().warnings_beside_end_of_life()[0]
            .contains(r#"no Secret "old" with the key id_rsa or ssh-privatekey"#)
    );
    site.snapshot.secret_keys = Some([("old".into(), vec!["id_rsa".into()])].into());
    site.converge();
    assert_eq!(
        (site.operations(), site.record().cluster.topology.settings.ssh.secret.as_str()),
        (vec!["install", "rotate-key"], "new")
    );
}

#[test]
fn until_a_rotation_is_done_every_job_has_the_former_key_and_no_record_keeps_it() {
    let mut site = three_nodes();
    site.edit(json!({"ssh": {"secretName": "new"}, "requireApproval": "Never"}));
    site.annotate(&request_annotation("rotate-key"), "old");
    site.fail_next_job(90);
    site.edit(json!({"workers": nodes("w1:2"), "ungracefulRemovals": ["w2"]}));
    site.reconcile();
    let request = &site.snapshot.inventory.as_ref().unwrap().data.as_ref().unwrap()["request.json"];
    assert_eq!(serde_json::from_str::<Value>(request).unwrap()["bpa_former_keys"], json!(["old"]));
    site.converge();
    assert_eq!(site.operations(), ["install", "rotate-key", "remove", "rotate-key"]);
    assert!(site.record().cluster.topology.settings.vars.is_empty());
}

#[test]
fn removing_the_node_that_a_run_failed_on_neither_repeats_reboots_nor_loses_the_shared_settings() {
    let without_w2 = json!({"workers": nodes("w1:2"), "ungracefulRemovals": ["w2"], "requireApproval": "Never"});
    let mut site = three_nodes();
    site.annotate(&request_annotation("reboot"), "1");
    site.fail_next_job(2);
    site.edit(without_w2.clone());
    site.converge();
    assert_eq!(
        site.launched[1].operation.variables()["bpa_round"],
        site.launched[3].operation.variables()["bpa_round"]
    );

    let mut site = three_nodes();
    site.edit(json!({"vars": {"kubeadm_proxy_config": {"mode": "nftables"}}}));
    site.reconcile();
    site.finish_job_with(2, json!({"reports": {"m1": {}, "w1": {}}, "hosts": {"m1": null, "w1": null, "w2": "dead"}}));
    site.reconcile();
    site.edit(without_w2);
    site.converge();
    assert_eq!(site.operations(), ["install", "reconfigure", "remove", "reconfigure"]);
}
