//! Specs that are refused, and what the user is told.

use serde_json::{Value, json};

use super::site::*;
use crate::{crd::Reason, domain::*, planner::Action};

fn refusal(fields: Value) -> String {
    let mut site = Site::new(kubeadm("m1:1", ""));
    site.edit(fields);
    let plan = site.plan();
    assert_eq!(plan.action, Action::Refuse, "{:?}", plan.decision);
    assert!(plan.effects.is_empty());
    plan.decision.message
}

#[test]
fn each_refusal_names_the_field_and_the_fix() {
    for (fields, field, fix) in [
        (json!({"masters": []}), "spec.masters", "add one"),
        (json!({"masters": nodes("m1")}), "spec.masters[0]", "no mac-address"),
        (json!({"masters": nodes("m1:1 m1:2")}), "spec.masters[1]", "listed twice"),
        (json!({"workers": nodes("m1 m1")}), "spec.workers[1]", "listed twice"),
        (json!({"workers": nodes("w1:1")}), "spec.workers[0]", "both have the MAC"),
        (json!({"workers": nodes("m1:2")}), "spec.workers[0]", "write `m1: {}`"),
        (json!({"workers": nodes("w1")}), "spec.workers[0]", "the name of a master"),
        (json!({"workers": [{}]}), "spec.workers[0]", "master-1: {}"),
        (json!({"workers": [{"w1": {"mac-address": 525400123456_u64}}]}), "spec.workers[0].w1.mac-address", "quotes"),
        (json!({"workers": [{"w1": {"mac-address": "02:00"}}]}), "spec.workers[0].w1.mac-address", "six pairs"),
        (json!({"PodSubnet": "10.1.2.3/16"}), "spec.PodSubnet", "write 10.1.0.0/16"),
        (json!({"PodSubnet": "010.1.0.0/16"}), "spec.PodSubnet", "not a network"),
        (json!({"PodSubnet": "192.0.0.0/16"}), "spec.PodSubnet", "192.0.2.1 lies inside"),
        (json!({"PodSubnet": "10.0.0.0/8"}), "spec.PodSubnet", "overlaps the service subnet 10.96.0.0/12"),
        (json!({"PodSubnet": "10.100.0.0/16"}), "spec.PodSubnet", "overlaps the service subnet 10.96.0.0/12"),
        (json!({"PodSubnet": "10.1.0.0/24", "workers": nodes("w1:2")}), "spec.PodSubnet", "too small"),
        (json!({"PodSubnet": "fd00::/56"}), "spec.PodSubnet", "not IPv4"),
        (json!({"kubernetesVersion": "1.34"}), "spec.kubernetesVersion", "all three numbers"),
        (json!({"kubernetesVersion": "1.20.7"}), "spec.kubernetesVersion", "from 1.33.0"),
        (json!({"controlPlaneEndpoint": "https://api:6443"}), "spec.controlPlaneEndpoint", "without a scheme"),
        (json!({"ssh": {"user": "-oProxyCommand=x"}}), "spec.ssh.user", "not a user name"),
        (json!({"ssh": {"user": "lab\\"}}), "spec.ssh.user", "not a user name"),
        (json!({"ssh": {"user": "u".repeat(256)}}), "spec.ssh.user", "limit of 255"),
        (json!({"ssh": {"port": 65536}}), "spec.ssh.port", "1 to 65535"),
        (json!({"KUDPlugins": ["istio"]}), "spec.KUDPlugins", "installer: kud"),
        (json!({"KUDPlugins": ["--cluster"]}), "spec.KUDPlugins[0]", "not a plugin's name"),
    ] {
        let message = refusal(fields);
        assert!(message.contains(field) && message.contains(fix), "{message}");
    }
}

#[test]
fn a_value_of_the_wrong_shape_is_shown_the_form_to_write() {
    let line = r#"`- rack-1: {mac-address: "02:00:00:00:00:07"}`"#;
    let many =
        Value::from_iter((0..101).map(|n| json!({format!("m{n}"): {"mac-address": format!("0200000001{n:02x}")}})));
    for (fields, field, fix) in [
        (json!({"workers": [{"name": "rack-1", "mac-address": mac(7)}]}), "spec.workers[0]", line),
        (json!({"workers": [{"hostname": "rack-1", "macAddress": mac(7)}]}), "spec.workers[0]", line),
        (json!({"workers": [{"rack-1": mac(7)}]}), "spec.workers[0]", line),
        (json!({"workers": [{"rack-1": null, "mac-address": mac(7)}]}), "spec.workers[0]", line),
        (json!({"workers": [{"rack-1": [{"mac-address": mac(7)}]}]}), "spec.workers[0]", line),
        (json!({"workers": {"rack-1": {"mac-address": mac(7)}}}), "spec.workers", line),
        (json!({"workers": ["rack-1"]}), "spec.workers[0]", "`- rack-1: {mac-address: \"MAC\"}`"),
        (json!({"masters": [{"m1": {}, "workers": nodes("w1:2")}]}), "spec.masters[0]", "in line with `masters:`"),
        (json!({"masters": many}), "spec.masters", "limit of 100 items"),
        (json!({"serviceSubnet": ["10.9.0.0/16"]}), "spec.serviceSubnet", "write \"10.9.0.0/16\", with no brackets"),
        (json!({"PodSubnet": ["10.9.0.0/16", "fd00::/56"]}), "spec.PodSubnet", "such as 172.21.64.0/18"),
        (json!({"kubernetesVersion": 1.34}), "spec.kubernetesVersion", "all three numbers"),
        (json!({"KUDPlugins": "a, b"}), "spec.KUDPlugins", r#"write ["a","b"]"#),
        (json!({"installer": "Kubeadm"}), "spec.installer", "write `kubeadm`"),
        (json!({"requireApproval": true}), "spec.requireApproval", "one of Removals, Always, Never"),
        (json!({"ssh": "core"}), "spec.ssh", "user: ..."),
        (json!({"ssh": {"port": "22"}}), "spec.ssh.port", "without quotes"),
        (json!({"vars": ["a=b"]}), "spec.vars", "{NAME: VALUE}"),
        (json!({"pools": [{"name": "a", "role": "worker"}]}), "spec.pools[0]", "`count` is missing"),
    ] {
        let message = refusal(fields);
        assert!(message.starts_with(&format!("{field}: ")) && message.contains(fix), "{message}");
    }
}

#[test]
fn metadata_that_kubernetes_would_refuse_is_named() {
    for (metadata, field) in [
        (json!({"name": "Shop"}), "metadata.name"),
        (json!({"name": "shop_2", "labels": {"cluster": "shop"}}), "metadata.name"),
        (json!({"name": "shop", "namespace": "a.b"}), "metadata.namespace"),
        (json!({"name": "shop", "labels": {"cluster": "Shop"}}), "metadata.labels.cluster"),
        (json!({"name": "shop", "labels": {"site": "north hall"}}), "metadata.labels.site"),
        (json!({"name": "shop", "annotations": {"a b": ""}}), "metadata.annotations"),
    ] {
        let mut object = provisioning(kubeadm("m1:1", ""));
        object.metadata = serde_json::from_value(metadata).unwrap();
        let message = ClusterSpec::parse(&object).unwrap_err();
        assert!(message.starts_with(&format!("{field}: ")), "{message}");
    }
}

#[test]
fn an_endpoint_may_leave_out_its_port_or_be_an_ipv6_address() {
    for (written, meant) in [
        ("API.example", "api.example:6443"),
        ("192.0.2.200:443", "192.0.2.200:443"),
        ("fd00::1", "[fd00::1]:6443"),
        ("[fd00::1]", "[fd00::1]:6443"),
        ("[fd00::1]:443", "[fd00::1]:443"),
    ] {
        let spec =
            ClusterSpec::parse(&provisioning(json!({"masters": nodes("m1:1"), "controlPlaneEndpoint": written})));
        assert_eq!(spec.unwrap().settings.endpoint.unwrap().to_string(), meant);
    }
}

#[test]
fn a_name_that_kubectl_dropped_is_recovered_from_its_annotation() {
    let mut site = Site::new(json!({"masters": nodes("m1:1 m2:2 m3:3"), "workers": [{}]}));
    site.annotate("kubectl.kubernetes.io/last-applied-configuration", r#"{"spec": {"workers": [{"m2": null}]}}"#);
    let plan = site.plan();
    assert_eq!(plan.decision.reason, Reason::Installing);
    assert!(plan.inventory.unwrap().contains("[kube-node]\nm2\n\n"));
}

#[test]
fn packages_that_could_be_read_as_anything_but_one_package_are_refused() {
    let parse = |item: Value| PackageLists::parse(&provisioning(json!({"masterSoftware": [item]})));
    for item in [
        json!("curl-"),
        json!("-y"),
        json!("a b"),
        json!("a*"),
        json!("./x.deb"),
        json!({"jq": {"version": 1.5}}),
        json!(7),
    ] {
        assert!(parse(item.clone()).unwrap_err().starts_with("spec.masterSoftware[0]"), "{item}");
    }
    let packages = parse(json!({"g++": {"version": "4:12.2.0-3"}})).unwrap();
    assert_eq!(
        packages.for_roles(Roles::Both),
        Ok(vec![Package { name: "g++".into(), version: Some("4:12.2.0-3".into()) }])
    );
    assert_eq!(packages.for_roles(Roles::Worker), Ok(Vec::new()));
}
