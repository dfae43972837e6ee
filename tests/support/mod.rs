//! What both test binaries share: running programs, building objects, and reading inventories as Ansible does.

pub mod fixtures;
pub mod inventory;
pub mod program;

use std::fmt::Display;

use serde_json::Value;

/// The items of a JSON array, or none for a field that is absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string, or "" for a field that is absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// One string field of each item of a JSON array.
pub fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    items(list).iter().map(|item| text(&item[field])).collect()
}

/// The item of a JSON array whose `field` is `wanted`, or null.
pub fn find<'a>(list: &'a Value, field: &str, wanted: &str) -> &'a Value {
    items(list).iter().find(|item| item[field] == wanted).unwrap_or(&Value::Null)
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// `base` after a JSON merge patch, except that a null is kept as a value.
pub fn with(mut base: Value, patch: Value) -> Value {
    let Value::Object(fields) = patch else { return patch };
    if !base.is_object() {
        return Value::Object(fields);
    }
    for (key, value) in fields {
        base[&key] = with(base[&key].take(), value);
    }
    base
}

pub fn parse_yaml(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("{error}\n{yaml}"))
}

#[track_caller]
pub fn assert_mentions(message: impl Display, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is missing from: {message}");
    }
}
