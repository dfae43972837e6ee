//! What a Job would reject late is refused first, and stops no cluster that has it already.

use serde_json::{Value, json};

use super::site::*;
use crate::{crd::Reason, planner::Action};

fn site(fields: Value) -> Site {
    let mut site = Site::new(json!({"installer": "kubeadm", "masters": nodes("m1:1")}));
    site.edit(fields);
    site
}

#[test]
fn an_endpoint_or_a_range_that_cannot_work_is_refused() {
    let endpoint = |at: &str| json!({"controlPlaneEndpoint": at});
    for (fields, words) in [
        (endpoint("10.244.9.9"), "inside the pod subnet 10.244.0.0/16"),
        (endpoint("10.97.0.1:443"), "inside the service subnet 10.96.0.0/12"),
        (json!({"installer": "kubespray", "controlPlaneEndpoint": "10.233.70.1"}), "pod subnet 10.233.64.0/18"),
        (endpoint("0.0.0.0"), "no other machine can reach"),
        (endpoint("[fe80::1]:6443"), "no other machine can reach"),
        (endpoint("192.0.2.256"), "no DNS name and no address"),
        (endpoint("192.0.2.010"), "no leading zero"),
        (json!({"PodSubnet": "127.8.0.0/16"}), "loopback range"),
        (json!({"installer": "kud", "serviceSubnet": "169.254.0.0/20"}), "link-local range"),
        (json!({"installer": "kud", "PodSubnet": "fd00:7::/56"}), "not IPv4"),
    ] {
        site(fields).assert_says(Reason::InvalidSpec, words);
    }
}

#[test]
fn a_picked_subnet_is_clear_of_the_endpoint() {
    for (endpoint, picked) in [("10.128.0.9", "10.129.0.0/18"), ("10.244.0.9", "10.128.0.0/18")] {
        let plan = site(json!({"PodSubnet": "auto", "controlPlaneEndpoint": endpoint})).plan();
        assert_eq!((plan.action, plan.pod_subnet), (Action::Install, picked.parse().ok()));
    }
}

#[test]
fn a_name_that_kubespray_writes_bare_must_stay_text() {
    let with = |installer, masters, workers| {
        site(json!({"installer": installer, "masters": nodes(masters), "workers": nodes(workers)}))
    };
    for name in ["7", "1.5", "0x1f", "1e3", "on", "null"] {
        let mut site = with("kubespray", "m1:1", "");
        site.set_nodes(&format!("m1:1 {name}:2 m3:3"), "");
        site.assert_says(Reason::InvalidSpec, &format!("node {name}: Kubespray writes"));
    }
    with("kud", "m1:1", "7:2").assert_says(Reason::InvalidSpec, "such as node-7");
    assert_eq!(with("kubespray", "7:1", "8:2").plan().action, Action::Install);
    assert_eq!(with("kubeadm", "7:1 8:2 9:3", "").plan().action, Action::Install);
}

#[test]
fn a_wrong_value_type_or_spelling_in_vars_is_named_with_its_fix() {
    let cluster = |config: Value| json!({"kubeadm_cluster_config": config});
    let kubelet = |config: Value| json!({"kubeadm_kubelet_config": config});
    for (vars, path, fix) in [
        (json!({"kube_network_plugin": "cilium"}), "kube_network_plugin", "one of bpa, none"),
        (json!({"kubeadm_kublet_args": {}}), "kubeadm_kublet_args", "write `kubeadm_kubelet_args`"),
        (json!({"kubeadm_kubelet_args": ["--v=2"]}), "kubeadm_kubelet_args", "{max-pods: 200}"),
        (json!({"kubeadm_kubelet_args": {"--v": 2}}), "kubeadm_kubelet_args.--v", "write `v`"),
        (json!({"kubeadm_kubelet_args": {"a": ["b", "c"]}}), "kubeadm_kubelet_args.a", "commas"),
        (json!({"kubeadm_proxy_config": null}), "kubeadm_proxy_config", "remove its name"),
        (json!({"kubeadm_proxy_config": {"mode": "nftable"}}), "kubeadm_proxy_config.mode", "write `nftables`"),
        (json!({"kubeadm_skip_phases": "addon/kube-proxy"}), "kubeadm_skip_phases", "write [\"addon/kube-proxy\"]"),
        (json!({"kubeadm_skip_phases": ["addons/coredns"]}), "kubeadm_skip_phases[0]", "write `addon/coredns`"),
        (json!({"host_vxlan_port": 70000}), "host_vxlan_port", "1 to 65535"),
        (json!({"host_vxlan_port": "70000"}), "host_vxlan_port", "1 to 65535"),
        (json!({"host_containerd_version": 2}), "host_containerd_version", "in quotes"),
        (json!({"cluster_ready_timeout": "5m"}), "cluster_ready_timeout", "a plain number"),
        (json!({"upgrade_batch": "half"}), "upgrade_batch", "20%"),
        (cluster(json!({"apiserver": {}})), "kubeadm_cluster_config.apiserver", "write `apiServer`"),
        (
            cluster(json!({"scheduler": {"extraArgs": {"v": "2"}}})),
            "kubeadm_cluster_config.scheduler.extraArgs",
            "[{name:",
        ),
        (
            cluster(json!({"etcd": {"local": {"extraArgs": [{"name": "a", "value": 1}]}}})),
            "kubeadm_cluster_config.etcd.local.extraArgs[0].value",
            "in quotes",
        ),
        (
            cluster(json!({"certificateValidityPeriod": "90d"})),
            "kubeadm_cluster_config.certificateValidityPeriod",
            "720h",
        ),
        (
            cluster(json!({"apiServer": {"certSANs": ["::1", "*.a.b", "a:6443"]}})),
            "kubeadm_cluster_config.apiServer.certSANs[2]",
            "no port",
        ),
        (
            cluster(json!({"networking": {"dnsDomain": "My_Domain"}})),
            "kubeadm_cluster_config.networking.dnsDomain",
            "lower-case",
        ),
        (
            cluster(json!({"etcd": {"local": {"dataDir": "etcd"}}})),
            "kubeadm_cluster_config.etcd.local.dataDir",
            "begins with /",
        ),
        (
            cluster(json!({"scheduler": {"extraArgs": [{"name": "--v"}]}})),
            "kubeadm_cluster_config.scheduler.extraArgs[0].name",
            "dashes",
        ),
        (
            kubelet(json!({"systemReserved": {"cpu": "0.5", "memory": "1GB"}})),
            "kubeadm_kubelet_config.systemReserved.memory",
            "1Gi",
        ),
        (
            kubelet(json!({"evictionHard": {"memory.availble": "5%"}})),
            "kubeadm_kubelet_config.evictionHard.memory.availble",
            "`memory.available`",
        ),
        (kubelet(json!({"clusterDNS": ["10.96.0.10", "foo"]})), "kubeadm_kubelet_config.clusterDNS[1]", "an address"),
        (
            json!({"kubeadm_proxy_config": {"nodePortAddresses": ["primary", "192.0.2.1"]}}),
            "kubeadm_proxy_config.nodePortAddresses[1]",
            "a range",
        ),
        (json!({"containerd_cri_options": {"enable_selinux": "yes"}}), "containerd_cri_options.enable_selinux", "true"),
        (kubelet(json!({"maxPods": "200"})), "kubeadm_kubelet_config.maxPods", "without quotes"),
        (kubelet(json!({"max_pods": 200})), "kubeadm_kubelet_config.max_pods", "write `maxPods`"),
        (
            json!({"containerd_cri_options": {"registry": {"mirrors": {"docker.io": {}}}}}),
            "containerd_cri_options.registry.mirrors",
            "spec.registries",
        ),
    ] {
        let decision = site(json!({"vars": vars})).plan().decision;
        assert_eq!(decision.reason, Reason::InvalidSpec, "{path}");
        assert!(
            decision.message.starts_with(&format!("spec.vars.{path}: ")) && decision.message.contains(fix),
            "{decision:?}"
        );
    }
}

#[test]
fn a_variable_that_is_unknown_or_overwritten_is_a_warning() {
    let vars = json!({
        "host_vxlan_port": "8472",
        "kube_proxy_mode": "ipvs",
        "kubeadm_kubelet_config": {"fieldOfNextYear": 1, "maxPods": 50},
        "kubeadm_cluster_config": {"networking": {"podSubnet": "10.9.0.0/16"}},
    });
    let plan = site(json!({"vars": vars})).plan();
    assert_eq!(plan.action, Action::Install);
    let expected = [
        "spec.vars.kube_proxy_mode has no effect, as the kubeadm installer has no such variable",
        "spec.vars.kubeadm_kubelet_config.fieldOfNextYear is not a field that this operator knows, and may be ignored",
        "spec.vars.kubeadm_cluster_config.networking.podSubnet has no effect; set spec.PodSubnet",
    ];
    assert_eq!(plan.warnings_beside_end_of_life(), expected);
    let plan = site(json!({"installer": "kubespray", "vars": {"kube_netwrok_plugin": "cilium"}})).plan();
    assert!(plan.warnings_beside_end_of_life()[0].contains("misspelling of kube_network_plugin"));
}

#[test]
fn a_cluster_that_has_a_fault_already_stays_ready_and_grows_but_gains_no_other() {
    let mut site = Site::installed(kubeadm("m1:1", ""));
    let vars = json!({"kubeadm_kublet_args": {"v": 2}});
    site.edit(json!({"vars": vars, "controlPlaneEndpoint": "10.244.0.9"}));
    let settings = site.spec().settings;
    let recorded = &mut site.record_mut().cluster.topology.settings;
    (recorded.vars, recorded.endpoint) = (settings.vars, settings.endpoint);
    assert_eq!((site.reason(), site.plan().warnings_beside_end_of_life().len()), (Reason::Installed, 2));

    site.set_nodes("m1:1", "w1:2");
    site.converge();
    assert_eq!((site.reason(), site.operations().contains(&"add")), (Reason::Installed, true));
    site.edit(json!({"vars": {"kubeadm_kubelet_config": {"maxpods": 9}}}));
    site.assert_says(Reason::InvalidSpec, "write `maxPods`");
}
