//! A pool's machine as a Virtlet VM pod.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use serde_json::json;

use super::{
    ProviderContext, ProviderError, first_boot,
    owned::{OwnedVm, Parts, USER_DATA_KEY, quantity},
};
use crate::{
    client::kind,
    crd::{FirstBoot, VirtletPool},
    domain::{MachineTemplate, PoolMachine, Size},
    templates,
};

pub async fn check(
    context: &ProviderContext<'_>,
    machine: &PoolMachine,
    pool: &VirtletPool,
) -> Result<(), ProviderError> {
    let vm = OwnedVm::new(context, kind::<Pod>(), machine)?;
    vm.require_network(&pool.network).await?;
    vm.check(parts(context, &vm, machine, pool).await?).await.map(drop)
}

pub async fn make(
    context: &ProviderContext<'_>,
    machine: &PoolMachine,
    pool: &VirtletPool,
) -> Result<(), ProviderError> {
    let vm = OwnedVm::new(context, kind::<Pod>(), machine)?;
    vm.make(parts(context, &vm, machine, pool).await?).await
}

pub async fn destroy(context: &ProviderContext<'_>, machine: &PoolMachine) -> Result<(), ProviderError> {
    OwnedVm::new(context, kind::<Pod>(), machine)?.destroy(DeleteParams::default()).await
}

async fn parts(
    context: &ProviderContext<'_>,
    vm: &OwnedVm<'_>,
    machine: &PoolMachine,
    pool: &VirtletPool,
) -> Result<Parts, ProviderError> {
    let secret = pool.user_data_secret.as_deref();
    let user_data = first_boot::user_data(context, &machine.node, FirstBoot::CloudInit, secret).await?;
    let size = Size::of(&MachineTemplate::Virtlet(pool.clone())).map_err(ProviderError)?;
    // Without a namespace, Multus looks for a default network in its own.
    let network = json!([{"name": pool.network, "namespace": context.owner.namespace, "mac": machine.mac}]);
    let values = json!({
        "name": vm.name,
        "node": machine.node,
        "image": pool.image,
        "cpu": size.cpu.to_string(),
        "memory": quantity(size.memory),
        "diskSize": quantity(size.disk),
        "network": network.to_string(),
        "metaData": json!({"local-hostname": machine.node}).to_string(),
        "userData": {"source": format!("secret/{}", vm.secret_name()), "key": USER_DATA_KEY},
    });
    let manifest = context.templates.render_yaml(templates::VIRTLET, &values).map_err(ProviderError)?;
    // Virtlet parses each value of the Secret as YAML, and takes whole user data only from one that gives a string.
    Ok(Parts { manifest, user_data: STANDARD.encode(user_data) })
}
