//! The simulated site's store, with the ClusterBackups and ClusterRestores that go with it.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::site::*;
use crate::{
    crd::StoredBackup,
    domain::Catalog,
    ops::{Operation, backup::Purpose},
    planner::backup_objects::Found,
};

#[derive(Default)]
pub struct Shelf {
    pub objects: Vec<DynamicObject>,
    /// Oldest first.
    pub stored: Vec<StoredBackup>,
    /// The ids of those that the key no longer opens.
    pub unreadable: Vec<String>,
    made: usize,
}

impl Shelf {
    pub fn put(&mut self, object: DynamicObject) {
        self.delete(&object.name_any());
        self.objects.push(object);
    }

    pub fn delete(&mut self, name: &str) {
        self.objects.retain(|object| object.name_any() != name);
    }

    pub fn found(&self) -> Found {
        let of = |kind: &str, is_request: bool| {
            let all = self.objects.iter().filter(|object| object.types.as_ref().unwrap().kind == kind);
            all.filter(|object| Found::addressee(object).is_some() == is_request).cloned().collect()
        };
        Found {
            requests: of("ClusterBackup", true),
            restores: of("ClusterRestore", true),
            stored: of("ClusterBackup", false),
        }
    }

    /// Each object as `NAME=PHASE`.
    pub fn phases(&self) -> String {
        let phase = |it: &DynamicObject| format!("{}={}", it.name_any(), it.data["status"]["phase"].as_str().unwrap());
        let mut phases = Vec::from_iter(self.objects.iter().map(phase));
        phases.sort();
        phases.join(" ")
    }
}

/// Three masters and a worker, whose first backup is `b1`.
pub fn backed_up() -> Site {
    Site::installed(with_backup(kubeadm("m1:1 m2:2 m3:3", "w1:4")))
}

pub fn with_backup(mut spec: Value) -> Value {
    spec["backup"] = json!({"secretName": "store", "keep": 2});
    spec
}

impl Site {
    fn time(&self) -> Time {
        Time(Timestamp::from_second(self.now).unwrap())
    }

    pub fn ask_for(&mut self, kind: &str, name: &str, mut spec: Value) {
        spec["provisioning"] = "edge".into();
        let metadata = json!({"name": name, "namespace": "default", "uid": self.now.to_string(), "creationTimestamp": self.time()});
        let object =
            json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec});
        self.shelf.put(serde_json::from_value(object).unwrap());
    }

    /// Ends the live Job well. One that uses the store reports what that then holds.
    pub fn succeed(&mut self) {
        let active = self.launched.last().unwrap().clone();
        let made = match &active.operation {
            Operation::FindBackups(_) => None,
            Operation::Backup(backup) => {
                self.shelf.made += 1;
                let (id, settings) = (format!("b{}", self.shelf.made), &active.topology.settings);
                let stored = json!({
                    "id": id, "location": id, "takenAt": self.time(), "size": 1, "revision": 1, "proved": true,
                    "kubernetesVersion": settings.version, "clusterID": settings.id,
                    "requestedAs": backup.ticket().map(|ticket| &ticket.name),
                    "before": if let Purpose::Before { operation, .. } = &backup.purpose { Some(operation) } else { None },
                });
                self.shelf.stored.push(serde_json::from_value(stored).unwrap());
                if let Purpose::Regular { keep, protected, .. } = &backup.purpose {
                    let kept = self.shelf.stored.split_off(self.shelf.stored.len().saturating_sub(*keep as usize));
                    self.shelf.stored.retain(|older| protected.contains(&older.id));
                    self.shelf.stored.extend(kept);
                }
                Some(id)
            }
            _ => return self.finish_job(0),
        };
        let catalog = Catalog { backups: self.shelf.stored.clone(), unreadable: self.shelf.unreadable.clone(), made };
        self.finish_job_with(0, json!({"catalog": catalog}));
    }
}
