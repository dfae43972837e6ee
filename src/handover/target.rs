//! A cluster's objects as the target is to have them.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{
    Client, ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use serde_json::{Value, json};

use super::{
    ObjectGraph, Result, annotation,
    annotations::{self, OUR_PAUSE},
    graph::GraphObject,
    refuse,
};
use crate::{
    client::{Objects, kind, or_none, serves},
    crd::{Provisioning, keys},
    domain::{RECORD_KEY, Record},
    error::describe,
    views::baremetalhost::{PAUSED, host_resource},
};

/// The Provisioning first, since its mark keeps the target's operator from acting on the rest.
pub(super) struct TargetObjects(Vec<GraphObject>);

impl TargetObjects {
    /// Refuses whatever the target would not take whole, and writes nothing.
    pub(super) async fn prepare(target: &Client, graph: &ObjectGraph) -> Result<Self> {
        let mut all = Vec::from_iter(graph.in_deletion_order().rev().map(|entry| copy_of(entry, graph)));
        rename_ssh_secret(target, graph, &mut all).await?;
        let mut copies = Vec::new();
        for copy in all {
            if !serves(target, &copy.resource).await? {
                let (plural, group) = (&copy.resource.plural, &copy.resource.group);
                return refuse(format!(
                    "the target lacks the CRD {plural}.{group}; install it there, with its operator"
                ));
            }
            match copy.api(target).get(&copy.key().name).await? {
                None => require_admitted(target, &copy).await?,
                Some(earlier) if is_copy(&earlier, graph) => {}
                Some(theirs) if has_same_data(&theirs, &copy) && copy.resource == kind::<Secret>() => continue,
                // KUD's settings describe the site that the Job runs in.
                Some(_) if copy.is_shared && copy.resource == kind::<ConfigMap>() => continue,
                Some(_) => return refuse(format!("the target has a {copy} of its own; delete or rename that one")),
            }
            copies.push(copy);
        }
        Ok(Self(copies))
    }

    pub(super) fn describe(&self) -> Vec<String> {
        self.0.iter().map(GraphObject::to_string).collect()
    }

    pub(super) async fn write(self, target: &Client) -> Result {
        let namespaces = Objects::of::<Namespace>(target, "");
        for name in BTreeSet::from_iter(self.0.iter().map(|copy| copy.key().namespace)) {
            if namespaces.get(&name).await?.is_none() {
                namespaces.put(&DynamicObject::new(&name, &kind::<Namespace>())).await?;
            }
        }
        for mut copy in self.0 {
            let objects = copy.api(target);
            let written = annotations::retry_on_conflict(async || {
                let earlier = objects.get(&copy.key().name).await?;
                copy.object.metadata.resource_version = earlier.and_then(|earlier| earlier.resource_version());
                objects.put(&copy.object).await
            });
            let written = written.await?;
            // Without its status, Metal3 would inspect the host afresh and write its image again.
            let status = &copy.object.data["status"];
            if copy.resource == host_resource() && status.is_object() {
                or_none(objects.put_status(&written.metadata, status).await)?;
            }
        }
        Ok(())
    }
}

/// Deletes what an unfinished move has made. The Provisioning goes last, as it keeps the rest frozen.
pub(super) async fn discard(target: &Client, graph: &ObjectGraph) -> Result {
    let renamed =
        graph.ssh_secret().and_then(|name| graph.referenced.iter().find(|entry| entry.key() == name)).cloned().map(
            |mut entry| {
                entry.object.metadata.name = Some(own_ssh_secret_name(graph));
                entry
            },
        );
    for entry in renamed.iter().chain(graph.in_deletion_order()) {
        annotations::delete(&entry.api(target), &entry.key().name, |object| is_copy(object, graph)).await?;
    }
    Ok(())
}

fn is_copy(object: &DynamicObject, graph: &ObjectGraph) -> bool {
    annotation(object, keys::MOVED_FROM) == graph.provisioning.object.metadata.uid.as_ref()
}

fn has_same_data(theirs: &DynamicObject, copy: &GraphObject) -> bool {
    theirs.data["data"] == copy.object.data["data"]
}

/// Without owner references, which would be stale, and others' finalizers, which their controllers put back.
fn copy_of(entry: &GraphObject, graph: &ObjectGraph) -> GraphObject {
    let ObjectMeta { name, namespace, labels, annotations, .. } = entry.object.metadata.clone();
    let finalizers = Some(entry.object.finalizers().iter().filter(|name| *name == keys::FINALIZER).cloned().collect());
    let metadata = ObjectMeta { name, namespace, labels, annotations, finalizers, ..ObjectMeta::default() };
    let mut object =
        DynamicObject { metadata, ..DynamicObject::new("", &entry.resource).data(entry.object.data.clone()) };
    let annotations = object.annotations_mut();
    annotations.insert(keys::MOVED_FROM.into(), graph.provisioning.object.uid().unwrap_or_default());
    if entry.resource == host_resource() {
        annotations.entry(PAUSED.into()).or_insert(OUR_PAUSE.into());
    }
    GraphObject { object, ..entry.clone() }
}

fn own_ssh_secret_name(graph: &ObjectGraph) -> String {
    format!("{}-ssh-key", graph.stored.decoded().map_or("", Record::cluster))
}

/// The target often has a Secret of the default name, as the `bpa` plugin gives it one with another key.
async fn rename_ssh_secret(target: &Client, graph: &ObjectGraph, copies: &mut [GraphObject]) -> Result {
    let is_it = |copy: &&mut GraphObject| copy.resource == kind::<Secret>() && Some(copy.key()) == graph.ssh_secret();
    let Some(secret) = copies.iter_mut().find(is_it) else { return Ok(()) };
    let theirs = secret.api(target).get(&secret.key().name).await?;
    if theirs.is_none_or(|theirs| is_copy(&theirs, graph) || has_same_data(&theirs, secret)) {
        return Ok(());
    }
    let name = own_ssh_secret_name(graph);
    secret.object.metadata.name = Some(name.clone());
    for GraphObject { resource, object, .. } in copies {
        if *resource == kind::<Provisioning>() {
            object.data["spec"]["ssh"]["secretName"] = json!(name);
        } else if object.labels().contains_key(keys::RECORD) {
            // As plain JSON, so that the fields of a later release stay.
            let text = &mut object.data["data"][RECORD_KEY];
            let mut record: Value = serde_json::from_str(text.as_str().unwrap_or_default()).unwrap_or_default();
            record["layout"]["settings"]["ssh"]["secret"] = json!(name);
            *text = record.to_string().into();
        }
    }
    Ok(())
}

/// A namespace that is yet to be made cannot be rehearsed in, so `default` stands in for it.
async fn require_admitted(target: &Client, copy: &GraphObject) -> Result {
    let mut trial = copy.clone();
    if Objects::of::<Namespace>(target, "").get(&copy.key().namespace).await?.is_none() {
        trial.object.metadata.namespace = Some("default".into());
    }
    match trial.api(target).rehearse(&trial.object).await {
        Ok(stored) if copy.resource == kind::<Provisioning>() && stored.field("spec") != copy.object.data["spec"] => {
            refuse("the target's CRD would change the spec; upgrade the operator there")
        }
        Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
            refuse(format!("in the target: {}", describe(&error)))
        }
        Err(error) if error.code() != Some(409) => Err(error.into()),
        _ => Ok(()),
    }
}
