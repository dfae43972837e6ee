//! Carries the fields that a later release has added, at any depth, from the record that was read to the one written.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UnknownFields {
    own: Map<String, Value>,
    /// Those of the objects inside this one, by [`slot`].
    nested: BTreeMap<String, Self>,
}

impl UnknownFields {
    /// What `stored` has and `known` lacks, where `known` is `stored` after a trip through our types.
    pub fn between(stored: &Value, known: &Value) -> Self {
        let children: Vec<(&str, &Value, Option<&Value>)> = match stored {
            Value::Object(fields) => fields.iter().map(|(name, value)| (&**name, value, known.get(name))).collect(),
            Value::Array(items) => items.iter().enumerate().map(|(at, item)| ("", item, known.get(at))).collect(),
            _ => Vec::new(),
        };
        let mut unknown = Self::default();
        for (name, stored, known) in children {
            match known.map(|known| (known, Self::between(stored, known))) {
                None => drop(unknown.own.insert(name.into(), stored.clone())),
                Some((known, inner)) if inner != Self::default() => {
                    drop(unknown.nested.insert(slot(name, known), inner))
                }
                Some(_) => {}
            }
        }
        unknown
    }

    /// Puts each field back into the object that it came from, if that object still exists.
    pub fn restore(&self, json: &mut Value) {
        let restore_child = |name: &str, child: &mut Value| {
            self.nested.get(&slot(name, child)).into_iter().for_each(|inner| inner.restore(child));
        };
        match json {
            _ if *self == Self::default() => {}
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(name, child)| restore_child(name, child));
                for (name, value) in &self.own {
                    fields.entry(name).or_insert_with(|| value.clone());
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| restore_child("", item)),
            _ => {}
        }
    }
}

/// Names an object by its key and by what it is about, so that a field follows its machine or run when a list changes,
/// and never passes to another.
fn slot(name: &str, object: &Value) -> String {
    let identity = [&object["run"]["number"], &object["mac"], &object["name"]].into_iter().find(|part| !part.is_null());
    format!("{name}/{}", identity.unwrap_or(&Value::Null))
}
