//! `bpa logs`.

use std::{pin::Pin, time::Duration};

use anyhow::Context;
use futures::{AsyncBufRead, AsyncBufReadExt};
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::{Api, Client, ResourceExt, api::LogParams};

use super::{
    Answer, Connection,
    connection::find,
    output::{one_line, pour},
    say,
    status::State,
    world::record,
};
use crate::{
    client::{Objects, typed},
    crd::Provisioning,
    domain::Key,
    planner::{JobState, PodFacts},
    text::list,
};

/// How often to look for a pod that has yet to start.
pub const POLL: Duration = Duration::from_secs(1);

/// Print the installer's log of a cluster's last run
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  bpa logs edge-7 -f\n  bpa logs edge-7 --run 2 --tail 50")]
pub struct Args {
    /// The Provisioning
    name: String,

    /// Wait for the run to start, and keep printing until it ends
    #[arg(short, long)]
    follow: bool,

    /// An earlier run, by its number in `bpa status NAME`
    #[arg(long, value_name = "N")]
    run: Option<i32>,

    /// Only this many of the last lines
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
}

pub enum Log {
    Open(Pin<Box<dyn AsyncBufRead + Send>>),
    /// There is no log yet, for this reason.
    Awaited(String),
    /// There will be no log, for this reason.
    Unavailable(String),
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<Answer> {
    let client = connection.client().await?;
    let mut said = String::new();
    let mut log = loop {
        match look(&client, &args).await? {
            Log::Open(log) => break log,
            Log::Awaited(why) if args.follow => {
                if why != said {
                    say(format_args!("waiting: {}", one_line(&why)));
                    said = why;
                }
                tokio::time::sleep(POLL).await;
            }
            Log::Awaited(why) => return Answer::no(format!("{}; add -f to wait", one_line(&why))),
            Log::Unavailable(why) => return Answer::no(one_line(&why)),
        }
    };
    loop {
        let bytes = log.fill_buf().await.context("the log broke off")?;
        let count = bytes.len();
        if count == 0 || pour(bytes)?.is_break() {
            return Ok(Answer::Yes);
        }
        log.consume_unpin(count);
    }
}

async fn look(client: &Client, Args { name, follow, run, tail }: &Args) -> anyhow::Result<Log> {
    let provisioning = find::<Provisioning>(client, name).await?;
    let state = State::of(&provisioning);
    let record = record(client, &provisioning).await?.unwrap_or_default();
    let chosen = record.runs().into_iter().rfind(|kept| run.is_none_or(|number| kept.number == number));
    Ok(match (chosen, run) {
        (Some(_), None) if *follow && state.is_retrying => Log::Awaited(format!("{name} is about to try again")),
        (Some(chosen), _) => {
            let params = LogParams { follow: *follow, tail_lines: tail.map(i64::from), ..LogParams::default() };
            open(client, &chosen.job, params).await?
        }
        (None, Some(number)) if !record.is_blank() => {
            let kept = list(record.runs().iter().map(|kept| kept.number), ", ");
            Log::Unavailable(format!("{name} has no run {number}; those that are kept are: {kept}"))
        }
        (None, _) => {
            let why = format!("{name} has had no run: {}", state.message());
            if state.is_settled() { Log::Unavailable(why) } else { Log::Awaited(why) }
        }
    })
}

/// The log of a Job's installer.
pub async fn open(client: &Client, key: &Key, params: LogParams) -> anyhow::Result<Log> {
    let name = &key.name;
    let Some(job) = Objects::of::<Job>(client, &key.namespace).get(name).await?.and_then(typed::<Job>) else {
        return Ok(Log::Unavailable(format!("Job {name} does not exist, and so has no log")));
    };
    let selector = job.spec.iter().filter_map(|spec| spec.selector.as_ref()?.match_labels.as_ref()).flatten();
    let selector = Vec::from_iter(selector.map(|(label, value)| format!("{label}={value}"))).join(",");
    let pods = Objects::of::<Pod>(client, &key.namespace).list(&selector).await?;
    let pod = pods.into_iter().max_by_key(ResourceExt::creation_timestamp).and_then(typed::<Pod>);
    let is_over = JobState::of(&job) != JobState::Unfinished;
    let without = |why| Ok(if is_over { Log::Unavailable(why) } else { Log::Awaited(why) });
    let Some(pod) = pod else { return without(format!("Job {name} has no pod")) };
    if let Some(facts) = PodFacts::of(&pod).filter(|facts| !facts.started) {
        let cause = facts.trouble.map(|trouble| format!(": {trouble}")).unwrap_or_default();
        return without(format!("the pod of Job {name} has not started{cause}"));
    }
    // A service mesh may have put its own container first.
    let container = pod.annotations().get("kubectl.kubernetes.io/default-container").cloned();
    let pods = Api::<Pod>::namespaced(client.clone(), &key.namespace);
    let log = pods.log_stream(&pod.name_any(), &LogParams { container, ..params }).await;
    Ok(Log::Open(Box::pin(log.with_context(|| format!("cannot read the log of Job {name}"))?)))
}
