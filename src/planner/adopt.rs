//! Takes over a cluster that has no record but has been installed, or is being installed: the Go operator's.

use std::collections::BTreeMap;

use k8s_openapi::api::batch::v1::Job;

use super::{JobState, LEGACY_JOB_NAMESPACE, Planner, Stage, is_legacy_job, objects, owner, steps};
use crate::{
    crd::{InstallerKind, Reason},
    domain::*,
    text::list,
};

impl<'a> Planner<'a> {
    /// Fills the blank record if there is something to adopt. Anything doubtful waits: it is never installed over.
    pub(super) fn adopt(&mut self, spec: &ClusterSpec) -> Stage {
        let ClusterSettings { name: cluster, installer, .. } = &spec.settings;
        let is_kud = *installer == InstallerKind::Kud;
        let job = self.first_job(cluster, is_kud)?;
        let map = self.observed.address_map.as_ref();
        let map = map.filter(|map| self.observed.owns(&map.metadata) || is_kud && owner(&map.metadata).is_none());
        if job.is_none() && map.is_none() {
            return Ok(());
        }
        if !spec.pools.is_empty() {
            return Err(Reason::AdoptionBlocked.because(format!(
                "a cluster {cluster} has been installed before, and a pool cannot tell which machines it has; name \
                 them in masters and workers, or use another cluster name"
            )));
        }
        if spec.picks_subnet {
            return Err(Reason::AdoptionBlocked.because(format!(
                "a cluster {cluster} has been installed before, with a pod subnet that auto cannot know; write it in \
                 spec.PodSubnet, or use another cluster name"
            )));
        }
        self.require_not_suspended("adopt the cluster")?;
        let goal = self.goal_for(spec, &[])?;
        let layout = steps::as_installed(&goal);
        let state = job.map(JobState::of);
        let blocked = |cause: String| Err(Reason::AdoptionBlocked.because(cause));

        match (map, job) {
            (Some(map), _) => {
                let differences = differences(&map.data.clone().unwrap_or_default(), &objects::address_map(&layout));
                if !differences.is_empty() {
                    let name = address_map_name(cluster);
                    return blocked(format!(
                        "ConfigMap {name} says that this cluster is installed, but not as the spec has it: {}. Make \
                         the spec match to adopt it, or delete {name} and any Job kud-{cluster} to install afresh",
                        list(differences, "; ")
                    ));
                }
            }
            // The Go operator left its Jobs behind on delete, so an older one may have installed other machines.
            (None, Some(job)) if matches!(state, Some(JobState::Succeeded(_))) && self.predates_us(job) => {
                return blocked(format!(
                    "Job {} finished before this resource was made, and no ConfigMap {} says which machines it \
                     installed. Create that ConfigMap to adopt them, or delete the Job to install afresh",
                    Key::of(job),
                    address_map_name(cluster)
                ));
            }
            _ => {}
        }

        let run = Run {
            number: 1,
            job: job.map_or_else(|| Key::new(LEGACY_JOB_NAMESPACE, job_name(*installer, cluster, 1)), Key::of),
            title: format!("{} (adopted)", steps::title(&Step::Install, &layout)),
            started: job.and_then(|job| job.metadata.creation_timestamp.clone()).unwrap_or_else(|| self.now()),
            adopted: job.is_none_or(|job| !self.observed.owns(&job.metadata)),
        };
        self.record.layout.settings = layout.settings.clone();
        if map.is_some() {
            self.record.installed = true;
            self.record.layout = layout.clone();
        }
        if map.is_some() && state != Some(JobState::Unfinished) {
            self.remember(PastRun { run, finished: self.now(), error: None });
            return Ok(());
        }
        let hosts = layout.members.iter().filter_map(|member| member.host.clone());
        self.writes.claims.extend(hosts);
        let fingerprint = spec.fingerprint();
        let contacts = Vec::new();
        self.record.attempt =
            Some(Attempt { run, step: Step::Install, layout, contacts, fingerprint, launched: true, failure: None });
        self.observe_attempt();
        self.await_attempt(&spec.fingerprint())
    }

    /// The Job that bears this cluster's first name, preferring one that still runs.
    fn first_job(&self, cluster: &str, is_kud: bool) -> Stage<Option<&'a Job>> {
        let mut found = Vec::new();
        for job in &self.observed.jobs {
            let key = Key::of(job);
            let is_adoptable = self.observed.owns(&job.metadata) || is_kud && is_legacy_job(&job.metadata, cluster);
            if is_adoptable && job.metadata.deletion_timestamp.is_some() {
                return Err(Reason::WaitingForJob.because(format!("waiting for Job {key} to be deleted")));
            } else if is_adoptable {
                found.push(job);
            } else if key.namespace == self.key.namespace {
                return Err(self.name_taken("Job", &key.name));
            }
        }
        Ok(found.into_iter().max_by_key(|job| JobState::of(job) == JobState::Unfinished))
    }

    fn predates_us(&self, job: &Job) -> bool {
        let ours = &self.observed.provisioning.metadata.creation_timestamp;
        ours.is_none() || job.metadata.creation_timestamp < *ours
    }

    /// Whether the address map is the Go operator's, for the cluster that we have adopted.
    pub(super) fn may_take_address_map(&self) -> bool {
        let is_unowned = self.observed.address_map.as_ref().is_some_and(|map| owner(&map.metadata).is_none());
        is_unowned && self.record.runs().any(|run| run.adopted)
    }
}

fn differences(stored: &BTreeMap<String, String>, wanted: &BTreeMap<String, String>) -> Vec<String> {
    let changed = wanted.iter().filter_map(|(key, address)| match stored.get(key) {
        Some(same) if same == address => None,
        Some(other) => Some(format!("{key} is {other:?} there and {address} now")),
        None => Some(format!("{key} is not in it")),
    });
    let extra = stored.keys().filter(|key| !wanted.contains_key(*key)).map(|key| format!("{key} is not in the spec"));
    changed.chain(extra).collect()
}
