//! Starts services, and finds out why one does not run.

use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow};
use rustix::time::{ClockId, clock_gettime};

use super::command::program;
use crate::decide::messages;

pub fn systemctl(arguments: &[&str]) -> Result<()> {
    program("systemctl", arguments).run().map(drop)
}

pub fn property(service: &str, name: &str) -> String {
    program("systemctl", &["show", "--value", "--property", name, service]).answer().trim().into()
}

pub fn is_active(service: &str) -> bool {
    property(service, "ActiveState") == "active"
}

/// The unit's own file, and then its drop-ins.
pub fn unit_files(service: &str) -> Vec<PathBuf> {
    let listed = ["FragmentPath", "DropInPaths"].map(|name| property(service, name)).join(" ");
    listed.split_whitespace().map(PathBuf::from).collect()
}

/// When its process was last started.
pub fn started(service: &str) -> Option<SystemTime> {
    let after_boot = Duration::from_micros(property(service, "ExecMainStartTimestampMonotonic").parse().ok()?);
    let uptime = Duration::try_from(clock_gettime(ClockId::Monotonic)).ok()?;
    SystemTime::now().checked_sub(uptime.checked_sub(after_boot)?)
}

/// How often it has died since it was last started by hand.
pub fn deaths(service: &str) -> u32 {
    property(service, "NRestarts").parse().unwrap_or_default()
}

/// `verb` is start, restart or try-restart.
pub fn start(verb: &str, service: &str) -> Result<()> {
    systemctl(&[verb, service]).map_err(|_| will_not_start(service))
}

pub fn will_not_start(service: &str) -> anyhow::Error {
    anyhow!("{service} will not start: {}", last_words(service))
}

/// What the service itself last said, or else what systemd said of it.
pub fn last_words(service: &str) -> String {
    let read =
        |which: String| program("journalctl", &["--boot", "--lines=300", "--output=cat", "--quiet", &which]).answer();
    let journals = [format!("_SYSTEMD_UNIT={service}.service"), format!("--unit={service}")].into_iter().map(read);
    journals.map(|journal| messages::last_words(&journal)).find(|words| !words.is_empty()).unwrap_or_default()
}
