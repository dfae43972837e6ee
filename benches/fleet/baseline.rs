//! The bare client: the operator's own writes, copied from one real cluster, in the order that the operator makes them.

use std::cell::RefCell;

use futures::future::join_all;
use serde_json::{Value, json};

use crate::{
    Bench,
    api::*,
    fleet::{self, BARE, FLEET, NODES},
};

const MODEL: &str = "model-0";
/// Stands in a body for the version that an earlier write returns.
const VERSION: &str = "@VERSION@";
/// Enough that no two clusters in flight claim one host.
const HOSTS: usize = 500;

pub struct Baseline {
    /// Has the operator's credentials.
    pub api: Api,
    bodies: Bodies,
    host_versions: RefCell<Vec<String>>,
}

struct Bodies {
    /// The record, and the Provisioning with its status: while installing, and once Ready.
    records: [String; 2],
    statuses: [String; 2],
    /// The inventory, the kubeconfig Secret, the account, its Role, its binding, the Job and the address map.
    objects: [String; 7],
    event: String,
}

/// One cluster's writes, made ready before the clock starts.
pub struct Script {
    name: String,
    first_host: usize,
    bodies: Bodies,
}

/// The versions of the Provisioning and the record.
pub struct Launched(String, String);

/// Without what the server adds.
fn as_sent(mut object: Value) -> Value {
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata
        .retain(|field, _| !["uid", "resourceVersion", "managedFields", "creationTimestamp"].contains(&field.as_str()));
    if object["kind"] == "Job" {
        object["spec"]["selector"].take();
        object["spec"]["template"]["metadata"]["labels"]
            .as_object_mut()
            .unwrap()
            .retain(|label, _| !label.ends_with("uid"));
    }
    object
}

fn guarded(mut object: Value) -> String {
    object["metadata"]["resourceVersion"] = json!(VERSION);
    object.to_string()
}

impl Baseline {
    pub async fn learn(Bench { admin, plane, .. }: &Bench) -> Self {
        let get = async |kind, name: String| as_sent(admin.until(kind, FLEET, &name, Value::is_object).await);
        let own = async |kind, suffix| get(kind, format!("{MODEL}-{suffix}")).await;
        let in_phase = async |phase| {
            guarded(as_sent(admin.until(PROVISIONING, FLEET, MODEL, |it| it["status"]["phase"] == phase).await))
        };
        admin.create(PROVISIONING, FLEET, fleet::provisioning(MODEL, 0)).await;
        let (installing, first_record, job) =
            (in_phase("Installing").await, own(MAP, "record").await, get(JOB, fleet::job_name(MODEL)).await);
        fleet::complete_job(admin, FLEET, MODEL).await;
        let statuses = [installing, in_phase("Ready").await];
        let objects = [
            own(MAP, "inventory").await,
            own(SECRET, "kubeconfig").await,
            own(ACCOUNT, "reporter").await,
            own(ROLE, "reporter").await,
            own(BINDING, "reporter").await,
            job,
            own(MAP, "configmap").await,
        ];
        let mut event =
            as_sent(admin.until(EVENT, FLEET, "", |list| list["items"][0].is_object()).await["items"][0].take());
        event["metadata"] = json!({"generateName": MODEL});
        let records = [first_record.to_string(), guarded(own(MAP, "record").await)];
        let bodies =
            Bodies { records, statuses, objects: objects.map(|object| object.to_string()), event: event.to_string() };
        fleet::delete_cluster(admin, FLEET, MODEL).await;

        let mut host_versions = Vec::new();
        for number in 0..HOSTS {
            host_versions.push(admin.create(HOST, BARE, fleet::host(number)).await);
        }
        Self { api: Api::connect(&plane.file("operator.conf")).await, bodies, host_versions: host_versions.into() }
    }

    pub fn script(&self, name: &str, number: usize) -> Script {
        // Another label keeps the running operator from reading these records.
        let adapt = |body: &String| {
            body.replace(MODEL, name)
                .replace(&format!("\"{FLEET}\""), &format!("\"{BARE}\""))
                .replace("org/record", "org/replay")
        };
        let Bodies { records, statuses, objects, event } = &self.bodies;
        let bodies = Bodies {
            records: records.each_ref().map(adapt),
            statuses: statuses.each_ref().map(adapt),
            objects: objects.each_ref().map(adapt),
            event: adapt(event),
        };
        Script { name: name.into(), first_host: number * NODES % HOSTS, bodies }
    }

    /// From a new Provisioning at this version to its Job, and what follows that.
    pub async fn launch(&self, Script { name, first_host, bodies }: &Script, version: String) -> Launched {
        let [inventory, secret, account, role, binding, job, _] = &bodies.objects;
        let create = |kind, body: &String| self.api.create(kind, BARE, body.clone());
        let finalizer = json!({"metadata": {"finalizers": ["bpa.akraino.org/cleanup"], "resourceVersion": version}});
        let version = self.api.patch(PROVISIONING, BARE, name, finalizer.to_string()).await;
        let record = create(MAP, &bodies.records[0]).await;
        tokio::join!(join_all((0..NODES).map(|slot| self.claim(first_host + slot, name))), create(ACCOUNT, account));
        tokio::join!(create(MAP, inventory), create(SECRET, secret));
        create(JOB, job).await;
        // It has to differ from what is stored, or the server would skip the write.
        let amended = bodies.records[0].replacen(
            "\"metadata\":{",
            &format!("\"metadata\":{{\"resourceVersion\":\"{record}\","),
            1,
        );
        let record = self.api.patch(MAP, BARE, &format!("{name}-record"), amended.replace(":true", ":false")).await;
        create(ROLE, role).await;
        create(BINDING, binding).await;
        Launched(self.report(name, &bodies.statuses[0], &version, &bodies.event).await, record)
    }

    /// Only the writes that no design could do without: the record, the claims, the inventory and the Job.
    pub async fn launch_barely(&self, Script { name, first_host, bodies }: &Script) {
        let [inventory, .., job, _] = &bodies.objects;
        self.api.create(MAP, BARE, bodies.records[0].clone()).await;
        join_all((0..NODES).map(|slot| self.claim(first_host + slot, name))).await;
        self.api.create(MAP, BARE, inventory.clone()).await;
        self.api.create(JOB, BARE, job.clone()).await;
    }

    /// From a complete Job to Ready.
    pub async fn finish(&self, Script { name, bodies, .. }: &Script, Launched(version, record): Launched) {
        self.api.put(MAP, BARE, &format!("{name}-record"), bodies.records[1].replace(VERSION, &record)).await;
        self.api.create(MAP, BARE, bodies.objects[6].clone()).await;
        let installed =
            json!({"metadata": {"annotations": {"bpa.akraino.org/installed": name}, "resourceVersion": version}});
        let version = self.api.patch(PROVISIONING, BARE, name, installed.to_string()).await;
        self.report(name, &bodies.statuses[1], &version, &bodies.event).await;
    }

    async fn claim(&self, host: usize, name: &str) {
        let consumer =
            json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": "Provisioning", "namespace": BARE, "name": name});
        let patch = json!({"metadata": {"resourceVersion": self.host_versions.borrow()[host]}, "spec": {"consumerRef": consumer}});
        let version = self.api.patch(HOST, BARE, &fleet::host_name(host), patch.to_string()).await;
        self.host_versions.borrow_mut()[host] = version;
    }

    async fn report(&self, name: &str, status: &str, version: &str, event: &str) -> String {
        let version =
            self.api.put(PROVISIONING, BARE, &format!("{name}/status"), status.replace(VERSION, version)).await;
        self.api.create(EVENT, BARE, event.into()).await;
        version
    }
}
