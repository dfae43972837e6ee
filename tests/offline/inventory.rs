//! What a user writes is what Ansible reads.

use crate::harness::*;

const INSTALLERS: [&str; 3] = ["kud", "kubeadm", "kubespray"];

fn plan_with(installer: &str, change: Value) -> Planned {
    plan(&on_hosts(with(RACK.spec(&[1], &[2]), with(json!({"installer": installer}), change))))
}

#[test]
fn variables_read_back_as_they_were_written() {
    let texts = [
        "4711.",
        "1.30",
        "77#x",
        "a b",
        "it's",
        "123456",
        "007",
        "1e3",
        "0x10",
        "1_000",
        "1,2",
        "True",
        "true",
        "None",
        "ab#cd",
        "a\\b",
        "a\\",
        "\"quoted\"",
        "'",
        "",
        " padded ",
        "[1]",
        "{'a': 1}",
        "a=b",
        "; x",
        "$(id)",
        "`id`",
        "-1",
        "1-2",
        "b'x'",
        "...",
        "10.0.0.5",
        "fd00::5",
        "10.0.0.0/8",
        "žluťoučký 🐎",
    ];
    let mut vars: serde_json::Map<_, _> =
        (0..).zip(texts).map(|(n, text)| (format!("text_{n}"), json!(text))).collect();
    let typed =
        json!({"count": 3, "ratio": -1.5, "on": true, "list": ["1.30", 2, "a#b"], "map": {"it's": {"deep": [false]}}});
    vars.extend(typed.as_object().unwrap().clone());

    for installer in INSTALLERS {
        let inventory = plan_with(installer, json!({"vars": vars})).inventory();
        for (name, value) in &vars {
            assert_eq!(inventory.vars("worker-2")[name], *value, "{name} for {installer}");
        }
    }
}

#[test]
fn jinja_line_breaks_and_the_operators_own_variables_are_refused() {
    let live = ["{{ 1 }}", "{% if 1 %}", "{# x", "a\nb", "a\rb", "a\u{c}b", "a\u{85}b", "a\u{2028}b"];
    let values = live.map(|text| json!(text)).into_iter().chain([json!([{"deep": "{{ 1 }}"}]), json!({"{{ 1 }}": 1})]);
    let names = ["ansible_host", "ansible_ssh_common_args", "bpa_nodes", "kube_pods_subnet", "ip", "a b", "a=b"];
    for (name, value) in values.map(|value| ("motd", value)).chain(names.map(|name| (name, json!("x")))) {
        plan_with("kubeadm", json!({"vars": {name: value}})).assert_held("InvalidSpec", &["spec.vars", name]);
    }
}

#[test]
fn node_names_that_ansible_would_misread_are_refused() {
    for name in ["w[1:3]", "h:2222", "a b", "#x", "all", "ungrouped", "localhost", "etcd"] {
        for installer in INSTALLERS {
            let planned = plan_with(installer, json!({"workers": [RACK.machine(2).entry(name)]}));
            assert_eq!(planned.0["action"], "Refuse", "{name} for {installer}");
            assert_mentions(text(&planned.0["message"]), &[name]);
        }
    }
}

#[test]
fn kubeadm_and_kubespray_get_todays_group_names_and_a_version_without_its_v() {
    for installer in ["kubeadm", "kubespray"] {
        let change = json!({"kubernetesVersion": "v1.34.1", "ssh": {"user": "1234", "port": 2222}});
        let inventory = plan_with(installer, change).inventory();

        assert_eq!(
            (inventory.hosts("kube_control_plane"), inventory.hosts("etcd")),
            (vec!["master-1"], vec!["master-1"])
        );
        assert_eq!(inventory.hosts("kube_node"), ["worker-2"]);
        assert_eq!(inventory.children("k8s_cluster"), ["kube_control_plane", "kube_node"]);
        let (vars, address) = (inventory.vars("master-1"), RACK.machine(1).address);
        assert_eq!((inventory.address("master-1"), text(&vars["ip"])), (&*address, &*address));
        assert_eq!((&vars["ansible_user"], &vars["ansible_port"]), (&json!("1234"), &json!(2222)));
        assert_eq!((text(&vars["kube_version"]), text(&vars["etcd_member_name"])), ("1.34.1", "etcd1"));
    }
}

#[test]
fn what_an_installer_would_reject_late_is_refused_before_any_job() {
    for (installer, change, part) in [
        ("kubespray", json!({"kubernetesVersion": "1.34"}), "kubernetesVersion"),
        ("kubespray", json!({"kubernetesVersion": "1.20.7"}), "kubernetesVersion"),
        ("kubespray", json!({"vars": {"kube_network_plugin": "weave"}}), "kube_network_plugin"),
        ("kubeadm", json!({"PodSubnet": "10.0.0.0/8", "serviceSubnet": "10.96.0.0/12"}), "10.96.0.0/12"),
        ("kubeadm", json!({"PodSubnet": "10.97.0.0/16", "serviceSubnet": "10.96.0.0/12"}), "10.96.0.0/12"),
        ("kubeadm", json!({"PodSubnet": "10.1.0.0/24"}), "PodSubnet"),
        ("kud", json!({"PodSubnet": "10.1.2.3/16"}), "10.1.0.0/16"),
    ] {
        let planned = plan_with(installer, change.clone());
        assert_eq!(planned.0["action"], "Refuse", "{change} for {installer}");
        assert_mentions(text(&planned.0["message"]), &[part]);
    }
}

#[test]
fn an_ipv6_only_host_gets_its_address_and_ipv6_subnets() {
    let machine = RACK.machine(1).at("2001:db8::5");
    let inventory = plan(&[provisioning("edge", kubeadm(RACK.spec(&[1], &[]))), machine.host()]).inventory();

    assert_eq!(
        (inventory.address("master-1"), text(&inventory.vars("master-1")["ip6"])),
        ("2001:db8::5", "2001:db8::5")
    );
    assert_eq!(inventory.vars("master-1")["kube_pods_subnet"], "fd00:10:244::/56");
}

#[test]
fn a_directorys_login_names_reach_ansible_as_written() {
    for user in ["cluster-installer@branch-offices.lab.example", r"LAB\nodes", "LAB+nodes"] {
        let spec = with(kubeadm(RACK.spec(&[1], &[])), json!({"ssh": {"user": user}}));
        assert_eq!(plan(&on_hosts(spec)).inventory().vars("master-1")["ansible_user"], user);
    }
}
