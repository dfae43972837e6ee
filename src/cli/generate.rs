//! `bpa generate`.

use std::{collections::HashSet, path::PathBuf};

use anyhow::{anyhow, bail, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};

use super::{Answer, Connection, print, table};
use crate::{
    crd::MAX_NODES,
    domain::{Mac, is_dns_name},
    templates::{self, Templates},
};

/// Print a Provisioning for the kubeadm installer, on machines that you name by MAC or that come from pools
#[derive(clap::Args)]
#[command(after_help = "Examples:
  bpa generate edge --master-mac 02:00:00:00:07:01 --worker-mac 02:00:00:00:07:02,02:00:00:00:07:03
  bpa generate edge --flavor kubevirt --masters 3 --workers 2 | kubectl apply -f -")]
pub struct Args {
    /// The name of the Provisioning and its cluster
    #[arg(required_unless_present = "list", value_parser = cluster_name)]
    name: Option<String>,

    /// Where the machines come from [default with --master-mac: macs]
    #[arg(long, required_unless_present_any = ["list", "master_macs"])]
    flavor: Option<Flavor>,

    /// The MAC of a control plane, for the flavor macs; repeatable
    #[arg(long = "master-mac", value_name = "MAC", value_delimiter = ',', required_if_eq("flavor", "macs"))]
    #[arg(conflicts_with_all = ["masters", "workers"])]
    master_macs: Vec<Mac>,

    /// The MAC of a worker; repeatable. With none, the control planes run the workloads
    #[arg(long = "worker-mac", value_name = "MAC", value_delimiter = ',', requires = "master_macs")]
    #[arg(conflicts_with_all = ["masters", "workers"])]
    worker_macs: Vec<Mac>,

    /// How many control planes a pool gives
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    masters: u16,

    /// How many workers a pool gives; with none, the control planes run the workloads
    #[arg(long, value_name = "N", default_value_t = 1)]
    workers: u16,

    /// Show the flavors
    #[arg(long, conflicts_with_all = ["name", "flavor", "masters", "workers", "master_macs", "worker_macs"])]
    list: bool,

    /// A folder whose templates replace the built-in ones
    #[arg(long, value_name = "DIR", env = "BPA_TEMPLATES")]
    templates: Option<PathBuf>,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum Flavor {
    /// Machines that you name by MAC address
    Macs,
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
    let Some(name) = args.name else { return list() };
    let flavor = args.flavor.unwrap_or(Flavor::Macs);
    let macs = [&args.master_macs[..], &args.worker_macs].concat();
    ensure!(
        flavor == Flavor::Macs || macs.is_empty(),
        "a pool finds its own machines; leave out the MACs, or --flavor"
    );
    let mut seen = HashSet::new();
    if let Some(mac) = macs.iter().find(|mac| !seen.insert(**mac)) {
        bail!("{mac} is given twice; name each machine once");
    }
    let nodes = if flavor == Flavor::Macs { macs.len() } else { usize::from(args.masters) + usize::from(args.workers) };
    ensure!(nodes <= MAX_NODES, "{nodes} nodes is over the limit of {MAX_NODES}; split the cluster");
    let template = match flavor {
        Flavor::Macs => templates::MACS_FLAVOR,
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
        "masterNodes": numbered(&args.master_macs),
        "workerNodes": numbered(&args.worker_macs),
        "network": format!("{name}-vms"),
        "hasCloudProvider": flavor == Flavor::KubevirtKccm,
    });
    let manifest = Templates::load(args.templates.as_deref())?.render_yaml_text(template, &values);
    print(&manifest.map_err(|cause| anyhow!(cause))?).map(|()| Answer::Yes)
}

/// A template can walk only into objects, so these nodes are one whose keys keep their order.
fn numbered(macs: &[Mac]) -> Value {
    let node = |(mac, number): (&Mac, usize)| (format!("{number:04}"), json!({"number": number, "mac": mac}));
    macs.iter().zip(1..).map(node).collect()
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
