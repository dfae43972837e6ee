//! Events for what has changed in a status.
//!
//! They are created directly, since kube's recorder merges Events of one reason and keeps only the first one's text.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{Client, ResourceExt, api::DynamicObject};

use crate::{
    client::Objects,
    crd::{ProvisioningStatus, Reason, keys},
    error::describe,
    planner::{Decision, is_about_defaults},
    text::clip,
};

/// The API server refuses an Event with a longer note.
const MAX_NOTE_BYTES: usize = 1024;

const FOLLOWED: [&str; 4] = ["ClusterHealthy", "CertificatesValid", "SettingsApplied", "BackupCurrent"];

pub struct Note {
    reason: String,
    is_normal: bool,
    text: String,
}

impl From<&Decision> for Note {
    fn from(Decision { reason, message }: &Decision) -> Self {
        Self { reason: reason.to_string(), is_normal: reason.is_normal(), text: message.clone() }
    }
}

pub fn between(previous: &ProvisioningStatus, status: &ProvisioningStatus, decision: &Decision) -> Vec<Note> {
    let milestone = |status: &ProvisioningStatus| {
        let run = status.runs.last().map(|run| run.number).filter(|_| decision.reason != Reason::Installed);
        (status.ready().map(|ready| ready.reason.clone()), run, status.plan.as_ref().map(|plan| plan.id.clone()))
    };
    // Most new clusters have these from the start, where an Event is no news and costs a write for each of a fleet.
    let is_standing = |warning: &str| previous.ready().is_none() && is_about_defaults(warning);
    let warnings =
        status.warnings.iter().filter(|warning| !previous.warnings.contains(warning) && !is_standing(warning));
    let warnings = warnings.map(|warning| Note { reason: "Attention".into(), is_normal: false, text: warning.clone() });
    let decision = (milestone(previous) != milestone(status)).then(|| decision.into());
    decision.into_iter().chain(changed_conditions(previous, status)).chain(warnings).collect()
}

/// A condition that is good from the start is no news. Nor is a new error from a cluster that was unreachable before.
fn changed_conditions(previous: &ProvisioningStatus, status: &ProvisioningStatus) -> impl Iterator<Item = Note> {
    let followed = status.conditions.iter().filter(|condition| FOLLOWED.contains(&condition.type_.as_str()));
    followed.filter_map(|new| {
        let is_normal = new.status == "True";
        let is_news = previous.conditions.iter().find(|old| old.type_ == new.type_).map_or(!is_normal, |old| {
            old.reason != new.reason || new.reason == "NodesNotReady" && old.message != new.message
        });
        let text = format!("{} is {}: {}", new.type_, new.status, new.message);
        is_news.then(|| Note { reason: new.reason.clone(), is_normal: is_normal || new.reason == "Pending", text })
    })
}

/// An Event that cannot be published is logged, and fails nothing.
pub async fn publish(client: &Client, about: &DynamicObject, notes: Vec<Note>) {
    let (namespace, name) = (about.namespace().unwrap_or_default(), about.name_any());
    for Note { reason, is_normal, text } in notes {
        tracing::info!(reason, "{text}");
        let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        let event_name = format!("{stem}.{:x}", Timestamp::now().as_nanosecond());
        let event = Event {
            metadata: ObjectMeta { name: Some(event_name), ..ObjectMeta::default() },
            event_time: Some(MicroTime(Timestamp::now())),
            type_: Some(if is_normal { "Normal" } else { "Warning" }.into()),
            reason: Some(reason),
            note: Some(clip(&text, MAX_NOTE_BYTES)),
            action: Some("Reconcile".into()),
            reporting_controller: Some("bpa.akraino.org/operator".into()),
            reporting_instance: Some(keys::OPERATOR.into()),
            regarding: Some(ObjectReference {
                api_version: about.types.as_ref().map(|types| types.api_version.clone()),
                kind: about.types.as_ref().map(|types| types.kind.clone()),
                namespace: Some(namespace.clone()),
                name: Some(name.clone()),
                uid: about.uid(),
                ..ObjectReference::default()
            }),
            ..Event::default()
        };
        if let Err(error) = Objects::of::<Event>(client, &namespace).put_as::<Event>(&event).await {
            tracing::warn!("{}", describe(&error));
        }
    }
}
