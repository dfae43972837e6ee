//! `bpa check`.

use crate::harness::*;

#[test]
fn each_failure_comes_with_its_fix_and_goes_once_it_is_mended() {
    let site = Site::on(ControlPlane::second());
    site.create(site.machine(1).host());
    site.adopt(site.replica(&site.plane.file("operator.conf"), &[]));
    let await_check = |code: i32, parts: &[&str]| {
        eventually(|| {
            let outcome = site.bpa(&["check"], "");
            if outcome.code == Some(code) && parts.iter().all(|part| outcome.stdout.contains(part)) {
                Ok(())
            } else {
                Err(format!("{outcome:#?}"))
            }
        });
    };
    await_check(
        0,
        &["✔ provisionings.bpa.akraino.org", "leads, at version", "has all", "dhcpd.leases is ready", "has a login"],
    );
    await_check(0, &["! kud: ", "a local build tag", "kud/build/Dockerfile", "--disable-installer kud"]);

    let edge = site.apply("edge", kubeadm(site.spec(&[1], &[])));
    site.fail_to_pull(&edge.await_job(1));
    site.patch("Secret", SSH_SECRET, json!({"stringData": {"id_rsa": read(site.file("id_rsa.pub"))}}));
    std::fs::write(site.file("dhcpd.leases"), "<html>\n").unwrap();
    await_check(
        1,
        &[
            "bpa-installer:0.1.0 cannot be pulled",
            "--kubeadm-image",
            "other than a private key",
            "dhcpd.leases is failing",
        ],
    );
    let report = site.bpa(&["check", "-o", "json"], "").json();
    let findings = report["checks"].as_object().unwrap().values().flat_map(items);
    assert_eq!(findings.filter(|finding| finding["result"] == "failed" && finding["fix"].is_string()).count(), 3);

    site.succeed(&edge.await_job(1));
    site.patch("Secret", SSH_SECRET, site.ssh_secret());
    site.write_leases(&[]);
    await_check(0, &[]);
}
