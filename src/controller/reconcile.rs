//! One pass over one resource: observe, plan, apply, report.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{ResourceExt, api::DynamicObject};

use super::{
    Context,
    agenda::{Echo, Outlook},
    apply::{self, Applied},
    driver::{Error, Reconciled},
    events, line,
    observe::Reader,
};
use crate::{
    client::{Objects, or_none},
    crd::{self, Provisioning, ProvisioningStatus, Reason, Software, SoftwareStatus, keys},
    domain::{Basis, Claims, Key},
    error::describe,
    planner::{self, Decision, Input, Observed, Plan, StoredRecord},
};

/// When two new clusters want one machine, the older gets this long to take it first. Safety does not rest on it.
const HEAD_START: Duration = Duration::from_millis(400);

pub async fn cluster(context: Arc<Context>, key: Key) -> Reconciled {
    let provisionings = Objects::of::<Provisioning>(&context.client, &key.namespace);
    let reader = Reader::Cluster(&context.client);
    let (provisioning, record) = tokio::try_join!(provisionings.get(&key.name), reader.record(&key))?;
    let Some(provisioning) = provisioning else {
        // Someone took our finalizer off the Provisioning, and nothing is left to keep its record for.
        if matches!(&record, StoredRecord::Present(stored) if stored.1.deletion_timestamp.is_some()) {
            apply::unprotect_record(&context.client, &key, &record).await?;
        }
        context.state.hold(&key, Basis::Planned, None);
        context.monitors.set(&key, None);
        context.state.set_choosing(&key, false);
        if context.state.line.lock().set(&key, None) {
            context.state.advance_line();
        }
        context.state.forget(&key);
        return Ok(Outlook::default());
    };
    let must_yield = matches!(record, StoredRecord::Absent) && context.state.interests.lock().has_senior_rival(&key);
    if must_yield {
        tokio::time::sleep(HEAD_START).await;
    }
    let mut observed = reader.observe(provisioning, record).await?;
    context.state.complete(&mut observed);
    observed.health = context.monitors.health(&key);
    observed.child_operator = context.monitors.child_operator(&key);

    let mut plan = decide(&context, &mut observed);
    context.monitors.set(&key, plan.follow.clone());
    let mut provisioning = observed.provisioning.clone();
    match apply::apply(&context, &observed, &plan.writes, &mut provisioning).await {
        Ok(_) if plan.writes.let_go => Ok(Outlook::default()),
        Ok(Applied { hindrance, mut versions }) => {
            count_finished_run(&context, &observed, &plan);
            hindrance.into_iter().for_each(|hindrance| plan.note_hindrance(hindrance));
            versions.extend(report(&context, &provisioning, &plan.decision, &plan.status).await?);
            Ok(Outlook { recheck: plan.recheck, foreseen: foresee(&plan, versions) })
        }
        // An installed cluster is no less Ready for a repair that has to be tried again.
        Err(error) if error.is_passing() || plan.decision.reason == Reason::Installed => Err(error),
        Err(error) => {
            let decision = Reason::WriteFailed.because(format!("{}; trying again", describe(&error)));
            let status = planner::status_after_failure(&provisioning, &decision, now());
            // The first error is the one to log, whatever becomes of this write.
            let _ = report(&context, &provisioning, &decision, &status).await;
            Err(error)
        }
    }
}

fn foresee(plan: &Plan, versions: Vec<String>) -> Vec<Echo> {
    let job = (plan.decision.reason == Reason::Installing).then_some(Echo::JobIsUnfinished);
    let pod = plan.writes.launch.as_ref().map(|_| Echo::PodIsUntroubled);
    versions.into_iter().map(Echo::Written).chain(job).chain(pod).filter(|_| plan.is_complete()).collect()
}

fn count_finished_run(context: &Context, observed: &Observed, plan: &Plan) {
    let attempt = observed.record.decoded().and_then(|record| record.attempt.as_ref());
    let Some(attempt) = attempt.filter(|attempt| attempt.failure.is_none()) else { return };
    if let Some(run) = plan.status.runs.iter().find(|run| run.number == attempt.run.number) {
        context.metrics.count_run(attempt, run);
    }
}

/// Plans and reserves under one lock, so that two plans cannot both find a machine or a slot free.
fn decide(context: &Context, observed: &mut Observed) -> Plan {
    let (key, state) = (Key::of(&observed.provisioning), &context.state);
    let mut ledger = state.ledger.lock();
    let mut ticket = None;
    if let Some(limit) = context.settings.max_concurrent_installs {
        let free_slots =
            limit.get().saturating_sub(state.active_runs(&ledger).into_iter().filter(|runner| **runner != key).count());
        let ticket = *ticket.insert(line::ticket(&observed.provisioning, now().0));
        observed.place = state.line.lock().place(&key, ticket, free_slots);
    }
    let plan = planner::plan(Input {
        observed,
        index: &context.hub.index(),
        ledger: &ledger,
        scope: context.settings.sources.scope(&key.namespace, now().0.as_second()),
        settings: &context.settings.installers,
        templates: &context.templates,
    });
    // Under the lock that every wake-up takes first, so that a host which has just changed is not missed.
    state.set_choosing(&key, plan.wants_any_host);
    let freed = ledger.set(&key, Basis::Planned, plan.writes.outcome.as_ref().map(Claims::from));
    let has_line_moved = state.line.lock().set(&key, plan.status.queue_position.and(ticket));
    drop(ledger);
    if has_line_moved {
        state.advance_line();
    }
    state.wake_waiting_for(&key, freed);
    plan
}

/// Writes status only when it differs, and Events only once it is written. Returns the version that it made.
async fn report(
    context: &Context,
    provisioning: &DynamicObject,
    decision: &Decision,
    status: &ProvisioningStatus,
) -> Result<Option<String>, Error> {
    let previous: ProvisioningStatus = crd::read_status(provisioning);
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
        events::publish(&context.client, provisioning, events::between(&previous, status, decision)).await;
    }
    Ok(version)
}

pub async fn software(context: Arc<Context>, key: Key) -> Reconciled {
    let softwares = Objects::of::<Software>(&context.client, &key.namespace);
    let Some(software) = softwares.get(&key.name).await? else { return Ok(Outlook::default()) };
    let owner = software.labels().get(keys::CLUSTER).and_then(|cluster| {
        let ledger = context.state.ledger.lock();
        ledger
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
    Ok(Outlook::default())
}

/// In whole seconds, as the API server stores it.
fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}
