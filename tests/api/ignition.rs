//! Bare-metal pools whose image reads Ignition. The tests play Metal3, and Ignition's own validator reads what it is given.

use crate::{
    harness::*,
    pools::{add_host, host, imaged, pool, pools, set_state},
};

fn ignition(extra: Value) -> Value {
    pools(&[pool("cp", "master", 1, with(with(imaged(), json!({"firstBoot": "ignition"})), extra))])
}

fn put_user_data(site: &Site, data: &str) {
    site.create(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "boot"}, "stringData": {"userData": data}}),
    );
}

/// What Metal3 would put on the host's config drive.
fn await_user_data(site: &Site, slot: u8) -> String {
    let spec = until(|| host(site, slot)["spec"].take(), |spec| spec["image"].is_object());
    decode(&site.get("Secret", text(&spec["userData"]["name"]))["data"]["userData"])
}

fn validate(file: &str) -> Outcome {
    let home = tempfile::tempdir().unwrap();
    run(isolated(tool("ignition-validate"), home.path()).arg("-"), file)
}

/// The file, which the validator must accept without so much as a warning.
#[track_caller]
fn valid(file: &str) -> Value {
    let outcome = validate(file).exits(0);
    assert_eq!(outcome.stdout + &outcome.stderr, "", "{file}");
    serde_json::from_str(file).unwrap()
}

fn record(site: &Site) -> Value {
    serde_json::from_str(text(&site.get("ConfigMap", "edge-record")["data"]["record.json"])).unwrap()
}

/// A cluster on one host that was imaged with this spec.
fn install(site: &Site, spec: Value) -> Cluster<'_> {
    add_host(site, 1, "available", json!({}));
    let edge = site.apply("edge", spec);
    await_user_data(site, 1);
    set_state(site, 1, "provisioned");
    edge.complete(1);
    edge
}

#[test]
fn a_host_gets_a_valid_file_that_admits_the_installer_and_ends_in_a_cluster() {
    let theirs = json!({
        "ignition": {"version": "3.3.0"},
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["ssh-ed25519 theirs"]}]},
        "storage": {"links": [{"path": "/etc/hostname", "target": "/run/hostname"}]},
        "systemd": {"units": [{"name": "locksmithd.service", "mask": true}]},
    });
    let clash = with(theirs.clone(), json!({"storage": {"files": [{"path": "/etc/hostname"}]}}));
    assert_mentions(validate(&clash.to_string()).exits(1).stdout, &["duplicate"]);

    for (user, has_data) in [(None, false), (Some("core"), true), (Some("ops"), false), (Some("ops"), true)] {
        let site = Site::with_hosts(&[]);
        put_user_data(&site, &theirs.to_string());
        let spec = ignition(json!({"userDataSecret": has_data.then_some("boot")}));
        install(&site, with(spec, json!({"ssh": {"user": user}}))).await_reason("Installed");

        let file = valid(&await_user_data(&site, 1));
        let keys = &find(&file["passwd"]["users"], "name", user.unwrap_or("root"))["sshAuthorizedKeys"];
        assert_mentions(keys, &[read(site.file("id_rsa.pub")).split(' ').nth(1).unwrap()]);
        let content = |path: &str| {
            let source = text(&find(&file["storage"]["files"], "path", path)["contents"]["source"]);
            source.strip_prefix("data:;base64,").map(|data| decode(&data.into()))
        };
        assert_eq!(content("/etc/hostname").unwrap(), "cp-0\n");
        assert_eq!(content("/etc/sudoers.d/bpa-operator"), user.map(|user| format!("{user} ALL=(ALL) NOPASSWD:ALL\n")));
        assert_eq!(file["systemd"] == theirs["systemd"], has_data);
    }
}

#[test]
fn data_of_the_other_kind_images_nothing_until_the_pool_says_which_it_is() {
    let site = Site::with_hosts(&[]);
    add_host(&site, 1, "available", json!({}));
    put_user_data(&site, r#"{"ignition": {"version": "3.0.0"}}"#);
    let edge = site.apply("edge", ignition(json!({"firstBoot": "cloud-init", "userDataSecret": "boot"})));
    edge.await_message("WaitingForHosts", &["is not cloud-init data"]);
    assert_eq!((&host(&site, 1)["spec"]["image"], &record(&site)["format"]), (&Value::Null, &json!(1)));

    edge.edit(ignition(json!({"userDataSecret": "boot"})));
    valid(&await_user_data(&site, 1));
    let record = record(&site);
    assert_eq!((&record["format"], &record["firstBoot"]), (&json!(2), &json!({"cp-0": "ignition"})));
}

#[test]
fn a_moved_cluster_keeps_its_data_and_images_its_next_host_alike() {
    let source = Site::with_hosts(&[]);
    put_user_data(&source, r#"{"ignition": {"version": "3.1.0"}}"#);
    install(&source, ignition(json!({"userDataSecret": "boot"}))).await_reason("Installed");
    let (data, before) = (await_user_data(&source, 1), record(&source));
    let target = source.twin(ControlPlane::second());
    target.start(&[]);
    source.bpa(&["move", "edge", "--to-kubeconfig", target.admin_kubeconfig().to_str().unwrap()], "").exits(0);
    assert_eq!((await_user_data(&target, 1), &record(&target)["firstBoot"]), (data, &before["firstBoot"]));

    add_host(&target, 2, "available", json!({}));
    let mut spec = target.get("Provisioning", "edge")["spec"].take();
    spec["pools"][0]["count"] = 2.into();
    target.patch("Provisioning", "edge", json!({"spec": spec}));
    assert_eq!(valid(&await_user_data(&target, 2))["ignition"]["version"], "3.1.0");
}

#[test]
fn a_cluster_does_not_move_to_a_target_whose_crd_would_drop_the_field() {
    let source = Site::with_hosts(&[]);
    install(&source, ignition(json!({}))).await_reason("Installed");
    let target = source.twin(ControlPlane::start(&[]));
    target.start(&[]);
    let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
    let patch = json!([{"op": "remove", "path": format!("{spec}/properties/pools/items/properties/bareMetal/properties/firstBoot")}]);
    target
        .kubectl(&["patch", "crd", "provisionings.bpa.akraino.org", "--type=json", "-p", &patch.to_string()], "")
        .exits(0);
    let trial = provisioning("trial", ignition(json!({}))).to_string();
    let dry_run = ["create", "--dry-run=server", "--validate=false", "-o", "json", "-f", "-"];
    until(
        || target.kubectl(&dry_run, &trial).json(),
        |stored| stored["spec"]["pools"][0]["bareMetal"]["firstBoot"].is_null(),
    );

    let moved = source.bpa(&["move", "edge", "--to-kubeconfig", target.admin_kubeconfig().to_str().unwrap()], "");
    assert_mentions(moved.exits(1).stderr, &["upgrade the operator there"]);
    assert_eq!(target.list("Provisioning", ""), [Value::Null; 0]);
}
