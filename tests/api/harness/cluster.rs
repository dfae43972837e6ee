//! One Provisioning, and what is made for it.

use super::{kstatus::condition, *};

/// The kinds that the operator makes for a cluster.
const MADE_KINDS: [&str; 7] = ["Job", "Pod", "ConfigMap", "Secret", "ServiceAccount", "Role", "RoleBinding"];

pub struct Cluster<'a> {
    site: &'a Site,
    /// The Provisioning's name.
    pub name: String,
    /// The cluster's name. It differs from the Provisioning's, so that a mix-up shows.
    pub label: String,
}

impl Site {
    /// The cluster that [`Site::apply`] makes under this name.
    pub fn cluster(&self, name: &str) -> Cluster<'_> {
        Cluster { site: self, name: name.into(), label: format!("k8s-{}-{name}", self.rack.0) }
    }

    pub fn cluster_of(&self, object: &Value) -> Cluster<'_> {
        let label = object["metadata"]["labels"]["cluster"].as_str().unwrap_or(name_of(object));
        Cluster { site: self, name: name_of(object).into(), label: label.into() }
    }

    /// A Provisioning whose cluster's name no other test has.
    pub fn manifest(&self, name: &str, spec: Value) -> Value {
        with(provisioning(name, spec), json!({"metadata": {"labels": {"cluster": self.cluster(name).label}}}))
    }

    #[track_caller]
    pub fn apply(&self, name: &str, spec: Value) -> Cluster<'_> {
        self.apply_object(self.manifest(name, spec))
    }

    #[track_caller]
    pub fn apply_object(&self, object: Value) -> Cluster<'_> {
        self.cluster_of(&self.create(object))
    }

    /// Takes a cluster named `edge` through its first Job to Ready.
    #[track_caller]
    pub fn install(&self, spec: Value) -> Cluster<'_> {
        let cluster = self.apply("edge", spec);
        cluster.complete(1);
        cluster
    }
}

impl Namespace {
    /// Waits until an object's Ready condition gives this reason for its current spec, and returns the message.
    #[track_caller]
    pub fn await_reason_of(&self, kind: &str, name: &str, reason: &str) -> String {
        let object = until(
            || self.get(kind, name),
            |object| {
                object["status"]["observedGeneration"] == object["metadata"]["generation"]
                    && condition(object, "Ready")["reason"] == reason
            },
        );
        text(&condition(&object, "Ready")["message"]).into()
    }
}

impl Cluster<'_> {
    pub fn object(&self) -> Value {
        self.site.get("Provisioning", &self.name)
    }

    pub fn status(&self) -> Value {
        self.object()["status"].take()
    }

    pub fn condition(&self, kind: &str) -> Value {
        condition(&self.object(), kind).clone()
    }

    pub fn node(&self, name: &str) -> Value {
        find(&self.status()["nodes"], "name", name).clone()
    }

    /// Merges fields into the spec.
    #[track_caller]
    pub fn edit(&self, spec: Value) {
        self.site.patch("Provisioning", &self.name, json!({"spec": spec}));
    }

    /// Runs `bpa VERB NAME`.
    #[track_caller]
    pub fn tell(&self, verb: &str) {
        self.site.bpa(&[verb, &self.name], "").exits(0);
    }

    pub fn delete(&self) {
        self.site.delete("Provisioning", &self.name);
    }

    #[track_caller]
    pub fn await_gone(&self) {
        self.site.await_gone("Provisioning", &self.name);
    }

    /// Returns Ready's message.
    #[track_caller]
    pub fn await_reason(&self, reason: &str) -> String {
        self.site.await_reason_of("Provisioning", &self.name, reason)
    }

    /// Waits until Ready gives this reason with a message that has all these parts.
    #[track_caller]
    pub fn await_message(&self, reason: &str, parts: &[&str]) {
        let has_parts = |ready: &Value| parts.iter().all(|part| text(&ready["message"]).contains(part));
        self.await_reason(reason);
        until(|| self.condition("Ready"), |ready| ready["reason"] == reason && has_parts(ready));
    }

    /// Waits until a condition has this status, and returns its message.
    #[track_caller]
    pub fn await_condition(&self, kind: &str, status: &str) -> String {
        text(&until(|| self.condition(kind), |condition| condition["status"] == status)["message"]).into()
    }

    /// Waits until the status says all this, in any of its fields.
    #[track_caller]
    pub fn await_status_mentioning(&self, parts: &[&str]) {
        until(|| self.status(), |status| parts.iter().all(|part| status.to_string().contains(part)));
    }

    /// Every Job that the cluster has ever had in this namespace, oldest first.
    pub fn jobs(&self) -> Vec<Value> {
        let mut jobs = self.site.jobs.creations();
        jobs.retain(|job| job["metadata"]["labels"]["cluster"] == self.label);
        jobs
    }

    /// Waits for the cluster's Job of this number, counting from 1.
    #[track_caller]
    pub fn await_job(&self, number: usize) -> Value {
        eventually(|| {
            self.jobs().into_iter().nth(number - 1).ok_or_else(|| format!("no Job {number}: {:#}", self.status()))
        })
    }

    /// Waits for the kubeadm Job of this number, which must be for this step with these variables.
    #[track_caller]
    pub fn await_step(&self, number: usize, step: &str, variables: Value) -> Value {
        let job = self.await_job(number);
        assert_eq!((operation_of(&job), self.site.variables_of(&job)), (step, variables));
        job
    }

    /// Lets the Job of this number succeed, and waits for Ready.
    #[track_caller]
    pub fn complete(&self, number: usize) {
        self.site.succeed(&self.await_job(number));
        self.await_reason("Installed");
    }

    /// Asserts that the cluster has had this many Jobs, and that another reconcile starts no more.
    #[track_caller]
    pub fn assert_jobs_stay_at(&self, count: usize) {
        self.site.await_reconciled();
        let jobs = self.jobs();
        assert_eq!(jobs.len(), count, "{:?}", jobs.iter().map(name_of).collect::<Vec<_>>());
    }

    /// The name of one of the cluster's objects, such as `<cluster>-inventory`.
    pub fn named(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.label)
    }

    pub fn hosts_ini(&self) -> String {
        text(&self.site.await_object("ConfigMap", &self.named("inventory"))["data"]["hosts.ini"]).into()
    }

    pub fn inventory(&self) -> Inventory {
        Inventory::read(&self.hosts_ini())
    }

    pub fn address_map(&self) -> Value {
        self.site.get("ConfigMap", &self.named("configmap"))["data"].take()
    }

    /// Everything that has the cluster's label, each with its kind.
    pub fn objects(&self) -> Vec<Value> {
        let selector = format!("cluster={}", self.label);
        let of_kind = |kind| self.site.list(kind, &selector).into_iter().map(move |o| with(o, json!({"kind": kind})));
        MADE_KINDS.into_iter().flat_map(of_kind).collect()
    }

    #[track_caller]
    pub fn await_event(&self, reason: &str) -> Value {
        let is_ours = |event: &Value| event["involvedObject"]["name"] == self.name && event["reason"] == reason;
        eventually(|| self.site.list("Event", "").into_iter().find(is_ours).ok_or(format!("no {reason} Event")))
    }
}
