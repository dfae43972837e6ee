//! Runs the programs of the cluster's own etcd image on a snapshot, so that their version is the right one.
//!
//! Each container sees one folder of the host, and has a network of its own with nothing but loopback.

use std::{path::Path, thread};

use anyhow::{Context, Result};
use serde_json::Value;

use super::{command::ctr, patiently};

/// One name serves, since the host's lock is held, and lets a run clear away what a killed one left.
const CONTAINER: &str = "bpa-etcd";
const INSIDE: &str = "/bpa";
const TRIAL_URL: &str = "http://127.0.0.1:2379";
/// For a database of etcd's largest advised size on a slow disk.
const PATIENCE_SECONDS: u32 = 1800;

pub struct EtcdImage<'a> {
    reference: String,
    folder: &'a Path,
    /// etcd 3.6 has its offline commands only in etcdutl, which Kubernetes' images of 3.5 lack.
    tool: &'static str,
}

pub fn clear_away() {
    ctr(&["tasks", "delete", "--force", CONTAINER]).succeeds();
    ctr(&["containers", "delete", CONTAINER]).succeeds();
}

impl<'a> EtcdImage<'a> {
    /// The arguments of its methods are names of files in `folder`.
    pub fn new(image: &str, folder: &'a Path) -> Result<Self> {
        // containerd has a name that lacks a registry under its full name.
        let images = ctr(&["images", "list", "--quiet"]).run()?;
        let reference = images.lines().find(|name| *name == image || name.ends_with(&format!("/{image}")));
        let reference = reference.with_context(|| format!("containerd does not have the image {image}"))?.into();
        let found = Self { reference, folder, tool: "etcdutl" };
        Ok(if found.run(&[found.tool, "version"]).is_ok() { found } else { Self { tool: "etcdctl", ..found } })
    }

    fn run(&self, command: &[&str]) -> Result<String> {
        clear_away();
        let mount = format!("type=bind,src={},dst={INSIDE},options=rbind:rw", self.folder.display());
        let container = ctr(&["run", "--rm", "--mount", &mount, "--cwd", INSIDE, &self.reference, CONTAINER]);
        container.with(command).limit(PATIENCE_SECONDS).run()
    }

    pub fn revision(&self, snapshot: &str) -> Result<u64> {
        let status = self.run(&[self.tool, "snapshot", "status", snapshot, "--write-out=json"])?;
        serde_json::from_str::<Value>(&status)?["revision"].as_u64().context("the snapshot has no revision")
    }

    pub fn restore(&self, snapshot: &str, data: &str, flags: &[&str]) -> Result<()> {
        self.run(&[&[self.tool, "snapshot", "restore", snapshot, "--data-dir", data], flags].concat()).map(drop)
    }

    /// Starts etcd on restored data, and returns the revision and the number of keys that it serves.
    pub fn serve_once(&self, data: &str) -> Result<(u64, u64)> {
        clear_away();
        let urls = ["--listen-client-urls", TRIAL_URL, "--advertise-client-urls", TRIAL_URL];
        let rest = ["--data-dir", data, "--listen-peer-urls=http://127.0.0.1:2380", "--log-level=error"];
        thread::scope(|scope| {
            let server = scope.spawn(|| self.run(&[&["etcd"], &urls[..], &rest].concat()));
            let answer = patiently(PATIENCE_SECONDS, || {
                let id = format!("read-{}", fastrand::u32(..));
                let read = ctr(&["tasks", "exec", "--exec-id", &id, CONTAINER, "etcdctl", "--endpoints", TRIAL_URL]);
                let read = read.with(["get", "/", "--prefix", "--keys-only", "--limit=1", "--write-out=json"]);
                if server.is_finished() { Ok(None) } else { read.run().map(Some) }
            });
            ctr(&["tasks", "kill", "--signal=SIGKILL", CONTAINER]).succeeds();
            let ended = super::joined(server);
            let answer = answer?.ok_or_else(|| ended.err().unwrap_or_else(|| anyhow::anyhow!("etcd ended at once")))?;
            let answer: Value = serde_json::from_str(&answer)?;
            Ok([&answer["header"]["revision"], &answer["count"]].map(|it| it.as_u64().unwrap_or_default()).into())
        })
    }
}
