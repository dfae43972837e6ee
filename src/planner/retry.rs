//! When a failed run is tried again.
//!
//! A run that may have changed a host waits for a person, unless its operation is repeatable. Any other is tried again with
//! back-off, and at once when the SSH Secret changes.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Credentials, context::Context};
use crate::{
    crd::keys,
    domain::{Failure, FailureCause, Run},
    ops::{Operation, Risk, software::asks_to_retry},
    store::{ActiveRun, Record, Retry},
};

/// The first delay and the longest. Each further failure in a row doubles the delay.
const BACK_OFF: (Duration, Duration) = (Duration::from_secs(20), Duration::from_mins(15));
/// A run offers a host its login twice. Hosts lock an account after as few as three refusals, and commonly forget them
/// after 15 to 30 minutes.
const BACK_OFF_AFTER_REFUSED_LOGIN: (Duration, Duration) = (Duration::from_hours(1), Duration::from_hours(24));
/// A restore that was refused must not go through days later, with nobody there.
const RETRIES_THAT_LOSE_DATA: u32 = 3;

/// What a new run of this operation starts with.
pub fn begin(cx: &Context, record: &Record, operation: &Operation) -> Retry {
    let last = record.past_runs(operation.traits().name).next_back();
    let failures = last.and_then(|past| past.retry.as_ref()).map_or(0, |retry| retry.failures.saturating_add(1));
    Retry { failures, credentials: cx.snapshot.credentials_stamp.clone(), at: None }
}

/// Records a run's failure, and when to try again if that is safe.
pub fn fail(active: &mut ActiveRun, failure: Failure, cause: FailureCause) {
    let is_safe = is_safe(&active.operation, &failure);
    let limit = if active.operation.traits().risk == Risk::LosesData { RETRIES_THAT_LOSE_DATA } else { u32::MAX };
    if let Some(retry) = active.retry.as_mut().filter(|retry| is_safe && retry.failures < limit) {
        let (first, longest) = match cause {
            FailureCause::LoginRefused => BACK_OFF_AFTER_REFUSED_LOGIN,
            FailureCause::Other => BACK_OFF,
        };
        let delay = first.saturating_mul(2_u32.saturating_pow(retry.failures)).min(longest);
        retry.at = failure.at.0.checked_add(delay).ok().map(Time);
    }
    active.failure = Some(failure);
}

/// The run's retry, if one is planned.
pub fn planned(active: &ActiveRun) -> Option<&Retry> {
    let is_safe = active.failure.as_ref().is_some_and(|failure| is_safe(&active.operation, failure));
    active.retry.as_ref().filter(|retry| is_safe && retry.at.is_some())
}

fn is_safe(operation: &Operation, failure: &Failure) -> bool {
    !failure.may_have_changed_hosts || operation.is_repeatable()
}

/// Whether a person has asked for this run again.
pub fn is_requested(cx: &Context, run: &Run) -> bool {
    cx.annotation(keys::RETRY) == Some(&run.job.name)
}

/// The cluster's last run, if a host refused its login and no other run should offer that login yet.
pub fn refused_login<'a>(cx: &Context, record: &'a Record) -> Option<&'a Run> {
    let past = record
        .history
        .iter()
        .map(|past| (&past.run, past.error.as_ref().map(|error| (error, &past.finished)), &past.retry));
    let active = record.active_runs().map(|active| {
        (&active.run, active.failure.as_ref().map(|failure| (&failure.message, &failure.at)), &active.retry)
    });
    let (run, failure, retry) = past.chain(active).max_by_key(|(run, ..)| run.number)?;
    let ((message, failed), retry) = failure.zip(retry.as_ref())?;
    let pause = BACK_OFF_AFTER_REFUSED_LOGIN.0;
    let until = Retry { at: retry.at.clone().or(failed.0.checked_add(pause).ok().map(Time)), ..retry.clone() };
    let is_asked_for =
        is_requested(cx, run) || cx.snapshot.software.iter().any(|software| asks_to_retry(software, &run.job.name));
    (FailureCause::of(message) == FailureCause::LoginRefused && !is_due(cx, &until) && !is_asked_for).then_some(run)
}

pub fn is_due(cx: &Context, retry: &Retry) -> bool {
    let snapshot = cx.snapshot;
    let has_new_login = snapshot.credentials == Credentials::Usable && snapshot.credentials_stamp != retry.credentials;
    retry.at.as_ref().is_some_and(|at| has_new_login || at.0.as_second() <= cx.scope.now)
}
