//! Checks etcd, takes members out of it and patches them, through this control plane's member.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Url, blocking::Client};
use serde::Deserialize;
use serde_json::{Value, json};

use super::kubeadm;
use crate::{
    decide::etcd::{self, Member},
    model::{
        objects::Pod,
        paths,
        settings::{Node, Settings},
    },
    system::{
        api::{Api, SYSTEM},
        each_at_once, files, http,
        lock::Lock,
        patiently,
    },
};

const CLIENT_PORT: u16 = 2379;
/// etcd refuses changes for some seconds after a member connects or a leader is chosen.
const CHANGE_SECONDS: u32 = 120;
const CHECK_SECONDS: u32 = 10;
const RESTART_SECONDS: u32 = 300;

struct Etcd {
    client: Client,
    own: IpAddr,
}

#[derive(Deserialize)]
struct Listing {
    members: Vec<Listed>,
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

impl Etcd {
    fn local(own: IpAddr) -> Result<Self> {
        let read = |name| {
            fs::read(Path::new(paths::PKI).join("etcd").join(name))
                .with_context(|| format!("cannot read etcd's {name}"))
        };
        let identity =
            http::identity(&[read("healthcheck-client.crt")?, read("healthcheck-client.key")?].join(&b'\n'))?;
        Ok(Self { client: http::cluster_client(&read("ca.crt")?, 8)?.identity(identity).build()?, own })
    }

    fn call(&self, method: &str, body: &Value) -> Result<reqwest::blocking::Response> {
        let url = format!("https://{}/v3/cluster/member/{method}", SocketAddr::new(self.own, CLIENT_PORT));
        http::send(self.client.post(url).json(body)).context("etcd")
    }

    fn members(&self) -> Result<Vec<Member>> {
        let listing: Listing = self.call("list", &json!({}))?.json()?;
        Ok(each_at_once(&listing.members, |listed| {
            let url = listed.peer_urls.first().and_then(|url| Url::parse(url).ok());
            let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
            let health = http::send(self.client.get(format!("https://{host}:{CLIENT_PORT}/health")));
            Member {
                id: listed.id.clone(),
                name: listed.name.clone(),
                address: host.trim_matches(['[', ']']).into(),
                is_voter: !listed.is_learner,
                is_healthy: health.is_ok_and(|answer| answer.json::<Value>().is_ok_and(|it| it["health"] == "true")),
            }
        }))
    }

    /// The id of the node's member, if it has one. It fails if that member cannot be spared.
    fn removable(&self, name: &str, address: &str, same_address_only: bool) -> Result<Option<String>> {
        let members = self.members()?;
        let leaving = etcd::removal(&members, name, address, same_address_only).map_err(|why| anyhow!(why))?;
        Ok(leaving.map(|member| member.id.clone()))
    }
}

/// Waits until every member and this API server are healthy.
pub fn await_health(own: IpAddr, seconds: u32) -> Result<()> {
    let (etcd, api) = (Etcd::local(own)?, Api::local()?);
    patiently(seconds, || {
        api.check_ready()?;
        let members = etcd.members()?;
        let down = Vec::from_iter(members.iter().filter(|member| !member.is_healthy).map(Member::label));
        ensure!(
            down.is_empty(),
            "etcd is not healthy on {}; repair or remove that control plane first",
            down.join(", ")
        );
        Ok(())
    })
}

pub fn check_removal(own: IpAddr, name: &str, address: IpAddr) -> Result<()> {
    let etcd = Etcd::local(own)?;
    patiently(CHECK_SECONDS, || etcd.removable(name, &address.to_string(), false)).map(drop)
}

pub fn remove(own: IpAddr, name: &str, address: &str, same_address_only: bool) -> Result<()> {
    let etcd = Etcd::local(own)?;
    patiently(CHANGE_SECONDS, || match etcd.removable(name, address, same_address_only)? {
        Some(id) => etcd.call("remove", &json!({"ID": id})).map(drop),
        None => Ok(()),
    })
}

fn running_image() -> Result<Option<String>> {
    let manifest = Some(files::read(paths::ETCD_MANIFEST)?).filter(|text| !text.is_empty());
    let pod =
        manifest.map(|text| serde_saphyr::from_str::<Pod>(&text)).transpose().context("etcd's manifest is damaged")?;
    Ok(pod.and_then(|pod| pod.spec.containers.into_iter().next()).map(|container| container.image))
}

/// The image tag that this member must run before kubeadm may upgrade it.
pub fn intermediate_tag(settings: &Settings) -> Result<Option<String>> {
    let Some(running) = running_image()?.filter(|_| !settings.vars.waives("EtcdUpgradePath")) else { return Ok(None) };
    Ok(etcd::intermediate_tag(&running, &kubeadm::image(settings, "etcd")?))
}

/// A member that does not come back is put back on the image that it had.
pub fn patch(node: &Node, tag: &str, _: &Lock) -> Result<()> {
    let old = running_image()?.context("etcd's manifest has gone")?;
    let untagged = old.split('@').next().and_then(|image| image.rsplit_once(':')).map_or(&*old, |(name, _)| name);
    let (new, manifest) = (format!("{untagged}:{tag}"), files::read(paths::ETCD_MANIFEST)?);
    let api = Api::local()?;
    await_health(node.address, CHANGE_SECONDS)?;
    files::write(paths::ETCD_MANIFEST, &manifest.replace(&old, &new), 0o600)?;
    let restarted = patiently(RESTART_SECONDS, || {
        let pod: Pod = api.get(&format!("{SYSTEM}/pods/etcd-{}", node.name))?;
        let is_new = pod.spec.containers.iter().any(|container| container.image == new);
        ensure!(is_new && pod.is_ready(), "its pod is not ready: {}", pod.trouble());
        Ok(())
    });
    restarted.and_then(|()| await_health(node.address, CHANGE_SECONDS)).or_else(|error| {
        files::write(paths::ETCD_MANIFEST, &manifest, 0o600)?;
        Err(error.context(format!("etcd did not come back with {new}, so it was given {old} again")))
    })
}
