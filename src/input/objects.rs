//! From documents to objects: flattens lists, and checks that each object can be told by its kind and name.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use kube::api::{DynamicObject, ObjectMeta, TypeMeta};
use serde_json::{Map, Value};

use super::{scalars, spelling};
use crate::{
    crd::{self, schema::Step},
    domain::Key,
    text::closest,
    views::sources::SOURCES,
};

/// Where in a file, and what is wrong there.
pub(super) type Problem = (Vec<Step>, String);

/// How many problems to report: enough to mend a file in one go, and few enough to read.
pub(super) const MAX_PROBLEMS: usize = 20;

/// Kinds that a plan reads besides ours and the sources'.
const OTHER_KINDS_READ: [&str; 3] = ["ConfigMap", "Secret", "Job"];

#[derive(Default)]
pub(super) struct Collector {
    objects: Vec<DynamicObject>,
    /// For each kind and name, its place in `objects` and the file that it came from.
    seen: HashMap<(String, Key), (usize, String)>,
    problems: Vec<Problem>,
    /// The keys in our own resources that kubectl changes unless they are in quotes.
    pub keys_to_quote: HashSet<String>,
}

impl Collector {
    pub fn add(&mut self, file: &str, documents: Vec<Value>) -> Vec<Problem> {
        self.add_items(file, documents, &[], None);
        self.problems.truncate(MAX_PROBLEMS);
        std::mem::take(&mut self.problems)
    }

    pub fn into_objects(self) -> Vec<DynamicObject> {
        self.objects
    }

    /// `implied` is the type of the items of a typed list, which the API server leaves out of them.
    fn add_items(&mut self, file: &str, items: Vec<Value>, parent: &[Step], implied: Option<&TypeMeta>) {
        for (position, item) in items.into_iter().enumerate() {
            let path = [parent, &[Step::Index(position)]].concat();
            match item {
                _ if self.problems.len() >= MAX_PROBLEMS => return,
                Value::Null => {}
                Value::Array(items) => self.add_items(file, items, &path, None),
                Value::Object(fields) if fields.is_empty() => {}
                Value::Object(fields) => {
                    if let Err((steps, message)) = self.add_object(file, fields, &path, implied) {
                        self.problems.push(([path, steps].concat(), message));
                    }
                }
                _ => self.problems.push((path, "not a Kubernetes object; -f takes YAML or JSON manifests".into())),
            }
        }
    }

    fn add_object(
        &mut self,
        file: &str,
        mut fields: Map<String, Value>,
        path: &[Step],
        implied: Option<&TypeMeta>,
    ) -> Result<(), Problem> {
        let types = types(&fields, implied)?;
        if let Some(item_kind) = types.kind.strip_suffix("List")
            && let Some(Value::Array(items)) = fields.get_mut("items")
        {
            let implied = (!item_kind.is_empty()).then(|| TypeMeta { kind: item_kind.into(), ..types.clone() });
            self.add_items(file, std::mem::take(items), &[path, &keys(&["items"])].concat(), implied.as_ref());
            return Ok(());
        }
        let schema = spelling::schema_of(&types)?;
        let mut data = Value::Object(fields);
        if let Some(schema) = schema {
            let problems = spelling::unknown_fields(&data, schema).into_iter();
            self.problems.extend(problems.map(|(steps, message)| ([path, &steps].concat(), message)));
            scalars::read_as_kubectl(&mut data, &mut self.keys_to_quote);
        }

        let metadata = data["metadata"].take();
        if let Value::Object(fields) = &mut data {
            fields.retain(|name, _| !["apiVersion", "kind", "metadata"].contains(&name.as_str()));
        }
        let kind = types.kind.clone();
        let mut object = DynamicObject { types: Some(types), metadata: ObjectMeta::default(), data };
        let is_read = schema.is_some()
            || OTHER_KINDS_READ.contains(&kind.as_str())
            || SOURCES.iter().any(|source| crd::is_kind(&object, &(source.resource)()));
        match read_metadata(metadata) {
            Ok(metadata) => object.metadata = metadata,
            Err(problem) if is_read => return Err(problem),
            // The faults of a kind that no plan reads are none of our business.
            Err(_) => return Ok(()),
        }
        if is_read {
            if object.metadata.name.as_ref().or(object.metadata.generate_name.as_ref()).is_none_or(String::is_empty) {
                return Err((keys(&["metadata"]), format!("this {kind} has no metadata.name")));
            }
            if object.metadata.name.is_some() && self.is_repeat(file, kind, &object)? {
                return Ok(());
            }
        }
        self.objects.push(object);
        Ok(())
    }

    /// Whether the same object has been read before. A copy that differs is an error, as either one might be meant.
    fn is_repeat(&mut self, file: &str, kind: String, object: &DynamicObject) -> Result<bool, Problem> {
        match self.seen.entry((kind, Key::of(object))) {
            Entry::Vacant(vacancy) => {
                vacancy.insert((self.objects.len(), file.into()));
                Ok(false)
            }
            Entry::Occupied(first) if self.objects[first.get().0] == *object => Ok(true),
            Entry::Occupied(first) => {
                let ((kind, key), (_, file)) = (first.key(), first.get());
                let message = format!("{kind} {key} differs from an earlier one in {file}; rename or remove one");
                Err((keys(&["metadata", "name"]), message))
            }
        }
    }
}

fn types(fields: &Map<String, Value>, implied: Option<&TypeMeta>) -> Result<TypeMeta, Problem> {
    let field = |name: &str, implied: Option<&str>| {
        let value = fields.get(name).and_then(Value::as_str).or(implied).filter(|value| !value.is_empty());
        value.map(str::to_owned).ok_or_else(|| {
            match fields.keys().find(|key| *key != name && closest(key, [name]).is_some()) {
                Some(misspelt) => (keys(&[misspelt]), format!("unknown field `{misspelt}`; write `{name}`")),
                None => (Vec::new(), format!("not a Kubernetes object: it has no `{name}`")),
            }
        })
    };
    let kind = field("kind", implied.map(|types| &*types.kind))?;
    let implied_version = if kind == "List" { Some("v1") } else { implied.map(|types| &*types.api_version) };
    Ok(TypeMeta { api_version: field("apiVersion", implied_version)?, kind })
}

fn read_metadata(mut metadata: Value) -> Result<ObjectMeta, Problem> {
    // `labels:` or `cluster:` with nothing after it is null, which kubectl leaves out.
    for map in ["labels", "annotations"] {
        if let Some(Value::Object(entries)) = metadata.get_mut(map) {
            entries.retain(|_, value| !value.is_null());
        }
    }
    serde_path_to_error::deserialize(&metadata).map(Option::unwrap_or_default).map_err(|error| {
        spelling::metadata_problem(&metadata).unwrap_or_else(|| (keys(&["metadata"]), format!("metadata.{error}")))
    })
}

pub(super) fn keys(names: &[&str]) -> Vec<Step> {
    names.iter().map(|&name| Step::Key(name.into())).collect()
}
