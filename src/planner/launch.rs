//! The last gates before a Job: approval, credentials, names that are free, and its turn.

use std::time::Duration;

use kube::ResourceExt;

use super::{CREDENTIAL_KEYS, Credentials, Decision, Launch, Planner, Stage, steps::Work};
use crate::{
    crd::{Approval, PlanStatus, Reason, keys},
    domain::*,
    installers::job,
    text::list,
};

/// What a ConfigMap can hold, less room for its metadata.
const MAX_CONFIG_BYTES: usize = 1000 * 1024;

/// How many clusters at the head of the line are told at once when it moves.
pub const PROMPT_PLACES: usize = 10;

impl Planner<'_> {
    pub(super) fn start(&mut self, spec: &ClusterSpec, work: Work) -> Stage<Decision> {
        let Work { steps, mut titles, first, .. } = work;
        let needs_approval = match spec.approval {
            Approval::Always => true,
            Approval::Removals => steps.iter().any(|step| matches!(step, Step::Remove { .. })),
            Approval::Never => false,
        };
        let edit = self.propose(spec, titles.clone(), needs_approval)?;
        let decision = self.launch(steps[0].clone(), titles.swap_remove(0), first, spec.fingerprint())?;
        self.record.approved = needs_approval.then_some(edit);
        Ok(decision)
    }

    /// Shows the steps in status, and waits if they need an approval that they lack. Returns the name of the edit.
    pub(super) fn propose(&mut self, spec: &ClusterSpec, steps: Vec<String>, needs_approval: bool) -> Stage<String> {
        let provisioning = &self.observed.provisioning;
        // Which of a pool's nodes stay can change with no edit, and is part of what was approved.
        let edit =
            short_hash(&(provisioning.uid(), provisioning.metadata.generation, spec.fingerprint(), &self.pool_nodes));
        let id = short_hash(&(&edit, &steps, self.record.next_run_number()));
        let is_approved = self.record.approved.as_ref() == Some(&edit) || self.annotation(keys::APPROVE) == Some(&id);
        let message = format!(
            "plan {id} would {}. Run `bpa approve {}` to go ahead, or undo the edit",
            list(&steps, ", then "),
            self.key.name
        );
        self.pending = Some(PlanStatus { id, steps });
        if needs_approval && !is_approved { Err(Reason::AwaitingApproval.because(message)) } else { Ok(edit) }
    }

    pub(super) fn launch(
        &mut self,
        step: Step,
        title: String,
        mut layout: Topology,
        fingerprint: String,
    ) -> Stage<Decision> {
        self.require_not_suspended(&title)?;
        let contacts = self.contacts(&step, &layout)?;
        self.require_free_names(&layout.settings.name)?;
        self.require_credentials(&layout)?;
        // The pod of a Job that was deleted can outlive it.
        if let Some(pod) = self.observed.pods.iter().find(|pod| pod.started && !pod.finished) {
            return Err(Reason::WaitingForJob.because(format!("the pod of Job {} is still running", pod.job)));
        }
        if let Some(place) = self.observed.place {
            self.wait_in_line(place);
            return Err(Reason::Queued.because(format!(
                "number {place} in line to {title}, as the operator runs with --max-concurrent-installs"
            )));
        }
        for member in &mut layout.members {
            member.host = self.host_of(member);
        }
        self.forget_host_keys(&layout);
        let number = self.record.next_run_number();
        let name = job_name(layout.settings.installer, &layout.settings.name, number);
        let run = Run { number, job: self.key.sibling(&name), title, started: self.now(), adopted: false };
        let attempt = Attempt { run, step, layout, contacts, fingerprint, launched: false, failure: None };

        let files = job::files(&attempt, &self.record.host_keys);
        if files.values().map(String::len).sum::<usize>() > MAX_CONFIG_BYTES {
            return Err(Reason::InvalidSpec.because("the inventory would not fit a ConfigMap; shorten spec.vars"));
        }
        let job_spec = job::spec(&attempt, &self.key.name, self.input.settings, self.input.templates)
            .map_err(|cause| Reason::Unsupported.because(format!("{cause}; mend the operator's --templates")))?;

        // Each claim is checked against the live host, since someone may have taken it a moment ago.
        let contacted = attempt.contacts.iter().filter_map(|contact| attempt.layout.member(&contact.name));
        let hosts = contacted.filter_map(|member| member.host.clone());
        self.writes.claims.extend(hosts.filter(|host| self.input.index.host(host).is_some()));
        let decision = Reason::Installing.because(format!("Job {name} is running to {}", attempt.run.title));
        if !self.record.installed {
            self.record.layout.settings = attempt.layout.settings.clone();
        }
        self.record.attempt = Some(attempt);
        self.record.awaited.clear();
        let objects = self.objects();
        self.writes.launch =
            Some(Launch { reporter_access: objects.reporter_access(), job: objects.job(&name, job_spec) });
        Ok(decision)
    }

    /// Rewriting every status whenever the line moves would take writes by its square, so the far end lags.
    fn wait_in_line(&mut self, place: usize) {
        self.place = Some(place);
        self.recheck_in(Duration::from_secs(place.max(PROMPT_PLACES) as u64));
    }

    /// The request names the run that failed, so it holds for the next run alone.
    fn forget_host_keys(&mut self, layout: &Topology) {
        let last_job = self.record.runs().next_back().map(|run| run.job.name.as_str());
        let request = self.annotation(keys::FORGET_HOST_KEYS).and_then(|text| text.split_once(':'));
        let Some((_, names)) = request.filter(|(job, _)| Some(*job) == last_job) else { return };
        for member in layout.members.iter().filter(|member| names.split(',').any(|name| name == member.name.as_str())) {
            self.record.host_keys.remove(&member.mac);
        }
    }

    fn require_free_names(&self, cluster: &str) -> Stage {
        let observed = self.observed;
        let address_map = observed.address_map.as_ref().filter(|_| !self.may_take_address_map());
        let existing = [
            ("ConfigMap", inventory_name(cluster), observed.inventory.as_ref().map(|map| &map.metadata)),
            ("ConfigMap", address_map_name(cluster), address_map.map(|map| &map.metadata)),
            ("Secret", kubeconfig_name(cluster), observed.kubeconfig.as_ref().map(|secret| &secret.metadata)),
        ];
        match existing.iter().find(|(_, _, metadata)| metadata.is_some_and(|metadata| !observed.owns(metadata))) {
            Some((kind, name, _)) => Err(self.name_taken(kind, name)),
            None => Ok(()),
        }
    }

    pub(super) fn require_credentials(&self, layout: &Topology) -> Stage {
        let (secret, namespace) = (&layout.settings.ssh.secret, &self.key.namespace);
        Err(Reason::WaitingForSecret.because(match self.observed.credentials {
            Credentials::Usable => return Ok(()),
            Credentials::NoSecret => format!(
                "the SSH Secret {secret} does not exist; create it with `kubectl -n {namespace} create secret generic \
                 {secret} --from-file=id_rsa=PRIVATE_KEY`"
            ),
            Credentials::NoKey => {
                format!("the SSH Secret {secret} has none of the keys {}; add one", CREDENTIAL_KEYS.join(", "))
            }
        }))
    }
}
