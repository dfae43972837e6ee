//! The `bpa` plugin: the copy of this operator that runs in the new cluster, and what `Ready` says while it does not.

use serde_json::Value;

use super::{Decision, Planner, conditions::Conditions};
use crate::{
    crd::{self, ProvisioningStatus, Reason},
    domain::{ChildState, Key, kubeconfig_name},
    installers::{Subnets, installer},
    manifests,
    text::clip,
};

pub const OPERATOR_READY: &str = "OperatorReady";
/// The first Kubernetes that knows every function of our CRDs' rules. KUD installs 1.20.
const MINOR_WITH_RULES: u32 = 31;

/// How the copy is to run.
#[derive(Clone, Debug, PartialEq)]
pub struct ChildOperator {
    /// The Provisioning that asks for it, and its UID.
    pub owner: (Key, Option<String>),
    /// Its pull Secrets are beside the Provisioning, and the new cluster needs them too.
    pub options: manifests::Options,
}

impl ChildOperator {
    /// What to apply to a cluster of Kubernetes 1.`minor`, in order.
    pub fn objects(&self, minor: u32) -> Vec<Value> {
        let mut crds = manifests::crds();
        if minor < MINOR_WITH_RULES {
            // The controller checks everything again.
            crds.iter_mut().for_each(drop_rules);
        }
        [crds, manifests::operator(&self.options)].concat()
    }
}

fn drop_rules(schema: &mut Value) {
    match schema {
        Value::Object(map) => {
            map.remove("x-kubernetes-validations");
            map.values_mut().for_each(drop_rules);
        }
        Value::Array(list) => list.iter_mut().for_each(drop_rules),
        _ => {}
    }
}

impl Planner<'_> {
    fn wants_child(&self) -> bool {
        self.record.installed && !self.is_deleting() && self.spec.as_ref().is_ok_and(|spec| spec.wants_operator)
    }

    pub(super) fn child_operator(&self) -> Option<ChildOperator> {
        if !self.wants_child() || self.is_suspended() {
            return None;
        }
        let (settings, layout) = (self.input.settings, &self.record.layout);
        let Subnets { pods, services } =
            installer(layout.settings.installer).subnets(&layout.settings, layout.is_ipv6());
        let mut environment = settings.inherited();
        environment.push(("BPA_PARENT_POD_SUBNET", pods.to_string()));
        environment.push(("BPA_PARENT_SERVICE_SUBNET", services.to_string()));
        Some(ChildOperator {
            owner: (self.key.clone(), self.observed.provisioning.metadata.uid.clone()),
            options: manifests::Options {
                image: Some(settings.reporter_image().into()),
                pull_secrets: settings.image_pull_secrets.clone(),
                environment,
            },
        })
    }

    /// `None` when no copy is wanted. Until the new cluster has been asked, what status last said stands.
    fn child_state(&self) -> Option<ChildState> {
        if !self.wants_child() {
            return None;
        }
        if !matches!(self.kubeconfig(), Some(Ok(_))) {
            return Some(ChildState::Waiting(format!(
                "that needs the kubeconfig in Secret {}; see the condition KubeconfigAvailable",
                kubeconfig_name(self.record.cluster())
            )));
        }
        self.observed.child_operator.clone().or_else(|| {
            let previous: ProvisioningStatus = crd::read_status(&self.observed.provisioning);
            Some(match previous.conditions.into_iter().find(|condition| condition.type_ == OPERATOR_READY) {
                Some(last) if last.status == "True" => ChildState::Running { public_key: previous.operator_public_key },
                Some(last) => ChildState::Waiting(last.message),
                None if self.is_suspended() => ChildState::Waiting("spec.suspend is true; set it to false".into()),
                None => ChildState::Waiting("it is being installed".into()),
            })
        })
    }

    /// Holds back `Installed` until the copy runs.
    pub(super) fn await_child(&self, decision: Decision) -> Decision {
        match self.child_state().filter(|_| decision.reason == Reason::Installed) {
            Some(ChildState::Waiting(cause)) => Reason::WaitingForOperator.because(format!(
                "the cluster is installed, but the bpa plugin's operator does not run in it: {}",
                clip(&cause, 1000)
            )),
            _ => decision,
        }
    }

    /// Sets the condition, and returns the public key of the copy's SSH Secret.
    pub(super) fn report_child(&self, conditions: &mut Conditions) -> Option<String> {
        match self.child_state()? {
            ChildState::Running { public_key } => {
                let message = format!("the operator runs in the cluster's namespace {}", manifests::NAMESPACE);
                conditions.set(OPERATOR_READY, true, "Running", &message);
                public_key
            }
            ChildState::Waiting(cause) => {
                conditions.set(OPERATOR_READY, false, "NotRunning", &cause);
                crd::read_status::<ProvisioningStatus>(&self.observed.provisioning).operator_public_key
            }
        }
    }
}
