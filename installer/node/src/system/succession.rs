//! The gap between a static pod and its successor, which a new manifest or a new kubelet opens.

use std::{
    net::IpAddr,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;

use super::{
    api::Api,
    files,
    mirror::Mirror,
    patiently,
    static_pods::{
        API_SERVER, ETCD, START_SECONDS, check, hasten_end, manifest, newest_log, process, restart, unhealthy,
    },
    systemd,
};
use crate::{model::objects::Pod, render::services::KUBELET};

/// How soon the kubelet starts a container again, when it does not hold that back.
const RETURN_SECONDS: u32 = 3;
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Gives a pod a new manifest, and makes way for its successor.
pub fn rewrite(name: &str, text: &str) -> Result<()> {
    let former = process(name)?;
    files::write(manifest(name), text, 0o600)?;
    former.map_or(Ok(()), |former| make_way(name, former))
}

/// Gives a pod a new manifest, and waits until its successor is healthy or has died three times.
pub fn replace(name: &str, text: &str, address: IpAddr, seconds: u32) -> Result<()> {
    let former_log = newest_log(name);
    rewrite(name, text)?;
    let outcome = patiently(seconds, || {
        let log = newest_log(name).filter(|log| log.parent() != former_log.as_ref().and_then(|log| log.parent()));
        let restarts =
            log.context("the kubelet has not started it")?.file_stem().and_then(|it| it.to_str()?.parse::<u32>().ok());
        let outcome = check(name, address);
        if restarts >= Some(2) && process(name)?.is_none() { Ok(outcome) } else { outcome.map(Ok) }
    });
    outcome.flatten().map_err(|error| unhealthy(name, &error))
}

/// Runs `work`, such as kubeadm, and makes way whenever that rewrites a manifest.
pub fn during<T>(node: &str, work: impl FnOnce() -> T) -> T {
    let present = [ETCD, API_SERVER].into_iter().filter(|name| manifest(name).exists());
    let mut watched = Vec::from_iter(present.map(|name| Watched { name, seen: None, awaited: None }));
    // A failure here costs only time, and `work` judges the outcome.
    let mut look = move || watched.iter_mut().for_each(|pod| drop(pod.look(node)));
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

struct Watched {
    name: &'static str,
    /// A manifest, and the process that ran before it was read. That one cannot be a successor.
    seen: Option<(String, Option<Pid>)>,
    awaited: Option<Mirror>,
}

impl Watched {
    fn look(&mut self, node: &str) -> Result<()> {
        let running = process(self.name)?;
        let text = files::read(manifest(self.name))?;
        if let Some((_, former)) = self.seen.replace((text.clone(), running)).filter(|(before, _)| *before != text) {
            self.awaited = Some(Mirror::of(self.name, node));
            return former.map_or(Ok(()), |former| make_way(self.name, former));
        }
        self.awaited.take_if(|mirror| mirror.current().is_ok());
        Ok(())
    }
}

/// Ends the process that ran under a pod's former manifest, unless no kubelet would start another.
pub fn make_way(name: &str, former: Pid) -> Result<()> {
    if !systemd::is_active(KUBELET) || process(name)?.is_some_and(|running| running != former) {
        return Ok(());
    }
    if name != ETCD {
        return hasten_end(name, former);
    }
    // The API server should be off until the new etcd runs. Its watches keep the old one from ending, and without etcd it
    // leaves the kubelet's calls unanswered, which delays the new one. Together that takes up to two minutes.
    restart(API_SERVER)?;
    hasten_end(ETCD, former)?;
    // The kubelet starts it again at once the first time, and holds it back only from the second.
    let is_back = patiently(RETURN_SECONDS, || process(API_SERVER)?.context("it is off")).is_ok();
    if is_back && process(ETCD)?.is_none() { restart(API_SERVER) } else { Ok(()) }
}

/// A kubelet of another version may replace every static pod a moment after it starts. Until then the former pods pass
/// any check, so only the kubelet's own list shows that this is over.
pub fn await_new_kubelet(node: &str) -> Result<()> {
    let (api, mut has_answered) = (Api::local()?, false);
    let outcome = patiently(START_SECONDS, || {
        let pods = api.list::<Pod>(&format!("/api/v1/nodes/{node}/proxy/pods"))?;
        has_answered = true;
        [ETCD, API_SERVER].into_iter().try_for_each(|name| {
            let pod = pods.iter().find(|pod| pod.metadata.name == format!("{name}-{node}"));
            let pod = pod.with_context(|| format!("the new kubelet has no pod of {name}"))?;
            ensure!(pod.is_ready(), "{name} is not ready under the new kubelet: {}", pod.trouble());
            Ok(())
        })
    });
    // Some API servers cannot reach their kubelets. After this long, other checks can be believed.
    if has_answered { outcome } else { Ok(()) }
}
