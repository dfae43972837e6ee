//! A pool's machine as a KubeVirt VirtualMachine.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::DeleteParams;
use serde_json::json;

use super::{
    ProviderContext, ProviderError, first_boot,
    owned::{OwnedVm, Parts, quantity},
};
use crate::{
    client::kind,
    crd::{FirstBoot, KubeVirtPool},
    domain::{MachineTemplate, PoolMachine, Size},
    templates,
    views::kubevirt::{data_volume_resource, instance_resource, machine_resource},
};

pub async fn check(
    context: &ProviderContext<'_>,
    machine: &PoolMachine,
    pool: &KubeVirtPool,
) -> Result<(), ProviderError> {
    let vm = OwnedVm::new(context, machine_resource(), machine)?;
    let claims = kind::<PersistentVolumeClaim>();
    vm.require_crd(&machine_resource(), "KubeVirt").await?;
    let mut derived = vec![(instance_resource(), vm.name.to_owned())];
    if let Some(disk) = &pool.data_volume {
        vm.require_crd(&data_volume_resource(), "CDI, or use a containerDisk").await?;
        if let Some(claim) = &disk.claim_name
            && !vm.finds(&claims, claim).await?
        {
            return Err(vm.missing(&claims, claim));
        }
        derived.extend([(data_volume_resource(), disk_name(&vm)), (claims, disk_name(&vm))]);
    }
    if let Some(network) = &pool.network {
        vm.require_network(network).await?;
    }
    if vm.check(parts(context, &vm, machine, pool).await?).await? {
        return Ok(());
    }
    // KubeVirt would adopt these, boot from what they hold, and delete them with the VM.
    for (resource, name) in derived {
        if vm.finds(&resource, &name).await? {
            return Err(ProviderError(format!(
                "{} {name} exists, and the new VM would take it over; delete it, or give the pool another name",
                resource.kind
            )));
        }
    }
    Ok(())
}

pub async fn make(
    context: &ProviderContext<'_>,
    machine: &PoolMachine,
    pool: &KubeVirtPool,
) -> Result<(), ProviderError> {
    let vm = OwnedVm::new(context, machine_resource(), machine)?;
    vm.make(parts(context, &vm, machine, pool).await?).await
}

/// Foreground deletion keeps the VirtualMachine until its instance and its disk are gone, so we can wait for all three.
pub async fn destroy(context: &ProviderContext<'_>, machine: &PoolMachine) -> Result<(), ProviderError> {
    OwnedVm::new(context, machine_resource(), machine)?.destroy(DeleteParams::foreground()).await
}

fn disk_name(vm: &OwnedVm) -> String {
    format!("{}-root", vm.name)
}

async fn parts(
    context: &ProviderContext<'_>,
    vm: &OwnedVm<'_>,
    machine: &PoolMachine,
    pool: &KubeVirtPool,
) -> Result<Parts, ProviderError> {
    let secret = pool.user_data_secret.as_deref();
    let user_data = first_boot::user_data(context, &machine.node, FirstBoot::CloudInit, secret).await?;
    let size = Size::of(&MachineTemplate::KubeVirt(pool.clone())).map_err(ProviderError)?;
    let disk = pool.data_volume.clone().unwrap_or_default();
    let is_worker = context.nodes.iter().any(|node| node.name == machine.node && node.roles.is_worker());
    let values = json!({
        "name": vm.name,
        "namespace": context.owner.namespace,
        "cluster": context.cluster.name,
        "node": machine.node,
        "role": if is_worker { "worker" } else { "control-plane" },
        "mac": machine.mac,
        "cpu": size.cpu,
        "memory": quantity(size.memory),
        "secret": vm.secret_name(),
        "network": {"isPod": pool.network.is_none(), "name": pool.network},
        "hasCloudProvider": context.cluster.cloud_provider.is_some(),
        "containerDisk": pool.container_disk,
        "dataVolume": {
            "isUsed": pool.data_volume.is_some(),
            "name": disk_name(vm),
            "size": quantity(size.disk),
            "isClone": disk.claim_name.is_some(),
            "claim": disk.claim_name,
            "isInRegistry": disk.url.as_ref().is_some_and(|url| url.starts_with("docker://")),
            "url": disk.url,
            "hasClass": disk.storage_class_name.is_some(),
            "class": disk.storage_class_name,
        },
    });
    let mut manifest = context.templates.render_yaml(templates::KUBEVIRT, &values).map_err(ProviderError)?;
    // Templates escape values but not keys, so the node selector is added after rendering.
    if let Some(spec) = manifest.pointer_mut("/spec/template/spec").and_then(|spec| spec.as_object_mut()) {
        spec.extend(pool.node_selector.iter().map(|labels| ("nodeSelector".into(), json!(labels))));
    }
    Ok(Parts { manifest, user_data })
}
