//! How a Job's results reach the API server, and how little its pod may do there.

use crate::harness::*;

const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Stands for a credential wherever none may appear.
const CANARY: &str = "canary-credential";

#[test]
fn only_the_sidecar_has_a_token() {
    let site = Site::with_hosts(&[1, 2, 3]);
    for (slot, kind) in [(1, "kud"), (2, "kubeadm"), (3, "kubespray")] {
        let job = site.apply(kind, with(site.spec(&[slot], &[]), json!({"installer": kind}))).await_job(1);
        // The pod, since admission adds a token to it and not to the Job.
        let pod = site.pod_of(&job)["spec"].take();
        let has_token = |mount: &Value| {
            find(&pod["volumes"], "name", text(&mount["name"])).to_string().contains("serviceAccountToken")
        };
        assert_eq!(items(&pod["containers"]).len(), 1);
        assert!(!items(&pod["containers"][0]["volumeMounts"]).iter().any(has_token), "{pod:#}");
        assert!(has_token(find(&pod["initContainers"][0]["volumeMounts"], "mountPath", TOKEN_PATH)), "{pod:#}");
        assert_ne!(pod["shareProcessNamespace"], true);
    }
}

#[test]
fn the_sidecars_account_can_write_its_own_secret_and_nothing_else() {
    let site = Site::with_hosts(&[1, 2]);
    let (edge, other) = (site.apply("edge", site.spec(&[1], &[])), site.apply("other", site.spec(&[2], &[])));
    other.await_job(1);
    let job = edge.await_job(1);
    let kubeconfig = site.kubeconfig_of(text(&pod_spec(&job)["serviceAccountName"]));
    let attempt = |request: &str| site.kubectl_as(&kubeconfig, &request.split(' ').collect::<Vec<_>>(), "");

    let may_patch = || json!(attempt(&format!("auth can-i patch secret/{}", edge.named("kubeconfig"))).stdout);
    until(may_patch, |answer| answer == "yes\n");
    for request in [
        format!("annotate secret {} note=1", other.named("kubeconfig")),
        format!("delete secret {}", edge.named("kubeconfig")),
        format!("get secret {SSH_SECRET}"),
        "get secrets".into(),
        "create secret generic extra".into(),
        "annotate configmap edge-record note=1".into(),
        "annotate provisioning edge note=1".into(),
        "create job extra --image=none".into(),
    ] {
        assert_mentions(attempt(&request).refusal(), &["forbidden"]);
    }
}

#[test]
fn no_job_starts_while_the_sidecars_name_is_somebody_elses() {
    let site = Site::with_hosts(&[1, 2, 3]);
    site.is_faulty.set(true);
    let rbac = "rbac.authorization.k8s.io/v1";
    for (slot, api, kind, content) in [
        (1, "v1", "ServiceAccount", json!({})),
        (2, rbac, "Role", json!({})),
        (3, rbac, "RoleBinding", json!({"roleRef": {"kind": "ClusterRole", "name": "view"}})),
    ] {
        let (cluster, name) =
            (format!("edge{slot}"), format!("{}-reporter", site.cluster(&format!("edge{slot}")).label));
        let theirs = site.create(with(json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}}), content));
        let edge = site.apply(&cluster, site.spec(&[slot], &[]));
        edge.await_message("WriteFailed", &[&format!("{kind} {name} exists")]);
        assert!(edge.jobs().is_empty());
        assert_eq!(site.get(kind, &name), theirs);

        site.delete(kind, &name);
        edge.complete(1);
    }
}

#[test]
fn the_step_shows_in_status_and_the_kubeconfig_lands_in_its_secret() {
    let site = Site::with_hosts(&[1]);
    site.patch("Secret", SSH_SECRET, json!({"stringData": {"password": CANARY}}));
    let admin = site.plane.admin_kubeconfig();
    let edge = site.apply("edge", served_by(&admin, site.spec(&[1], &[])));
    let reporter = Reporter::start(&site, &edge.await_job(1));

    reporter.announce(&edge, "Checking hosts");
    reporter.announce(&edge, "Joining workers");
    assert_ne!(edge.condition("KubeconfigAvailable")["status"], "True");
    reporter.hand("kubeconfig", &admin.to_string());
    let reporter_log = reporter.stop();
    edge.complete(1);
    edge.await_condition("KubeconfigAvailable", "True");
    assert_eq!(edge.status()["step"], Value::Null);

    let secret = site.get("Secret", &edge.named("kubeconfig"));
    assert_eq!(secret["type"], "cluster.x-k8s.io/secret");
    assert_eq!(secret["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"], edge.label);
    std::fs::write(site.file("published"), decode(&secret["data"]["value"])).unwrap();
    site.kubectl_as(&site.file("published"), &["get", "nodes"], "").exits(0);

    let objects = ["Provisioning", "ConfigMap", "Event", "Job"].map(|kind| site.list(kind, ""));
    let public = format!("{} {} {reporter_log} {}", json!(objects), secret["metadata"], site.operator_log());
    let ssh_key = read(site.file("id_rsa"));
    for credential in [CANARY, ssh_key.lines().nth(3).unwrap(), text(&admin["users"][0]["user"]["client-key-data"])] {
        assert!(!public.contains(credential), "{credential} is in {public}");
    }
}

/// Kubeconfigs that would make their reader run a program or read a file, each with the field that does it.
fn unsafe_kubeconfigs(site: &Site) -> Vec<(&'static str, Value)> {
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [site.file("ran")], "interactiveMode": "Never"});
    let file = json!(site.file("id_rsa"));
    let with_user_field = |(field, value): (&'static str, Value)| {
        let mut kubeconfig = site.plane.admin_kubeconfig();
        kubeconfig["users"][0]["user"] = json!({"token": CANARY, field: value});
        (field, kubeconfig)
    };
    [("exec", exec), ("tokenFile", file.clone()), ("client-key", file)].map(with_user_field).into()
}

#[test]
fn a_kubeconfig_with_a_plugin_or_a_file_is_not_published() {
    let site = Site::with_hosts(&[1, 2, 3]);
    for (slot, (field, kubeconfig)) in (1..).zip(unsafe_kubeconfigs(&site)) {
        let cluster = site.install_with_kubeconfig(&format!("c{slot}"), site.spec(&[slot], &[]), &kubeconfig);

        assert_mentions(cluster.await_condition("KubeconfigAvailable", "False"), &[field]);
        let secret = site.get("Secret", &cluster.named("kubeconfig"));
        assert_eq!(secret["data"]["value"], Value::Null);
        assert!(!format!("{secret} {}", cluster.object()).contains(CANARY));
    }
    assert!(!site.file("ran").exists());
}

#[test]
fn the_operator_does_not_load_such_a_kubeconfig_from_the_secret_either() {
    let site = Site::with_hosts(&[1]);
    let edge = site.install(served_by(&site.plane.admin_kubeconfig(), site.spec(&[1], &[])));
    for (field, kubeconfig) in unsafe_kubeconfigs(&site) {
        site.patch("Secret", &edge.named("kubeconfig"), json!({"stringData": {"value": kubeconfig.to_string()}}));
        until(
            || edge.condition("KubeconfigAvailable"),
            |it| it["status"] == "False" && text(&it["message"]).contains(field),
        );
    }
    site.await_reconciled();
    assert!(!site.file("ran").exists());
}

#[test]
fn host_keys_are_pinned_at_first_contact_until_a_retry_forgets_them() {
    let site = Site::with_hosts(&[1, 2]);
    let edge = site.apply("edge", site.spec(&[1], &[2]));
    let pin = |slot: u8, key: &str| format!("{} ssh-ed25519 {key}\n", site.machine(slot).mac.replace(':', ""));
    let pins_of = |number: usize| site.config_of(&edge.await_job(number))["known_hosts"].take();
    let fail_after_seeing = |number: usize, known_hosts: &str| {
        let job = edge.await_job(number);
        let reporter = Reporter::start(&site, &job);
        reporter.announce(&edge, &format!("Run {number}"));
        reporter.hand("known_hosts", known_hosts);
        reporter.stop();
        site.finish(&job, 1, &format!("failure {number}"));
        edge.await_message("InstallFailed", &[&format!("failure {number}")]);
    };
    assert_eq!(pins_of(1), "");

    let first_seen = pin(1, "AAAAfirst") + &pin(2, "AAAAsecond");
    let beyond_the_limit = pin(2, &"A".repeat(300_000));
    fail_after_seeing(1, &(first_seen.clone() + &beyond_the_limit));
    edge.tell("retry");
    assert_eq!(pins_of(2), first_seen);

    fail_after_seeing(2, &pin(1, "AAAAimpostor"));
    site.bpa(&["retry", "edge", "--forget-host-key", "worker-2"], "").exits(0);
    assert_eq!(pins_of(3), pin(1, "AAAAfirst"));
}
