//! The control plane's pods, as processes of this host. The API may be down, so it is not asked about them.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use reqwest::blocking::Client;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{api::Api, each_at_once, files, http, patiently, systemd};
use crate::{
    decide::messages,
    model::{
        objects::{Container, Pod},
        paths,
    },
    render::services::KUBELET,
};

pub const ETCD: &str = "etcd";
pub const API_SERVER: &str = "kube-apiserver";
/// In the order in which they need each other.
pub const COMPONENTS: [&str; 3] = [API_SERVER, "kube-controller-manager", "kube-scheduler"];
/// The kubelet waits up to five minutes before it starts a container that has often died.
pub const START_SECONDS: u32 = 360;
/// An API server would wait a minute for its clients' watches, and serve nobody meanwhile.
const STOP_SECONDS: u32 = 5;

pub fn manifest(name: &str) -> PathBuf {
    Path::new(paths::MANIFESTS).join(format!("{name}.yaml"))
}

pub fn parse(name: &str, manifest: &str) -> Result<Pod> {
    serde_saphyr::from_str(manifest).with_context(|| format!("the manifest of {name} is damaged"))
}

pub fn held_manifest(name: &str) -> PathBuf {
    Path::new(paths::HELD_MANIFESTS).join(format!("{name}.yaml"))
}

/// `None` if it has no manifest, neither in use nor held.
pub fn container(name: &str) -> Result<Option<Container>> {
    let Some(path) = [manifest(name), held_manifest(name)].into_iter().find(|path| path.exists()) else {
        return Ok(None);
    };
    Ok(parse(name, &files::read(path)?)?.spec.containers.into_iter().next())
}

pub fn command(name: &str) -> Result<Vec<String>> {
    Ok(container(name)?.map(|container| container.command).unwrap_or_default())
}

/// A workload may run the same program, but not on our network and with our files.
pub fn process(name: &str) -> Result<Option<Pid>> {
    let (command, network) = (command(name)?, fs::read_link("/proc/self/ns/net")?);
    let is_it = |folder: &PathBuf| {
        let line = files::read(folder.join("cmdline")).unwrap_or_default();
        let words = Vec::from_iter(line.split_terminator('\0'));
        words.first().is_some_and(|program| Path::new(program).ends_with(name))
            && command.iter().any(|word| word.contains(paths::KUBERNETES) && words.contains(&word.as_str()))
            && fs::read_link(folder.join("ns/net")).is_ok_and(|its| its == network)
    };
    let pid = |folder: PathBuf| Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?);
    Ok(files::list("/proc").into_iter().filter(is_it).find_map(pid))
}

/// Kills the process unless it ends soon by itself.
pub fn hasten_end(name: &str, pid: Pid) -> Result<()> {
    let has_ended = || {
        patiently(STOP_SECONDS, || {
            (process(name)? != Some(pid)).then_some(()).with_context(|| format!("{name} does not stop"))
        })
    };
    has_ended().or_else(|_| {
        let _ = kill_process(pid, Signal::KILL);
        has_ended()
    })
}

/// Only stops it, for the kubelet to start it again. Unlike moving its manifest away, that leaves nothing to undo if we
/// are killed.
pub fn restart(name: &str) -> Result<()> {
    ensure!(systemd::is_active(KUBELET), "{name} cannot be restarted, since the kubelet does not run");
    stop(name)
}

fn stop(name: &str) -> Result<()> {
    let Some(pid) = process(name)? else { return Ok(()) };
    let _ = kill_process(pid, Signal::TERM);
    hasten_end(name, pid)
}

/// Stops the kubelet and the whole control plane. A kubelet that starts again runs no pod that has not been released.
pub fn hold() -> Result<()> {
    fs::create_dir_all(paths::HELD_MANIFESTS)?;
    for name in COMPONENTS.into_iter().chain([ETCD]).filter(|name| manifest(name).exists()) {
        fs::rename(manifest(name), held_manifest(name))?;
    }
    rustix::fs::syncfs(fs::File::open(paths::KUBERNETES)?)?;
    systemd::systemctl(&["stop", KUBELET])?;
    each_at_once(&COMPONENTS, |name| stop(name)).into_iter().collect::<Result<()>>()?;
    stop(ETCD)
}

pub fn release(name: &str) -> Result<()> {
    if held_manifest(name).exists() {
        fs::rename(held_manifest(name), manifest(name))?;
        fs::File::open(paths::MANIFESTS)?.sync_all()?;
    }
    Ok(())
}

pub fn await_healthy(name: &str, address: IpAddr, seconds: u32) -> Result<()> {
    patiently(seconds, || check(name, address)).map_err(|error| unhealthy(name, &error))
}

pub fn unhealthy(name: &str, error: &anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!("{name} is not healthy: {}", last_words(name).unwrap_or_else(|| format!("{error:#}")))
}

/// Asks what the manifest's own probe asks, since the user's flags may have moved that.
pub(super) fn check(name: &str, address: IpAddr) -> Result<()> {
    if name == API_SERVER {
        return Api::local()?.check_ready();
    }
    let pod = parse(name, &files::read(manifest(name))?)?;
    let container = pod.spec.containers.first().context("it has no container")?;
    let probe = &container.liveness_probe["httpGet"];
    let named = container.ports.iter().find(|port| port["name"] == probe["port"]);
    let port = named.map_or(&probe["port"], |port| &port["containerPort"]).as_u64().context("it has no probe")?;
    let host = probe["host"].as_str().and_then(|host| host.parse().ok()).unwrap_or(address);
    let (scheme, path) = (probe["scheme"].as_str().unwrap_or("HTTP"), probe["path"].as_str().unwrap_or("/"));
    let url = format!("{}://{}{path}", scheme.to_lowercase(), SocketAddr::new(host, port.try_into()?));
    http::send(prober()?.get(url)).map(drop)
}

/// These ports have self-signed certificates, and are sent nothing.
fn prober() -> Result<Client> {
    Ok(http::cluster_client(&fs::read(paths::CA)?, 5)?.tls_danger_accept_invalid_certs(true).build()?)
}

/// The kubelet's `podLogsDir` moves it.
fn log_folder() -> PathBuf {
    let config = files::read(paths::KUBELET_CONFIG).ok().and_then(|text| serde_saphyr::from_str::<Value>(&text).ok());
    let moved = config.as_ref().and_then(|config| config["podLogsDir"].as_str()).filter(|folder| !folder.is_empty());
    moved.unwrap_or(paths::POD_LOGS).into()
}

/// Each pod has a folder, and each of its containers a log that is named after the restarts before it.
pub(super) fn newest_log(name: &str) -> Option<PathBuf> {
    let prefix = format!("kube-system_{name}-");
    let is_its = |pod: &PathBuf| pod.file_name().is_some_and(|it| it.to_string_lossy().starts_with(&prefix));
    let logs = files::list(log_folder()).into_iter().filter(is_its).flat_map(|pod| files::list(pod.join(name)));
    logs.max_by_key(|log| log.metadata().and_then(|it| it.modified()).ok())
}

/// `None` while it runs.
fn last_words(name: &str) -> Option<String> {
    let text = files::read(newest_log(name).filter(|_| matches!(process(name), Ok(None)))?).ok()?;
    // Each line begins with its time, its stream and a tag.
    let lines = Vec::from_iter(text.lines().filter_map(|line| line.splitn(4, ' ').nth(3)));
    Some(messages::last_words(&lines[lines.len().saturating_sub(300)..].join("\n"))).filter(|words| !words.is_empty())
}
