//! An in-memory management cluster that carries out plans as the controller does, and can crash part-way.

use std::{net::IpAddr, sync::LazyLock};

use clap::Parser;
use k8s_openapi::api::batch::v1::Job;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::machines::Machines;
use crate::{
    client::typed,
    crd::{Reason, keys},
    domain::*,
    installers::InstallerSettings,
    planner::*,
    templates::{self, Templates},
};

/// Rendering the real Job would take most of these tests' time, and tests/ runs it on a real API server.
static TEMPLATES: LazyLock<Templates> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(templates::JOB), "spec: {backoffLimit: 0, template: {metadata: {} } }").unwrap();
    Templates::load(Some(folder.path())).unwrap()
});
pub const MACHINES: u8 = 12;

pub fn key() -> Key {
    Key::new("default", "edge")
}

pub fn mac(machine: u8) -> Mac {
    Mac::new([2, 0, 0, 0, 0, machine]).unwrap()
}

pub fn address(last: u8) -> IpAddr {
    IpAddr::from([192, 0, 2, last])
}

/// `"m1:1 m2"` is m1 on machine 1, then m2 with no MAC.
pub fn nodes(list: &str) -> Value {
    let entry = |word: &str| match word.split_once(':') {
        Some((name, machine)) => json!({name: {"mac-address": mac(machine.parse().unwrap())}}),
        None => json!({word: {}}),
    };
    list.split_whitespace().map(entry).collect()
}

pub fn kubeadm(masters: &str, workers: &str) -> Value {
    json!({"installer": "kubeadm", "kubernetesVersion": "1.33.4", "masters": nodes(masters), "workers": nodes(workers)})
}

pub fn provisioning(spec: Value) -> DynamicObject {
    let metadata = json!({"name": "edge", "namespace": "default", "uid": "first", "generation": 1});
    let object =
        json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": "Provisioning", "metadata": metadata, "spec": spec});
    serde_json::from_value(object).unwrap()
}

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    installers: InstallerSettings,
}

/// Where the operator dies.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Crash {
    BeforeRecord,
    BeforeJob,
    BeforeLaunchIsRecorded,
    BeforeStatus,
    Never,
}

pub struct Site {
    pub observed: Observed,
    pub index: HostIndex,
    /// What the records claim: this cluster's own, and those of any neighbours.
    pub claims: ClaimIndex,
    pub machines: Machines,
    /// Every Job that was ever made, in order.
    pub launched: Vec<Attempt>,
    pub is_gone: bool,
    pub templates: &'static Templates,
    pub settings: InstallerSettings,
    pub now: i64,
}

impl Site {
    /// Machine N has a lease on 192.0.2.N.
    pub fn new(spec: Value) -> Self {
        let mut site = Self {
            observed: Observed::new(provisioning(spec)),
            index: HostIndex::default(),
            claims: ClaimIndex::default(),
            machines: Machines::default(),
            templates: &TEMPLATES,
            launched: Vec::new(),
            is_gone: false,
            settings: Flags::parse_from(["bpa"]).installers.for_operator_in("bpa-system"),
            now: 1_800_000_000,
        };
        site.lease((1..=MACHINES).map(|machine| (machine, machine)));
        site
    }

    pub fn installed(spec: Value) -> Self {
        let mut site = Self::new(spec);
        site.converge();
        assert_eq!(site.reason(), Reason::Installed);
        site
    }

    /// Replaces the lease file with these pairs of machine and last octet.
    pub fn lease(&mut self, leases: impl IntoIterator<Item = (u8, u8)>) {
        let sightings =
            leases.into_iter().map(|(machine, last)| Observation::new(mac(machine), Some(address(last)))).collect();
        self.index
            .put(Origin { kind: OriginKind::LeaseFile, key: Key::new("", "leases") }, Facts { sightings, host: None });
    }

    pub fn edit(&mut self, fields: Value) {
        let provisioning = &mut self.observed.provisioning;
        let before = provisioning.data["spec"].clone();
        provisioning.data["spec"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        if provisioning.data["spec"] != before {
            provisioning.metadata.generation = provisioning.metadata.generation.map(|generation| generation + 1);
        }
    }

    pub fn set_nodes(&mut self, masters: &str, workers: &str) {
        self.edit(json!({"masters": nodes(masters), "workers": nodes(workers)}));
    }

    pub fn add_software(&mut self, name: &str, spec: Value) {
        let metadata = json!({"name": name, "namespace": "default", "labels": {"cluster": "edge"}});
        self.observed.software.retain(|software| software.name_any() != name);
        self.observed.software.push(serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap());
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        self.observed.provisioning.annotations_mut().insert(key.into(), value.into());
    }

    pub fn approve(&mut self) {
        let id = self.plan().status.plan.unwrap().id;
        self.annotate(keys::APPROVE, &id);
    }

    pub fn retry(&mut self) {
        let job = self.plan().status.runs.pop().unwrap().job;
        self.annotate(keys::RETRY, &job);
    }

    pub fn delete(&mut self) {
        self.observed.provisioning.metadata.deletion_timestamp =
            serde_json::from_value(json!("2027-01-01T00:00:00Z")).unwrap();
    }

    pub fn record(&self) -> &Record {
        self.observed.record.decoded().unwrap()
    }

    pub fn record_mut(&mut self) -> &mut Record {
        let StoredRecord::Present(stored) = &mut self.observed.record else { panic!("there is no record") };
        &mut stored.0
    }

    /// Installs another cluster on the same site, and returns its record.
    pub fn add_neighbour(&mut self, name: &str, spec: Value) -> Record {
        let mut record = Self::installed(spec).record().clone();
        record.layout.settings.name = name.into();
        self.claims.set(&key().sibling(name), Basis::Stored, Some(Claims::from(&record)));
        record
    }

    pub fn reason(&self) -> Reason {
        self.plan().decision.reason
    }

    pub fn steps(&self) -> Vec<String> {
        self.plan().status.plan.map(|plan| plan.steps).unwrap_or_default()
    }

    /// Shows the planner only the Jobs that the controller would look up.
    pub fn plan(&self) -> Plan {
        let mut observed = self.observed.clone();
        let looked_up = Lookups::new(&observed.provisioning, observed.record.decoded()).jobs;
        observed.jobs.retain(|job| looked_up.contains(&Key::of(job)));
        let scope = Scope { now: self.now, ..Scope::default() };
        let (index, ledger, settings) = (&self.index, &self.claims, &self.settings);
        plan(Input { observed: &observed, index, ledger, scope, settings, templates: self.templates })
    }

    pub fn reconcile(&mut self) -> Plan {
        self.reconcile_until(Crash::Never)
    }

    pub fn reconcile_until(&mut self, crash: Crash) -> Plan {
        self.now += 10;
        let plan = self.plan();
        let writes = &plan.writes;
        self.observed.jobs.retain(|job| !writes.delete_jobs.iter().any(|run| run.job == Key::of(job)));
        writes.releases.iter().for_each(|release| self.release(release));
        if crash <= Crash::BeforeRecord {
            return plan;
        }
        match &writes.record {
            RecordWrite::Put(object) => self.store(object.body.clone()),
            RecordWrite::Delete => self.observed.record = StoredRecord::Absent,
            RecordWrite::Keep => {}
        }
        self.claims.set(&key(), Basis::Stored, self.observed.record.decoded().map(Claims::from));
        if crash <= Crash::BeforeJob {
            return plan;
        }
        if let Some(run) = &writes.stop_job {
            self.delete_job(&run.job.name);
        }
        writes.claims.iter().for_each(|host| self.claim(host));
        writes.objects.iter().for_each(|object| self.store(object.body.clone()));
        if let Some(launch) = &writes.launch {
            self.create_job(launch, crash > Crash::BeforeLaunchIsRecorded);
        }
        if crash > Crash::BeforeLaunchIsRecorded {
            writes.orders.iter().for_each(|order| self.make(&order.machine));
            writes.destroy.iter().for_each(|machine| self.destroy(machine));
        }
        if crash > Crash::BeforeStatus {
            self.observed.provisioning.data["status"] = json!(plan.status);
            self.is_gone = writes.let_go;
        }
        plan
    }

    fn store(&mut self, object: DynamicObject) {
        match object.name_any().as_str() {
            "edge-record" => self.observed.record = StoredRecord::read(typed(object), &key()),
            "edge-inventory" => {
                assert!(self.live_job().is_none(), "the inventory changed under a live Job");
                self.observed.inventory = typed(object);
            }
            "edge-configmap" => self.observed.address_map = typed(object),
            "edge-kubeconfig" => self.observed.kubeconfig = typed(object),
            other => panic!("unexpected object {other}"),
        }
    }

    fn create_job(&mut self, launch: &Launch, is_recorded: bool) {
        assert!(self.live_job().is_none(), "two live Jobs");
        let mut job: Job = typed(launch.job.body.clone()).unwrap();
        assert!(self.launched.iter().all(|earlier| earlier.run.job.name != job.name_any()), "a run was made twice");
        job.metadata.uid = job.metadata.name.clone();
        self.observed.jobs.push(job);
        let StoredRecord::Present(stored) = &mut self.observed.record else { panic!("a Job without a record") };
        let attempt = stored.0.attempt.as_mut().unwrap();
        attempt.launched = is_recorded;
        self.launched.push(attempt.clone());
    }

    pub fn live_job(&self) -> Option<&Job> {
        self.observed.jobs.iter().find(|job| JobState::of(job) == JobState::Unfinished)
    }

    /// Starts the live Job's pod, whose reporter announces the Job.
    pub fn start_pod(&mut self) {
        let job = self.live_job().unwrap().name_any();
        let report = json!(Report { job: job.clone(), ..Report::default() }).to_string();
        self.observed.kubeconfig.as_mut().unwrap().annotations_mut().insert(keys::REPORT.into(), report);
        self.observed.pods = vec![PodFacts { job_uid: job.clone(), job, started: true, ..PodFacts::default() }];
    }

    pub fn finish_job(&mut self, code: i32) {
        self.start_pod();
        let pod = &mut self.observed.pods[0];
        pod.finished = true;
        pod.exit = Some(Exit { code, reason: "Error".into(), message: String::new() });
        let condition = json!({"type": if code == 0 { "Complete" } else { "Failed" }, "status": "True"});
        let job = self.observed.jobs.iter_mut().find(|job| job.name_any() == pod.job).unwrap();
        job.status = serde_json::from_value(json!({"conditions": [condition]})).unwrap();
    }

    pub fn delete_job(&mut self, name: &str) {
        self.observed.jobs.retain(|job| job.name_any() != name);
        self.observed.pods.retain(|pod| pod.job != name);
    }

    /// Lets every Job succeed, until none is started.
    pub fn converge(&mut self) {
        for _ in 0..100 {
            let plan = self.reconcile();
            match self.live_job() {
                Some(_) => self.finish_job(0),
                None if !plan.writes.is_empty() && !self.is_gone => {}
                None => return,
            }
        }
        panic!("the cluster never comes to rest");
    }
}
