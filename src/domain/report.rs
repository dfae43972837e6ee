//! What a running Job tells the operator, through an annotation on the one Secret that it may write.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Mac;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub job: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub host_keys: HostKeys,
    /// Why the kubeconfig that the installer left was not published.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig_refused: Option<String>,
}

/// Each machine's SSH public keys, as `TYPE BASE64`.
pub type HostKeys = BTreeMap<Mac, Vec<String>>;

/// Reads a `known_hosts` file whose names are MACs. Any other line is passed over.
pub fn parse_known_hosts(text: &str) -> HostKeys {
    let is_plain = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=@.-".contains(&byte));
    let mut keys = HostKeys::new();
    for line in text.lines() {
        if let [name, kind, key, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
            && let Ok(mac) = name.parse()
            && is_plain(kind)
            && is_plain(key)
        {
            keys.entry(mac).or_default().push(format!("{kind} {key}"));
        }
    }
    keys
}

/// Keys are filed under the MAC, as SSH's `HostKeyAlias`, so that a pin follows its machine to a new address.
pub fn render_known_hosts(keys: &HostKeys) -> String {
    let lines = keys.iter().flat_map(|(mac, keys)| {
        let alias = mac.to_string().replace(':', "");
        keys.iter().map(move |key| format!("{alias} {key}\n"))
    });
    lines.collect()
}
