//! The fields that the Provisioning has gained since the first release, whose public types cannot grow.
//!
//! Each type here stands beside a released one, and has only the new fields and those that lead to them. Every field is
//! optional. `graft.rs` joins the two. Doc comments of new fields are the text of `kubectl explain`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FirstBoot;

/// Beside `ProvisioningSpec`.
#[derive(CustomResource, JsonSchema, Serialize, Deserialize, Clone, Debug, Default)]
#[kube(group = "bpa.akraino.org", version = "v1alpha1", kind = "Provisioning", root = "ProvisioningAdditions")]
#[serde(rename_all = "camelCase")]
pub struct SpecAdditions {
    pub pools: Option<Vec<PoolAdditions>>,
}

/// Beside `PoolSpec`.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default)]
#[serde(rename_all = "camelCase")]
pub struct PoolAdditions {
    pub bare_metal: Option<BareMetalAdditions>,
}

/// Beside `BareMetalPool`.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default)]
#[serde(rename_all = "camelCase")]
pub struct BareMetalAdditions {
    /// With an image: what it reads at first boot, cloud-init (the default) or ignition.
    pub first_boot: Option<FirstBoot>,
}
