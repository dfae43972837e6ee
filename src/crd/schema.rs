//! Compares a value with a JSON schema, and says in a user's words what to write instead.

use std::fmt;

use regex::Regex;
use serde_json::Value;

use super::items;
use crate::text::{clip, closest, letters, list};

/// The key of our own advice in a schema that is no CRD's.
pub const ADVICE: &str = "x-advice";

/// One step from a value to a value inside it.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Key(String),
    Index(usize),
}

/// It prints as `PATH: CAUSE; FIX`.
pub struct Mismatch<'a> {
    pub path: Vec<Step>,
    pub kind: MismatchKind<'a>,
    value: &'a Value,
    /// For an unknown field, the schema of the object that has it.
    schema: &'a Value,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MismatchKind<'a> {
    UnknownField(&'a str),
    MissingField(&'a str),
    Type,
    Value,
    Size { limit: u64, unit: &'static str },
}

/// `root` is the path of the value itself. A field that is null counts as absent, as it does to the API server.
pub fn mismatches<'a>(root: &[&str], value: &'a Value, schema: &'a Value) -> Vec<Mismatch<'a>> {
    let mut found = Vec::new();
    check(&mut root.iter().map(|&name| Step::Key(name.into())).collect(), value, schema, &mut found);
    found
}

fn check<'a>(path: &mut Vec<Step>, value: &'a Value, schema: &'a Value, found: &mut Vec<Mismatch<'a>>) {
    if !schema.is_object() || value.is_null() && schema["nullable"] == true {
        return;
    }
    if let Some(kind) = own_mismatch(value, schema) {
        found.push(Mismatch { path: path.clone(), kind, value, schema });
        if kind == MismatchKind::Type {
            return;
        }
    }
    for (position, item) in items(value).iter().enumerate() {
        path.push(Step::Index(position));
        check(path, item, &schema["items"], found);
        path.pop();
    }
    for (name, inner) in value.as_object().into_iter().flatten() {
        path.push(Step::Key(name.clone()));
        match schema["properties"].as_object().map(|known| known.get(name)) {
            Some(None) => found.push(Mismatch {
                path: path.clone(),
                kind: MismatchKind::UnknownField(name),
                value: inner,
                schema,
            }),
            Some(Some(_)) if inner.is_null() => {}
            Some(Some(field)) => check(path, inner, field, found),
            None => check(path, inner, &schema["additionalProperties"], found),
        }
        path.pop();
    }
    let required = items(&schema["required"]).iter().filter_map(Value::as_str);
    for name in required.filter(|&name| value[name].is_null()) {
        found.push(Mismatch { path: path.clone(), kind: MismatchKind::MissingField(name), value, schema });
    }
}

fn own_mismatch(value: &Value, schema: &Value) -> Option<MismatchKind<'static>> {
    let has_type = |wanted: &Value| match wanted.as_str() {
        Some("string") => value.is_string(),
        Some("integer") => value.is_i64() || value.is_u64(),
        Some("number") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        _ => items(wanted).is_empty(),
    };
    if !has_type(&schema["type"]) && !items(&schema["type"]).iter().any(has_type) {
        return Some(MismatchKind::Type);
    }
    let is_outside = |number: f64| {
        schema["minimum"].as_f64().is_some_and(|least| number < least)
            || schema["maximum"].as_f64().is_some_and(|most| number > most)
    };
    let pattern = schema["pattern"].as_str().and_then(|pattern| Regex::new(pattern).ok());
    if schema["enum"].as_array().is_some_and(|choices| !choices.contains(value))
        || value.as_f64().or_else(|| value.as_str()?.parse().ok()).is_some_and(is_outside)
        || pattern.zip(value.as_str()).is_some_and(|(pattern, text)| !pattern.is_match(text))
    {
        return Some(MismatchKind::Value);
    }
    let (size, bound, unit) = match value {
        Value::String(text) => (text.chars().count(), "maxLength", "characters"),
        Value::Array(items) => (items.len(), "maxItems", "items"),
        Value::Object(fields) => (fields.len(), "maxProperties", "entries"),
        _ => return None,
    };
    schema[bound].as_u64().filter(|&limit| size as u64 > limit).map(|limit| MismatchKind::Size { limit, unit })
}

pub fn path_text(path: &[Step]) -> String {
    let step = |(position, step): (usize, &Step)| match step {
        Step::Key(name) if position == 0 => clip(name, 100),
        Step::Key(name) => format!(".{}", clip(name, 100)),
        Step::Index(index) => format!("[{index}]"),
    };
    path.iter().enumerate().map(step).collect()
}

impl Mismatch<'_> {
    fn known_fields(&self) -> Vec<&str> {
        self.schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect()
    }

    /// The field that an unknown one is a misspelling of.
    pub fn meant_field(&self) -> Option<&str> {
        let MismatchKind::UnknownField(written) = self.kind else { return None };
        closest(written, self.known_fields())
    }

    pub fn fix(&self) -> String {
        match self.kind {
            MismatchKind::UnknownField(written) => {
                // `mac` for `mac-address`, or `plugins` for `KUDPlugins`, as long as only one name fits.
                let known = self.known_fields();
                let mut longer = known
                    .iter()
                    .copied()
                    .filter(|name| written.len() >= 3 && letters(name).contains(&letters(written)));
                match self.meant_field().or_else(|| longer.next().filter(|_| longer.next().is_none())) {
                    Some(name) => format!("write `{name}`"),
                    None => format!("check its indentation, or use one of {}", clip(&known.join(", "), 400)),
                }
            }
            MismatchKind::MissingField(_) => "add it".into(),
            MismatchKind::Size { .. } => "shorten it".into(),
            MismatchKind::Type | MismatchKind::Value => self.form_to_write(),
        }
    }

    fn form_to_write(&self) -> String {
        let (value, schema) = (self.value, self.schema);
        let choices = Vec::from_iter(items(&schema["enum"]).iter().filter_map(Value::as_str));
        if !choices.is_empty() {
            return match value.as_str().and_then(|text| closest(text, choices.iter().copied())) {
                Some(meant) => format!("write `{meant}`"),
                None => format!("write one of {}", list(choices.iter().filter(|choice| !choice.is_empty()), ", ")),
            };
        }
        let rule = schema["x-kubernetes-validations"][0]["message"].as_str();
        let advice = schema[ADVICE].as_str().or_else(|| Some(rule?.split_once("; ")?.1));
        let is_quoted = value.as_str().and_then(|text| text.parse().ok()).is_some_and(|bare: Value| {
            !bare.is_string() && !bare.is_array() && !bare.is_object() && own_mismatch(&bare, schema).is_none()
        });
        match (schema["type"].as_str().unwrap_or_default(), value, advice) {
            _ if is_quoted => "write it without quotes".into(),
            ("string", Value::Bool(_) | Value::Number(_), None) => "put the value in quotes".into(),
            ("string", Value::Bool(_) | Value::Number(_), Some(advice)) => {
                format!("put the value in quotes, and {advice}")
            }
            (_, Value::Array(only), _) if only.len() == 1 && own_mismatch(&only[0], schema).is_none() => {
                format!("write {}, with no brackets and no dash", shown(&only[0]))
            }
            ("array", Value::String(text), _) if schema["items"]["type"] != "object" => {
                format!("write {}", shown(&text.split([',', ' ']).filter(|word| !word.is_empty()).collect()))
            }
            ("array", ..) if schema[ADVICE].is_null() => format!("write a list, as `{}`", sketch(schema)),
            ("object", ..) if schema[ADVICE].is_null() => format!("write a map, as `{}`", sketch(schema)),
            (.., Some(advice)) => advice.into(),
            ("boolean", ..) => "write true or false".into(),
            ("integer" | "number", ..) => match (schema["minimum"].as_f64(), schema["maximum"].as_f64()) {
                (Some(least), Some(most)) => format!("write a number from {least} to {most}"),
                (Some(least), None) => format!("write a number of at least {least}"),
                _ => "write a number".into(),
            },
            _ => "write one plain value".into(),
        }
    }
}

impl fmt::Display for Mismatch<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match (self.kind, self.value) {
            (MismatchKind::UnknownField(_), _) => "unknown field".into(),
            (MismatchKind::MissingField(name), _) => format!("`{name}` is missing"),
            (MismatchKind::Size { limit, unit }, _) => format!("it is over the limit of {limit} {unit}"),
            (_, Value::Null) => "it has no value".into(),
            (_, Value::Array(_)) => "it cannot be a list".into(),
            (_, Value::Object(_)) => "it cannot be a map".into(),
            (MismatchKind::Type, Value::Number(number)) => format!("it cannot be the number {number}"),
            (_, value) => format!("it cannot be {}", shown(value)),
        };
        write!(out, "{}: {cause}; {}", path_text(&self.path), self.fix())
    }
}

fn shown(value: &Value) -> String {
    clip(&value.to_string(), 100)
}

/// The outline of a value in YAML's flow style.
fn sketch(schema: &Value) -> String {
    let required = items(&schema["required"]);
    match (schema["type"].as_str(), schema["properties"].as_object()) {
        (Some("array"), _) => format!("[{}]", sketch(&schema["items"])),
        (_, Some(fields)) => {
            let names = fields.keys().filter(|name| required.is_empty() || required.iter().any(|it| it == *name));
            format!("{{{}}}", Vec::from_iter(names.take(4).map(|name| format!("{name}: ..."))).join(", "))
        }
        (Some("object"), None) => format!("{{NAME: {}}}", sketch(&schema["additionalProperties"])),
        _ => "VALUE".into(),
    }
}
