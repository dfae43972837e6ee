//! Hands a cluster from one management cluster to another.
//!
//! 1. Freeze: mark the source's record and Provisioning, and pause its hosts.
//! 2. Copy: make everything in the target, frozen and paused.
//! 3. Commit: name the copy as the successor, on both sides. From here on there is no way back.
//! 4. Let go: delete the source's objects, without their finalizers.
//! 5. Thaw the target.
//!
//! All state is in those marks, and each step finds its objects through others that it changes last. So a move that
//! is killed anywhere goes on from there, and at most one side is ever unfrozen.

mod annotations;
mod graph;
mod preflight;
mod target;

use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, ResourceExt, api::DynamicObject};

use self::{graph::ObjectGraph, target::TargetObjects};
use crate::{
    client::{CallError, Objects},
    crd::{Provisioning, keys},
    domain::Key,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Call(#[from] CallError),
}

type Result<T = ()> = std::result::Result<T, Error>;

fn refuse<T>(cause: impl Into<String>) -> Result<T> {
    Err(Error::Refused(cause.into()))
}

pub enum Outcome {
    WouldMove(Vec<String>),
    WouldFinish,
    Moved,
    Stayed,
}

pub struct Handover<'a> {
    source: Client,
    target: Client,
    key: Key,
    tell: &'a dyn Fn(&str),
}

/// How far an earlier call got.
enum Progress {
    /// Perhaps frozen and partly copied, for the target that has this id.
    Uncommitted(Box<ObjectGraph>, String),
    /// With the copy's UID.
    Committed(String),
    Done,
}

fn annotation<'a>(object: &'a DynamicObject, key: &str) -> Option<&'a String> {
    object.annotations().get(key)
}

impl<'a> Handover<'a> {
    /// The Provisioning is in the source's default namespace, and keeps that and its name.
    pub fn new(source: Client, target: Client, name: &str, tell: &'a dyn Fn(&str)) -> Self {
        Self { key: Key::new(source.default_namespace(), name), source, target, tell }
    }

    pub(crate) async fn dry_run(&self) -> Result<Outcome> {
        Ok(match self.progress().await? {
            Progress::Uncommitted(graph, _) => Outcome::WouldMove(self.check(&graph).await?.describe()),
            Progress::Committed(_) => Outcome::WouldFinish,
            Progress::Done => Outcome::Moved,
        })
    }

    pub async fn carry_out(&self) -> Result<Outcome> {
        let successor = match self.progress().await? {
            Progress::Uncommitted(graph, target) => self.copy(&graph, &target).await?,
            Progress::Committed(successor) => successor,
            Progress::Done => return Ok(Outcome::Moved),
        };
        if let Some(graph) = ObjectGraph::discover(&self.source, &self.key).await? {
            (self.tell)("Letting go in the source");
            annotations::commit(&self.target, &self.key, &successor).await?;
            annotations::remove(&self.source, &graph).await?;
        }
        (self.tell)("Starting to manage it in the target");
        annotations::resume(&self.target, &self.copied().await?).await.map(|()| Outcome::Moved)
    }

    pub async fn abort(&self) -> Result<Outcome> {
        let Progress::Uncommitted(graph, _) = self.progress().await? else {
            return refuse("the move is past its point of no return; finish it without --abort, then move it back");
        };
        (self.tell)("Removing the copies from the target");
        target::discard(&self.target, &graph).await?;
        annotations::resume(&self.source, &graph).await.map(|()| Outcome::Stayed)
    }

    async fn progress(&self) -> Result<Progress> {
        let (source, target) = tokio::try_join!(identity(&self.source), identity(&self.target))?;
        if source == target {
            return refuse("the source and the target are one cluster; give the other's kubeconfig");
        }
        let copy = Objects::of::<Provisioning>(&self.target, &self.key.namespace).get(&self.key.name).await?;
        let Some(graph) = ObjectGraph::discover(&self.source, &self.key).await? else {
            return match copy.filter(|copy| annotation(copy, keys::MOVED_FROM).is_some()) {
                Some(copy) if annotation(&copy, keys::MOVING).is_none() => Ok(Progress::Done),
                Some(copy) if annotation(&copy, keys::SUCCESSOR) == copy.metadata.uid.as_ref() => {
                    Ok(Progress::Committed(copy.uid().unwrap_or_default()))
                }
                _ => refuse(format!("the source has no Provisioning {}; check -n and --context", self.key)),
            };
        };
        if graph.destination().is_some_and(|destination| *destination != target) {
            return refuse("an earlier move, with another target, is unfinished; finish that one, or --abort it");
        }
        match annotation(&graph.provisioning.object, keys::SUCCESSOR) {
            None => Ok(Progress::Uncommitted(Box::new(graph), target)),
            Some(successor) if copy.and_then(|copy| copy.uid()).as_ref() == Some(successor) => {
                Ok(Progress::Committed(successor.clone()))
            }
            Some(_) => refuse("its copy in the target has been deleted; restore the cluster from a backup"),
        }
    }

    async fn check(&self, graph: &ObjectGraph) -> Result<TargetObjects> {
        preflight::check_source(graph)?;
        let copies = TargetObjects::prepare(&self.target, graph).await?;
        preflight::check_target(&self.target, graph).await.map(|()| copies)
    }

    /// Steps 1 to 3. Returns the successor's UID.
    async fn copy(&self, graph: &ObjectGraph, target: &str) -> Result<String> {
        self.check(graph).await?;
        (self.tell)("Freezing the cluster and pausing its hosts in the source");
        annotations::pause(&self.source, graph, target).await?;
        // Until it was frozen, anything may have changed.
        let Some(frozen) = ObjectGraph::discover(&self.source, &self.key).await? else {
            return refuse("it has been deleted");
        };
        let copies = match self.check(&frozen).await {
            Err(Error::Refused(cause)) => {
                return refuse(format!("{cause}. It stays frozen until you run this again, or add --abort"));
            }
            copies => copies?,
        };
        (self.tell)("Copying its objects to the target");
        copies.write(&self.target).await?;
        let successor = self.copied().await?.provisioning.object.uid().unwrap_or_default();
        annotations::commit(&self.source, &self.key, &successor).await.map(|()| successor)
    }

    async fn copied(&self) -> Result<ObjectGraph> {
        ObjectGraph::discover(&self.target, &self.key)
            .await?
            .map_or_else(|| refuse("its copy in the target has been deleted"), Ok)
    }
}

/// The same for one cluster, whichever address or credentials reach it.
async fn identity(client: &Client) -> Result<String> {
    let system = Objects::of::<Namespace>(client, "").get("kube-system").await?;
    system.and_then(|system| system.uid()).map_or_else(|| refuse("a cluster has no namespace kube-system"), Ok)
}
