//! Reports on a node's certificates, and renews them. None of it needs the cluster's API.

use std::{fs, net::SocketAddr, os::unix::fs::symlink, path::Path};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use reqwest::tls::TlsInfo;
use serde::Serialize;

use super::{kubeadm::Kubeadm, reconfigure, setup};
use crate::{
    model::{
        certificate::{Certificate, Validity},
        paths,
        settings::{API_PORT, Settings},
    },
    render::services::KUBELET,
    system::{
        api::{self, Api, login_of},
        each_at_once, etcd, files, http,
        lock::Lock,
        patiently,
        static_pods::{self, API_SERVER, COMPONENTS, START_SECONDS},
        systemd,
    },
};

const AUTHORITIES: [&str; 3] = ["ca", "front-proxy-ca", "etcd/ca"];
const ISSUED: [&str; 7] = [
    "apiserver",
    "apiserver-etcd-client",
    "apiserver-kubelet-client",
    "front-proxy-client",
    "etcd/healthcheck-client",
    "etcd/peer",
    "etcd/server",
];
const KUBECONFIGS: [&str; 3] = ["admin.conf", "controller-manager.conf", "scheduler.conf"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    control_plane: Option<Validity>,
    authority: Option<Validity>,
    kubelet: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keeps_address: Option<bool>,
}

fn read(path: &Path) -> Result<Certificate> {
    let pem = fs::read(path).map_err(anyhow::Error::from);
    pem.and_then(|pem| Certificate::from_pem(&pem)).with_context(|| format!("cannot read {}", path.display()))
}

pub fn in_pki(name: &str) -> Result<Certificate> {
    read(&Path::new(paths::PKI).join(format!("{name}.crt")))
}

pub fn report(is_control_plane: bool) -> Result<Report> {
    let first = |all: Vec<Result<Certificate>>| -> Result<Option<Validity>> {
        let all = all.into_iter().filter(|_| is_control_plane).map(|it| it.map(|it| it.validity()));
        Ok(all.collect::<Result<Vec<_>>>()?.into_iter().min_by_key(|validity| validity.until))
    };
    let embedded = KUBECONFIGS.map(|name| {
        let kubeconfig = api::kubeconfig(&Path::new(paths::KUBERNETES).join(name))?;
        Certificate::from_pem(login_of(&kubeconfig)?.as_bytes()).with_context(|| format!("cannot read {name}"))
    });
    // An owner who runs etcd elsewhere has none of its certificates here.
    let is_here = |name: &&str| !name.contains("etcd") || files::exists(paths::ETCD_MANIFEST);
    Ok(Report {
        control_plane: first(ISSUED.into_iter().filter(is_here).map(in_pki).chain(embedded).collect())?,
        authority: first(AUTHORITIES.into_iter().filter(is_here).map(in_pki).collect())?,
        kubelet: kubelet_expiry(),
        keeps_address: None,
    })
}

fn kubelet_expiry() -> Option<i64> {
    read(Path::new(paths::KUBELET_CLIENT)).ok().map(|certificate| certificate.validity().until)
}

/// A kubelet replaces its certificate in good time, but needs a valid one to ask for the next.
pub fn has_kubelet_lapsed() -> bool {
    kubelet_expiry().is_none_or(|until| until <= Timestamp::now().as_second())
}

/// Runs on a control plane. Returns the certificate and its key.
pub fn issue_for_kubelet(settings: &Settings, node: &str, lock: &Lock) -> Result<String> {
    let name = format!("--client-name=system:node:{node}");
    // Within a day, the kubelet replaces it with one that lasts as long as the cluster wants.
    let arguments = ["kubeconfig", "user", "--org=system:nodes", &name, "--validity-period=24h"];
    let kubeconfig = Kubeadm::new(settings, lock).configured(&arguments)?;
    login_of(&serde_saphyr::from_str(&kubeconfig).ok().context("kubeadm printed no kubeconfig")?)
}

pub fn restore_kubelet(login: &str, _: &Lock) -> Result<()> {
    // The kubelet insists that its current certificate is a link.
    let current = Path::new(paths::KUBELET_CLIENT);
    let (file, draft) = (current.with_file_name("kubelet-client-reissued.pem"), current.with_file_name(".draft"));
    files::write(&file, login, 0o600)?;
    files::remove(&draft)?;
    symlink(&file, &draft).and_then(|()| fs::rename(&draft, current))?;
    // It signs its own serving certificate when it finds none, and never renews that.
    ["kubelet.crt", "kubelet.key"].into_iter().try_for_each(|name| files::remove(current.with_file_name(name)))?;
    systemd::start("restart", KUBELET)?;
    setup::await_kubelet()
}

/// etcd is not restarted, so no quorum is at stake: it reads its files for each new connection.
pub fn renew(settings: &Settings, lock: &Lock) -> Result<()> {
    // What an unfinished reconfiguration has saved includes a certificate, which must not come back later.
    reconfigure::undo(lock)?;
    let address = settings.node.address;
    let was_working = Api::local().and_then(|api| api.check_ready()).is_ok();
    // New files would hide that the running programs still have the old ones.
    ensure!(!was_working || systemd::is_active(KUBELET), "the kubelet does not run, so nothing could be restarted");
    let has_super_admin = files::exists(Path::new(paths::KUBERNETES).join("super-admin.conf"));
    let said = Kubeadm::new(settings, lock).configured(&["certs", "renew", "all"])?;
    // kubeadm passes over what it cannot renew, and succeeds.
    let is_skipped = |line: &&str| {
        line.starts_with("Detected external")
            || line.starts_with("MISSING!") && (has_super_admin || !line.contains("super-admin"))
    };
    if let Some(line) = said.lines().find(is_skipped) {
        anyhow::bail!("kubeadm could not renew every certificate: {line}");
    }
    rustix::fs::syncfs(fs::File::open(paths::PKI)?)?;
    if !was_working {
        // This also ends its waiting before it starts the containers that have been dying.
        systemd::start("restart", KUBELET)?;
    }
    each_at_once(&COMPONENTS, |name| static_pods::restart(name)).into_iter().collect::<Result<()>>()?;
    COMPONENTS.into_iter().try_for_each(|name| static_pods::await_healthy(name, address, START_SECONDS))?;
    await_served(API_SERVER, SocketAddr::new(address, API_PORT), "apiserver")?;
    match files::exists(paths::ETCD_MANIFEST) {
        true => await_served("etcd", SocketAddr::new(address, etcd::CLIENT_PORT), "etcd/server"),
        false => Ok(()),
    }
}

/// Waits until a server presents the certificate that is on the disk.
pub fn await_served(server: &str, address: SocketAddr, name: &str) -> Result<()> {
    let client = if server == API_SERVER { http::cluster_client(&fs::read(paths::CA)?, 5)? } else { etcd::client(5)? };
    let client = client.tls_info(true).pool_max_idle_per_host(0).build()?;
    patiently(90, || {
        let answer = client.get(format!("https://{address}/version")).send()?;
        let served = answer.extensions().get::<TlsInfo>().and_then(TlsInfo::peer_certificate).context("it has none")?;
        ensure!(Certificate::from_der(served)? == in_pki(name)?, "it has the old one");
        Ok(())
    })
    .with_context(|| format!("{server} does not serve its new certificate"))
}
