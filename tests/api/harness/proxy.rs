//! A loopback proxy in front of the real API server, which lets a test decide the fate of each call.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use axum::{
    body::{Body, Bytes, to_bytes},
    extract::Request,
    response::Response,
};
use futures::{StreamExt, stream};
use kube::Client;
use tokio::{net::TcpListener, sync::broadcast, task::JoinHandle};

use super::*;

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub query: String,
    pub body: Bytes,
}

impl Call {
    pub fn is_for_lease(&self) -> bool {
        self.path.contains("/leases")
    }

    /// Other than a rehearsal, or one of the election.
    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.query.contains("dryRun") && !self.is_for_lease()
    }

    pub fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }
}

pub enum Fate {
    Pass,
    /// With this status code, and without asking the API server.
    Refuse(u16),
    /// The connection breaks, and the API server is not asked.
    Cut,
    /// It takes effect, then this runs, and says whether the reply gets through.
    Land(Box<dyn FnOnce() -> bool + Send>),
}

/// What can befall every watch that is open.
#[derive(Clone, Copy)]
pub enum Mishap {
    Expire,
    Cut,
    Stall(Duration),
}

pub struct Watches(broadcast::Sender<Mishap>);

impl Watches {
    pub fn suffer(&self, mishap: Mishap) {
        let _ = self.0.send(mishap);
    }
}

pub struct Proxy {
    /// Reaches the API server through the proxy.
    pub kubeconfig: PathBuf,
    task: JoinHandle<()>,
}

impl Proxy {
    /// Calls go on with the credentials of `upstream`, whose namespace is kept too.
    pub fn start(upstream: &Path, decide: impl Fn(&Call, &Watches) -> Fate + Send + Sync + 'static) -> Self {
        // The port is held from the start. One that is let go can stay open in a child that another test is forking.
        let listener = RUNTIME.block_on(TcpListener::bind((own_loopback_address(), 0))).unwrap();
        let (address, client) = (listener.local_addr().unwrap(), client_of(upstream));
        let mut config = parse_yaml(&read(upstream)).remove(0);
        config["clusters"][0]["cluster"] = json!({"server": format!("http://{address}")});
        config["users"][0]["user"] = json!({});
        let kubeconfig = upstream.with_extension(format!("{}.conf", address.ip()));
        fs::write(&kubeconfig, config.to_string()).unwrap();

        let (decide, watches) = (Arc::new(decide), Arc::new(Watches(broadcast::channel(8).0)));
        let handle = async move |request: Request| {
            let (head, body) = request.into_parts();
            let Ok(body) = to_bytes(body, usize::MAX).await else { return broken() };
            let (path, query) = (head.uri.path().into(), head.uri.query().unwrap_or_default().into());
            let call = Call { method: head.method.to_string(), path, query, body };
            let mishaps = call.is_watch().then(|| watches.0.subscribe());
            let request = Request::from_parts(head, call.body.to_vec().into());
            match decide(&call, &watches) {
                Fate::Pass => forward(&client, request, mishaps).await,
                Fate::Refuse(code) => Response::builder().status(code).body(failure(code).to_string().into()).unwrap(),
                Fate::Cut => broken(),
                Fate::Land(then) => {
                    let response = forward(&client, request, mishaps).await;
                    if then() { response } else { broken() }
                }
            }
        };
        let task = RUNTIME.spawn(async { axum::serve(listener, axum::Router::new().fallback(handle)).await.unwrap() });
        Self { kubeconfig, task }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn failure(code: u16) -> Value {
    let reason = match code {
        403 => "Forbidden",
        409 => "Conflict",
        410 => "Expired",
        429 => "TooManyRequests",
        _ => "InternalError",
    };
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "injected"})
}

fn broken() -> Response {
    Response::new(Body::from_stream(stream::iter([Err::<Bytes, _>(io::Error::other("injected"))])))
}

async fn forward(
    client: &Client,
    mut request: Request<kube::client::Body>,
    mishaps: Option<broadcast::Receiver<Mishap>>,
) -> Response {
    request.headers_mut().remove("host");
    let Ok(response) = client.send(request).await else { return broken() };
    let (head, body) = response.map(Body::new).into_parts();
    let Some(mishaps) = mishaps else { return Response::from_parts(head, body) };
    let events = stream::unfold((body.into_data_stream(), mishaps), async |(mut events, mut mishaps)| {
        let chunk = loop {
            tokio::select! {
                biased;
                Ok(mishap) = mishaps.recv() => match mishap {
                    Mishap::Stall(time) => tokio::time::sleep(time).await,
                    Mishap::Cut => break Err(axum::Error::new("injected")),
                    Mishap::Expire => break Ok(format!("{}\n", json!({"type": "ERROR", "object": failure(410)})).into()),
                },
                chunk = events.next() => break chunk?,
            }
        };
        Some((chunk, (events, mishaps)))
    });
    Response::from_parts(head, Body::from_stream(events))
}
