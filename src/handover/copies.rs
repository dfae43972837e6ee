//! A cluster's objects as the target is to have them.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{
    Client, ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use serde_json::{Value, json};

use super::{
    Cargo, Step,
    cargo::Item,
    mark,
    marks::{self, OUR_PAUSE},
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
pub struct Copies(Vec<Item>);

impl Copies {
    /// Refuses whatever the target would not take whole, and writes nothing.
    pub async fn prepare(target: &Client, cargo: &Cargo) -> Step<Self> {
        let mut all = Vec::from_iter(cargo.items().rev().map(|item| copy_of(item, cargo)));
        rename_ssh_secret(target, cargo, &mut all).await?;
        let mut copies = Vec::new();
        for copy in all {
            if !serves(target, &copy.resource).await? {
                let (plural, group) = (&copy.resource.plural, &copy.resource.group);
                return refuse(format!(
                    "the target lacks the CRD {plural}.{group}; install it there, with its operator"
                ));
            }
            match copy.objects(target).get(&copy.key().name).await? {
                None => require_admitted(target, &copy).await?,
                Some(earlier) if is_copy(&earlier, cargo) => {}
                Some(theirs) if has_same_data(&theirs, &copy) && copy.resource == kind::<Secret>() => continue,
                // KUD's settings describe the site that the Job runs in.
                Some(_) if copy.is_shared && copy.resource == kind::<ConfigMap>() => continue,
                Some(_) => return refuse(format!("the target has a {copy} of its own; delete or rename that one")),
            }
            copies.push(copy);
        }
        Ok(Self(copies))
    }

    pub fn describe(&self) -> Vec<String> {
        self.0.iter().map(Item::to_string).collect()
    }

    pub async fn write(self, target: &Client) -> Step {
        let namespaces = Objects::of::<Namespace>(target, "");
        for name in BTreeSet::from_iter(self.0.iter().map(|copy| copy.key().namespace)) {
            if namespaces.get(&name).await?.is_none() {
                namespaces.put(&DynamicObject::new(&name, &kind::<Namespace>())).await?;
            }
        }
        for mut copy in self.0 {
            let objects = copy.objects(target);
            let written = marks::until_unchanged(async || {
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
pub async fn discard(target: &Client, cargo: &Cargo) -> Step {
    let renamed = cargo.ssh_secret().and_then(|name| cargo.rest.iter().find(|item| item.key() == name)).cloned().map(
        |mut item| {
            item.object.metadata.name = Some(own_ssh_secret_name(cargo));
            item
        },
    );
    for item in renamed.iter().chain(cargo.items()) {
        marks::delete(&item.objects(target), &item.key().name, |object| is_copy(object, cargo)).await?;
    }
    Ok(())
}

fn is_copy(object: &DynamicObject, cargo: &Cargo) -> bool {
    mark(object, keys::MOVED_FROM) == cargo.provisioning.object.metadata.uid.as_ref()
}

fn has_same_data(theirs: &DynamicObject, copy: &Item) -> bool {
    theirs.data["data"] == copy.object.data["data"]
}

/// Without owner references, which would be stale, and others' finalizers, which their controllers put back.
fn copy_of(item: &Item, cargo: &Cargo) -> Item {
    let ObjectMeta { name, namespace, labels, annotations, .. } = item.object.metadata.clone();
    let finalizers = Some(item.object.finalizers().iter().filter(|name| *name == keys::FINALIZER).cloned().collect());
    let metadata = ObjectMeta { name, namespace, labels, annotations, finalizers, ..ObjectMeta::default() };
    let mut object =
        DynamicObject { metadata, ..DynamicObject::new("", &item.resource).data(item.object.data.clone()) };
    let marks = object.annotations_mut();
    marks.insert(keys::MOVED_FROM.into(), cargo.provisioning.object.uid().unwrap_or_default());
    if item.resource == host_resource() {
        marks.entry(PAUSED.into()).or_insert(OUR_PAUSE.into());
    }
    Item { object, ..item.clone() }
}

fn own_ssh_secret_name(cargo: &Cargo) -> String {
    format!("{}-ssh-key", cargo.stored.decoded().map_or("", Record::cluster))
}

/// The target often has a Secret of the default name, as the `bpa` plugin gives it one with another key.
async fn rename_ssh_secret(target: &Client, cargo: &Cargo, copies: &mut [Item]) -> Step {
    let is_it = |copy: &&mut Item| copy.resource == kind::<Secret>() && Some(copy.key()) == cargo.ssh_secret();
    let Some(secret) = copies.iter_mut().find(is_it) else { return Ok(()) };
    let theirs = secret.objects(target).get(&secret.key().name).await?;
    if theirs.is_none_or(|theirs| is_copy(&theirs, cargo) || has_same_data(&theirs, secret)) {
        return Ok(());
    }
    let name = own_ssh_secret_name(cargo);
    secret.object.metadata.name = Some(name.clone());
    for Item { resource, object, .. } in copies {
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
async fn require_admitted(target: &Client, copy: &Item) -> Step {
    let mut trial = copy.clone();
    if Objects::of::<Namespace>(target, "").get(&copy.key().namespace).await?.is_none() {
        trial.object.metadata.namespace = Some("default".into());
    }
    match trial.objects(target).rehearse(&trial.object).await {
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
