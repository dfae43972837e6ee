//! The objects that make up a cluster, as one management cluster has them.

use std::{collections::BTreeSet, fmt};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Client, ResourceExt,
    api::{ApiResource, DynamicObject},
};

use super::mark;
use crate::{
    client::{Call, Objects, kind, typed},
    crd::{InstallerKind, Provisioning, Software, keys},
    domain::*,
    planner::{StoredRecord, owner},
    views::baremetalhost::{consumer, hardware_resource, host_resource},
};

const KUD_SETTINGS: &str = "kud-installer";
/// The fields of a BareMetalHost's spec that name a Secret.
const HOST_SECRETS: [&str; 5] = [
    "/bmc/credentialsName",
    "/userData/name",
    "/networkData/name",
    "/metaData/name",
    "/preprovisioningNetworkDataName",
];

#[derive(Clone)]
pub struct Item {
    pub resource: ApiResource,
    pub object: DynamicObject,
    /// Whether something that stays may use it too.
    pub is_shared: bool,
}

impl Item {
    pub fn key(&self) -> Key {
        Key::of(&self.object)
    }

    pub fn objects(&self, client: &Client) -> Objects {
        Objects::new(client, &self.resource, &self.key().namespace)
    }
}

impl fmt::Display for Item {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.resource.kind, self.key())
    }
}

pub struct Cargo {
    pub provisioning: Item,
    pub stored: StoredRecord,
    pub record: Option<Item>,
    /// Those that it has claimed.
    pub hosts: Vec<Item>,
    /// What the Provisioning, the record and the hosts refer to.
    pub rest: Vec<Item>,
}

impl Cargo {
    pub async fn find(client: &Client, key: &Key) -> Call<Option<Self>> {
        let Some(provisioning) = read(client, kind::<Provisioning>(), key).await? else { return Ok(None) };
        let record = read(client, kind::<ConfigMap>(), &key.sibling(record_name(&key.name))).await?;
        let stored = StoredRecord::read(record.clone().and_then(|record| typed(record.object)), key);
        let mut cargo = Self { provisioning, record: None, stored, hosts: Vec::new(), rest: Vec::new() };
        if let Some(decoded) = cargo.stored.decoded().cloned() {
            cargo.record = record;
            cargo.add_own(client, &decoded).await?;
            cargo.add_hosts(client, &decoded).await?;
        }
        Ok(Some(cargo))
    }

    /// Each before whatever it is found through.
    pub fn items(&self) -> impl DoubleEndedIterator<Item = &Item> {
        self.rest.iter().chain(&self.hosts).chain(&self.record).chain([&self.provisioning])
    }

    /// The target that it is frozen for.
    pub fn destination(&self) -> Option<&String> {
        self.record.iter().chain([&self.provisioning]).find_map(|item| mark(&item.object, keys::MOVING))
    }

    pub fn ssh_secret(&self) -> Option<Key> {
        let spec = ClusterSpec::parse(&self.provisioning.object).ok()?;
        Some(self.provisioning.key().sibling(spec.settings.ssh.secret))
    }

    async fn add_own(&mut self, client: &Client, record: &Record) -> Call<()> {
        let (key, cluster) = (self.provisioning.key(), record.cluster());
        let (secret, map) = (kind::<Secret>, kind::<ConfigMap>);
        for (resource, name) in
            [(map(), inventory_name(cluster)), (map(), address_map_name(cluster)), (secret(), kubeconfig_name(cluster))]
        {
            let found = read(client, resource, &key.sibling(name)).await?;
            self.rest.extend(found.filter(|item| owner(&item.object.metadata).as_ref() == Some(&key)));
        }
        let software =
            Objects::of::<Software>(client, &key.namespace).list(&format!("{}={cluster}", keys::CLUSTER)).await?;
        self.rest.extend(software.into_iter().map(|object| Item {
            resource: kind::<Software>(),
            object,
            is_shared: false,
        }));

        let pools = ClusterSpec::parse(&self.provisioning.object).map(|spec| spec.pools).unwrap_or_default();
        let secrets = pools.iter().flat_map(|pool| pool.recipe.secrets()).map(|name| key.sibling(name));
        for name in BTreeSet::from_iter(secrets.chain(self.ssh_secret())) {
            self.add(read(client, secret(), &name).await?, true);
        }
        if record.layout.settings.installer == InstallerKind::Kud {
            self.add(read(client, map(), &key.sibling(KUD_SETTINGS)).await?, true);
        }
        Ok(())
    }

    async fn add_hosts(&mut self, client: &Client, record: &Record) -> Call<()> {
        let key = self.provisioning.key();
        let is_ours = |host: &DynamicObject| consumer(host).is_some_and(|consumer| consumer.is_provisioning(&key));
        for name in BTreeSet::from_iter(record.hosts()) {
            if let Some(host) = read(client, host_resource(), name).await?.filter(|host| is_ours(&host.object)) {
                self.hosts.push(host);
                self.rest.extend(read(client, hardware_resource(), name).await?);
            }
        }
        let mut used_by_others = BTreeSet::new();
        for namespace in BTreeSet::from_iter(self.hosts.iter().map(|host| host.key().namespace)) {
            let all = Objects::new(client, &host_resource(), &namespace).list("").await?;
            used_by_others.extend(all.iter().filter(|host| !is_ours(host)).flat_map(secrets_of));
        }
        for name in BTreeSet::from_iter(self.hosts.iter().flat_map(|host| secrets_of(&host.object))) {
            self.add(read(client, kind::<Secret>(), &name).await?, used_by_others.contains(&name));
        }
        Ok(())
    }

    fn add(&mut self, found: Option<Item>, is_shared: bool) {
        let is_new = |new: &Item| !self.rest.iter().any(|old| old.resource == new.resource && old.key() == new.key());
        let found = found.filter(is_new).map(|item| Item { is_shared, ..item });
        self.rest.extend(found);
    }
}

async fn read(client: &Client, resource: ApiResource, key: &Key) -> Call<Option<Item>> {
    let object = Objects::new(client, &resource, &key.namespace).get(&key.name).await?;
    Ok(object.map(|object| Item { resource, object, is_shared: false }))
}

fn secrets_of(host: &DynamicObject) -> impl Iterator<Item = Key> {
    let names = HOST_SECRETS.iter().filter_map(|field| host.data["spec"].pointer(field)?.as_str());
    names.filter(|name| is_dns_name(name)).map(|name| Key::new(host.namespace().unwrap_or_default(), name))
}
