//! `--leases PATH`: a lease file or a folder of them, read once or followed.
//!
//! Following is by polling. Unlike inotify, that sees through renames, ConfigMap swaps and network file systems alike.

mod files;
mod settle;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use files::{Database, Error, Reading, Stamp};
use k8s_openapi::jiff::Timestamp;
use settle::Settler;
use tokio::task::JoinSet;

use super::{
    SharedIndex,
    poll::{self, Deadlines, Round},
};
use crate::{
    domain::{
        Details, Facts, HostIndex, Key, Observation, ObservationFlag, Origin, OriginKind, SourceInstance, SourceState,
    },
    error::describe,
    leases::Lease,
};

/// An idle poll costs a few `stat` calls.
const POLL: Duration = Duration::from_millis(250);
/// A large file on a busy server is read less often, so that following it takes at most a fifth of a core.
const REST_PER_WORK: u32 = 4;
/// A file system that takes longer than this has hung.
const DEADLINES: Deadlines = Deadlines { first: Duration::from_secs(60), later: Duration::from_secs(60) };
/// How long a file may be unreadable or missing before the source is failing. Until then it may just be mid-write.
const GRACE: Duration = Duration::from_secs(3);
/// How long the leases of a file that has left its folder are kept, unconfirmed, in case it comes back.
const FORGET: Duration = Duration::from_secs(30);

pub fn follow(paths: &[PathBuf], shared_index: &SharedIndex, tasks: &mut JoinSet<()>) {
    for path in BTreeSet::from_iter(paths) {
        let mut follower = Follower::new(path);
        poll::spawn(instance(path), DEADLINES, shared_index, tasks, move |shared_index| {
            let began = Instant::now();
            let state = follower.poll(shared_index, began);
            Round { state, pause: POLL.max(began.elapsed() * REST_PER_WORK).min(GRACE) }
        });
    }
}

pub fn read_once(paths: &[PathBuf], index: &mut HostIndex) -> Result<(), Error> {
    for path in BTreeSet::from_iter(paths) {
        let mut is_found = false;
        for database in files::list(path)? {
            let Reading { file, details, .. } = match database.read(None) {
                Err(error) if database.is_stranger(&error) => {
                    tracing::warn!("ignoring {}", describe(&error));
                    continue;
                }
                reading => reading?,
            };
            if let Some(line) = file.unfinished_line {
                tracing::warn!("{}: line {line}: ignoring a last record that is cut short", database.path.display());
            }
            index.put_detailed(origin(&database.path), facts(file.leases.iter().map(|lease| (lease, true))), details);
            is_found = true;
        }
        if !is_found {
            return Err(Error::NoLeaseFile { folder: path.clone() });
        }
        index.set_state(instance(path), SourceState::Ready);
    }
    Ok(())
}

/// Follows one `--leases` path.
struct Follower {
    path: PathBuf,
    files: BTreeMap<PathBuf, FollowedFile>,
    first_poll: Option<Instant>,
    /// This is true from start-up until a poll finds that no file has changed.
    is_loading: bool,
}

struct FollowedFile {
    settler: Settler,
    details: Details,
    stamp: Option<Stamp>,
    changed_at: Instant,
    read_at: Instant,
    trouble: Option<Trouble>,
}

struct Trouble {
    since: Instant,
    cause: String,
    is_missing: bool,
    /// Whether this is an unrelated file that shares a folder with the lease files.
    is_stranger: bool,
}

impl Follower {
    fn new(path: &Path) -> Self {
        Self { path: path.into(), files: BTreeMap::new(), first_poll: None, is_loading: true }
    }

    fn poll(&mut self, shared_index: &SharedIndex, now: Instant) -> SourceState {
        let mut databases = match files::list(&self.path) {
            Ok(databases) => databases,
            Err(error) if error.is_missing() => Vec::new(),
            Err(error) => return SourceState::Failing(describe(&error)),
        };
        let listed: BTreeSet<PathBuf> = databases.iter().map(|database| database.path.clone()).collect();
        databases.extend(self.files.keys().filter(|path| !listed.contains(*path)).map(|path| Database::named(path)));
        for database in databases {
            let file = self.files.entry(database.path.clone()).or_insert_with(|| FollowedFile::new(now));
            if file.poll(&database, self.is_loading, now) {
                shared_index.put_detailed(origin(&database.path), facts(file.settler.leases()), file.details.clone());
            }
        }
        self.forget_files_that_left(shared_index, now);

        // The operator may start in the middle of a write, and has nothing earlier to fall back on.
        let is_changing = self.files.values().any(|file| file.changed_at == now);
        self.is_loading &= is_changing && now - *self.first_poll.get_or_insert(now) < GRACE;
        if self.is_loading { SourceState::Syncing } else { self.state(now) }
    }

    /// The last file is never forgotten: a path with no leases left is a fault, not a server with no clients.
    fn forget_files_that_left(&mut self, shared_index: &SharedIndex, now: Instant) {
        let has_others = self.files.values().any(|file| file.trouble.is_none());
        self.files.retain(|path, file| {
            let Some(trouble) = file.trouble.as_ref().filter(|trouble| trouble.is_missing) else { return true };
            let is_kept = file.settler.has_read() && !(has_others && now - trouble.since >= FORGET);
            if !is_kept {
                shared_index.put(origin(path), Facts::default());
            }
            is_kept
        });
    }

    fn state(&self, now: Instant) -> SourceState {
        let has_good_file = self.files.values().any(|file| file.trouble.is_none());
        let fault = self.files.values().find_map(|file| {
            let trouble = file.trouble.as_ref()?;
            let is_harmless = has_good_file && (trouble.is_stranger || trouble.is_missing);
            // During the grace period the file's leases are unconfirmed, which already stops Jobs from using them.
            let is_in_grace = file.settler.has_read() && now - trouble.since < GRACE;
            (!is_harmless && !is_in_grace).then(|| trouble.cause.clone())
        });
        match fault {
            Some(cause) => SourceState::Failing(cause),
            None if self.files.is_empty() => SourceState::Absent,
            None => SourceState::Ready,
        }
    }
}

impl FollowedFile {
    fn new(now: Instant) -> Self {
        Self {
            settler: Settler::default(),
            details: Details::default(),
            stamp: None,
            changed_at: now,
            read_at: now,
            trouble: None,
        }
    }

    /// Returns whether what the file says has changed.
    fn poll(&mut self, database: &Database, is_loading: bool, now: Instant) -> bool {
        let stamp = Some(database.stamp());
        if self.stamp != stamp {
            (self.stamp, self.changed_at) = (stamp, now);
        } else {
            // An unchanged file is read again as each settling delay ends. The first of these reads also catches a
            // write that came too soon after the last one to change the time stamp.
            let has_ended = |wait: &Duration| self.read_at - self.changed_at < *wait && now - self.changed_at >= *wait;
            let is_retry_due =
                self.trouble.as_ref().is_some_and(|trouble| !trouble.is_stranger) && now - self.read_at >= GRACE;
            if !is_retry_due && !self.settler.waits().iter().any(has_ended) {
                return false;
            }
        }
        self.read_at = now;
        let error = match database.read(self.settler.trusted()) {
            Ok(reading) => {
                self.trouble = None;
                let has_other_details = std::mem::replace(&mut self.details, reading.details.clone()) != self.details;
                return self.settler.offer(reading, is_loading, now - self.changed_at, now) || has_other_details;
            }
            Err(error) => error,
        };
        let (cause, is_stranger) = (describe(&error), database.is_stranger(&error) && !self.settler.has_read());
        if is_stranger && self.trouble.is_none() {
            tracing::warn!("ignoring {cause}");
        }
        let since = self.trouble.as_ref().map_or(now, |trouble| trouble.since);
        self.trouble = Some(Trouble { since, cause, is_missing: error.is_missing(), is_stranger });
        self.settler.unconfirm_all()
    }
}

fn instance(path: &Path) -> SourceInstance {
    SourceInstance { kind: OriginKind::LeaseFile, scope: path.display().to_string() }
}

fn origin(path: &Path) -> Origin {
    Origin { kind: OriginKind::LeaseFile, key: Key::new("", path.display().to_string()) }
}

/// Each lease comes with whether its file still confirms it.
fn facts<'a>(leases: impl Iterator<Item = (&'a Lease, bool)>) -> Facts {
    let now = Timestamp::now().as_second();
    let observation = |(lease, is_confirmed): (&Lease, bool)| {
        let observation =
            Observation { caveat: (!is_confirmed).then_some(ObservationFlag::Unconfirmed), ..lease.observation() };
        // A lease that the server took back before its time did not expire: it was revoked.
        (!lease.reclaimed || observation.is_expired(now)).then_some(observation)
    };
    Facts { sightings: leases.filter_map(observation).collect(), host: None }
}
