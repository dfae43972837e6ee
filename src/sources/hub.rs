//! The host index as the running operator shares it between its sources and its reconciles.

use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};

use crate::domain::{Facts, HostIndex, Mac, Origin, SourceInstance, SourceState};

/// What changed in the index.
pub enum Notice {
    /// With the `resourceVersion` of the BareMetalHost that changed, if one did.
    Macs(Vec<Mac>, Option<String>),
    Feed(SourceState),
}

#[derive(Clone)]
pub struct Hub {
    index: Arc<RwLock<HostIndex>>,
    notify: Arc<dyn Fn(Notice) + Send + Sync>,
}

impl Hub {
    /// `notify` is called after each real change, with no lock held.
    pub fn new(notify: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        Self { index: Arc::default(), notify: Arc::new(notify) }
    }

    pub fn index(&self) -> RwLockReadGuard<'_, HostIndex> {
        self.index.read()
    }

    /// Replaces what an origin says; empty facts remove it.
    pub fn put(&self, origin: Origin, facts: Facts) {
        let revision = facts.host.as_ref().and_then(|host| host.revision.0.clone());
        let changed = self.index.write().put(origin, facts);
        if !changed.is_empty() {
            (self.notify)(Notice::Macs(changed, revision));
        }
    }

    pub fn set_state(&self, feed: &SourceInstance, state: SourceState) {
        if !self.index.write().set_state(feed.clone(), state.clone()) {
            return;
        }
        match &state {
            SourceState::Absent => tracing::info!("{feed} is absent"),
            SourceState::Syncing => tracing::debug!("{feed} is loading"),
            SourceState::Ready => tracing::info!("{feed} is ready"),
            SourceState::Failing(cause) => tracing::warn!("{feed} is failing: {cause}"),
        }
        (self.notify)(Notice::Feed(state));
    }
}
