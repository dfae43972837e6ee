//! `bpa plan`: the operator's own planner, with nothing written.

mod output;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{
    ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use serde_json::{Value, json};

use self::output::{Planned, as_json, print_inventories, texts};
use super::{Answer, Connection, operator::Operator, print, world::World};
use crate::{
    client::{Objects, kind, typed},
    controller::parent,
    crd::{ClusterBackup, ClusterRestore, Provisioning, ProvisioningClass, is_kind, keys},
    domain::{Adopted, Class, ClusterSpec, Key, class::class_name},
    installers::{InstallerSettings, MirrorSets, installer},
    manifests,
    planner::{self, Input, Plan, PodFacts, Snapshot, backup_objects::Found, class},
    reader::Reader,
    sources::{SourceSettings, operator_view::or_operators},
    store::{Basis, StoredRecord, owner},
    templates::Templates,
    views::networks::networks_of,
    yaml,
};

/// Show what applying these Provisionings would do, and write nothing
///
/// Exits 0 when every cluster can go ahead, 1 when one waits or is refused, and 2 when a file or the cluster cannot
/// be read. Against a cluster it uses the operator's sources and settings, in place of which it takes any flag given.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  bpa plan -f edge-7.yaml\n  bpa plan --offline -f site/ --leases dhcpd.leases -o inventory"
)]
pub struct Args {
    /// A file or folder of manifests, or - for standard input; repeatable
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,

    /// Use no cluster: take hosts, pods and VMIs from the files
    #[arg(long)]
    offline: bool,

    /// Show each cluster, where the text would only sum up many that have a class
    #[arg(long)]
    each: bool,

    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,

    #[command(flatten)]
    operator: Operator,

    #[command(flatten)]
    sources: SourceSettings,

    #[command(flatten)]
    installers: InstallerSettings,

    #[command(flatten)]
    mirror_sets: MirrorSets,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Output {
    Text,
    Json,
    Yaml,
    Inventory,
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<Answer> {
    let mut world = World::load(&args.files, args.offline, &args.sources, &args.operator, connection).await?;
    let settings = or_operators(&args.installers, &world.view.installer_settings)
        .context("cannot read the operator's settings")?;
    let settings = settings.for_operator_in(manifests::NAMESPACE);
    let mirror_sets =
        or_operators(&args.mirror_sets, &world.view.mirror_sets).context("cannot read the operator's settings")?;
    let templates = match &args.installers.templates {
        Some(folder) => Templates::load(Some(folder))?,
        None => Templates::new(|name| Ok(world.view.templates.get(name).cloned()))?,
    };

    let parent = Arc::new(match &world.client {
        Some(client) => parent::read(client).await?,
        None => Vec::from_iter(world.objects.iter().map(networks_of)).iter().collect(),
    });

    let mut planned = Vec::new();
    for written in provisionings(&world)? {
        let key = Key::of(&written);
        let snapshot =
            Snapshot { parent: parent.clone(), mirror_sets: mirror_sets.clone(), ..observe(&world, written).await? };
        let scope = world.sources.scope(&key.namespace, Timestamp::now().as_second());
        let (index, claim_index) = (&world.index, &world.claim_index);
        let plan = planner::plan(Input {
            snapshot: &snapshot,
            index,
            claims: claim_index,
            scope,
            settings: &settings,
            templates: &templates,
        });
        // The first cluster to want a machine keeps it, as it would when applied.
        world.claim_index.set_record(&key, Basis::Planned, plan.effects.outcome.as_ref());
        let installed =
            snapshot.record.decoded().filter(|record| record.cluster.installed).map(|record| &record.cluster.topology);
        let before = installed.map(|layout| installer(layout.settings.installer).inventory(layout, &[]).render());
        let of_site =
            snapshot.provisioning.data["spec"]["mirrors"].as_str().and_then(|it| mirror_sets.apply(it, &settings));
        let request = request(&plan, of_site.as_ref().unwrap_or(&settings));
        let merged = snapshot.class.map(|class| (class, snapshot.provisioning.data["spec"].clone()));
        planned.push(Planned { key, plan, before, request, merged });
    }

    let data = || json!({"clusters": Vec::from_iter(planned.iter().map(as_json))});
    match args.output {
        Output::Text => print(&texts(&planned, args.each))?,
        Output::Json => print(&format!("{:#}\n", data()))?,
        Output::Yaml => print(&yaml::to_string(&data()))?,
        Output::Inventory => print_inventories(&planned)?,
    }
    Ok(if planned.iter().all(Planned::is_accepted) { Answer::Yes } else { Answer::No })
}

/// The files' Provisionings in the order written, and then the cluster's others that have a class of the files. As with
/// `kubectl apply`, a later copy replaces an earlier one.
fn provisionings(world: &World) -> anyhow::Result<Vec<DynamicObject>> {
    let of_kind = |resource| world.objects.iter().filter(move |object| is_kind(object, &resource));
    let (mut found, mut places) = (Vec::new(), HashMap::new());
    for object in of_kind(kind::<Provisioning>()) {
        ensure!(object.metadata.name.is_some(), "a Provisioning has no metadata.name; give it one");
        match *places.entry(Key::of(object)).or_insert(found.len()) {
            new if new == found.len() => found.push(object.clone()),
            earlier => found[earlier] = object.clone(),
        }
    }
    for class in of_kind(kind::<ProvisioningClass>()) {
        let key = Key::of(class);
        Class::parse(class).map_err(anyhow::Error::msg).with_context(|| format!("the ProvisioningClass {key}"))?;
        let has_it = |it: &&DynamicObject| class_name(it).is_some_and(|name| Key::of(*it).sibling(name) == key);
        for other in world.provisionings.iter().filter(has_it) {
            if places.insert(Key::of(other), 0).is_none() {
                found.push(other.clone());
            }
        }
    }
    ensure!(
        !found.is_empty(),
        "the files hold no Provisioning (apiVersion: bpa.akraino.org/v1alpha1){}",
        if of_kind(kind::<ProvisioningClass>()).next().is_some() { ", and none has their class" } else { "" }
    );
    Ok(found)
}

async fn observe(world: &World, written: DynamicObject) -> anyhow::Result<Snapshot> {
    let key = Key::of(&written);
    let record = world.reader().record(&key).await?;
    let Some(client) = &world.client else {
        return with_requests(world, snapshot(world, written, record).await?).await;
    };
    let provisioning = match Objects::of::<Provisioning>(client, &key.namespace).get(&key.name).await? {
        Some(live) => as_applied(live, written),
        // The API server would give it a UID, which tells it from an earlier resource that has left its record behind.
        None => DynamicObject { metadata: ObjectMeta { uid: Some("new".into()), ..written.metadata }, ..written },
    };
    let mut snapshot = snapshot(world, provisioning, record).await?;
    let spec = ClusterSpec::parse(&snapshot.provisioning).ok();
    snapshot.config_map_stamps.extend(Reader::Files(&world.objects).config_map_stamps(&key, spec.as_ref()).await?);
    let pods =
        Objects::of::<Pod>(client, &key.namespace).list(&format!("{}={}", keys::MANAGED_BY, keys::OPERATOR)).await?;
    let own = pods.into_iter().filter(|pod| owner(&pod.metadata).as_ref() == Some(&key));
    snapshot.pods = own.filter_map(typed).filter_map(|pod| PodFacts::of(&pod)).collect();
    with_requests(world, snapshot).await
}

/// With a class in the files, the plan is the one that the cluster gets when its turn comes.
async fn snapshot(
    world: &World,
    mut provisioning: DynamicObject,
    mut record: StoredRecord,
) -> anyhow::Result<Snapshot> {
    let written = Reader::Files(&world.objects).class_of(&provisioning).await?;
    if let (Some(written), StoredRecord::Present(record, _)) = (&written, &mut record)
        && let Ok(class) = Class::parse(written)
    {
        record.class = Some(Adopted::settled(&written.name_any(), class.newest));
    }
    let class = match written {
        Some(written) => Some(written),
        None => world.reader().class_of(&provisioning).await?,
    };
    let class = class::inherit(&mut provisioning, record.decoded(), class.as_ref());
    Ok(Snapshot { class, ..world.reader().snapshot(provisioning, record).await? })
}

/// Adds the ClusterBackups and ClusterRestores of the cluster and of the files. A file's copy of one that exists adds nothing.
async fn with_requests(world: &World, mut snapshot: Snapshot) -> anyhow::Result<Snapshot> {
    let key = Key::of(&snapshot.provisioning);
    let found = &mut snapshot.backups;
    for (resource, requests) in
        [(kind::<ClusterBackup>(), &mut found.requests), (kind::<ClusterRestore>(), &mut found.restores)]
    {
        *requests = match world.reader().list(&resource, &key, "").await {
            // Someone who may plan need not be allowed to read these.
            Err(error) if error.code() == Some(403) => Vec::new(),
            listed => listed?,
        };
        let written = Reader::Files(&world.objects).list(&resource, &key, "").await?;
        let new =
            Vec::from_iter(written.into_iter().filter(|new| requests.iter().all(|it| Key::of(it) != Key::of(new))));
        requests.extend(new);
        requests.retain(|request| Found::addressee(request).is_some());
    }
    world.reader().add_stored_backups(&mut snapshot).await?;
    Ok(snapshot)
}

/// The live resource as it would be once the file is applied.
fn as_applied(mut live: DynamicObject, mut written: DynamicObject) -> DynamicObject {
    if live.data["spec"] != written.data["spec"] {
        live.metadata.generation = live.metadata.generation.map(|generation| generation + 1);
    }
    live.data["spec"] = written.data["spec"].take();
    live.annotations_mut().append(written.annotations_mut());
    live.metadata.labels = written.metadata.labels;
    live
}

fn request(plan: &Plan, settings: &InstallerSettings) -> Option<Value> {
    plan.effects.launch.as_ref()?;
    let request = plan.effects.outcome.as_ref()?.live_run()?.request();
    Some(request.to_json(&request.invocation(settings)))
}
