//! A Job's sidecar, run for real with the credentials that its pod would have.

use std::{fs, path::Path};

use tempfile::TempDir;

use super::*;

const OUT: &str = "/run/bpa/out";

pub struct Reporter {
    daemon: Daemon,
    out: TempDir,
}

/// Runs this container of the Job, with `out` as the folder that it shares with the installer.
pub fn start_reporter(site: &Site, job: &Value, container: &Value, out: &Path) -> Daemon {
    let line = command_line(container);
    assert_eq!(line[0], "bpa");
    let mut command = site.command(&bpa_path(), &site.kubeconfig_of(text(&pod_spec(job)["serviceAccountName"])));
    command.args(line[1..].iter().map(|word| word.replace(OUT, out.to_str().unwrap())));
    Daemon::start(&command, &site.file(&format!("{}.log", name_of(job))))
}

impl Reporter {
    pub fn start(site: &Site, job: &Value) -> Self {
        let out = tempfile::tempdir().unwrap();
        Self { daemon: start_reporter(site, job, sidecar(job), out.path()), out }
    }

    /// Leaves a file for it, as an installer does.
    pub fn hand(&self, name: &str, content: &str) {
        let draft = self.out.path().join(".draft");
        fs::write(&draft, content).unwrap();
        fs::rename(draft, self.out.path().join(name)).unwrap();
    }

    /// Reports a step, and waits to see it in status.
    #[track_caller]
    pub fn announce(&self, cluster: &Cluster, step: &str) {
        self.hand("step", &format!("{step}\n"));
        until(|| cluster.status(), |status| status["step"] == step);
    }

    /// Stops it as the kubelet does once the installer has exited, and returns its log.
    #[track_caller]
    pub fn stop(mut self) -> String {
        assert_eq!(self.daemon.terminate().code(), Some(0), "{}", self.daemon.log());
        self.daemon.log()
    }
}

/// A kubeconfig whose server is on loopback, and the spec of a cluster that it could have come from.
///
/// The endpoint keeps the operator from trying the nodes' own addresses when that server does not answer.
pub fn served_by(kubeconfig: &Value, spec: Value) -> Value {
    let endpoint = text(&kubeconfig["clusters"][0]["cluster"]["server"]).trim_start_matches("https://");
    assert!(endpoint.starts_with("127."), "{endpoint} is not on loopback");
    with(kubeadm(spec), json!({"controlPlaneEndpoint": endpoint}))
}

impl Site {
    /// Takes a cluster to Ready through a Job that hands over this kubeconfig just before it ends.
    #[track_caller]
    pub fn install_with_kubeconfig(&self, name: &str, spec: Value, kubeconfig: &Value) -> Cluster<'_> {
        let cluster = self.apply(name, served_by(kubeconfig, spec));
        let reporter = Reporter::start(self, &cluster.await_job(1));
        reporter.announce(&cluster, "Installing");
        reporter.hand("kubeconfig", &kubeconfig.to_string());
        reporter.stop();
        cluster.complete(1);
        cluster
    }
}
