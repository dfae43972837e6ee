//! A host belongs to one cluster, and someone else's claim is never touched.

use crate::harness::*;

fn metal3_machine(site: &Site) -> Value {
    json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "Metal3Machine", "namespace": site.name, "name": "theirs"})
}

fn set_claim(site: &Site, slot: u8, claim: &Value) {
    site.patch("BareMetalHost", &site.machine(slot).name, json!({"spec": {"consumerRef": claim}}));
}

/// Waits until one of two clusters has a Job, and returns that one first.
fn winner_and_loser<'a>(mut rivals: [Cluster<'a>; 2]) -> [Cluster<'a>; 2] {
    let winner = eventually(|| rivals.iter().position(|rival| !rival.jobs().is_empty()).ok_or("neither has a Job"));
    rivals.rotate_left(winner);
    rivals[1].await_message("HostClaimed", &[&rivals[0].name]);
    rivals[1].assert_jobs_stay_at(0);
    rivals
}

#[test]
fn a_claim_sets_consumer_ref_and_nothing_else() {
    let site = Site::with_hosts(&[1]);
    let spec = || site.get("BareMetalHost", &site.machine(1).name)["spec"].take();
    let before = spec();
    site.apply("edge", site.spec(&[1], &[])).await_job(1);

    let claim = json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": "Provisioning", "namespace": site.name, "name": "edge"});
    assert_eq!(spec(), with(before, json!({"consumerRef": claim})));
}

#[test]
fn of_two_clusters_that_name_one_host_one_gets_it_and_the_other_is_told_who() {
    let site = Site::stopped(&[1]);
    let rivals = ["north", "south"].map(|name| site.apply(name, site.spec(&[1], &[])));
    site.start(&[]);

    let [winner, loser] = winner_and_loser(rivals);
    assert_eq!(site.claim_on(1)["name"], winner.name);

    winner.delete();
    loser.await_job(1);
    assert_eq!(site.claim_on(1)["name"], loser.name);
}

#[test]
fn a_host_known_only_by_its_lease_belongs_to_one_cluster_too() {
    let site = Site::stopped(&[]);
    site.write_leases(&[site.machine(1).lease()]);
    let rivals = ["north", "south"].map(|name| site.apply(name, site.spec(&[1], &[])));
    site.start(&[]);

    let [winner, loser] = winner_and_loser(rivals);
    winner.complete(1);
    site.restart();
    loser.assert_jobs_stay_at(0);
}

#[test]
fn two_operators_that_race_for_the_same_hosts_give_them_all_to_one_cluster() {
    let sites = [Site::stopped(&[1]), Site::stopped(&[])];
    let [owner, _] = &sites;
    for site in &sites {
        site.start_watching(&site.name, &["--host-namespace", &owner.name, "--kud-namespace", &site.name]);
    }
    let rivals = [sites[0].apply("north", owner.spec(&[1], &[2])), sites[1].apply("south", owner.spec(&[2], &[1]))];
    rivals.iter().for_each(|rival| drop(rival.await_reason("WaitingForHosts")));

    // Both hear of the last host at the same moment, and only resourceVersion stands between them.
    owner.create(owner.machine(2).host());
    let [winner, _] = winner_and_loser(rivals);
    assert_eq!([1, 2].map(|slot| owner.claim_on(slot)["name"] == winner.name), [true, true]);
}

#[test]
fn two_clusters_that_want_each_others_hosts_do_not_deadlock() {
    let site = Site::stopped(&[1, 2]);
    let rivals = [site.apply("north", site.spec(&[1], &[2])), site.apply("south", site.spec(&[2], &[1]))];
    // As a restore that lacks the records would leave them.
    for (slot, name) in [(1, "north"), (2, "south")] {
        let claim = json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": "Provisioning", "namespace": site.name, "name": name});
        set_claim(&site, slot, &claim);
    }
    site.start(&[]);

    // A claim without a record may be a running cluster's, so a person decides.
    let is_asking = |rival: &&Cluster| rival.condition("Ready")["reason"] == "AwaitingApproval";
    eventually(|| rivals.iter().find(is_asking).ok_or("neither asks for approval")).tell("approve");
    let [winner, _] = winner_and_loser(rivals);
    assert_eq!([1, 2].map(|slot| site.claim_on(slot)["name"] == winner.name), [true, true]);
}

#[test]
fn someone_elses_host_is_waited_for() {
    let site = Site::with_hosts(&[1, 2]);
    set_claim(&site, 2, &metal3_machine(&site));
    let edge = site.apply("edge", site.spec(&[1], &[2]));
    edge.await_message("HostClaimed", &["worker-2", "Metal3Machine", "theirs"]);
    edge.assert_jobs_stay_at(0);
    assert_eq!(site.claim_on(2), metal3_machine(&site));

    set_claim(&site, 2, &Value::Null);
    edge.await_job(1);
}

#[test]
fn a_lost_claim_is_reported_and_never_taken_back_cleared_or_reset() {
    let site = Site::with_hosts(&[1, 2]);
    let edge = site.install(kubeadm(site.spec(&[1], &[2])));
    set_claim(&site, 2, &metal3_machine(&site));
    edge.await_status_mentioning(&["Metal3Machine", "theirs"]);

    edge.edit(json!({"deletionPolicy": "Reset"}));
    edge.delete();
    site.await_reconciled();
    for job in &edge.jobs()[1..] {
        assert!(!site.hosts_of(job).contains(&site.machine(2).mac), "the lost host would be reset");
        site.succeed(job);
    }
    if edge.object().is_object() {
        edge.edit(json!({"deletionPolicy": "Release"}));
    }
    edge.await_gone();
    assert_eq!((site.claim_on(1), site.claim_on(2)), (Value::Null, metal3_machine(&site)));
}

#[test]
fn a_cluster_name_belongs_to_the_first_provisioning_that_has_it() {
    let site = Site::with_hosts(&[1, 2]);
    let first = site.install(site.spec(&[1], &[]));
    let inventory = first.hosts_ini();
    let second =
        site.apply_object(with(site.manifest("edge", site.spec(&[2], &[])), json!({"metadata": {"name": "copy"}})));
    second.await_message("NameConflict", &["edge"]);

    second.delete();
    second.await_gone();
    first.assert_jobs_stay_at(1);
    assert_eq!(first.hosts_ini(), inventory);
    assert_eq!(first.address_map()["MASTER_master-1"], site.machine(1).address);
}
