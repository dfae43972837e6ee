//! `bpa plan --offline`: its inputs, its outputs and its exit statuses.

use crate::harness::*;

#[test]
fn json_has_the_documented_fields() {
    let spec = with(RACK.spec(&[1], &[]), json!({"PodSubnet": "172.21.64.0/18"}));
    let Planned(cluster) = plan(&on_hosts(spec));
    let machine = RACK.machine(1);

    for field in ["name", "namespace", "action", "reason", "message", "podSubnet", "nodes", "inventory"] {
        assert!(cluster.get(field).is_some(), "{field} is missing from {cluster:#}");
    }
    assert_eq!(
        ["name", "namespace", "podSubnet"].map(|field| text(&cluster[field])),
        ["edge", "default", "172.21.64.0/18"]
    );
    let node = json!({
        "name": "master-1", "roles": ["master", "worker"], "mac": machine.mac, "address": machine.address,
        "source": "baremetalhost", "host": "default/machine-1",
    });
    assert_eq!(cluster["nodes"], json!([node]));
}

#[test]
fn json_and_yaml_show_the_job_and_its_playbooks() {
    let objects = on_hosts(with(RACK.spec(&[1], &[]), json!({"installer": "kubespray"})));
    let Planned(cluster) = plan(&objects);
    assert_eq!((text(&cluster["job"]["kind"]), name_of(&cluster["job"])), ("Job", "kubespray-edge"));
    assert_eq!(items(&cluster["request"]["bpa_playbooks"]).last().unwrap(), "change hosts.ini cluster.yml");

    let yaml = bpa("plan --offline -f in.yaml -o yaml", &[("in.yaml", &documents(&objects))]).exits(0).stdout;
    assert_eq!(parse_yaml(&yaml), [json!({"clusters": [cluster]})]);

    let Planned(waiting) = plan(&on_hosts(RACK.spec(&[77], &[])));
    assert_eq!([waiting.get("job"), waiting.get("request")], [Some(&Value::Null); 2]);
}

#[test]
fn text_and_inventory_outputs_say_the_same() {
    let objects = on_hosts(RACK.spec(&[1], &[2]));
    let files = [("in.yaml", &*documents(&objects))];

    let shown = bpa("plan --offline -f in.yaml", &files).exits(0).stdout;
    assert_mentions(shown, &["edge", "Install", "worker-2", &RACK.machine(2).mac, &RACK.machine(2).address]);
    let printed = Inventory::read(&bpa("plan --offline -f in.yaml -o inventory", &files).exits(0).stdout);
    assert_eq!(printed.0, plan(&objects).inventory().0);
}

#[test]
fn a_version_that_nobody_has_checked_is_a_warning_and_no_failure() {
    let spec = with(RACK.spec(&[1], &[]), json!({"installer": "kubeadm", "kubernetesVersion": "1.99.0"}));
    let objects = on_hosts(spec);
    let shown = bpa("plan --offline -f in.yaml", &[("in.yaml", &documents(&objects))]).exits(0).stdout;
    assert_mentions(shown, &["Install", "warning: Kubernetes 1.99 is newer than"]);
    assert_mentions(&plan(&objects).0["warnings"], &["Kubernetes 1.99 is newer than"]);
}

#[test]
fn a_field_that_is_newer_than_the_released_types_is_known_and_spelt_for_the_user() {
    let plan_with = |field: &str| {
        let bare_metal = json!({"image": {"url": "oci://images.example/flatcar"}, field: "ignition"});
        let spec = json!({"pools": [{"name": "cp", "role": "master", "count": 1, "bareMetal": bare_metal}]});
        bpa("plan --offline -f in.yaml", &[("in.yaml", &documents(&on_hosts(spec)))])
    };
    assert_mentions(plan_with("firstBoot").exits(1).stdout, &["WaitingForHosts", "pool cp needs 1"]);
    assert_mentions(plan_with("fristBoot").exits(2).stderr, &["write `firstBoot`"]);
}

#[test]
fn a_waiting_cluster_exits_1_and_prints_no_inventory() {
    let files = [("in.yaml", &*documents(&on_hosts(RACK.spec(&[1], &[77]))))];
    assert_mentions(bpa("plan --offline -f in.yaml", &files).exits(1).stdout, &["WaitingForHosts", "worker-77"]);

    let outcome = bpa("plan --offline -f in.yaml -o inventory", &files).exits(1);
    assert_eq!(outcome.stdout, "");
    assert_mentions(outcome.stderr, &["worker-77"]);
}

#[test]
fn objects_may_come_from_several_files_lists_and_standard_input() {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [RACK.machine(1).host(), RACK.machine(2).host()]});
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("hosts.json"), list.to_string()).unwrap();
    let mut command = isolated(bpa_path(), home.path());
    command.args(["plan", "--offline", "-f", "-", "-f", "hosts.json"]);

    run(&mut command, &provisioning("edge", RACK.spec(&[1], &[2])).to_string()).exits(0);
}

#[test]
fn a_call_or_a_file_that_cannot_be_read_exits_2_and_names_the_cause() {
    let good = documents(&on_hosts(RACK.spec(&[1], &[])));
    let files = [
        ("good.yaml", &*good),
        ("torn.yaml", "kind: [Provisioning\n"),
        ("typo.yaml", &good.replace("mac-address", "mac-adress")),
        ("hosts.yaml", &documents(&[RACK.machine(1).host()])),
        ("page.html", "<html>not leases</html>\n"),
    ];
    for (line, cause) in [
        ("plan --offline", "-f"),
        ("plan --offline -f good.yaml -o xml", "xml"),
        ("plan --offline -f absent.yaml", "absent.yaml"),
        ("plan --offline -f torn.yaml", "torn.yaml"),
        ("plan --offline -f typo.yaml", "mac-adress"),
        ("plan --offline -f hosts.yaml", "Provisioning"),
        ("plan --offline -f good.yaml --leases absent.leases", "absent.leases"),
        ("plan --offline -f good.yaml --leases page.html", "page.html"),
        ("plan -f good.yaml", "KUBECONFIG"),
    ] {
        let outcome = bpa(line, &files).exits(2);
        assert_eq!(outcome.stdout, "", "{line}");
        assert_mentions(outcome.stderr, &[cause]);
    }
}

#[test]
fn evidence_that_conflicts_is_waited_out() {
    let (first, second) = (RACK.machine(1), RACK.machine(2));
    let twin = Machine { mac: first.mac.clone(), ..second.clone() };
    let two_vms_one_mac = [first.virtlet_pod(MULTUS_STATUS), twin.virtlet_pod(MULTUS_STATUS), RACK.machine(3).host()];
    let two_nodes_one_address = [first.host(), second.host(), RACK.machine(3).at(&first.address).host()];

    for machines in [two_vms_one_mac, two_nodes_one_address] {
        let objects = [&[provisioning("edge", RACK.spec(&[1], &[3]))], &machines[..]].concat();
        plan(&objects).assert_held("AddressConflict", &["master-1", &first.address]);
    }
}

#[test]
fn addresses_that_lead_nowhere_are_never_used() {
    for address in ["127.0.0.1", "0.0.0.0", "169.254.1.1", "fe80::1", "::1", ""] {
        let objects = [provisioning("edge", RACK.spec(&[1], &[])), RACK.machine(1).at(address).host()];
        plan(&objects).assert_held("WaitingForHosts", &["master-1"]);
    }
}

#[test]
fn a_node_inside_the_installers_default_subnets_is_refused() {
    for (installer, address) in [("kud", "10.244.64.5"), ("kubeadm", "10.96.0.5"), ("kubespray", "10.233.64.5")] {
        let spec = with(RACK.spec(&[1], &[]), json!({"installer": installer}));
        plan(&[provisioning("edge", spec), RACK.machine(1).at(address).host()])
            .assert_held("InvalidSpec", &["master-1", address]);
    }
}

#[test]
fn commands_that_need_a_cluster_say_so() {
    for line in ["run --listen 127.0.0.1:0", "retry edge", "approve edge"] {
        assert_mentions(bpa(line, &[]).refusal().to_lowercase(), &["kubeconfig"]);
    }
}
