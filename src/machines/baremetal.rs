//! Has Metal3 write an image to a host that we have claimed, and wipe it again.
//!
//! The annotation [`keys::IMAGED_BY`] is set in the same patch as the image. It alone says that an image is ours.

use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{DeleteParams, DynamicObject},
};
use serde_json::json;

use super::{Hindrance, Workshop, first_boot};
use crate::{
    client::{Objects, kind},
    crd::{BareMetalPool, FirstBoot, keys},
    domain::{Key, PoolMachine, first_boot_secret_name},
    views::baremetalhost::{consumer, host_resource, host_state},
};

/// What is left of a host's provisioning once Metal3 has wiped it.
const WIPED_STATES: [&str; 6] = ["available", "ready", "registering", "inspecting", "preparing", "unmanaged"];

struct FirstBootData {
    user: String,
    network: Option<String>,
}

async fn first_boot_data(
    workshop: &Workshop<'_>,
    machine: &PoolMachine,
    recipe: &BareMetalPool,
) -> Result<FirstBootData, Hindrance> {
    let user = first_boot::user_data(workshop, &machine.node, FirstBoot::CloudInit, recipe.user_data_secret.as_deref())
        .await?;
    let network = match &recipe.network_data_secret {
        Some(secret) => Some(first_boot::secret_value(workshop, secret, &["networkData", "value"]).await?),
        None => None,
    };
    Ok(FirstBootData { user, network })
}

pub async fn check(workshop: &Workshop<'_>, machine: &PoolMachine, recipe: &BareMetalPool) -> Result<(), Hindrance> {
    first_boot_data(workshop, machine, recipe).await.map(drop)
}

pub async fn make(workshop: &Workshop<'_>, machine: &PoolMachine, recipe: &BareMetalPool) -> Result<(), Hindrance> {
    let (Some(key), Some(image)) = (machine.place.host(), &recipe.image) else { return Ok(()) };
    let hosts = Objects::new(workshop.client, &host_resource(), &key.namespace);
    let host = hosts.get(&key.name).await?.filter(|host| is_claimed(workshop, host));
    let host = host.ok_or_else(|| Hindrance(format!("BareMetalHost {key} is no longer this cluster's")))?;
    if host_state(&host).has_image {
        return match is_marked(workshop, &host) {
            true => Ok(()),
            false => Err(Hindrance(format!(
                "someone else has given BareMetalHost {key} an image, which is never changed; list {} in \
                 spec.ungracefulRemovals to get another host",
                machine.node
            ))),
        };
    }

    let data = first_boot_data(workshop, machine, recipe).await?;
    let secret = put_secret(workshop, key, &data).await?;
    let reference = json!({"namespace": key.namespace, "name": secret});
    let mut spec = json!({"image": image, "userData": reference, "online": true});
    if image.checksum.is_some() && image.checksum_type.is_none() {
        // Metal3 would take it for MD5.
        spec["image"]["checksumType"] = "auto".into();
    }
    if data.network.is_some() {
        spec["networkData"] = reference;
    }
    let metadata = json!({"annotations": {keys::IMAGED_BY: workshop.owner.to_string()}});
    hosts.merge_unchanged(&host.metadata, json!({"metadata": metadata, "spec": spec})).await?;
    Ok(())
}

/// Metal3 reads first-boot data only from the host's own namespace.
async fn put_secret(workshop: &Workshop<'_>, host: &Key, data: &FirstBootData) -> Result<String, Hindrance> {
    let (secrets, name) = (Objects::of::<Secret>(workshop.client, &host.namespace), first_boot_secret_name(&host.name));
    let mut content = json!({"stringData": {"userData": data.user}});
    if let Some(network) = &data.network {
        content["stringData"]["networkData"] = json!(network);
    }
    let mut secret = DynamicObject::new(&name, &kind::<Secret>()).data(content);
    secret.labels_mut().insert(keys::MANAGED_BY.into(), keys::OPERATOR.into());
    secret.annotations_mut().insert(keys::IMAGED_BY.into(), workshop.owner.to_string());
    if let Some(existing) = secrets.get(&name).await? {
        // The name is the host's, and we hold the host, so any Provisioning's leftover may be replaced.
        if !existing.annotations().contains_key(keys::IMAGED_BY) {
            return Err(Hindrance(format!(
                "Secret {} exists and is not the operator's; delete it",
                host.sibling(name)
            )));
        }
        secret.metadata.resource_version = existing.metadata.resource_version;
    }
    secrets.put(&secret).await?;
    Ok(name)
}

/// In Metal3's order: take the image away, wait for the wipe, and only then give up the claim.
pub async fn destroy(workshop: &Workshop<'_>, key: &Key) -> Result<(), Hindrance> {
    let hosts = Objects::new(workshop.client, &host_resource(), &key.namespace);
    let host = hosts.get(&key.name).await?.filter(|host| is_claimed(workshop, host));
    if let Some(host) = host.as_ref().filter(|host| is_marked(workshop, host)) {
        let state = host_state(host);
        if state.has_image {
            let own_secret = first_boot_secret_name(&key.name);
            let mut spec = json!({"image": null, "online": host.data["spec"]["disablePowerOff"] == true});
            for field in ["userData", "networkData"]
                .into_iter()
                .filter(|&field| host.data["spec"][field]["name"] == own_secret.as_str())
            {
                spec[field] = json!(null);
            }
            hosts.merge_unchanged(&host.metadata, json!({"spec": spec})).await?;
        }
        if state.has_image || !WIPED_STATES.contains(&state.state.as_str()) {
            let error = state.error.map(|error| format!(", and reports: {error}")).unwrap_or_default();
            return Err(Hindrance(format!("Metal3 has yet to deprovision BareMetalHost {key}{error}")));
        }
    }
    let secrets = Objects::of::<Secret>(workshop.client, &key.namespace);
    let is_ours = |annotations: Option<&std::collections::BTreeMap<String, String>>| {
        annotations.and_then(|all| all.get(keys::IMAGED_BY)) == Some(&workshop.owner.to_string())
    };
    secrets
        .delete_if(&first_boot_secret_name(&key.name), DeleteParams::default(), |secret| {
            is_ours(secret.annotations.as_ref())
        })
        .await?;
    if let Some(host) = host {
        let release = json!({"metadata": {"annotations": {keys::IMAGED_BY: null}}, "spec": {"consumerRef": null}});
        hosts.merge_unchanged(&host.metadata, release).await?;
    }
    Ok(())
}

fn is_claimed(workshop: &Workshop, host: &DynamicObject) -> bool {
    consumer(host).is_some_and(|consumer| consumer.is_provisioning(workshop.owner))
}

fn is_marked(workshop: &Workshop, host: &DynamicObject) -> bool {
    host.annotations().get(keys::IMAGED_BY) == Some(&workshop.owner.to_string())
}
