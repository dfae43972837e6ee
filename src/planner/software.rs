//! The status of a Software resource. Its Jobs are runs of its cluster's record, in the maintenance lane.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{ResourceExt, api::DynamicObject};

use super::{Decision, conditions::Conditions};
use crate::{
    crd::{self, Reason, SoftwareNodeStatus, SoftwareStatus, keys},
    domain::PackageLists,
    ops::{
        Operation,
        software::{NodePackages, by_node},
    },
    store::Record,
    text::list,
};

/// `record` is that of the cluster which the resource names, if there is one.
pub fn status(software: &DynamicObject, record: Option<&Record>, now: Time) -> (Decision, SoftwareStatus) {
    let nodes = match (software.labels().get(keys::CLUSTER), record.filter(|record| record.cluster.installed)) {
        (None, _) => {
            Err(Reason::InvalidSpec.because("metadata.labels.cluster is missing; set it to the cluster's name"))
        }
        (_, Some(record)) => {
            by_node(software, &record.cluster, &[]).map_err(|cause| Reason::InvalidSpec.because(cause))
        }
        (Some(cluster), None) => Err(match PackageLists::parse(software) {
            Err(cause) => Reason::InvalidSpec.because(cause),
            Ok(_) => {
                Reason::WaitingForCluster.because(format!("no cluster {cluster} is installed in this namespace yet"))
            }
        }),
    };
    let decision = nodes.as_ref().map_or_else(Decision::clone, |nodes| decision(software, nodes, record));
    let node_status = |node: &NodePackages| SoftwareNodeStatus {
        name: node.node.to_string(),
        result: node
            .result
            .map_or("Pending", |result| if result.error.is_some() { "Failed" } else { "Installed" })
            .into(),
        job: node.result.map(|result| result.job.clone()),
        message: node.result.and_then(|result| result.error.clone()),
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

fn decision(software: &DynamicObject, nodes: &[NodePackages], record: Option<&Record>) -> Decision {
    let name = software.name_any();
    let failed = nodes.iter().filter_map(|node| Some(format!("{}: {}", node.node, node.result?.error.as_ref()?)));
    let failed = list(failed, "; ");
    let active = record.and_then(|record| record.maintenance.as_ref());
    match active.filter(|active| matches!(&active.operation, Operation::Software(running) if running.name == name)) {
        Some(active) => Reason::Installing.because(format!("Job {} is running to {}", active.run.job.name, active.run.title)),
        None if nodes.iter().any(|node| node.result.is_none()) => Reason::WaitingForCluster.because(
            "waiting for the cluster to have no other Job to run; if that lasts, the warnings of its Provisioning say why",
        ),
        None if failed.is_empty() => Reason::Installed.because("every node has its packages"),
        None => Reason::InstallFailed.because(format!("{failed}. Correct the spec, or run `bpa retry --software {name}`")),
    }
}
