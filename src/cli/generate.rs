//! `bpa generate`.

use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use clap::ValueEnum;
use serde_json::json;

use super::{Answer, Connection, print, table};
use crate::{
    crd::MAX_NODES,
    domain::is_dns_name,
    templates::{self, Templates},
};

/// Print a Provisioning that gets its machines from pools
#[derive(clap::Args)]
#[command(after_help = "Example:\n  bpa generate edge --flavor kubevirt --masters 3 --workers 2 | kubectl apply -f -")]
pub struct Args {
    /// The name of the Provisioning and its cluster
    #[arg(required_unless_present = "list", value_parser = cluster_name)]
    name: Option<String>,

    /// Where the machines come from
    #[arg(long, required_unless_present = "list")]
    flavor: Option<Flavor>,

    /// How many control planes
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    masters: u16,

    /// How many workers; with none, the control planes run the workloads
    #[arg(long, value_name = "N", default_value_t = 1)]
    workers: u16,

    /// Show the flavors
    #[arg(long, conflicts_with_all = ["name", "flavor", "masters", "workers"])]
    list: bool,

    /// A folder whose templates replace the built-in ones
    #[arg(long, value_name = "DIR", env = "BPA_TEMPLATES")]
    templates: Option<PathBuf>,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum Flavor {
    /// BareMetalHosts, chosen by label
    Metal3,
    /// New libvirt domains over a base volume
    Libvirt,
    /// New Virtlet VM pods, and the network that they need
    Virtlet,
    /// New KubeVirt VirtualMachines
    Kubevirt,
    /// New KubeVirt VirtualMachines, with the cloud provider for LoadBalancer Services
    KubevirtKccm,
}

pub fn run(args: Args, connection: &Connection) -> anyhow::Result<Answer> {
    let (Some(name), Some(flavor)) = (args.name, args.flavor) else { return list() };
    let nodes = usize::from(args.masters) + usize::from(args.workers);
    ensure!(nodes <= MAX_NODES, "{nodes} nodes is over the limit of {MAX_NODES}; split the cluster");
    let template = match flavor {
        Flavor::Metal3 => templates::METAL3_FLAVOR,
        Flavor::Libvirt => templates::LIBVIRT_FLAVOR,
        Flavor::Virtlet => templates::VIRTLET_FLAVOR,
        Flavor::Kubevirt | Flavor::KubevirtKccm => templates::KUBEVIRT_FLAVOR,
    };
    let values = json!({
        "name": name,
        "hasNamespace": connection.namespace.is_some(),
        "namespace": connection.namespace,
        "masters": args.masters,
        "workers": args.workers,
        "network": format!("{name}-vms"),
        "hasCloudProvider": flavor == Flavor::KubevirtKccm,
    });
    let manifest = Templates::load(args.templates.as_deref())?.render_yaml_text(template, &values);
    print(&manifest.map_err(|cause| anyhow!(cause))?).map(|()| Answer::Yes)
}

fn list() -> anyhow::Result<Answer> {
    let flavors = Flavor::value_variants().iter().filter_map(ValueEnum::to_possible_value);
    let mut rows = vec![vec!["FLAVOR".into(), "MACHINES".into()]];
    rows.extend(
        flavors
            .map(|flavor| vec![flavor.get_name().into(), flavor.get_help().cloned().unwrap_or_default().to_string()]),
    );
    print(&table(&rows)).map(|()| Answer::Yes)
}

fn cluster_name(name: &str) -> Result<String, &'static str> {
    match name.len() <= 63 && is_dns_name(name) {
        true => Ok(name.into()),
        false => Err("use at most 63 lower-case letters, digits, '-' and '.'"),
    }
}
