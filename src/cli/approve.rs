//! `bpa approve`.

use serde_json::json;

use super::{Answer, Connection, print};
use crate::crd::{self, Provisioning, ProvisioningStatus, Reason, keys};

/// Let the plan that awaits approval go ahead
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  bpa approve edge-7\n  bpa approve edge-7 --plan 3f9a1c27be")]
pub struct Args {
    /// The Provisioning
    name: String,

    /// Approve only if this is the id of the waiting plan
    #[arg(long, value_name = "ID")]
    plan: Option<String>,
}

pub async fn run(Args { name, plan: reviewed }: Args, connection: &Connection) -> anyhow::Result<Answer> {
    let (provisionings, provisioning) = connection.find::<Provisioning>(&name).await?;
    let status: ProvisioningStatus = crd::read_status(&provisioning);
    if status.observed_generation != provisioning.metadata.generation {
        return Answer::no(format!(
            "the operator has not planned the latest edit of {name} yet; try again in a moment"
        ));
    }
    let Some(plan) = status.plan.clone().filter(|_| status.reason() == Some(Reason::AwaitingApproval)) else {
        return Answer::no(format!("{name} has no plan that awaits approval"));
    };
    if let Some(reviewed) = reviewed.filter(|reviewed| *reviewed != plan.id) {
        return Answer::no(format!("the waiting plan of {name} is {}, not {reviewed}; review it first", plan.id));
    }
    provisionings.merge(&name, json!({"metadata": {"annotations": {keys::APPROVE: plan.id}}})).await?;
    let steps: String = plan.steps.iter().zip(1..).map(|(step, number)| format!("  {number}. {step}\n")).collect();
    print(&format!("approved plan {} of {name}:\n{steps}", plan.id)).map(|()| Answer::Yes)
}
