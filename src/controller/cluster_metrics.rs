//! The gauges that say which clusters need a look. They are read from status, so they say what a person would see there.

use std::collections::{BTreeMap, HashMap};

use kube::api::DynamicObject;

use crate::{
    crd::{self, HealthSummary, Phase, Reason, Status},
    domain::Key,
};

pub type Labels = Vec<(&'static str, String)>;

/// Each trouble's name and help. Summed over clusters, each still means something.
const TROUBLES: [(&str, &str); 7] = [
    ("cluster_unreachable", "Clusters whose API does not answer"),
    ("cluster_nodes_not_ready", "Nodes that are not Ready"),
    ("cluster_nodes_cordoned", "Nodes that are cordoned while no change runs"),
    ("cluster_certificates_expiring", "Clusters whose certificates or authorities have expired, or soon will"),
    ("cluster_settings_unapplied", "Clusters whose nodes lack settings of the spec"),
    ("cluster_backup_stale", "Clusters that are to be backed up, and have no current backup"),
    ("cluster_runs_failed", "Runs that have failed, and whose work is still to be done"),
];
const EXPIRY: (&str, &str) = ("cluster_certificates_expiry_timestamp_seconds", "When the first certificate expires");

#[derive(Clone, Copy)]
pub struct Vitals {
    pub phase: Phase,
    troubles: [usize; TROUBLES.len()],
    expiry: Option<usize>,
}

impl Vitals {
    pub fn of(provisioning: &DynamicObject) -> Self {
        let Status { released, added } = crd::read_status(provisioning);
        let is_false = |kind: &str| released.conditions.iter().any(|it| it.type_ == kind && it.status == "False");
        let troubles = [
            (added.health == Some(HealthSummary::Unreachable)).into(),
            released.nodes.iter().filter(|node| node.ready == Some(false)).count(),
            added.cordoned_nodes.len(),
            is_false("CertificatesValid").into(),
            is_false("SettingsApplied").into(),
            is_false("BackupCurrent").into(),
            usize::from(released.reason() == Some(Reason::InstallFailed)) + added.failing_maintenance.len(),
        ];
        let expiry = added.certificates_expire_at.into_iter().chain(added.authorities_expire_at).min();
        let expiry = expiry.and_then(|time| time.0.as_second().try_into().ok());
        Self { phase: released.phase.unwrap_or(Phase::Pending), troubles, expiry }
    }
}

/// A gauge's name, help and values.
type Gauge = (&'static str, &'static str, Vec<(Labels, usize)>);

/// Without `names_clusters`, one series stands for the whole fleet.
pub fn gauges(all: &HashMap<Key, Vitals>, names_clusters: bool) -> Vec<Gauge> {
    let mut groups = BTreeMap::<Labels, Vec<&Vitals>>::from_iter((!names_clusters).then(Default::default));
    for (key, vitals) in all {
        let labels = Vec::from_iter(names_clusters.then(|| ("provisioning", key.to_string())));
        groups.entry(labels).or_default().push(vitals);
    }
    let series = |value: &dyn Fn(&[&Vitals]) -> Option<usize>| {
        Vec::from_iter(groups.iter().filter_map(|(labels, group)| Some((labels.clone(), value(group)?))))
    };
    let troubles = TROUBLES.into_iter().enumerate().map(|(at, (name, help))| {
        (name, help, series(&|group| Some(group.iter().map(|vitals| vitals.troubles[at]).sum())))
    });
    troubles
        .chain([(EXPIRY.0, EXPIRY.1, series(&|group| group.iter().filter_map(|vitals| vitals.expiry).min()))])
        .collect()
}
