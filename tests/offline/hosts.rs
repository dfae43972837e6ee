//! `bpa hosts`, and addresses from files of every kind through to the inventory.

use crate::harness::*;

/// Slot 1 is metal with a newer lease, 2 has only a lease, 3 an expired one, and 4 is a VM.
fn hosts(arguments: &str) -> Outcome {
    let claim = json!({"spec": {"consumerRef": {"kind": "Metal3Machine", "namespace": "capi", "name": "m"}}});
    let objects = documents(&[with(RACK.machine(1).host(), claim), RACK.machine(4).instance()]);
    let leases = [RACK.machine(1).at("198.18.0.91").lease(), RACK.machine(2).lease(), RACK.machine(3).lease_for(-60)];
    bpa(
        &format!("hosts -f in.yaml --leases leases {arguments}"),
        &[("in.yaml", &objects), ("leases", &leases.concat())],
    )
}

#[test]
fn every_known_mac_is_listed_with_its_address_source_object_state_and_owner() {
    let expected = "\
MAC                 ADDRESS       SOURCE     OBJECT              STATE         OWNER
02:ab:00:00:00:01   198.18.0.91   lease      leases              provisioned   Metal3Machine capi/m
02:ab:00:00:00:02   198.18.0.2    lease      leases              leased        <none>
02:ab:00:00:00:03   <none>        lease      leases              expired       <none>
02:ab:00:00:00:04   198.18.0.4    kubevirt   default/machine-4   running       <none>
";
    assert_eq!(hosts("").exits(0).stdout, expected);
    assert_mentions(hosts("-o wide").exits(0).stdout, &["BAREMETALHOST", "default/machine-1", "the lease expired at"]);
}

#[test]
fn json_and_yaml_say_the_same() {
    let without_times = |mut data: Value| {
        let hosts = data["hosts"].as_array_mut().unwrap().iter_mut();
        hosts
            .map(|host| ["mac", "address", "source", "object", "state", "owner"].map(|field| host[field].take()))
            .collect::<Vec<_>>()
    };
    let json = without_times(hosts("-o json").exits(0).json());
    assert_eq!(json!(json[1]), json!([RACK.machine(2).mac, "198.18.0.2", "lease", "leases", "leased", null]));
    assert_eq!(json, without_times(parse_yaml(&hosts("-o yaml").exits(0).stdout).remove(0)));
}

#[test]
fn one_mac_is_explained_with_all_its_evidence() {
    let explained = hosts("02AB.0000.0001 -o json").exits(0).json();
    assert_eq!(column(&explained["evidence"], "address"), ["198.18.0.91", "198.18.0.1"]);
    assert_eq!([0, 1].map(|piece| explained["evidence"][piece]["chosen"] == true), [true, false]);
    assert_mentions(
        hosts("02:ab:00:00:00:01").exits(0).stdout,
        &["chosen: a lease ranks above what inspection saw", "BareMetalHost default/machine-1"],
    );
    assert_mentions(hosts("02:ab:00:00:00:03").exits(1).stdout, &["198.18.0.3", "--accept-expired-leases"]);
    hosts("02:ab:00:00:00:03 --accept-expired-leases").exits(0);
}

#[test]
fn an_unknown_mac_is_given_the_nearest_known_ones() {
    let unknown = hosts("02:ab:00:00:01:02 -o json").exits(1).json();
    assert_eq!((&unknown["state"], &unknown["nearest"][0]), (&json!("unknown"), &json!(RACK.machine(2).mac)));
    assert_mentions(hosts("02:ab:00:00:01:02").exits(1).stdout, &["Nearest known MACs", "198.18.0.2"]);
    assert_mentions(hosts("02:ab").exits(2).stderr, &["not a MAC address"]);
}

#[test]
fn a_namespace_limits_whose_vms_are_believed() {
    let objects = documents(&[with(RACK.machine(4).instance(), json!({"metadata": {"namespace": "vms"}}))]);
    let ask = |flags| bpa(&format!("hosts {} -f in.yaml {flags}", RACK.machine(4).mac), &[("in.yaml", &objects)]);
    ask("").exits(0);
    assert_mentions(ask("-n edge").exits(1).stdout, &["--vm-namespace"]);
    ask("-n edge --vm-namespace vms").exits(0);
}

#[test]
fn a_lease_file_alone_needs_no_cluster_and_a_bad_one_is_an_error() {
    let read = |leases: &str| bpa("hosts --leases leases", &[("leases", leases)]);
    assert_mentions(read(&RACK.machine(1).lease()).exits(0).stdout, &["198.18.0.1"]);
    assert_mentions(read("<html>\n").exits(2).stderr, &["leases: line 1: not a lease file"]);
    assert_mentions(read("lease 198.18.0.1 {\n").exits(0).stderr, &["line 1", "cut short"]);
}

#[test]
fn a_file_that_is_understood_only_in_part_is_named() {
    let mac = RACK.machine(1).mac;
    for (leases, cause) in [
        (format!("host a {{ hardware ethernet {mac}; fixed-address a.example; }}\n"), "a DNS name is not looked up"),
        (format!("group {{ host a {{ hardware ethernet {mac}; }} }}\n"), "has no IP address"),
        ("duid 00:01\n0 77 2001:db8::5 a *\n".into(), "name no MAC"),
        ("ia-na \"a\" { iaaddr 2001:db8::5 { ends never; } }\n".into(), "name no MAC"),
        ("# br0 000300010200000000aa 1 a -1 5 128 2001:db8::5/128\n".into(), "name no MAC"),
    ] {
        let outcome = bpa(&format!("hosts {mac} --leases router"), &[("router", &leases)]).exits(1);
        assert_mentions(outcome.stdout, &["lease file router", cause]);
    }
}

#[test]
fn a_machine_is_listed_where_its_clusters_plan_finds_it() {
    let [torn, written] = [1, 2].map(|slot| RACK.machine(slot));
    let leases = [torn.lease(), torn.at("203.0.113.1").lease()].concat();
    let ask = |spec: Value| {
        let objects = documents(&[provisioning("edge", with(RACK.spec(&[1], &[]), spec))]);
        bpa("hosts -f in.yaml --leases leases -o json", &[("in.yaml", &objects), ("leases", &leases)]).exits(0).json()
    };
    assert_mentions(&ask(json!({}))["hosts"][0]["message"], &["198.18.0.1, which is preferred to 203.0.113.1"]);

    let worker = json!({"w1": {"mac-address": written.mac, "address": "203.0.113.2"}});
    let listed = ask(json!({"nodeSubnet": "203.0.113.0/24", "workers": [worker]}));
    assert_eq!(column(&listed["hosts"], "address"), ["203.0.113.1", "203.0.113.2"]);
    assert_eq!(column(&listed["hosts"], "source"), ["lease", "spec"]);
}

#[test]
fn a_lease_config_map_in_a_file_is_read_if_it_has_the_label() {
    let machine = RACK.machine(1);
    let ask = |labels: Value, content: Value| {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "far", "labels": labels}});
        bpa(&format!("hosts {} -f in.yaml", machine.mac), &[("in.yaml", &with(map, content).to_string())])
    };
    let label = || json!({"bpa.akraino.org/leases": "true"});
    let kea =
        format!("address,hwaddr,valid_lifetime,expire,state\n{},{},60,4102444800,0", machine.address, machine.mac);
    assert_mentions(ask(label(), json!({"data": {"kea": kea}})).exits(0).stdout, &["lease ConfigMap default/far"]);
    ask(json!({}), json!({"data": {"kea": kea}})).exits(1);
    for (content, cause) in [
        (json!({"data": {"a": "lease 198.18.0.1 {"}}), "a: line 1: the last record is cut short"),
        (json!({"data": {"a": 7}}), "a: it is not text"),
        (json!({"binaryData": {"a": "?"}}), "a: it is not base64"),
    ] {
        assert_mentions(ask(label(), content).exits(1).stdout, &["default/far cannot be read", cause]);
    }
}

#[test]
fn ipv6_only_hosts_of_every_source_reach_the_inventory() {
    let [metal, pod, instance, kea, libvirt] =
        [1, 2, 3, 4, 5].map(|slot| RACK.machine(slot).at(&format!("2001:db8::{slot}")));
    let cluster = provisioning("edge", kubeadm(RACK.spec(&[1], &[2, 3, 4, 5])));
    let objects = documents(&[cluster, metal.host(), pod.virtlet_pod(MULTUS_STATUS), instance.instance()]);
    let csv = format!("address,valid_lifetime,expire,lease_type,hwaddr\n{},60,4102444800,0,{}\n", kea.address, kea.mac);
    let status = json!([{"ip-address": libvirt.address, "mac-address": libvirt.mac, "expiry-time": 0}]).to_string();
    let files = [("in.yaml", &*objects), ("kea.csv", &csv), ("virbr0.status", &status)];
    let planned = bpa("plan --offline -f in.yaml --leases kea.csv --leases virbr0.status -o inventory", &files);

    let inventory = Inventory::read(&planned.exits(0).stdout);
    for (slot, node) in (1..).zip(["master-1", "worker-2", "worker-3", "worker-4", "worker-5"]) {
        let address = format!("2001:db8::{slot}");
        assert_eq!((inventory.address(node), text(&inventory.vars(node)["ip6"])), (&*address, &*address));
    }
}

#[test]
fn the_lease_overlay_mounts_the_folder_that_it_names_read_only() {
    let home = tempfile::tempdir().unwrap();
    let built = run(isolated(tool("kubectl"), home.path()).arg("kustomize").arg(repo("deploy/leases")), "").exits(0);
    let objects = json!(parse_yaml(&built.stdout));
    let pod = &find(&objects, "kind", "Deployment")["spec"]["template"]["spec"];
    let [operator] = items(&pod["containers"]) else { panic!("expected one container in {pod:#}") };
    let mount =
        find(&operator["volumeMounts"], "mountPath", text(&find(&operator["env"], "name", "BPA_LEASES")["value"]));
    assert_eq!(mount["readOnly"], true);
    assert_eq!(find(&pod["volumes"], "name", text(&mount["name"]))["hostPath"]["type"], "Directory");
}
