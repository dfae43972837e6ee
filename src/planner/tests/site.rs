//! An in-memory management cluster that carries out plans as the controller does, and can crash part-way.

use std::{net::IpAddr, sync::LazyLock};

use clap::Parser;
use k8s_openapi::api::batch::v1::Job;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{backup_store::Shelf, machines::Machines};
use crate::{
    client::typed,
    crd::{Reason, keys},
    domain::class::class_name,
    domain::*,
    installers::InstallerSettings,
    planner::*,
    store::*,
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

impl Effects {
    pub fn is_empty(&self) -> bool {
        let lists = [
            self.mark.len(),
            self.releases.len(),
            self.delete_jobs.len(),
            self.delete_objects.len(),
            self.claims.len(),
            self.objects.len(),
            self.unmark.len(),
            self.unmark_hosts.len(),
            self.create.len(),
            self.destroy.len(),
            self.power.len(),
            self.cloud_provider.len(),
            self.backups.catalog.len(),
            self.backups.pruned.len(),
            self.backups.statuses.len(),
        ];
        lists == [0; 15]
            && matches!(self.record, RecordWrite::Keep)
            && self.stop_job.is_none()
            && self.launch.is_none()
            && !self.remove_finalizer
    }
}

impl Plan {
    /// Its warnings, but for the one that nearly every simulated cluster has. `versions.rs` tests that one.
    pub fn warnings_beside_end_of_life(&self) -> Vec<String> {
        self.status.warnings.iter().filter(|warning| !warning.contains("reached its end of life")).cloned().collect()
    }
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
    pub snapshot: Snapshot,
    /// The ProvisioningClass that the spec names, if there is one.
    pub class: Option<DynamicObject>,
    pub index: HostIndex,
    /// What the records claim: this cluster's own, and those of any neighbours.
    pub claims: ClaimIndex,
    pub machines: Machines,
    pub shelf: Shelf,
    /// Every Job that was ever made, in order.
    pub launched: Vec<ActiveRun>,
    pub is_gone: bool,
    /// Whether the test gives the invariant checker a reason to stop a plan. Otherwise that is a failure.
    pub expects_stops: bool,
    pub templates: &'static Templates,
    pub settings: InstallerSettings,
    pub now: i64,
}

impl Site {
    /// Machine N has a lease on 192.0.2.N.
    pub fn new(spec: Value) -> Self {
        let mut site = Self {
            snapshot: Snapshot::new(provisioning(spec)),
            class: None,
            index: HostIndex::default(),
            claims: ClaimIndex::default(),
            machines: Machines::default(),
            shelf: Shelf::default(),
            templates: &TEMPLATES,
            launched: Vec::new(),
            is_gone: false,
            expects_stops: false,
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
        let provisioning = &mut self.snapshot.provisioning;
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
        self.snapshot.software.retain(|software| software.name_any() != name);
        self.snapshot.software.push(serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap());
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        self.snapshot.provisioning.annotations_mut().insert(key.into(), value.into());
    }

    pub fn approve(&mut self) {
        let id = self.plan().status.plan.unwrap().id;
        self.annotate(keys::APPROVE, &id);
    }

    pub fn retry(&mut self) {
        let job = self.record().change.as_ref().unwrap().run.job.name.clone();
        self.annotate(keys::RETRY, &job);
    }

    /// Puts a new resource with the same spec and approval in this one's place. It gets whatever objects are left.
    pub fn create_again(&mut self, uid: &str) {
        let approval = self.snapshot.provisioning.annotations().get(keys::APPROVE).cloned();
        self.snapshot.provisioning = provisioning(self.snapshot.provisioning.data["spec"].take());
        self.snapshot.provisioning.metadata.uid = Some(uid.into());
        approval.iter().for_each(|id| self.annotate(keys::APPROVE, id));
        if self.snapshot.record.decoded().is_none() {
            self.launched.clear();
        }
        self.is_gone = false;
    }

    pub fn delete(&mut self) {
        self.snapshot.provisioning.metadata.deletion_timestamp =
            serde_json::from_value(json!("2027-01-01T00:00:00Z")).unwrap();
    }

    pub fn record(&self) -> &Record {
        self.snapshot.record.decoded().expect("there is a record")
    }

    pub fn record_mut(&mut self) -> &mut Record {
        let StoredRecord::Present(record, _) = &mut self.snapshot.record else { panic!("there is no record") };
        record
    }

    /// Installs another cluster on the same site, and returns its record.
    pub fn add_neighbour(&mut self, name: &str, spec: Value) -> Record {
        let mut record = Self::installed(spec).record().clone();
        record.cluster.topology.settings.name = name.into();
        self.claims.set_record(&key().sibling(name), Basis::Stored, Some(&record));
        record
    }

    pub fn reason(&self) -> Reason {
        self.plan().decision.reason
    }

    /// Its reason and its message.
    pub fn condition(&self, kind: &str) -> (String, String) {
        let found = self.plan().status.conditions.into_iter().find(|condition| condition.type_ == kind).unwrap();
        (found.reason, found.message)
    }

    #[track_caller]
    pub fn assert_says(&self, reason: Reason, words: &str) {
        let decision = self.plan().decision;
        assert!(decision.reason == reason && decision.message.contains(words), "{decision:?}");
    }

    /// The operation of every Job so far.
    pub fn operations(&self) -> Vec<&'static str> {
        self.launched.iter().map(|active| active.operation.traits().name).collect()
    }

    pub fn spec(&self) -> ClusterSpec {
        ClusterSpec::parse(&self.snapshot.provisioning).unwrap()
    }

    pub fn steps(&self) -> Vec<String> {
        self.plan().status.plan.map(|plan| plan.steps).unwrap_or_default()
    }

    /// Shows the planner only the Jobs that the controller would look up.
    pub fn plan(&self) -> Plan {
        let mut snapshot = self.snapshot.clone();
        let class = self.class.as_ref().filter(|it| it.metadata.name.as_deref() == class_name(&snapshot.provisioning));
        snapshot.class = crate::planner::class::inherit(&mut snapshot.provisioning, snapshot.record.decoded(), class);
        let looked_up = Lookups::of(&snapshot.provisioning, snapshot.record.decoded()).jobs;
        snapshot.jobs.retain(|job| looked_up.contains(&Key::of(job)));
        snapshot.backups = self.shelf.found();
        plan(self.input(&snapshot))
    }

    pub fn input<'a>(&'a self, snapshot: &'a Snapshot) -> Input<'a> {
        let scope = Scope { now: self.now, ..Scope::default() };
        let (index, claims, settings) = (&self.index, &self.claims, &self.settings);
        Input { snapshot, index, claims, scope, settings, templates: self.templates }
    }

    pub fn reconcile(&mut self) -> Plan {
        self.reconcile_until(Crash::Never)
    }

    pub fn reconcile_until(&mut self, crash: Crash) -> Plan {
        self.now += 10;
        let plan = self.plan();
        assert!(
            self.expects_stops || !plan.decision.message.starts_with("the plan was stopped"),
            "{:?}",
            plan.decision
        );
        let effects = &plan.effects;
        effects.delete_jobs.iter().for_each(|run| self.delete_job(&run.job.name));
        if effects.remove_finalizer && matches!(effects.record, RecordWrite::Delete) {
            self.snapshot.provisioning.annotations_mut().remove(keys::INSTALLED);
        }
        for machine in &effects.mark {
            self.claims.put_config_map(&machine.key(), typed(machine.to_object()).as_ref());
        }
        for deletion in &effects.delete_objects {
            match deletion.name.as_str() {
                "edge-inventory" => self.snapshot.inventory = None,
                "edge-configmap" => self.snapshot.address_map = None,
                "edge-kubeconfig" => self.snapshot.kubeconfig = None,
                _ => {}
            }
        }
        effects.releases.iter().for_each(|release| self.release(release));
        effects.backups.catalog.iter().for_each(|object| self.shelf.put(object.body.clone()));
        effects.backups.pruned.iter().for_each(|deletion| self.shelf.delete(&deletion.name));
        if crash <= Crash::BeforeRecord {
            return plan;
        }
        match &effects.record {
            RecordWrite::Put(object) => self.store(object.body.clone()),
            RecordWrite::Delete => self.snapshot.record = StoredRecord::Absent,
            RecordWrite::Keep => {}
        }
        self.claims.set_record(&key(), Basis::Stored, self.snapshot.record.decoded());
        if crash <= Crash::BeforeJob {
            return plan;
        }
        if let Some(run) = &effects.stop_job {
            self.delete_job(&run.job.name);
        }
        effects.claims.iter().for_each(|host| self.claim(host));
        effects.objects.iter().for_each(|object| self.store(object.body.clone()));
        if let Some(launch) = &effects.launch {
            self.create_job(launch, crash > Crash::BeforeLaunchIsRecorded);
        }
        if crash > Crash::BeforeLaunchIsRecorded {
            if effects.is_installed {
                self.annotate(keys::INSTALLED, "edge");
            }
            effects.unmark.iter().for_each(|mark| drop(self.claims.put_config_map(mark, None)));
            effects.unmark_hosts.iter().for_each(|host| self.change_host(host, |host| host.barred = None));
            effects.create.iter().for_each(|order| self.make(&order.machine));
            effects.destroy.iter().for_each(|machine| self.destroy(machine));
            effects.power.iter().for_each(|(machine, power)| self.switch(machine, *power));
        }
        if crash > Crash::BeforeStatus {
            effects.backups.statuses.iter().for_each(|object| self.shelf.put(object.body.clone()));
            self.snapshot.provisioning.data["status"] =
                json!(crate::crd::Status { released: plan.status.clone(), added: plan.added_status.clone() });
            self.is_gone = effects.remove_finalizer;
        }
        plan
    }

    fn store(&mut self, object: DynamicObject) {
        match object.name_any().as_str() {
            "edge-record" => self.snapshot.record = StoredRecord::read(typed(object).as_ref(), &key()),
            "edge-inventory" => {
                assert!(self.live_job().is_none(), "the inventory changed under a live Job");
                self.snapshot.inventory = typed(object);
            }
            "edge-configmap" => self.snapshot.address_map = typed(object),
            "edge-kubeconfig" => self.snapshot.kubeconfig = typed(object),
            other => panic!("unexpected object {other}"),
        }
    }

    pub fn create_job(&mut self, launch: &Launch, is_recorded: bool) {
        assert!(self.live_job().is_none(), "two live Jobs");
        let mut job: Job = typed(launch.job.body.clone()).unwrap();
        assert!(self.launched.iter().all(|earlier| earlier.run.job.name != job.name_any()), "a run was made twice");
        job.metadata.uid = job.metadata.name.clone();
        self.snapshot.jobs.push(job);
        self.launched.push(self.record().live_run().unwrap().clone());
        if is_recorded {
            self.record_mut().confirm_launch();
        }
    }

    pub fn live_job(&self) -> Option<&Job> {
        self.snapshot.jobs.iter().find(|job| JobState::of(job) == JobState::Unfinished)
    }

    /// Starts the live Job's pod, whose reporter announces the Job.
    pub fn start_pod(&mut self) {
        let job = self.live_job().unwrap().name_any();
        let report = json!(Report { job: job.clone(), ..Report::default() }).to_string();
        self.snapshot.kubeconfig.as_mut().unwrap().annotations_mut().insert(keys::REPORT.into(), report);
        self.snapshot.pods = vec![PodFacts { job_uid: job.clone(), job, started: true, ..PodFacts::default() }];
    }

    pub fn finish_job(&mut self, code: i32) {
        self.start_pod();
        let pod = &mut self.snapshot.pods[0];
        pod.finished = true;
        pod.exit = Some(Exit { code, reason: "Error".into(), message: String::new() });
        let condition = json!({"type": if code == 0 { "Complete" } else { "Failed" }, "status": "True"});
        let job = self.snapshot.jobs.iter_mut().find(|job| job.name_any() == pod.job).unwrap();
        job.status = serde_json::from_value(json!({"conditions": [condition]})).unwrap();
    }

    /// As `finish_job`, with these fields in its result file.
    pub fn finish_job_with(&mut self, code: i32, mut result: Value) {
        result["job"] = self.live_job().unwrap().name_any().into();
        self.finish_job(code);
        let data = self.snapshot.kubeconfig.as_mut().unwrap().data.get_or_insert_default();
        data.insert(RESULT_KEY.into(), k8s_openapi::ByteString(result.to_string().into()));
    }

    /// Gives the cluster a kubeconfig, as a run would.
    pub fn publish_kubeconfig(&mut self) {
        let kubeconfig = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://192.0.2.1:6443", "certificate-authority-data": "AA=="}}],
            "users": [{"name": "u", "user": {"token": "t"}}]});
        let data = self.snapshot.kubeconfig.as_mut().unwrap().data.get_or_insert_default();
        data.insert(KUBECONFIG_KEY.into(), k8s_openapi::ByteString(kubeconfig.to_string().into()));
    }

    pub fn delete_job(&mut self, name: &str) {
        self.snapshot.jobs.retain(|job| job.name_any() != name);
        self.snapshot.pods.retain(|pod| pod.job != name);
    }

    /// Lets the next Job fail, and the operator see that.
    pub fn fail_next_job(&mut self, code: i32) {
        assert!((0..5).any(|_| self.reconcile().effects.launch.is_some()), "no Job: {:?}", self.plan().decision);
        self.finish_job(code);
        self.reconcile();
    }

    /// Lets every Job succeed, until none is started.
    pub fn converge(&mut self) {
        for _ in 0..100 {
            let plan = self.reconcile();
            match self.live_job() {
                Some(_) => self.succeed(),
                None if !plan.effects.is_empty() && !self.is_gone => {}
                None => return,
            }
        }
        panic!("the cluster never comes to rest");
    }
}
