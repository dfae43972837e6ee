//! The gap between a static pod and its successor, which a new manifest or a new kubelet opens.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;

use super::{
    api::Api,
    files, patiently,
    static_pods::{API_SERVER, ETCD, NOTICE_SECONDS, hasten_end, manifest, process, stop},
};
use crate::{decide::manifests, model::objects::Pod};

/// Each stop makes the kubelet wait longer before it starts the API server again.
const KEEP_DOWN_SECONDS: u32 = 30;
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Gives a pod a new manifest, and makes way for its successor.
pub fn rewrite(name: &str, text: &str) -> Result<()> {
    let former = process(name)?;
    files::write(manifest(name), text, 0o600)?;
    former.map_or(Ok(()), |former| make_way(name, former))
}

/// Does the same for the manifests that `work`, such as kubeadm, rewrites.
pub fn during<T>(work: impl FnOnce() -> T) -> T {
    let mut watched = [ETCD, API_SERVER].map(|name| Watched { name, seen: None });
    // A failure here costs only time, and `work` judges the outcome.
    let mut look = move || watched.iter_mut().for_each(|pod| drop(pod.look()));
    look();
    thread::scope(|scope| {
        let (_working, has_ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while has_ended.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                look();
            }
        });
        work()
    })
}

/// A kubelet of another version may replace every static pod a moment after it starts. Until then the former pods pass
/// any check, so only the kubelet's own list shows that this is over.
pub fn await_new_kubelet(node: &str) -> Result<()> {
    let api = Api::local()?;
    // The API server may be unable to reach a kubelet. After this long, other checks can be believed.
    let _ = patiently(NOTICE_SECONDS, || {
        let pods = api.list::<Pod>(&format!("/api/v1/nodes/{node}/proxy/pods"))?;
        let is_ready = |name| pods.iter().any(|pod| pod.metadata.name == format!("{name}-{node}") && pod.is_ready());
        ensure!([ETCD, API_SERVER].into_iter().all(is_ready), "it has not taken them over");
        Ok(())
    });
    Ok(())
}

struct Watched {
    name: &'static str,
    /// A manifest, and the process that ran before it was read. That one cannot be a successor.
    seen: Option<(String, Option<Pid>)>,
}

impl Watched {
    fn look(&mut self) -> Result<()> {
        let running = process(self.name)?;
        let text = files::read(manifest(self.name))?;
        match self.seen.replace((text.clone(), running)) {
            Some((before, Some(former))) if !manifests::is_same_pod(&before, &text) => make_way(self.name, former),
            _ => Ok(()),
        }
    }
}

/// Left alone, an API server keeps its etcd member from ending until the kubelet kills that. It then accepts the kubelet's
/// calls without answering, and the kubelet waits for each before it starts the new member. That takes about two minutes.
fn make_way(name: &str, former: Pid) -> Result<()> {
    if name != ETCD {
        return hasten_end(name, former);
    }
    stop(API_SERVER)?;
    hasten_end(ETCD, former)?;
    // The caller's own checks say why a member does not come.
    let _ = patiently(KEEP_DOWN_SECONDS, || {
        if process(ETCD)?.is_none() {
            stop(API_SERVER)?;
        }
        process(ETCD)?.context("it has not started")
    });
    Ok(())
}
