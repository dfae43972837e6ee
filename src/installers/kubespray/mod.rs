//! Kubespray, from its official image. What is said of it here holds for [`RELEASE`].

mod rules;
mod runs;

use serde_json::{Value, json};

use super::{
    Installer, InstallerSettings, Need, Privilege, Subnets,
    inventory::{self, Inventory, Variables, variables},
};
use crate::domain::{ClusterSettings, ClusterSpec, Indeterminate, Member, NodeName, SshTarget, Step, Topology};

const RELEASE: &str = "v2.31.0";
pub const IMAGE: &str = "quay.io/kubespray/kubespray:v2.31.0";

pub struct Kubespray;

impl Installer for Kubespray {
    fn check(&self, spec: &ClusterSpec) -> Result<Vec<String>, String> {
        rules::check(spec)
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

    fn check_network(&self, layout: &Topology) -> Result<(), String> {
        rules::check_network(layout, self.subnets(&layout.settings, layout.is_ipv6()))
    }

    /// Kubespray works through the first control plane, and starts a new cluster there if it finds none. So a master
    /// that is not surely alive and in the cluster goes last.
    fn arrange(&self, step: &Step, layout: &mut Topology, dead: &[NodeName]) {
        // The step must leave the other dead alone, and they wait for a removal of their own.
        for member in layout.members.iter_mut().filter(|member| dead.contains(&member.name)) {
            member.unfinished = Some(Indeterminate::Membership);
        }
        layout.members.sort_by_key(|member| member.roles.is_master() && !runs::stays(step, member));
    }

    fn need(&self, step: &Step, member: &Member, layout: &Topology) -> Need {
        let is_first = layout.masters().next().is_some_and(|first| first.name == member.name);
        let is_needed = match step {
            Step::Remove { node, ungraceful } if *node == member.name => !ungraceful,
            Step::Remove { .. } if runs::leaving_master(step, layout).is_some() => member.has_joined(),
            Step::Remove { .. } | Step::Roles { .. } => is_first,
            _ => true,
        };
        if is_needed { Need::Required } else { Need::Untouched }
    }

    fn inventory(&self, layout: &Topology, contacts: &[SshTarget]) -> Inventory {
        let (settings, is_ipv6) = (&layout.settings, layout.is_ipv6());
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
        inventory::kubespray_layout(layout, contacts, cluster, |member| {
            let is_off_limits = !contacts.is_empty() && contacts.iter().all(|contact| contact.name != member.name);
            variables([
                // A fact that Kubespray also reads of hosts it does not visit, as to find a dead one's etcd member.
                ("main_access_ip", json!(member.address)),
                // Its address may be another machine's by now, even another member's.
                ("ansible_ssh_executable", json!(is_off_limits.then_some("/bin/false"))),
            ])
        })
    }

    fn files(&self, step: &Step, layout: &Topology, contacts: &[SshTarget]) -> Vec<(&'static str, String)> {
        let mut files = vec![
            (runs::OWN_PLAYBOOK, include_str!("../../../templates/job/kubespray.yml").into()),
            ("bpa.py", include_str!("../../../installer/plugins/callback/bpa.py").into()),
        ];
        if runs::leaving_master(step, layout).is_some() {
            files.push((runs::REMAINING_INVENTORY, self.inventory(&runs::remaining(step, layout), contacts).render()));
        }
        files
    }

    fn script(&self) -> &'static str {
        include_str!("../../../templates/job/kubespray.sh")
    }

    fn arguments(&self, step: &Step, layout: &Topology, operator: &InstallerSettings) -> Vec<String> {
        let site = site_variables(operator).into_iter().filter(|(name, _)| !layout.settings.vars.contains_key(name));
        let runs = runs::of(step, layout).into_iter().map(|run| run.to_string());
        [step.name().into(), Value::from_iter(site).to_string()].into_iter().chain(runs).collect()
    }

    fn privilege(&self) -> Privilege {
        Privilege::Root
    }
}

/// The operator's mirrors and proxies, in Kubespray's words.
fn site_variables(operator: &InstallerSettings) -> Variables {
    let registry =
        |url| json!([{"prefix": "registry.k8s.io", "mirrors": [{"host": url, "capabilities": ["pull", "resolve"]}]}]);
    variables([
        ("dl_k8s_io_url", json!(operator.binary_mirror)),
        ("containerd_registries_mirrors", json!(operator.image_mirror.as_ref().map(registry))),
        ("http_proxy", json!(operator.http_proxy)),
        ("https_proxy", json!(operator.https_proxy)),
        ("additional_no_proxy", json!(operator.no_proxy)),
    ])
}
