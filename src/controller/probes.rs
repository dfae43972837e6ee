//! The kubelet's probes.

use std::sync::Arc;

use axum::{Router, extract::State, http::StatusCode, routing::get};
use tokio::net::TcpListener;

use super::{Context, watches};

pub async fn serve(listener: TcpListener, context: Arc<Context>) {
    let routes = Router::new().route("/livez", get(async || "ok\n")).route("/readyz", get(ready)).with_state(context);
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!("cannot serve the probes: {error}");
    }
}

/// Ready once everything has been listed. A source that fails is a cluster's trouble, and shows in its status.
async fn ready(State(context): State<Arc<Context>>) -> (StatusCode, String) {
    let loading = || watches::is_loading(&context.hub).then(|| "the sources are loading".into());
    match context.state.unloaded().or_else(loading) {
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}
