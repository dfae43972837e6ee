//! An object from the API server, whose fields stay text until they are wanted.
//!
//! Most answers are read for their version alone, and a page of parsed objects would outweigh the whole host index.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, OwnerReference, Time};
use kube::{
    Resource,
    api::{ApiResource, DynamicObject, TypeMeta},
    core::DynamicResourceScope,
};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::{Map, Value, value::RawValue};

#[derive(Clone, Debug, Default)]
pub struct RawObject {
    pub metadata: ObjectMeta,
    types: TypeMeta,
    fields: Vec<(String, Box<RawValue>)>,
}

impl RawObject {
    /// Parses one top-level field, or returns null if there is none of that name.
    pub fn field(&self, name: &str) -> Value {
        self.fields.iter().find(|(known, _)| known == name).map_or(Value::Null, |(_, text)| parse(text))
    }

    pub fn without(mut self, name: &str) -> Self {
        self.fields.retain(|(known, _)| known != name);
        self
    }

    pub fn parse(self) -> DynamicObject {
        let data = Map::from_iter(self.fields.into_iter().map(|(name, text)| (name, parse(&text))));
        // The items of a list of built-in objects do not say what kind they are.
        let types = Some(self.types).filter(|types| !types.kind.is_empty());
        DynamicObject { types, metadata: self.metadata, data: data.into() }
    }
}

fn parse(text: &RawValue) -> Value {
    serde_json::from_str(text.get()).unwrap_or_default()
}

/// Reads `ObjectMeta` without `managedFields`, which can be half of an object. Dropping it is safe, because the server
/// keeps it when an update leaves it out.
#[derive(Deserialize)]
#[serde(remote = "ObjectMeta", rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    generate_name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    owner_references: Option<Vec<OwnerReference>>,
    finalizers: Option<Vec<String>>,
    self_link: Option<String>,
    #[serde(skip)]
    managed_fields: Option<Vec<ManagedFieldsEntry>>,
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for RawObject {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a Kubernetes object")
    }

    fn visit_map<Fields: MapAccess<'de>>(mut self, mut fields: Fields) -> Result<Self, Fields::Error> {
        #[derive(Deserialize)]
        struct Trimmed(#[serde(with = "Metadata")] ObjectMeta);
        while let Some(name) = fields.next_key::<String>()? {
            match name.as_str() {
                "apiVersion" => self.types.api_version = fields.next_value()?,
                "kind" => self.types.kind = fields.next_value()?,
                "metadata" => self.metadata = fields.next_value::<Trimmed>()?.0,
                _ => self.fields.push((name, fields.next_value()?)),
            }
        }
        Ok(self)
    }
}

impl Resource for RawObject {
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
