//! A class's edits, from both sides: each cluster's plans, and the rollout that takes its word from their status.

use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{living::*, site::*};
use crate::{
    crd::{self, ClassStage, ProvisioningClassStatus, Reason, RolloutPhase, keys},
    planner::rollout::{self, Subscriber},
};

const OLD: &str = "1.33.4";
const NEW: &str = "1.34.3";

/// Sites 0 to N, of which the last is the canary.
struct Fleet {
    class: DynamicObject,
    sites: Vec<Living>,
    /// The sites whose next Job fails halfway.
    doomed: Vec<usize>,
}

fn install(class: &DynamicObject) -> Living {
    let mut site = Site::new(json!({"class": "edge", "masters": nodes("m1:1"), "workers": nodes("w1:2")}));
    site.class = Some(class.clone());
    site.converge();
    site.publish_kubeconfig();
    Living::of(site)
}

impl Fleet {
    fn new(count: usize, rollout: Value) -> Self {
        let defaults = json!({"installer": "kubeadm", "kubernetesVersion": OLD});
        let class = json!({"metadata": {"name": "edge"}, "spec": {"defaults": defaults, "rollout": rollout}});
        let class: DynamicObject = serde_json::from_value(class).unwrap();
        let mut fleet = Self { sites: (0..count).map(|_| install(&class)).collect(), class, doomed: Vec::new() };
        fleet.sites[count - 1].site.snapshot.provisioning.labels_mut().insert("canary".into(), "yes".into());
        fleet.run(2);
        fleet
    }

    fn edit(&mut self, field: &str, value: Value) {
        self.class.data["spec"]["defaults"][field] = value;
    }

    fn status(&self) -> ProvisioningClassStatus {
        crd::read_status(&self.class)
    }

    fn run(&mut self, rounds: usize) {
        for _ in 0..rounds {
            let of = |(n, it): (usize, &Living)| {
                Some(Subscriber { name: n.to_string(), ..Subscriber::of(&it.site.snapshot.provisioning)? })
            };
            let subscribers = Vec::from_iter(self.sites.iter().enumerate().filter_map(of));
            let now = serde_json::from_value(json!("2027-01-01T00:00:00Z")).unwrap();
            self.class.data["status"] = json!(rollout::status(&self.class, &subscribers, now));
            let wave = self.status().wave;
            for (n, living) in self.sites.iter_mut().enumerate() {
                let own = living.site.class.insert(self.class.clone());
                own.data["status"]["wave"] = json!(Vec::from_iter(wave.contains(&n.to_string()).then_some("edge")));
                living.reconcile(Crash::Never);
                match living.site.live_job().and(self.doomed.iter().position(|&it| it == n)) {
                    Some(position) => (self.doomed.remove(position), living.site.finish_job(1)).1,
                    None => living.finish_job(),
                }
            }
        }
    }

    /// Each site's runs since its install.
    fn runs(&self) -> Vec<String> {
        self.sites.iter().map(Living::runs).collect()
    }
}

fn with_canary(more: Value) -> Value {
    let mut rollout = json!({"canaries": {"matchLabels": {"canary": "yes"}}, "soak": "1m"});
    rollout.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    rollout
}

#[test]
fn an_edit_reaches_the_canary_and_then_waves_each_after_its_soak() {
    let mut fleet = Fleet::new(4, with_canary(json!({"maxConcurrent": 2})));
    fleet.edit("kubernetesVersion", NEW.into());
    let mut waves = Vec::new();
    for _ in 0..40 {
        fleet.run(1);
        waves.push(fleet.status().wave.join(" "));
        let idle = fleet.sites.iter().enumerate().filter(|(n, _)| !fleet.status().wave.contains(&n.to_string()));
        assert!(idle.into_iter().all(|(_, it)| it.site.plan().effects.is_empty()), "only the wave is written to");
    }
    assert!(waves.iter().filter(|wave| *wave == "3").count() > 6, "a round takes ten seconds");
    waves.dedup();
    assert_eq!(waves, ["3", "0 1", "2", ""]);
    assert_eq!((fleet.runs(), fleet.status().phase), (vec!["upgrade".to_owned(); 4], Some(RolloutPhase::Complete)));
}

#[test]
fn a_failed_canary_halts_it_and_no_edit_undo_or_deletion_repeats_its_run_or_downgrades_it() {
    let mut fleet = Fleet::new(2, with_canary(json!({"maxFailures": 5})));
    fleet.doomed.push(1);
    fleet.edit("kubernetesVersion", NEW.into());
    fleet.run(20);
    assert_eq!((fleet.status().phase, fleet.status().failed), (Some(RolloutPhase::Halted), vec!["1".into()]));

    fleet.edit("vars", json!({"upgrade_batch": 2}));
    fleet.run(10);
    let message = &fleet.status().conditions[0].message;
    assert!(message.ends_with("where an earlier run has failed; mend that and run `bpa retry`"), "{message}");
    fleet.class.data["spec"]["defaults"] = fleet.status().previous.unwrap().defaults.into();
    fleet.run(10);
    let canary = &mut fleet.sites[1].site;
    assert!(canary.plan().added_status.class.unwrap().message.unwrap().contains("bpa retry edge"));
    canary.class = None;
    canary.reconcile();
    assert_eq!(fleet.runs(), ["", "upgrade"]);

    fleet.sites[1].site.retry();
    fleet.run(20);
    assert_eq!((fleet.runs(), fleet.status().updated), (vec![String::new(), "upgrade upgrade".into()], 2));
    fleet.sites[1].assert_warns("no cluster is downgraded, so it stays at 1.34.3");
}

#[test]
fn sickness_during_the_soak_halts_it_but_not_that_of_a_worker_that_was_down_before() {
    let mut fleet = Fleet::new(2, with_canary(json!({})));
    fleet.sites[0].strike("w1", Fault::Dead);
    fleet.edit("kubernetesVersion", NEW.into());
    fleet.run(5);
    fleet.sites[1].strike("w1", Fault::KubeletDown);
    fleet.run(20);
    assert_eq!(
        (fleet.status().phase, fleet.runs()),
        (Some(RolloutPhase::Halted), vec![String::new(), "upgrade".into()])
    );

    fleet.sites[1].faults.clear();
    fleet.run(5);
    assert_eq!(fleet.sites[1].site.plan().added_status.class.unwrap().stage, ClassStage::Soaking);
    fleet.run(20);
    assert_eq!(fleet.status().updated, 2);
    fleet.sites[0].assert_warns("w1 was off during an upgrade, and still has 1.33.4");
    fleet.sites[0].faults.clear();
    fleet.run(5);
    assert_eq!(
        (fleet.sites[0].runs().as_str(), fleet.sites[0].site.record().cluster.behind.len()),
        ("upgrade upgrade", 0)
    );
}

#[test]
fn an_offline_site_is_named_and_catches_up_but_an_offline_canary_is_waited_for() {
    let mut fleet = Fleet::new(3, with_canary(json!({})));
    [0, 2].into_iter().for_each(|n| fleet.sites[n].is_connected = false);
    fleet.run(2);
    fleet.edit("kubernetesVersion", NEW.into());
    fleet.run(20);
    assert_eq!(fleet.runs(), [""; 3]);
    fleet.sites[2].is_connected = true;
    fleet.run(30);
    assert_eq!((fleet.status().phase, &*fleet.status().skipped["0"]), (Some(RolloutPhase::Complete), "it is offline"));
    assert_eq!(fleet.runs(), ["", "upgrade", "upgrade"]);
    fleet.sites[0].is_connected = true;
    fleet.run(15);
    assert_eq!(fleet.status().updated, 3);
}

#[test]
fn failures_within_the_budget_take_no_place_in_a_wave_and_a_pause_starts_nothing() {
    let mut fleet = Fleet::new(4, json!({"maxFailures": 1, "soak": "0s"}));
    fleet.doomed = vec![0, 2];
    fleet.class.annotations_mut().insert(keys::PAUSE_ROLLOUT.into(), String::new());
    fleet.edit("kubernetesVersion", NEW.into());
    fleet.run(10);
    assert_eq!((fleet.status().phase, fleet.runs().concat()), (Some(RolloutPhase::Paused), String::new()));
    fleet.class.annotations_mut().clear();
    fleet.run(30);
    assert_eq!(fleet.runs(), ["upgrade", "upgrade", "upgrade", ""]);
    assert_eq!(fleet.status().phase, Some(RolloutPhase::Halted));
}

#[test]
fn a_second_edit_goes_to_the_canary_before_the_wave_that_was_soaking() {
    let mut fleet = Fleet::new(3, with_canary(json!({"maxConcurrent": 2})));
    fleet.edit("kubernetesVersion", "1.33.5".into());
    fleet.run(16);
    assert_eq!((fleet.status().wave.join(" "), fleet.runs()), ("0 1".into(), vec!["upgrade".to_owned(); 3]));
    fleet.edit("kubernetesVersion", NEW.into());
    fleet.run(5);
    assert_eq!(fleet.runs(), ["upgrade", "upgrade", "upgrade upgrade"]);
}

#[test]
fn neither_a_selector_that_matches_nothing_nor_a_new_canary_lets_the_others_go() {
    let mut unlabelled = Fleet::new(2, json!({"canaries": {"matchLabels": {"canary": "true"}}}));
    unlabelled.edit("kubernetesVersion", NEW.into());
    let mut renewed = Fleet::new(2, with_canary(json!({})));
    renewed.edit("kubernetesVersion", NEW.into());
    renewed.sites[1] = install(&renewed.class);
    renewed.sites[1].site.snapshot.provisioning.labels_mut().insert("canary".into(), "yes".into());
    for mut fleet in [unlabelled, renewed] {
        fleet.run(20);
        assert_eq!(fleet.runs(), [""; 2]);
        assert!(fleet.status().conditions[0].message.contains("no canary has been updated"));
    }
}

#[test]
fn a_revision_that_no_cluster_took_is_not_complete_and_a_site_two_minors_behind_is_named() {
    let mut fleet = Fleet::new(1, json!({"soak": "0s"}));
    let proved = fleet.status().current;
    fleet.sites[0].is_connected = false;
    fleet.run(2);
    fleet.edit("kubernetesVersion", NEW.into());
    fleet.run(5);
    assert_eq!(fleet.status().phase, Some(RolloutPhase::Rolling));
    fleet.edit("kubernetesVersion", "1.35.0".into());
    fleet.sites[0].is_connected = true;
    fleet.run(10);
    assert!(fleet.status().skipped["0"].contains("skip a minor") && fleet.status().previous == proved);
    fleet.sites[0].site.edit(json!({"kubernetesVersion": NEW}));
    fleet.run(10);
    fleet.sites[0].site.edit(json!({"kubernetesVersion": null}));
    fleet.run(10);
    assert_eq!((fleet.runs(), fleet.status().updated), (vec!["upgrade upgrade".into()], 1));
}

#[test]
fn a_tolerated_failure_that_awaits_a_retry_holds_up_no_later_revision() {
    let mut fleet = Fleet::new(2, json!({"maxFailures": 1, "soak": "0s"}));
    fleet.doomed = vec![0];
    fleet.edit("kubernetesVersion", NEW.into());
    fleet.run(15);
    fleet.edit("kubernetesVersion", "1.34.4".into());
    fleet.run(15);
    assert_eq!(fleet.runs(), ["upgrade", "upgrade upgrade"]);
    assert_eq!((fleet.status().phase, fleet.status().failed), (Some(RolloutPhase::Complete), vec!["0".into()]));
}

/// The site's clock starts at 08:00 UTC.
fn window() -> Value {
    json!({"start": "10:00", "end": "11:00", "timeZone": "Europe/Berlin"})
}

#[test]
fn a_revision_waits_for_the_window_and_its_downloads_do_not() {
    let mut fleet = Fleet::new(1, json!({}));
    fleet.edit("window", window());
    fleet.edit("kubernetesVersion", NEW.into());
    fleet.run(10);
    let site = &mut fleet.sites[0].site;
    assert_eq!((site.operations(), site.reason()), (vec!["install", "download"], Reason::Installed));
    assert_eq!(site.launched[1].topology.settings.version, NEW.parse().ok());
    assert!(site.plan().added_status.class.unwrap().message.unwrap().contains("opens at 2027-01-15T09:00:00Z"));
    site.now += site.plan().recheck.unwrap().as_secs() as i64;
    fleet.run(3);
    assert_eq!(fleet.runs(), ["download upgrade"]);
}

#[test]
fn a_window_holds_an_edit_of_the_clusters_own_but_not_its_growth_or_a_dead_nodes_removal() {
    let mut site = Site::new(kubeadm("m1:1", "w1:2"));
    site.edit(json!({"window": window(), "requireApproval": "Never"}));
    site.converge();
    site.edit(json!({"kubernetesVersion": NEW, "workers": nodes("w2:3"), "ungracefulRemovals": ["w1"]}));
    site.converge();
    assert_eq!(site.operations(), ["install", "remove", "add", "download"]);
    site.assert_says(Reason::Queued, "spec.window to open at 2027-01-15T09:00:00Z, to upgrade");
    site.now += 3600;
    site.converge();
    assert_eq!(site.reason(), Reason::Installed);
}

#[test]
fn a_window_holds_every_add_on_but_those_of_the_install() {
    let addons =
        json!({"addons": [{"name": "app", "helm": {"chart": "oci://registry.example/app", "version": "1.0.0"}}]});
    for (at_first, reason) in [(addons.clone(), Reason::Installed), (json!({}), Reason::Queued)] {
        let mut site = Site::new(kubeadm("m1:1", ""));
        site.edit(json!({"window": window()}));
        site.edit(at_first);
        site.converge();
        site.edit(addons.clone());
        site.converge();
        assert_eq!((site.reason(), site.record().awaits_first_addons), (reason, false));
    }
}

#[test]
fn without_its_class_a_new_cluster_waits_and_an_installed_one_stays_as_it_is() {
    Site::new(json!({"class": "edge", "masters": nodes("m1:1")}))
        .assert_says(Reason::InvalidSpec, "no ProvisioningClass edge");

    let Living { mut site, .. } = Fleet::new(1, json!({})).sites.remove(0);
    site.class = None;
    assert!(site.plan().effects.is_empty() && site.reason() == Reason::Installed);
    assert_eq!(site.record().to_json()["format"], 2);
    site.edit(json!({"class": "egde"}));
    site.reconcile();
    site.assert_says(Reason::InvalidSpec, "no ProvisioningClass egde");
    site.edit(json!({"class": "edge"}));
    assert_eq!(site.reason(), Reason::Installed);
}

#[test]
fn urgent_work_does_not_queue_behind_planned_work() {
    let mut site = Site::installed(kubeadm("m1:1", "w1:2"));
    (site.snapshot.queue_position, site.snapshot.has_urgent_slot) = (Some(900), true);
    site.edit(json!({"kubernetesVersion": NEW}));
    site.annotate("bpa.akraino.org/renew", "now");
    site.converge();
    assert_eq!((site.operations(), site.reason()), (vec!["install", "renew"], Reason::Queued));
    site.edit(json!({"workers": [], "ungracefulRemovals": ["w1"], "requireApproval": "Never"}));
    site.converge();
    assert_eq!((site.operations()[2], site.reason()), ("remove", Reason::Queued));
}
