//! `bpa retry`.

use serde_json::json;

use super::{Answer, Connection, print};
use crate::crd::{self, Provisioning, ProvisioningStatus, Reason, Software, SoftwareStatus, keys};

/// Run a failed or stuck Job again
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  bpa retry edge-7\n  bpa retry edge-7 --forget-host-key worker-1\n  bpa retry --software tools"
)]
pub struct Args {
    /// The Provisioning
    name: String,

    /// Accept a new SSH host key from this node, which has been reinstalled; repeatable
    #[arg(long = "forget-host-key", value_name = "NODE", conflicts_with = "software")]
    forgotten: Vec<String>,

    /// NAME is a Software resource
    #[arg(long)]
    software: bool,
}

pub async fn run(Args { name, forgotten, software }: Args, connection: &Connection) -> anyhow::Result<Answer> {
    if software {
        return retry_software(&name, connection).await;
    }
    let (provisionings, provisioning) = connection.find::<Provisioning>(&name).await?;
    let status: ProvisioningStatus = crd::read_status(&provisioning);
    let reason = status.ready().map_or("not yet known", |ready| &ready.reason);
    let can_retry =
        [Reason::InstallFailed, Reason::InstallStuck].iter().any(|retriable| retriable.to_string() == reason);
    // Maintenance may have run since the Job that holds the cluster back, which is the one that Ready names. A failed
    // maintenance run leaves the cluster Ready.
    let message = status.ready().map_or("", |ready| &ready.message);
    let named = status.runs.iter().find(|run| can_retry && message.starts_with(&format!("Job {} ", run.job)));
    let Some(run) = named.or(status.runs.last().filter(|run| run.message.is_some())) else {
        return Answer::no(format!("{name} has no failed or stuck Job to retry; its state is {reason}"));
    };
    if let Some(unknown) = forgotten.iter().find(|node| !status.nodes.iter().any(|known| known.name == **node)) {
        return Answer::no(format!("{name} has no node {unknown}"));
    }
    let forgotten = (!forgotten.is_empty()).then(|| format!("{}:{}", run.job, forgotten.join(",")));
    let annotations = json!({keys::RETRY: run.job, keys::FORGET_HOST_KEYS: forgotten});
    provisionings.merge(&name, json!({"metadata": {"annotations": annotations}})).await?;
    print(&format!("{name} will try again to {}\n", run.step)).map(|()| Answer::Yes)
}

async fn retry_software(name: &str, connection: &Connection) -> anyhow::Result<Answer> {
    let (softwares, software) = connection.find::<Software>(name).await?;
    let status: SoftwareStatus = crd::read_status(&software);
    let mut jobs =
        Vec::from_iter(status.nodes.into_iter().filter(|node| node.message.is_some()).filter_map(|node| node.job));
    jobs.sort();
    jobs.dedup();
    if jobs.is_empty() {
        return Answer::no(format!("Software {name} has failed on no node"));
    }
    softwares.merge(name, json!({"metadata": {"annotations": {keys::RETRY: jobs.join(",")}}})).await?;
    print(&format!("Software {name} will be tried again where it failed\n")).map(|()| Answer::Yes)
}
