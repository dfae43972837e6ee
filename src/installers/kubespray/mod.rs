//! Kubespray, from its official image. What is said of it here holds for [`RELEASE`].

mod rules;
mod runs;

use serde_json::json;

use super::{
    Installer, InstallerSettings, Invocation, Privilege, Subnets,
    inventory::{self, Inventory, Variables, variables},
};
use crate::{
    domain::{ClusterSettings, ClusterSpec, Indeterminate, Member, NodeName, SshTarget, Topology},
    ops::{Capability, Change, Need, Operation},
};

const RELEASE: &str = "v2.31.0";
pub const IMAGE: &str = "quay.io/kubespray/kubespray:v2.31.0";

/// Kubespray sets keywords of its plays from these, and Ansible evaluates those without the inventory's variables.
const PLAY_VARIABLES: [&str; 2] = ["serial", "any_errors_fatal"];

pub struct Kubespray;

impl Installer for Kubespray {
    fn capabilities(&self) -> &'static [Capability] {
        use Capability::{Add, Install, Packages, Remove, Reset, Roles, Upgrade};
        &[Install, Add, Remove, Roles, Upgrade, Reset, Packages]
    }

    fn applies_vars(&self, change: Change) -> bool {
        [Change::Install, Change::Upgrade].contains(&change)
    }

    fn check(&self, spec: &ClusterSpec) -> Result<Vec<String>, String> {
        rules::check(spec)
    }

    /// The first master's own configuration has its name in quotes.
    fn faults(&self, topology: &Topology) -> Vec<String> {
        super::limits::retyped_names(topology.masters().skip(1))
    }

    fn fill_defaults(&self, settings: &mut ClusterSettings, is_ipv6: bool) {
        self.subnets(settings, is_ipv6).write_to(settings);
        settings.version.get_or_insert(rules::DEFAULT_VERSION);
    }

    fn subnets(&self, settings: &ClusterSettings, is_ipv6: bool) -> Subnets {
        match is_ipv6 {
            false => Subnets::or(settings, "10.233.64.0/18", "10.233.0.0/18"),
            true => Subnets::or(settings, "fd85:ee78:d8a6:8607::1:0/112", "fd85:ee78:d8a6:8607::1000/116"),
        }
    }

    fn check_network(&self, topology: &Topology) -> Result<(), String> {
        rules::check_network(topology, self.subnets(&topology.settings, topology.is_ipv6()))
    }

    /// Kubespray works through the first control plane, and starts a new cluster there if it finds none. So a master
    /// that is not surely alive and in the cluster goes last.
    fn arrange(&self, change: Change, topology: &mut Topology, dead: &[NodeName]) {
        // The run must leave the other dead nodes alone. Each waits for a removal of its own.
        for member in topology.members.iter_mut().filter(|member| dead.contains(&member.name)) {
            member.unfinished = Some(Indeterminate::Membership);
        }
        topology.members.sort_by_key(|member| member.roles.is_master() && !runs::stays(change, member));
    }

    fn need(&self, operation: &Operation, member: &Member, topology: &Topology) -> Need {
        let is_first = topology.masters().next().is_some_and(|first| first.name == member.name);
        let is_needed = operation.change().is_some_and(|change| match change {
            Change::Remove { node, ungraceful } if *node == member.name => !ungraceful,
            Change::Remove { .. } if runs::leaving_master(change, topology).is_some() => member.has_joined(),
            Change::Remove { .. } | Change::Roles { .. } => is_first,
            Change::Install | Change::Add { .. } | Change::Upgrade | Change::Reset => true,
        });
        if is_needed { Need::Required } else { Need::Untouched }
    }

    fn inventory(&self, topology: &Topology, targets: &[SshTarget]) -> Inventory {
        let (settings, is_ipv6) = (&topology.settings, topology.is_ipv6());
        let family = if is_ipv6 { "_ipv6" } else { "" };
        let balancer = settings.endpoint.as_ref().map(|at| json!({"address": at.host, "port": at.port}));
        let mut cluster = variables([
            ("kube_version", json!(settings.version)),
            ("ipv4_stack", json!(!is_ipv6)),
            ("ipv6_stack", json!(is_ipv6)),
            (&format!("kube_pods_subnet{family}"), json!(settings.pod_subnet)),
            (&format!("kube_service_addresses{family}"), json!(settings.service_subnet)),
            ("loadbalancer_apiserver", json!(balancer)),
            ("kubeconfig_localhost", json!(true)),
            // The node-local DNS cache listens on an IPv4 address.
            ("enable_nodelocaldns", json!(is_ipv6.then_some(false))),
            // Cilium's init containers cannot write to folders that another user owns.
            ("kube_owner", json!((rules::network_plugin(&settings.vars) == "cilium").then_some("root"))),
        ]);
        cluster.retain(|(name, _)| !settings.vars.contains_key(name));
        inventory::kubespray_layout(topology, targets, cluster, |member| {
            let is_off_limits = !targets.is_empty() && targets.iter().all(|target| target.name != member.name);
            variables([
                // A fact that Kubespray also reads of hosts it does not visit, as to find a dead one's etcd member.
                ("main_access_ip", json!(member.address)),
                // Its address may be another machine's by now, even another member's.
                ("ansible_ssh_executable", json!(is_off_limits.then_some("/bin/false"))),
            ])
        })
    }

    fn files(&self, operation: &Operation, topology: &Topology, targets: &[SshTarget]) -> Vec<(&'static str, String)> {
        let mut files = vec![
            (runs::OWN_PLAYBOOK, include_str!("../../../templates/job/kubespray.yml").into()),
            ("bpa.py", include_str!("../../../installer/plugins/callback/bpa.py").into()),
            // Steps for the plays whose names would mislead.
            ("bpa.json", include_str!("../../../templates/job/kubespray.json").into()),
        ];
        if let Some(change) = operation.change().filter(|&change| runs::leaving_master(change, topology).is_some()) {
            files.push((
                runs::REMAINING_INVENTORY,
                self.inventory(&runs::remaining(change, topology), targets).render(),
            ));
        }
        files
    }

    fn script(&self) -> &'static str {
        include_str!("../../../templates/job/kubespray.sh")
    }

    fn invocation(&self, operation: &Operation, topology: &Topology, operator: &InstallerSettings) -> Invocation {
        let vars = &topology.settings.vars;
        let ours = job_variables(operator).into_iter().filter(|(name, _)| !vars.contains_key(name));
        let of_plays = PLAY_VARIABLES.iter().filter_map(|&name| Some((name.into(), vars.get(name)?.clone())));
        let calls = operation.change().into_iter().flat_map(|change| runs::of(change, topology));
        let playbooks = calls.map(|call| call.to_string()).collect();
        Invocation::Ansible { variables: ours.chain(of_plays).collect(), playbooks }
    }

    fn privilege(&self) -> Privilege {
        Privilege::Root
    }

    fn slowness(&self) -> u32 {
        3
    }
}

/// What the Job sets unless the spec does: mostly the operator's mirrors and proxies, in Kubespray's words.
fn job_variables(operator: &InstallerSettings) -> Variables {
    let registry =
        |url| json!([{"prefix": "registry.k8s.io", "mirrors": [{"host": url, "capabilities": ["pull", "resolve"]}]}]);
    variables([
        ("dl_k8s_io_url", json!(operator.binary_mirror)),
        ("containerd_registries_mirrors", json!(operator.image_mirror.as_ref().map(registry))),
        ("http_proxy", json!(operator.http_proxy)),
        ("https_proxy", json!(operator.https_proxy)),
        ("additional_no_proxy", json!(operator.no_proxy)),
        // Only a download has this variable. The other tasks that hide their results handle keys, and go on doing so.
        ("unsafe_show_logs", json!("{{ download is defined }}")),
    ])
}
