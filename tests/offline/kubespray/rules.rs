//! What `bpa plan` refuses before a Job, and the inventory of what it accepts.

use super::*;

fn spec(masters: &[u8], workers: &[u8], change: Value) -> Value {
    with(with(RACK.spec(masters, workers), json!({"installer": "kubespray"})), change)
}

fn plan_one_and_two(change: &Value) -> Planned {
    plan(&on_hosts(spec(&[1], &[2, 3], change.clone())))
}

fn flannel(more: Value) -> Value {
    with(json!({"kube_network_plugin": "flannel"}), more)
}

#[test]
fn what_kubespray_would_reject_is_refused() {
    for (change, part) in [
        (json!({"kubernetesVersion": "1.32.9"}), "1.33.0 to 1.33.11"),
        (json!({"kubernetesVersion": "1.34.8"}), "1.34.0 to 1.34.7"),
        (json!({"kubernetesVersion": "1.36.0"}), "1.35.0 to 1.35.4"),
        (json!({"controlPlaneEndpoint": "[2001:db8::1]:6443"}), "DNS name"),
        (json!({"masters": [RACK.machine(1).entry("bastion")]}), "bastion"),
        (json!({"masters": RACK.spec(&[1, 4], &[])["masters"]}), "odd number"),
        (json!({"vars": {"kube_proxy_mode": "userspace"}}), "ipvs, iptables, nftables"),
        (json!({"vars": {"kube_network_plugin": 1}}), "kube_network_plugin"),
        (json!({"vars": {"helm_enabled": "true"}}), "without quotes"),
        (json!({"vars": {"download_localhost": true}}), "download_localhost"),
        (json!({"vars": {"kube_override_hostname": "a"}}), "kube_override_hostname"),
        (json!({"vars": {"etcd_deployment_type": "docker"}}), "container_manager containerd"),
        (json!({"vars": flannel(json!({"kube_network_node_prefix": "24"}))}), "kube_network_node_prefix"),
        (json!({"vars": flannel(json!({"kube_network_node_prefix": 26}))}), "62 addresses for 110 pods"),
        (json!({"vars": flannel(json!({})), "PodSubnet": "10.1.0.0/23"}), "each of 3 nodes a /24"),
        (json!({"PodSubnet": "10.1.0.0/25"}), "each of 3 nodes a /26"),
        (json!({"serviceSubnet": "172.0.0.0/11"}), "a /12 to a /28"),
        (json!({"serviceSubnet": "172.0.0.0/29"}), "a /12 to a /28"),
        (json!({"PodSubnet": "10.232.0.0/15"}), "10.233.0.0/18"),
    ] {
        let planned = plan_one_and_two(&change).0;
        assert_eq!(planned["action"], "Refuse", "{change}");
        assert_mentions(text(&planned["message"]), &[part]);
    }
}

#[test]
fn what_lies_just_inside_those_rules_is_accepted() {
    for change in [
        json!({"kubernetesVersion": "1.33.0"}),
        json!({"kubernetesVersion": "1.34.7"}),
        json!({"PodSubnet": "10.1.0.0/24", "serviceSubnet": "172.0.0.0/28"}),
        json!({"PodSubnet": "10.0.0.0/8", "serviceSubnet": "172.16.0.0/12"}),
        json!({"vars": {"helm_enabled": true, "download_localhost": false}}),
        json!({"vars": flannel(json!({"kube_network_node_prefix": 26, "kubelet_max_pods": 62}))}),
    ] {
        assert_eq!(plan_one_and_two(&change).0["action"], "Install", "{change}");
    }
}

#[test]
fn a_cache_that_needs_sudo_without_a_password_is_a_warning() {
    for (user, is_warned) in [("admin", true), ("root", false)] {
        let planned = plan_one_and_two(&json!({"ssh": {"user": user}, "vars": {"download_run_once": true}})).0;
        assert_eq!(planned["action"], "Install");
        assert_eq!(planned["warnings"].to_string().contains("sudo without a password"), is_warned);
    }
}

#[test]
fn the_inventory_has_the_defaults_and_the_endpoint() {
    let change = json!({"controlPlaneEndpoint": "api.example:443", "vars": {"kube_network_plugin": "cilium"}});
    let vars = plan_one_and_two(&change).inventory().vars("worker-2").clone();

    let expected = json!({
        "kube_version": "1.35.4",
        "kube_pods_subnet": "10.233.64.0/18",
        "kube_service_addresses": "10.233.0.0/18",
        "loadbalancer_apiserver": {"address": "api.example", "port": 443},
        "kubeconfig_localhost": true,
        "kube_owner": "root",
    });
    assert_eq!(with(vars.clone(), expected), vars);
}

#[test]
fn an_ipv6_only_cluster_switches_the_stack() {
    let host = RACK.machine(1).at("2001:db8::5").host();
    let vars = plan(&[provisioning("edge", spec(&[1], &[], json!({}))), host]).inventory().vars("master-1").clone();

    let expected = json!({
        "ip6": "2001:db8::5",
        "ipv4_stack": false,
        "ipv6_stack": true,
        "kube_pods_subnet_ipv6": "fd85:ee78:d8a6:8607::1:0/112",
        "kube_service_addresses_ipv6": "fd85:ee78:d8a6:8607::1000/116",
        "enable_nodelocaldns": false,
    });
    assert_eq!(with(vars.clone(), expected), vars);
    assert_eq!((&vars["ip"], &vars["kube_pods_subnet"]), (&Value::Null, &Value::Null));
}
