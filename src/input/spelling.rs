//! Finds misspelt kinds and fields in our own resources. The CRDs' schemas say what the right names are.

use std::sync::LazyLock;

use kube::{
    CustomResourceExt,
    api::{ApiResource, ObjectMeta, TypeMeta},
};
use serde_json::{Map, Value, json};

use super::{
    lines::Step,
    objects::{Problem, keys},
};
use crate::{
    crd::{ClusterBackup, ClusterRestore, Provisioning, Software, provisioning_crd},
    views::sources::SOURCES,
};

/// A name within this edit distance of a known one is taken for a typo.
const MAX_EDITS: usize = 2;

static OUR_KINDS: LazyLock<[(ApiResource, Value); 4]> = LazyLock::new(|| {
    [
        kind::<Provisioning>(provisioning_crd()),
        kind::<Software>(json!(Software::crd())),
        kind::<ClusterBackup>(json!(ClusterBackup::crd())),
        kind::<ClusterRestore>(json!(ClusterRestore::crd())),
    ]
});

fn kind<Kind: CustomResourceExt>(crd: Value) -> (ApiResource, Value) {
    // Status is ours to write, and another version of the operator may have written other fields.
    let schema = json!({"properties": {
        "apiVersion": {},
        "kind": {},
        "metadata": schemars::schema_for!(ObjectMeta),
        "spec": crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
        "status": {},
    }});
    (Kind::api_resource(), schema)
}

/// Returns the schema if the kind is ours, and `None` if it is another project's. A misspelt kind is an error.
pub(super) fn schema_of(types: &TypeMeta) -> Result<Option<&'static Value>, Problem> {
    let ours = &OUR_KINDS[0].0;
    let group = types.api_version.split('/').next().unwrap_or_default();
    // Other groups have a Provisioning too, Metal3's on OpenShift among them.
    if closest(group, [ours.group.as_str()]).is_none() {
        return near_miss(types).map_or(Ok(None), Err);
    }
    if types.api_version != ours.api_version {
        let message = format!("unknown apiVersion `{}`; write `{}`", types.api_version, ours.api_version);
        return Err((keys(&["apiVersion"]), message));
    }
    match OUR_KINDS.iter().find(|(resource, _)| resource.kind == types.kind) {
        Some((_, schema)) => Ok(Some(schema)),
        None => {
            let kinds = OUR_KINDS.each_ref().map(|(resource, _)| resource.kind.as_str());
            Err(unknown_kind(types, closest(&types.kind, kinds).unwrap_or(&kinds.join("` or `"))))
        }
    }
}

/// A misspelt list or host would otherwise pass for an unrelated kind, and its machines would be missed.
fn near_miss(types: &TypeMeta) -> Option<Problem> {
    let read = SOURCES.iter().map(|source| (source.resource)()).map(|resource| (resource.api_version, resource.kind));
    let mut known = read.chain([("v1".into(), "List".into())]);
    let is_meant = |(version, kind): &(String, String)| {
        *version == types.api_version && *kind != types.kind && closest(&types.kind, [kind.as_str()]).is_some()
    };
    known.find(is_meant).map(|(_, kind)| unknown_kind(types, &kind))
}

fn unknown_kind(types: &TypeMeta, right: &str) -> Problem {
    (keys(&["kind"]), format!("unknown kind `{}`; write `{right}`", types.kind))
}

pub(super) fn unknown_fields(object: &Map<String, Value>, schema: &Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    check_fields(object, schema, &[], &mut problems);
    problems
}

fn check_fields(fields: &Map<String, Value>, schema: &Value, path: &[Step], problems: &mut Vec<Problem>) {
    for (name, value) in fields {
        let inner_path = [path, &keys(&[name])].concat();
        match schema["properties"].as_object() {
            Some(known) if !known.contains_key(name) => {
                let advice = advice(name, known.keys().map(String::as_str).collect());
                problems.push((inner_path, format!("unknown field `{name}`{}; {advice}", place(path))));
            }
            Some(known) => check_value(value, &known[name], &inner_path, problems),
            None => check_value(value, &schema["additionalProperties"], &inner_path, problems),
        }
    }
}

/// A value of the wrong type finds no schema for its parts, and so is left for the planner to refuse.
fn check_value(value: &Value, schema: &Value, path: &[Step], problems: &mut Vec<Problem>) {
    match value {
        _ if !schema.is_object() => {}
        Value::Object(fields) => check_fields(fields, schema, path, problems),
        Value::Array(items) => {
            for (position, item) in items.iter().enumerate() {
                check_value(item, &schema["items"], &[path, &[Step::Index(position)]].concat(), problems);
            }
        }
        _ => {}
    }
}

fn place(path: &[Step]) -> String {
    let step = |(position, step): (usize, &Step)| match step {
        Step::Key(name) if position == 0 => format!(" in {name}"),
        Step::Key(name) => format!(".{name}"),
        Step::Index(index) => format!("[{index}]"),
    };
    path.iter().enumerate().map(step).collect()
}

fn advice(written: &str, known: Vec<&str>) -> String {
    // `mac` for `mac-address`, or `plugins` for `KUDPlugins`, as long as only one name fits.
    let mut longer =
        known.iter().copied().filter(|name| written.len() >= 3 && letters(name).contains(&letters(written)));
    match closest(written, known.iter().copied()).or_else(|| longer.next().filter(|_| longer.next().is_none())) {
        Some(name) => format!("write `{name}`"),
        None => format!("check its indentation, or use one of {}", known.join(", ")),
    }
}

/// The name that `written` is a misspelling of. Case and punctuation count for nothing.
pub(super) fn closest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = letters(written);
    let edits = |name: &'a str| {
        let candidate = letters(name);
        let allowed = MAX_EDITS.min(candidate.len() / 3);
        let is_near = written.len().abs_diff(candidate.len()) <= allowed;
        is_near.then(|| strsim::osa_distance(&written, &candidate)).filter(|&edits| edits <= allowed).zip(Some(name))
    };
    known.into_iter().filter_map(edits).min().map(|(_, name)| name)
}

fn letters(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
