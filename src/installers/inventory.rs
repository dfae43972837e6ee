//! Writes an Ansible INI inventory in which every value reads back as what it was.
//!
//! Ansible evaluates each value as a Python literal, and splits host lines like a shell first. So `1.30` would
//! become 1.3 and `a#b` would be cut. Values are written as Python literals, shell-quoted on host lines.

use std::net::IpAddr;

use ini::{EscapePolicy, Ini, LineSeparator, WriteOption};
use serde_json::{Value, json};

use crate::domain::{Member, SshTarget, Topology};

pub type Variables = Vec<(String, Value)>;

pub fn variables<const N: usize>(pairs: [(&str, Value); N]) -> Variables {
    pairs.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)).collect()
}

#[derive(Default)]
pub struct Inventory {
    pub hosts: Vec<(String, Variables)>,
    /// Each group with its hosts.
    pub groups: Vec<(String, Vec<String>)>,
    /// Each group of groups with its children.
    pub parents: Vec<(String, Vec<String>)>,
    /// Those of `all`.
    pub variables: Variables,
}

impl Inventory {
    pub fn hosts<'a>(mut self, members: &'a [Member], variables: impl Fn(&'a Member) -> Variables) -> Self {
        self.hosts.extend(members.iter().map(|member| (member.name.to_string(), variables(member))));
        self
    }

    pub fn group<'a>(mut self, name: &str, members: impl Iterator<Item = &'a Member>) -> Self {
        self.groups.push((name.into(), members.map(|member| member.name.to_string()).collect()));
        self
    }

    pub fn children(mut self, name: &str, groups: &[&str]) -> Self {
        self.parents.push((name.into(), groups.iter().map(|&group| group.into()).collect()));
        self
    }

    pub fn all_vars(self, variables: Variables) -> Self {
        Self { variables, ..self }
    }

    /// The text of `hosts.ini`.
    pub fn render(self) -> String {
        let host = |(name, variables): (String, Variables)| {
            variables.iter().fold(name, |line, (name, value)| format!("{line} {name}={}", shell_word(value)))
        };
        let shared = Vec::from_iter(self.variables.iter().map(|(name, value)| format!("{name}={}", python(value))));
        let sections = [("all".to_owned(), self.hosts.into_iter().map(host).collect())]
            .into_iter()
            .chain(self.groups)
            .chain(self.parents.into_iter().map(|(name, children)| (format!("{name}:children"), children)))
            .chain((!shared.is_empty()).then(|| ("all:vars".into(), shared)));
        let mut ini = Ini::default();
        for (name, lines) in sections {
            // rust-ini knows only `key=value`, so each whole line is a key with no separator and no value.
            let section = ini.entry(Some(name)).or_insert_with(Default::default);
            lines.into_iter().for_each(|line| section.append(line, ""));
        }
        // `CR` is this crate's name for "\n".
        let options =
            WriteOption { escape_policy: EscapePolicy::Nothing, line_separator: LineSeparator::CR, kv_separator: "" };
        let mut bytes = Vec::new();
        ini.write_to_opt(&mut bytes, options).expect("writing to memory cannot fail");
        String::from_utf8_lossy(&bytes).trim_start().to_owned()
    }
}

/// Where to log in to a member: its address, unless the run has found it at another.
pub fn ssh_address(member: &Member, targets: &[SshTarget]) -> IpAddr {
    targets.iter().find(|target| target.name == member.name).map_or(member.address, |target| target.address)
}

/// The inventory with Kubespray's present group names, which our own playbooks share.
pub fn kubespray_layout(
    topology: &Topology,
    targets: &[SshTarget],
    mut cluster_variables: Variables,
    host_variables: impl Fn(&Member) -> Variables,
) -> Inventory {
    let ssh = &topology.settings.ssh;
    cluster_variables.extend(topology.settings.vars.clone());
    let host = |member: &Member| {
        let common = variables([
            ("ansible_host", json!(ssh_address(member, targets))),
            ("ansible_port", json!(ssh.port)),
            ("ansible_user", json!(ssh.user)),
            (if member.address.is_ipv6() { "ip6" } else { "ip" }, json!(member.address)),
            ("etcd_member_name", json!(member.etcd_name)),
        ]);
        [common, host_variables(member)].concat()
    };
    Inventory::default()
        .hosts(&topology.members, host)
        .group("kube_control_plane", topology.masters())
        .group("kube_node", topology.workers())
        .group("etcd", topology.masters())
        .children("k8s_cluster", &["kube_control_plane", "kube_node"])
        .all_vars(cluster_variables)
}

fn shell_word(value: &Value) -> String {
    let literal = python(value);
    let is_plain = literal.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:@".contains(&byte));
    if is_plain { literal } else { format!("'{}'", literal.replace('\'', r"'\''")) }
}

/// Text that Python cannot read as a literal is kept as it is, so words and addresses need no quotes.
fn python(value: &Value) -> String {
    let is_word = |text: &str| {
        text.starts_with(|first: char| first.is_ascii_lowercase())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
    };
    let is_address = |text: &str| text.parse::<IpAddr>().is_ok() || text.parse::<ipnet::IpNet>().is_ok();
    match value {
        Value::String(text) if is_word(text) || is_address(text) => text.clone(),
        _ => literal(value),
    }
}

fn literal(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        // Python reads JSON's numbers, and the escapes that serde_json writes in strings, as JSON does.
        Value::Number(_) | Value::String(_) => value.to_string(),
        Value::Array(items) => format!("[{}]", joined(items.iter().map(literal).collect())),
        Value::Object(map) => {
            format!(
                "{{{}}}",
                joined(map.iter().map(|(key, item)| format!("{}: {}", json!(key), literal(item))).collect())
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_that_python_would_reinterpret_are_quoted_twice() {
        for (value, word) in [
            (json!("1.30"), r#"'"1.30"'"#),
            (json!("77#x"), r#"'"77#x"'"#),
            (json!("True"), r#"'"True"'"#),
            (json!("it's"), r#"'"it'\''s"'"#),
            (json!(r"a\b"), r#"'"a\\b"'"#),
            (json!("fd00::5"), "fd00::5"),
            (json!(22), "22"),
            (json!({"a": [true, null, "b"]}), r#"'{"a": [True, None, "b"]}'"#),
        ] {
            assert_eq!(shell_word(&value), word);
        }
    }
}
