//! The client that the operator's watches and reconciles share.

use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt};
use tower::{BoxError, ServiceBuilder};

use super::leadership::FencingLayer;
use crate::client::ANSWER_DEADLINE;

/// Bounds memory: each call takes a connection with its own buffers, and one cluster may claim hundreds of hosts.
const CALLS_AT_ONCE: usize = 128;
/// Otherwise every connection that has carried a page of a list keeps a buffer of up to 400 KB.
const MAX_BUFFER_BYTES: usize = 16 << 10;

/// kube's own client has no limit to its buffers, and its retries could repeat a write after leadership is lost.
/// This one supports no proxy. A configured proxy has already been refused when the Lease's client was made.
pub fn connect(config: &Config, fencing: FencingLayer) -> kube::Result<Client> {
    // A call that finds an idle connection first leaves its new one to be made in the background, beyond its own deadline.
    let connector =
        ServiceBuilder::new().map_future(Box::pin).timeout(ANSWER_DEADLINE).service(config.rustls_https_connector()?);
    let pool = legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http1_max_buf_size(MAX_BUFFER_BYTES)
        .build(connector);
    let service = ServiceBuilder::new()
        .concurrency_limit(CALLS_AT_ONCE)
        .layer(fencing)
        .timeout(ANSWER_DEADLINE)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(Client::new(service, &config.default_namespace))
}
