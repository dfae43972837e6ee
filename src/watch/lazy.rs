//! An object whose spec and status stay text until they are wanted.
//!
//! A page of parsed hosts would take several times the memory of the whole index, and most pods are of no interest.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::{
    Resource,
    api::{ApiResource, DynamicObject},
    core::DynamicResourceScope,
};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, value::RawValue};

#[derive(Clone, Debug, Deserialize)]
pub struct Lazy {
    #[serde(deserialize_with = "metadata")]
    pub metadata: ObjectMeta,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

/// Passes over the rest, and so over `managedFields`, which can be half of an object.
fn metadata<'de, D: Deserializer<'de>>(input: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Used {
        name: Option<String>,
        namespace: Option<String>,
        resource_version: Option<String>,
        deletion_timestamp: Option<Time>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
    }
    let Used { name, namespace, resource_version, deletion_timestamp, labels, annotations } = Used::deserialize(input)?;
    Ok(ObjectMeta {
        name,
        namespace,
        resource_version,
        deletion_timestamp,
        labels,
        annotations,
        ..ObjectMeta::default()
    })
}

fn parse(text: Option<&RawValue>) -> Value {
    text.and_then(|text| serde_json::from_str(text.get()).ok()).unwrap_or_default()
}

impl Lazy {
    pub fn status(&self) -> Value {
        parse(self.status.as_deref())
    }

    pub fn parse(self) -> DynamicObject {
        let data = Map::from_iter([("spec".into(), parse(self.spec.as_deref())), ("status".into(), self.status())]);
        DynamicObject { types: None, metadata: self.metadata, data: data.into() }
    }
}

impl Resource for Lazy {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
