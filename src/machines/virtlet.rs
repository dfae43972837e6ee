//! A pool's machine as a Virtlet VM pod.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use serde_json::json;

use super::{
    Hindrance, Workshop, first_boot,
    owned::{OwnedVm, Parts, USER_DATA_KEY, quantity},
};
use crate::{
    client::kind,
    crd::{FirstBoot, VirtletPool},
    domain::{MachineTemplate, PoolMachine, Size},
    templates,
};

pub async fn check(workshop: &Workshop<'_>, machine: &PoolMachine, pool: &VirtletPool) -> Result<(), Hindrance> {
    let vm = OwnedVm::new(workshop, kind::<Pod>(), machine)?;
    vm.require_network(&pool.network).await?;
    vm.check(parts(workshop, &vm, machine, pool).await?).await.map(drop)
}

pub async fn make(workshop: &Workshop<'_>, machine: &PoolMachine, pool: &VirtletPool) -> Result<(), Hindrance> {
    let vm = OwnedVm::new(workshop, kind::<Pod>(), machine)?;
    vm.make(parts(workshop, &vm, machine, pool).await?).await
}

pub async fn destroy(workshop: &Workshop<'_>, machine: &PoolMachine) -> Result<(), Hindrance> {
    OwnedVm::new(workshop, kind::<Pod>(), machine)?.destroy(DeleteParams::default()).await
}

async fn parts(
    workshop: &Workshop<'_>,
    vm: &OwnedVm<'_>,
    machine: &PoolMachine,
    pool: &VirtletPool,
) -> Result<Parts, Hindrance> {
    let secret = pool.user_data_secret.as_deref();
    let user_data = first_boot::user_data(workshop, &machine.node, FirstBoot::CloudInit, secret).await?;
    let size = Size::of(&MachineTemplate::Virtlet(pool.clone())).map_err(Hindrance)?;
    // Without a namespace, Multus looks for a default network in its own.
    let network = json!([{"name": pool.network, "namespace": workshop.owner.namespace, "mac": machine.mac}]);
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
    let manifest = workshop.templates.render_yaml(templates::VIRTLET, &values).map_err(Hindrance)?;
    // Virtlet parses each value of the Secret as YAML, and takes whole user data only from one that gives a string.
    Ok(Parts { manifest, user_data: STANDARD.encode(user_data) })
}
