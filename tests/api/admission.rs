//! Bad input is refused at `kubectl apply` where the schema can tell, and in status otherwise.

use crate::harness::*;

const CLIENT_SIDE: &[&str] = &["apply", "-f", "-"];
const SERVER_SIDE: &[&str] = &["apply", "--server-side", "-f", "-"];
const MASTER: &str = "masters: [{m: {mac-address: '02:00:00:00:00:01'}}]";

fn yaml(name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: bpa.akraino.org/v1alpha1\nkind: Provisioning\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"
    )
}

#[test]
fn kubectl_refuses_what_the_schema_can_tell() {
    let site = Site::stopped(&[]);
    let mac = |mac: &str| format!("masters: [{{m: {{mac-address: {mac}}}}}]");
    let beside_master = |field: &str| format!("{MASTER}, {field}");
    let cases: [(String, &[&str]); 17] = [
        ("masters: []".into(), &["masters is empty", "mac-address"]),
        ("PodSubnet: 10.0.0.0/16".into(), &["masters is empty"]),
        (mac("'02:00:00:00:00'"), &["spec.masters[0]", "mac-address", "six pairs"]),
        (mac("'02:00:00:00:00:0g'"), &["mac-address", "not a MAC address"]),
        (mac("'00:00:00:00:00:00'"), &["mac-address", "all-zero"]),
        (mac("'FF-FF-FF-FF-FF-FF'"), &["mac-address", "broadcast"]),
        (mac("525400123456"), &["mac-address", "string"]),
        ("masters: [{m: {mac-adress: '02:00:00:00:00:01'}}]".into(), &["mac-adress"]),
        ("masters: [{'w[1:3]': {mac-address: '02:00:00:00:00:01'}}]".into(), &["spec.masters[0]", "lower-case"]),
        (beside_master("PodSubnet: 10.0.0.0"), &["spec.PodSubnet", "prefix length"]),
        (beside_master("podSubnet: 10.0.0.0/16"), &["podSubnet"]),
        (beside_master("KUDPlugins: ['onap4k8s; touch x']"), &["spec.KUDPlugins", "item of its own"]),
        (beside_master("KUDPlugins: [istio], installer: kubeadm"), &["KUDPlugins", "installer: kud"]),
        (beside_master("installer: kops"), &["spec.installer", "kubeadm"]),
        (beside_master("installer: kubespray, kubernetesVersion: '1.34'"), &["spec.kubernetesVersion", "1.34.3"]),
        (beside_master("ssh: {user: '-oProxyCommand=x'}"), &["spec.ssh.user", "not a user name"]),
        (beside_master("ssh: {port: 65536}"), &["spec.ssh.port", "65535"]),
    ];
    for (spec, parts) in &cases {
        for apply in [CLIENT_SIDE, SERVER_SIDE] {
            assert_mentions(site.kubectl(apply, &yaml("bad", spec)).refusal(), parts);
        }
    }
    assert_eq!(site.list("Provisioning", ""), [Value::Null; 0]);
}

#[test]
fn every_spelling_of_a_mac_names_the_same_machine() {
    let site = Site::with_hosts(&[1, 2, 3, 4, 5]);
    let digits = |slot| site.machine(slot).mac.replace(':', "");
    let dotted = |digits: String| format!("{}.{}.{}", &digits[..4], &digits[4..8], &digits[8..]);
    let spellings = [
        site.machine(1).mac.to_uppercase(),
        site.machine(2).mac.replace(':', "-"),
        dotted(digits(3)),
        digits(4),
        format!(" {} ", site.machine(5).mac),
    ];
    let node = |(index, mac)| json!({format!("m{index}"): {"mac-address": mac, "cpu": 8, "memory": "32Gi", "sriov": true, "qat": false}});
    let edge = site.apply("edge", json!({"masters": spellings.iter().enumerate().map(node).collect::<Vec<_>>()}));

    edge.await_reason("Installing");
    assert_eq!(column(&edge.status()["nodes"], "mac"), [1, 2, 3, 4, 5].map(|slot| site.machine(slot).mac));
}

#[test]
fn a_master_named_with_a_null_value_is_a_worker_however_it_is_applied() {
    let site = Site::with_hosts(&[1, 2, 3, 4, 5, 6]);
    for (slot, apply) in [(1, CLIENT_SIDE), (3, SERVER_SIDE), (5, &["create", "-f", "-"])] {
        let (name, first, second) = (format!("{}-{slot}", site.name), site.machine(slot), site.machine(slot + 1));
        let spec =
            format!("masters: [{}, {}], workers: [{{second: null}}]", first.entry("first"), second.entry("second"));
        site.kubectl(apply, &yaml(&name, &spec)).exits(0);

        let cluster = site.cluster_of(&site.get("Provisioning", &name));
        cluster.await_reason("Installing");
        assert_eq!(cluster.node("first")["roles"], json!(["master"]), "{apply:?}");
        assert_eq!(cluster.node("second")["roles"], json!(["master", "worker"]), "{apply:?}");
    }
}

#[test]
fn what_only_the_operator_can_tell_is_refused_in_status_and_harms_no_other_cluster() {
    let site = Site::with_hosts(&[1, 2]);
    let machine = site.machine(1);
    let cases: [(&str, Value, &[&str]); 6] = [
        ("nameless", json!({"workers": [{}]}), &["spec.workers[0]", ": {}"]),
        ("no-mac", json!({"workers": [{"stray": {}}]}), &["stray", "mac-address"]),
        ("twins", json!({"workers": [machine.entry("twin")]}), &["twin", "master-1", &machine.mac]),
        ("overlap", json!({"PodSubnet": "198.18.0.0/16"}), &["master-1", &machine.address, "198.18.0.0/16"]),
        ("jinja", json!({"vars": {"motd": "{{ 1 }}"}}), &["spec.vars", "motd"]),
        ("reserved", json!({"vars": {"ansible_host": "x"}}), &["spec.vars", "ansible_host"]),
    ];
    for (name, change, parts) in &cases {
        let cluster = site.apply(name, with(site.spec(&[1], &[]), change.clone()));
        cluster.await_message("InvalidSpec", parts);
        assert_eq!(cluster.condition("Stalled")["status"], "True");
    }
    site.install(site.spec(&[2], &[]));
    assert_eq!((site.list("Job", "").len(), site.claim_on(1)), (1, Value::Null));

    let corrected = site.cluster("twins");
    corrected.edit(json!({"workers": []}));
    corrected.await_job(1);
}

#[test]
fn kubectl_explain_describes_the_fields() {
    let site = Site::stopped(&[]);
    let explained = eventually(|| {
        // The API server publishes a new CRD's schema some time after it serves it.
        let outcome = site.kubectl(&["explain", "provisioning.spec"], "");
        if outcome.code == Some(0) { Ok(outcome.stdout) } else { Err(outcome.stderr) }
    });
    assert_mentions(&explained, &["masters", "mac-address", "PodSubnet", "KUDPlugins"]);
    assert!(!explained.contains("<no description>"), "{explained}");
}

#[test]
fn every_example_applies() {
    let site = Site::stopped(&[]);
    for apply in [CLIENT_SIDE, SERVER_SIDE] {
        let files = [repo("examples"), repo("examples/site")].map(|folder| files_in(&folder, "yaml")).concat();
        let documents: Vec<String> = files.iter().map(read).collect();
        let applied = site.kubectl(&[apply, &["--dry-run=server"]].concat(), &documents.join("---\n")).exits(0);
        assert!(applied.stdout.lines().count() >= files.len(), "{applied:#?}");
        assert_eq!(applied.stderr, "");
    }
}
