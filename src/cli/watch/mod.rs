//! `bpa watch`.

mod progress;
mod screen;

use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use k8s_openapi::jiff::SignedDuration;
use kube::{
    Client,
    api::{DynamicObject, LogParams},
};
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};

use self::{
    progress::{News, Progress, running},
    screen::Screen,
};
use super::{
    Answer, Connection,
    connection::find,
    logs::{self, Log},
    output::{Mark, span},
    say,
    status::{State, advice},
};
use crate::{
    client::kind,
    crd::{HealthSummary, Provisioning},
    domain::{Key, SourceState},
    raw_object::RawObject,
    watch::{Change, Watch},
};

const FRAME: Duration = Duration::from_millis(125);

/// Follow a cluster's steps and nodes until it is Ready or stalled
///
/// Exits 0 once it is Ready and the runs that were asked for are done, and 1 if it stalls, is deleted, or the time is up.
/// Ready is about the last change, so add --healthy to wait for a working cluster. Stopping this changes nothing in the
/// cluster.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  bpa watch edge-7\n  bpa retry edge-7 && bpa watch edge-7 --timeout 30m")]
pub struct Args {
    /// The Provisioning
    name: String,

    /// Give up after this long, such as 90s or 1h30m [default: never]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,

    /// Also wait until every node is Ready
    #[arg(long)]
    healthy: bool,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
    parsed
        .map(SignedDuration::unsigned_abs)
        .ok_or("write a length of time above zero with its unit, such as 90s or 1h30m")
}

enum Update {
    Resource(Box<Change<RawObject>>),
    LogLine(String),
}

struct Watcher {
    needs_health: bool,
    began: Instant,
    screen: Screen,
    progress: Progress,
    /// `None` until it has been read, and once it is gone.
    state: Option<State>,
}

pub async fn run(Args { name, timeout: patience, healthy }: Args, connection: &Connection) -> anyhow::Result<Answer> {
    let client = connection.client().await?;
    let mut watcher = Watcher {
        needs_health: healthy,
        began: Instant::now(),
        screen: Screen::new(),
        progress: Progress::default(),
        state: None,
    };
    let ended = timeout(patience.unwrap_or(Duration::MAX), watcher.follow(&client, &name)).await.ok().transpose()?;

    let waited = span(watcher.now());
    let (mark, verdict) = match (ended, &watcher.state) {
        (None, None) => (Mark::Failed, format!("timed out after {waited}: the API server did not answer")),
        (None, Some(state)) if state.is_ready() => {
            (Mark::Failed, format!("timed out after {waited}: {}", verdict_on(state).1))
        }
        (None, Some(state)) => (Mark::Failed, format!("timed out after {waited}: {}", state.message())),
        (_, None) => (Mark::Failed, format!("{name} was deleted")),
        (_, Some(state)) if state.is_ready() => verdict_on(state),
        (_, Some(state)) => (Mark::Failed, format!("{name} is stalled: {}", state.message())),
    };
    watcher.screen.show(watcher.now(), &[News::new(mark, verdict)], None);
    if let Some(state) = &watcher.state {
        say(format_args!("\n{}", advice(state, connection).trim_end()));
    }
    Ok(if mark == Mark::Failed { Answer::No } else { Answer::Yes })
}

/// For a cluster that is Ready.
fn verdict_on(state: &State) -> (Mark, String) {
    let (name, ailments) = (&state.name, state.ailments().join("; "));
    let version = state.added.kubernetes_version.as_ref().map(|version| format!(" at {version}")).unwrap_or_default();
    match state.added.health {
        Some(HealthSummary::Healthy) if ailments.is_empty() => {
            (Mark::Ok, format!("{name} is Ready and Healthy{version}"))
        }
        _ if ailments.is_empty() => (Mark::Ok, format!("{name} is Ready{version}; its health is not known")),
        Some(health @ (HealthSummary::Degraded | HealthSummary::Unreachable)) => {
            (Mark::Warning, format!("{name} is Ready{version}, but {health:?}: {ailments}"))
        }
        _ => (Mark::Warning, format!("{name} is Ready{version}, but {ailments}")),
    }
}

impl Watcher {
    fn now(&self) -> u64 {
        self.began.elapsed().as_secs()
    }

    /// Returns once the Provisioning is settled or gone.
    async fn follow(&mut self, client: &Client, name: &str) -> anyhow::Result<()> {
        let provisioning = find::<Provisioning>(client, name).await?;
        let key = Key::of(&provisioning);
        let (sender, updates) = unbounded_channel();
        let changes = sender.clone();
        let send = move |change| drop(changes.send(Update::Resource(Box::new(change))));
        self.take_in(&provisioning);
        let watch = Watch::new(kind::<Provisioning>(), &key.namespace).fields(&format!("metadata.name={name}"));
        let mut task = JoinSet::new();
        task.spawn(watch.follow(client.clone(), send));
        self.show(updates, |job| follow_log(client.clone(), key.sibling(job), sender.clone())).await;
        Ok(())
    }

    fn take_in(&mut self, provisioning: &DynamicObject) {
        let now = self.now();
        let news = self.progress.update(self.state.insert(State::of(provisioning)), now);
        self.screen.show(now, &news, self.progress.picture(now));
    }

    async fn show<F>(&mut self, mut updates: UnboundedReceiver<Update>, follow_log: impl Fn(&str) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut frames = interval(FRAME);
        frames.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let (mut log, mut followed_job, mut trouble) = (JoinSet::new(), None, None);
        // Whether the watch's own list has the resource, which may have gone since it was found.
        let mut is_listed = false;
        let needs_health = self.needs_health;
        let awaits_health =
            |state: &State| needs_health && state.is_ready() && state.added.health != Some(HealthSummary::Healthy);
        while !self.state.as_ref().is_some_and(|state| state.is_settled() && !awaits_health(state)) {
            let update = tokio::select! {
                update = updates.recv() => update,
                _ = frames.tick(), if self.screen.is_live => None,
            };
            let news = match update {
                None => Vec::new(),
                Some(Update::LogLine(line)) => {
                    self.progress.read_log(&line);
                    continue;
                }
                Some(Update::Resource(change)) => match *change {
                    Change::Put(provisioning) => {
                        is_listed = true;
                        self.take_in(&provisioning.parse());
                        Vec::new()
                    }
                    Change::Gone(_) | Change::State(SourceState::Absent) => return self.state = None,
                    Change::State(SourceState::Ready) if !is_listed => return self.state = None,
                    Change::State(SourceState::Failing(cause)) if trouble.as_ref() != Some(&cause) => {
                        vec![News::new(Mark::Warning, format!("cannot watch, trying again: {}", trouble.insert(cause)))]
                    }
                    Change::State(_) => continue,
                },
            };
            let job = self.state.as_ref().and_then(running).map(|run| run.job.clone());
            if self.screen.is_live && job != followed_job {
                log.abort_all();
                job.iter().for_each(|job| drop(log.spawn(follow_log(job))));
                followed_job = job;
            }
            self.screen.show(self.now(), &news, self.progress.picture(self.now()));
        }
    }
}

/// The log only adds detail to the picture, so one that cannot be read is no error.
async fn follow_log(client: Client, job: Key, updates: UnboundedSender<Update>) {
    let params = LogParams { follow: true, tail_lines: Some(100), ..LogParams::default() };
    let mut lines = loop {
        match logs::open(&client, &job, params.clone()).await {
            Ok(Log::Open(log)) => break log.lines(),
            Ok(Log::Awaited(_)) => sleep(logs::POLL).await,
            Ok(Log::Unavailable(_)) | Err(_) => return,
        }
    };
    while let Some(Ok(line)) = lines.next().await {
        let _ = updates.send(Update::LogLine(line));
    }
}
