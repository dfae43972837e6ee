//! The Software resource as users write it. Doc comments here are the text of `kubectl explain`.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their type")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The packages to install, by role.
#[derive(CustomResource, JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "bpa.akraino.org",
    version = "v1alpha1",
    kind = "Software",
    plural = "softwares",
    namespaced,
    shortname = "sw",
    status = "SoftwareStatus",
    doc = "Operating-system packages for the nodes of the cluster that the label `cluster` names.",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".metadata.labels.cluster"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SoftwareSpec {
    /// Packages for the masters. Each item is a name, or `NAME: {version: "1.5"}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "package_list")]
    pub master_software: Option<Vec<Value>>,
    /// Packages for the workers. Each item is a name, or `NAME: {version: "1.5"}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "package_list")]
    pub worker_software: Option<Vec<Value>>,
}

/// A structural schema cannot say "a string or a map", so the controller checks the items.
fn package_list(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "nullable": true, "maxItems": 200, "items": {"x-kubernetes-preserve-unknown-fields": true}})
}

/// What has been installed where.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct SoftwareStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready, Reconciling and Stalled, as in kstatus.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The result for each node that is to have packages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<SoftwareNodeStatus>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct SoftwareNodeStatus {
    /// The node's name.
    pub name: String,
    /// Pending, Installed or Failed.
    pub result: String,
    /// The Job that gave the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}
