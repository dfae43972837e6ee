//! The cluster's copy of a static pod, which kubeadm waits for.
//!
//! A kubelet that has lost its API server tries it ever more seldom, and leaves that copy stale for up to two minutes
//! after the server is back. A kubelet that is started again renews it at once.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::{
    api::{Api, SYSTEM},
    files, release, static_pods, systemd,
};
use crate::{
    model::{objects::Pod, paths},
    render::services::{KUBELET, KUBELET_DROP_IN},
};

/// Time enough for a kubelet that has kept its connection.
const GRACE: Duration = Duration::from_secs(5);

/// A kubelet that stayed away would make kubeadm roll back a control plane that works. So it has to start with what it
/// runs with now, and we cannot know all that an imported node's kubelet reads.
fn would_kubelet_return() -> bool {
    let settings = [paths::KUBELET_CONFIG, paths::KUBELET_FLAGS, paths::KUBELET_DROP_INS].map(PathBuf::from);
    // Only its folder shows that such a file has been deleted.
    let optional =
        paths::KUBELET_EXTRA_FLAGS.map(PathBuf::from).into_iter().chain([paths::drop_in(KUBELET, KUBELET_DROP_IN)]);
    let optional = optional.flat_map(|file| [file.with_file_name(""), file]);
    let inputs = settings
        .into_iter()
        .chain(optional)
        .chain(files::list(paths::KUBELET_DROP_INS))
        .chain(systemd::unit_files(KUBELET));
    !release::is_imported() && inputs.filter_map(files::changed).max() < systemd::started(KUBELET)
}

/// The mirror pod of a static pod that has just been replaced. Only another image tells it from the former one.
pub struct Mirror {
    name: &'static str,
    path: String,
    stale_since: Option<Instant>,
    may_restart_kubelet: bool,
}

impl Mirror {
    pub fn of(name: &'static str, node: &str) -> Self {
        Self { name, path: format!("{SYSTEM}/pods/{name}-{node}"), stale_since: None, may_restart_kubelet: true }
    }

    /// Fails until it shows the new pod as running. Called again and again, it restarts a slow kubelet once.
    pub fn current(&mut self) -> Result<Pod> {
        let (api, stale_since) = (Api::local()?, self.stale_since.take());
        api.check_ready()?;
        let outcome = self.read(&api);
        if outcome.is_err() && self.may_restart_kubelet {
            self.stale_since = stale_since.or(Some(Instant::now()));
            if stale_since.is_some_and(|since| since.elapsed() > GRACE) {
                self.may_restart_kubelet = false;
                if would_kubelet_return() {
                    systemd::start("try-restart", KUBELET)?;
                }
            }
        }
        outcome
    }

    fn read(&self, api: &Api) -> Result<Pod> {
        let wanted = static_pods::container(self.name)?.context("its manifest has gone")?.image;
        let pod: Pod = api.get(&self.path)?;
        ensure!(pod.spec.containers.iter().any(|container| container.image == wanted), "its pod is the former one");
        ensure!(pod.status.phase == "Running", "its pod does not run: {}", pod.trouble());
        Ok(pod)
    }
}
