//! Reboots a host once for each round that is asked for.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::setup;
use crate::{
    model::paths,
    system::{command::program, files, lock::Lock},
};

/// It is in memory, so the boot removes it.
const AWAITED: &str = "/run/bpa-reboot";

fn note(name: &str) -> PathBuf {
    Path::new(paths::STATE).join(name)
}

/// Whether the host has been rebooted in this round, and has passed its checks since.
pub fn is_done(round: &str) -> Result<bool> {
    Ok(files::read(note("reboot-done"))? == round)
}

pub fn begin(round: &str, _: &Lock) -> Result<()> {
    if files::read(note("reboot-begun"))? == round && !files::exists(AWAITED) {
        return Ok(());
    }
    files::write(AWAITED, round, 0o600)?;
    files::write(note("reboot-begun"), round, 0o600)?;
    // The delay lets our reply out.
    program("systemd-run", &["--on-active=2", "--timer-property=AccuracySec=100ms", "systemctl", "reboot"])
        .run()
        .map(drop)
}

pub fn check() -> Result<()> {
    ensure!(!files::exists(AWAITED), "it has not gone down");
    setup::await_kubelet()
}

pub fn finish(round: &str, _: &Lock) -> Result<()> {
    files::write(note("reboot-done"), round, 0o600).map(drop)
}
