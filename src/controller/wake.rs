//! Which Provisionings care about which MAC, cluster name and Secret, so that a change wakes those alone.

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{ResourceExt, api::DynamicObject};

use crate::domain::{ClusterSpec, Key, Mac, MultiMap, Ssh, cluster_name, short_hash};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Interest {
    Mac(Mac),
    /// In any namespace, since a kud cluster's name is unique across them.
    Cluster(String),
    Secret(Key),
}

struct Subject {
    /// Of all that a plan reads from the resource. Our own status writes leave it as it is.
    digest: String,
    /// Creation time has whole seconds, so the order of arrival breaks ties.
    seniority: (Option<Time>, u64),
    interests: Vec<Interest>,
}

#[derive(Default)]
pub struct Interests {
    subjects: HashMap<Key, Subject>,
    interested: MultiMap<Interest, Key>,
    arrivals: u64,
}

impl Interests {
    /// Returns whether the Provisioning changed in a way that can change its plan.
    pub fn put(&mut self, provisioning: &DynamicObject) -> bool {
        let (key, metadata) = (Key::of(provisioning), &provisioning.metadata);
        let has_status = provisioning.data["status"].is_object();
        let digest = short_hash(&(
            (&metadata.uid, metadata.generation, &metadata.deletion_timestamp, has_status),
            (provisioning.labels(), provisioning.annotations(), provisioning.finalizers()),
        ));
        if self.subjects.get(&key).is_some_and(|subject| subject.digest == digest) {
            return false;
        }
        self.arrivals += 1;
        let arrival = self.remove(&key).unwrap_or(self.arrivals);
        let spec = ClusterSpec::parse(provisioning).ok();
        let secret = spec.as_ref().map_or_else(|| Ssh::default().secret, |spec| spec.settings.ssh.secret.clone());
        let mut interests = vec![Interest::Cluster(cluster_name(provisioning)), Interest::Secret(key.sibling(secret))];
        interests.extend(spec.iter().flat_map(|spec| &spec.nodes).map(|node| Interest::Mac(node.mac)));
        for interest in &interests {
            self.interested.insert(interest.clone(), key.clone());
        }
        self.subjects
            .insert(key, Subject { digest, seniority: (metadata.creation_timestamp.clone(), arrival), interests });
        true
    }

    /// Returns its place in the order of arrival.
    pub fn remove(&mut self, key: &Key) -> Option<u64> {
        let subject = self.subjects.remove(key)?;
        subject.interests.iter().for_each(|interest| self.interested.remove(interest, key));
        Some(subject.seniority.1)
    }

    pub fn interested_in(&self, interest: &Interest) -> impl Iterator<Item = &Key> + use<'_> {
        self.interested.get(interest).iter()
    }

    pub fn knows(&self, key: &Key) -> bool {
        self.subjects.contains_key(key)
    }

    pub fn all(&self) -> impl Iterator<Item = &Key> {
        self.subjects.keys()
    }

    /// Whether an older Provisioning wants one of this one's machines, or its cluster name.
    pub fn has_senior_rival(&self, key: &Key) -> bool {
        let Some(subject) = self.subjects.get(key) else { return false };
        let contested = subject.interests.iter().filter(|interest| !matches!(interest, Interest::Secret(_)));
        let mut rivals =
            contested.flat_map(|interest| self.interested_in(interest)).filter_map(|key| self.subjects.get(key));
        rivals.any(|rival| rival.seniority < subject.seniority)
    }
}
