//! Keeps Software results from growing with nodes times resources.
//!
//! A small cluster's results are stored node by node, as the first release reads them. A large one's are stored once for
//! all the nodes that share a result. An operator that drops that summary only checks the packages again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::domain::{ClusterState, SoftwareResult, SoftwareResults};

const BY_NODE_KEY: &str = "software";
const SUMMARY_KEY: &str = "softwareSummary";
const MAX_BY_NODE_BYTES: usize = 32 * 1024;

/// One result, and the members that have it.
#[derive(Serialize, Deserialize)]
struct Shared {
    result: SoftwareResult,
    /// Ranges of positions in the list of members, each with its first and its last.
    members: Vec<(usize, usize)>,
}

/// Replaces the results by their summary, if they are large.
pub fn summarize(record: &mut Value, cluster: &ClusterState) {
    if record[BY_NODE_KEY].to_string().len() <= MAX_BY_NODE_BYTES {
        return;
    }
    let summary = cluster.software.iter().map(|(name, results)| (name, shared(results, cluster)));
    record[SUMMARY_KEY] = json!(BTreeMap::from_iter(summary));
    record.as_object_mut().map(|fields| fields.shift_remove(BY_NODE_KEY));
}

fn shared(results: &SoftwareResults, cluster: &ClusterState) -> Vec<Shared> {
    let mut all: Vec<Shared> = Vec::new();
    for (position, member) in cluster.topology.members.iter().enumerate() {
        let Some(result) = results.get(&member.name) else { continue };
        match all.iter_mut().find(|shared| shared.result == *result) {
            Some(Shared { members, .. }) => match members.last_mut() {
                Some((_, last)) if *last + 1 == position => *last = position,
                _ => members.push((position, position)),
            },
            None => all.push(Shared { result: result.clone(), members: vec![(position, position)] }),
        }
    }
    all
}

/// Moves a stored summary into the cluster's results.
pub fn read_summary(record: &mut Value, cluster: &mut ClusterState) -> Result<(), String> {
    /// Far above real use. It keeps a small edited record from filling the operator's memory.
    const MAX_RESULTS: usize = 200_000;
    let Some(summary) = record.as_object_mut().and_then(|fields| fields.shift_remove(SUMMARY_KEY)) else {
        return Ok(());
    };
    let summary =
        BTreeMap::<String, Vec<Shared>>::deserialize(summary).map_err(|error| format!("{SUMMARY_KEY}: {error}"))?;
    let mut count = 0;
    for (name, Shared { result, members }) in
        summary.iter().flat_map(|(name, all)| all.iter().map(move |one| (name, one)))
    {
        let results = cluster.software.entry(name.clone()).or_default();
        for &(first, last) in members {
            let members =
                cluster.topology.members.get(first..=last).ok_or(format!("{SUMMARY_KEY}: no such members"))?;
            // A long message counts as several results.
            count += members.len() * (1 + json!(result).to_string().len() / 256);
            if count > MAX_RESULTS {
                return Err(format!("{SUMMARY_KEY}: over the limit of {MAX_RESULTS} results"));
            }
            results.extend(members.iter().map(|member| (member.name.clone(), result.clone())));
        }
    }
    Ok(())
}
