//! What a provisioned cluster says of itself.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Nodes(BTreeMap<String, NodeHealth>),
    Unreachable(String),
    /// The kubeconfig's server does not answer, but this other control plane does.
    AnswersAt(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeHealth {
    pub ready: bool,
    pub version: Option<String>,
    pub provider_id: Option<String>,
}

/// How the `bpa` plugin's operator is doing in a provisioned cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum ChildState {
    Running { public_key: Option<String> },
    Waiting(String),
}
