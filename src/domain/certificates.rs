//! When a cluster's certificates expire, and when they are to be renewed. Times are Unix seconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use x509_cert::{Certificate, time::Time};

use super::{ClusterState, Kubeconfig, NodeName};

/// kubeadm dates each certificate this far back, which is no part of its life.
const BACKDATING: i64 = 5 * 60;
/// What the controller manager gives a kubelet's certificate, unless it is told otherwise.
const KUBELET_LIFE: i64 = 365 * 24 * 3600;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Validity {
    pub from: i64,
    pub until: i64,
}

impl Validity {
    /// Of the first certificate in a PEM text.
    pub fn read(pem: &[u8]) -> Option<Self> {
        const END: &str = "-----END CERTIFICATE-----";
        let first = str::from_utf8(pem).ok()?.split_inclusive(END).next()?;
        let certificate = <Certificate as x509_cert::der::DecodePem>::from_pem(first).ok()?;
        let validity = certificate.tbs_certificate().validity();
        let seconds = |time: Time| time.to_unix_duration().as_secs().try_into().ok();
        Some(Self { from: seconds(validity.not_before)?, until: seconds(validity.not_after)? })
    }

    /// When no more than one part in `parts` of its life is left.
    pub fn last_part(self, parts: i64) -> i64 {
        let life = self.until.saturating_sub(self.from).saturating_sub(BACKDATING).max(0);
        self.until.saturating_sub(life / parts)
    }

    pub fn renewal(self) -> i64 {
        self.last_part(3)
    }
}

/// What a run last found on one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeCertificates {
    /// On a master, the one of kubeadm's certificates that expires first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<Validity>,
    /// On a master, the authority that expires first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority: Option<Validity>,
    /// The kubelet replaces its own certificate, so that lasts at least until this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<i64>,
}

/// The dates of a kubeconfig's own certificate and of its authority.
#[derive(Clone, Copy, Default)]
pub struct KubeconfigDates {
    admin: Option<Validity>,
    root: Option<Validity>,
}

impl KubeconfigDates {
    pub fn of(kubeconfig: &Kubeconfig) -> Self {
        Self { admin: kubeconfig.validity_of_client(), root: kubeconfig.validity_of_authority() }
    }
}

/// All that is known of a cluster's certificates. The kubeconfig speaks for the nodes that no run has reported on.
pub struct Certificates<'a> {
    reported: &'a BTreeMap<NodeName, NodeCertificates>,
    masters: Vec<&'a NodeName>,
    /// The kubeconfig's own certificate.
    pub admin: Option<Validity>,
    root: Option<Validity>,
}

impl<'a> Certificates<'a> {
    pub fn new(cluster: &'a ClusterState, KubeconfigDates { admin, root }: KubeconfigDates) -> Self {
        let masters = cluster.topology.masters().filter(|master| master.has_joined());
        Self { reported: &cluster.certificates, masters: masters.map(|master| &master.name).collect(), admin, root }
    }

    pub fn of_masters(&self) -> impl Iterator<Item = (&'a NodeName, Validity)> {
        let of = |name: &NodeName| self.reported.get(name).and_then(|node| node.control_plane).or(self.admin);
        self.masters.iter().filter_map(move |&name| Some((name, of(name)?)))
    }

    /// The one that expires first, but for the authorities and the kubelets.
    pub fn first(&self) -> Option<Validity> {
        self.of_masters().map(|(_, validity)| validity).chain(self.admin).min_by_key(|validity| validity.until)
    }

    pub fn first_authority(&self) -> Option<Validity> {
        let reported = self.masters.iter().filter_map(|name| self.reported.get(name)?.authority);
        reported.chain(self.root).min_by_key(|validity| validity.until)
    }

    /// The soonest that this node's kubelet can have lost its certificate. No node is older than its authority.
    pub fn of_kubelet(&self, node: &NodeName) -> Option<i64> {
        let reported = self.reported.get(node).and_then(|node| node.kubelet);
        reported.or(self.root.map(|root| root.from.saturating_add(KUBELET_LIFE)))
    }
}
