//! Gives a running node its settings, and puts back the ones that it had if it does not come up with them.
//!
//! kubeadm renders each file in a dry run. Only what differs is written, so only what is affected restarts.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::{certificates, etcd, kubeadm::Kubeadm, setup, survey, virtual_ip};
use crate::{
    decide::manifests,
    model::{
        certificate::Certificate,
        paths,
        settings::{API_PORT, Settings},
    },
    render::services::{self, CONTAINERD, DROP_IN, KUBELET},
    system::{
        command::program,
        files,
        lock::Lock,
        patiently, release,
        static_pods::{self, API_SERVER, COMPONENTS, ETCD},
        succession, systemd,
    },
};

/// While it exists, the node may have settings that have not passed their checks.
const FORMER_FILES: &str = "/var/lib/bpa/before-reconfigure.json";
const RECOVERY_SECONDS: u32 = 360;
const API_CERTIFICATE: [&str; 2] = ["apiserver.key", "apiserver.crt"];

#[derive(Serialize, Deserialize)]
struct Saved {
    text: String,
    mode: u32,
}

fn save() -> Result<()> {
    let fixed =
        [paths::KUBELET_CONFIG, paths::KUBELET_FLAGS, paths::CONTAINERD_CONFIG, paths::VIRTUAL_IP].map(PathBuf::from);
    let all = fixed.into_iter().chain([paths::drop_in(CONTAINERD, DROP_IN)]).chain(setup::registry_files());
    let all = all
        .chain(files::list(paths::KUBELET_DROP_INS))
        .chain(API_CERTIFICATE.map(|name| Path::new(paths::PKI).join(name)));
    let mut saved = BTreeMap::new();
    for path in all.chain(pods().map(static_pods::manifest)) {
        if let Ok(found) = path.metadata() {
            saved.insert(path.clone(), Saved { text: files::read(&path)?, mode: found.permissions().mode() & 0o777 });
        }
    }
    files::write(FORMER_FILES, &serde_json::to_string(&saved)?, 0o600).map(drop)
}

/// Puts back what a reconfiguration that did not pass has changed. Returns whether there was one.
pub fn undo(_: &Lock) -> Result<bool> {
    let Some(saved) = files::read_json::<BTreeMap<PathBuf, Saved>>(FORMER_FILES)? else { return Ok(false) };
    let share = saved.get(Path::new(paths::VIRTUAL_IP)).map(|former| serde_json::from_str(&former.text)).transpose()?;
    virtual_ip::converge(share.as_ref())?;
    let added = Vec::from_iter(setup::registry_files().into_iter().filter(|path| !saved.contains_key(path)));
    added.iter().try_for_each(files::remove)?;
    let has_differed = |path: &Path, text: &String| !files::read(path).is_ok_and(|present| present == *text);
    let changed = Vec::from_iter(saved.iter().filter(|(path, former)| has_differed(path, &former.text)));
    let replaced = pods().filter(|name| changed.iter().any(|(path, _)| **path == static_pods::manifest(name)));
    let abandoned = Vec::from_iter(replaced.filter_map(|name| Some((name, static_pods::process(name).ok()??))));
    // A service without its stamp is restarted, so that is not lost if we are killed in between.
    let stamp = |name: &str| Path::new(paths::STATE).join(name);
    for (path, Saved { text, mode }) in changed {
        let shown = path.to_string_lossy();
        let readers =
            [CONTAINERD, KUBELET].into_iter().filter(|name| shown.contains(name) && !shown.contains("hosts.toml"));
        readers.map(stamp).try_for_each(files::remove)?;
        files::write(path, text, *mode)?;
    }
    systemd::systemctl(&["daemon-reload"])?;
    let is_ours = |name: &&str| *name == KUBELET || !release::is_imported();
    for name in [CONTAINERD, KUBELET].into_iter().filter(is_ours).filter(|name| !stamp(name).exists()) {
        program("systemctl", &["reset-failed", name]).attempt()?;
        systemd::start("restart", name)?;
    }
    // Until such a process has ended, it passes the health checks in place of the restored pod. Without a kubelet that
    // comes up it has no successor, and `await_recovery` says why.
    if !abandoned.is_empty() && setup::await_kubelet().is_ok() {
        abandoned.into_iter().try_for_each(|(name, process)| succession::make_way(name, process))?;
    }
    files::remove(FORMER_FILES).map(|()| true)
}

/// The node must have recovered from any earlier try. The change stays open until `conclude`, since only the cluster can say
/// whether the node works.
pub fn run(settings: &Settings, lock: &Lock) -> Result<()> {
    let rendered = render(settings, lock)?;
    // A package that cannot be had must not cost a restart of the API server.
    virtual_ip::prepare(settings)?;
    save()?;
    apply(settings, &rendered).or_else(|cause| conclude(settings, &format!("{cause:#}"), lock))
}

/// Keeps the new settings if there is no complaint.
pub fn conclude(settings: &Settings, complaint: &str, lock: &Lock) -> Result<()> {
    if complaint.is_empty() {
        return files::remove(FORMER_FILES);
    }
    Err(match undo(lock).and_then(|_| await_recovery(settings.node.address)) {
        Ok(()) => anyhow!("it was given its former settings again, because {complaint}"),
        Err(error) => anyhow!("{complaint}; and it has not recovered with its former settings: {error:#}"),
    })
}

pub fn await_recovery(address: IpAddr) -> Result<()> {
    setup::await_kubelet()?;
    pods().try_for_each(|name| static_pods::await_healthy(name, address, RECOVERY_SECONDS))
}

fn pods() -> impl Iterator<Item = &'static str> {
    [ETCD].into_iter().chain(COMPONENTS).filter(|name| static_pods::manifest(name).exists())
}

/// By file name.
type Rendered = BTreeMap<String, String>;

fn render(settings: &Settings, lock: &Lock) -> Result<Rendered> {
    let kubeadm = Kubeadm::new(settings, lock);
    let mut rendered = kubeadm.kubelet_files()?;
    if settings.node.is_control_plane() {
        rendered.extend(kubeadm.manifests()?);
        let (certificate, key) = kubeadm.issue("apiserver", "apiserver")?;
        rendered.extend(API_CERTIFICATE.map(String::from).into_iter().zip([key, certificate]));
    }
    Ok(rendered)
}

fn file<'a>(rendered: &'a Rendered, name: &str) -> Result<&'a String> {
    rendered.get(name).with_context(|| format!("kubeadm made no {name}"))
}

/// The kubelet comes last. One that has just restarted can take two minutes to act on a changed manifest.
fn apply(settings: &Settings, rendered: &Rendered) -> Result<()> {
    if settings.node.is_control_plane() {
        apply_to_control_plane(settings, rendered)?;
    }
    let family = survey::platform()?.family;
    let (config, mut flags) = (file(rendered, "config.yaml")?, file(rendered, "kubeadm-flags.env")?.clone());
    if setup::sets_cgroup_driver(family)? {
        flags = services::without_cgroup_flag(&flags);
    }
    let present = [files::read(paths::KUBELET_CONFIG)?, files::read(paths::KUBELET_FLAGS)?];
    if !manifests::is_same_kubelet(&present, &[config.clone(), flags.clone()]) {
        files::remove(Path::new(paths::STATE).join(KUBELET))?;
        files::write(paths::KUBELET_CONFIG, config, 0o644)?;
        files::write(paths::KUBELET_FLAGS, &flags, 0o644)?;
    }
    setup::start_services(settings, family, true)?;
    check_runtime()
}

fn apply_to_control_plane(settings: &Settings, rendered: &Rendered) -> Result<()> {
    let (address, certificate) = (settings.node.address, file(rendered, "apiserver.crt")?);
    let needs_names =
        certificates::in_pki("apiserver")?.names() != Certificate::from_pem(certificate.as_bytes())?.names();
    if needs_names {
        for name in API_CERTIFICATE {
            let mode = if name.ends_with(".key") { 0o600 } else { 0o644 };
            files::write(Path::new(paths::PKI).join(name), file(rendered, name)?, mode)?;
        }
    }
    for name in pods() {
        let wanted = file(rendered, &format!("{name}.yaml"))?;
        if manifests::is_same_pod(&files::read(static_pods::manifest(name))?, wanted) {
            // It watches its certificate, but can miss a change.
            if name == API_SERVER && needs_names {
                static_pods::restart(name)?;
                static_pods::await_healthy(name, address, RECOVERY_SECONDS)?;
            }
            continue;
        }
        // A member that restarts while another is down would stop the cluster.
        if name == ETCD {
            etcd::await_health(address, 10)?;
        }
        succession::replace(name, wanted, address, settings.vars.cluster_ready_timeout)?;
    }
    // Replacing etcd restarts the API server too.
    static_pods::await_healthy(API_SERVER, address, RECOVERY_SECONDS)?;
    match needs_names {
        true => certificates::await_served(API_SERVER, SocketAddr::new(address, API_PORT), "apiserver"),
        false => Ok(()),
    }
}

/// containerd starts without its CRI plugin if that refuses its settings.
fn check_runtime() -> Result<()> {
    patiently(15, || {
        let plugins = program("ctr", &["plugins", "list"]).run()?;
        let has_failed = plugins.lines().any(|row| row.contains("cri") && row.trim_end().ends_with("error"));
        if has_failed { Err(systemd::will_not_start(CONTAINERD)) } else { Ok(()) }
    })
}

/// Stores the settings that later joins and upgrades read from the cluster.
pub fn upload(settings: &Settings, lock: &Lock) -> Result<()> {
    let kubeadm = Kubeadm::new(settings, lock);
    patiently(60, || kubeadm.configured(&["init", "phase", "upload-config", "all"]).map(drop))
}
