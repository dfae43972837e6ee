//! Reconciles one resource: observe, plan, apply the writes, and report in status.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{ResourceExt, api::DynamicObject};

use super::{
    Context, admission_queue,
    apply::{self, Applied},
    driver::{Error, Reconciled},
    events,
    expectations::{ReconcileResult, SelfEvent},
    gather::{self, Gathered},
};
use crate::{
    client::{Objects, or_none},
    crd::{self, Provisioning, ProvisioningStatus, Reason, Software, SoftwareStatus, Status, StatusAdditions, keys},
    domain::Key,
    error::describe,
    planner::{self, Decision, Input, Plan, Snapshot},
    reader::Reader,
    store::{Basis, Record, StoredRecord},
};

/// Well within the 25 s for which a reporter tries to deliver its last report.
const RIGHTS_RECHECK: Duration = Duration::from_secs(5);

pub async fn cluster(context: Arc<Context>, key: Key) -> Reconciled {
    let (mut snapshot, provisional) = match gather::cluster(&context, &key).await? {
        Gathered::Gone(record) => return forget(&context, &key, &record).await,
        Gathered::GivesWay(wait) => return Ok(ReconcileResult { requeue_after: Some(wait), expected: Vec::new() }),
        Gathered::Present(snapshot, provisional) => (snapshot, provisional),
    };
    let mut plan = decide(&context, &mut snapshot);
    context.monitors.set_through(&key, plan.workload.clone(), snapshot.jump.clone());
    let mut provisioning = snapshot.provisioning.clone();
    let applied = apply::apply(&context, &snapshot, &plan.effects, &mut provisioning, provisional).await;
    let is_refused = plan.effects.launch.is_some() && applied.as_ref().is_err_and(|error| !error.is_transient());
    if context.state.set_unstartable(&key, is_refused || plan.decision.reason == Reason::InstallStuck) {
        context.state.advance_admission_queue();
    }
    match applied {
        Ok(_) if plan.effects.remove_finalizer => Ok(ReconcileResult::default()),
        Ok(Applied { provider_error, rights_error, mut versions }) => {
            count_runs(&context, &snapshot, &plan);
            if let Some(message) = provider_error {
                let has_launched = plan.effects.launch.is_some();
                plan.recheck =
                    Some(planner::note_provider_error(&mut plan.decision, &mut plan.status, has_launched, message));
            }
            if let Some(error) = rights_error {
                plan.status.warnings.push(format!(
                    "the Job runs, but cannot hand over its progress or a kubeconfig: {}; trying again",
                    describe(&error)
                ));
                plan.recheck = plan.recheck.into_iter().chain([RIGHTS_RECHECK]).min();
            }
            let status = Status { released: plan.status.clone(), added: plan.added_status.clone() };
            versions.extend(report(&context, &provisioning, &plan.decision, &status).await?);
            Ok(ReconcileResult { requeue_after: plan.recheck, expected: expected_events(&plan, versions) })
        }
        Err(error) if error.is_transient() => Err(error),
        // A failed repair of our own objects, or maintenance that cannot start, does not make a Ready cluster unready.
        Err(error) if plan.decision.reason == Reason::Installed => {
            let warning = format!("{}; trying again", describe(&error));
            let stored: ProvisioningStatus = crd::read_status(&provisioning);
            if stored.reason() == Some(Reason::Installed) {
                // Health and certificates are still reported. The runs are not, since the plan's may never have begun.
                let warnings = [plan.status.warnings, vec![warning]].concat();
                let released = ProvisioningStatus { warnings, runs: stored.runs, step: stored.step, ..plan.status };
                let status = Status { released, added: StatusAdditions { operation: None, ..plan.added_status } };
                let _ = report(&context, &provisioning, &plan.decision, &status).await;
            }
            Err(error)
        }
        Err(error) => {
            let decision = Reason::WriteFailed.because(format!("{}; trying again", describe(&error)));
            let released = planner::status_after_failure(&provisioning, &decision, now());
            let status = Status { released, added: crd::read_status(&provisioning) };
            // If this write fails too, the first error is still the one to log.
            let _ = report(&context, &provisioning, &decision, &status).await;
            Err(error)
        }
    }
}

async fn forget(context: &Context, key: &Key, record: &StoredRecord) -> Reconciled {
    // Someone removed our finalizer from the Provisioning. Its record's finalizer would otherwise stay for ever.
    if record.metadata().is_some_and(|metadata| metadata.deletion_timestamp.is_some()) {
        apply::unprotect_record(&context.client, key, record).await?;
    }
    context.state.set_claims(key, Basis::Planned, None);
    context.monitors.set(key, None);
    context.state.set_choosing(key, false);
    context.state.set_unstartable(key, false);
    if context.state.admission_queue.lock().set(key, None) {
        context.state.advance_admission_queue();
    }
    context.state.forget(key);
    Ok(ReconcileResult::default())
}

/// The watch events that this reconcile's writes will cause. A plan with more stages to go expects none, because those
/// events are what start its next stage.
fn expected_events(plan: &Plan, versions: Vec<String>) -> Vec<SelfEvent> {
    let job = (plan.decision.reason == Reason::Installing).then_some(SelfEvent::JobIsUnfinished);
    let pod = plan.effects.launch.as_ref().map(|_| SelfEvent::PodIsUntroubled);
    versions.into_iter().map(SelfEvent::Written).chain(job).chain(pod).filter(|_| plan.is_complete()).collect()
}

fn count_runs(context: &Context, snapshot: &Snapshot, plan: &Plan) {
    plan.effects.outcome.iter().filter_map(Record::live_run).for_each(|active| context.metrics.expect_run(active));
    let Some(active) = snapshot.record.decoded().and_then(Record::live_run) else { return };
    if let Some(run) = plan.status.runs.iter().find(|run| run.number == active.run.number) {
        context.metrics.count_run(active, run);
    }
}

/// Plans and reserves under one lock, so that two plans cannot both find a machine or a slot free.
fn decide(context: &Context, snapshot: &mut Snapshot) -> Plan {
    let (key, state) = (Key::of(&snapshot.provisioning), &context.state);
    let mut claim_index = state.claim_index.lock();
    snapshot.mirror_sets.clone_from(&context.added_settings.mirror_sets);
    let mut enqueued_at = None;
    if let Some(limit) = context.settings.max_concurrent_installs {
        let mut others = state.active_runs(&claim_index);
        others.retain(|owner| **owner != key);
        snapshot.has_urgent_slot = others.len() < limit.get().saturating_mul(2);
        let time = *enqueued_at.insert(admission_queue::enqueue_time(&snapshot.provisioning, now().0));
        snapshot.queue_position = state.admission_queue.lock().position(&key, time, limit.get(), &others);
    }
    let plan = planner::plan(Input {
        snapshot,
        index: &context.shared_index.index(),
        claims: &claim_index,
        scope: context.settings.sources.scope(&key.namespace, now().0.as_second()),
        settings: &context.settings.installers,
        templates: &context.templates,
    });
    // A host event takes the claim index's lock before it looks for pools that are choosing. Setting this under the
    // same lock means that a host which changes during the plan is not missed.
    state.set_choosing(&key, plan.wants_any_host);
    if plan.effects.launch.is_some() {
        state.set_unstartable(&key, false);
    }
    let freed = claim_index.set_record(&key, Basis::Planned, plan.effects.outcome.as_ref());
    // The marks count at once, since the watch on the Provisionings may run ahead of the one that will confirm them.
    for machine in &plan.effects.mark {
        claim_index.set_released(&machine.key(), Some(machine.clone()));
    }
    let has_queue_moved = state.admission_queue.lock().set(&key, plan.status.queue_position.and(enqueued_at));
    drop(claim_index);
    if has_queue_moved {
        state.advance_admission_queue();
    }
    state.enqueue_waiting_for(&key, freed);
    plan
}

/// Writes the status if it has changed, and then its Events. Returns the new `resourceVersion`, if it wrote one.
async fn report(
    context: &Context,
    provisioning: &DynamicObject,
    decision: &Decision,
    status: &Status,
) -> Result<Option<String>, Error> {
    let previous: Status = crd::read_status(provisioning);
    if previous == *status {
        return Ok(None);
    }
    let provisionings = Objects::of::<Provisioning>(&context.client, &provisioning.namespace().unwrap_or_default());
    let (is_news, version) = match or_none(provisionings.put_status(&provisioning.metadata, status).await) {
        // The CRD's rules cannot be evaluated on a wrong-typed spec that an older CRD let in, and the API server then
        // refuses its status too. That leaves an Event as the only way to say what is wrong.
        Err(error) if error.code() == Some(422) && decision.reason == Reason::InvalidSpec => (true, None),
        written => written?.map_or((false, None), |written| (true, written.metadata.resource_version)),
    };
    if is_news {
        events::publish(&context.client, provisioning, events::between(&previous.released, &status.released, decision))
            .await;
    }
    Ok(version)
}

pub async fn software(context: Arc<Context>, key: Key) -> Reconciled {
    let softwares = Objects::of::<Software>(&context.client, &key.namespace);
    let Some(software) = softwares.get(&key.name).await? else { return Ok(ReconcileResult::default()) };
    let owner = software.labels().get(keys::CLUSTER).and_then(|cluster| {
        let claim_index = context.state.claim_index.lock();
        claim_index
            .with_cluster_name(cluster)
            .map(|(owner, _)| owner)
            .find(|owner| owner.namespace == key.namespace)
            .cloned()
    });
    let record = match owner {
        Some(owner) => Reader::Cluster(&context.client).record(&owner).await?,
        None => StoredRecord::Absent,
    };
    let (decision, status) = planner::software::status(&software, record.decoded(), now());
    let previous: SoftwareStatus = crd::read_status(&software);
    if previous != status && or_none(softwares.put_status(&software.metadata, &status).await)?.is_some() {
        let is_news = previous.conditions.first().is_none_or(|ready| ready.reason != decision.reason.to_string());
        events::publish(&context.client, &software, Vec::from_iter(is_news.then(|| events::Note::from(&decision))))
            .await;
    }
    Ok(ReconcileResult::default())
}

/// The time in whole seconds, as the API server stores it, so that a status read back equals the one written.
pub(super) fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}
