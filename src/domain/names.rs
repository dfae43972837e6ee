//! Names that users give to nodes and clusters, and the names of the objects that follow from them.

use std::{fmt, str::FromStr};

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::crd::InstallerKind;

/// The longest label value, and so the longest Job name.
const MAX_LABEL: usize = 63;
const MAX_OBJECT_NAME: usize = 253;

/// A name that is safe as a host name, a Node's name and a word in an inventory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct NodeName(String);

impl TryFrom<String> for NodeName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.len() > MAX_LABEL || !is_dns_name(&name) {
            Err(format!("{name:?} cannot be a host name; use at most 63 lower-case letters, digits, '-' and '.'"))
        } else if ["all", "ungrouped", "localhost"].contains(&name.as_str()) {
            Err(format!("{name:?} has a meaning of its own to Ansible; choose another name"))
        } else {
            Ok(Self(name))
        }
    }
}

impl FromStr for NodeName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        name.to_owned().try_into()
    }
}

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// Whether this is an RFC 1123 subdomain, as most Kubernetes names must be.
pub fn is_dns_name(name: &str) -> bool {
    let is_label = |label: &str| {
        let is_plain = label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        is_plain && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    name.len() <= MAX_OBJECT_NAME && name.split('.').all(is_label)
}

/// For a host that is no valid address. No top-level domain is a number.
pub fn is_mistyped_address(host: &str) -> bool {
    host.rsplit('.').next().is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Ten hex digits that stand for a value. Stored and compared across releases, so the method must not change.
pub fn short_hash(value: &impl Serialize) -> String {
    let json = serde_json::to_vec(value).unwrap_or_default();
    digest(&SHA256, &json).as_ref()[..5].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `stem` then `suffix`. Where that is too long, the stem is cut and a hash keeps it distinct.
fn fitted(stem: &str, suffix: &str, limit: usize) -> String {
    if stem.len() + suffix.len() <= limit {
        return format!("{stem}{suffix}");
    }
    let hash = short_hash(&stem);
    let kept = &stem[..stem.floor_char_boundary(limit - suffix.len() - hash.len() - 1)];
    format!("{}-{hash}{suffix}", kept.trim_end_matches(['-', '.']))
}

/// The cluster's name for a Provisioning without a `cluster` label.
pub fn default_cluster_name(provisioning: &str) -> String {
    fitted(provisioning, "", MAX_LABEL)
}

/// Named after the Provisioning, not the cluster, so that it is still found when the label is edited.
pub fn record_name(provisioning: &str) -> String {
    fitted(provisioning, "-record", MAX_OBJECT_NAME)
}

/// Holds the first-boot data of a BareMetalHost that we image.
pub fn first_boot_secret_name(host: &str) -> String {
    fitted(host, "-bpa-first-boot", MAX_OBJECT_NAME)
}

/// It has no dots, which KubeVirt's providerID cannot hold.
pub fn vm_name(cluster: &str, node: &NodeName) -> String {
    let name = format!("{cluster}-{node}");
    let suffix = if name.contains('.') { format!("-{}", short_hash(&name)) } else { String::new() };
    fitted(&name.replace('.', "-"), &suffix, MAX_LABEL)
}

pub fn inventory_name(cluster: &str) -> String {
    format!("{cluster}-inventory")
}

pub fn address_map_name(cluster: &str) -> String {
    format!("{cluster}-configmap")
}

pub fn kubeconfig_name(cluster: &str) -> String {
    format!("{cluster}-kubeconfig")
}

pub fn cloud_provider_name(cluster: &str) -> String {
    format!("{cluster}-kccm")
}

pub fn reporter_name(cluster: &str) -> String {
    format!("{cluster}-reporter")
}

/// A run always gets the same name, so that creating its Job twice is harmless.
pub fn job_name(installer: InstallerKind, cluster: &str, run: i32) -> String {
    // The hash keeps run 2 of `edge` apart from run 1 of `edge-2`.
    let suffix = if run == 1 { String::new() } else { format!("-{run}-{}", short_hash(&(cluster, run))) };
    fitted(&format!("{installer}-{cluster}"), &suffix, MAX_LABEL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_that_differ_at_the_end_get_distinct_valid_jobs() {
        for run in [1, 2, 100_000] {
            let [a, b] = ["a", "b"].map(|end| job_name(InstallerKind::Kud, &format!("{}{end}", "x.".repeat(31)), run));
            assert_ne!(a, b);
            assert!(a.len() <= 63 && is_dns_name(&a), "{a}");
        }
    }

    #[test]
    fn a_later_run_cannot_take_another_clusters_first_name() {
        assert_eq!(job_name(InstallerKind::Kud, "edge-2", 1), "kud-edge-2");
        assert!(job_name(InstallerKind::Kud, "edge", 2).starts_with("kud-edge-2-"));
    }

    #[test]
    fn the_hash_is_the_start_of_the_sha256_of_the_json() {
        // printf 1 | sha256sum
        assert_eq!(short_hash(&1), "6b86b273ff");
    }

    #[test]
    fn node_names_that_ansible_would_read_as_syntax_are_refused() {
        for name in ["w[1:3]", "h:2222", "a b", "#a", "Master", "a..b", "a.-b", "", "all", "a\nb"] {
            assert!(name.parse::<NodeName>().is_err(), "{name:?}");
        }
    }
}
