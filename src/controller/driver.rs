//! Runs a reconcile function for what watches and timers ask for, with a deadline and back-off.
//!
//! kube's `Controller` has one line for all namespaces, so `work_queue.rs` takes its place.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};
use tracing::Instrument;

use super::{
    Context,
    expectations::{Expectations, ReconcileResult, SelfEvent, Verdict},
    work_queue::{Pace, WorkQueue},
};
use crate::{client::CallError, domain::Key, error::describe, jitter::jittered};

/// The limit for a whole reconcile. The client limits only the wait for an answer to start, not for it to end.
const DEADLINE: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A plan that asks to be made again this soon is in the middle of its work.
const PROMPT_RECHECK: Duration = Duration::from_secs(1);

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

/// The reconciles of one kind.
pub struct Driver {
    kind: &'static str,
    /// Code that holds both of these takes `queue` first.
    queue: Mutex<WorkQueue>,
    expectations: Mutex<Expectations>,
    has_request: Notify,
    /// Counts each object's consecutive failures, for the back-off.
    failures: Mutex<HashMap<Key, u32>>,
}

impl Driver {
    pub fn new(kind: &'static str) -> Self {
        let (queue, expectations, has_request, failures) = Default::default();
        Self { kind, queue, expectations, has_request, failures }
    }

    /// Until then, requests to reconcile the resource are ignored.
    pub fn register(&self, key: &Key) {
        self.queue.lock().register(key);
    }

    pub fn unregister(&self, key: &Key) {
        let mut queue = self.queue.lock();
        queue.unregister(key);
        self.expectations.lock().forget(key);
    }

    pub fn enqueue(&self, key: &Key) {
        self.enqueue_unless_expected(key, None);
    }

    /// Asks for a reconcile, which is skipped if the previous one expected this event.
    pub fn enqueue_unless_expected(&self, key: &Key, event: Option<SelfEvent>) {
        self.ask(key, event, |queue| queue.request(key, Pace::Prompt, Instant::now()));
    }

    /// For news that may flap, or come from a whole fleet at once.
    pub fn enqueue_damped(&self, key: &Key) {
        self.ask(key, None, |queue| queue.request_damped(key, Instant::now()));
    }

    fn ask(&self, key: &Key, event: Option<SelfEvent>, request: impl FnOnce(&mut WorkQueue) -> bool) {
        let mut queue = self.queue.lock();
        if request(&mut queue) {
            self.expectations.lock().record_trigger(key, event);
            self.has_request.notify_one();
        }
    }

    pub fn queue_depth(&self) -> usize {
        self.expectations.lock().queue_depth()
    }

    pub fn in_flight(&self) -> usize {
        self.queue.lock().in_flight()
    }

    /// Never returns.
    pub(super) async fn drive<Work>(&self, context: &Arc<Context>, reconcile: fn(Arc<Context>, Key) -> Work)
    where
        Work: Future<Output = Reconciled>,
    {
        let attempt = async |key: Key| {
            let (pace, delay) = self.attempt(context, &key, reconcile).await;
            let mut queue = self.queue.lock();
            queue.request(&key, pace, Instant::now() + delay);
            queue.finish(&key);
        };
        let mut running = FuturesUnordered::new();
        loop {
            running.extend(std::iter::from_fn(|| self.queue.lock().start(Instant::now())).map(&attempt));
            let due = self.queue.lock().next_due();
            tokio::select! {
                Some(()) = running.next() => {}
                () = self.has_request.notified() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    /// Reconciles an object unless that can be skipped. Returns how long to wait for an event before doing so again.
    async fn attempt<Work>(
        &self,
        context: &Arc<Context>,
        key: &Key,
        reconcile: fn(Arc<Context>, Key) -> Work,
    ) -> (Pace, Duration)
    where
        Work: Future<Output = Reconciled>,
    {
        let began = Instant::now();
        let timer = |delay| (if delay <= PROMPT_RECHECK { Pace::Prompt } else { Pace::Routine }, delay);
        if let Verdict::Skip { requeue_after } = self.expectations.lock().should_skip(key, began) {
            return timer(requeue_after);
        }
        let span = tracing::info_span!(parent: None, "reconcile", kind = self.kind, object = %key);
        let work = timeout(DEADLINE, reconcile(context.clone(), key.clone())).instrument(span.clone());
        let outcome = work.await.unwrap_or(Err(Error::Deadline));
        let _entered = span.enter();
        let (result, again) = match outcome {
            Ok(result) => {
                tracing::debug!("done");
                self.failures.lock().remove(key);
                ("success", timer(self.expectations.lock().record_result(key.clone(), result, Instant::now())))
            }
            Err(error) if error.is_transient() => {
                tracing::debug!("planning again: {}", describe(&error));
                ("retry", timer(self.back_off(key)))
            }
            Err(error) => {
                tracing::warn!("{}", describe(&error));
                ("error", (Pace::Routine, self.back_off(key)))
            }
        };
        context.metrics.count_reconcile(self.kind, result, began.elapsed());
        again
    }

    fn back_off(&self, key: &Key) -> Duration {
        let count = *self.failures.lock().entry(key.clone()).and_modify(|count| *count += 1).or_default();
        jittered(FIRST_RETRY.saturating_mul(2_u32.saturating_pow(count)).min(LONGEST_RETRY))
    }
}
