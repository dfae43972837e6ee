//! Loads what the operator would know, from a cluster or from files, for the verbs that only look.

use std::path::PathBuf;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Client, ResourceExt, api::DynamicObject};

use super::{
    Connection,
    operator::{Asked, Operator},
    say,
};
use crate::{
    client::{Objects, kind, typed},
    crd::{Provisioning, is_kind, keys},
    domain::{HostIndex, Key, OriginKind},
    input,
    reader::Reader,
    sources::{
        self, SourceSettings,
        operator_view::{OperatorView, or_operators},
    },
    store::{ClaimIndex, Record, StoredRecord, last_known_macs},
};

pub struct World {
    /// This is `None` with `--offline`.
    pub client: Option<Client>,
    /// The objects in the `-f` files. Those that name no namespace have been given the default one.
    pub objects: Vec<DynamicObject>,
    pub index: HostIndex,
    pub claim_index: ClaimIndex,
    pub provisionings: Vec<DynamicObject>,
    /// The flags that were given, and otherwise the operator's.
    pub sources: SourceSettings,
    /// Empty if the operator was not asked, or could not be.
    pub view: OperatorView,
}

impl World {
    /// Offline, hosts and records come from the files. Otherwise they come from the cluster.
    pub async fn load(
        files: &[PathBuf],
        is_offline: bool,
        given: &SourceSettings,
        operator: &Operator,
        connection: &Connection,
    ) -> anyhow::Result<Self> {
        let mut objects = if files.is_empty() { Vec::new() } else { input::read(files)? };
        let client = if is_offline { None } else { Some(connection.client().await?) };
        let namespace = client.as_ref().map(Client::default_namespace).or(connection.namespace.as_deref());
        let namespace = namespace.unwrap_or("default").to_owned();
        for object in objects.iter_mut().filter(|object| object.namespace().is_none_or(|given| given.is_empty())) {
            object.metadata.namespace = Some(namespace.clone());
        }

        let mut index = HostIndex::default();
        sources::read_local(given, &mut index).await?;
        let planned = objects.iter().find(|object| is_kind(object, &kind::<Provisioning>()));
        let namespace = planned.and_then(ResourceExt::namespace).unwrap_or(namespace);
        let view = match &client {
            Some(client) => take_in(operator.view(client, &namespace).await, given, &mut index),
            None => OperatorView::default(),
        };
        let settings = &SourceSettings {
            leases: given.leases.clone(),
            hypervisors: given.hypervisors.clone(),
            ..or_operators(given, &view.source_settings).context("cannot read the operator's settings")?
        };
        let records = match &client {
            Some(client) => read_cluster(client, settings, &namespace, &mut index).await?,
            None => {
                objects.iter().for_each(|object| sources::objects::read_object(object, settings, &mut index));
                let is_record = |object: &&DynamicObject| {
                    is_kind(object, &kind::<ConfigMap>()) && object.labels().contains_key(keys::RECORD)
                };
                objects.iter().filter(is_record).cloned().collect()
            }
        };
        let mut claim_index = ClaimIndex::default();
        for stored in records {
            claim_index.put_config_map(&Key::of(&stored), typed(stored.clone()).as_ref());
        }
        // A cluster whose record is lost holds its machines through its Provisioning.
        let provisionings = match &client {
            Some(client) => match Objects::of::<Provisioning>(client, "").list("").await {
                // Someone who may plan in one namespace need not be allowed to list them all.
                Err(error) if error.code() == Some(403) => {
                    Objects::of::<Provisioning>(client, &namespace).list("").await.unwrap_or_default()
                }
                listed => {
                    claim_index.set_known_namespaces(Vec::new());
                    listed?
                }
            },
            None => objects.iter().filter(|object| is_kind(object, &kind::<Provisioning>())).cloned().collect(),
        };
        for provisioning in &provisionings {
            claim_index.put_provisioning(&Key::of(provisioning), Some(last_known_macs(provisioning)));
        }
        Ok(Self { client, objects, index, claim_index, provisionings, sources: settings.clone(), view })
    }

    pub fn reader(&self) -> Reader<'_> {
        self.client.as_ref().map_or(Reader::Files(&self.objects), Reader::Cluster)
    }
}

/// Indexes the sources that are Kubernetes objects, and returns the records. A caller who is confined to `namespace` gets
/// what that has.
async fn read_cluster(
    client: &Client,
    settings: &SourceSettings,
    namespace: &str,
    index: &mut HostIndex,
) -> anyhow::Result<Vec<DynamicObject>> {
    let is_refusal =
        |error: &anyhow::Error| matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 403);
    match sources::objects::read_cluster(client, settings, &[], index).await {
        Err(error) if is_refusal(&error) => {
            let own = SourceSettings { host_namespaces: vec![namespace.into()], ..SourceSettings::default() };
            let cause = match sources::objects::read_cluster(client, &own, &own.host_namespaces, index).await {
                Err(error) if is_refusal(&error) => format!("you {error}, not even in {namespace}"),
                read => read.map(|()| {
                    format!("you may not read the machines and claims of namespaces other than {namespace}")
                })?,
            };
            say(format_args!("warning: {cause}"));
            index.blind_spot.get_or_insert(cause);
            Ok(Objects::of::<ConfigMap>(client, namespace).list(keys::RECORD).await?)
        }
        read => {
            read?;
            Ok(Objects::of::<ConfigMap>(client, "").list(keys::RECORD).await?)
        }
    }
}

/// Indexes the operator's sources of each kind that the command was given none of, and says what cannot be seen.
fn take_in(asked: Result<Asked, String>, given: &SourceSettings, index: &mut HostIndex) -> OperatorView {
    index.blind_spot = match &asked {
        Ok(asked) => asked.shortcoming.clone().filter(|_| given.leases.is_empty()),
        Err(cause) => {
            Some(format!("the operator's leases, libvirt guests and settings could not be asked for: {cause}"))
        }
    };
    index.blind_spot.iter().for_each(|cause| say(format_args!("warning: {cause}")));
    let mut view = asked.map(|asked| asked.view).unwrap_or_default();
    if given.leases.is_empty() {
        view.evidence.put_into(index, OriginKind::LeaseFile);
    }
    if given.hypervisors.is_empty() {
        view.evidence.put_into(index, OriginKind::LibvirtDomain);
    }
    view
}

/// What the operator has installed and run for a Provisioning, if anything.
pub async fn record(client: &Client, provisioning: &DynamicObject) -> anyhow::Result<Option<Record>> {
    let key = Key::of(provisioning);
    match Reader::Cluster(client).record(&key).await? {
        StoredRecord::Unreadable(cause) => bail!("cannot read the record of {key}: {cause}"),
        stored => Ok(stored.decoded().cloned()),
    }
}
