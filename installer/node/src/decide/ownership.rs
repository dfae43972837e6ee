//! Whose host it is, and so whether it may be changed or wiped.

use crate::model::{
    facts::Membership,
    paths,
    record::{Progress, Record},
};

impl Membership {
    /// If its owner has since put the host in another cluster, what we once wrote no longer describes it. That is also so
    /// if kubeadm has run where we never began it. Only the authority's files come before our note of that.
    pub fn believed(self, was_taken: bool) -> Self {
        let ran_without_us = self.progress.is_none() && self.signs.iter().any(|sign| sign != paths::CA);
        if was_taken || ran_without_us { Self { record: None, progress: None, ..self } } else { self }
    }

    /// A host that was only prepared, or that its owner reset, belongs to no cluster.
    pub fn holds_cluster(&self) -> bool {
        !self.signs.is_empty()
    }

    /// How far it has got in the cluster that it holds.
    pub fn standing(&self) -> Option<Progress> {
        self.progress.filter(|_| self.holds_cluster())
    }

    pub fn has_joined(&self) -> bool {
        self.standing() == Some(Progress::Joined)
    }

    /// Whether it would enter the cluster with no earlier state.
    pub fn is_fresh(&self) -> bool {
        matches!(self.standing(), None | Some(Progress::Leaving))
    }

    pub fn claims(&self, wanted: &Record) -> bool {
        self.record.as_ref().is_some_and(|own| own.cluster == wanted.cluster && own.cluster_id == wanted.cluster_id)
    }

    /// Whether it has to be wiped before it can join.
    pub fn has_leftovers(&self, wanted: &Record) -> bool {
        let is_abandoned =
            self.record.is_some() && !self.holds_cluster() && (self.progress.is_some() || !self.claims(wanted));
        is_abandoned || self.progress == Some(Progress::Leaving)
    }

    /// Why the host is not this cluster's to change, going by what it says itself.
    pub fn foreignness(&self, wanted: &Record) -> Option<String> {
        let sign = self.signs.first()?;
        match &self.record {
            None => Some(format!("it is in a cluster that this operator did not install ({sign} exists)")),
            Some(own) if own.cluster != wanted.cluster => Some(format!("it belongs to the cluster {}", own.cluster)),
            Some(_) => (!self.claims(wanted)).then(|| namesake(wanted)),
        }
    }
}

pub fn namesake(wanted: &Record) -> String {
    format!("it belongs to another cluster that is also named {}", wanted.cluster)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::node;

    #[test]
    fn a_host_that_we_only_prepared_is_not_ours_once_its_owner_has_run_kubeadm() {
        let wanted = node("m1").record();
        for (sign, is_foreign) in [(paths::KUBELET_CONF, true), (paths::CA, false)] {
            let prepared = Membership { progress: None, signs: vec![sign.into()], ..member(Some(wanted.clone())) };
            assert_eq!(prepared.believed(false).foreignness(&wanted).is_some(), is_foreign);
        }
        assert_eq!(member(Some(wanted.clone())).believed(false).foreignness(&wanted), None);
    }

    fn member(record: Option<Record>) -> Membership {
        Membership { record, progress: Some(Progress::Joined), ca: None, signs: vec!["kubelet.conf".into()] }
    }

    #[test]
    fn only_a_host_of_this_very_cluster_or_of_none_may_be_changed() {
        let wanted = node("w1").record();
        assert_eq!(member(Some(wanted.clone())).foreignness(&wanted), None);
        let others = [
            None,
            Some(Record { cluster: "core".into(), ..wanted.clone() }),
            Some(Record { cluster_id: "older".into(), ..wanted.clone() }),
            Some(Record { cluster_id: String::new(), ..wanted.clone() }),
        ];
        for record in others {
            assert!(member(record.clone()).foreignness(&wanted).is_some(), "{record:?}");
            assert_eq!(Membership { signs: Vec::new(), ..member(record) }.foreignness(&wanted), None);
        }
    }

    #[test]
    fn a_working_or_half_joined_node_is_never_a_leftover() {
        let wanted = node("w1").record();
        for progress in [None, Some(Progress::Init), Some(Progress::Join), Some(Progress::Joined)] {
            assert!(!Membership { progress, ..member(Some(wanted.clone())) }.has_leftovers(&wanted));
        }
        assert!(!Membership { record: Some(wanted.clone()), ..Membership::default() }.has_leftovers(&wanted));
    }
}
