//! One piece of work at a time on each hypervisor, so that no two race for a domain or an address.

use std::{
    collections::BTreeMap,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedMutexGuard, oneshot},
    time::timeout,
};

use super::{Connection, Outcome};

#[derive(Default)]
struct Queue {
    /// Holds the connection that one turn leaves for the next, so that a large pool does not log in once a machine.
    turn: Arc<tokio::sync::Mutex<Option<Connection>>>,
    last_start: Mutex<Option<Instant>>,
}

static QUEUES: Mutex<BTreeMap<String, Arc<Queue>>> = Mutex::new(BTreeMap::new());

/// Runs blocking work on a thread of its own. Work that misses its deadline keeps the lock, so a hung hypervisor costs
/// only one thread. Until that work ends, other callers fail at once.
pub async fn take(
    uri: &str,
    deadline: Duration,
    work: impl FnOnce(&Connection) -> Outcome + Send + 'static,
) -> Outcome {
    let late = || format!("it has not answered in {deadline:?}; if this lasts, check its libvirt daemon");
    let queue = QUEUES.lock().entry(uri.into()).or_default().clone();
    if queue.turn.try_lock().is_err() && queue.last_start.lock().is_some_and(|start| start.elapsed() >= deadline) {
        return Err(late());
    }
    let answer = async {
        let (uri, turn) = (uri.to_owned(), queue.turn.clone().lock_owned().await);
        *queue.last_start.lock() = Some(Instant::now());
        let (sender, receiver) = oneshot::channel();
        let started = thread::Builder::new().spawn(move || _ = sender.send(run(&uri, turn, work)));
        started.map_err(|error| format!("cannot start a thread: {error}"))?;
        receiver.await.unwrap_or_else(|_| Err("the call crashed; see the operator's log".into()))
    };
    timeout(deadline, answer).await.unwrap_or_else(|_| Err(late()))
}

fn run(uri: &str, mut turn: OwnedMutexGuard<Option<Connection>>, work: impl FnOnce(&Connection) -> Outcome) -> Outcome {
    let connection = turn.take().map_or_else(|| Connection::open(uri), Ok)?;
    work(&connection)?;
    // The connection is kept only if someone is waiting. The queue, this turn and each waiter hold one reference.
    if Arc::strong_count(OwnedMutexGuard::mutex(&turn)) > 2 {
        *turn = Some(connection);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::{super::tests::node_file, *};

    const SHORT: Duration = Duration::from_millis(20);
    const LONG: Duration = Duration::from_secs(60);

    #[tokio::test]
    async fn hung_work_holds_up_its_own_hypervisor_alone_and_is_never_overtaken() {
        let [(_hung, hung_uri), (_well, well_uri)] = [node_file(), node_file()];
        let (release, released) = mpsc::channel::<()>();
        let hung = take(&hung_uri, SHORT, move |_| released.recv().map_err(|error| error.to_string())).await;
        assert!(hung.unwrap_err().contains("has not answered"));
        let overtaker = take(&hung_uri, SHORT, |_| Err("overtook".into())).await;
        assert!(overtaker.unwrap_err().contains("has not answered"));
        assert_eq!(take(&well_uri, LONG, |_| Ok(())).await, Ok(()));

        release.send(()).unwrap();
        assert_eq!(take(&hung_uri, LONG, |_| Ok(())).await, Ok(()));
    }

    #[tokio::test]
    async fn work_that_panics_gives_up_its_turn() {
        let (_file, uri) = node_file();
        assert!(take(&uri, LONG, |_| panic!("in a test")).await.unwrap_err().contains("crashed"));
        assert_eq!(take(&uri, LONG, |_| Ok(())).await, Ok(()));
    }
}
