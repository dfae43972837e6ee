//! KubeVirt's and libvirt's VMs under a running operator.

use crate::harness::*;

/// A VMI's status is no subresource, so it is written with the object.
fn apply_instance(site: &Site, instance: &Value) {
    site.kubectl(&["apply", "--server-side", "-f", "-"], &instance.to_string()).exits(0);
}

fn reporting(machine: &Machine, interfaces: Value) -> Value {
    with(machine.instance(), json!({"status": {"interfaces": interfaces}}))
}

#[test]
fn a_vmi_is_used_once_it_runs_and_reports_an_address() {
    let site = Site::with_hosts(&[1]);
    let vm = site.machine(2);
    let edge = site.apply("edge", site.spec(&[1], &[2]));
    apply_instance(&site, &with(vm.instance(), json!({"status": {"phase": "Scheduled"}})));
    edge.await_message("WaitingForHosts", &["worker-2", VMI, "no address"]);

    let guest_only =
        json!({"interfaceName": "cni0", "mac": vm.mac, "ipAddress": "10.244.0.1", "infoSource": "guest-agent"});
    let own = json!({"name": "default", "mac": vm.mac, "ipAddresses": ["fe80::2", vm.address]});
    apply_instance(&site, &reporting(&vm, json!([guest_only, own])));
    edge.await_reason("Installing");
    assert_eq!(
        (edge.node("worker-2")["source"].take(), edge.inventory().address("worker-2")),
        (json!("kubevirt"), &*vm.address)
    );

    let listed = site.bpa(&["hosts", &vm.mac, "-o", "json"], "").exits(0).json();
    assert_eq!(
        (text(&listed["address"]), text(&listed["owner"])),
        (&*vm.address, &*format!("Provisioning {}/edge", site.name))
    );
}

#[test]
fn a_vmi_that_migrates_or_loses_its_address_is_only_reported() {
    let site = Site::with_hosts(&[]);
    let (vm, moved) = (site.machine(5), site.machine(5).at(&site.machine(9).address));
    apply_instance(&site, &vm.instance());
    let edge = site.install(site.spec(&[5], &[]));

    apply_instance(&site, &moved.instance());
    until(|| edge.node("master-5"), |node| node["observedAddress"] == moved.address);
    apply_instance(&site, &reporting(&vm, json!([{"name": "default"}])));
    edge.await_status_mentioning(&["no address"]);

    edge.assert_jobs_stay_at(1);
    assert_eq!(edge.condition("Ready")["status"], "True");
    assert_eq!(edge.node("master-5")["address"], vm.address);
}

#[test]
fn a_masqueraded_vmi_is_waited_for_with_the_way_out() {
    let site = Site::with_hosts(&[]);
    let devices = json!({"interfaces": [{"name": "default", "masquerade": {}}]});
    apply_instance(&site, &with(site.machine(1).instance(), json!({"spec": {"domain": {"devices": devices}}})));
    let edge = site.apply("edge", site.spec(&[1], &[]));
    edge.await_message("WaitingForHosts", &["masquerade", "bridge"]);
    edge.assert_jobs_stay_at(0);
}

#[test]
fn two_vms_with_one_mac_start_no_job_until_one_goes() {
    let site = Site::stopped(&[]);
    let (vm, twin) = (site.machine(1), Machine { name: "twin".into(), ..site.machine(1).at(&site.machine(2).address) });
    apply_instance(&site, &vm.instance());
    apply_instance(&site, &twin.instance());
    site.start(&[]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    edge.await_message("AddressConflict", &[&vm.address, &twin.address]);
    edge.assert_jobs_stay_at(0);

    site.kubectl(&["delete", VMI, "twin"], "").exits(0);
    edge.await_reason("Installing");
    assert_eq!(edge.node("master-1")["address"], vm.address);
}

#[test]
#[cfg(feature = "libvirt")]
fn a_libvirt_domain_is_used_while_another_hypervisor_hangs() {
    let site = Site::stopped(&[1]);
    // It takes connections and never answers.
    let socket = site.file("libvirt-sock");
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    let hung = format!("hung=qemu+unix:///system?socket={}", socket.display());
    site.start(&["--libvirt", &hung, "--libvirt", "lab=test:///default"]);

    // The one domain of libvirt's test driver. No pod runs here, so nothing contacts its address.
    let domain = json!({"workers": [{"guest": {"mac-address": "aa:bb:cc:dd:ee:ff"}}]});
    let edge = site.apply("edge", with(site.spec(&[1], &[]), domain));
    edge.await_reason("Installing");
    assert_eq!(
        (text(&edge.node("guest")["source"]), text(&edge.node("guest")["address"])),
        ("libvirt", "192.168.122.3")
    );

    site.apply("other", site.spec(&[7], &[])).await_message("WaitingForHosts", &["hung", "has not answered"]);
    assert!(site.take_operator().terminate().success());
}
