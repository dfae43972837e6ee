//! `bpa inventory`: what is installed, in each form that Ansible reads.

use serde_json::{Map, Value, json};

use super::{Answer, Connection, connection::find, print, say, world::record};
use crate::{
    crd::{self, Provisioning, ProvisioningStatus},
    domain::{Member, SshTarget},
    installers::{
        installer,
        inventory::{Inventory, Variables},
    },
    yaml,
};

/// Print a cluster's Ansible inventory, to run your own playbooks on it
///
/// It has the installer's groups and variables, and no key or password. A node that has moved is given at its new
/// address. Unlike the operator's Jobs, your playbooks check no host's MAC before they change it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  bpa inventory edge-7 >hosts.ini && ansible -i hosts.ini -u root all -m ping
  bpa inventory edge-7 -o yaml

As a dynamic inventory, in an executable file:
  #!/bin/sh
  exec bpa inventory edge-7 \"$@\"")]
pub struct Args {
    /// The Provisioning
    name: String,

    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "ini", group = "form")]
    output: Form,

    /// Print it all, as a dynamic inventory does
    #[arg(long, group = "form")]
    list: bool,

    /// Print one node's variables, as a dynamic inventory does
    #[arg(long, value_name = "NODE", group = "form")]
    host: Option<String>,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Form {
    Ini,
    Yaml,
    Json,
}

pub async fn run(Args { name, output, list, host }: Args, connection: &Connection) -> anyhow::Result<Answer> {
    let client = connection.client().await?;
    let provisioning = find::<Provisioning>(&client, &name).await?;
    let Some(record) = record(&client, &provisioning).await?.filter(|record| record.cluster.installed) else {
        let watch = connection.suggest(format_args!("watch {name}"));
        return Answer::no(format!(
            "{name} is not installed yet; wait with `{watch}`, or see its inventory to be with `bpa plan -o inventory`"
        ));
    };
    let (layout, status) = (&record.cluster.topology, crd::read_status(&provisioning));
    let targets = Vec::from_iter(layout.members.iter().map(|member| ssh_target(member, &status)));
    let inventory = installer(layout.settings.installer).inventory(layout, &targets);
    let text = match (host, output) {
        (Some(host), _) => match inventory.hosts.iter().find(|(known, _)| *known == host) {
            Some((_, variables)) => format!("{:#}\n", object(variables)),
            None => return Answer::no(format!("{name} has no node {host}")),
        },
        _ if list => format!("{:#}\n", dynamic(&inventory)),
        (_, Form::Ini) => inventory.render(),
        (_, Form::Yaml) => yaml::to_string(&nested(&inventory)),
        (_, Form::Json) => format!("{:#}\n", nested(&inventory)),
    };
    print(&text).map(|()| Answer::Yes)
}

/// Prefers the address that a node has moved to, because its recorded one may be another machine's by now.
fn ssh_target(member: &Member, status: &ProvisioningStatus) -> SshTarget {
    let node = status.nodes.iter().find(|node| node.name == member.name.as_str());
    let moved_to = node.and_then(|node| node.observed_address.as_ref()?.parse().ok());
    if let Some(address) = moved_to {
        say(format_args!("warning: {} has moved from {} to {address}", member.name, member.address));
    }
    let address = moved_to.unwrap_or(member.address);
    SshTarget { name: member.name.clone(), address, mac: member.mac, required: true, booting: false }
}

fn object(variables: &Variables) -> Value {
    variables.iter().cloned().collect()
}

fn host_variables(inventory: &Inventory) -> Value {
    inventory.hosts.iter().map(|(name, variables)| (name, object(variables))).collect()
}

fn groups(inventory: &Inventory, members: impl Fn(&[String]) -> Value) -> Map<String, Value> {
    let of_hosts = inventory.groups.iter().map(|(name, hosts)| (name.clone(), json!({"hosts": members(hosts)})));
    let of_groups = inventory.parents.iter().map(|(name, groups)| (name.clone(), json!({"children": members(groups)})));
    of_hosts.chain(of_groups).collect()
}

/// The form of Ansible's `yaml` plugin, which reads JSON too.
fn nested(inventory: &Inventory) -> Value {
    let children = groups(inventory, |names| names.iter().map(|name| (name, json!({}))).collect());
    json!({"all": {"hosts": host_variables(inventory), "vars": object(&inventory.variables), "children": children}})
}

/// The form of Ansible's `script` plugin.
fn dynamic(inventory: &Inventory) -> Value {
    let mut all = groups(inventory, |names| json!(names));
    all.insert("all".into(), json!({"vars": object(&inventory.variables)}));
    all.insert("_meta".into(), json!({"hostvars": host_variables(inventory)}));
    all.into()
}
