//! The runs that look after a cluster, as the command line asks for them and the API server sees them.

use crate::harness::*;

#[test]
fn a_deleted_kubeconfig_secret_is_published_again_while_the_cluster_stays_ready() {
    let site = Site::with_hosts(&[1]);
    let admin = site.plane.admin_kubeconfig();
    let edge = site.install_with_kubeconfig("edge", site.spec(&[1], &[]), &admin);
    edge.await_condition("KubeconfigAvailable", "True");
    let ready = edge.condition("Ready");
    // Ready's time stamp then shows any dip.
    await_next_second();

    site.delete("Secret", &edge.named("kubeconfig"));
    let job = edge.await_job(2);
    assert_eq!(operation_of(&job), "refresh");
    edge.await_condition("KubeconfigAvailable", "False");

    let reporter = Reporter::start(&site, &job);
    reporter.hand("kubeconfig", &admin.to_string());
    edge.await_condition("KubeconfigAvailable", "True");
    reporter.stop();
    site.succeed(&job);
    until(|| edge.status(), |status| column(&status["runs"], "result") == ["Succeeded"; 2]);
    edge.assert_jobs_stay_at(2);
    assert_eq!(edge.condition("Ready"), ready);
}

fn mounted_secrets(job: &Value) -> Vec<&str> {
    items(&job["spec"]["template"]["spec"]["volumes"])
        .iter()
        .filter_map(|volume| volume["secret"]["secretName"].as_str())
        .collect()
}

#[test]
fn each_verb_starts_one_run_of_its_name_and_the_watch_waits_for_it() {
    let site = Site::with_hosts(&[1]);
    let edge = site.install(kubeadm(site.spec(&[1], &[])));
    assert_mentions(site.bpa(&["reboot", "edge", "--node", "nobody"], "").exits(1).stderr, &["no node nobody"]);
    for (verb, number) in ["refresh", "renew", "reconfigure", "reboot"].into_iter().zip(2..) {
        site.bpa(&[verb, "edge"], "").exits(0);
        let job = edge.await_job(number);
        assert_eq!(operation_of(&job), verb);
        assert_mentions(site.bpa(&["watch", "edge", "--timeout", "1s"], "").exits(1).stderr, &[verb]);
        site.succeed(&job);
        site.bpa(&["watch", "edge"], "").exits(0);
    }
    site.restart();
    site.await_reconciled();
    assert_eq!(edge.status()["runs"].as_array().unwrap().len(), 5);
}

#[test]
fn a_rotation_makes_a_key_gives_the_job_both_and_is_not_begun_twice() {
    let site = Site::with_hosts(&[1]);
    let edge = site.install(kubeadm(site.spec(&[1], &[])));
    assert_mentions(site.bpa(&["rotate-key", "edge", "--secret", "absent"], "").exits(1).stderr, &["no Secret absent"]);
    site.bpa(&["rotate-key", "edge"], "").exits(0);
    let (job, new) = (edge.await_job(2), edge.object()["spec"]["ssh"]["secretName"].take());
    assert_eq!(mounted_secrets(&job), [text(&new), "ssh-key-secret"]);
    assert_mentions(site.bpa(&["rotate-key", "edge"], "").exits(1).stderr, &["let that rotation finish"]);
    site.succeed(&job);
    site.bpa(&["watch", "edge"], "").exits(0);
}

#[test]
fn a_mirrors_login_is_awaited_and_reaches_only_the_job() {
    let site = Site::with_hosts(&[1]);
    let edge = site.install(kubeadm(site.spec(&[1], &[])));
    let registries = json!({"docker.io": {"mirror": "https://mirror.example", "secretName": "login"}});
    site.patch("Provisioning", "edge", json!({"spec": {"registries": registries}}));
    assert_mentions(edge.await_reason("WaitingForSecret"), &["login", "username"]);
    let login = json!({"username": "me", "password": "hush-hush"});
    site.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": login}));
    let job = edge.await_job(2);
    assert_eq!((operation_of(&job), mounted_secrets(&job)), ("reconfigure", vec!["ssh-key-secret", "login"]));
    site.succeed(&job);
    edge.await_condition("SettingsApplied", "True");
}

#[test]
fn the_verbs_refuse_a_cluster_of_another_installer() {
    let site = Site::with_hosts(&[1]);
    site.install(json!({"installer": "kubespray", "masters": site.spec(&[1], &[])["masters"]}));
    assert_mentions(site.bpa(&["renew", "edge"], "").exits(1).stderr, &["Unsupported", "use installer: kubeadm"]);
}
