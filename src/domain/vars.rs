//! Checks `spec.vars`, so that a user's text can only ever be text to Ansible.

use std::collections::BTreeMap;

use serde_json::Value;

use super::FieldSettings;

pub type Vars = BTreeMap<String, Value>;

/// The variables are stored in the record, twice during a run.
const MAX_BYTES: usize = 64 * 1024;

const RESERVED_PREFIXES: [&str; 4] = ["ansible_", "bpa_", "inventory_", "kubeconfig_localhost"];

/// Variables that a field of the spec sets.
const SET_BY_FIELD: [(&str, &str); 7] = [
    ("kube_version", "kubernetesVersion"),
    ("kube_pods_subnet", "PodSubnet"),
    ("kube_pods_subnet_ipv6", "PodSubnet"),
    ("kube_service_addresses", "serviceSubnet"),
    ("kube_service_addresses_ipv6", "serviceSubnet"),
    ("loadbalancer_apiserver", "controlPlaneEndpoint"),
    ("apiserver_loadbalancer_domain_name", "controlPlaneEndpoint"),
];

/// Variables that the operator or Ansible sets, and that steer which host is touched and how.
const RESERVED: [&str; 21] = [
    "access_ip",
    "access_ip6",
    "allow_ungraceful_removal",
    "artifacts_dir",
    "etcd_member_name",
    "group_names",
    "groups",
    "hostvars",
    "ignore_assert_errors",
    "ip",
    "ip6",
    "ipv4_stack",
    "ipv6_stack",
    "node",
    "omit",
    "playbook_dir",
    "reset_confirmation",
    "reset_nodes",
    "role_path",
    "skip_confirmation",
    "vars",
];

pub fn check_vars(vars: &Vars) -> Result<(), String> {
    for (name, value) in vars {
        check_name(name).and_then(|()| check_value(value)).map_err(|cause| format!("spec.vars[{name:?}]: {cause}"))?;
    }
    check_size(vars, "spec.vars")
}

/// For a cluster's variables, which also have those that fields of the spec set.
pub fn check_all_vars(vars: &Vars) -> Result<(), String> {
    FieldSettings::read(vars)?.check()?;
    let mut users = vars.clone();
    users.retain(|name, _| !FieldSettings::VARIABLES.contains(&name.as_str()));
    check_vars(&users).and_then(|()| check_size(vars, "spec.vars, with the registries, labels and taints"))
}

fn check_size(vars: &Vars, what: &str) -> Result<(), String> {
    match serde_json::to_vec(vars).map_or(usize::MAX, |json| json.len()) {
        ..=MAX_BYTES => Ok(()),
        size => Err(format!("{what}: {size} bytes is over the limit of {MAX_BYTES}; shorten them")),
    }
}

fn check_name(name: &str) -> Result<(), String> {
    let is_identifier = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_identifier {
        Err("not a variable name; use letters, digits and '_', and no digit first".into())
    } else if let Some((_, field)) = SET_BY_FIELD.iter().find(|(variable, _)| *variable == name) {
        Err(format!("the operator sets this variable; set spec.{field} instead"))
    } else if RESERVED.contains(&name) || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
        Err("the operator or Ansible sets this variable; remove it (connection settings go in spec.ssh)".into())
    } else {
        Ok(())
    }
}

fn check_value(value: &Value) -> Result<(), String> {
    match value {
        Value::String(text) => check_text(text),
        Value::Array(items) => items.iter().try_for_each(check_value),
        Value::Object(map) => map.iter().try_for_each(|(key, item)| check_text(key).and_then(|()| check_value(item))),
        _ => Ok(()),
    }
}

fn check_text(text: &str) -> Result<(), String> {
    // An INI inventory has no way to mark a value as not a template.
    if let Some(opener) = ["{{", "{%", "{#", "#jinja2:"].iter().find(|opener| text.contains(**opener)) {
        Err(format!("Ansible would run \"{opener}\" as Jinja; write the plain value"))
    } else if text.chars().any(|c| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')) {
        Err("an inventory cannot hold a line break or control character; write the value on one line".into())
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(name: &str, value: Value) -> Result<(), String> {
        check_vars(&[(name.to_owned(), value)].into())
    }

    #[test]
    fn jinja_and_line_breaks_are_refused_at_any_depth() {
        for text in ["{{ 1 }}", "a{% x", "{# c", "a\nb", "a\u{85}b", "a\u{2028}b", "a\x0cb"] {
            for value in [json!(text), json!([1, [text]]), json!({"k": {"j": text}}), json!({text: 1})] {
                assert!(check("x", value.clone()).is_err(), "{value}");
            }
        }
        assert_eq!(check("x", json!({"a": {"b": "it's 77#x"}})), Ok(()));
    }

    #[test]
    fn a_variable_that_a_field_sets_names_that_field() {
        assert!(check("kube_pods_subnet", json!("10.0.0.0/8")).unwrap_err().contains("spec.PodSubnet"));
        for name in ["ansible_host", "bpa_nodes", "ip", "a b", "1a", "a=b", ""] {
            assert!(check(name, json!(1)).is_err(), "{name}");
        }
    }
}
