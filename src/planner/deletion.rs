//! Deleting a Provisioning: stop its Job, deal with its machines as its policy says, remove its objects.

use std::{collections::HashSet, time::Duration};

use super::{Decision, Planner, Stage, steps};
use crate::{
    crd::{DeletionPolicy, Reason, keys},
    domain::*,
    installers::installer,
    text::list,
};

const WAYS_OUT: &str = "To finish the deletion without a dead host, list it in spec.ungracefulRemovals; to finish it \
                        without any reset, set spec.deletionPolicy to Release";

impl Planner<'_> {
    pub(super) fn delete(&mut self) -> Stage<Decision> {
        self.require_not_suspended("finish the deletion")?;
        let is_resetting = self.record.attempt.as_ref().is_some_and(|attempt| attempt.step == Step::Reset);
        let wants_reset = self.deletion_policy() == DeletionPolicy::Reset;
        if !(is_resetting && wants_reset) {
            self.stop_attempt("the Provisioning was deleted")?;
        }
        if wants_reset {
            self.reset().map_err(|obstacle| match obstacle.reason {
                Reason::Installing => Reason::Deleting.because(obstacle.message),
                reason => reason.because(format!("{}. {WAYS_OUT}", obstacle.message)),
            })?;
        }
        // A reset's success is stored before its Job goes, or a crash in between would make it look lost.
        let stored_attempt = self.observed.record.decoded().and_then(|stored| stored.attempt.as_ref());
        if stored_attempt.is_some_and(|attempt| attempt.step == Step::Reset) {
            self.recheck_in(Duration::ZERO);
        } else {
            self.tear_down()?;
            self.writes.let_go = true;
        }
        Ok(Reason::Deleting.because("freeing the hosts and removing the cluster's objects"))
    }

    /// Succeeds once no host is left to reset.
    fn reset(&mut self) -> Stage {
        let spec = self.spec.as_ref().ok().cloned();
        let fingerprint = spec.as_ref().map(ClusterSpec::fingerprint).unwrap_or_default();
        self.await_attempt(&fingerprint)?;

        let mut layout = self.record.layout.clone();
        // A host that someone else has claimed is theirs now, whatever is on it.
        layout.members.retain(|member| self.lost_claim(member).is_none());
        // What we made or imaged is about to be destroyed.
        let made = self.made_macs();
        layout.members.retain(|member| !made.contains(&member.mac));
        if let Some(spec) = spec {
            layout.members.retain(|member| !spec.ungraceful.contains(&member.name));
            layout.settings.ssh = spec.settings.ssh;
        }
        if layout.members.is_empty() {
            return Ok(());
        }
        if let Some(refusal) = installer(layout.settings.installer).refusal(&Step::Reset) {
            return Err(Reason::Unsupported.because(refusal));
        }
        Err(self.launch(Step::Reset, steps::title(&Step::Reset, &layout), layout, fingerprint)?)
    }

    fn made_macs(&self) -> HashSet<Mac> {
        self.record
            .pool_machines
            .iter()
            .filter(|machine| machine.place.is_ours_to_make())
            .map(|machine| machine.mac)
            .collect()
    }

    /// Destroys the machines that we made, then gives up the record, and with it every other host and object.
    pub(super) fn tear_down(&mut self) -> Stage {
        if !(self.is_deleting() && self.deletion_policy() == DeletionPolicy::Orphan) {
            let made = self.made_macs();
            self.record.layout.members.retain(|member| !made.contains(&member.mac));
            self.let_go_of(|machine| made.contains(&machine.mac));
            let leaving = self.record.pool_machines.iter().filter(|machine| machine.state == MachineState::Leaving);
            let leaving = list(leaving.map(|machine| &machine.place), ", ");
            if !leaving.is_empty() {
                return Err(Reason::Deleting.because(format!(
                    "giving up {leaving}; to leave machines as they are, set spec.deletionPolicy to Orphan"
                )));
            }
        }
        self.writes.delete_jobs.extend(self.record.runs().cloned());
        // A run that was given up before its Job leaves the kubeconfig Secret, and no record.
        if self.observed.record.decoded().is_some()
            || self.observed.own_kubeconfig().is_some()
            || self.annotation(keys::INSTALLED).is_some() && is_dns_name(&self.cluster())
        {
            self.writes.delete_objects = self.objects().all(self.may_take_address_map());
        }
        self.abandoned.extend(self.record.layout.members.iter().map(|member| member.mac));
        self.record = Record::default();
        Ok(())
    }
}
