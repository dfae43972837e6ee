//! The cluster's Nodes, read with the kubelet's own certificate.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufReader, Read},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::Result;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    model::{
        objects::{List, Node, Peer},
        paths,
    },
    system::{files, http},
};

const WATCH_SECONDS: u64 = 60;
const PAUSE: Duration = Duration::from_millis(100);

/// Shrinks each Node as it is read, so that a long list is never in memory.
#[derive(Deserialize)]
#[serde(from = "Node")]
struct Seen {
    peer: Peer,
    version: String,
}

impl From<Node> for Seen {
    fn from(node: Node) -> Self {
        Self { version: node.metadata.resource_version.clone(), peer: node.into() }
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum Event {
    Added(Seen),
    Modified(Seen),
    Deleted(Seen),
    Bookmark(Seen),
    Error(IgnoredAny),
}

fn remembered() -> PathBuf {
    Path::new(paths::AGENT_STATE).join("nodes.json")
}

pub fn recall() -> Vec<Peer> {
    files::read_json(remembered()).ok().flatten().unwrap_or_default()
}

pub fn remember(known: &[Peer]) -> Result<()> {
    files::write_json(remembered(), &known).map(drop)
}

/// Calls `learn` with all Nodes after each change, until the server no longer has our place.
pub fn follow(endpoint: &str, learn: impl FnMut(Vec<Peer>)) -> Result<()> {
    while !files::exists(paths::KUBELET_CLIENT) {
        thread::sleep(PAUSE);
    }
    // The certificate is read for each request, since it rotates.
    let get = |query: &str| {
        let client = http::cluster_client(&fs::read(paths::CA)?, WATCH_SECONDS + 10)?;
        let client = client.identity(http::identity(&fs::read(paths::KUBELET_CLIENT)?)?).build()?;
        http::send(client.get(format!("https://{endpoint}/api/v1/nodes?{query}")))
    };
    list_and_watch(get, learn)
}

fn list_and_watch<R: Read>(mut get: impl FnMut(&str) -> Result<R>, mut learn: impl FnMut(Vec<Peer>)) -> Result<()> {
    let list: List<Seen> = serde_json::from_reader(BufReader::new(get("")?))?;
    let mut version = list.metadata.resource_version;
    let mut known = BTreeMap::from_iter(list.items.into_iter().map(|seen| (seen.peer.name.clone(), seen.peer)));
    learn(known.values().cloned().collect());
    loop {
        let query = format!("watch=1&allowWatchBookmarks=1&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}");
        for event in serde_json::Deserializer::from_reader(BufReader::new(get(&query)?)).into_iter() {
            let has_changed;
            (has_changed, version) = match event? {
                Event::Added(Seen { peer, version }) | Event::Modified(Seen { peer, version }) => {
                    (known.insert(peer.name.clone(), peer.clone()) != Some(peer), version)
                }
                Event::Deleted(Seen { peer, version }) => (known.remove(&peer.name).is_some(), version),
                Event::Bookmark(Seen { version, .. }) => (false, version),
                Event::Error(_) => {
                    thread::sleep(PAUSE);
                    return Ok(());
                }
            };
            if has_changed {
                learn(known.values().cloned().collect());
            }
        }
        thread::sleep(PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use serde_json::json;

    use super::*;

    #[test]
    fn changes_are_learnt_and_a_watch_resumes_where_it_ended() {
        let node = |name: &str, version: &str| json!({"metadata": {"name": name, "resourceVersion": version}});
        let event = |kind: &str, object| json!({"type": kind, "object": object}).to_string() + "\n";
        let mut answers = vec![
            json!({"metadata": {"resourceVersion": "1"}, "items": [node("a", "1")]}).to_string(),
            event("ADDED", node("b", "2")) + &event("MODIFIED", node("b", "3")) + &event("BOOKMARK", node("", "4")),
            event("DELETED", node("a", "5")) + &event("ERROR", json!({"status": "Failure", "code": 410})),
        ];
        let (mut asked, mut learnt) = (Vec::new(), Vec::new());
        let get = |query: &str| {
            asked.push(query.rsplit('=').next().unwrap().to_owned());
            Ok(Cursor::new(answers.remove(0)))
        };
        list_and_watch(get, |peers| learnt.push(String::from_iter(peers.into_iter().map(|peer| peer.name)))).unwrap();
        assert_eq!(asked, ["", "1", "4"]);
        assert_eq!(learnt, ["a", "ab", "b"]);
    }
}
