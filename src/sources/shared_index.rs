//! The host index as the running operator shares it between its sources and its reconciles.

use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};

use crate::domain::{Details, Facts, HostIndex, Mac, Origin, SourceInstance, SourceState};

/// What changed in the index.
pub enum Notice {
    /// These MACs may now resolve differently. If a BareMetalHost caused that, this also has its `resourceVersion`.
    Macs(Vec<Mac>, Option<String>),
    /// A source has entered this state.
    Feed(SourceState),
}

#[derive(Clone)]
pub struct SharedIndex {
    index: Arc<RwLock<HostIndex>>,
    notify: Arc<dyn Fn(Notice) + Send + Sync>,
}

impl SharedIndex {
    /// `notify` is called after each real change, with no lock held.
    pub fn new(notify: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        Self { index: Arc::default(), notify: Arc::new(notify) }
    }

    pub fn index(&self) -> RwLockReadGuard<'_, HostIndex> {
        self.index.read()
    }

    /// Replaces what an origin says; empty facts remove it.
    pub fn put(&self, origin: Origin, facts: Facts) {
        self.put_detailed(origin, facts, Details::default());
    }

    pub(crate) fn put_detailed(&self, origin: Origin, facts: Facts, details: Details) {
        let revision = facts.host.as_ref().and_then(|host| host.revision.0.clone());
        let changed = self.index.write().put_detailed(origin, facts, details);
        if !changed.is_empty() {
            (self.notify)(Notice::Macs(changed, revision));
        }
    }

    pub fn set_state(&self, instance: &SourceInstance, state: SourceState) {
        if !self.index.write().set_state(instance.clone(), state.clone()) {
            return;
        }
        match &state {
            SourceState::Absent => tracing::info!("{instance} is absent"),
            SourceState::Syncing => tracing::debug!("{instance} is loading"),
            SourceState::Ready => tracing::info!("{instance} is ready"),
            SourceState::Failing(cause) => tracing::warn!("{instance} is failing: {cause}"),
        }
        (self.notify)(Notice::Feed(state));
    }
}
