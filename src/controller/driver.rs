//! Runs a reconcile function on kube's scheduler: one call at a time for each object, with a deadline and back-off.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::{
    api::{ApiResource, DynamicObject},
    runtime::{
        Controller,
        controller::{Action, Config},
        reflector::{ObjectRef, Store, store::Writer},
        watcher::Event,
    },
};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Context;
use crate::{client::CallError, error::describe, model::Key};

/// kube sets no read timeout, so this is what bounds a call that hangs.
const DEADLINE: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Enough to keep an API server busy, and few enough not to be throttled by it.
const CONCURRENCY: u16 = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("BareMetalHost {0} has just been claimed by another, or deleted")]
    HostTaken(Key),
    #[error("{0} exists and is not this Provisioning's; delete it")]
    NotOurs(String),
    #[error("the API server did not answer within {} s", DEADLINE.as_secs())]
    Deadline,
}

impl Error {
    /// Whether the plan was merely out of date.
    pub fn is_race(&self) -> bool {
        match self {
            Self::Call(error) => error.is_conflict(),
            Self::HostTaken(_) => true,
            Self::NotOurs(_) | Self::Deadline => false,
        }
    }
}

/// When to reconcile again with no event.
pub type Reconciled = Result<Option<Duration>, Error>;

/// Asks for reconciles.
pub struct Waker {
    resource: ApiResource,
    /// The scheduler drops a request for an object that is not in its store. Reconciles read objects live, so the
    /// store holds names alone.
    names: Mutex<Writer<DynamicObject>>,
    requests: UnboundedSender<ObjectRef<DynamicObject>>,
}

pub struct Queue {
    resource: ApiResource,
    names: Store<DynamicObject>,
    requests: UnboundedReceiver<ObjectRef<DynamicObject>>,
}

pub fn queue(resource: ApiResource) -> (Waker, Queue) {
    let mut writer = Writer::new(resource.clone());
    writer.apply_watcher_event(&Event::InitDone);
    let (sender, receiver) = unbounded_channel();
    let queue = Queue { resource: resource.clone(), names: writer.as_reader(), requests: receiver };
    (Waker { resource, names: Mutex::new(writer), requests: sender }, queue)
}

impl Waker {
    fn name_only(&self, key: &Key) -> DynamicObject {
        DynamicObject::new(&key.name, &self.resource).within(&key.namespace)
    }

    pub fn add(&self, key: &Key) {
        self.names.lock().apply_watcher_event(&Event::Apply(self.name_only(key)));
        self.wake(key);
    }

    pub fn remove(&self, key: &Key) {
        self.names.lock().apply_watcher_event(&Event::Delete(self.name_only(key)));
    }

    pub fn wake(&self, key: &Key) {
        // The receiver goes only when the process is stopping.
        let _ = self.requests.send(ObjectRef::new_with(&key.name, self.resource.clone()).within(&key.namespace));
    }
}

impl Queue {
    pub(super) async fn drive<Work>(self, context: Arc<Context>, reconcile: fn(Arc<Context>, Key) -> Work)
    where
        Work: Future<Output = Reconciled> + Send + 'static,
    {
        let Self { resource, names, mut requests } = self;
        let failures = Arc::new(Mutex::new(HashMap::<Key, u32>::new()));
        let successes = failures.clone();
        let attempt = move |object: Arc<DynamicObject>, context| {
            let (key, failures) = (Key::of(&*object), successes.clone());
            async move {
                let again = tokio::time::timeout(DEADLINE, reconcile(context, key.clone()))
                    .await
                    .or(Err(Error::Deadline))??;
                failures.lock().remove(&key);
                Ok(again.map_or_else(Action::await_change, Action::requeue))
            }
        };
        let back_off = move |object: Arc<DynamicObject>, error: &Error, _| {
            let key = Key::of(&*object);
            match error.is_race() {
                true => tracing::debug!(object = %key, "planning again: {}", describe(error)),
                false => tracing::warn!(object = %key, "{}", describe(error)),
            }
            let count = *failures.lock().entry(key).and_modify(|count| *count += 1).or_default();
            let delay = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(count)).min(LONGEST_RETRY);
            Action::requeue(delay.mul_f64(0.5 + fastrand::f64() / 2.0))
        };
        Controller::for_stream_with(stream::pending(), names, resource)
            .reconcile_on(stream::poll_fn(move |task| requests.poll_recv(task)))
            .with_config(Config::default().concurrency(CONCURRENCY))
            .run(attempt, back_off, context)
            .for_each(|_| async {})
            .await;
    }
}
