//! The Handlebars templates: built in, strict, and with every value escaped for its destination.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use anyhow::Context as _;
use handlebars::{Handlebars, no_escape};
use parking_lot::Mutex;
use serde_json::Value;

pub const JOB: &str = "job.yaml.hbs";
pub const KUBEVIRT: &str = "kubevirt.yaml.hbs";
pub const VIRTLET: &str = "virtlet.yaml.hbs";
pub const CLOUD_PROVIDER: &str = "cloud-provider.yaml.hbs";
pub const MACS_FLAVOR: &str = "flavors/macs.yaml.hbs";
pub const METAL3_FLAVOR: &str = "flavors/metal3.yaml.hbs";
pub const LIBVIRT_FLAVOR: &str = "flavors/libvirt.yaml.hbs";
pub const VIRTLET_FLAVOR: &str = "flavors/virtlet.yaml.hbs";
pub const KUBEVIRT_FLAVOR: &str = "flavors/kubevirt.yaml.hbs";
pub const LIBVIRT_DOMAIN: &str = "libvirt-domain.xml.hbs";
pub const LIBVIRT_VOLUME: &str = "libvirt-volume.xml.hbs";
const BUILT_IN: &[(&str, &str)] = &[
    (JOB, include_str!("../templates/job.yaml.hbs")),
    (KUBEVIRT, include_str!("../templates/kubevirt.yaml.hbs")),
    (VIRTLET, include_str!("../templates/virtlet.yaml.hbs")),
    (CLOUD_PROVIDER, include_str!("../templates/cloud-provider.yaml.hbs")),
    (MACS_FLAVOR, include_str!("../templates/flavors/macs.yaml.hbs")),
    (METAL3_FLAVOR, include_str!("../templates/flavors/metal3.yaml.hbs")),
    (LIBVIRT_FLAVOR, include_str!("../templates/flavors/libvirt.yaml.hbs")),
    (VIRTLET_FLAVOR, include_str!("../templates/flavors/virtlet.yaml.hbs")),
    (KUBEVIRT_FLAVOR, include_str!("../templates/flavors/kubevirt.yaml.hbs")),
    (LIBVIRT_DOMAIN, include_str!("../templates/libvirt-domain.xml.hbs")),
    (LIBVIRT_VOLUME, include_str!("../templates/libvirt-volume.xml.hbs")),
];
/// A blank is this, and then the JSON pointer to its value.
const BLANK: &str = "$blank";

#[derive(Clone)]
pub struct Templates {
    registry: Handlebars<'static>,
    overrides: BTreeMap<String, String>,
    /// The built-in Job with blanks for its values, by the flags that it was rendered with.
    blank_jobs: Arc<Mutex<BTreeMap<String, Value>>>,
}

impl Templates {
    /// `overridden` gives the source, if any, that replaces the built-in template of a name.
    pub(crate) fn new(mut overridden: impl FnMut(&str) -> anyhow::Result<Option<String>>) -> anyhow::Result<Self> {
        let (mut registry, mut overrides) = (Handlebars::new(), BTreeMap::new());
        registry.set_strict_mode(true);
        // `render_yaml` escapes the values themselves, since this hook sees only text and cannot tell 1 from "1".
        registry.register_escape_fn(no_escape);
        for &(name, built_in) in BUILT_IN {
            overrides.extend(overridden(name)?.map(|source| (name.to_owned(), source)));
            let source = overrides.get(name).map_or(built_in, String::as_str).trim_start_matches('\u{feff}');
            registry.register_template_string(name, source).with_context(|| format!("the template {name} is wrong"))?;
        }
        Ok(Self { registry, overrides, blank_jobs: Arc::default() })
    }

    /// The source of each template that is not the built-in one.
    pub(crate) fn overrides(&self) -> &BTreeMap<String, String> {
        &self.overrides
    }

    /// Renders a YAML template. Objects in `values` can be walked into; all else is written as JSON.
    pub fn render_yaml(&self, name: &str, values: &Value) -> Result<Value, String> {
        let text = self.render_yaml_text(name, values)?;
        serde_saphyr::from_str(&text).map_err(|error| format!("the template {name} does not give YAML: {error}"))
    }

    /// Reading the Job as YAML would be most of a plan's work, so the built-in template is read once and then filled in.
    /// A user's template may put a value inside other text, and is read each time.
    pub(crate) fn render_job(&self, values: &Value) -> Result<Value, String> {
        if self.overrides.contains_key(JOB) {
            return self.render_yaml(JOB, values);
        }
        let (blanks, mut blank_jobs) = (blanked(values, BLANK), self.blank_jobs.lock());
        let job = match blank_jobs.entry(blanks.to_string()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(self.render_yaml(JOB, &blanks)?),
        };
        Ok(filled(job, values))
    }

    /// Like [`Self::render_yaml`], but as text, with the template's comments.
    pub fn render_yaml_text(&self, name: &str, values: &Value) -> Result<String, String> {
        self.render(name, &escaped(values))
    }

    /// Renders an XML template. Text in `values` is safe both between tags and in an attribute.
    pub fn render_xml(&self, name: &str, values: &Value) -> Result<String, String> {
        self.render(name, &escaped_for_xml(values))
    }

    fn render(&self, name: &str, values: &Value) -> Result<String, String> {
        self.registry.render(name, values).map_err(|error| format!("the template {name} fails: {error}"))
    }
}

/// Flags stay, and are all that the built-in template may branch on.
fn blanked(value: &Value, path: &str) -> Value {
    match value {
        Value::Object(map) => map.iter().map(|(key, item)| (key, blanked(item, &format!("{path}/{key}")))).collect(),
        Value::Bool(_) => value.clone(),
        _ => path.into(),
    }
}

fn filled(form: &Value, values: &Value) -> Value {
    match form {
        Value::Object(map) => map.iter().map(|(key, item)| (key, filled(item, values))).collect(),
        Value::Array(items) => items.iter().map(|item| filled(item, values)).collect(),
        _ => form.as_str().and_then(|text| values.pointer(text.strip_prefix(BLANK)?)).unwrap_or(form).clone(),
    }
}

fn escaped_for_xml(value: &Value) -> Value {
    let escape = |c: char| if "<>&\"'\t\n\r".contains(c) { format!("&#{};", u32::from(c)) } else { c.to_string() };
    match value {
        Value::Object(map) => map.iter().map(|(key, item)| (key.clone(), escaped_for_xml(item))).collect(),
        Value::Array(items) => items.iter().map(escaped_for_xml).collect(),
        Value::String(text) => text.chars().map(escape).collect::<String>().into(),
        _ => value.clone(),
    }
}

fn escaped(value: &Value) -> Value {
    match value {
        Value::Object(map) => map.iter().map(|(key, item)| (key.clone(), escaped(item))).collect(),
        // Left as they are, so that `#if` can test them.
        Value::Bool(_) | Value::Number(_) => value.clone(),
        _ => as_yaml(value).into(),
    }
}

/// JSON with only printable ASCII, since YAML reads some other characters as line breaks.
pub fn as_yaml(value: &Value) -> String {
    let escape = |c: char| if matches!(c, ' '..='~') { c.to_string() } else { format!("\\U{:08x}", u32::from(c)) };
    let json = value.to_string();
    if json.bytes().all(|byte| matches!(byte, b' '..=b'~')) { json } else { json.chars().map(escape).collect() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn overridden(source: &str) -> Templates {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(JOB), source).unwrap();
        Templates::load(Some(folder.path())).unwrap()
    }

    #[test]
    fn text_stays_text_in_yaml() {
        let templates = overridden("text: {{a.text}}\nlist: {{a.list}}\n");
        for text in ["1", "true", "null", "a: b\nc: d", "\"'#&*{{x}}", "é\u{85}\u{2028}\u{7f}😀", "52:54:00:12:34:56"]
        {
            let values = json!({"text": text, "list": [text, {"key": text}]});
            assert_eq!(templates.render_yaml(JOB, &json!({"a": values})), Ok(values));
        }
    }

    #[test]
    fn the_filled_in_job_is_the_one_that_its_template_gives() {
        let templates = Templates::load(None).unwrap();
        for case in 0..16 {
            let (flag, text) = (|bit: u8| case & bit != 0, |name| format!("{BLANK}/name{name}\n{case}"));
            let values = json!({
                "name": text("a"), "inventory": "$blank/name", "sshSecret": text("b"), "imagePullSecrets": [{"name": case}],
                "installer": {
                    "name": text("c"), "image": text("d"), "script": text("e"), "args": ["$blank/name"], "env": [],
                    "isKud": flag(1), "isNonRoot": flag(2),
                },
                "reporter": {"image": text("f"), "isSidecar": flag(4), "account": text("g"), "secret": text("h")},
            });
            assert_eq!(templates.render_job(&values).unwrap(), templates.render_yaml(JOB, &values).unwrap());
        }
        assert_eq!(templates.blank_jobs.lock().len(), 8);
    }

    #[test]
    fn a_users_job_may_put_a_value_inside_other_text() {
        let job = overridden("command: eval {{script}}").render_job(&json!({"script": "true"}));
        assert_eq!(job, Ok(json!({"command": "eval \"true\""})));
    }

    #[test]
    #[cfg(feature = "libvirt")]
    fn text_stays_text_in_xml() {
        let templates = overridden("<a b='{{a.text}}' c=\"{{a.text}}\">{{a.text}}</a>");
        let text = "'/><disk a=\"&amp;]]>\t\r\né";
        let xml = templates.render_xml(JOB, &json!({"a": {"text": text}})).unwrap();
        let document = roxmltree::Document::parse(&xml).unwrap();
        let element = document.root_element();
        assert_eq!([element.attribute("b"), element.attribute("c"), element.text()], [Some(text); 3]);
    }

    #[test]
    fn a_misspelt_value_and_an_empty_folder_are_errors() {
        assert!(overridden("a: {{imgae}}").render_yaml(JOB, &json!({"image": "x"})).unwrap_err().contains("imgae"));
        assert!(Templates::load(Some(tempfile::tempdir().unwrap().path())).is_err());
    }
}
