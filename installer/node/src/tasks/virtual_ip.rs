//! Gives a master its share in the virtual IP, or takes it away.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
};

use anyhow::{Context, Result};

use super::{firewalld, packages::Manager, setup, survey};
use crate::{
    decide::{packages::Package, virtual_ip::check_network},
    model::{
        paths,
        settings::{API_PORT, Settings},
        virtual_ip::{Finding, Share},
    },
    render::services::VIRTUAL_IP,
    system::{
        command::{self, program},
        files, http,
        link::Link,
        patiently, systemd,
    },
};

const KEEPALIVED: &str = "keepalived";
const ANSWER_SECONDS: u32 = 60;

pub fn share() -> Result<Option<Share>> {
    files::read_json(paths::VIRTUAL_IP)
}

/// It changes nothing.
pub fn inspect(settings: &Settings) -> Result<Option<Finding>> {
    let Some(wanted) = settings.virtual_ip() else { return Ok(None) };
    if share()?.as_ref() == Some(&wanted) {
        return Ok(Some(Finding::Shared));
    }
    let platform = survey::platform()?;
    if !command::exists(KEEPALIVED) && Manager::of(platform.family, &settings.mirrors).is_none() {
        return Ok(Some(Finding::Unfit(format!(
            "spec.virtualIP needs keepalived, and {} has no package manager; add it as a system extension",
            platform.name
        ))));
    }
    let own = settings.node.address;
    let checked = Link::with(own).and_then(|link| {
        check_network(wanted.address, own, &link.networks).map_err(anyhow::Error::msg)?;
        link.hears_from(wanted.address)
    });
    Ok(match checked {
        Ok(answers) => answers.then_some(Finding::Answers(wanted.address)),
        Err(error) => Some(Finding::Unfit(format!("{error:#}"))),
    })
}

/// Installs and opens what a share needs. None of it is undone when the address is dropped.
pub fn prepare(settings: &Settings) -> Result<()> {
    if settings.virtual_ip().is_none() {
        return Ok(());
    }
    if !command::exists(KEEPALIVED) {
        let manager = Manager::of(survey::platform()?.family, &settings.mirrors);
        let installed =
            manager.context("it has no package manager").and_then(|it| it.install(&[Package::named(KEEPALIVED)]));
        installed.context("spec.virtualIP needs keepalived")?;
    }
    firewalld::open(settings)
}

/// The service stops before its files change, so a run that is killed in between loses no restart.
pub fn converge(wanted: Option<&Share>) -> Result<()> {
    let (present, unit_file) = (share()?, paths::unit(VIRTUAL_IP));
    let unit =
        format!(include_str!("../render/units/bpa-virtual-ip.service"), program = setup::own_program()?.display());
    if present.as_ref() != wanted || wanted.is_some() && files::read(&unit_file)? != unit {
        program("systemctl", &["disable", "--now", VIRTUAL_IP]).attempt()?;
        present.map_or(Ok(()), |former| Link::release(former.address))?;
    }
    let Some(wanted) = wanted else { return files::remove(unit_file).and_then(|()| files::remove(paths::VIRTUAL_IP)) };
    files::write_json(paths::VIRTUAL_IP, wanted)?;
    files::write(unit_file, &unit, 0o644)?;
    systemd::systemctl(&["enable", VIRTUAL_IP])?;
    systemd::start("start", VIRTUAL_IP)
}

/// Where outside clients find the API. A spec's address that no run has applied yet does not count, and nor does
/// one on a network that the master has left.
pub fn outside_address(own: IpAddr) -> Result<SocketAddr> {
    let address = match share()? {
        Some(Share { address, .. }) if check_network(address, own, &Link::with(own)?.networks).is_ok() => address,
        _ => own,
    };
    Ok(SocketAddr::new(address, API_PORT))
}

/// Fails unless one of this cluster's API servers answers there, with a certificate for that address.
pub fn await_answer() -> Result<()> {
    let Some(Share { address, .. }) = share()? else { return Ok(()) };
    let client = http::cluster_client(&fs::read(paths::CA)?, 3)?.build()?;
    let url = format!("https://{}/readyz", SocketAddr::new(address, API_PORT));
    patiently(ANSWER_SECONDS, || Ok(client.get(&url).send().map(drop)?))
        .with_context(|| format!("the virtual IP {address} does not answer ({})", systemd::last_words(VIRTUAL_IP)))
}
