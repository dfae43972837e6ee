//! A run's Job, and the files that its pod reads. `docs/architecture.md` describes this contract.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::{Value, json};
use ssh_key::PublicKey;

use super::{Installer, InstallerSettings, Invocation, Privilege, installer, runner};
use crate::{
    crd::items,
    domain::{
        Bastion, HostKeys, SshTarget, Topology, inventory_name, kubeconfig_name, render_known_hosts, reporter_name,
        short_hash,
    },
    ops::Operation,
    templates::{self, Templates},
};

pub const INVENTORY_KEY: &str = "hosts.ini";
pub const REQUEST_KEY: &str = "request.json";
/// A pipe in the shared folder. The installer holds it open for as long as it lives, for a reporter that is no sidecar.
pub const LIFELINE: &str = "lifeline";
const CONFIG_FOLDER: &str = "/run/bpa/config";
const SECRETS_FOLDER: &str = "/run/bpa/secrets";
const MANIFESTS_FOLDER: &str = "/run/bpa/manifests";
const BASTION_FOLDER: &str = "/run/bpa/bastion";
const VOLUME_FOLDER: &str = "/run/bpa/volume";
const PRELUDE: &str = include_str!("../../templates/job/prelude.sh");

/// All that one Job is asked to do.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub operation: &'a Operation,
    pub topology: &'a Topology,
    pub targets: &'a [SshTarget],
    pub former_key: Option<&'a str>,
}

impl Request<'_> {
    pub fn hash(self) -> String {
        let work = short_hash(&(self.operation, self.topology, self.targets));
        self.former_key.map(|key| short_hash(&(&work, key))).unwrap_or(work)
    }

    fn runner(self) -> &'static dyn Installer {
        installer(runner(self.operation, self.topology))
    }

    pub fn deadline(self) -> Duration {
        self.operation.traits().deadline.for_hosts(self.targets.len()) * self.runner().slowness()
    }

    pub fn invocation(self, operator: &InstallerSettings) -> Invocation {
        self.runner().invocation(self.operation, self.topology, operator)
    }

    /// Each target as `NAME ADDRESS MAC NEED`.
    pub fn hosts(self) -> impl Iterator<Item = String> {
        self.targets.iter().map(|target| {
            let need = match target {
                SshTarget { required: true, booting: true, .. } => "booting",
                SshTarget { required: true, .. } => "required",
                SshTarget { required: false, .. } => "optional",
            };
            format!("{} {} {} {need}", target.name, target.address, target.mac)
        })
    }

    pub fn to_json(self, invocation: &Invocation) -> Value {
        let mut request = json!({
            "bpa_request": self.hash(),
            "bpa_operation": self.operation.traits().name,
            "bpa_hosts": Vec::from_iter(self.hosts()),
        });
        if let Some(secret) = self.former_key {
            request["bpa_former_keys"] = json!([secret]);
        }
        if let Invocation::Ansible { variables, playbooks } = invocation {
            request["bpa_playbooks"] = json!(playbooks);
            variables.iter().for_each(|(name, value)| request[name] = value.clone());
        }
        request
    }

    /// Ansible reads this file as extra variables. The prelude reads its lists with sed, so it must be pretty-printed.
    fn to_file(self, invocation: &Invocation) -> String {
        format!("{:#}\n", self.to_json(invocation))
    }
}

/// The content of the inventory ConfigMap during a run. Ansible and ssh read their own formats, beside the request.
pub fn files(request: Request, invocation: &Invocation, host_keys: &HostKeys) -> BTreeMap<String, String> {
    let Request { operation, topology, targets, .. } = request;
    let common = [
        (REQUEST_KEY, request.to_file(invocation)),
        (INVENTORY_KEY, installer(topology.settings.installer).inventory(topology, targets).render()),
        ("known_hosts", render_known_hosts(host_keys)),
    ];
    let own = request.runner().files(operation, topology, targets);
    common.into_iter().chain(own).map(|(name, content)| (name.into(), content)).collect()
}

/// The `spec` of the Job of this name.
pub fn spec(
    name: &str,
    request: Request,
    invocation: &Invocation,
    provisioning: &str,
    settings: &InstallerSettings,
    templates: &Templates,
) -> Result<Value, String> {
    let cluster = &request.topology.settings;
    let kind = runner(request.operation, request.topology);
    let arguments = match invocation {
        Invocation::Arguments(arguments) => arguments.clone(),
        Invocation::Ansible { .. } => {
            vec![request.operation.traits().name.into(), format!("@{CONFIG_FOLDER}/{REQUEST_KEY}")]
        }
    };
    let hash = request.hash();
    let privilege = installer(kind).privilege();
    let port = cluster.ssh.port.to_string();
    let mut env = vec![
        ("BPA_NAME", provisioning),
        ("BPA_CLUSTER", &cluster.name),
        ("BPA_REQUEST", &hash),
        ("BPA_CONFIG", CONFIG_FOLDER),
        ("BPA_SSH", "/.ssh"),
        ("BPA_OUT", "/run/bpa/out"),
        ("BPA_SSH_USER", &cluster.ssh.user),
        ("BPA_SSH_PORT", &port),
        ("BPA_TERMINATION_LOG", "/dev/termination-log"),
        ("HOME", if privilege == Privilege::NonRoot { "/home/bpa" } else { "/root" }),
    ];
    match privilege {
        Privilege::Host => env.push(("BPA_KUD_ROOT", "/opt/kud/multi-cluster")),
        _ => env.extend(settings.environment()),
    }
    env.extend(settings.no_sidecars.then_some(("BPA_LIFELINE", LIFELINE)));
    let values = json!({
        "name": name,
        "inventory": inventory_name(&cluster.name),
        "sshSecret": cluster.ssh.secret,
        "imagePullSecrets": Vec::from_iter(settings.image_pull_secrets.iter().map(|name| json!({"name": name}))),
        "installer": {
            "name": kind,
            "image": settings.image(kind),
            "script": script(installer(kind).script()),
            "args": Vec::from_iter(arguments.iter().map(|word| verbatim(word))),
            "env": Vec::from_iter(env.iter().map(|(name, value)| json!({"name": name, "value": verbatim(value)}))),
            "isKud": privilege == Privilege::Host,
            "isNonRoot": privilege == Privilege::NonRoot,
        },
        "reporter": {
            "image": settings.reporter_image(),
            "isSidecar": !settings.no_sidecars,
            "account": reporter_name(&cluster.name),
            "secret": kubeconfig_name(&cluster.name),
        },
    });
    let mut job = templates.render_job(&values)?;
    match job.get_mut("spec").filter(|spec| spec["template"]["metadata"].is_object()) {
        // A second pod would be a second install.
        Some(spec) if spec["backoffLimit"] == 0 => {
            // Set here, so that it holds with every template. A template may set its own.
            if spec["activeDeadlineSeconds"].is_null() {
                spec["activeDeadlineSeconds"] = request.deadline().as_secs().into();
            }
            add_volumes(&mut spec["template"]["spec"], &kind.to_string(), request);
            Ok(spec.take())
        }
        _ => Err(format!("the template {} must give a Job with backoffLimit: 0 and pod metadata", templates::JOB)),
    }
}

/// Done here, so that a template of the first release serves every operation.
fn add_volumes(pod: &mut Value, container: &str, request: Request) {
    let named = request.operation.secrets(request.topology).into_iter().map(|secret| secret.name);
    let names = BTreeSet::from_iter(named.chain(request.former_key.map(String::from)));
    let secrets = names.into_iter().enumerate().map(|(number, name)| {
        let mount = json!({"mountPath": format!("{SECRETS_FOLDER}/{name}"), "readOnly": true});
        (format!("named-secret-{number}"), mount, json!({"secret": {"secretName": name, "defaultMode": 0o440}}))
    });
    let maps = BTreeSet::from_iter(request.operation.config_maps()).into_iter().enumerate().map(|(number, name)| {
        let mount = json!({"mountPath": format!("{MANIFESTS_FOLDER}/{name}"), "readOnly": true});
        (format!("manifests-{number}"), mount, json!({"configMap": {"name": name}}))
    });
    let claim = request.operation.claim().map(|claim| {
        ("claim".into(), json!({"mountPath": VOLUME_FOLDER}), json!({"persistentVolumeClaim": {"claimName": claim}}))
    });
    secrets.chain(maps).chain(claim).for_each(|(name, mount, volume)| add_volume(pod, container, &name, mount, volume));
}

/// Sends all of a Job's SSH through the bastion. The prelude gets just the host keys that the operator itself accepts.
pub fn add_bastion(spec: &mut Value, request: Request, Bastion { at, user, secret }: &Bastion, pinned: &[PublicKey]) {
    let (pod, container) = (&mut spec["template"]["spec"], runner(request.operation, request.topology).to_string());
    let mount = json!({"mountPath": BASTION_FOLDER, "readOnly": true});
    add_volume(pod, &container, "bastion", mount, json!({"secret": {"secretName": secret, "defaultMode": 0o440}}));
    for (name, value) in [
        ("BPA_BASTION", BASTION_FOLDER.into()),
        ("BPA_BASTION_HOST", at.host.clone()),
        ("BPA_BASTION_PORT", at.port.to_string()),
        ("BPA_BASTION_USER", user.clone()),
        ("BPA_BASTION_KEYS", Vec::from_iter(pinned.iter().map(ToString::to_string)).join("\n")),
    ] {
        add_to_container(pod, &container, "env", json!({"name": name, "value": verbatim(&value)}));
    }
}

fn add_volume(pod: &mut Value, container: &str, name: &str, mut mount: Value, mut volume: Value) {
    (mount["name"], volume["name"]) = (json!(name), json!(name));
    if add_to_container(pod, container, "volumeMounts", mount) {
        push(&mut pod["volumes"], volume);
    }
}

/// Returns whether the template has given the pod a container.
fn add_to_container(pod: &mut Value, container: &str, list: &str, item: Value) -> bool {
    let position = items(&pod["containers"]).iter().position(|it| it["name"] == container).unwrap_or_default();
    let container = pod.pointer_mut(&format!("/containers/{position}")).filter(|it| it.is_object());
    container.map(|container| push(&mut container[list], item)).is_some()
}

fn push(list: &mut Value, item: Value) {
    *list = Value::from_iter(items(list).iter().cloned().chain([item]));
}

/// The prelude and an installer's own part, less what only a reader of the source needs.
fn script(own_part: &str) -> String {
    let is_code = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    PRELUDE.lines().chain(own_part.lines()).filter(is_code).flat_map(|line| [line, "\n"]).collect()
}

/// Kubernetes expands `$(NAME)` in arguments and environment values, and reads `$$` as `$`.
fn verbatim(text: &str) -> String {
    text.replace('$', "$$")
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;
    use crate::crd::InstallerKind;

    #[test]
    fn the_prelude_reads_the_requests_lists_back_as_they_were() {
        let calls = [r#"change hosts.ini a.yml --extra-vars={"node":"w1","text":"a\\b"}"#, "check hosts.ini ]"];
        let variables = json!({"bpa_nodes": ["w1"]}).as_object().unwrap().clone();
        let invocation = Invocation::Ansible { variables, playbooks: calls.map(String::from).into() };
        let (operation, topology) = (&crate::ops::Reset {}.into(), &Topology::default());
        let request = Request { operation, topology, targets: &[], former_key: None };
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, request.to_file(&invocation)).unwrap();

        let function = regex::Regex::new(r"(?ms)^requested\(\) \{.*?^\}").unwrap().find(PRELUDE).unwrap().as_str();
        let mut shell = std::process::Command::new("sh");
        shell
            .arg("-c")
            .arg(format!("{function}; requested bpa_hosts; requested bpa_playbooks"))
            .env("request", file.path());
        assert_eq!(Vec::from_iter(String::from_utf8(shell.output().unwrap().stdout).unwrap().lines()), calls);
    }

    #[test]
    fn kubernetes_finds_nothing_to_expand_in_any_script() {
        let expanded = regex::Regex::new(r"\$\$|\$\([A-Z_]+\)").unwrap();
        for &kind in InstallerKind::value_variants() {
            assert_eq!(expanded.find(&script(installer(kind).script())), None, "{kind}");
        }
    }
}
