//! The installers, in terms of the first release's steps.

use super::record::Step;
use crate::{
    crd::InstallerKind,
    domain::{ClusterSettings, ClusterSpec, Member, NodeName, SshTarget, Topology},
    installers::{self, Invocation},
    ops::{Capability, Operation},
    planner,
};
pub use crate::{
    installers::{EXIT_NOTHING_CHANGED, InstallerSettings, Privilege, Subnets},
    ops::Need,
};

pub mod inventory {
    use super::{Member, SshTarget, Topology};
    pub use crate::installers::inventory::{Inventory, Variables, kubespray_layout, ssh_address, variables};

    #[deprecated = "renamed to `kubespray_layout`"]
    pub fn modern(
        layout: &Topology,
        contacts: &[SshTarget],
        cluster_variables: Variables,
        host_variables: impl Fn(&Member) -> Variables,
    ) -> Inventory {
        kubespray_layout(layout, contacts, cluster_variables, host_variables)
    }
}

pub mod job {
    use std::collections::BTreeMap;

    use super::{InstallerSettings, Invocation, installer, runner};
    pub use crate::installers::job::{INVENTORY_KEY, LIFELINE};
    use crate::{
        domain::HostKeys,
        installers::job::{self, Request},
        released::record::Attempt,
        templates::Templates,
    };

    /// The Job of [`spec`] has the rest of the request in its arguments, as it did in the first release.
    pub fn files(attempt: &Attempt, host_keys: &HostKeys) -> BTreeMap<String, String> {
        let Attempt { step, layout, contacts, .. } = attempt;
        let request = Request { operation: &step.to_current(), topology: layout, targets: contacts, former_key: None };
        let mut files = job::files(request, &Invocation::Arguments(Vec::new()), host_keys);
        files.insert("hosts".into(), request.hosts().map(|host| host + "\n").collect());
        files
    }

    pub fn spec(
        attempt: &Attempt,
        provisioning: &str,
        settings: &InstallerSettings,
        templates: &Templates,
    ) -> Result<serde_json::Value, String> {
        let Attempt { run, step, layout, contacts, .. } = attempt;
        let request = Request { operation: &step.to_current(), topology: layout, targets: contacts, former_key: None };
        let arguments = Invocation::Arguments(installer(runner(step, layout)).arguments(step, layout, settings));
        job::spec(&run.job.name, request, &arguments, provisioning, settings, templates)
    }
}

pub fn installer(kind: InstallerKind) -> &'static dyn Installer {
    match kind {
        InstallerKind::Kud => &Adapter(InstallerKind::Kud),
        InstallerKind::Kubespray => &Adapter(InstallerKind::Kubespray),
        InstallerKind::Kubeadm => &Adapter(InstallerKind::Kubeadm),
    }
}

pub fn runner(step: &Step, layout: &Topology) -> InstallerKind {
    installers::runner(&step.to_current(), layout)
}

pub trait Installer: Sync {
    fn check(&self, spec: &ClusterSpec) -> Result<Vec<String>, String>;
    fn refusal(&self, _step: &Step) -> Option<String> {
        None
    }
    fn can_use_cloud_provider(&self) -> bool {
        false
    }
    fn fill_defaults(&self, _settings: &mut ClusterSettings, _is_ipv6: bool) {}
    fn subnets(&self, settings: &ClusterSettings, is_ipv6: bool) -> Subnets;
    fn check_network(&self, _layout: &Topology) -> Result<(), String> {
        Ok(())
    }
    fn arrange(&self, _step: &Step, _layout: &mut Topology, _dead: &[NodeName]) {}
    fn need(&self, step: &Step, member: &Member, layout: &Topology) -> Need;
    fn inventory(&self, cluster: &Topology, contacts: &[SshTarget]) -> inventory::Inventory;
    fn files(&self, _step: &Step, _layout: &Topology, _contacts: &[SshTarget]) -> Vec<(&'static str, String)> {
        Vec::new()
    }
    fn script(&self) -> &'static str;
    fn arguments(&self, step: &Step, layout: &Topology, operator: &InstallerSettings) -> Vec<String>;
    fn privilege(&self) -> Privilege;
}

struct Adapter(InstallerKind);

impl Adapter {
    fn current(&self) -> &'static dyn installers::Installer {
        installers::installer(self.0)
    }
}

impl Installer for Adapter {
    fn check(&self, spec: &ClusterSpec) -> Result<Vec<String>, String> {
        self.current().check(spec)
    }

    fn refusal(&self, step: &Step) -> Option<String> {
        let settings = ClusterSettings { installer: self.0, ..ClusterSettings::default() };
        let refusal = planner::require_capability(&step.to_current(), &Topology { settings, members: Vec::new() });
        refusal.err().map(|refusal| refusal.to_string())
    }

    fn can_use_cloud_provider(&self) -> bool {
        installers::can(self.0, Capability::CloudProvider)
    }

    fn fill_defaults(&self, settings: &mut ClusterSettings, is_ipv6: bool) {
        self.current().fill_defaults(settings, is_ipv6);
    }

    fn subnets(&self, settings: &ClusterSettings, is_ipv6: bool) -> Subnets {
        self.current().subnets(settings, is_ipv6)
    }

    fn check_network(&self, layout: &Topology) -> Result<(), String> {
        self.current().check_network(layout)
    }

    fn arrange(&self, step: &Step, layout: &mut Topology, dead: &[NodeName]) {
        step.to_current().change().into_iter().for_each(|change| self.current().arrange(change, layout, dead));
    }

    fn need(&self, step: &Step, member: &Member, layout: &Topology) -> Need {
        self.current().need(&step.to_current(), member, layout)
    }

    fn inventory(&self, cluster: &Topology, contacts: &[SshTarget]) -> inventory::Inventory {
        self.current().inventory(cluster, contacts)
    }

    fn files(&self, step: &Step, layout: &Topology, contacts: &[SshTarget]) -> Vec<(&'static str, String)> {
        self.current().files(&step.to_current(), layout, contacts)
    }

    fn script(&self) -> &'static str {
        self.current().script()
    }

    fn arguments(&self, step: &Step, layout: &Topology, operator: &InstallerSettings) -> Vec<String> {
        let operation: Operation = step.to_current();
        match self.current().invocation(&operation, layout, operator) {
            Invocation::Arguments(arguments) => arguments,
            Invocation::Ansible { mut variables, playbooks } => {
                if let Step::Software { packages, .. } = step {
                    variables.insert("bpa_packages".into(), serde_json::json!(packages));
                }
                [step.name().into(), serde_json::Value::from(variables).to_string()]
                    .into_iter()
                    .chain(playbooks)
                    .collect()
            }
        }
    }

    fn privilege(&self) -> Privilege {
        self.current().privilege()
    }
}
