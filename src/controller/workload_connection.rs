//! One connection to a provisioned cluster's API server, with limits to what that server can make the operator do.
//!
//! Whoever can write a kubeconfig Secret chooses the server, so nothing that it sends is taken on trust. kube's client
//! has no such limits, hides a 503 behind minutes of retries, and is too large to keep for each of a thousand clusters.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use futures::{AsyncBufRead, Stream, TryStreamExt, stream};
use http::{HeaderMap, Request, header};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::{
    body::{Bytes, Frame, Incoming},
    client::conn::http1,
};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use kube::{
    Client,
    client::{Body, ConfigExt},
    core::Status,
};
use rustls::{
    SignatureScheme,
    client::{ResolvesClientCert, Resumption},
    sign::CertifiedKey,
};
use serde::de::DeserializeOwned;
use tokio::{
    net::TcpStream,
    sync::Mutex,
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::ServiceExt;

use super::workload_client::{ANSWER_DEADLINE, SILENCE_DEADLINE, config, unusable};
use crate::{domain::Kubeconfig, error::describe, tunnel::Route, watch::Ended};

const MAX_HEAD_BYTES: usize = 4096;
const MAX_ANSWER_BYTES: usize = 4 << 20;
const TIME_BETWEEN_CALLS: Duration = Duration::from_millis(50);
const READING_TIME_A_BYTE: Duration = Duration::from_micros(1);

/// A request as `kube::core::Request` builds it.
pub(super) type Call = Result<Request<Vec<u8>>, kube::core::request::Error>;

/// It is opened at the first call, and again after the server has closed it.
pub(super) struct Connection {
    route: Route,
    kubeconfig: Kubeconfig,
    open: Option<Open>,
    next_call: Instant,
}

type Socket = TokioIo<TlsStream<TcpStream>>;

struct Open {
    sender: http1::SendRequest<Body>,
    /// A proxy may serve the API under a path.
    prefix: String,
    headers: HeaderMap,
    /// Dropping it closes the socket, even if the server has stopped reading.
    traffic: JoinSet<hyper::Result<http1::Parts<Socket>>>,
}

impl Open {
    async fn on(socket: Socket, prefix: String, headers: HeaderMap) -> hyper::Result<Self> {
        let (sender, traffic) =
            http1::Builder::new().read_buf_exact_size(Some(MAX_HEAD_BYTES)).handshake(socket).await?;
        Ok(Self { sender, prefix, headers, traffic: JoinSet::from_iter([traffic.without_shutdown()]) })
    }

    /// The same socket, unless the server has closed it. hyper starts afresh, since its queue doubles after 32 calls.
    async fn renewed(self) -> Option<Self> {
        let Self { mut sender, prefix, headers, mut traffic } = self;
        sender.ready().await.ok()?;
        drop(sender);
        let socket = traffic.join_next().await?.ok()?.ok()?.io;
        Self::on(socket, prefix, headers).await.ok()
    }
}

/// Lets go of the client's key after the handshake. rustls keeps its configuration for as long as the connection.
#[derive(Debug)]
struct UsedOnce(parking_lot::Mutex<Option<Arc<dyn ResolvesClientCert>>>);

impl ResolvesClientCert for UsedOnce {
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.lock().take()?.resolve(issuers, schemes)
    }

    fn has_certs(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|resolver| resolver.has_certs())
    }
}

impl Connection {
    pub fn new(route: &Route, kubeconfig: &Kubeconfig) -> Self {
        Self { route: route.clone(), kubeconfig: kubeconfig.clone(), open: None, next_call: Instant::now() }
    }

    /// kube's calls over this connection, for work that few clusters need.
    pub fn into_client(self) -> Client {
        let shared = Arc::new(Mutex::new(self));
        let call = move |request| {
            let shared = shared.clone();
            async move {
                let answer = shared.lock().await.send(request).await?;
                anyhow::Ok(answer.map(|body| StreamBody::new(read_slowly(body).map_ok(Frame::data))))
            }
        };
        Client::new(tower::service_fn(call), "default")
    }

    pub async fn ask<Answer: DeserializeOwned>(&mut self, call: Call) -> Result<Answer, Ended> {
        serde_json::from_slice(&read_whole(self.stream(call).await?).await?).map_err(Ended::because)
    }

    pub async fn stream(&mut self, call: Call) -> Result<impl AsyncBufRead + Unpin + use<>, Ended> {
        let request = call.map_err(Ended::because)?.map(Body::from);
        // Unboxed, a login and a handshake would take room in every cluster's task, for as long as that runs.
        let answer = Box::pin(self.send(request)).await.map_err(|error| Ended::Failed(describe(error.as_ref())))?;
        let (code, body) = (answer.status(), read_slowly(answer.into_body()).into_async_read());
        if code.is_success() {
            return Ok(body);
        }
        let text = read_whole(body).await?;
        let as_text = |_| Status::failure(String::from_utf8_lossy(&text).trim(), code.as_str());
        Err(kube::Error::Api(serde_json::from_slice(&text).unwrap_or_else(as_text).with_code(code.as_u16()).boxed())
            .into())
    }

    pub async fn can_open(&mut self) -> bool {
        self.opened().await.is_ok()
    }

    async fn opened(&mut self) -> anyhow::Result<&mut Open> {
        let kept = match self.open.take() {
            Some(open) => timeout(ANSWER_DEADLINE, open.renewed()).await.ok().flatten(),
            None => None,
        };
        Ok(self.open.insert(match kept {
            Some(open) => open,
            None => Box::pin(open(&self.route, &self.kubeconfig)).await?,
        }))
    }

    async fn send(&mut self, mut request: Request<Body>) -> anyhow::Result<http::Response<Incoming>> {
        sleep_until(self.next_call).await;
        self.next_call = Instant::now() + TIME_BETWEEN_CALLS;
        let Open { sender, prefix, headers, .. } = self.opened().await?;
        *request.uri_mut() = format!("{prefix}{}", request.uri()).parse()?;
        request.headers_mut().extend(headers.clone());
        Ok(timeout(SILENCE_DEADLINE, sender.send_request(request)).await.context("no answer")??)
    }
}

async fn open(route: &Route, kubeconfig: &Kubeconfig) -> anyhow::Result<Open> {
    let kubeconfig = route.reach(kubeconfig).await.map_err(anyhow::Error::msg)?;
    let server = kubeconfig.endpoint().map_err(anyhow::Error::msg)?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let connect = async {
        // The socket comes first. Loading a private key is most of the work, and a site that is down needs none.
        let socket = tcp.oneshot(kubeconfig.server().parse()?).await?.into_inner();
        let config = config(&kubeconfig).await.map_err(anyhow::Error::msg)?;
        let mut tls = config.rustls_client_config().map_err(|error| anyhow!(unusable(&error)))?;
        tls.resumption = Resumption::disabled();
        tls.client_auth_cert_resolver = Arc::new(UsedOnce(Some(tls.client_auth_cert_resolver).into()));
        let name = config.tls_server_name.clone().unwrap_or(server.host).try_into()?;
        anyhow::Ok((TlsConnector::from(Arc::new(tls)).connect(name, socket).await?, config.cluster_url))
    };
    let (stream, url) = timeout(ANSWER_DEADLINE, connect).await.context("cannot connect")??;
    let mut headers = HeaderMap::with_capacity(2);
    headers.insert(header::HOST, url.authority().map_or("", |it| it.as_str()).parse()?);
    if let Some(token) = kubeconfig.token() {
        headers.insert(header::AUTHORIZATION, format!("Bearer {token}").parse()?);
    }
    Ok(Open::on(TokioIo::new(stream), url.path().trim_end_matches('/').into(), headers).await?)
}

fn read_slowly(body: Incoming) -> impl Stream<Item = io::Result<Bytes>> + Unpin {
    Box::pin(stream::try_unfold(Limited::new(body, MAX_ANSWER_BYTES), |mut body| async {
        let Some(frame) = timeout(SILENCE_DEADLINE, body.frame()).await? else { return Ok(None) };
        let data = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        sleep(READING_TIME_A_BYTE * data.len() as u32).await;
        Ok(Some((data, body)))
    }))
}

/// `read_to_end` would zero all its spare room again for each piece, in time that grows with the square of the size.
async fn read_whole(body: impl AsyncBufRead) -> Result<Vec<u8>, Ended> {
    let mut bytes = Vec::new();
    futures::io::copy_buf(body, &mut bytes).await.map_err(Ended::because)?;
    Ok(bytes)
}
