//! Stops a master that was given up for dead, and that comes back after its cluster has been restored without it.
//!
//! Two such masters would have a quorum of their own, and so be a second cluster that takes writes.

use std::{env, net::IpAddr, thread, time::Duration};

use anyhow::Result;

use crate::{
    decide::etcd::is_left_behind,
    model::{objects::Peer, paths, record::Progress},
    system::{command::program, each_at_once, etcd::Etcd, files},
};

/// Less than an API server takes to start.
const PAUSE: Duration = Duration::from_secs(3);

pub fn check(own: IpAddr, known: &[Peer]) -> Result<()> {
    // During a move, etcd does not yet list this master at its address.
    let is_member = files::exists(paths::ETCD_MANIFEST)
        && !files::exists(paths::UNFINISHED_MOVE)
        && Progress::from_word(files::read(paths::PROGRESS)?.trim()) == Some(Progress::Joined);
    let masters = known.iter().filter(|peer| is_member && peer.control_plane).flat_map(|peer| peer.address.parse());
    let others = Vec::from_iter(masters.filter(|address: &IpAddr| *address != own));
    let answers = each_at_once(&others, |address| Etcd::at(*address, 2)?.members_if_restored());
    if is_left_behind(own, answers.into_iter().flatten().flatten()) {
        eprintln!("the cluster has been restored without this master, so its control plane and kubelet are stopped");
        // The agent has too few privileges to find and stop the pods' processes.
        program("systemd-run", &["--wait", "--quiet"])
            .with([env::current_exe()?.display()])
            .with(["stand-down"])
            .run()?;
    }
    thread::sleep(PAUSE);
    Ok(())
}
