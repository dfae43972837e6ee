//! A lost kubeconfig is fetched from the cluster again.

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
