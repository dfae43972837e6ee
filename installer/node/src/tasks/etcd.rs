//! Checks etcd, takes members out of it and patches them, through this control plane's member.

use std::{net::IpAddr, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::kubeadm;
use crate::{
    decide::etcd::{self, Member},
    model::{
        paths,
        settings::{Node, Settings},
    },
    system::{
        api::Api,
        etcd::Etcd,
        files,
        lock::Lock,
        mirror::Mirror,
        patiently,
        static_pods::{self, ETCD},
        succession,
    },
};

pub const ANSWER_SECONDS: u64 = 8;
/// etcd refuses changes for some seconds after a member connects or a leader is chosen.
pub const CHANGE_SECONDS: u32 = 120;
const CHECK_SECONDS: u32 = 10;
const RESTART_SECONDS: u32 = 300;

/// The id of the node's member, if it has one. It fails if that member cannot be spared.
fn removable(etcd: &Etcd, name: &str, address: &str, same_address_only: bool) -> Result<Option<String>> {
    let members = etcd.members()?;
    let leaving = etcd::removal(&members, name, address, same_address_only).map_err(|why| anyhow!(why))?;
    Ok(leaving.map(|member| member.id.clone()))
}

/// Waits until every member and this API server are healthy.
pub fn await_health(own: IpAddr, seconds: u32) -> Result<()> {
    let (etcd, api) = (Etcd::at(own, ANSWER_SECONDS)?, Api::local()?);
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

/// A master that a restore has left out would be Ready as a Node all the same.
pub fn require_voters(own: &Node, names: &[String]) -> Result<()> {
    let masters = Vec::from_iter(names.iter().filter(|name| own.control_planes.iter().any(|it| it.name == **name)));
    if masters.is_empty() || !files::exists(paths::ETCD_MANIFEST) {
        return Ok(());
    }
    let voters = Etcd::at(own.address, ANSWER_SECONDS)?.voters()?;
    let outsider = masters.into_iter().find(|name| !voters.contains(name));
    outsider.map_or(Ok(()), |name| Err(anyhow!("{name} is no voting member of etcd; remove it, and add it again")))
}

pub fn check_removal(own: IpAddr, name: &str, address: IpAddr) -> Result<()> {
    let etcd = Etcd::at(own, ANSWER_SECONDS)?;
    patiently(CHECK_SECONDS, || removable(&etcd, name, &address.to_string(), false)).map(drop)
}

pub fn remove(own: IpAddr, name: &str, address: &str, same_address_only: bool) -> Result<()> {
    let etcd = Etcd::at(own, ANSWER_SECONDS)?;
    patiently(CHANGE_SECONDS, || match removable(&etcd, name, address, same_address_only)? {
        Some(id) => etcd.remove(&id),
        None => Ok(()),
    })
}

pub fn running_image() -> Result<Option<String>> {
    Ok(static_pods::container(ETCD)?.map(|container| container.image))
}

pub fn database(settings: &Settings) -> PathBuf {
    settings.vars.etcd_folder().join("member/snap/db")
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
    await_health(node.address, CHANGE_SECONDS)?;
    let (former, mut mirror) = (static_pods::process(ETCD)?, Mirror::of(ETCD, &node.name));
    succession::rewrite(ETCD, &manifest.replace(&old, &new))?;
    let restarted = patiently(RESTART_SECONDS, || {
        let pod = mirror.current()?;
        ensure!(pod.is_ready(), "its pod is not ready: {}", pod.trouble());
        Ok(())
    });
    if let Err(error) = restarted {
        // That was asked of the API server, which has restarted too and may be the one at fault.
        if static_pods::process(ETCD)? != former
            && static_pods::await_healthy(ETCD, node.address, CHECK_SECONDS).is_ok()
        {
            return Err(error.context(format!("etcd runs with {new}, but the API server does not show that")));
        }
        let failure = format!("etcd did not come back with {new}");
        succession::rewrite(ETCD, &manifest)
            .with_context(|| format!("{failure}: {error:#}; and it is not back at {old}"))?;
        return Err(error.context(format!("{failure}, so it was given {old} again")));
    }
    // No reason to go back: the member that fails this may be another, and then this one cannot be spared.
    await_health(node.address, CHANGE_SECONDS)
}
