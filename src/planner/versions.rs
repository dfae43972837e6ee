//! Which Kubernetes versions a cluster runs or is about to, and what there is to say about them.

use std::collections::BTreeSet;

use super::{context::Context, proposal::Outcome, warnings::Warning};
use crate::{
    crd::InstallerKind,
    domain::{ClusterSettings, Health, Minor, Support, Version},
    installers::installer,
};

/// What KUD's released image installs. Neither a spec nor a record names it.
const KUD: Minor = Minor(1, 20);

pub fn warnings(cx: &Context, outcome: &Outcome) -> Vec<Warning> {
    let about = |(version, installer): (Minor, InstallerKind)| match version.support(cx.scope.now) {
        Support::Maintained { .. } => None,
        Support::Ended { on } => Some(Warning::EndOfLife { version, on, installer }),
        Support::Unchecked { newest } => Some(Warning::UncheckedVersion { version, newest }),
    };
    in_effect(cx, outcome).filter_map(about).collect()
}

/// When a version that is maintained now stops being so.
pub fn next_end_of_life(cx: &Context, outcome: &Outcome) -> Option<i64> {
    let end = |(version, _): (Minor, _)| match version.support(cx.scope.now) {
        Support::Maintained { until } => Some(until),
        Support::Ended { .. } | Support::Unchecked { .. } => None,
    };
    in_effect(cx, outcome).filter_map(end).min()
}

/// The version that is installed, and the one that an install or an upgrade leads to unless the spec is refused.
fn in_effect(cx: &Context, outcome: &Outcome) -> impl Iterator<Item = (Minor, InstallerKind)> {
    let cluster = &outcome.record.cluster;
    let installed = cluster.installed.then_some(&cluster.topology.settings);
    let wanted = cx.spec.as_ref().ok().map(|spec| &spec.settings).filter(|_| !outcome.conclusion.is_refusal());
    // An installed cluster whose spec names no version keeps its own, whatever the default is now.
    let wanted = wanted.filter(|wanted| installed.is_none() || wanted.version.is_some());
    let all = installed.into_iter().chain(wanted).filter(|_| !cx.is_deleting());
    let kind = installed.or(wanted).map(|settings| settings.installer).unwrap_or_default();
    BTreeSet::from_iter(all.filter_map(|settings| minor_of(cx, settings))).into_iter().map(move |minor| (minor, kind))
}

fn minor_of(cx: &Context, settings: &ClusterSettings) -> Option<Minor> {
    if settings.installer == InstallerKind::Kud {
        // An image of the site's own may have installed another version.
        return Some(oldest_kubelet(cx).unwrap_or(KUD));
    }
    let with_defaults = || {
        let mut settings = settings.clone();
        installer(settings.installer).fill_defaults(&mut settings, false);
        settings.version
    };
    settings.version.or_else(with_defaults).map(Minor::from)
}

fn oldest_kubelet(cx: &Context) -> Option<Minor> {
    let Some(Health::Nodes(nodes)) = &cx.snapshot.health else { return None };
    let versions = nodes.values().filter_map(|node| node.version.as_ref()?.parse::<Version>().ok());
    versions.min().map(Minor::from)
}
