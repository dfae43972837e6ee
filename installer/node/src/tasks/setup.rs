//! Puts on a host all that a node needs, but for what kubeadm itself writes.

use std::{
    env,
    net::TcpStream,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{
    binaries, etcd, firewalld, inspect,
    kubeadm::{self, Kubeadm},
    packages::Manager,
    survey, virtual_ip,
};
use crate::{
    decide::{fitness, packages},
    model::{
        facts::Tool,
        paths,
        platform::Family,
        settings::{Node, Settings},
    },
    render::{
        owners_kubelet,
        services::{self, File, Host, KUBELET, REBOOTERS, RESOLVED_SERVERS, Service},
    },
    system::{cni, files, joined, lock::Lock, release, succession, systemd},
};

const KUBELET_HEALTH_PORT: u16 = 10248;
const KUBELET_PATIENCE: Duration = Duration::from_secs(60);

pub fn record(node: &Node, _: &Lock) -> Result<()> {
    files::write_json(paths::RECORD, &node.record()).map(drop)
}

pub fn prepare(settings: &Settings, founder: &str, lock: &Lock) -> Result<()> {
    let (membership, family) = (inspect::membership()?, survey::platform()?.family);
    if let Some(why) = membership.foreignness(&settings.node.record()) {
        anyhow::bail!("{why}, so it was left alone");
    }
    if !membership.has_joined() {
        files::remove(paths::IMPORTED)?;
    }
    record(&settings.node, lock)?;
    let needs_authorities = binaries::is_over_tls(settings) && survey::missing_tools()?.contains(&Tool::Certificates);
    thread::scope(|scope| {
        let download = (!needs_authorities).then(|| scope.spawn(|| binaries::fetch(settings)));
        install_packages(settings, family)?;
        download.map_or_else(|| binaries::fetch(settings), joined)
    })?;
    firewalld::open(settings)?;
    // On a new node, kubeadm starts the kubelet.
    start_services(settings, family, membership.has_joined())?;
    // Control planes join one at a time, so they pull together beforehand. `kubeadm init` pulls faster by itself.
    if settings.node.is_control_plane() && !membership.has_joined() && settings.node.name != founder {
        Kubeadm::new(settings, lock).pull(None)?;
    }
    Ok(())
}

pub fn download(settings: &Settings, lock: &Lock) -> Result<()> {
    binaries::fetch(settings)?;
    check_containerd_package(settings)?;
    if release::is_imported() {
        owners_kubelet_arguments()?;
    }
    if settings.node.is_control_plane() {
        let kubeadm = Kubeadm::new(settings, lock);
        kubeadm.pull(None)?;
        if let Some(tag) = etcd::intermediate_tag(settings)? {
            kubeadm.pull(Some(&tag)).with_context(|| format!("etcd has to run {tag} before its next minor version"))?;
        }
    }
    kubeadm::check_upgrade(settings, lock)
}

/// The package is installed only once the node is drained, which is too late to learn that it is not offered.
fn check_containerd_package(settings: &Settings) -> Result<()> {
    let family = survey::platform()?.family;
    let package = packages::containerd(family, &settings.vars);
    let Some(manager) = Manager::of(family, &settings.mirrors).filter(|_| package.version.is_some()) else {
        return Ok(());
    };
    let objection = fitness::containerd_version(manager.candidate(&package)?, settings);
    objection.map_or(Ok(()), |objection| Err(anyhow!(objection)))
}

pub fn activate(settings: &Settings, _: &Lock) -> Result<()> {
    let family = survey::platform()?.family;
    install_packages(settings, family)?;
    if sets_cgroup_driver(family)? {
        files::write(paths::KUBELET_FLAGS, &services::without_cgroup_flag(&files::read(paths::KUBELET_FLAGS)?), 0o644)?;
    }
    start_services(settings, family, true)?;
    if settings.node.is_control_plane() {
        succession::await_new_kubelet(&settings.node.name)?;
    }
    Ok(())
}

/// Whether our drop-in makes the kubelet follow an owner's containerd, so that it needs no flag for that.
pub fn sets_cgroup_driver(family: Family) -> Result<bool> {
    Ok(!release::is_imported() && survey::owners_containerd(family)?.is_some_and(|owners| !owners.has_systemd_cgroup))
}

/// The arguments with which the owner's unit starts the kubelet, whatever our drop-in has made of that.
pub fn owners_kubelet_arguments() -> Result<String> {
    let ours = paths::drop_in(KUBELET, owners_kubelet::DROP_IN);
    let theirs = systemd::unit_files(KUBELET).into_iter().filter(|path| *path != ours);
    owners_kubelet::arguments(&theirs.map(files::read).collect::<Result<Vec<_>>>()?).context(
        "its unit kubelet does not start the kubelet itself, so no upgrade could; let ExecStart name that program",
    )
}

fn install_packages(settings: &Settings, family: Family) -> Result<()> {
    let Some(manager) = Manager::of(family, &settings.mirrors) else { return Ok(()) };
    let missing = survey::missing_tools()?;
    let mut needed = packages::needed(family, &missing, &settings.vars).map_err(|cause| anyhow!(cause))?;
    if !survey::missing_modules(settings)?.is_empty() {
        needed.extend(packages::extra_modules(family, &survey::kernel_release()));
    }
    match packages::rpm_repository(family, &settings.vars) {
        Some(repository) if missing.contains(&Tool::Containerd) || files::exists(paths::RPM_REPOSITORY) => {
            files::write(paths::RPM_REPOSITORY, &repository, 0o644)?;
        }
        _ => files::remove(paths::RPM_REPOSITORY)?,
    }
    manager.install(&needed)?;
    // Preflight cannot know which containerd a repository has until its lists have been fetched.
    let objection = fitness::containerd_version(survey::installed_containerd(), settings);
    objection.map_or(Ok(()), |objection| Err(anyhow!(objection)))
}

/// By the name that is listed there, although /opt may be a link.
pub fn own_program() -> Result<PathBuf> {
    Ok(Path::new(paths::PROGRAMS).join(env::current_exe()?.file_name().unwrap_or_default()))
}

fn write(file: &File) -> Result<bool> {
    files::write(&file.path, &file.text, file.mode)
}

pub fn registry_files() -> Vec<PathBuf> {
    files::list(paths::REGISTRY_CONFIGS).into_iter().map(|folder| folder.join("hosts.toml")).collect()
}

/// Only a file that we wrote for a registry is removed when the spec drops that.
fn write_registry_mirrors(settings: &Settings, host: &Host) -> Result<()> {
    let wanted = services::registry_mirrors(settings)?;
    if let Some(owners) = host.owners_containerd.as_ref().filter(|owners| !owners.reads_mirrors && !wanted.is_empty()) {
        anyhow::bail!(
            "its own {} must set config_path to {} for spec.registries",
            owners.path,
            paths::REGISTRY_CONFIGS
        );
    }
    let is_ours = |path: &PathBuf| {
        files::read(path).is_ok_and(|text| {
            text.starts_with(services::MIRROR_HEADING)
                || text.starts_with(services::IMAGE_MIRROR_HEADING) && settings.mirrors.image_mirror.is_none()
        })
    };
    let dropped = registry_files().into_iter().filter(|path| wanted.iter().all(|file| file.path != *path));
    dropped.filter(is_ours).try_for_each(files::remove)?;
    wanted.iter().try_for_each(|file| write(file).map(drop))
}

/// A stamp of its files is saved once a service has restarted, so a run that is killed in between does not lose the
/// restart.
pub fn start_services(settings: &Settings, family: Family, starts_kubelet: bool) -> Result<()> {
    binaries::activate(&settings.node, family)?;
    let is_imported = release::is_imported();
    if !is_imported {
        cni::refresh()?;
    }
    let host = Host {
        family,
        owners_containerd: survey::owners_containerd(family)?,
        has_resolved: files::exists(RESOLVED_SERVERS) && systemd::is_active("systemd-resolved"),
        router_advertised: survey::router_advertised(),
        pause_image: kubeadm::image(settings, "pause")?,
        program: own_program()?,
    };
    let rebooters = Vec::from_iter(REBOOTERS.into_iter().filter(|_| family == Family::Immutable && !is_imported));
    rebooters.iter().try_for_each(|name| write(&services::held_rebooter(name)).map(drop))?;
    write_registry_mirrors(settings, &host)?;
    let mut stamped = Vec::new();
    for service in if is_imported { vec![imported_kubelet(&settings.node)?] } else { services::all(settings, &host)? } {
        let stamp_file = Path::new(paths::STATE).join(service.name);
        if service.files.iter().any(|file| !files::read(&file.path).is_ok_and(|present| present == file.text)) {
            files::remove(&stamp_file)?;
        }
        service.files.iter().try_for_each(|file| write(file).map(drop))?;
        let stamp = files::hash(&String::from_iter(service.files.iter().map(|file| file.text.as_str())));
        stamped.push((service.name, files::read(&stamp_file)? != stamp, stamp_file, stamp));
    }
    // This also makes systemd read the new files.
    systemd::systemctl(&Vec::from_iter(["enable"].into_iter().chain(stamped.iter().map(|(name, ..)| *name))))?;
    rebooters
        .into_iter()
        .filter(|name| systemd::is_active(name))
        .try_for_each(|name| systemd::systemctl(&["stop", name]))?;
    for (name, is_stale, stamp_file, stamp) in stamped {
        if name != KUBELET || starts_kubelet {
            systemd::start(if is_stale { "restart" } else { "start" }, name)?;
        }
        files::write(stamp_file, &stamp, 0o600)?;
    }
    if starts_kubelet {
        await_kubelet()?;
    }
    virtual_ip::prepare(settings)?;
    virtual_ip::converge(settings.virtual_ip().as_ref())?;
    files::remove(paths::PYTHON_AGENT)?;
    files::list(paths::PROGRAMS).into_iter().filter(|path| *path != host.program).try_for_each(files::remove)
}

fn imported_kubelet(node: &Node) -> Result<Service> {
    let arguments = paths::binary(node.version, "kubelet").exists().then(owners_kubelet_arguments).transpose()?;
    Ok(services::imported_kubelet(node.version, arguments.as_deref()))
}

/// systemd counts the kubelet as started at once. Its port may have been moved, so only its deaths prove a failure.
pub fn await_kubelet() -> Result<()> {
    let (began, deaths) = (Instant::now(), systemd::deaths(KUBELET));
    while began.elapsed() < KUBELET_PATIENCE && TcpStream::connect(("127.0.0.1", KUBELET_HEALTH_PORT)).is_err() {
        ensure!(systemd::deaths(KUBELET) < deaths + 3, systemd::will_not_start(KUBELET));
        thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}
