//! etcd's JSON gateway, with the login that kubeadm gives each control plane.

use std::{
    fs,
    io::{BufReader, Write},
    net::{IpAddr, SocketAddr},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{
    Url,
    blocking::{Client, ClientBuilder, Response},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{each_at_once, http};
use crate::{
    decide::etcd::{Member, Standing},
    model::paths,
};

pub const CLIENT_PORT: u16 = 2379;
/// A restore sets it to the id of the cluster that it has made.
const RESTORED_KEY: &str = "/bpa/restored";

pub struct Etcd {
    client: Client,
    server: SocketAddr,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed {
    #[serde(rename = "ID")]
    id: String,
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    is_learner: bool,
}

impl Listed {
    fn host(&self) -> String {
        let url = self.peer_urls.first().and_then(|url| Url::parse(url).ok());
        url.as_ref().and_then(Url::host_str).unwrap_or_default().into()
    }

    fn address(&self) -> String {
        self.host().trim_matches(['[', ']']).into()
    }
}

pub fn client(patience_seconds: u64) -> Result<ClientBuilder> {
    let read = |name| {
        fs::read(Path::new(paths::PKI).join("etcd").join(name)).with_context(|| format!("cannot read etcd's {name}"))
    };
    let identity = http::identity(&[read("healthcheck-client.crt")?, read("healthcheck-client.key")?].join(&b'\n'))?;
    Ok(http::cluster_client(&read("ca.crt")?, patience_seconds)?.identity(identity))
}

/// The gateway writes large numbers as text, and leaves out those that are zero.
fn number(value: &Value) -> u64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or_default()
}

impl Etcd {
    pub fn at(address: IpAddr, patience_seconds: u64) -> Result<Self> {
        Ok(Self { client: client(patience_seconds)?.build()?, server: SocketAddr::new(address, CLIENT_PORT) })
    }

    fn call(&self, method: &str, body: &Value) -> Result<Response> {
        http::send(self.client.post(format!("https://{}/v3/{method}", self.server)).json(body)).context("etcd")
    }

    fn listing(&self, needs_quorum: bool) -> Result<Vec<Listed>> {
        let mut answer: Value = self.call("cluster/member/list", &json!({"linearizable": needs_quorum}))?.json()?;
        Ok(serde_json::from_value(answer["members"].take())?)
    }

    pub fn members(&self) -> Result<Vec<Member>> {
        Ok(each_at_once(&self.listing(false)?, |listed| {
            let health = http::send(self.client.get(format!("https://{}:{CLIENT_PORT}/health", listed.host())));
            Member {
                id: listed.id.clone(),
                name: listed.name.clone(),
                address: listed.address(),
                peer_url: listed.peer_urls.join(","),
                is_voter: !listed.is_learner,
                is_healthy: health.is_ok_and(|answer| answer.json::<Value>().is_ok_and(|it| it["health"] == "true")),
            }
        }))
    }

    pub fn voters(&self) -> Result<Vec<String>> {
        Ok(self.listing(false)?.into_iter().filter(|listed| !listed.is_learner).map(|listed| listed.name).collect())
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        self.call("cluster/member/remove", &json!({"ID": id})).map(drop)
    }

    pub fn update(&self, id: &str, peer_url: &str) -> Result<()> {
        self.call("cluster/member/update", &json!({"ID": id, "peerURLs": [peer_url]})).map(drop)
    }

    /// It needs no quorum.
    pub fn standing(&self) -> Result<Standing> {
        let status: Value = self.call("maintenance/status", &json!({}))?.json()?;
        Ok(Standing {
            cluster: number(&status["header"]["cluster_id"]).to_string(),
            revision: number(&status["header"]["revision"]),
            has_leader: number(&status["leader"]) != 0,
            is_learner: status["isLearner"] == true,
        })
    }

    /// A read that a quorum confirms, and that this member answers only once it has caught up.
    fn read_mark(&self) -> Result<Value> {
        Ok(self.call("kv/range", &json!({"key": STANDARD.encode(RESTORED_KEY)}))?.json()?)
    }

    pub fn confirmed_revision(&self) -> Result<u64> {
        Ok(number(&self.read_mark()?["header"]["revision"]))
    }

    pub fn mark_restored(&self) -> Result<()> {
        let id = STANDARD.encode(self.standing()?.cluster);
        self.call("kv/put", &json!({"key": STANDARD.encode(RESTORED_KEY), "value": id})).map(drop)
    }

    /// The members' addresses, if a restore of ours made this cluster. One that was restored by hand has another id.
    pub fn members_if_restored(&self) -> Result<Option<Vec<String>>> {
        let answer = self.read_mark()?;
        let is_ours = answer["kvs"][0]["value"] == STANDARD.encode(number(&answer["header"]["cluster_id"]).to_string());
        is_ours.then(|| Ok(self.listing(true)?.iter().map(Listed::address).collect())).transpose()
    }

    /// The file ends in a checksum of its own, which a restore checks.
    pub fn snapshot(&self, mut file: impl Write) -> Result<()> {
        let stream = BufReader::new(self.call("maintenance/snapshot", &json!({}))?);
        for message in serde_json::Deserializer::from_reader(stream).into_iter::<Value>() {
            let message = message.context("etcd's snapshot broke off")?;
            ensure!(message["error"].is_null(), "etcd's snapshot broke off: {}", message["error"]["message"]);
            file.write_all(&STANDARD.decode(message["result"]["blob"].as_str().unwrap_or_default())?)?;
        }
        Ok(())
    }
}
