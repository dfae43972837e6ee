//! `bpa hosts`: every MAC that the sources know, or all the evidence on one.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    path::PathBuf,
};

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{
    Answer, Connection,
    operator::Operator,
    output::{Output, cell},
    print, say, table,
    world::World,
};
use crate::{
    domain::{
        Addressing, Bastion, ClusterSpec, Evidence, Key, Located, Locator, Mac, Outcome, Scope, Source, SourceState,
        Verdict, nearest, not_synced_reason,
    },
    planner::Locality,
    sources::SourceSettings,
};

/// List every known machine with its address, or explain one
///
/// With a MAC it exits 0 when that MAC has an address and 1 when it has none. Against a cluster it uses the
/// operator's sources, in place of which it takes any flag given. It believes the VMs and lease ConfigMaps of every
/// namespace, or with -n those that a Provisioning there would.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  bpa hosts -o wide\n  bpa hosts 02:00:00:00:00:01 -f hosts.yaml --leases dhcpd.leases"
)]
pub struct Args {
    /// Show all the evidence on this MAC, and what became of each piece
    mac: Option<Mac>,

    /// Take hosts, pods and VMIs from this file or folder, or - for standard input, and use no cluster; repeatable
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Use no cluster, only --leases and --libvirt
    #[arg(long)]
    offline: bool,

    /// Believe the VMs of every namespace, which is the default
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,

    #[command(flatten)]
    operator: Operator,

    #[command(flatten)]
    sources: SourceSettings,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Host {
    mac: Mac,
    address: Option<IpAddr>,
    source: Option<String>,
    object: Option<String>,
    state: String,
    owner: Option<String>,
    bare_metal_host: Option<String>,
    expires: Option<Timestamp>,
    message: String,
    /// The best evidence comes first.
    evidence: Vec<Piece>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nearest: Option<Vec<Mac>>,
}

#[derive(Serialize)]
struct Piece {
    source: Source,
    object: String,
    address: Option<IpAddr>,
    renewed: Option<Timestamp>,
    expires: Option<Timestamp>,
    chosen: bool,
    reason: String,
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<Answer> {
    let has_local_source = !args.sources.leases.is_empty() || !args.sources.hypervisors.is_empty();
    let is_offline = args.offline || !args.files.is_empty() || (has_local_source && !connection.is_configured().await);
    let world = World::load(&args.files, is_offline, &args.sources, &args.operator, connection).await?;
    let namespace = connection.namespace.as_deref().filter(|_| !args.all_namespaces);
    let mut scope = world.sources.scope(namespace.unwrap_or_default(), Timestamp::now().as_second());
    scope.vm_namespaces.take_if(|_| namespace.is_none());
    let in_clusters = located_in_clusters(&world, namespace, &scope);
    let host = |mac| match in_clusters.get(&mac) {
        Some(located) => Host::new(located, &world, &scope),
        None => Host::new(&Locator::default().locate(&world.index, mac, &scope), &world, &scope),
    };
    let mut answer = Answer::Yes;
    for (instance, state) in world.index.sources() {
        if let SourceState::Failing(cause) = state {
            say(format_args!("warning: {instance} is failing: {cause}"));
            answer = Answer::No;
        }
    }

    let Some(mac) = args.mac else {
        let written = in_clusters.values().filter(|located| located.is_from_spec).map(|located| located.mac);
        let hosts = Vec::from_iter(BTreeSet::from_iter(world.index.macs().chain(written)).into_iter().map(host));
        if hosts.is_empty() && world.index.blind_spot.is_none() {
            say("No source knows any MAC.");
        }
        print(&args.output.render(|| json!({"hosts": hosts}), || list(&hosts, args.output == Output::Wide)))?;
        return Ok(answer);
    };
    let asked = host(mac);
    print(&args.output.render(|| json!(asked), || explain(&asked, host)))?;
    Ok(if asked.address.is_some() { Answer::Yes } else { Answer::No })
}

/// A cluster's machines are where its own plan finds them, as its spec and its other nodes have a say.
fn located_in_clusters(world: &World, namespace: Option<&str>, scope: &Scope) -> HashMap<Mac, Located> {
    let mut located = HashMap::new();
    for provisioning in &world.provisionings {
        let key = Key::of(provisioning);
        if namespace.is_some_and(|namespace| namespace != key.namespace) {
            continue;
        }
        let held = world.claim_index.stored(&key).map_or(&[][..], |claims| &claims.machines);
        let named = ClusterSpec::parse(provisioning).map(|spec| spec.nodes).unwrap_or_default();
        let macs = named.iter().map(|node| node.mac).chain(held.iter().map(|member| member.mac));
        let addressing = Addressing::parse(&provisioning.data["spec"]).unwrap_or_default();
        let (locator, machines) = Locator::of_cluster(&world.index, scope, addressing, held, macs);
        let bastion = Bastion::in_force(provisioning, None);
        let (index, claims) = (&world.index, &world.claim_index);
        let site = Locality { cluster: &key, bastion: bastion.as_ref(), machines: &machines, index, claims };
        let corrections = site.corrections(&locator, scope);
        located.extend(machines.into_iter().chain(corrections));
    }
    located
}

impl Host {
    fn new(resolution: &Located, world: &World, scope: &Scope) -> Self {
        let mac = resolution.mac;
        let chosen = resolution.evidence.iter().find(|piece| piece.verdict == Verdict::Chosen);
        let shown = chosen.or(resolution.evidence.first());
        let metal = resolution.host.as_ref().and_then(|key| world.index.host(key));
        let holder = world.claim_index.holders(mac).next().map(|(owner, _)| format!("Provisioning {owner}"));
        let explanation = resolution.choice(|_| true).unwrap_or_else(|| resolution.explain(&world.index, scope));
        Self {
            mac,
            address: resolution.address(),
            source: resolution.source().or(shown.map(|piece| piece.origin.kind.source().to_string())),
            object: shown.map(|piece| piece.origin.key.to_string()),
            state: state(resolution, metal.map_or("", |metal| &metal.state), chosen, scope.now).into(),
            owner: metal.and_then(|metal| metal.consumer.as_ref()).map(ToString::to_string).or(holder),
            bare_metal_host: resolution.host.as_ref().map(ToString::to_string),
            expires: shown.and_then(|piece| time(piece.sighting.expires)),
            message: match not_synced_reason(&world.index, resolution, scope) {
                Some(cause) => format!("{explanation}; but {cause}"),
                None => explanation,
            },
            evidence: resolution.evidence.iter().map(Piece::from).collect(),
            nearest: resolution.evidence.is_empty().then(|| nearest(&world.index, mac, scope)),
        }
    }
}

impl From<&Evidence> for Piece {
    fn from(piece: &Evidence) -> Self {
        Self {
            source: piece.origin.kind.source(),
            object: piece.origin.to_string(),
            address: piece.sighting.address,
            renewed: time(piece.sighting.renewed),
            expires: time(piece.sighting.expires),
            chosen: piece.verdict == Verdict::Chosen,
            reason: piece.reason(),
        }
    }
}

/// A BareMetalHost's own state where it has one, and otherwise a word for the evidence.
fn state<'a>(resolution: &Located, metal_state: &'a str, chosen: Option<&Evidence>, now: i64) -> &'a str {
    let source = chosen.map(|piece| piece.origin.kind.source());
    match chosen.or(resolution.evidence.first()) {
        _ if matches!(resolution.outcome, Outcome::Conflict(_)) => "conflict",
        _ if !metal_state.is_empty() => metal_state,
        _ if resolution.is_from_spec => "static",
        None => "unknown",
        Some(piece) if piece.sighting.is_expired(now) => "expired",
        Some(_) => match source {
            None => "unresolved",
            Some(Source::Lease) => "leased",
            Some(Source::BareMetalHost) => "inspected",
            Some(_) => "running",
        },
    }
}

fn time(seconds: Option<i64>) -> Option<Timestamp> {
    Timestamp::from_second(seconds?).ok()
}

fn list(hosts: &[Host], is_wide: bool) -> String {
    if hosts.is_empty() {
        return String::new();
    }
    let header = ["MAC", "ADDRESS", "SOURCE", "OBJECT", "STATE", "OWNER", "BAREMETALHOST", "EXPIRES", "MESSAGE"];
    let row = |host: &Host| {
        [
            host.mac.to_string(),
            cell(host.address),
            cell(host.source.as_ref()),
            cell(host.object.as_ref()),
            cell(Some(&host.state)),
            cell(host.owner.as_ref()),
            cell(host.bare_metal_host.as_ref()),
            cell(host.expires),
            cell(Some(&host.message)),
        ]
    };
    let columns = if is_wide { header.len() } else { 6 };
    let rows = [header.map(String::from)].into_iter().chain(hosts.iter().map(row));
    table(&Vec::from_iter(rows.map(|row| row.into_iter().take(columns).collect())))
}

fn explain(host: &Host, other: impl Fn(Mac) -> Host) -> String {
    let facts = [
        ("MAC:", host.mac.to_string()),
        ("Address:", cell(host.address)),
        ("State:", cell(Some(&host.state))),
        ("Owner:", cell(host.owner.as_ref())),
        ("Why:", cell(Some(&host.message))),
    ];
    let mut text = table(&facts.map(|(name, value)| vec![name.into(), value]));
    if !host.evidence.is_empty() {
        let header = ["ADDRESS", "OBJECT", "EXPIRES", "VERDICT"].map(String::from).into();
        let row = |piece: &Piece| {
            let verdict = if piece.chosen { format!("chosen: {}", piece.reason) } else { piece.reason.clone() };
            vec![cell(piece.address), cell(Some(&piece.object)), cell(piece.expires), cell(Some(verdict))]
        };
        let rows = Vec::from_iter([header].into_iter().chain(host.evidence.iter().map(row)));
        text += &format!("\nEvidence, best first:\n{}", table(&rows));
    }
    let near = Vec::from_iter(host.nearest.iter().flatten().copied().map(other));
    if !near.is_empty() {
        text += &format!("\nNearest known MACs:\n{}", list(&near, false));
    }
    text
}
