//! `bpa move`, and restoring a backup, between two real control planes that each have an operator.

use std::{path::Path, sync::Arc};

use parking_lot::Mutex;

use crate::harness::*;

const MOVING: &str = "bpa.akraino.org/moving";
const PAUSED: &str = "baremetalhost.metal3.io/paused";

/// A source with an installed cluster `edge` on hosts 1 and 2, and a target. Host 3 shares host 2's BMC Secret.
fn two_sites() -> (Site, Site) {
    let source = Site::stopped(&[]);
    for (slot, secret) in [(1, "bmc-own"), (2, "bmc-shared"), (3, "bmc-shared")] {
        let metal3 = json!({
            "metadata": {"finalizers": ["baremetalhost.metal3.io"]},
            "spec": {"bmc": {"address": "ipmi://bmc.example", "credentialsName": secret}},
        });
        let host = source.create(with(source.machine(slot).host(), metal3));
        if source.get("Secret", secret).is_null() {
            let owner = json!({"apiVersion": host["apiVersion"], "kind": host["kind"], "name": name_of(&host), "uid": host["metadata"]["uid"]});
            let metadata =
                json!({"name": secret, "ownerReferences": [owner], "finalizers": ["baremetalhost.metal3.io/secret"]});
            source.create(
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": secret}}),
            );
        }
    }
    source.create(source.machine(1).hardware_data());
    source.start(&[]);
    let edge = source.install(with(kubeadm(source.spec(&[1], &[2])), json!({"deletionPolicy": "Reset"})));
    let metadata = json!({"name": "tools", "labels": {"cluster": edge.label}});
    source.create(json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": "Software", "metadata": metadata, "spec": {"masterSoftware": ["jq"]}}));
    source.succeed(&edge.await_job(2));
    source.await_reason_of("Software", "tools", "Installed");

    let target = source.twin(ControlPlane::second());
    target.start(&[]);
    (source, target)
}

fn move_edge(source: &Site, target: &Site, flags: &[&str]) -> Outcome {
    let kubeconfig = target.admin_kubeconfig();
    source.bpa(&[&["move", "edge", "--to-kubeconfig", kubeconfig.to_str().unwrap()], flags].concat(), "")
}

fn has_mark(object: &Value, mark: &str) -> bool {
    object["metadata"]["annotations"].get(mark).is_some()
}

/// Whether an operator would act on the cluster, and whether Metal3 would on each of its hosts.
fn in_charge(site: &Site) -> [bool; 3] {
    let (edge, record) = (site.get("Provisioning", "edge"), site.get("ConfigMap", "edge-record"));
    let [first, second] = ["machine-1", "machine-2"].map(|name| site.get("BareMetalHost", name));
    let is_tended = |host: &Value| host.is_object() && !has_mark(host, PAUSED);
    assert!(
        [&first, &second].iter().all(|host| host["metadata"]["deletionTimestamp"].is_null()),
        "Metal3 would deprovision it"
    );
    [edge.is_object() && !has_mark(&edge, MOVING) && !has_mark(&record, MOVING), is_tended(&first), is_tended(&second)]
}

/// Runs the move, and kills it after the first write that no earlier run has made. Returns whether it was killed.
fn move_one_write_further(source: &Site, target: &Site, made: &Arc<Mutex<Vec<String>>>) -> bool {
    let process = Arc::new(Mutex::new(None::<Daemon>));
    let proxy = |side: &'static str, kubeconfig: &Path| {
        let (made, process) = (made.clone(), process.clone());
        Proxy::start(kubeconfig, move |call, _| {
            let body: Value = serde_json::from_slice(&call.body).unwrap_or_default();
            let marks = body["metadata"]["annotations"]
                .as_object()
                .map(|all| Vec::from_iter(all.iter().map(|(key, value)| (key, value.is_null()))));
            let write = format!("{side} {} {} {} {marks:?}", call.method, call.path, name_of(&body));
            let is_repeat = call.method == "PUT" && !call.path.ends_with("/status") || made.lock().contains(&write);
            if !call.is_write() || is_repeat {
                return Fate::Pass;
            }
            made.lock().push(write);
            let process = process.clone();
            Fate::Land(Box::new(move || process.lock().take().is_none()))
        })
    };
    let (from, to) = (proxy("source", &source.admin_kubeconfig()), proxy("target", &target.admin_kubeconfig()));
    let mut command = source.command(&bpa_path(), &from.kubeconfig);
    command.args(["move", "edge", "--to-kubeconfig"]).arg(&to.kubeconfig);
    process.lock().get_or_insert_with(|| Daemon::start(&command, &source.file("move.log")));
    eventually(|| if process.lock().as_mut().is_some_and(Daemon::is_running) { Err("it still runs") } else { Ok(()) });
    let Some(mut survivor) = process.lock().take() else { return true };
    assert!(survivor.await_exit().success(), "{}", survivor.log());
    false
}

#[test]
fn a_move_that_is_killed_after_each_write_ends_with_one_manager_and_no_run() {
    let (source, target) = two_sites();
    let (before, host) = (source.cluster("edge").address_map(), source.get("BareMetalHost", "machine-1"));
    let made = Arc::default();
    while move_one_write_further(&source, &target, &made) {
        let (here, there) = (in_charge(&source), in_charge(&target));
        assert!(here.iter().zip(there).all(|(here, there)| !(*here && there)), "both act after {:#?}", made.lock());
    }
    assert!(made.lock().len() > 30, "{:#?}", made.lock());
    assert_eq!((in_charge(&source), in_charge(&target)), ([false; 3], [true; 3]));

    let (left, moved) = (source.cluster("edge"), target.cluster("edge"));
    moved.await_reason("Installed");
    target.await_reason_of("Software", "tools", "Installed");
    let arrived = target.get("BareMetalHost", "machine-1");
    assert_eq!((&arrived["spec"], &arrived["status"], moved.address_map()), (&host["spec"], &host["status"], before));
    assert!(target.get("HardwareData", "machine-1").is_object());
    assert_eq!(
        ["bmc-own", "bmc-shared"].map(|name| decode(&target.get("Secret", name)["data"]["password"])),
        ["bmc-own", "bmc-shared"]
    );

    until(|| json!(left.objects()), |objects| items(objects).is_empty());
    left.assert_jobs_stay_at(2);
    moved.assert_jobs_stay_at(0);
    let secrets = source.list("Secret", "");
    assert_eq!(Vec::from_iter(secrets.iter().map(name_of)), ["bmc-shared", SSH_SECRET]);
    assert!(secrets[0]["metadata"]["deletionTimestamp"].is_null(), "another host needs it");

    // The target has another key under the default name, which the machines do not accept.
    target.create(target.machine(4).host());
    moved.edit(target.spec(&[1], &[2, 4]));
    let job = moved.await_job(1);
    assert_eq!((step_of(&job).0, &step_of(&job).1["bpa_nodes"]), ("add", &json!(["worker-4"])));
    let login = target.get("Secret", text(&volume_at(&job, installer(&job), "/.ssh")["secret"]["secretName"]));
    assert_eq!(decode(&login["data"]["id_rsa"]), read(source.file("id_rsa")));
}

#[test]
fn a_dry_run_and_a_refusal_change_nothing_and_an_abort_undoes_a_move() {
    let (source, target) = two_sites();
    let edge = source.cluster("edge");
    source.await_reconciled();
    let snapshot =
        |site: &Site| ["Provisioning", "ConfigMap", "Secret", "BareMetalHost"].map(|kind| site.list(kind, ""));
    let before = (snapshot(&source), snapshot(&target));

    let listed = move_edge(&source, &target, &["--dry-run"]).exits(0).stdout;
    assert_mentions(&listed, &["edge-record", "BareMetalHost", "bmc-own", "Software", &edge.named("ssh-key")]);
    assert_mentions(move_edge(&source, &source, &[]).exits(1).stderr, &["one cluster"]);
    for (name, cause) in [("machine-1", "of its own"), ("same-machine", "is the machine")] {
        target.create(with(target.machine(1).host(), json!({"metadata": {"name": name}})));
        assert_mentions(move_edge(&source, &target, &[]).exits(1).stderr, &[name, cause]);
        target.delete("BareMetalHost", name);
    }
    assert_eq!((snapshot(&source), snapshot(&target)), before);

    let made = Arc::default();
    while target.get("BareMetalHost", "machine-1").is_null() {
        assert!(move_one_write_further(&source, &target, &made));
    }
    edge.await_reason("Moving");
    move_edge(&source, &target, &["--abort"]).exits(0);
    assert_eq!((in_charge(&source), snapshot(&target)), ([true; 3], before.1));

    edge.edit(source.spec(&[1], &[2, 3]));
    let job = edge.await_job(3);
    assert_mentions(move_edge(&source, &target, &[]).exits(1).stderr, &[name_of(&job), "is running"]);
}

#[test]
fn a_cluster_on_this_clusters_own_vms_cannot_move() {
    let source = Site::with_hosts(&[]);
    source.create(source.machine(1).virtlet_pod(MULTUS_STATUS));
    source.install(source.spec(&[1], &[]));
    assert_mentions(move_edge(&source, &source.twin(ControlPlane::second()), &[]).exits(1).stderr, &["master-1", "VM"]);
}

#[test]
fn a_plain_backup_restored_elsewhere_reinstalls_nothing() {
    let (source, target) = two_sites();
    let selector = format!("cluster={}", source.cluster("edge").label);
    let get =
        |args: &[&str]| source.kubectl(&[&["get", "-o", "json"], args].concat(), "").exits(0).json()["items"].take();
    target.kill_operator();
    // Owner references stay, as with most backup tools, and the garbage collector acts on them.
    for mut object in [get(&["provisionings,softwares"]), get(&["configmaps,secrets", "-l", &selector])]
        .iter()
        .flat_map(items)
        .cloned()
    {
        object.as_object_mut().unwrap().remove("status");
        object["metadata"] = with(object["metadata"].take(), json!({"uid": null, "resourceVersion": null}));
        target.kubectl(&["create", "-f", "-"], &object.to_string()).exits(0);
    }
    [1, 2].into_iter().for_each(|slot| drop(target.create(target.machine(slot).host())));

    target.start(&[]);
    let (original, restored) = (source.cluster("edge"), target.cluster("edge"));
    restored.await_reason("Installed");
    target.await_reason_of("Software", "tools", "Installed");
    let uid = restored.object()["metadata"]["uid"].take();
    until(
        || target.get("ConfigMap", &restored.named("inventory")),
        |map| map["metadata"]["ownerReferences"][0]["uid"] == uid,
    );
    until(|| target.claim_on(2), |claim| claim["name"] == "edge");
    restored.assert_jobs_stay_at(0);
    assert_eq!((restored.address_map(), restored.hosts_ini()), (original.address_map(), original.hosts_ini()));
}
