use serde_json::json;

use super::*;
use crate::model::{
    facts::{OwnersContainerd, PODS_FOLDER, Tool},
    fixtures::{node, settings},
    platform::Platform,
    record::Progress,
};

type Fault = fn(&mut Survey, &mut Settings);

fn judge(membership: &Membership, vars: Value, fault: Fault) -> String {
    let mut settings = settings("m1", vars);
    let mut survey = Survey {
        platform: Platform { name: "Alpine".into(), family: Family::Debian },
        has_systemd: true,
        memory_mb: 2000,
        cpus: 2,
        has_cgroup_v1: true,
        addresses: vec![("eth0".into(), settings.node.address), ("bpa0".into(), [10, 244, 0, 1].into())],
        listening_ports: vec![22],
        missing: vec![Tool::Containerd],
        missing_modules: Vec::new(),
        containerd: Some(Version(1, 6, 20)),
        owners_containerd: None,
        disks: [BINARIES_FOLDER, IMAGES_FOLDER, PODS_FOLDER]
            .map(|folder| Disk { folder, device: folder.len() as u64, free_mb: 9000, total_mb: 20_000 })
            .into(),
        cni_configs: Vec::new(),
    };
    fault(&mut survey, &mut settings);
    objections(&survey, membership, &settings).join("; ")
}

fn owners(has_cri: bool, reads_mirrors: bool) -> Option<OwnersContainerd> {
    let path = paths::CONTAINERD_CONFIG.into();
    Some(OwnersContainerd { path, has_cri, has_systemd_cgroup: true, reads_mirrors, sandbox_image: None })
}

/// The words of the objection, the name that waives it if any does, and the fault.
const FAULTS: [(&str, &str, Fault); 20] = [
    ("it runs Alpine", "", |host, _| host.platform.family = Family::Unknown),
    ("with systemd", "", |host, _| host.has_systemd = false),
    ("1024 MB of memory", "Mem", |host, _| host.memory_mb = 1024),
    ("1 CPU", "numcpu", |host, _| host.cpus = 1),
    ("port 6443", "Port-6443", |host, _| host.listening_ports.push(6443)),
    ("port 6445", "Port-6445", |host, _| host.listening_ports.push(6445)),
    ("has the address", "", |host, _| host.addresses.clear()),
    ("disables the CRI", "", |host, _| host.owners_containerd = owners(false, true)),
    ("config_path", "", |host, settings| {
        (host.owners_containerd, settings.mirrors.image_mirror) = (owners(true, false), Some("http://mirror".into()));
    }),
    ("is cilium", "", |_, settings| settings.vars.kube_network_plugin = "cilium".into()),
    ("cgroup v1, which Kubernetes 1.35.0", "", |_, settings| settings.node.version = Version(1, 35, 0)),
    ("containerd is 1.6.20, and Kubernetes 1.38.1 needs 2.0.0", "ContainerRuntimeVersion", |host, settings| {
        (host.has_cgroup_v1, settings.node.version) = (false, Version(1, 38, 1));
    }),
    ("containerd is 1.4.13", "ContainerRuntimeVersion", |host, _| host.containerd = Some(Version(1, 4, 13))),
    ("lacks the modules vxlan", "KernelModules", |host, _| host.missing_modules.push("vxlan")),
    ("/opt/bpa has 299 MB free and needs 300", "Disk", |host, _| host.disks[0].free_mb = 299),
    ("/opt/bpa has 4299 MB free and needs 4300", "Disk", |host, _| {
        host.disks.iter_mut().for_each(|disk| (disk.device, disk.free_mb) = (1, 4299));
    }),
    ("containerd has 3999 MB free and needs 4000", "Disk", |host, _| host.disks[1].free_mb = 3999),
    ("87-podman.conflist would", "LeftoverNetwork", |host, _| host.cni_configs.push("87-podman.conflist".into())),
    ("cni0 has 10.244.3.1", "LeftoverNetwork", |host, _| host.addresses.push(("cni0".into(), [10, 244, 3, 1].into()))),
    ("no package manager", "", |host, _| host.platform.family = Family::Immutable),
];

#[test]
fn each_fault_is_named_and_only_some_can_be_waived() {
    let fresh = Membership::default();
    assert_eq!(judge(&fresh, json!({}), |_, _| ()), "");
    for (words, waiver, fault) in FAULTS {
        let found = judge(&fresh, json!({}), fault);
        assert!(found.contains(words), "{words}: {found}");
        let waived = json!({"kubeadm_ignore_preflight_errors": [if waiver.is_empty() { "all" } else { waiver }]});
        assert_eq!(judge(&fresh, waived, fault), if waiver.is_empty() { &found } else { "" });
    }
}

#[test]
fn an_upgrade_is_refused_for_what_the_new_version_needs_and_not_for_being_a_node() {
    let (record, signs) = (Some(node("m1").record()), vec!["kubelet.conf".into()]);
    let joined = Membership { record, progress: Some(Progress::Joined), ca: None, signs };
    let running: Fault = |host, _| {
        host.listening_ports.extend([6443, 6445, 10250]);
        host.cni_configs.push("00-multus.conf".into());
        host.disks[1].free_mb = 3500;
    };
    assert_eq!(judge(&joined, json!({}), running), "");
    assert!(judge(&joined, json!({}), |host, _| host.disks[1].free_mb = 999).contains("needs 1000"));
    let found = judge(&joined, json!({}), |_, settings| settings.node.version = Version(1, 38, 0));
    assert!(found.contains("cgroup v1") && found.contains("containerd is 1.6.20"), "{found}");
}

#[test]
fn the_kubelets_own_settings_move_the_limits() {
    let vars = json!({
        "kubeadm_kubelet_config": {"failCgroupV1": false, "evictionHard": {"imagefs.available": "1%"}},
        "kubeadm_ignore_preflight_errors": ["SystemVerification"],
        "kube_network_plugin": "none",
    });
    let tight: Fault = |host, settings| {
        settings.node.version = Version(1, 35, 0);
        host.disks.iter_mut().for_each(|disk| disk.free_mb = 1200);
        host.cni_configs.push("05-cilium.conflist".into());
    };
    assert_eq!(judge(&Membership::default(), vars, tight), "");
}
