//! Runs a reconcile function on kube's scheduler: one call at a time for each object, with a deadline and back-off.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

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
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::{Instant, timeout},
};
use tracing::Instrument;

use super::{
    Context,
    agenda::{Agenda, Echo, Outlook},
};
use crate::{client::CallError, domain::Key, error::describe, jitter::jittered};

/// Also bounds an answer that starts and never ends.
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
    /// Whether the plan was merely out of date, or the API server asked for patience.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Call(error) => error.is_conflict() || error.code() == Some(429),
            Self::HostTaken(_) => true,
            Self::NotOurs(_) | Self::Deadline => false,
        }
    }
}

pub type Reconciled = Result<Outlook, Error>;

/// Asks for reconciles.
pub struct Waker {
    resource: ApiResource,
    /// The scheduler drops a request for an object that is not in its store. Reconciles read objects live, so the
    /// store holds names alone.
    names: Mutex<Writer<DynamicObject>>,
    requests: UnboundedSender<ObjectRef<DynamicObject>>,
    agenda: Arc<Mutex<Agenda>>,
}

pub struct Queue {
    resource: ApiResource,
    names: Store<DynamicObject>,
    requests: UnboundedReceiver<ObjectRef<DynamicObject>>,
    agenda: Arc<Mutex<Agenda>>,
}

pub fn queue(resource: ApiResource) -> (Waker, Queue) {
    let mut writer = Writer::new(resource.clone());
    writer.apply_watcher_event(&Event::InitDone);
    let (sender, receiver) = unbounded_channel();
    let agenda = Arc::<Mutex<Agenda>>::default();
    let queue =
        Queue { resource: resource.clone(), names: writer.as_reader(), requests: receiver, agenda: agenda.clone() };
    (Waker { resource, names: Mutex::new(writer), requests: sender, agenda }, queue)
}

impl Waker {
    fn name_only(&self, key: &Key) -> DynamicObject {
        DynamicObject::new(&key.name, &self.resource).within(&key.namespace)
    }

    /// Makes an object one that can be woken.
    pub fn add(&self, key: &Key) {
        self.names.lock().apply_watcher_event(&Event::Apply(self.name_only(key)));
    }

    pub fn remove(&self, key: &Key) {
        let mut names = self.names.lock();
        names.apply_watcher_event(&Event::Delete(self.name_only(key)));
        self.agenda.lock().forget(key);
    }

    pub fn wake(&self, key: &Key) {
        self.wake_for(key, None);
    }

    /// Wakes the object unless its last pass foresaw this.
    pub fn wake_for(&self, key: &Key, echo: Option<Echo>) {
        let object = ObjectRef::new_with(&key.name, self.resource.clone()).within(&key.namespace);
        let names = self.names.lock();
        if names.as_reader().get(&object).is_some() {
            self.agenda.lock().note(key, echo);
            // The receiver goes only when the process is stopping.
            let _ = self.requests.send(object);
        }
    }

    pub fn backlog(&self) -> usize {
        self.agenda.lock().backlog()
    }
}

impl Queue {
    pub(super) async fn drive<Work>(self, context: Arc<Context>, reconcile: fn(Arc<Context>, Key) -> Work)
    where
        Work: Future<Output = Reconciled> + Send + 'static,
    {
        let Self { resource, names, mut requests, agenda } = self;
        let driver = Arc::new(Driver { context, kind: resource.kind.clone(), agenda, failures: Mutex::default() });
        let attempt = move |object: Arc<DynamicObject>, driver: Arc<Driver>| async move {
            let again = driver.attempt(Key::of(&*object), reconcile).await;
            Ok::<_, Infallible>(again.map_or_else(Action::await_change, Action::requeue))
        };
        Controller::for_stream_with(stream::pending(), names, resource)
            .reconcile_on(stream::poll_fn(move |task| requests.poll_recv(task)))
            .with_config(Config::default().concurrency(CONCURRENCY))
            .run(attempt, |_, never, _| match *never {}, driver)
            .for_each(|_| async {})
            .await;
    }
}

struct Driver {
    context: Arc<Context>,
    kind: String,
    agenda: Arc<Mutex<Agenda>>,
    /// In a row.
    failures: Mutex<HashMap<Key, u32>>,
}

impl Driver {
    /// Returns when to come back with no event.
    async fn attempt<Work>(&self, key: Key, reconcile: fn(Arc<Context>, Key) -> Work) -> Option<Duration>
    where
        Work: Future<Output = Reconciled>,
    {
        let began = Instant::now();
        if let Some(recheck) = self.agenda.lock().excuse(&key, began) {
            return recheck;
        }
        let span = tracing::info_span!(parent: None, "reconcile", kind = self.kind, object = %key);
        let work = timeout(DEADLINE, reconcile(self.context.clone(), key.clone())).instrument(span.clone());
        let outcome = work.await.unwrap_or(Err(Error::Deadline));
        let _entered = span.enter();
        let (result, again) = match outcome {
            Ok(outlook) => {
                tracing::debug!("done");
                self.failures.lock().remove(&key);
                let recheck = outlook.recheck;
                self.agenda.lock().rest(key, outlook, Instant::now());
                ("success", recheck)
            }
            Err(error) if error.is_passing() => {
                tracing::debug!("planning again: {}", describe(&error));
                ("retry", Some(self.back_off(key)))
            }
            Err(error) => {
                tracing::warn!("{}", describe(&error));
                ("error", Some(self.back_off(key)))
            }
        };
        self.context.metrics.count_reconcile(&self.kind, result, began.elapsed());
        again
    }

    fn back_off(&self, key: Key) -> Duration {
        let count = *self.failures.lock().entry(key).and_modify(|count| *count += 1).or_default();
        let delay = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(count)).min(LONGEST_RETRY);
        jittered(delay)
    }
}
