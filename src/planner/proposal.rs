//! The values that pass between the planner's stages.

use super::{Decision, context::Context, effects::CreateRequest, hold::Hold};
use crate::{
    crd::{PlanStatus, Reason},
    domain::{Key, Topology, WantedNode},
    ops::Operation,
    store::Record,
};

/// What the change lane would like to happen. Nothing in it has been done.
pub struct Proposal {
    /// The record with this lane's bookkeeping, but with no new run.
    pub record: Record,
    pub next: Next,
    pub machines: MachineRequests,
    pub notes: Notes,
}

pub enum Next {
    Run(Box<Step>),
    Conclude(Conclusion),
}

/// An operation, with the topology that its inventory is to have.
pub struct Step {
    pub operation: Operation,
    pub topology: Topology,
}

#[derive(Default)]
pub struct MachineRequests {
    /// The BareMetalHosts to claim.
    pub claims: Vec<Key>,
    pub create: Vec<CreateRequest>,
}

/// What status and `bpa plan` show, beside the conclusion.
#[derive(Default)]
pub struct Notes {
    /// The cluster once every step is done, if every machine has an address.
    pub goal: Option<Topology>,
    pub plan: Option<PlanStatus>,
    /// The nodes that the pools have machines for.
    pub pool_nodes: Vec<WantedNode>,
    pub wants_any_host: bool,
    pub warnings: Vec<super::warnings::Warning>,
}

/// What is to happen in both lanes.
pub struct Outcome {
    /// The record as it will be stored.
    pub record: Record,
    pub conclusion: Conclusion,
    /// The `spec` of the Job to create for the record's live run.
    pub launch: Option<serde_json::Value>,
    pub machines: MachineRequests,
    pub notes: Notes,
}

/// How the change lane stands.
#[derive(Clone, Debug, PartialEq)]
pub enum Conclusion {
    /// The cluster is as the spec asks.
    Installed,
    /// A Job is under way. It may be of the maintenance lane, if a change waits for it.
    Running {
        job: String,
        title: String,
        edit_waits: bool,
    },
    /// The deletion is complete, but for the writes of this plan.
    Deleted,
    Held(Hold),
}

impl Proposal {
    pub fn new(record: Record, conclusion: impl Into<Conclusion>) -> Self {
        let next = Next::Conclude(conclusion.into());
        Self { record, next, machines: MachineRequests::default(), notes: Notes::default() }
    }

    pub fn run(record: Record, step: Step) -> Self {
        Self { record, next: Next::Run(Box::new(step)), machines: MachineRequests::default(), notes: Notes::default() }
    }

    pub fn with_plan(mut self, plan: PlanStatus) -> Self {
        self.notes.plan = Some(plan);
        self
    }
}

impl Outcome {
    /// An outcome in which nothing new is begun.
    pub fn held(record: Record, hold: Hold) -> Self {
        let (machines, notes) = Default::default();
        Self { record, conclusion: hold.into(), launch: None, machines, notes }
    }
}

impl<T: Into<Hold>> From<T> for Conclusion {
    fn from(hold: T) -> Self {
        Self::Held(hold.into())
    }
}

impl Conclusion {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Installed => Reason::Installed,
            Self::Running { .. } => Reason::Installing,
            Self::Deleted => Reason::Deleting,
            Self::Held(hold) => hold.reason(),
        }
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self.reason(), Reason::InvalidSpec | Reason::Unsupported)
    }

    pub fn hold(&self) -> Option<&Hold> {
        if let Self::Held(hold) = self { Some(hold) } else { None }
    }

    pub fn decision(&self, cx: &Context, record: &Record) -> Decision {
        match self {
            Self::Installed => {
                let Topology { settings, members } = &record.cluster.topology;
                let nodes = if members.len() == 1 { "1 node".into() } else { format!("{} nodes", members.len()) };
                Reason::Installed
                    .because(format!("{} is installed on {nodes} by {}", settings.name, settings.installer))
            }
            Self::Running { job, title, edit_waits } => {
                let reason = if cx.is_deleting() { Reason::Deleting } else { Reason::Installing };
                reason.because(format!(
                    "Job {job} is running to {title}{}",
                    if *edit_waits { "; the edit waits for it" } else { "" }
                ))
            }
            Self::Held(Hold::Recording) if cx.is_deleting() => Self::Deleted.decision(cx, record),
            Self::Deleted => Reason::Deleting.because("freeing the hosts and removing the cluster's objects"),
            Self::Held(hold) if cx.is_deleting() && hold.can_block_reset() => hold.reason().because(format!(
                "{hold}. To finish the deletion without a dead host, list it in spec.ungracefulRemovals; to finish it \
                 without any reset, set spec.deletionPolicy to Release"
            )),
            Self::Held(hold) => hold.reason().because(hold.to_string()),
        }
    }
}
