//! The Software resource: which packages are still to be installed where, and its status.
//!
//! Its Jobs are runs of the cluster's record like any other, which is what keeps them apart from installer Jobs.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

use super::{Decision, Exit, Planner, Stage, conditions::Conditions, steps};
use crate::{
    crd::{self, Reason, SoftwareNodeStatus, SoftwareStatus, items, keys},
    domain::*,
    text::{clip, list},
};

impl Planner<'_> {
    pub(super) fn start_software(&mut self, spec: &ClusterSpec) -> Stage {
        let resources = &self.observed.software;
        self.record.software.retain(|name, _| resources.iter().any(|software| software.name_any() == *name));
        for software in resources.iter().filter(|software| software.metadata.deletion_timestamp.is_none()) {
            let needs = needs(software, &self.record).unwrap_or_default();
            let pending = needs.into_iter().filter(|need| need.result.is_none());
            let packages: BTreeMap<_, _> = pending.map(|need| (need.node.clone(), need.packages)).collect();
            if !packages.is_empty() {
                let mut layout = self.record.layout.clone();
                layout.settings.ssh = spec.settings.ssh.clone();
                let step = Step::Software { name: software.name_any(), packages };
                return self.launch(step.clone(), steps::title(&step, &layout), layout, spec.fingerprint()).map(drop);
            }
        }
        Ok(())
    }

    /// Whether this step installs packages that its Software resource no longer asks for.
    pub(super) fn is_outdated_software(&self, step: &Step) -> bool {
        let Step::Software { name, packages } = step else { return false };
        let software = self.observed.software.iter().find(|software| software.name_any() == *name);
        let needs = software.and_then(|software| needs(software, &self.record).ok()).unwrap_or_default();
        !packages.iter().all(|(node, list)| needs.iter().any(|need| need.node == node && need.packages == *list))
    }
}

struct NodeNeed<'a> {
    node: &'a NodeName,
    packages: Vec<Package>,
    /// The result for these very packages, unless it is to be tried again.
    result: Option<&'a SoftwareResult>,
}

fn needs<'a>(software: &DynamicObject, record: &'a Record) -> Result<Vec<NodeNeed<'a>>, String> {
    let lists = PackageLists::parse(software)?;
    let results = record.software.get(&software.name_any());
    let retried = software.annotations().get(keys::RETRY).map_or("", String::as_str);
    let mut needs = Vec::new();
    for member in record.layout.members.iter().filter(|member| member.has_joined()) {
        let packages = lists.for_roles(member.roles)?;
        let result = results.and_then(|results| results.get(&member.name)).filter(|result| {
            result.packages == short_hash(&packages)
                && !(result.error.is_some() && retried.split(',').any(|job| job == result.job))
        });
        if !packages.is_empty() {
            needs.push(NodeNeed { node: &member.name, packages, result });
        }
    }
    Ok(needs)
}

/// Notes each node's result. A failed Job says in its termination message which nodes succeeded.
pub(super) fn record_results(record: &mut Record, attempt: &Attempt, exit: Option<&Exit>) {
    let Step::Software { name, packages } = &attempt.step else { return };
    let outcome: Value = exit.and_then(|exit| serde_json::from_str(&exit.message).ok()).unwrap_or_default();
    for (node, packages) in packages {
        let error = match &attempt.failure {
            _ if !attempt.contacts.iter().any(|contact| contact.name == *node) => {
                Some("it was not contacted, as its address or its claim is in doubt".into())
            }
            Some(_) if items(&outcome["ok"]).iter().any(|ok| ok == node.as_str()) => None,
            Some(failure) => Some(clip(outcome["failed"][node.as_str()].as_str().unwrap_or(&failure.message), 300)),
            None => None,
        };
        let result = SoftwareResult { packages: short_hash(packages), job: attempt.run.job.name.clone(), error };
        record.software.entry(name.clone()).or_default().insert(node.clone(), result);
    }
}

/// `record` is that of the cluster which the resource names, if there is one.
pub fn status(software: &DynamicObject, record: Option<&Record>, now: Time) -> (Decision, SoftwareStatus) {
    let nodes = match (software.labels().get(keys::CLUSTER), record.filter(|record| record.installed)) {
        (None, _) => {
            Err(Reason::InvalidSpec.because("metadata.labels.cluster is missing; set it to the cluster's name"))
        }
        (_, Some(record)) => needs(software, record).map_err(|cause| Reason::InvalidSpec.because(cause)),
        (Some(cluster), None) => Err(match PackageLists::parse(software) {
            Err(cause) => Reason::InvalidSpec.because(cause),
            Ok(_) => {
                Reason::WaitingForCluster.because(format!("no cluster {cluster} is installed in this namespace yet"))
            }
        }),
    };
    let decision = nodes.as_ref().map_or_else(Decision::clone, |needs| decision(software, needs, record));
    let node_status = |need: &NodeNeed| SoftwareNodeStatus {
        name: need.node.to_string(),
        result: need
            .result
            .map_or("Pending", |result| if result.error.is_some() { "Failed" } else { "Installed" })
            .into(),
        job: need.result.map(|result| result.job.clone()),
        message: need.result.and_then(|result| result.error.clone()),
    };
    let previous: SoftwareStatus = crd::read_status(software);
    let generation = software.metadata.generation;
    let status = SoftwareStatus {
        observed_generation: generation,
        conditions: Conditions::new(&previous.conditions, generation, now).with_decision(&decision).into(),
        nodes: nodes.iter().flatten().map(node_status).collect(),
    };
    (decision, status)
}

fn decision(software: &DynamicObject, needs: &[NodeNeed], record: Option<&Record>) -> Decision {
    let name = software.name_any();
    let failed = needs.iter().filter_map(|need| Some(format!("{}: {}", need.node, need.result?.error.as_ref()?)));
    let failed = list(failed, "; ");
    let attempt = record.and_then(|record| record.attempt.as_ref());
    match attempt.filter(|attempt| matches!(&attempt.step, Step::Software { name: running, .. } if *running == name)) {
        Some(Attempt { run, .. }) => {
            Reason::Installing.because(format!("Job {} is running to {}", run.job.name, run.title))
        }
        None if needs.iter().any(|need| need.result.is_none()) => {
            Reason::WaitingForCluster.because("waiting for the cluster to be Ready, with no other Job running")
        }
        None if failed.is_empty() => Reason::Installed.because("every node has its packages"),
        None => {
            Reason::InstallFailed.because(format!("{failed}. Correct the spec, or run `bpa retry --software {name}`"))
        }
    }
}
