//! An inventory as real Ansible reads it.

use std::fs;

use serde_json::Value;

use super::{
    items,
    program::{isolated, run, tool},
    text,
};

/// The output of `ansible-inventory --list`.
pub struct Inventory(pub Value);

impl Inventory {
    #[track_caller]
    pub fn read(hosts_ini: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("hosts.ini"), hosts_ini).unwrap();
        let mut command = isolated(tool("ansible-inventory"), home.path());
        command.args(["-i", "hosts.ini", "--list"]).env("ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED", "true");
        Self(run(&mut command, "").exits(0).json())
    }

    /// The hosts that a group lists itself, in order.
    pub fn hosts(&self, group: &str) -> Vec<&str> {
        items(&self.0[group]["hosts"]).iter().map(text).collect()
    }

    pub fn children(&self, group: &str) -> Vec<&str> {
        let mut children: Vec<&str> = items(&self.0[group]["children"]).iter().map(text).collect();
        children.sort_unstable();
        children
    }

    /// Every variable that applies to a host.
    pub fn vars(&self, host: &str) -> &Value {
        &self.0["_meta"]["hostvars"][host]
    }

    /// Where Ansible would connect to. The `ssh_` spelling wins.
    pub fn address(&self, host: &str) -> &str {
        let vars = self.vars(host);
        text(vars.get("ansible_ssh_host").unwrap_or(&vars["ansible_host"]))
    }
}
