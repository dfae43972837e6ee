//! Runs keepalived on a master, and tells it who the other masters are and whether the local API server is ready.
//!
//! The masters are those that the agent last saw, so no run has to visit this one when another comes or goes.

use std::{
    net::IpAddr,
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use super::{peers, proxy};
use crate::{
    decide::virtual_ip::{self, Masters},
    model::{paths, settings::API_PORT, virtual_ip::Share},
    render::keepalived,
    system::{command::PATH, files, link::Link},
};

const PAUSE: Duration = Duration::from_secs(1);
const FOLDER: &str = "/run/bpa-virtual-ip";

/// On an error, systemd stops keepalived and starts again.
pub fn run() -> Result<()> {
    let share: Share = files::read_json(paths::VIRTUAL_IP)?.context("this master has no virtual IP")?;
    // A keepalived that was killed has left it behind.
    Link::release(share.address)?;
    let (mut running, mut misses, mut last_complaint) = (None::<(Child, Instant)>, None::<u32>, None);
    loop {
        let configured = configure(&share);
        let complaint = configured.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(text) = complaint.as_ref().filter(|_| complaint != last_complaint) {
            eprintln!("cannot stand for {}: {text}", share.address);
        }
        last_complaint = complaint;
        let is_ready = configured.as_ref().is_ok_and(|(own, _)| proxy::is_ready((*own, API_PORT).into()));
        misses = if is_ready { Some(0) } else { misses.map(|misses| misses.saturating_add(1)) };
        let may_hold = running.as_ref().is_some_and(|(_, since)| virtual_ip::may_hold(since.elapsed(), misses));
        files::write(paths::VIRTUAL_IP_UNREADY, if may_hold { "0\n" } else { "1\n" }, 0o644)?;

        match (&mut running, configured) {
            (None, Ok(_)) => running = Some((start()?, Instant::now())),
            (None, Err(_)) => {}
            (Some((child, _)), configured) => match child.try_wait()? {
                Some(status) => bail!("keepalived has ended with {status}"),
                None if matches!(configured, Ok((_, true))) => kill_process(Pid::from_child(child), Signal::HUP)?,
                None => {}
            },
        }
        thread::sleep(PAUSE);
    }
}

/// Returns this master's own address, and whether the configuration has changed.
fn configure(share: &Share) -> Result<(IpAddr, bool)> {
    let masters = Masters::among(&peers::recall(), &share.node).context("this node is not among the masters")?;
    let link = Link::with(masters.own)?;
    virtual_ip::check_network(share.address, masters.own, &link.networks).map_err(anyhow::Error::msg)?;
    let config = keepalived::config(share.address, &link.name, &masters);
    Ok((masters.own, files::write(format!("{FOLDER}/keepalived.conf"), &config, 0o644)?))
}

/// With files of its own, so that the owner's keepalived can run beside it.
fn start() -> Result<Child> {
    let files = [("use-file", "keepalived.conf"), ("pid", "keepalived.pid"), ("vrrp_pid", "vrrp.pid")];
    let mut command = Command::new("keepalived");
    command.env("PATH", PATH).args(["--dont-fork", "--vrrp", "--log-console", "--no-syslog"]);
    command.args(files.map(|(flag, name)| format!("--{flag}={FOLDER}/{name}"))).spawn().context("cannot run keepalived")
}
