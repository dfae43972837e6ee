//! `cloudProvider: kubevirt`. The real Deployment controller makes its pod, which the test then marks as ready.

use crate::harness::*;

const KINDS: [&str; 5] = ["ServiceAccount", "Role", "RoleBinding", "ConfigMap", "Deployment"];

fn with_provider(spec: Value) -> Value {
    with(spec, json!({"cloudProvider": "kubevirt"}))
}

/// A cluster of one VM, whose first Job has published a kubeconfig and still runs.
fn publish<'a>(site: &'a Site, name: &str, slot: u8) -> Cluster<'a> {
    let kubeconfig = site.plane.admin_kubeconfig();
    let cluster = site.apply(name, served_by(&kubeconfig, with_provider(pools_of(&container_disk(), 0))));
    site.boot_kubevirt(&cluster.named("cp-0"), slot);
    let reporter = Reporter::start(site, &cluster.await_job(1));
    reporter.announce(&cluster, "Installing");
    assert_eq!(site.get("Deployment", &cluster.named("kccm")), Value::Null, "it cannot run without a kubeconfig");
    reporter.hand("kubeconfig", &kubeconfig.to_string());
    reporter.stop();
    cluster
}

fn set_readiness(site: &Site, cluster: &Cluster, status: &str) -> Value {
    let selector = format!("app.kubernetes.io/instance={}", cluster.label);
    let pod = eventually(|| site.list("Pod", &selector).pop().ok_or("the cloud provider has no pod"));
    site.patch_status(
        "Pod",
        name_of(&pod),
        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": status}]}),
    )
}

fn install<'a>(site: &'a Site, name: &str, slot: u8) -> Cluster<'a> {
    let cluster = publish(site, name, slot);
    set_readiness(site, &cluster, "True");
    cluster.complete(1);
    cluster
}

fn writes(site: &Site) -> usize {
    let is_read = |request: &&String| ["get ", "list ", "watch "].iter().any(|verb| request.starts_with(verb));
    site.operator_requests().iter().filter(|request| !is_read(request)).count()
}

#[test]
fn it_starts_during_the_install_and_ready_waits_for_it() {
    let site = Site::stopped(&[]);
    site.start(&["--kccm-image", "images.example/kccm:1"]);
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    site.patch("Namespace", &site.name, restricted);
    let edge = publish(&site, "edge", 1);
    let name = edge.named("kccm");
    site.await_object("Deployment", &name);
    edge.await_reason("Installing");
    assert_mentions(
        edge.hosts_ini(),
        &["bpa_cloud_provider=external", &format!("bpa_instance_id={}", edge.named("cp-0"))],
    );

    site.succeed(&edge.await_job(1));
    edge.await_message("WaitingForCloudProvider", &[&name]);
    let pod = set_readiness(&site, &edge, "True");
    edge.await_reason("Installed");
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["image"], "images.example/kccm:1");
    assert!(command_line(container).contains(&&*format!("--cluster-name={}", edge.label)));
    assert_eq!(find(&pod["spec"]["volumes"], "name", "kubeconfig")["secret"]["secretName"], edge.named("kubeconfig"));

    let account = site.kubeconfig_of(text(&pod["spec"]["serviceAccountName"]));
    for (request, answer) in [
        ("get virtualmachineinstances.kubevirt.io", "yes"),
        ("create services", "yes"),
        ("create services --all-namespaces", "no"),
        ("update virtualmachineinstances.kubevirt.io", "no"),
        ("get secrets", "no"),
    ] {
        let args: Vec<&str> = ["auth", "can-i"].into_iter().chain(request.split(' ')).collect();
        assert_eq!(site.kubectl_as(&account, &args, "").stdout.trim(), answer, "{request}");
    }

    set_readiness(&site, &edge, "False");
    edge.await_reason("WaitingForCloudProvider");
    edge.edit(json!({"cloudProvider": null}));
    edge.await_message("Unsupported", &["spec.cloudProvider cannot change"]);
    edge.assert_jobs_stay_at(1);
    assert!(site.get("Deployment", &name).is_object());
}

#[test]
fn changes_to_it_are_reverted_and_nothing_is_written_at_rest() {
    let site = Site::with_hosts(&[]);
    let edge = install(&site, "edge", 1);
    let name = edge.named("kccm");
    let more = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    for (kind, field, change) in [
        ("Deployment", "spec", json!({"replicas": 0})),
        ("Deployment", "spec", json!({"template": {"spec": {"hostNetwork": true}}})),
        ("Role", "rules", more),
        ("RoleBinding", "subjects", json!([{"kind": "ServiceAccount", "name": "default"}])),
        ("ConfigMap", "data", json!({"more": "text"})),
        ("ServiceAccount", "automountServiceAccountToken", json!(true)),
    ] {
        let before = site.get(kind, &name)[field].take();
        assert_ne!(site.patch(kind, &name, json!({field: change}))[field], before);
        until(|| site.get(kind, &name)[field].take(), |now| *now == before);
    }
    for kind in KINDS {
        let before = site.get(kind, &name)["metadata"]["uid"].take();
        site.delete(kind, &name);
        until(|| site.get(kind, &name), |now| now.is_object() && now["metadata"]["uid"] != before);
    }
    // The former Deployment's pod goes, and the new one's comes.
    eventually(|| {
        let pods = site.list("Pod", &format!("app.kubernetes.io/instance={}", edge.label));
        let ready = r#"{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}"#;
        for pod in &pods {
            site.kubectl(&["patch", "pod", name_of(pod), "--subresource=status", "--patch", ready], "");
        }
        let is_settled = pods.len() == 1 && site.get("Deployment", &name)["status"]["availableReplicas"] == 1;
        is_settled.then_some(()).ok_or("the Deployment is not available")
    });
    edge.await_reason("Installed");

    site.await_reconciled();
    let before = writes(&site);
    site.restart();
    site.operator().await_log(&["monitor{", "listed all nodes"]);
    site.await_reconciled();
    assert_eq!(writes(&site), before, "{:#?}", site.operator_requests());
}

#[test]
fn two_clusters_with_the_same_node_names_keep_apart_and_each_takes_its_own_away() {
    let site = Site::with_hosts(&[]);
    let clusters = [install(&site, "east", 1), install(&site, "west", 2)];
    for cluster in &clusters {
        let instance = site.get(VMI, &cluster.named("cp-0"));
        assert_mentions(cluster.hosts_ini(), &[&format!("bpa_instance_id={}", name_of(&instance))]);
        let selected = format!("cluster.x-k8s.io/cluster-name={},cluster.x-k8s.io/role=worker", cluster.label);
        assert_eq!(site.list(VMI, &selected).iter().map(name_of).collect::<Vec<_>>(), [name_of(&instance)]);

        // What the cloud provider makes for a LoadBalancer Service.
        let config = parse_yaml(text(&site.get("ConfigMap", &cluster.named("kccm"))["data"]["cloud-config"])).remove(0);
        assert_eq!(config["namespace"], site.name);
        let metadata = json!({"name": cluster.name, "labels": config["infraLabels"]});
        site.create(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 80}]}}),
        );
    }

    let [east, west] = clusters;
    east.delete();
    east.await_gone();
    for kind in KINDS {
        assert_eq!(site.get(kind, &east.named("kccm")), Value::Null);
        assert!(site.get(kind, &west.named("kccm")).is_object());
    }
    assert_eq!(site.list("Service", "").iter().map(name_of).collect::<Vec<_>>(), ["west"]);

    west.edit(json!({"deletionPolicy": "Orphan"}));
    west.delete();
    west.await_gone();
    assert_eq!(site.get("Deployment", &west.named("kccm")), Value::Null);
    assert!(site.get("Service", "west").is_object());
}

#[test]
fn an_object_of_its_name_that_is_someone_elses_stays_theirs() {
    let site = Site::with_hosts(&[]);
    let name = site.cluster("edge").named("kccm");
    let theirs = site.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}));
    let edge = publish(&site, "edge", 1);
    site.succeed(&edge.await_job(1));
    edge.await_message("NameConflict", &[&format!("ServiceAccount {name}")]);
    assert_eq!(site.get("RoleBinding", &name), Value::Null, "their account gains no rights");
    edge.delete();
    edge.await_gone();
    assert_eq!(site.get("ServiceAccount", &name), theirs);
}

#[test]
fn other_installers_and_other_machines_are_unsupported() {
    let site = Site::with_hosts(&[1]);
    let vms = with_provider(pools_of(&container_disk(), 0));
    let virtlet = json!({"virtlet": {"image": "virtlet.cloud/os", "network": "vms"}});
    for (name, spec, cause) in [
        ("kud", with(vms.clone(), json!({"installer": "kud"})), "use installer: kubeadm"),
        ("pods", with_provider(pools_of(&virtlet, 0)), "make cp a kubevirt pool"),
        ("metal", with(vms, site.spec(&[], &[1])), "worker-1 is not a KubeVirt VM"),
    ] {
        site.apply(name, spec).await_message("Unsupported", &["spec.cloudProvider", cause]);
    }
    assert_eq!([site.list(VM, ""), site.list("Job", "")].concat(), [] as [Value; 0]);
}
