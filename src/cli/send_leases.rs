//! `bpa send-leases`: keeps a ConfigMap current with the leases of a DHCP server that is not beside the operator.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{bail, ensure};
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::api::DynamicObject;
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{Answer, Connection, say};
use crate::{
    client::{Objects, kind},
    crd::keys,
    domain::{HostIndex, Key, Observation, SourceState, is_dns_name},
    error::describe,
    leases, shutdown,
    sources::{self, SharedIndex},
    store::MAX_CONFIG_MAP_BYTES,
};

/// A busy server's changes are sent together.
const PAUSE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
/// How soon a ConfigMap that was deleted or edited is put right.
const REPEAT: Duration = Duration::from_secs(60);

/// Send a DHCP server's leases to the management cluster, and keep them current
///
/// Run it beside the server. It writes the ConfigMap SITE-leases, which counts only for the Provisionings of its own
/// namespace. It sends MACs, addresses and times, and no client's name.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  bpa send-leases site-7 -n site-7 --leases /var/lib/misc/dnsmasq.leases")]
pub struct Args {
    /// A name for this server's leases
    site: String,

    /// A DHCP lease file, or a folder of them; repeatable
    #[arg(long, value_name = "PATH", env = "BPA_LEASES", value_delimiter = ',', required = true)]
    leases: Vec<PathBuf>,

    /// Send them once, and exit
    #[arg(long)]
    once: bool,
}

pub async fn run(Args { site, leases, once }: Args, connection: &Connection) -> anyhow::Result<Answer> {
    // The ending keeps a slip from overwriting a record or an inventory.
    let name = format!("{site}-leases");
    ensure!(
        is_dns_name(&name),
        "{site:?} cannot be part of a ConfigMap's name; use lower-case letters, digits, '-' and '.'"
    );
    let client = connection.client().await?;
    let key = Key::new(client.default_namespace(), name);
    let maps = Objects::of::<ConfigMap>(&client, &key.namespace);
    if once {
        let index = read_whole(&leases).await?;
        maps.apply(&config_map(&key, &index)?).await?;
        say(format_args!("Sent the leases of {} MACs to ConfigMap {key}.", index.macs().count()));
        return Ok(Answer::Yes);
    }

    let stop = shutdown::signal()?;
    let (shared_index, mut tasks) = (SharedIndex::new(|_| {}), JoinSet::new());
    sources::leases::follow(&leases, &shared_index, &mut tasks);
    tokio::select! {
        () = stop => Ok(Answer::Yes),
        ended = tasks.join_next() => bail!("a background task stopped: {ended:?}"),
        never = keep_current(&maps, &key, &shared_index) => never,
    }
}

/// A server empties its file before it writes it again, so a reading counts only if it lacks no MAC of the one before.
async fn read_whole(leases: &[PathBuf]) -> anyhow::Result<HostIndex> {
    let mut earlier: Option<HostIndex> = None;
    loop {
        let mut index = HostIndex::default();
        sources::leases::read_once(leases, &mut index)?;
        if earlier.is_some_and(|earlier| earlier.macs().all(|mac| index.observations(mac).next().is_some())) {
            return Ok(index);
        }
        earlier = Some(index);
        sleep(PAUSE).await;
    }
}

/// The link to a site comes and goes, so no failure ends this. It is logged when it begins and when it ends.
async fn keep_current(maps: &Objects, key: &Key, shared_index: &SharedIndex) -> ! {
    let mut last = None;
    loop {
        let _ = timeout(REPEAT, shared_index.local_change()).await;
        let wanted = is_whole(&shared_index.index()).then(|| config_map(key, &shared_index.index()));
        let Some(wanted) = wanted else { continue };
        let sent = async { anyhow::Ok(maps.apply(&wanted?).await?) }.await;
        let outcome = sent.map(drop).map_err(|error| describe(error.as_ref()));
        match &outcome {
            _ if last.as_ref() == Some(&outcome) => {}
            Ok(()) => tracing::info!("ConfigMap {key} is current"),
            Err(cause) => tracing::warn!("{cause}; trying again"),
        }
        if outcome.is_err() {
            shared_index.announce_local_change();
        }
        sleep(if outcome.is_ok() { PAUSE } else { RETRY }).await;
        last = Some(outcome);
    }
}

/// Until then, what was sent last stands. A file that cannot be read must not pass for a server with no clients.
fn is_whole(index: &HostIndex) -> bool {
    let states = || index.sources().map(|(_, state)| state);
    states().any(|state| *state == SourceState::Ready)
        && states().all(|state| matches!(state, SourceState::Ready | SourceState::Absent))
}

fn config_map(key: &Key, index: &HostIndex) -> anyhow::Result<DynamicObject> {
    let now = Timestamp::now().as_second();
    let written = |keeps_expired: bool| -> BTreeMap<String, String> {
        let is_kept = |lease: &&Observation| keeps_expired || !lease.is_expired(now);
        let files = index.local_origins().into_iter().map(|(origin, facts)| {
            leases::write(facts.sightings.iter().filter(is_kept), index.has_leases_without_mac(origin))
        });
        (1..).map(|number| format!("{number}.leases")).zip(files).collect()
    };
    let fits =
        |files: &BTreeMap<String, String>| files.values().map(String::len).sum::<usize>() <= MAX_CONFIG_MAP_BYTES;
    // Expired leases explain a wait, so they are left out only to make room.
    let Some(data) = [true, false].into_iter().map(written).find(fits) else {
        bail!(
            "the live leases do not fit a ConfigMap, which holds about 9,000; send each file under a name of its own"
        );
    };
    let mut map = DynamicObject::new(&key.name, &kind::<ConfigMap>()).data(json!({"data": data}));
    map.metadata.labels = Some([(keys::LEASES.into(), "true".into())].into());
    Ok(map)
}
