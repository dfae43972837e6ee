//! Runs kubeadm so that a command which was cut short can be taken up again, without a reset.

use std::{
    collections::BTreeMap,
    fmt,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    slice,
    time::SystemTime,
};

use anyhow::{Context, Result, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{admission::Credentials, inspect};
use crate::{
    model::{
        paths,
        record::Progress,
        settings::{Node, Settings},
    },
    render::{
        kubeadm as config,
        services::{CONTAINERD, KUBELET},
    },
    system::{
        api::{self, Api},
        command::{LONG_LIMIT_SECONDS, PATH, program},
        files,
        lock::Lock,
        patiently, release, succession, systemd,
    },
};

/// In memory, since it holds the join token.
const SCRATCH: &str = "/run/bpa-kubeadm";

const DRY_RUN: &str = "/run/bpa-kubeadm/output";

pub struct Kubeadm<'a> {
    settings: &'a Settings,
    lock: &'a Lock,
}

impl Drop for Kubeadm<'_> {
    fn drop(&mut self) {
        let _ = files::remove(SCRATCH);
    }
}

impl<'a> Kubeadm<'a> {
    pub fn new(settings: &'a Settings, lock: &'a Lock) -> Self {
        Self { settings, lock }
    }

    fn call(&self, arguments: &[&str]) -> Result<()> {
        self.output(arguments).map(drop)
    }

    fn output(&self, arguments: &[&str]) -> Result<String> {
        let kubeadm = release::binary(self.settings.node.version, "kubeadm");
        // It asks the kubelet on PATH for its version.
        let path = format!("{}:{PATH}", kubeadm.with_file_name("").display());
        let variables = [("PATH", path), ("KUBEADM_INIT_DRYRUN_DIR", DRY_RUN.into())];
        let call = program(&kubeadm, arguments).variables(&variables).holding(self.lock).limit(LONG_LIMIT_SECONDS);
        call.run().map_err(with_last_words)
    }

    /// Runs a command with the whole configuration. Without it, kubeadm would fall back on its defaults when the API is
    /// down.
    pub fn configured(&self, arguments: &[&str]) -> Result<String> {
        let file = self.scratch("config", &config::init(self.settings, is_patched()))?;
        self.output(&[arguments, &["--config", &file]].concat())
    }

    /// The files that a phase of `kubeadm init` would write, by name.
    fn dry_run(&self, phase: &[&str]) -> Result<BTreeMap<String, String>> {
        self.in_empty_folder(|| self.configured(&[&["init", "phase"], phase, &["--dry-run"]].concat()).map(drop))
    }

    /// Those of etcd and the rest of the control plane, by file name.
    pub fn manifests(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.dry_run(&["control-plane", "all"])?.into_iter().chain(self.dry_run(&["etcd", "local"])?).collect())
    }

    /// The ClusterConfiguration, as kubeadm would store it.
    pub fn cluster_with_defaults(&self) -> Result<Value> {
        let mut documents = config::init(self.settings, false);
        documents.retain(|document| document["apiVersion"] == config::API);
        let printed = self.output(&["config", "migrate", "--old-config", &self.scratch("config", &documents)?])?;
        let mut documents = printed.split("\n---\n").filter_map(|text| serde_saphyr::from_str::<Value>(text).ok());
        documents
            .find(|document| document["kind"] == "ClusterConfiguration")
            .context("kubeadm printed no configuration")
    }

    /// The kubelet's files. kubeadm would take a worker's authority, which has no key, for a damaged control plane's.
    pub fn kubelet_files(&self) -> Result<BTreeMap<String, String>> {
        let mut documents = config::init(&self.with_empty_pki(), is_patched());
        for kubelet in documents.iter_mut().filter(|document| document["kind"] == "KubeletConfiguration") {
            let authority = &mut kubelet["authentication"]["x509"]["clientCAFile"];
            *authority = authority.as_str().unwrap_or(paths::CA).into();
        }
        let file = self.scratch("config", &documents)?;
        self.in_empty_folder(|| self.call(&["init", "phase", "kubelet-start", "--dry-run", "--config", &file]))
    }

    fn with_empty_pki(&self) -> Settings {
        let mut settings = self.settings.clone();
        settings.vars.kubeadm_cluster_config.insert("certificatesDir".into(), DRY_RUN.into());
        settings
    }

    /// A new certificate and its key. `name` is that of its files in the PKI folder. kubeadm makes none where it finds one.
    pub fn issue(&self, phase: &str, name: &str) -> Result<(String, String)> {
        let (folder, new) = (Path::new(name).parent().unwrap_or(Path::new("")), Path::new(DRY_RUN).join(name));
        self.in_empty_folder(|| {
            std::fs::create_dir_all(Path::new(DRY_RUN).join(folder))?;
            for file in ["ca.crt", "ca.key"].map(|file| folder.join(file)) {
                std::os::unix::fs::symlink(Path::new(paths::PKI).join(&file), Path::new(DRY_RUN).join(file))?;
            }
            let file = self.scratch("config", &config::init(&self.with_empty_pki(), is_patched()))?;
            self.call(&["init", "phase", "certs", phase, "--config", &file])
        })?;
        let read =
            |kind| std::fs::read_to_string(new.with_extension(kind)).with_context(|| format!("kubeadm made no {name}"));
        Ok((read("crt")?, read("key")?))
    }

    fn in_empty_folder(&self, fill: impl FnOnce() -> Result<()>) -> Result<BTreeMap<String, String>> {
        files::remove(DRY_RUN)?;
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(DRY_RUN)?;
        fill()?;
        let read = |path: PathBuf| Ok((path.file_name().unwrap_or_default().display().to_string(), files::read(path)?));
        files::list(DRY_RUN).into_iter().filter(|path| path.is_file()).map(read).collect()
    }

    /// Before an upgrade, kubeadm gives a Job of its own 15 s to finish. A controller manager or scheduler that has just
    /// restarted, as they do when their only etcd member has, takes longer than that to lead again. It also gives up after
    /// 10 s without an API server, and at once if a kubelet that has just restarted is not Ready yet. All of these come
    /// before it changes anything.
    fn call_upgrade(&self, arguments: &[&str]) -> Result<()> {
        let passing = ["[ERROR CreateJob]", "[ERROR ControlPlaneNodesReady]", "unable to fetch the kubeadm-config"];
        patiently(120, || match self.call(arguments) {
            Err(error) if passing.iter().any(|words| error.to_string().contains(words)) => Err(error),
            outcome => Ok(outcome),
        })?
    }

    /// Returns the file's path.
    fn scratch(&self, name: &str, documents: &[Value]) -> Result<String> {
        let path = format!("{SCRATCH}/{name}.yaml");
        files::write(&path, &config::file(documents), 0o600).map(|_| path)
    }

    /// The control plane's images, with this tag of etcd if one is given.
    pub fn pull(&self, etcd_tag: Option<&str>) -> Result<()> {
        let mut documents = config::init(self.settings, is_patched());
        let cluster = documents.iter_mut().find(|document| document["kind"] == "ClusterConfiguration");
        if let Some((cluster, tag)) = cluster.zip(etcd_tag) {
            let repository = cluster["etcd"]["local"]["imageRepository"].as_str().unwrap_or_default().to_owned();
            cluster["etcd"] = json!({"local": {"imageRepository": repository, "imageTag": tag}});
        }
        let file = self.scratch("config", &documents)?;
        patiently(10, || self.call(&["config", "images", "pull", "--config", &file]))
    }

    /// kubeadm's own preflight refuses the files of an earlier try, so it runs only until it has passed once.
    fn enter(
        &self,
        progress: Progress,
        is_resumed: bool,
        documents: &[Value],
        skip: &[String],
        flags: &[&str],
    ) -> Result<()> {
        let (command, file) = (progress.word(), self.scratch("config", documents)?);
        if !is_resumed {
            self.call(&[command, "phase", "preflight", "--config", &file])?;
            note(progress)?;
        }
        let skip = [&["preflight".into()], skip].concat().join(",");
        self.call(&[&[command, "--config", &file, "--skip-phases", &skip], flags].concat())?;
        files::write(paths::JOINED_CA, &files::read(paths::CA)?, 0o644)?;
        // kubeadm does not flush its files, and the note must not survive a power cut that they do not.
        for folder in [paths::KUBERNETES, paths::KUBELET_CONFIG] {
            rustix::fs::syncfs(std::fs::File::open(folder)?)?;
        }
        note(Progress::Joined)
    }
}

/// Whether we have given this host patches for its static pods.
pub fn is_patched() -> bool {
    files::exists(paths::KUBEADM_PATCHES)
}

/// The name that kubeadm has for the cluster of this control plane.
pub fn cluster_name() -> Option<String> {
    api::admin_kubeconfig().ok()?["clusters"][0]["name"].as_str().map(String::from)
}

pub fn note(progress: Progress) -> Result<()> {
    files::write(paths::PROGRESS, &format!("{}\n", progress.word()), 0o644).map(drop)
}

/// The name under which this release's kubeadm would pull an image, such as pause or etcd.
pub fn image(settings: &Settings, name: &str) -> Result<String> {
    let kubeadm = release::binary(settings.node.version, "kubeadm");
    let listing = program(&kubeadm, &["config", "images", "list", "--config=/dev/stdin"]);
    let listing = listing.input(&config::cluster(settings).to_string()).run()?;
    let found = listing.lines().find(|image| image.contains(&format!("/{name}:")));
    found.map(String::from).with_context(|| format!("kubeadm lists no image of {name}"))
}

/// kubeadm only says that it waited in vain. The service that it waited for knows why.
fn with_last_words(error: anyhow::Error) -> anyhow::Error {
    let said = error.to_string();
    if !systemd::is_active(CONTAINERD) || said.contains("unknown service runtime.v1") {
        anyhow!("{}; {said}", systemd::will_not_start(CONTAINERD))
    } else if systemd::deaths(KUBELET) > 1 && said.contains("kubelet") {
        anyhow!("{}; {said}", systemd::will_not_start(KUBELET))
    } else {
        error
    }
}

pub fn init(settings: &Settings, lock: &Lock) -> Result<()> {
    let progress = inspect::membership()?.progress;
    if progress == Some(Progress::Joined) {
        return Ok(());
    }
    let (documents, skip) = (config::init(settings, is_patched()), &settings.vars.kubeadm_skip_phases);
    Kubeadm::new(settings, lock).enter(
        Progress::Init,
        progress == Some(Progress::Init),
        &documents,
        skip,
        &["--skip-token-print"],
    )
}

/// Starts a control plane on a restored cluster's data and authorities, which `place` puts there. Before kubeadm's
/// preflight they would be refused, and before our note they would make the host look like another's.
pub fn init_on_data(settings: &Settings, lock: &Lock, place: impl FnOnce() -> Result<()>) -> Result<()> {
    let (kubeadm, documents) = (Kubeadm::new(settings, lock), config::init(settings, is_patched()));
    kubeadm.configured(&["init", "phase", "preflight"])?;
    note(Progress::Init)?;
    place()?;
    // The data has the add-ons, with whatever their owner has made of them.
    let skip = [&settings.vars.kubeadm_skip_phases[..], &["addon".into()]].concat();
    kubeadm.enter(Progress::Init, true, &documents, &skip, &["--skip-token-print"])
}

pub fn join(settings: &Settings, credentials: &Credentials, lock: &Lock) -> Result<()> {
    let progress = inspect::membership()?.progress;
    if progress == Some(Progress::Joined) {
        return Ok(());
    }
    let kubeadm = Kubeadm::new(settings, lock);
    let ca = STANDARD.encode(credentials.pki.get("ca.crt").context("the credentials lack the cluster's authority")?);
    let discovery = kubeadm.scratch("discovery", &[config::discovery(&settings.node, &ca)])?;
    for (name, text) in credentials.pki.iter().filter(|_| settings.node.is_control_plane()) {
        files::write(Path::new(paths::PKI).join(name), text, if name.ends_with(".key") { 0o600 } else { 0o644 })?;
    }
    for (path, text) in credentials.configuration.iter().filter(|(path, _)| !path.exists()) {
        files::write(path, text, 0o600)?;
    }
    let (is_resumed, mut skip) = (progress == Some(Progress::Join), Vec::new());
    if is_resumed && files::exists(paths::KUBELET_CLIENT) && files::exists(paths::KUBELET_CONF) {
        // This phase refuses to run once the node is Ready.
        skip.push("kubelet-start".into());
        systemd::start("start", KUBELET)?;
    } else if is_resumed {
        // It may name the token of the earlier try.
        files::remove(paths::KUBELET_CONF)?;
    }
    let document = config::join(settings, is_patched(), &discovery, &credentials.token);
    kubeadm.enter(Progress::Join, is_resumed, &[document], &skip, &[])
}

/// A failure that has left the node as it was, so that the upgrade can still be taken back.
#[derive(Debug)]
pub struct Untouched(String);

impl fmt::Display for Untouched {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Untouched {}

/// Whether this control plane upgrades the cluster's own configuration, before any other node.
fn goes_first(node: &Node) -> bool {
    node.control_planes.first().is_some_and(|first| first.name == node.name)
}

/// Lets kubeadm refuse the upgrade while nothing has changed yet.
pub fn check_upgrade(settings: &Settings, lock: &Lock) -> Result<()> {
    if !goes_first(&settings.node) {
        return Ok(());
    }
    let kubeadm = Kubeadm::new(settings, lock);
    let file = kubeadm.scratch("config", &[config::upgrade(settings)])?;
    kubeadm.call_upgrade(&["upgrade", "apply", "phase", "preflight", "--yes", "--config", &file])
}

pub fn upgrade(settings: &Settings, lock: &Lock) -> Result<()> {
    let Settings { node, vars, .. } = settings;
    let (version, ignored) = (format!("v{}", node.version), vars.kubeadm_ignore_preflight_errors.join(","));
    let mut arguments =
        if goes_first(node) { vec!["upgrade", "apply", "--yes", &version] } else { vec!["upgrade", "node"] };
    arguments.extend(["--ignore-preflight-errors", &ignored]);
    if is_patched() {
        arguments.extend(["--patches", paths::KUBEADM_PATCHES]);
    }
    let before = last_changes();
    let outcome = succession::during(&node.name, || Kubeadm::new(settings, lock).call_upgrade(&arguments));
    outcome.map_err(|error| match last_changes() == before {
        true => Untouched(format!("{error:#}")).into(),
        false => error,
    })?;
    if node.is_control_plane() {
        // Its kubelet may just have restarted, and the drain that follows would not wait for the pods of a dead node.
        let _ = patiently(30, || {
            let found = Api::local()?.nodes(slice::from_ref(&node.name))?;
            found.iter().all(|it| it.is_ready()).then_some(()).context("it is not Ready")
        });
    }
    Ok(())
}

/// When each file that kubeadm upgrades was last changed. It changes these before anything in the cluster, and a file
/// that it has rolled back counts as changed.
fn last_changes() -> Vec<(Option<SystemTime>, PathBuf)> {
    let folders = ["", "manifests", "pki", "pki/etcd"].map(|folder| Path::new(paths::KUBERNETES).join(folder));
    let all = folders
        .into_iter()
        .flat_map(files::list)
        .chain([paths::KUBELET_CONFIG, paths::KUBELET_FLAGS].map(PathBuf::from));
    all.filter(|path| path.is_file()).map(|path| (files::changed(&path), path)).collect()
}
