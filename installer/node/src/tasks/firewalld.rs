//! Opens a running firewalld for the node, and closes again just what we opened.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::survey;
use crate::{
    decide::firewall::{self, Opening},
    model::{paths, settings::Settings},
    system::{
        command::{self, program},
        files,
    },
};

fn ledger() -> PathBuf {
    Path::new(paths::STATE).join("firewalld.json")
}

fn is_running() -> bool {
    command::exists("firewall-cmd") && program("firewall-cmd", &["--state"]).succeeds()
}

fn options(verb: &str, Opening { zone, kind, values }: &Opening) -> Vec<String> {
    [format!("--zone={zone}")]
        .into_iter()
        .chain(values.iter().map(|value| format!("--{verb}-{kind}={value}")))
        .collect()
}

/// A reload would drop other programs' rules, so the running and the saved configuration are each changed.
fn change(verb: &str, opening: &Opening) -> Result<()> {
    [&["--permanent"][..], &[]]
        .iter()
        .try_for_each(|which| program("firewall-cmd", which).with(options(verb, opening)).run().map(drop))
}

pub fn open(settings: &Settings) -> Result<()> {
    if !is_running() {
        return Ok(());
    }
    let ask = |arguments: &[&str]| program("firewall-cmd", arguments).run().map(|answer| answer.trim().to_owned());
    let uplink = survey::addresses()?.into_iter().find(|(_, address)| *address == settings.node.address);
    let zone = uplink.and_then(|(name, _)| ask(&["--get-zone-of-interface", &name]).ok());
    let zone = zone.map_or_else(|| ask(&["--get-default-zone"]), Ok)?;
    let mut ours: Vec<Opening> = files::read_json(ledger())?.unwrap_or_default();
    for opening in firewall::openings(settings, &zone) {
        let present = ask(&["--permanent", "--zone", &opening.zone, &format!("--list-{}s", opening.kind)])?;
        let mut new = opening.clone();
        new.values.retain(|value| !present.split_whitespace().any(|open| open == value));
        if !new.values.is_empty() {
            ours.push(new);
            files::write_json(ledger(), &ours)?;
        }
        change("add", &opening)?;
    }
    Ok(())
}

pub fn close() -> Result<()> {
    for opening in files::read_json::<Vec<Opening>>(ledger())?.unwrap_or_default() {
        if is_running() {
            change("remove", &opening)?;
        } else {
            program("firewall-offline-cmd", &[]).with(options("remove", &opening)).succeeds();
        }
    }
    Ok(())
}
