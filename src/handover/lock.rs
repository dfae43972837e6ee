//! Makes a move and an abort exclude each other.
//!
//! The lock is the [`MOVE_ID`] annotation of the source's Provisioning. Taking it and committing are both guarded
//! writes to that object, so either the abort or the commit comes first, and the other is refused.
//!
//! A command can stall at any point and lose the lock meanwhile. So it reads an object, then checks the lock, and then
//! writes only the version that it read. A move writes its own id on each object, which changes that version, so a
//! late write cannot undo the work of a later command.

use kube::{Client, ResourceExt, api::DynamicObject};
use serde_json::json;

use super::{
    PAST_COMMIT, Result, annotation,
    annotations::{MOVE_ID, patch, retry_on_conflict},
    graph::GraphObject,
    refuse,
};
use crate::{client::Objects, crd::keys};

/// The value of [`MOVE_ID`] from the start of an abort to its end.
const ABORTING: &str = "aborting";
const TAKEN_OVER: &str = "another bpa move has taken over; when that one has ended, run this again to see the result";

enum Holder {
    /// One run of a move, with its id. A later run takes over, because the earlier one may have been killed.
    Move(String),
    /// Any abort. Aborts do the same work, so they share the lock.
    Abort,
    /// Any run of a committed move. It holds the target's Provisioning while that is paused for this target id.
    Committed(String),
}

pub(super) struct Lock {
    api: Objects,
    name: String,
    uid: Option<String>,
    holder: Holder,
}

impl Lock {
    fn new(client: &Client, provisioning: &GraphObject, holder: Holder) -> Self {
        Self { api: provisioning.api(client), name: provisioning.key().name, uid: provisioning.object.uid(), holder }
    }

    /// Takes the lock for a move, and returns the move's id with it.
    pub(super) async fn for_move(source: &Client, provisioning: &GraphObject) -> Result<(Self, String)> {
        let lock = Self::new(source, provisioning, Holder::Abort);
        let id = retry_on_conflict(async || {
            let Some(live) = lock.read().await? else { return refuse("it has been deleted") };
            if is_committed(&live) {
                return refuse(TAKEN_OVER);
            }
            require_no_abort(&live)?;
            // Only one write can replace this version, so no other run gets the same id.
            let id = format!("{}-{}", live.uid().unwrap_or_default(), live.resource_version().unwrap_or_default());
            lock.api.merge_unchanged(&live.metadata, patch(json!({MOVE_ID: id}))).await?;
            Ok(id)
        })
        .await?;
        Ok((Self { holder: Holder::Move(id.clone()), ..lock }, id))
    }

    /// Takes the lock for an abort. No move that has begun can commit after this.
    pub(super) async fn for_abort(source: &Client, provisioning: &GraphObject) -> Result<Self> {
        let lock = Self::new(source, provisioning, Holder::Abort);
        retry_on_conflict(async || {
            let Some(live) = lock.read().await?.filter(|live| !is_committed(live)) else { return refuse(PAST_COMMIT) };
            if !is_aborting(&live) {
                lock.api.merge_unchanged(&live.metadata, patch(json!({MOVE_ID: ABORTING}))).await?;
            }
            Ok(())
        })
        .await?;
        Ok(lock)
    }

    /// Guards the last writes in the target, so that a stalled run cannot disturb the cluster's next move.
    pub(super) fn after_commit(target: &Client, successor: &GraphObject, target_id: &str) -> Self {
        Self::new(target, successor, Holder::Committed(target_id.into()))
    }

    /// Returns the abort's lock if an abort has overtaken this move, whether or not that abort has ended.
    pub(super) async fn into_abort(self) -> Option<Self> {
        let lock = Self { holder: Holder::Abort, ..self };
        lock.check().await.is_ok().then_some(lock)
    }

    /// Refuses unless the lock is still held, and returns the Provisioning as it is now.
    pub(super) async fn check(&self) -> Result<DynamicObject> {
        match (self.read().await?, &self.holder) {
            (Some(live), _) if self.is_held(&live) => Ok(live),
            (Some(live), Holder::Abort) if !is_committed(&live) => refuse(TAKEN_OVER),
            (_, Holder::Abort) => refuse(PAST_COMMIT),
            _ => refuse(TAKEN_OVER),
        }
    }

    pub(super) fn is_held(&self, provisioning: &DynamicObject) -> bool {
        match &self.holder {
            Holder::Move(id) => !is_committed(provisioning) && annotation(provisioning, MOVE_ID) == Some(id),
            Holder::Abort => {
                !is_committed(provisioning) && annotation(provisioning, MOVE_ID).is_none_or(|id| id == ABORTING)
            }
            Holder::Committed(target_id) => annotation(provisioning, keys::MOVING) == Some(target_id),
        }
    }

    /// Names the successor on the locked Provisioning. In the source, this is the point of no return.
    pub(super) async fn commit(&self, successor: &str) -> Result {
        retry_on_conflict(async || {
            let live = self.check().await?;
            if annotation(&live, keys::MOVING).is_none() {
                return refuse("it is no longer frozen in the source; run this again, or add --abort");
            }
            self.api.merge_unchanged(&live.metadata, patch(json!({keys::SUCCESSOR: successor}))).await?;
            Ok(())
        })
        .await
    }

    /// Returns `None` if the Provisioning is gone, or if another one has taken its name.
    async fn read(&self) -> Result<Option<DynamicObject>> {
        Ok(self.api.get(&self.name).await?.filter(|live| live.uid() == self.uid))
    }
}

fn is_committed(provisioning: &DynamicObject) -> bool {
    annotation(provisioning, keys::SUCCESSOR).is_some()
}

fn is_aborting(provisioning: &DynamicObject) -> bool {
    annotation(provisioning, MOVE_ID).is_some_and(|id| id == ABORTING)
}

pub(super) fn require_no_abort(provisioning: &DynamicObject) -> Result {
    match is_aborting(provisioning) {
        true => refuse("an abort is unfinished; finish it with --abort, then move the cluster again"),
        false => Ok(()),
    }
}
