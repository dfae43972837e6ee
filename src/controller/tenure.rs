//! The right to write, and the layer of the client that enforces it.
//!
//! A timer alone would not do: a process that was paused wakes with its reconciles ready to run ahead of any timer.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use http::{Method, Request};
use parking_lot::Mutex;
use tokio::{
    sync::RwLock,
    time::{Instant, timeout},
};
use tower::{BoxError, Service};

#[derive(Default)]
pub struct Tenure {
    term: Mutex<Term>,
    /// Read-locked by each write that is on its way.
    writes: RwLock<()>,
}

#[derive(Default, Clone, Copy)]
enum Term {
    #[default]
    Awaited,
    /// `None` without an election.
    Until(Option<Instant>),
    Ended,
}

impl Tenure {
    pub fn holds(&self) -> bool {
        matches!(*self.term.lock(), Term::Until(end) if end.is_none_or(|end| Instant::now() < end))
    }

    pub fn extend(&self, end: Option<Instant>) {
        let mut term = self.term.lock();
        if !matches!(*term, Term::Ended) {
            *term = Term::Until(end);
        }
    }

    /// Refuses every later write. Returns whether those on their way were all answered in time.
    pub async fn end(&self, patience: Duration) -> bool {
        *self.term.lock() = Term::Ended;
        timeout(patience, self.writes.write()).await.is_ok()
    }
}

pub struct Guarded<Inner> {
    pub inner: Inner,
    pub tenure: Arc<Tenure>,
}

impl<Body, Inner> Service<Request<Body>> for Guarded<Inner>
where
    Inner: Service<Request<Body>, Error = BoxError, Future: Send + 'static, Response: 'static>,
{
    type Response = Inner::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Inner::Response, BoxError>>;

    fn poll_ready(&mut self, task: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(task)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (is_write, tenure) = (request.method() != Method::GET, self.tenure.clone());
        // Nothing is sent until this is polled.
        let response = self.inner.call(request);
        if !is_write {
            return response.boxed();
        }
        async move {
            let _on_its_way = tenure.writes.read().await;
            if tenure.holds() { response.await } else { Err("this replica no longer leads".into()) }
        }
        .boxed()
    }
}
