//! The running operator. It watches the cluster, asks the planner what to do, and carries out the plan.

mod admission_queue;
mod apply;
mod child;
mod claims;
mod classes;
mod cluster_metrics;
mod driver;
mod election;
mod events;
mod expectations;
mod finalizer;
mod gather;
pub mod health;
mod leadership;
mod machines;
mod management_client;
mod metrics;
mod node_watch;
pub mod parent;
mod probes;
mod provisioning_index;
mod reconcile;
mod sentinel;
mod state;
pub mod summary;
mod view;
mod watches;
mod work_queue;
pub(crate) mod workload_client;
mod workload_connection;

use std::{
    net::{SocketAddr, TcpListener},
    num::NonZeroUsize,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, Config};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{sync::oneshot, task::JoinSet, time::Instant};

use self::{
    election::{Election, ElectionSettings},
    leadership::{FencingLayer, Leadership},
    metrics::Metrics,
    sentinel::{Pulse, Sentinel},
    state::State,
};
pub use crate::released::observe;
use crate::{
    client::{self, Objects, server_minor},
    error::describe,
    installers::{InstallerSettings, MirrorSets},
    shutdown,
    sources::{self, SharedIndex, SourceSettings},
    templates::Templates,
};

/// How long the first reconciles wait for the sources, so that a restart does not rewrite every status.
const SOURCE_PATIENCE: Duration = Duration::from_secs(20);

/// How long a leader that is stopping waits for the answers to its last writes.
const WRITE_PATIENCE: Duration = Duration::from_secs(5);
const MINOR_WITH_SIDECARS: u32 = 29;
/// The name under which the election holds back readiness.
const ELECTION: &str = "leader election";

#[derive(clap::Args, Clone, Debug)]
pub struct Settings {
    /// Where to serve /livez, /readyz and /metrics
    #[arg(long, value_name = "ADDR", env = "BPA_LISTEN", default_value = "0.0.0.0:8080")]
    pub listen: SocketAddr,

    /// Act on the Provisionings of this namespace only; repeatable [default: all]
    #[arg(long = "watch-namespace", value_name = "NAMESPACE", env = "WATCH_NAMESPACE", value_delimiter = ',')]
    pub namespaces: Vec<String>,

    /// Run at most this many Jobs at once, and queue the rest [default: no limit]
    #[arg(long, value_name = "N", env = "BPA_MAX_CONCURRENT_INSTALLS")]
    pub max_concurrent_installs: Option<NonZeroUsize>,

    /// The form of the log; RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", env = "BPA_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// The operator's own pod, whose image the Jobs' reporters use
    #[arg(long, value_name = "NAME", env = "POD_NAME", hide = true)]
    pub pod_name: Option<String>,

    #[command(flatten)]
    pub sources: SourceSettings,

    #[command(flatten)]
    pub installers: InstallerSettings,

    #[command(flatten)]
    pub election: ElectionSettings,
}

/// The settings since the first release, whose public `Settings` cannot grow.
#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct AddedSettings {
    /// Give each cluster series of its own in /metrics, so that alerts name it
    #[arg(long, env = "BPA_CLUSTER_METRICS", value_parser = clap::builder::BoolishValueParser::new())]
    pub cluster_metrics: bool,

    #[command(flatten)]
    pub mirror_sets: MirrorSets,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
pub enum LogFormat {
    Text,
    Json,
}

/// What every reconcile shares.
struct Context {
    client: Client,
    settings: Settings,
    added_settings: AddedSettings,
    templates: Templates,
    shared_index: SharedIndex,
    state: Arc<State>,
    monitors: health::Monitors,
    metrics: Metrics,
    leadership: Arc<Leadership>,
    pulse: Pulse,
}

/// Runs until SIGTERM or SIGINT, or until the lead is lost, which is an error.
pub async fn run(config: Config, settings: Settings) -> anyhow::Result<()> {
    run_with(config, settings, AddedSettings::default()).await
}

pub(crate) async fn run_with(config: Config, settings: Settings, added_settings: AddedSettings) -> anyhow::Result<()> {
    let mut stop = pin!(shutdown::signal()?);
    let leadership = Arc::<Leadership>::default();
    raise_file_limit();
    let sentinel = Sentinel::start()?;
    // kube's retries would hide a failing renewal for minutes.
    let mut for_lease = config.clone();
    for_lease.default_retry = false;
    let unfenced = sentinel.handle.spawn(async { client::builder(for_lease).map(|it| it.build()) }).await??;
    let client = management_client::connect(&config, FencingLayer(leadership.clone()))?;

    let listener = TcpListener::bind(settings.listen)
        .with_context(|| format!("cannot listen on {}; choose another address with --listen", settings.listen))?;
    let templates = Templates::load(settings.installers.templates.as_deref())?;
    let settings = tokio::select! {
        () = &mut stop => return Ok(()),
        settings = with_defaults(settings, &client) => settings?,
    };
    let mut election =
        Election::new(unfenced, settings.election.clone(), settings.pod_name.as_deref(), leadership.clone());

    let state = Arc::new(State::new());
    let (shared_index, monitors) =
        (watches::shared_index(&state), health::Monitors::new(client.clone(), state.clone()));
    let context = Arc::new(Context {
        client,
        settings,
        added_settings,
        templates,
        shared_index,
        state,
        monitors,
        metrics: Metrics::new(),
        leadership,
        pulse: Pulse::new(),
    });
    let Context { client, settings, shared_index, state, leadership, .. } = &*context;

    let mut tasks = JoinSet::new();
    state.set_unsynced(ELECTION, Some("starting".into()));
    tasks.spawn_on(probes::serve(listener, context.clone()), &sentinel.handle);
    let beating = context.clone();
    tasks.spawn(async move { beating.pulse.beat().await });
    let ((elected, is_elected), (resign, resigned)) = (oneshot::channel(), oneshot::channel::<()>());
    let shared = context.clone();
    let mut term = sentinel.handle.spawn(async move {
        let lead = async {
            election.acquire(|trouble| shared.state.set_unsynced(ELECTION, trouble)).await;
            let _ = elected.send(());
            election.renew(|| summary::of(&shared)).await
        };
        tokio::select! {
            lost = lead => Err(lost),
            _ = resigned => Ok(election),
        }
    });
    // The watches start only after the election, so that a new leader's first lists include all the old one's writes.
    tokio::select! {
        () = &mut stop => {
            drop(resign);
            return release(&term.await??).await;
        }
        elected = is_elected => elected?,
    }
    sources::follow(client, &settings.sources, &settings.namespaces, shared_index, &mut tasks);
    watches::start(&context, &mut tasks);
    parent::follow(client, state, &mut tasks);
    tasks.spawn(view::publish(context.clone()));
    state.set_unsynced(ELECTION, None);

    let controllers = async {
        await_first_lists(&context).await;
        tracing::info!("the operator is running");
        tokio::join!(
            state.clusters.drive(&context, reconcile::cluster),
            state.software.drive(&context, reconcile::software),
            state.classes.drive(&context, classes::reconcile),
        )
    };
    let mut controllers = pin!(controllers);
    // A reconcile that is cut short is no worse than a crash, which the record is built to survive.
    tokio::select! {
        () = stop => {}
        lost = &mut term => return lost?.map(drop),
        _ = &mut controllers => bail!("the controllers stopped"),
        ended = tasks.join_next() => bail!("a background task stopped: {ended:?}"),
    }
    tracing::info!("the operator is stopping");
    drop(resign);
    let election = term.await??;
    // The reconciles go on, so that their writes in flight are answered. Every later write is refused.
    let is_answered = tokio::select! {
        biased;
        is_answered = leadership.end(WRITE_PATIENCE) => is_answered,
        _ = controllers => false,
    };
    if !is_answered {
        tracing::warn!("the Lease is left to run out, since a write in flight could land under the next leader");
        return Ok(());
    }
    release(&election).await
}

/// Each cluster that is followed takes a connection, and the usual soft limit is 1,024 files.
fn raise_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit of open files: {error}");
    }
}

async fn release(election: &Election) -> anyhow::Result<()> {
    if let Err(error) = election.release().await {
        tracing::warn!("the Lease is left to run out: {}", describe(error.as_ref()));
    }
    Ok(())
}

/// Fills in what depends on where the operator runs.
async fn with_defaults(mut settings: Settings, client: &Client) -> anyhow::Result<Settings> {
    // The Go operator read an empty WATCH_NAMESPACE as all namespaces.
    settings.namespaces = settings.namespaces.iter().map(|name| name.trim().to_owned()).collect();
    settings.namespaces.retain(|name| !name.is_empty());
    settings.installers = settings.installers.for_operator_in(client.default_namespace());
    settings.installers.no_sidecars |= await_server_minor(client).await < MINOR_WITH_SIDECARS;
    if let (None, Some(pod)) = (&settings.installers.operator_image, &settings.pod_name) {
        settings.installers.operator_image = own_image(client, pod).await?;
    }
    Ok(settings)
}

/// No plan may be made before every record is known, or a host could be given to two clusters.
async fn await_first_lists(context: &Context) {
    let deadline = Instant::now() + SOURCE_PATIENCE;
    while context.state.unsynced().is_some() || watches::is_syncing(&context.shared_index) && Instant::now() < deadline
    {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Retries until the API server answers, so that an outage at start-up is no more fatal than a later one.
async fn await_server_minor(client: &Client) -> u32 {
    loop {
        match server_minor(client).await {
            Ok(minor) => return minor,
            Err(error) => tracing::warn!("{}", describe(&error)),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

async fn own_image(client: &Client, pod: &str) -> anyhow::Result<Option<String>> {
    let pod = Objects::of::<Pod>(client, client.default_namespace()).get(pod).await?;
    let containers = pod.iter().flat_map(|pod| crate::crd::items(&pod.data["spec"]["containers"]));
    // A service mesh may have put its own container first.
    let own = containers.min_by_key(|container| container["name"] != crate::manifests::CONTAINER);
    Ok(own.and_then(|container| crate::crd::parsed(&container["image"])))
}
