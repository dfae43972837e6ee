//! The `bpa` plugin, subnets of nested clusters, and `bpa tree`. A control plane of its own stands for the new cluster.

use crate::harness::*;

/// Plays the kubelet for the operator's pods.
fn run_pods(system: &Namespace) {
    for pod in system.list("Pod", "").iter().filter(|pod| pod["status"]["phase"] != "Running") {
        let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        // The Deployment may have replaced it already.
        system.kubectl(
            &["patch", "pod", name_of(pod), "--subresource=status", "-p", &json!({"status": ready}).to_string()],
            "",
        );
    }
}

#[test]
fn the_plugin_puts_an_operator_with_its_own_key_into_the_new_cluster_and_keeps_it_current() {
    let site = Site::stopped(&[1]);
    let system = Namespace { plane: ControlPlane::start(&["--without-deploy"]), name: "bpa-system".into() };
    let default = system.beside("default");
    site.start(&["--operator-image", "images.example/bpa:1", "--image-mirror", "http://mirror.example"]);
    let spec = with(site.spec(&[1], &[]), json!({"KUDPlugins": ["bpa"], "PodSubnet": "172.21.64.0/18"}));
    let edge = site.apply("edge", served_by(&system.plane.admin_kubeconfig(), spec));
    let reporter = Reporter::start(&site, &edge.await_job(1));
    reporter.announce(&edge, "Installing");
    reporter.hand("kubeconfig", &system.plane.admin_kubeconfig().to_string());
    reporter.stop();
    site.succeed(&edge.await_job(1));
    edge.await_message("WaitingForOperator", &["bpa-system/bpa-operator", "not rolled out"]);

    let container = || {
        system.get("Deployment", "bpa-operator")["spec"]["template"]["spec"]["containers"]
            .get(0)
            .cloned()
            .unwrap_or_default()
    };
    let setting = |name| find(&container()["env"], "name", name)["value"].clone();
    assert_eq!(
        [setting("BPA_IMAGE_MIRROR"), setting("BPA_PARENT_POD_SUBNET")],
        ["http://mirror.example", "172.21.64.0/18"]
    );
    let await_ready = || {
        until(
            || {
                run_pods(&system);
                edge.condition("Ready")
            },
            |ready| ready["status"] == "True",
        );
    };
    await_ready();
    let key = default.get("Secret", SSH_SECRET)["data"].take();
    assert_eq!(decode(&key["id_rsa.pub"]).trim(), edge.status()["operatorPublicKey"]);
    assert_ne!(decode(&key["id_rsa"]), read(site.file("id_rsa")));

    default.create(provisioning("inner", site.spec(&[7], &[])));
    let tree = site.bpa(&["tree"], "").exits(0).stdout;
    assert_mentions(
        &tree,
        &[&format!("└─ cluster {}/edge", site.name), "   ├─ node master-1", "   └─ cluster default/inner"],
    );
    assert_eq!(site.bpa(&["tree", "-o", "json"], "").json()["clusters"][0]["clusters"][0]["name"], "inner");

    system.delete("Deployment", "bpa-operator");
    until(container, |container| container["image"] == "images.example/bpa:1");
    site.kill_operator();
    site.start(&["--operator-image", "images.example/bpa:2"]);
    until(container, |container| container["image"] == "images.example/bpa:2");
    assert_eq!(setting("BPA_IMAGE_MIRROR"), Value::Null);
    await_ready();
    assert_eq!(default.get("Secret", SSH_SECRET)["data"], key, "VMs may trust the key");
    edge.assert_jobs_stay_at(1);
}

#[test]
fn a_cluster_that_manages_itself_ends_the_tree() {
    let site = Site::with_hosts(&[1]);
    site.install_with_kubeconfig("edge", site.spec(&[1], &[]), &site.plane.admin_kubeconfig());
    assert_mentions(site.bpa(&["tree"], "").exits(0).stdout, &["Installed (manages itself)"]);
}

#[test]
fn vms_keep_clear_of_the_parents_ranges_and_auto_never_changes() {
    let site = Site::stopped(&[]);
    [1, 2].into_iter().for_each(|slot| drop(site.create(site.machine(slot).virtlet_pod(MULTUS_STATUS))));
    site.start(&["--parent-pod-subnet", "10.128.0.0/16"]);
    let on = |slot, subnet: &str| with(kubeadm(site.spec(&[slot], &[])), json!({"PodSubnet": subnet}));
    let first = site.apply("first", on(1, "10.128.64.0/18"));
    first.await_message("InvalidSpec", &["10.128.64.0/18", "parent cluster's pod range 10.128.0.0/16"]);

    first.edit(json!({"PodSubnet": "auto"}));
    let second = site.apply("second", on(2, "auto"));
    let picked = [&first, &second].map(|cluster| {
        cluster.complete(1);
        text(&cluster.status()["podSubnet"]).parse::<ipnet::IpNet>().unwrap()
    });
    let parent: ipnet::IpNet = "10.128.0.0/16".parse().unwrap();
    assert!(picked[0] != picked[1] && !picked.iter().any(|subnet| parent.contains(subnet)), "{picked:?}");
    assert_mentions(first.hosts_ini(), &[&picked[0].to_string()]);
    // This range is the test control plane's own, read from its ServiceCIDR.
    first.await_status_mentioning(&["10.96.0.0/12 overlaps the parent cluster's service range 10.96.0.0/24"]);

    site.kill_operator();
    site.start(&["--parent-pod-subnet", &picked[0].to_string()]);
    first.assert_jobs_stay_at(1);
    assert_eq!((&first.status()["podSubnet"], &first.status()["phase"]), (&json!(picked[0]), &json!("Ready")));
}
