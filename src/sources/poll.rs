//! Runs a source that has to be polled with blocking calls, so that one which hangs holds up nothing else.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::SharedIndex;
use crate::domain::{SourceInstance, SourceState};

/// How one poll ended, and how long to wait before the next.
pub(super) struct Round {
    pub state: SourceState,
    pub pause: Duration,
}

/// How long a poll may take before its source is marked as failing.
#[derive(Clone, Copy)]
pub(super) struct Deadlines {
    /// The first poll has a deadline of its own, because every cluster waits for it.
    pub first: Duration,
    pub later: Duration,
}

/// Calls `poll` for ever. No poll starts while a late one still runs, so a hung source costs only one thread.
pub(super) fn spawn(
    instance: SourceInstance,
    deadlines: Deadlines,
    shared_index: &SharedIndex,
    tasks: &mut JoinSet<()>,
    poll: impl FnMut(&SharedIndex) -> Round + Send + 'static,
) {
    shared_index.set_state(&instance, SourceState::Syncing);
    let (shared_index, poll) = (shared_index.clone(), Arc::new(Mutex::new(poll)));
    tasks.spawn(async move {
        let mut deadline = deadlines.first;
        loop {
            let (poll, polled_index) = (poll.clone(), shared_index.clone());
            let mut answer = std::pin::pin!(detached(move || poll.lock()(&polled_index)));
            let round = match timeout(deadline, &mut answer).await {
                Ok(round) => round,
                Err(_) => {
                    shared_index.set_state(&instance, late(deadline));
                    answer.await
                }
            };
            deadline = deadlines.later;
            let round = round.unwrap_or_else(|state| Round { state, pause: deadline });
            shared_index.set_state(&instance, round.state);
            sleep(round.pause).await;
        }
    });
}

/// Runs `work` on a thread of its own. Unlike with `spawn_blocking`, the process can exit while it hangs.
pub(super) async fn detached<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, SourceState> {
    let (sender, receiver) = oneshot::channel();
    let started = thread::Builder::new().spawn(move || _ = sender.send(catch_unwind(AssertUnwindSafe(work)).ok()));
    started.map_err(|error| SourceState::Failing(format!("cannot start a thread: {error}")))?;
    receiver
        .await
        .ok()
        .flatten()
        .ok_or_else(|| SourceState::Failing("its reader crashed; see the operator's log".into()))
}

pub(super) fn late(deadline: Duration) -> SourceState {
    SourceState::Failing(format!("it has not answered in {deadline:?}"))
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::domain::OriginKind;

    async fn until(shared_index: &SharedIndex, scope: &str, wanted: SourceState) {
        let is_reached =
            || shared_index.index().sources().any(|(instance, state)| instance.scope == scope && *state == wanted);
        let reached = timeout(Duration::from_secs(60), async {
            while !is_reached() {
                sleep(Duration::from_millis(5)).await;
            }
        });
        reached.await.unwrap_or_else(|_| panic!("{scope} never became {wanted:?}: {:?}", shared_index.index()));
    }

    #[tokio::test]
    async fn a_hung_source_fails_alone_and_recovers() {
        let (shared_index, mut tasks) = (SharedIndex::new(|_| {}), JoinSet::new());
        let instance = |scope: &str| SourceInstance { kind: OriginKind::LibvirtDomain, scope: scope.into() };
        let ready = || Round { state: SourceState::Ready, pause: Duration::from_secs(3600) };
        let deadlines = Deadlines { first: Duration::from_millis(20), later: Duration::from_secs(3600) };
        let (release, released) = mpsc::channel::<()>();
        spawn(instance("hung"), deadlines, &shared_index, &mut tasks, move |_| {
            released.recv().map(|()| ready()).unwrap()
        });
        spawn(instance("well"), deadlines, &shared_index, &mut tasks, move |_| ready());

        until(&shared_index, "well", SourceState::Ready).await;
        until(&shared_index, "hung", late(deadlines.first)).await;
        release.send(()).unwrap();
        until(&shared_index, "hung", SourceState::Ready).await;
    }
}
