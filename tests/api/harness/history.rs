//! Every revision of a namespace's objects, so that rules can be checked on states that no test happened to poll.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use futures::StreamExt;
use kube::runtime::{
    WatchStreamExt,
    watcher::{Event, watcher},
};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::*;

struct Revision {
    object: Value,
    is_deleted: bool,
    /// Whether it came from a list, so that the revision before it may have been missed.
    is_listed: bool,
}

pub struct History {
    revisions: Arc<Mutex<Vec<Revision>>>,
    task: JoinHandle<()>,
}

impl History {
    pub fn record(namespace: &Namespace, kind: &str) -> Self {
        let revisions = Arc::new(Mutex::new(Vec::new()));
        let (sink, api) = (revisions.clone(), namespace.api(kind));
        let task = RUNTIME.spawn(async move {
            let mut events = watcher(api, Default::default()).default_backoff().boxed();
            while let Some(event) = events.next().await {
                let is_listed = matches!(event, Ok(Event::InitApply(_)));
                let (object, is_deleted) = match event {
                    Ok(Event::Apply(object) | Event::InitApply(object)) => (object, false),
                    Ok(Event::Delete(object)) => (object, true),
                    _ => continue,
                };
                sink.lock().push(Revision { object: plain(object), is_deleted, is_listed });
            }
        });
        Self { revisions, task }
    }

    /// Each object that ever existed, as first seen, oldest first.
    pub fn creations(&self) -> Vec<Value> {
        let mut created: Vec<Value> = Vec::new();
        for Revision { object, .. } in self.revisions.lock().iter() {
            if created.iter().all(|known| uid(known) != uid(object)) {
                created.push(object.clone());
            }
        }
        created
    }

    pub fn assert_sound_statuses(&self) {
        let revisions = self.revisions.lock();
        let mut previous = HashMap::new();
        for Revision { object, is_listed, .. } in
            revisions.iter().filter(|revision| revision.object["status"].is_object())
        {
            let faults = kstatus::faults(object, previous.insert(uid(object), object).filter(|_| !is_listed));
            assert!(faults.is_empty(), "{faults:?} in {object:#}");
        }
    }

    pub fn assert_never(&self, reason: &str) {
        for Revision { object, .. } in self.revisions.lock().iter() {
            let ready = kstatus::condition(object, "Ready");
            assert_ne!(ready["reason"], reason, "{}", ready["message"]);
        }
    }

    pub fn assert_one_live_job_per_cluster(&self) {
        let revisions = self.revisions.lock();
        let mut live = BTreeMap::new();
        for Revision { object: job, is_deleted, .. } in revisions.iter() {
            live.remove(uid(job));
            if !is_deleted && !is_finished(job) {
                let cluster = &job["metadata"]["labels"]["cluster"];
                let rival = live.values().find(|(other, _)| *other == cluster);
                assert!(rival.is_none(), "Job {} is live beside {rival:?}", name_of(job));
                live.insert(uid(job), (cluster, name_of(job)));
            }
        }
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}
