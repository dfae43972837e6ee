//! HTTP clients for mirrors, and for the cluster's own servers.

use std::{fmt, io::Read, time::Duration};

use anyhow::{Context, Result};
use reqwest::{
    Certificate, Identity, NoProxy, Proxy, StatusCode,
    blocking::{Client, ClientBuilder, RequestBuilder, Response},
};
use serde_json::Value;

use crate::model::settings::Mirrors;

fn client(roots: impl IntoIterator<Item = Certificate>, patience_seconds: u64) -> ClientBuilder {
    #[expect(deprecated, reason = "the provider with post-quantum key exchange would be a large part of the agent")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().tls_certs_only(roots).timeout(Duration::from_secs(patience_seconds))
}

/// It trusts what the host trusts. A download may take any time, as long as it does not stall.
pub fn mirror_client(mirrors: &Mirrors) -> Result<Client> {
    let roots = rustls_native_certs::load_native_certs().certs.into_iter().flat_map(|der| Certificate::from_der(&der));
    let mut client = client(roots, 20);
    let proxies = [mirrors.http_proxy.as_ref().map(Proxy::http), mirrors.https_proxy.as_ref().map(Proxy::https)];
    for proxy in proxies.into_iter().flatten() {
        let proxy = proxy.ok().context("the proxy's address is not a URL")?;
        client = client.proxy(proxy.no_proxy(NoProxy::from_string(&mirrors.exempt())));
    }
    Ok(client.build()?)
}

/// It trusts only this authority, and gives up on a server that is silent for that long.
pub fn cluster_client(ca_pem: &[u8], patience_seconds: u64) -> Result<ClientBuilder> {
    let roots = Certificate::from_pem_bundle(ca_pem).context("the cluster's authority cannot be read")?;
    Ok(client(roots, patience_seconds))
}

pub fn identity(certificate_and_key_pem: &[u8]) -> Result<Identity> {
    Identity::from_pem(certificate_and_key_pem).context("the client certificate cannot be read")
}

/// Fails with the server's own words unless the answer is a success.
pub fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().map_err(|error| {
        let server = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
        anyhow::anyhow!("{server} does not answer: {}", anyhow::Error::from(error).root_cause())
    })?;
    if response.status().is_success() {
        return Ok(response);
    }
    let (status, mut text) = (response.status(), String::new());
    let _ = response.take(4096).read_to_string(&mut text);
    let body = serde_json::from_str::<Value>(&text).unwrap_or_default();
    // The API server's /readyz lists every check, and marks the failed ones.
    let failed_check = text.lines().find(|line| line.starts_with("[-]"));
    Err(Refusal { status, message: body["message"].as_str().or(failed_check).map(String::from) }.into())
}

/// An answer that is no success.
#[derive(Debug)]
struct Refusal {
    status: StatusCode,
    message: Option<String>,
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.status)?;
        self.message.iter().try_for_each(|message| write!(out, ": {message}"))
    }
}

impl std::error::Error for Refusal {}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.status == StatusCode::NOT_FOUND)
}
