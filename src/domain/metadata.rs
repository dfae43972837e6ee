//! What the API server asks of any object's metadata. A plan of a file must not pass what `kubectl apply` would not.

use std::sync::LazyLock;

use kube::api::ObjectMeta;
use regex::Regex;

use super::{is_dns_name, spec::pattern};
use crate::text::clip;

const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

static LABEL_WORD: LazyLock<Regex> = LazyLock::new(|| pattern("^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"));

pub fn check(metadata: &ObjectMeta) -> Result<(), String> {
    let ends = "with a letter or digit at each end";
    if let Some(name) = metadata.name.as_ref().filter(|name| !is_dns_name(name)) {
        return Err(format!(
            "metadata.name: Kubernetes refuses {:?}; use at most 253 lower-case letters, digits, '-' and '.', {ends}",
            clip(name, 100)
        ));
    }
    let is_namespace = |name: &str| name.is_empty() || name.len() <= 63 && is_dns_name(name) && !name.contains('.');
    if let Some(name) = metadata.namespace.as_ref().filter(|name| !is_namespace(name)) {
        return Err(format!(
            "metadata.namespace: Kubernetes refuses {:?}; use at most 63 lower-case letters, digits and '-', {ends}",
            clip(name, 100)
        ));
    }
    for (key, value) in metadata.labels.iter().flatten() {
        check_label(key, value).map_err(|cause| format!("metadata.labels.{}: {cause}", clip(key, 100)))?;
    }
    let mut annotations = metadata.annotations.iter().flatten();
    if annotations.clone().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATION_BYTES {
        return Err(format!(
            "metadata.annotations: they are over the limit of {MAX_ANNOTATION_BYTES} bytes; shorten them"
        ));
    }
    annotations
        .try_for_each(|(key, _)| check_label(&key.to_lowercase(), ""))
        .map_err(|cause| format!("metadata.annotations: {cause}"))
}

pub fn check_label(key: &str, value: &str) -> Result<(), String> {
    let (prefix, name) = key.rsplit_once('/').unwrap_or(("none", key));
    if !is_dns_name(prefix) || !LABEL_WORD.is_match(name) {
        return Err(format!("{key:?} is not a key; write one such as rack or example.com/rack"));
    }
    if !value.is_empty() && !LABEL_WORD.is_match(value) {
        return Err(format!("{value:?} is not a value; use at most 63 letters, digits, '-', '_' and '.'"));
    }
    Ok(())
}
