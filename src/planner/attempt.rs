//! Follows the run in the record through its Job, to success, failure or a retry.
//!
//! A run is written to the record before its Job is made, and marked `launched` after. So a missing Job is made only
//! if it never existed. One that has vanished may have done anything, and is never run again unasked.

use k8s_openapi::{api::batch::v1::Job, apimachinery::pkg::apis::meta::v1::Time};

use super::{JobState, LEGACY_JOB_NAMESPACE, Planner, PodFacts, Stage, is_legacy_job, software, steps};
use crate::{
    crd::{InstallerKind, Reason, keys},
    domain::*,
    installers::{EXIT_NOTHING_CHANGED, installer},
    text::clip,
};

/// How many finished runs are kept, each with its Job and its logs.
const HISTORY: usize = 4;
/// How long the pod's watch may lag behind its Job's failure before we give up on the pod's own account.
const POD_LAG_SECONDS: i64 = 3;

impl<'a> Planner<'a> {
    /// Brings the record up to date with the Job. This starts and stops nothing.
    pub(super) fn observe_attempt(&mut self) {
        let Some(mut attempt) = self.record.attempt.take() else { return };
        let job = self.job_of(&attempt);
        let report = self.observed.report().filter(|report| report.job == attempt.run.job.name);
        if job.is_none() && !attempt.launched && report.is_none() {
            // Nothing has happened yet, so it is planned again from what is true now.
            return;
        }
        attempt.launched = true;
        let pod = job.and_then(|job| self.pod_of(job));
        let failure = match job.map(JobState::of) {
            Some(JobState::Succeeded(at)) => {
                self.pin_host_keys(&attempt, report);
                return self.succeed(attempt, at.unwrap_or_else(|| self.now()));
            }
            Some(JobState::Failed { at, message }) if attempt.failure.is_none() => {
                self.job_failure(at.unwrap_or_else(|| self.now()), &message, pod)
            }
            None if attempt.failure.is_none() => Some(Failure {
                message: "the Job was deleted before its result was recorded, so the state of the hosts is unknown"
                    .into(),
                at: self.now(),
                may_have_changed_hosts: true,
            }),
            _ => None,
        };
        if failure.is_some() {
            attempt.failure = failure;
            self.pin_host_keys(&attempt, report);
        }
        if let Some(stopped) = &mut attempt.failure {
            stopped.may_have_changed_hosts |= pod.is_some_and(|pod| pod.started && !pod.finished);
        }
        // A failed Software run has a status of its own, and holds up nothing.
        let is_over = attempt.failure.is_some() && job.is_none_or(|job| JobState::of(job) != JobState::Unfinished);
        let is_software = matches!(attempt.step, Step::Software { .. });
        if is_software && is_over {
            software::record_results(&mut self.record, &attempt, pod.and_then(|pod| pod.exit.as_ref()));
        }
        self.record.attempt = Some(attempt);
        if is_software && is_over {
            self.retire_attempt();
        }
    }

    fn job_of(&self, attempt: &Attempt) -> Option<&'a Job> {
        self.observed.job(&attempt.run.job).filter(|job| {
            self.observed.owns(&job.metadata)
                || self.may_be_legacy(&attempt.run) && is_legacy_job(&job.metadata, self.record.cluster())
        })
    }

    /// Whoever can write a namespace's ConfigMaps can forge a record, so `adopted` is believed only where a kud Job
    /// could run anyway, and only of the one name that the Go operator used.
    pub(super) fn may_be_legacy(&self, run: &Run) -> bool {
        let cluster = self.observed.record.decoded().unwrap_or(&self.record).cluster();
        run.adopted
            && run.job.name == job_name(InstallerKind::Kud, cluster, 1)
            && [LEGACY_JOB_NAMESPACE, &self.key.namespace].contains(&run.job.namespace.as_str())
            && self.input.settings.kud_namespaces.contains(&self.key.namespace)
    }

    fn pod_of(&self, job: &Job) -> Option<&'a PodFacts> {
        self.observed.pods.iter().find(|pod| Some(&pod.job_uid) == job.metadata.uid.as_ref())
    }

    fn job_failure(&mut self, at: Time, job_message: &str, pod: Option<&PodFacts>) -> Option<Failure> {
        let patience = at.0.as_second().saturating_add(POD_LAG_SECONDS);
        if !pod.is_some_and(|pod| pod.finished) && self.input.scope.now < patience {
            self.recheck_at(patience);
            return None;
        }
        let exit = pod.and_then(|pod| pod.exit.as_ref());
        let message = match (exit, pod.and_then(|pod| pod.trouble.as_ref())) {
            (Some(exit), _) if !exit.message.trim().is_empty() => {
                format!("{} (exit code {})", clip(&exit.message, 1000), exit.code)
            }
            (_, Some(trouble)) => trouble.clone(),
            (Some(exit), None) => format!("the installer ended with exit code {} ({})", exit.code, exit.reason),
            (None, None) => clip(job_message, 500),
        };
        Some(Failure { message, at, may_have_changed_hosts: exit.is_none_or(|exit| exit.code != EXIT_NOTHING_CHANGED) })
    }

    /// The first key that a machine shows is the one that it must keep.
    fn pin_host_keys(&mut self, attempt: &Attempt, report: Option<Report>) {
        let mut shown = report.unwrap_or_default().host_keys;
        for contact in &attempt.contacts {
            if let Some(keys) = shown.remove(&contact.mac) {
                self.record.host_keys.entry(contact.mac).or_insert(keys);
            }
        }
    }

    fn succeed(&mut self, attempt: Attempt, finished: Time) {
        match &attempt.step {
            Step::Software { .. } => software::record_results(&mut self.record, &attempt, None),
            Step::Reset => {
                self.wiped.extend(attempt.contacts.iter().map(|contact| contact.mac));
                self.record.layout.members.retain(|member| !self.wiped.contains(&member.mac));
            }
            step => {
                if let Step::Remove { node, ungraceful } = step {
                    self.wiped.extend(attempt.layout.member(node).filter(|_| !ungraceful).map(|member| member.mac));
                    self.record.software.values_mut().for_each(|results| drop(results.remove(node)));
                }
                if matches!(step, Step::Upgrade { .. }) {
                    self.record.upgrading_to = None;
                }
                self.record.layout = with_leftovers(attempt.layout.clone(), &self.record);
                self.record.installed = true;
                steps::complete(step, &mut self.record.layout);
                let members = &self.record.layout.members;
                self.record.host_keys.retain(|mac, _| members.iter().any(|member| member.mac == *mac));
            }
        }
        self.remember(PastRun { run: attempt.run, finished, error: None });
    }

    pub(super) fn remember(&mut self, past: PastRun) {
        self.record.history.push(past);
        let excess = self.record.history.len().saturating_sub(HISTORY);
        self.writes.delete_jobs.extend(self.record.history.drain(..excess).map(|past| past.run));
    }

    /// Lets planning go on only once no run is under way, and no failed one awaits a decision.
    pub(super) fn await_attempt(&mut self, fingerprint: &str) -> Stage {
        let Some(attempt) = self.record.attempt.clone() else { return Ok(()) };
        let (job, name) = (&attempt.run.job, &self.key.name.clone());
        let is_retried = self.annotation(keys::RETRY) == Some(&job.name);
        let is_edited = attempt.fingerprint != fingerprint;
        let is_outdated = is_edited || self.is_outdated_software(&attempt.step);
        if let Some(failure) = &attempt.failure {
            self.await_stop()?;
            if is_retried || is_edited {
                self.require_not_suspended("run again")?;
                self.retire_attempt();
                return Ok(());
            }
            let hint = match &attempt.step {
                Step::Remove { node, ungraceful: false } => {
                    format!("; if {node} is dead, list it in spec.ungracefulRemovals")
                }
                _ => String::new(),
            };
            return Err(Reason::InstallFailed.because(format!(
                "Job {} failed to {}: {}. See `kubectl -n {} logs job/{}`, then correct the spec or run `bpa retry \
                 {name}`{hint}",
                job.name, attempt.run.title, failure.message, job.namespace, job.name
            )));
        }

        let stuck = self.job_of(&attempt).and_then(|job| self.stuck(job, &attempt));
        // An installer that has begun is left to finish. One that cannot begin gives way to a correction.
        if let Some(cause) = stuck.as_ref().filter(|_| is_retried || is_outdated) {
            return self.stop_attempt(&format!("it was stopped before it began: {cause}"));
        }
        let edit = if is_edited { "; the edit waits for it" } else { "" };
        Err(match stuck {
            _ if matches!(attempt.step, Step::Software { .. }) && !is_edited => {
                self.warnings.extend(stuck.map(|cause| format!("Job {} cannot start: {cause}", job.name)));
                self.installed()
            }
            Some(cause) => Reason::InstallStuck.because(format!(
                "Job {} cannot start: {cause}. It starts once that is mended; to replace it, correct the spec or run \
                 `bpa retry {name}`",
                job.name
            )),
            None => Reason::Installing.because(format!("Job {} is running to {}{edit}", job.name, attempt.run.title)),
        })
    }

    /// Why the installer has not begun, if it is in trouble.
    fn stuck(&self, job: &Job, attempt: &Attempt) -> Option<String> {
        let has_had_pod = job.status.as_ref().is_some_and(|status| {
            [status.active, status.succeeded, status.failed, status.terminating]
                .iter()
                .any(|count| count.unwrap_or(0) > 0)
        });
        match self.pod_of(job) {
            Some(pod) if pod.started || pod.finished => None,
            // The kubelet tells of a missing Secret only in an Event.
            Some(pod) => pod.trouble.clone().or_else(|| {
                let uses_spec_secret =
                    self.spec.as_ref().is_ok_and(|spec| spec.settings.ssh == attempt.layout.settings.ssh);
                Some(self.require_credentials(&attempt.layout).err().filter(|_| uses_spec_secret)?.message)
            }),
            None if has_had_pod => None,
            None => self.observed.pod_refusal.as_ref().map(|cause| format!("its pod is refused: {cause}")),
        }
    }

    /// Ends the run. The decision is an error for as long as its Job still exists.
    pub(super) fn stop_attempt(&mut self, why: &str) -> Stage {
        let Some(attempt) = &self.record.attempt else { return Ok(()) };
        self.require_not_suspended("stop the Job")?;
        let has_begun =
            attempt.run.adopted || self.job_of(attempt).and_then(|job| self.pod_of(job)).is_some_and(|pod| pod.started);
        let failure = Failure { message: why.into(), at: self.now(), may_have_changed_hosts: has_begun };
        if let Some(attempt) = &mut self.record.attempt {
            attempt.failure.get_or_insert(failure);
        }
        self.await_stop()?;
        self.retire_attempt();
        Ok(())
    }

    fn await_stop(&mut self) -> Stage {
        let Some(attempt) = &self.record.attempt else { return Ok(()) };
        match self.job_of(attempt).filter(|job| JobState::of(job) == JobState::Unfinished) {
            Some(job) => {
                self.writes.stop_job = Some(attempt.run.clone()).filter(|_| job.metadata.deletion_timestamp.is_none());
                Err(Reason::WaitingForJob.because(format!("waiting for Job {} to stop", attempt.run.job.name)))
            }
            None => Ok(()),
        }
    }

    /// Moves a failed run to the history, and notes in the record whatever it may have left half-done.
    fn retire_attempt(&mut self) {
        let Some(Attempt { run, step, layout, failure: Some(failure), .. }) = self.record.attempt.take() else {
            return;
        };
        if failure.may_have_changed_hosts {
            self.abandoned.extend(layout.members.iter().map(|member| member.mac));
            leave_unfinished(&mut self.record, &step, layout);
        }
        self.remember(PastRun { run, finished: failure.at, error: Some(failure.message) });
    }

    pub(super) fn has_waiting_edit(&self) -> bool {
        let fingerprint = self.spec.as_ref().map(ClusterSpec::fingerprint).unwrap_or_default();
        self.record.attempt.as_ref().is_some_and(|attempt| attempt.fingerprint != fingerprint)
    }
}

fn leave_unfinished(record: &mut Record, step: &Step, layout: Topology) {
    let mark = |record: &mut Record, nodes: &[NodeName], state: Indeterminate| {
        let members = record.layout.members.iter_mut().filter(|member| nodes.contains(&member.name));
        members.for_each(|member| member.unfinished = Some(state));
    };
    match step {
        Step::Install => {
            let names: Vec<NodeName> = layout.members.iter().map(|member| member.name.clone()).collect();
            record.layout = with_leftovers(layout, record);
            mark(record, &names, Indeterminate::Membership);
        }
        Step::Add { nodes } => {
            // A node that could never be removed again must not become a member by a failure.
            if can_remove(&layout) {
                record.layout.members = layout.members;
                mark(record, nodes, Indeterminate::Membership);
            }
        }
        Step::Remove { node, .. } => mark(record, std::slice::from_ref(node), Indeterminate::Membership),
        Step::Roles { nodes } => mark(record, nodes, Indeterminate::Roles),
        Step::Upgrade { to } => record.upgrading_to = Some(*to),
        Step::Reset | Step::Software { .. } => {}
    }
}

fn can_remove(layout: &Topology) -> bool {
    let removal = |member: &Member| Step::Remove { node: member.name.clone(), ungraceful: false };
    layout.members.last().is_some_and(|member| installer(layout.settings.installer).refusal(&removal(member)).is_none())
}

/// A machine that a failed install may have joined stays a member when the spec drops it, until it is removed.
fn with_leftovers(mut layout: Topology, record: &Record) -> Topology {
    if !record.installed && record.layout.settings.installer == layout.settings.installer && can_remove(&layout) {
        let is_dropped = |old: &&Member| !layout.members.iter().any(|new| steps::clash(old, new));
        let leftovers: Vec<Member> = record.layout.members.iter().filter(is_dropped).cloned().collect();
        layout.members.extend(leftovers.into_iter().map(|old| Member { etcd_name: None, ..old }));
    }
    layout
}
