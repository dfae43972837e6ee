//! What a person can ask for once, by an annotation. Each new value of the annotation is a new request.

use std::collections::BTreeMap;

use kube::{ResourceExt, api::DynamicObject};

use super::{ClusterState, short_hash};
use crate::text::clip;

/// The operations that can be asked for.
pub const REQUESTABLE: [&str; 5] = ["refresh", "renew", "reconfigure", "reboot", "rotate-key"];
/// Those that interrupt workloads, and so must not run twice for one value.
const DISRUPTIVE: [&str; 2] = ["reconfigure", "reboot"];
const SPENT_KEPT: usize = 16;
const MAX_BYTES: usize = 1000;

/// The value of each request, by the name of its operation.
pub type Requests = BTreeMap<String, String>;

pub fn request_annotation(operation: &str) -> String {
    format!("bpa.akraino.org/{operation}")
}

pub fn requests_of(provisioning: &DynamicObject) -> Requests {
    let value = |name: &str| Some(clip(provisioning.annotations().get(&request_annotation(name))?, MAX_BYTES));
    let all = REQUESTABLE.into_iter().filter_map(|name| Some((name.to_owned(), value(name)?)));
    all.filter(|(_, value)| !value.is_empty()).collect()
}

/// Those of the requests that have not been carried out.
pub fn unhandled(requests: &Requests, handled: &Requests) -> Requests {
    let open = requests.iter().filter(|&(operation, value)| handled.get(operation) != Some(value));
    open.map(|(operation, value)| (operation.clone(), value.clone())).collect()
}

impl ClusterState {
    pub fn note_handled(&mut self, operation: &str, value: &str) {
        self.handled_requests.insert(operation.into(), value.into());
        self.spent_requests.extend(DISRUPTIVE.contains(&operation).then(|| short_hash(&(operation, value))));
        self.spent_requests.drain(..self.spent_requests.len().saturating_sub(SPENT_KEPT));
    }

    /// Forgets the requests that were withdrawn, and takes one that has come back for done.
    pub fn follow_requests(&mut self, current: Requests) {
        self.handled_requests.retain(|operation, _| current.contains_key(operation));
        let spent = current.into_iter().filter(|request| self.spent_requests.contains(&short_hash(request)));
        self.handled_requests.extend(spent);
    }

    pub fn has_handled_disruption(&self) -> bool {
        DISRUPTIVE.iter().any(|operation| self.handled_requests.contains_key(*operation))
    }
}
