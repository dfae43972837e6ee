//! What only the running operator knows, published on its Lease for `bpa check`.

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Context;
use crate::{crd::InstallerKind, domain::SourceState};

/// The key of the reporter's image in [`Summary::images`]. The other keys are installers.
pub const REPORTER: &str = "reporter";

#[derive(Serialize, Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    pub version: String,
    /// The unsynced watch or missing permission that keeps the operator from reconciling.
    pub blocked_by: Option<String>,
    /// The namespaces whose Provisionings it acts on. An empty list means all.
    pub namespaces: Vec<String>,
    pub sources: BTreeMap<String, SourceState>,
    /// The image of each enabled installer, and of the reporter.
    pub images: BTreeMap<String, String>,
    pub image_pull_secrets: Vec<String>,
}

pub(super) fn of(context: &Context) -> String {
    let installers = &context.settings.installers;
    let enabled = InstallerKind::value_variants().iter().filter(|kind| !installers.disabled.contains(kind));
    let images = enabled.map(|&kind| (kind.to_string(), installers.image(kind).into()));
    let sources =
        context.shared_index.index().sources().map(|(instance, state)| (instance.to_string(), state.clone())).collect();
    let summary = Summary {
        version: env!("CARGO_PKG_VERSION").into(),
        blocked_by: context.state.unsynced(),
        namespaces: context.settings.namespaces.clone(),
        sources,
        images: images.chain([(REPORTER.into(), installers.reporter_image().into())]).collect(),
        image_pull_secrets: installers.image_pull_secrets.clone(),
    };
    json!(summary).to_string()
}
