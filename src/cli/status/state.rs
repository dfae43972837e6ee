//! A Provisioning's status as a person should read it: whether it is up to date, and what to do next.

use kube::{ResourceExt, api::DynamicObject};

use crate::{
    cli::Connection,
    crd::{self, ProvisioningStatus, Reason, keys},
};

#[derive(Clone, Default)]
pub struct State {
    pub name: String,
    pub status: ProvisioningStatus,
    /// Whether the operator has yet to see the last edit.
    pub is_outdated: bool,
    /// Whether it has yet to see `bpa retry`, which changes no generation.
    pub is_retrying: bool,
}

impl State {
    pub fn of(provisioning: &DynamicObject) -> Self {
        let status: ProvisioningStatus = crd::read_status(provisioning);
        let is_asked =
            status.runs.last().is_some_and(|run| provisioning.annotations().get(keys::RETRY) == Some(&run.job));
        Self {
            name: provisioning.name_any(),
            is_outdated: status.observed_generation != provisioning.metadata.generation,
            is_retrying: is_asked && status.reason() == Some(Reason::InstallFailed),
            status,
        }
    }

    fn is_current(&self) -> bool {
        !self.is_outdated && !self.is_retrying
    }

    /// Ready's reason, or `None` until the operator has seen the latest edit or retry.
    pub fn reason(&self) -> Option<Reason> {
        self.status.reason().filter(|_| self.is_current())
    }

    fn holds(&self, kind: &str) -> bool {
        self.status.conditions.iter().any(|condition| condition.type_ == kind && condition.status == "True")
    }

    pub fn is_ready(&self) -> bool {
        self.is_current() && self.holds("Ready")
    }

    /// Whether the cluster is Ready or stalled, so that nothing more will happen by itself.
    pub fn is_settled(&self) -> bool {
        self.is_ready() || self.is_current() && self.holds("Stalled")
    }

    /// Ready's reason and message, unless they are out of date.
    pub fn message(&self) -> String {
        match self.status.ready() {
            None => "the operator has not seen it yet".into(),
            Some(_) if self.is_outdated => "the operator has not seen the last edit yet".into(),
            Some(_) if self.is_retrying => "the operator has not begun the retry yet".into(),
            Some(ready) => format!("{}: {}", ready.reason, ready.message),
        }
    }

    /// Commands that help, each with its purpose.
    pub fn next_steps(&self, connection: &Connection) -> Vec<(String, &'static str)> {
        let on_it = |verb: &str| connection.suggest(format_args!("{verb} {}", self.name));
        let check = || (connection.suggest("check"), "look for the cause");
        let watch = (on_it("watch"), "follow its progress");
        let Some(reason) = self.reason() else { return vec![watch, check()] };
        match reason {
            Reason::Installed => {
                let kubeconfig = self.holds("KubeconfigAvailable").then(|| (on_it("kubeconfig"), "use the cluster"));
                kubeconfig.into_iter().chain([(on_it("inventory"), "run your own playbooks on it")]).collect()
            }
            Reason::Installing => vec![watch, (on_it("logs -f"), "follow the installer's log")],
            Reason::InstallFailed => {
                vec![(on_it("logs"), "read the installer's log"), (on_it("retry"), "run it again")]
            }
            Reason::InstallStuck => vec![check(), (on_it("retry"), "replace the Job")],
            Reason::AwaitingApproval => {
                let id = self.status.plan.as_ref().map_or("", |plan| &plan.id);
                vec![(connection.suggest(format_args!("approve {} --plan {id}", self.name)), "let the plan go ahead")]
            }
            Reason::WaitingForHosts | Reason::AddressConflict => {
                let lost = self.status.nodes.iter().find(|node| node.address.is_none());
                let hosts = lost.map_or("hosts".into(), |node| format!("hosts {}", node.mac));
                vec![(connection.suggest(hosts), "see what the sources know"), check()]
            }
            Reason::HostClaimed => vec![(connection.suggest("hosts"), "see who holds each machine")],
            Reason::WaitingForSecret | Reason::WriteFailed => vec![check()],
            _ if reason.is_stalled() => vec![(connection.suggest("plan -f FILE"), "try a corrected spec")],
            _ => vec![watch],
        }
    }
}
