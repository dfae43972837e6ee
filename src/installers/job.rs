//! A run's Job, and the files that its pod reads.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{InstallerSettings, Privilege, installer, runner};
use crate::{
    domain::{Attempt, HostKeys, SshTarget, inventory_name, kubeconfig_name, render_known_hosts, reporter_name},
    templates::{self, Templates},
};

pub const INVENTORY_KEY: &str = "hosts.ini";
/// A pipe in the shared folder. The installer holds it open for as long as it lives, for a reporter that is no sidecar.
pub const LIFELINE: &str = "lifeline";
const PRELUDE: &str = include_str!("../../templates/job/prelude.sh");

/// The content of the inventory ConfigMap during a run.
pub fn files(attempt: &Attempt, host_keys: &HostKeys) -> BTreeMap<String, String> {
    let hosts = attempt.contacts.iter().map(|contact| {
        let need = match contact {
            SshTarget { required: true, booting: true, .. } => "booting",
            SshTarget { required: true, .. } => "required",
            _ => "optional",
        };
        format!("{} {} {} {need}\n", contact.name, contact.address, contact.mac)
    });
    let inventory = installer(attempt.layout.settings.installer).inventory(&attempt.layout, &attempt.contacts).render();
    let own =
        installer(runner(&attempt.step, &attempt.layout)).files(&attempt.step, &attempt.layout, &attempt.contacts);
    let common =
        [(INVENTORY_KEY, inventory), ("hosts", hosts.collect()), ("known_hosts", render_known_hosts(host_keys))];
    common.into_iter().chain(own).map(|(name, content)| (name.into(), content)).collect()
}

/// The Job's `spec`.
pub fn spec(
    attempt: &Attempt,
    provisioning: &str,
    settings: &InstallerSettings,
    templates: &Templates,
) -> Result<Value, String> {
    let cluster = &attempt.layout.settings;
    let kind = runner(&attempt.step, &attempt.layout);
    let privilege = installer(kind).privilege();
    let port = cluster.ssh.port.to_string();
    let mut env = vec![
        ("BPA_NAME", provisioning),
        ("BPA_CLUSTER", &cluster.name),
        ("BPA_CONFIG", "/run/bpa/config"),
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
        "name": attempt.run.job.name,
        "inventory": inventory_name(&cluster.name),
        "sshSecret": cluster.ssh.secret,
        "imagePullSecrets": Vec::from_iter(settings.image_pull_secrets.iter().map(|name| json!({"name": name}))),
        "installer": {
            "name": kind,
            "image": settings.image(kind),
            "script": script(installer(kind).script()),
            "args": Vec::from_iter(installer(kind).arguments(&attempt.step, &attempt.layout, settings).iter().map(|word| verbatim(word))),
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
    let mut job = templates.render_yaml(templates::JOB, &values)?;
    match job.get_mut("spec").filter(|spec| spec["template"]["metadata"].is_object()) {
        // A second pod would be a second install.
        Some(spec) if spec["backoffLimit"] == 0 => Ok(spec.take()),
        _ => Err(format!("the template {} must give a Job with backoffLimit: 0 and pod metadata", templates::JOB)),
    }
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
    fn kubernetes_finds_nothing_to_expand_in_any_script() {
        let expanded = regex::Regex::new(r"\$\$|\$\([A-Z_]+\)").unwrap();
        for &kind in InstallerKind::value_variants() {
            assert_eq!(expanded.find(&script(installer(kind).script())), None, "{kind}");
        }
    }
}
