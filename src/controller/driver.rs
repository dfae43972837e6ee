//! Runs a reconcile function on kube's scheduler: one call at a time for each object, with a deadline and back-off.
//!
//! kube's `Controller` expects to watch a resource and cache it in a store. We want only its scheduler, because we run
//! our own watches and each reconcile reads its objects live. So the `Controller` gets a watch stream that never
//! yields, and all requests come through `reconcile_on`, which is why kube's `unstable-runtime` feature is on.
//!
//! The scheduler drops a request for an object that is not in its store, so it gets a fake store. That holds an empty
//! object, with only a name and a namespace, for each resource that [`Enqueuer::register`] has been called for.
//!
//! kube has no back-off for each object, so errors are handled here, and every reconcile looks like a success to it.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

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
    expectations::{Expectations, ReconcileResult, SelfEvent, Verdict},
};
use crate::{client::CallError, domain::Key, error::describe, jitter::jittered};

/// The limit for a whole reconcile. The client limits only the wait for an answer to start, not for it to end.
const DEADLINE: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// How many reconciles run at once: enough to keep an API server busy, and few enough not to be throttled by it.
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
    /// Whether a retry should cure it, because the plan was out of date or the API server is throttling us.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Call(error) => error.is_conflict() || error.code() == Some(429),
            Self::HostTaken(_) => true,
            Self::NotOurs(_) | Self::Deadline => false,
        }
    }
}

pub type Reconciled = Result<ReconcileResult, Error>;

/// The sending end of a work queue, through which watches ask for reconciles.
pub struct Enqueuer {
    resource: ApiResource,
    /// The fake store.
    names: Mutex<Writer<DynamicObject>>,
    requests: UnboundedSender<ObjectRef<DynamicObject>>,
    expectations: Arc<Mutex<Expectations>>,
    in_flight: Arc<AtomicUsize>,
}

/// The receiving end of a work queue, which runs the reconciles.
pub struct Queue {
    resource: ApiResource,
    names: Store<DynamicObject>,
    requests: UnboundedReceiver<ObjectRef<DynamicObject>>,
    expectations: Arc<Mutex<Expectations>>,
    in_flight: Arc<AtomicUsize>,
}

pub fn queue(resource: ApiResource) -> (Enqueuer, Queue) {
    let mut writer = Writer::new(resource.clone());
    // The scheduler runs nothing until its store has finished a first list.
    writer.apply_watcher_event(&Event::InitDone);
    let (sender, receiver) = unbounded_channel();
    let expectations = Arc::<Mutex<Expectations>>::default();
    let in_flight = Arc::<AtomicUsize>::default();
    let queue = Queue {
        resource: resource.clone(),
        names: writer.as_reader(),
        requests: receiver,
        expectations: expectations.clone(),
        in_flight: in_flight.clone(),
    };
    (Enqueuer { resource, names: Mutex::new(writer), requests: sender, expectations, in_flight }, queue)
}

impl Enqueuer {
    fn name_only(&self, key: &Key) -> DynamicObject {
        DynamicObject::new(&key.name, &self.resource).within(&key.namespace)
    }

    /// Adds a resource to the fake store. Until then, requests to reconcile it are ignored.
    pub fn register(&self, key: &Key) {
        self.names.lock().apply_watcher_event(&Event::Apply(self.name_only(key)));
    }

    pub fn unregister(&self, key: &Key) {
        let mut names = self.names.lock();
        names.apply_watcher_event(&Event::Delete(self.name_only(key)));
        self.expectations.lock().forget(key);
    }

    pub fn enqueue(&self, key: &Key) {
        self.enqueue_unless_expected(key, None);
    }

    /// Asks for a reconcile, which is skipped if the previous one expected this event.
    pub fn enqueue_unless_expected(&self, key: &Key, event: Option<SelfEvent>) {
        let object = ObjectRef::new_with(&key.name, self.resource.clone()).within(&key.namespace);
        let names = self.names.lock();
        if names.as_reader().get(&object).is_some() {
            self.expectations.lock().record_trigger(key, event);
            // This fails only when the process is stopping.
            let _ = self.requests.send(object);
        }
    }

    pub fn queue_depth(&self) -> usize {
        self.expectations.lock().queue_depth()
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.load(SeqCst)
    }
}

impl Queue {
    pub(super) async fn drive<Work>(self, context: Arc<Context>, reconcile: fn(Arc<Context>, Key) -> Work)
    where
        Work: Future<Output = Reconciled> + Send + 'static,
    {
        let Self { resource, names, mut requests, expectations, in_flight } = self;
        let driver = Arc::new(Driver {
            context,
            kind: resource.kind.clone(),
            expectations,
            in_flight,
            failures: Mutex::default(),
        });
        let attempt = move |object: Arc<DynamicObject>, driver: Arc<Driver>| async move {
            // Counted before it leaves the queue, so that the metrics never show a gap between the two.
            driver.in_flight.fetch_add(1, SeqCst);
            let again = driver.attempt(Key::of(&*object), reconcile).await;
            driver.in_flight.fetch_sub(1, SeqCst);
            Ok::<_, Infallible>(Action::requeue(again))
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
    expectations: Arc<Mutex<Expectations>>,
    in_flight: Arc<AtomicUsize>,
    /// Counts each object's consecutive failures, for the back-off.
    failures: Mutex<HashMap<Key, u32>>,
}

impl Driver {
    /// Reconciles an object unless that can be skipped. Returns how long to wait for an event before doing so again.
    async fn attempt<Work>(&self, key: Key, reconcile: fn(Arc<Context>, Key) -> Work) -> Duration
    where
        Work: Future<Output = Reconciled>,
    {
        let began = Instant::now();
        if let Verdict::Skip { requeue_after } = self.expectations.lock().should_skip(&key, began) {
            return requeue_after;
        }
        let span = tracing::info_span!(parent: None, "reconcile", kind = self.kind, object = %key);
        let work = timeout(DEADLINE, reconcile(self.context.clone(), key.clone())).instrument(span.clone());
        let outcome = work.await.unwrap_or(Err(Error::Deadline));
        let _entered = span.enter();
        let (result, again) = match outcome {
            Ok(result) => {
                tracing::debug!("done");
                self.failures.lock().remove(&key);
                ("success", self.expectations.lock().record_result(key, result, Instant::now()))
            }
            Err(error) if error.is_transient() => {
                tracing::debug!("planning again: {}", describe(&error));
                ("retry", self.back_off(key))
            }
            Err(error) => {
                tracing::warn!("{}", describe(&error));
                ("error", self.back_off(key))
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
