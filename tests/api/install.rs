//! From `kubectl apply` to Ready.

use crate::harness::*;

#[test]
fn a_provisioning_becomes_an_inventory_a_job_and_an_address_map() {
    let site = Site::with_hosts(&[1, 2]);
    let (master, worker) = (site.machine(1), site.machine(2));
    let spec = with(site.spec(&[1], &[2]), json!({"PodSubnet": "172.21.64.0/18", "KUDPlugins": ["onap4k8s", "istio"]}));
    site.kubectl(&["apply", "-f", "-"], &site.manifest("edge", spec).to_string()).exits(0);
    let edge = site.cluster("edge");

    let job = edge.await_job(1);
    assert_eq!(name_of(&job), format!("kud-{}", edge.label));
    let args = ["--cluster", &edge.label, "--network", "172.21.64.0/18", "--plugins", "onap4k8s", "istio"];
    assert_eq!(installer_args(&job), args);
    assert_eq!(site.config_of(&job)["hosts.ini"], edge.hosts_ini());
    let inventory = edge.inventory();
    assert_eq!((inventory.hosts("kube-master"), inventory.hosts("kube-node")), (vec!["master-1"], vec!["worker-2"]));
    assert_eq!(inventory.children("k8s-cluster"), ["kube-master", "kube-node"]);
    assert_eq!((inventory.address("master-1"), inventory.address("worker-2")), (&*master.address, &*worker.address));

    edge.await_reason("Installing");
    assert_eq!(edge.status()["phase"], "Installing");
    assert_eq!(edge.condition("Reconciling")["status"], "True");
    assert_eq!(edge.address_map(), Value::Null, "the address map tells other tools that the install succeeded");
    let host = format!("{}/{}", site.name, worker.name);
    assert_eq!(
        edge.node("worker-2"),
        json!({"name": "worker-2", "roles": ["worker"], "mac": worker.mac, "address": worker.address,
               "source": "baremetalhost", "host": host})
    );

    site.succeed(&job);
    site.kubectl(&["wait", "--for=condition=Ready", "bpa/edge", "--timeout=60s"], "").exits(0);
    assert_eq!(edge.status()["phase"], "Ready");
    assert_eq!(column(&edge.status()["runs"], "result"), ["Succeeded"]);
    assert_eq!(edge.address_map(), json!({"MASTER_master-1": master.address, "WORKER_worker-2": worker.address}));
    for reason in ["Installing", "Installed"] {
        assert_eq!(edge.await_event(reason)["type"], "Normal");
    }
    edge.assert_jobs_stay_at(1);
}

#[test]
fn the_kud_pod_is_the_one_that_kud_expects() {
    let site = Site::with_hosts(&[1]);
    let job = site.apply("edge", site.spec(&[1], &[])).await_job(1);
    let (pod, kud) = (pod_spec(&job), installer(&job));

    assert_eq!(job["spec"]["backoffLimit"], 0);
    assert_eq!((&pod["hostNetwork"], &pod["restartPolicy"]), (&json!(true), &json!("Never")));
    assert_eq!((text(&kud["name"]), text(&kud["image"])), ("kud", "github.com/onap/multicloud-k8s:latest"));
    assert_eq!(kud["imagePullPolicy"], "IfNotPresent");
    assert_eq!(kud["securityContext"]["privileged"], true);
    assert_eq!(kud["envFrom"], json!([{"configMapRef": {"name": "kud-installer", "optional": true}}]));
    assert_eq!(volume_at(&job, kud, "/opt/kud/multi-cluster")["hostPath"]["path"], "/opt/kud/multi-cluster");
    assert_eq!(volume_at(&job, kud, "/.ssh")["secret"]["secretName"], SSH_SECRET);
}

#[test]
fn the_kubeadm_pod_is_unprivileged_and_takes_its_images_from_the_operators_settings() {
    let site = Site::stopped(&[1]);
    let settings = "--kubeadm-image images.example/installer:7 --operator-image images.example/operator:7 \
                    --binary-mirror http://files.example/k8s";
    site.start(&settings.split_whitespace().collect::<Vec<_>>());
    let edge = site.apply("edge", kubeadm(site.spec(&[1], &[])));
    let job = edge.await_job(1);
    let container = installer(&job);

    assert_eq!(name_of(&job), format!("kubeadm-{}", edge.label));
    assert_eq!(installer_args(&job), ["install", "@/run/bpa/config/request.json"]);
    assert_eq!((operation_of(&job), site.variables_of(&job)), ("install", json!({})));
    assert_eq!(container["image"], "images.example/installer:7");
    assert_eq!(sidecar(&job)["image"], "images.example/operator:7");
    assert_eq!(find(&container["env"], "name", "BPA_BINARY_MIRROR")["value"], "http://files.example/k8s");
    let security = with(pod_spec(&job)["securityContext"].clone(), container["securityContext"].clone());
    assert_eq!(security["runAsUser"], 65532);
    assert_eq!(security["readOnlyRootFilesystem"], true);
    assert_eq!(security["allowPrivilegeEscalation"], false);
    assert_eq!(security["capabilities"], json!({"drop": ["ALL"]}));
    assert!(items(&pod_spec(&job)["volumes"]).iter().all(|volume| volume["hostPath"].is_null()));
}

#[test]
fn kubectl_get_shows_the_cluster_its_phase_its_nodes_and_the_reason() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", site.spec(&[1], &[2]));
    edge.await_message("WaitingForHosts", &["worker-2", &site.machine(2).mac]);
    assert_eq!(edge.await_event("WaitingForHosts")["type"], "Warning");

    let table = site.kubectl(&["get", "bpa"], "").exits(0).stdout;
    let cells: Vec<&str> = table.split_whitespace().collect();
    assert_eq!(cells[..9], ["NAME", "CLUSTER", "PHASE", "NODES", "REASON", "AGE", "HEALTH", "VERSION", "OPERATION"]);
    assert_eq!(cells[9..14], ["edge", &edge.label, "Pending", "1/2", "WaitingForHosts"]);
}

#[test]
fn an_ssh_secret_that_comes_later_is_picked_up_with_no_edit() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", with(site.spec(&[1], &[]), json!({"ssh": {"secretName": "late"}})));
    edge.await_message("WaitingForSecret", &["late"]);

    site.create(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "late"}, "stringData": {"typo": "x"}}),
    );
    edge.assert_jobs_stay_at(0);
    edge.await_message("WaitingForSecret", &["late", "id_rsa"]);

    site.patch("Secret", "late", json!({"stringData": site.ssh_secret()["stringData"]}));
    let job = edge.await_job(1);
    assert_eq!(volume_at(&job, installer(&job), "/.ssh")["secret"]["secretName"], "late");
}

#[test]
fn a_waiting_resource_is_not_written_again() {
    let site = Site::with_hosts(&[1]);
    let edge = site.apply("edge", site.spec(&[1], &[2]));
    edge.await_reason("WaitingForHosts");
    site.await_idle();
    await_next_second();
    let version = || edge.object()["metadata"]["resourceVersion"].take();
    let before = version();

    // Each of these wakes it, in a later second than its conditions were stamped in.
    site.patch_status(
        "BareMetalHost",
        &site.machine(1).name,
        json!({"provisioning": {"state": "externally provisioned"}}),
    );
    site.patch("Secret", SSH_SECRET, json!({"stringData": {"note": "rotated"}}));
    site.await_idle();
    site.restart();
    site.await_idle();
    assert_eq!(version(), before);
}

#[test]
fn a_reconcile_lists_nothing_and_a_changed_host_leaves_other_clusters_alone() {
    let site = Site::with_hosts(&[]);
    let (edge, bystander) = (site.apply("edge", site.spec(&[1], &[2])), site.apply("bystander", site.spec(&[99], &[])));
    edge.await_reason("WaitingForHosts");
    bystander.await_reason("WaitingForHosts");
    site.await_idle();
    let earlier = site.operator_requests().len();

    site.write_leases(&[site.machine(1).lease()]);
    site.create(site.machine(2).host());
    edge.complete(1);
    let requests = site.operator_requests().split_off(earlier);
    assert!(requests.contains(&format!("create jobs kud-{}", edge.label)), "{requests:#?}");
    assert!(!requests.iter().any(|request| request.starts_with("list ")), "{requests:#?}");
    assert!(!requests.iter().any(|request| request.contains("bystander")), "{requests:#?}");
}

#[test]
fn a_cluster_has_the_finalizer_only_once_it_holds_machines() {
    let site = Site::with_hosts(&[]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    edge.await_reason("WaitingForHosts");
    assert_eq!(edge.object()["metadata"]["finalizers"], Value::Null);

    // As an operator leaves it that dies during its first plan.
    let ours = json!(["bpa.akraino.org/cleanup"]);
    let left =
        site.apply_object(with(site.manifest("left", site.spec(&[2], &[])), json!({"metadata": {"finalizers": ours}})));
    left.await_reason("WaitingForHosts");
    assert_eq!(left.object()["metadata"]["finalizers"], Value::Null);

    let name = site.cluster("namesake").named("kubeconfig");
    site.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}));
    let namesake = site.apply("namesake", site.spec(&[3], &[]));
    until(|| namesake.object(), |object| object["status"].is_object());
    assert_eq!(namesake.object()["metadata"]["finalizers"], Value::Null);

    site.create(site.machine(1).host());
    edge.await_job(1);
    assert_eq!(edge.object()["metadata"]["finalizers"], ours);
}

#[test]
fn the_inventory_does_not_change_under_a_live_job() {
    let site = Site::with_hosts(&[1, 2]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    let job = edge.await_job(1);
    let before = site.config_of(&job);

    edge.edit(site.spec(&[1], &[2]));
    // The second lease is a marker: once its MAC is known, the operator has believed the new file.
    site.write_leases(&[site.machine(1).at(&site.machine(9).address).lease(), site.machine(8).lease()]);
    until(|| json!(site.operator().metric("bpa_known_macs")), |macs| *macs == 3.0);
    edge.await_reason("Installing");
    edge.assert_jobs_stay_at(1);
    assert_eq!(site.config_of(&job), before);
}

#[test]
fn the_longest_names_that_differ_only_at_the_end_get_jobs_of_their_own() {
    let site = Site::with_hosts(&[1, 2]);
    let clusters = [(1, 'a'), (2, 'b')].map(|(slot, last)| {
        site.apply_object(provisioning(&format!("{}{last}", "n".repeat(62)), site.spec(&[slot], &[])))
    });
    let jobs = clusters.each_ref().map(|cluster| cluster.await_job(1));

    assert_ne!(name_of(&jobs[0]), name_of(&jobs[1]));
    // A pod exists only if its Job's name is a valid label value.
    clusters.iter().for_each(|cluster| cluster.complete(1));
}

#[test]
fn someone_elses_object_of_the_same_name_is_never_overwritten_or_deleted() {
    let site = Site::with_hosts(&[1, 2]);
    for (slot, kind, suffix) in [(1, "ConfigMap", "inventory"), (2, "Secret", "kubeconfig")] {
        let name = site.cluster(suffix).named(suffix);
        let theirs = site.create(
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": {"value": "bWluZQ=="}}),
        );
        let cluster = site.apply(suffix, site.spec(&[slot], &[]));
        cluster.await_message("NameConflict", &[&name]);
        cluster.assert_jobs_stay_at(0);
        cluster.delete();
        cluster.await_gone();
        assert_eq!(site.get(kind, &name), theirs);
    }
}

#[test]
fn kud_is_unsupported_outside_the_namespaces_that_allow_it() {
    let site = Site::stopped(&[1]);
    site.start_watching(&site.name, &["--host-namespace", &site.name]);
    let edge = site.apply("edge", site.spec(&[1], &[]));
    edge.await_message("Unsupported", &["--kud-namespace"]);
    edge.assert_jobs_stay_at(0);

    edge.edit(json!({"installer": "kubeadm"}));
    edge.await_job(1);
}

#[test]
fn a_template_in_the_templates_folder_replaces_the_built_in_one() {
    let site = Site::stopped(&[1]);
    let (folder, line) = (site.file("templates"), "      restartPolicy: Never\n");
    let pinned =
        read(repo("templates/job.yaml.hbs")).replace(line, &format!("{line}      nodeSelector: {{rack: a}}\n"));
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("job.yaml.hbs"), pinned).unwrap();
    site.start(&["--templates", folder.to_str().unwrap()]);

    let job = site.apply("edge", site.spec(&[1], &[])).await_job(1);
    assert_eq!(pod_spec(&job)["nodeSelector"], json!({"rack": "a"}));
}

#[test]
fn a_version_that_nobody_has_checked_is_installed_with_a_warning() {
    let site = Site::with_hosts(&[1]);
    let edge = site.install(with(kubeadm(site.spec(&[1], &[])), json!({"kubernetesVersion": "1.99.0"})));
    edge.await_reason("Installed");
    assert_mentions(&edge.status()["warnings"], &["Kubernetes 1.99 is newer than"]);
    assert_mentions(&edge.await_event("Attention")["message"], &["Kubernetes 1.99"]);
}
