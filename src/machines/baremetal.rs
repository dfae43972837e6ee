//! Has Metal3 write an image to a host that we have claimed, and wipe it again.
//!
//! The annotation [`keys::IMAGED_BY`] is set in the same patch as the image. It alone says that an image is ours.

use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{DeleteParams, DynamicObject},
};
use serde_json::json;

use super::{ProviderContext, ProviderError, first_boot};
use crate::{
    client::{Objects, kind},
    crd::{BareMetalPool, FirstBoot, keys},
    domain::{Key, PoolMachine, first_boot_secret_name},
    views::baremetalhost::{consumer, host_resource, host_state},
};

/// The provisioning states in which a host holds no image, so Metal3 has finished wiping it.
const WIPED_STATES: [&str; 6] = ["available", "ready", "registering", "inspecting", "preparing", "unmanaged"];

struct FirstBootData {
    user: String,
    network: Option<String>,
}

async fn first_boot_data(
    context: &ProviderContext<'_>,
    machine: &PoolMachine,
    template: &BareMetalPool,
    format: FirstBoot,
) -> Result<FirstBootData, ProviderError> {
    let user = first_boot::user_data(context, &machine.node, format, template.user_data_secret.as_deref()).await?;
    let network = match &template.network_data_secret {
        Some(secret) => Some(first_boot::secret_value(context, secret, &["networkData", "value"]).await?),
        None => None,
    };
    Ok(FirstBootData { user, network })
}

pub async fn check(
    context: &ProviderContext<'_>,
    machine: &PoolMachine,
    template: &BareMetalPool,
    format: FirstBoot,
) -> Result<(), ProviderError> {
    first_boot_data(context, machine, template, format).await.map(drop)
}

pub async fn make(
    context: &ProviderContext<'_>,
    machine: &PoolMachine,
    template: &BareMetalPool,
    format: FirstBoot,
) -> Result<(), ProviderError> {
    let (Some(key), Some(image)) = (machine.place.host(), &template.image) else { return Ok(()) };
    let hosts = Objects::new(context.client, &host_resource(), &key.namespace);
    let host = hosts.get(&key.name).await?.filter(|host| is_claimed(context, host));
    let host = host.ok_or_else(|| ProviderError(format!("BareMetalHost {key} is no longer this cluster's")))?;
    if host_state(&host).has_image {
        return match is_marked(context, &host) {
            true => Ok(()),
            false => Err(ProviderError(format!(
                "someone else has given BareMetalHost {key} an image, which is never changed; list {} in \
                 spec.ungracefulRemovals to get another host",
                machine.node
            ))),
        };
    }

    let data = first_boot_data(context, machine, template, format).await?;
    let secret = put_secret(context, key, &data).await?;
    let reference = json!({"namespace": key.namespace, "name": secret});
    let mut spec = json!({"image": image, "userData": reference, "online": true});
    if image.checksum.is_some() && image.checksum_type.is_none() {
        // Metal3 takes a checksum with no type for MD5.
        spec["image"]["checksumType"] = "auto".into();
    }
    if data.network.is_some() {
        spec["networkData"] = reference;
    }
    let metadata = json!({"annotations": {keys::IMAGED_BY: context.owner.to_string()}});
    hosts.merge_unchanged(&host.metadata, json!({"metadata": metadata, "spec": spec})).await?;
    Ok(())
}

/// Metal3 reads first-boot data only from the host's own namespace.
async fn put_secret(context: &ProviderContext<'_>, host: &Key, data: &FirstBootData) -> Result<String, ProviderError> {
    let (secrets, name) = (Objects::of::<Secret>(context.client, &host.namespace), first_boot_secret_name(&host.name));
    let mut content = json!({"stringData": {"userData": data.user}});
    if let Some(network) = &data.network {
        content["stringData"]["networkData"] = json!(network);
    }
    let mut secret = DynamicObject::new(&name, &kind::<Secret>()).data(content);
    secret.labels_mut().insert(keys::MANAGED_BY.into(), keys::OPERATOR.into());
    secret.annotations_mut().insert(keys::IMAGED_BY.into(), context.owner.to_string());
    if let Some(existing) = secrets.get(&name).await? {
        // The Secret is named after the host, which we have claimed, so one that another Provisioning left behind may
        // be replaced.
        if !existing.annotations().contains_key(keys::IMAGED_BY) {
            return Err(ProviderError(format!(
                "Secret {} exists and is not the operator's; delete it",
                host.sibling(name)
            )));
        }
        secret.metadata.resource_version = existing.metadata.resource_version;
    }
    secrets.put(&secret).await?;
    Ok(name)
}

/// Removes the image, waits for Metal3 to wipe the host, and only then releases the claim, as Metal3 expects.
pub async fn destroy(context: &ProviderContext<'_>, key: &Key) -> Result<(), ProviderError> {
    let hosts = Objects::new(context.client, &host_resource(), &key.namespace);
    let host = hosts.get(&key.name).await?.filter(|host| is_claimed(context, host));
    if let Some(host) = host.as_ref().filter(|host| is_marked(context, host)) {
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
            return Err(ProviderError(format!("Metal3 has yet to deprovision BareMetalHost {key}{error}")));
        }
    }
    let secrets = Objects::of::<Secret>(context.client, &key.namespace);
    let is_ours = |annotations: Option<&std::collections::BTreeMap<String, String>>| {
        annotations.and_then(|all| all.get(keys::IMAGED_BY)) == Some(&context.owner.to_string())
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

fn is_claimed(context: &ProviderContext, host: &DynamicObject) -> bool {
    consumer(host).is_some_and(|consumer| consumer.is_provisioning(context.owner))
}

fn is_marked(context: &ProviderContext, host: &DynamicObject) -> bool {
    host.annotations().get(keys::IMAGED_BY) == Some(&context.owner.to_string())
}
