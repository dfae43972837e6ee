//! The usual slips in `masters` and `workers`, whose form is unlike that of other lists in Kubernetes.

use serde_json::{Map, Value};

use super::items;
use crate::text::clip;

const MAC: &str = "mac-address";

/// The first item that is not `NAME: {FIELDS}`, with the line to write in its place. `schema` is the spec's.
pub fn slip(spec: &Value, schema: &Value) -> Option<String> {
    ["masters", "workers"].into_iter().find_map(|list| match &spec[list] {
        Value::Null => None,
        Value::Array(entries) => entries.iter().enumerate().find_map(|(position, entry)| {
            Some(format!("spec.{list}[{position}]: {}", entry_slip(list, entry, schema)?))
        }),
        other => {
            Some(format!("spec.{list}: it must be a list; write each node on a line of its own, as {}", form(other)))
        }
    })
}

fn entry_slip(list: &str, entry: &Value, schema: &Value) -> Option<String> {
    let Some(fields) = entry.as_object() else {
        return Some(format!("a node needs its name and its MAC; write {}", form(entry)));
    };
    let (key, _) = fields.iter().find(|(_, node)| !node.is_object() && !node.is_null())?;
    Some(if fields.len() > 1 && schema["properties"].get(key).is_some() {
        format!("`{key}` is indented as a part of this node; move it left, in line with `{list}:`")
    } else {
        format!("a node is its name, with its fields indented below that or in braces; write {}", form(entry))
    })
}

/// The right form, with as much of the name and the MAC as can be made out.
fn form(entry: &Value) -> String {
    let (name, mac) = match entry {
        Value::Object(fields) => name_and_mac(fields),
        Value::String(text) if text.contains(':') => (None, Some(text.as_str())),
        other => (other.as_str(), None),
    };
    format!("`- {}: {{{MAC}: \"{}\"}}`", clip(name.unwrap_or("NAME"), 70), clip(mac.unwrap_or("MAC"), 40))
}

fn name_and_mac(fields: &Map<String, Value>) -> (Option<&str>, Option<&str>) {
    let is_mac_key = |key: &str| key.to_lowercase().replace(['-', '_'], "").trim_end_matches("address") == "mac";
    let mac = fields.iter().find(|(key, _)| is_mac_key(key)).and_then(|(_, mac)| mac.as_str());
    if let Some(name) = ["name", "hostname"].into_iter().find_map(|key| fields.get(key)?.as_str()) {
        return (Some(name), mac);
    }
    let Some((name, node)) = fields.iter().find(|(key, _)| !is_mac_key(key)) else { return (None, mac) };
    let node = items(node).first().unwrap_or(node);
    (Some(name), mac.or(node.as_str()).or(node[MAC].as_str()))
}
