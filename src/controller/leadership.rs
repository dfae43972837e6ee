//! Whether this replica leads, and the client layer that refuses its writes when it does not.
//!
//! Exiting on a timer would not be enough. When a paused process resumes, its reconciles may run before the timer does,
//! so the lease deadline is checked just before each write is sent.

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
use tower::{BoxError, Layer, Service};

#[derive(Default)]
pub struct Leadership {
    status: Mutex<Status>,
    /// Each write in flight holds a read lock, so that `end` can wait for them all by taking the write lock.
    writes: RwLock<()>,
}

#[derive(Default, Clone, Copy)]
enum Status {
    #[default]
    Standby,
    /// Holds the lease deadline. There is none with `--no-leader-election`.
    LeadingUntil(Option<Instant>),
    Ended,
}

impl Leadership {
    pub fn is_held(&self) -> bool {
        match *self.status.lock() {
            Status::LeadingUntil(deadline) => deadline.is_none_or(|deadline| Instant::now() < deadline),
            Status::Standby | Status::Ended => false,
        }
    }

    pub fn extend(&self, deadline: Option<Instant>) {
        let mut status = self.status.lock();
        if !matches!(*status, Status::Ended) {
            *status = Status::LeadingUntil(deadline);
        }
    }

    /// Refuses every later write. Returns whether the writes in flight were all answered within `limit`.
    pub async fn end(&self, limit: Duration) -> bool {
        *self.status.lock() = Status::Ended;
        timeout(limit, self.writes.write()).await.is_ok()
    }
}

/// Makes a client refuse every write while this replica does not lead.
pub struct FencingLayer(pub Arc<Leadership>);

impl<Inner> Layer<Inner> for FencingLayer {
    type Service = Fenced<Inner>;

    fn layer(&self, inner: Inner) -> Fenced<Inner> {
        Fenced { inner, leadership: self.0.clone() }
    }
}

pub struct Fenced<Inner> {
    inner: Inner,
    leadership: Arc<Leadership>,
}

impl<Body, Inner> Service<Request<Body>> for Fenced<Inner>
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
        let (is_write, leadership) = (request.method() != Method::GET, self.leadership.clone());
        // The request is not sent until this future is polled, so the check below comes first.
        let response = self.inner.call(request);
        if !is_write {
            return response.boxed();
        }
        async move {
            let _in_flight = leadership.writes.read().await;
            if leadership.is_held() { response.await } else { Err("this replica no longer leads".into()) }
        }
        .boxed()
    }
}
