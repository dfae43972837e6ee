//! The running operator: watches in, plans carried out. All of its decisions are the planner's.

mod apply;
mod claims;
mod driver;
mod events;
mod health;
mod machines;
pub mod observe;
mod probes;
mod reconcile;
mod state;
mod wake;
mod watches;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, anyhow};
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use tokio::{net::TcpListener, task::JoinSet, time::Instant};

use self::state::State;
use crate::{
    api::{Provisioning, Software},
    client::{Objects, kind},
    installer::InstallerSettings,
    shutdown,
    sources::{self, Hub, SourceSettings},
    templates::Templates,
};

/// How long the first reconciles wait for the sources, so that a restart does not rewrite every status.
const SOURCE_PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args, Clone, Debug)]
pub struct Settings {
    /// Where to serve /livez and /readyz
    #[arg(long, value_name = "ADDR", env = "BPA_LISTEN", default_value = "0.0.0.0:8080")]
    pub listen: SocketAddr,

    /// Act on the Provisionings of this namespace only; repeatable [default: all]
    #[arg(long = "watch-namespace", value_name = "NAMESPACE", env = "WATCH_NAMESPACE", value_delimiter = ',')]
    pub namespaces: Vec<String>,

    /// The operator's own pod, whose image the Jobs' reporters use
    #[arg(long, value_name = "NAME", env = "POD_NAME", hide = true)]
    pub pod_name: Option<String>,

    #[command(flatten)]
    pub sources: SourceSettings,

    #[command(flatten)]
    pub installers: InstallerSettings,
}

/// What every reconcile shares.
struct Context {
    client: Client,
    settings: Settings,
    templates: Templates,
    hub: Hub,
    state: Arc<State>,
    monitors: health::Monitors,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(client: Client, mut settings: Settings) -> anyhow::Result<()> {
    let stop = shutdown::signal()?;
    // The Go operator read an empty WATCH_NAMESPACE as all namespaces.
    settings.namespaces = settings.namespaces.iter().map(|name| name.trim().to_owned()).collect();
    settings.namespaces.retain(|name| !name.is_empty());
    settings.installers = settings.installers.for_operator_in(client.default_namespace());
    if let (None, Some(pod)) = (&settings.installers.operator_image, &settings.pod_name) {
        settings.installers.operator_image = own_image(&client, pod).await?;
    }
    let listener = TcpListener::bind(settings.listen)
        .await
        .with_context(|| format!("cannot listen on {}; choose another address with --listen", settings.listen))?;
    let templates = Templates::load(settings.installers.templates.as_deref())?;

    let (clusters, cluster_queue) = driver::queue(kind::<Provisioning>());
    let (software, software_queue) = driver::queue(kind::<Software>());
    let state = Arc::new(State::new(clusters, software));
    let hub = watches::hub(&state);
    let monitors = health::Monitors::new(state.clone());
    let context = Arc::new(Context { client, settings, templates, hub, state, monitors });

    let mut tasks = JoinSet::new();
    let Context { client, settings, hub, .. } = &*context;
    sources::follow(client, &settings.sources, &settings.namespaces, hub, &mut tasks);
    watches::start(&context, &mut tasks);
    tasks.spawn(probes::serve(listener, context.clone()));

    let controllers = async {
        await_first_lists(&context).await;
        tracing::info!("the operator is running");
        tokio::join!(
            cluster_queue.drive(context.clone(), reconcile::cluster),
            software_queue.drive(context.clone(), reconcile::software),
        )
    };
    // A reconcile that is cut short is no worse than a crash, which the record is built to survive.
    tokio::select! {
        () = stop => Ok(()),
        _ = controllers => Err(anyhow!("the controllers stopped")),
        ended = tasks.join_next() => Err(anyhow!("a background task stopped: {ended:?}")),
    }
}

/// No plan may be made before every record is known, or a host could be given to two clusters.
async fn await_first_lists(context: &Context) {
    let deadline = Instant::now() + SOURCE_PATIENCE;
    while context.state.unloaded().is_some() || watches::is_loading(&context.hub) && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn own_image(client: &Client, pod: &str) -> anyhow::Result<Option<String>> {
    let pod = Objects::of::<Pod>(client, client.default_namespace()).get(pod).await?;
    let containers = pod.iter().flat_map(|pod| crate::api::items(&pod.data["spec"]["containers"]));
    // A service mesh may have put its own container first.
    let own = containers.min_by_key(|container| container["name"] != crate::manifests::CONTAINER);
    Ok(own.and_then(|container| crate::api::parsed(&container["image"])))
}
