//! The status that a plan reports.

use std::{collections::HashSet, net::SocketAddr, time::Duration};

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::DynamicObject;

use super::{
    Decision, Plan, Planner, WorkloadWatch,
    child::OPERATOR_READY,
    conditions::{Conditions, MAX_MESSAGE_BYTES},
};
use crate::{
    crd::{self, NodeStatus, Phase, ProvisioningStatus, Reason, RunStatus},
    domain::*,
    installers::installer,
    text::{clip, list},
};

const KUBECONFIG_AVAILABLE: &str = "KubeconfigAvailable";
const CLUSTER_HEALTHY: &str = "ClusterHealthy";
const HINDRANCE_RECHECK: Duration = Duration::from_secs(3);
const MAX_WARNINGS: usize = 10;

impl Planner<'_> {
    pub(super) fn status(&self, decision: &Decision) -> ProvisioningStatus {
        let provisioning = &self.observed.provisioning;
        let previous: ProvisioningStatus = crd::read_status(provisioning);
        let generation = provisioning.metadata.generation;
        let mut conditions = Conditions::new(&previous.conditions, generation, self.now()).with_decision(decision);
        if self.record.installed {
            self.cluster_conditions(&mut conditions);
        }
        let operator_public_key = self.report_child(&mut conditions);
        let nodes = self.nodes(&previous);
        let running = self.record.attempt.as_ref().filter(|attempt| attempt.failure.is_none());
        let report =
            self.observed.report().filter(|report| running.is_some_and(|attempt| attempt.run.job.name == report.job));
        ProvisioningStatus {
            observed_generation: generation,
            cluster: Some(self.cluster()),
            phase: Some(self.phase(decision.reason)),
            resolved: Some(format!(
                "{}/{}",
                nodes.iter().filter(|node| node.address.is_some()).count(),
                nodes.len().max(self.spec.as_ref().map_or(0, ClusterSpec::node_count))
            )),
            pod_subnet: self.recorded_pod_subnet().map(|subnet| subnet.to_string()),
            operator_public_key,
            queue_position: self.place.and_then(|place| place.try_into().ok()),
            step: report.and_then(|report| report.step).map(|step| clip(&step, 200)),
            conditions: conditions.into(),
            nodes,
            // The steps are derived only between runs, and hold until the next time.
            plan: self
                .pending
                .clone()
                .or(previous.plan.filter(|_| self.record.attempt.is_some() && !self.has_waiting_edit())),
            runs: self.runs(),
            warnings: self.warnings.iter().take(MAX_WARNINGS).cloned().collect(),
        }
    }

    pub(super) fn cluster(&self) -> String {
        if self.record.is_blank() { cluster_name(&self.observed.provisioning) } else { self.record.cluster().into() }
    }

    /// Until a run has begun, a picked subnet is not yet the cluster's.
    fn recorded_pod_subnet(&self) -> Option<IpNet> {
        let layout = self.record.attempt.as_ref().map_or(&self.record.layout, |attempt| &attempt.layout);
        let subnets = installer(layout.settings.installer).subnets(&layout.settings, layout.is_ipv6());
        self.record.runs().next().map(|_| subnets.pods)
    }

    fn phase(&self, reason: Reason) -> Phase {
        match reason {
            _ if self.is_deleting() => Phase::Deleting,
            _ if reason.is_stalled() => Phase::Failed,
            Reason::Installed => Phase::Ready,
            Reason::AwaitingApproval => Phase::AwaitingApproval,
            Reason::Installing | Reason::InstallStuck if self.record.installed => Phase::Updating,
            Reason::Installing | Reason::InstallStuck => Phase::Installing,
            _ => Phase::Pending,
        }
    }

    /// The machines that the cluster holds, then those that the spec adds.
    fn nodes(&self, previous: &ProvisioningStatus) -> Vec<NodeStatus> {
        let running =
            self.record.attempt.as_ref().filter(|attempt| attempt.step != Step::Reset).map(|attempt| &attempt.layout);
        let held =
            running.or(self.record.installed.then_some(&self.record.layout)).map_or(&[][..], |layout| &layout.members);
        let held_macs: HashSet<Mac> = held.iter().map(|member| member.mac).collect();
        let wanted = self
            .spec
            .iter()
            .flat_map(|spec| &spec.nodes)
            .chain(&self.pool_nodes)
            .filter(|node| !held_macs.contains(&node.mac));
        held.iter()
            .map(|member| self.member_status(member, previous))
            .chain(wanted.map(|node| self.wanted_status(node)))
            .collect()
    }

    fn member_status(&self, member: &Member, previous: &ProvisioningStatus) -> NodeStatus {
        let (ready, version, provider_id) = match &self.observed.health {
            Some(Health::Nodes(nodes)) => match nodes.get(member.name.as_str()).cloned() {
                Some(node) => (Some(node.ready), node.version, node.provider_id),
                None => (Some(false), None, None),
            },
            Some(Health::Unreachable(_)) => Default::default(),
            _ => {
                let old =
                    previous.nodes.iter().find(|old| old.name == member.name.as_str()).cloned().unwrap_or_default();
                (old.ready, old.version, old.provider_id)
            }
        };
        NodeStatus {
            address: Some(member.address.to_string()),
            observed_address: self.moved_to(member).map(|address| address.to_string()),
            source: Some(member.source.to_string()),
            host: member.host.as_ref().or(member.vm.as_ref()).map(Key::to_string),
            ready,
            version,
            provider_id,
            ..bare_node(&member.name, member.mac, member.roles)
        }
    }

    fn wanted_status(&self, node: &WantedNode) -> NodeStatus {
        let resolution = &self.resolutions[&node.mac];
        let origin = match &resolution.outcome {
            Outcome::Found { origin, .. } => Some(origin),
            _ => None,
        };
        let vm = origin.filter(|origin| origin.kind.source().is_vm()).map(|origin| &origin.key);
        NodeStatus {
            address: resolution.address().map(|address| address.to_string()),
            source: origin.map(|origin| origin.kind.source().to_string()),
            host: resolution.host.as_ref().or(vm).map(Key::to_string),
            ..bare_node(&node.name, node.mac, node.roles)
        }
    }

    fn runs(&self) -> Vec<RunStatus> {
        let status = |run: &Run, finished_at: Option<_>, message: Option<String>| RunStatus {
            number: run.number,
            job: run.job.name.clone(),
            step: run.title.clone(),
            result: if message.is_some() {
                "Failed"
            } else if finished_at.is_some() {
                "Succeeded"
            } else {
                "Running"
            }
            .into(),
            started_at: run.started.clone(),
            finished_at,
            message,
        };
        let past =
            self.record.history.iter().map(|past| status(&past.run, Some(past.finished.clone()), past.error.clone()));
        let current = self.record.attempt.iter().map(|attempt| {
            let (at, message) = attempt.failure.clone().map(|failure| (failure.at, failure.message)).unzip();
            status(&attempt.run, at, message)
        });
        past.chain(current).collect()
    }

    fn cluster_conditions(&self, conditions: &mut Conditions) {
        let secret = kubeconfig_name(self.record.cluster());
        let kubeconfig = match (self.kubeconfig(), self.observed.report().and_then(|report| report.kubeconfig_refused))
        {
            (Some(Ok(kubeconfig)), _) => Ok(kubeconfig),
            (Some(Err(cause)), _) | (None, Some(cause)) => {
                Err(("Refused", format!("the kubeconfig is not used: {}", clip(&cause, 300))))
            }
            (None, None) => Err(("NotPublished", format!("no run has published a kubeconfig to Secret {secret}"))),
        };
        let kubeconfig = match kubeconfig {
            Ok(kubeconfig) => kubeconfig,
            Err((reason, message)) => return conditions.set(KUBECONFIG_AVAILABLE, false, reason, &message),
        };
        conditions.set(
            KUBECONFIG_AVAILABLE,
            true,
            "Published",
            &format!("Secret {secret} has it under the key `value`"),
        );

        let kind = CLUSTER_HEALTHY;
        match &self.observed.health {
            Some(Health::Nodes(nodes)) => {
                let is_ready = |member: &&Member| nodes.get(member.name.as_str()).is_some_and(|node| node.ready);
                let unready = self.record.layout.members.iter().filter(|member| !is_ready(member));
                match list(unready.map(|member| &member.name), ", ").as_str() {
                    "" => conditions.set(kind, true, "NodesReady", "every node is Ready"),
                    names => conditions.set(kind, false, "NodesNotReady", &format!("not Ready: {names}")),
                }
            }
            Some(Health::Unreachable(cause)) => {
                let message =
                    format!("cannot follow the Nodes at {}: {}", clip(kubeconfig.server(), 300), clip(cause, 300));
                conditions.set(kind, false, "Unreachable", &message);
            }
            _ => conditions.keep(kind),
        }
    }

    pub(super) fn kubeconfig(&self) -> Option<Result<Kubeconfig, String>> {
        let bytes = &self.observed.own_kubeconfig()?.data.as_ref()?.get(KUBECONFIG_KEY)?.0;
        Some(Kubeconfig::parse(bytes))
    }

    pub(super) fn follow(&self) -> Option<WorkloadWatch> {
        let kubeconfig = self.kubeconfig()?.ok().filter(|_| self.record.installed)?;
        let layout = &self.record.layout;
        // With a load balancer in front, finding a live control plane is its job.
        let current = kubeconfig.server().strip_prefix("https://").and_then(|rest| rest.parse::<SocketAddr>().ok());
        let current = current.filter(|_| layout.settings.endpoint.is_none());
        let others = current.into_iter().flat_map(|current| {
            let addresses =
                layout.masters().filter(move |master| master.has_joined() && master.address != current.ip());
            addresses.map(move |master| format!("https://{}", SocketAddr::new(master.address, current.port())))
        });
        Some(WorkloadWatch {
            fallbacks: others.collect(),
            provider_ids: self.provider_ids().collect(),
            operator: self.child_operator(),
            kubeconfig,
        })
    }
}

impl Plan {
    /// Reports what keeps a machine from being made or destroyed, and looks again soon, as no watch covers it.
    pub fn note_hindrance(&mut self, hindrance: String) {
        if matches!(self.decision.reason, Reason::WaitingForHosts | Reason::Deleting) && self.writes.launch.is_none() {
            let way_out = "; to leave machines as they are, set spec.deletionPolicy to Orphan";
            let way_out = if self.decision.reason == Reason::Deleting { way_out } else { "" };
            self.decision.message = clip(&format!("{hindrance}{way_out}"), MAX_MESSAGE_BYTES);
            let reason = self.decision.reason.to_string();
            let repeating = self.status.conditions.iter_mut().filter(|condition| condition.reason == reason);
            repeating.for_each(|condition| condition.message.clone_from(&self.decision.message));
        } else {
            self.status.warnings.push(hindrance);
        }
        self.recheck = Some(HINDRANCE_RECHECK);
    }
}

/// The status to report when a plan could not be carried out: what was true before, and why nothing has moved.
pub fn status_after_failure(provisioning: &DynamicObject, decision: &Decision, now: Time) -> ProvisioningStatus {
    let previous: ProvisioningStatus = crd::read_status(provisioning);
    let generation = provisioning.metadata.generation;
    let mut conditions = Conditions::new(&previous.conditions, generation, now).with_decision(decision);
    [KUBECONFIG_AVAILABLE, CLUSTER_HEALTHY, OPERATOR_READY].into_iter().for_each(|kind| conditions.keep(kind));
    ProvisioningStatus {
        observed_generation: generation,
        cluster: Some(cluster_name(provisioning)),
        phase: Some(if provisioning.metadata.deletion_timestamp.is_some() { Phase::Deleting } else { Phase::Pending }),
        conditions: conditions.into(),
        ..previous.clone()
    }
}

fn bare_node(name: &NodeName, mac: Mac, roles: Roles) -> NodeStatus {
    let roles = roles.names().iter().map(|&role| role.into()).collect();
    NodeStatus { name: name.to_string(), mac: mac.to_string(), roles, ..NodeStatus::default() }
}
