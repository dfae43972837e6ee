//! `bpa kubeconfig`.

use anyhow::anyhow;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, api::DynamicObject};

use super::{Answer, Connection, connection::find, print, say, tunnel::Door};
use crate::{
    client::{Objects, typed},
    crd::{self, Provisioning, ProvisioningStatus},
    domain::{Bastion, KUBECONFIG_KEY, Key, Kubeconfig, cluster_name, kubeconfig_name},
    store::owner,
};

/// Print a cluster's admin kubeconfig
#[derive(clap::Args)]
#[command(after_help = "Examples:
  (umask 077 && bpa kubeconfig edge-7 >edge-7.conf)
  kubectl --kubeconfig edge-7.conf get nodes")]
pub struct Args {
    /// The Provisioning
    name: String,

    /// For a cluster behind a bastion: name its own address, for use at the site, and not that of `bpa tunnel`
    #[arg(long, conflicts_with = "port")]
    direct: bool,

    #[command(flatten)]
    door: Door,
}

pub async fn run(Args { name, direct, door }: Args, connection: &Connection) -> anyhow::Result<Answer> {
    let client = connection.client().await?;
    let provisioning = find::<Provisioning>(&client, &name).await?;
    let Some(mut kubeconfig) = published(&client, &provisioning).await? else {
        return not_published(&name, connection);
    };
    if let Some(Bastion { at, user, .. }) = Bastion::in_force(&provisioning, None).filter(|_| !direct) {
        let (server, address) = (kubeconfig.endpoint().map_err(anyhow::Error::msg)?, door.address(&provisioning));
        kubeconfig = kubeconfig.through(address).map_err(anyhow::Error::msg)?;
        let port = door.port.map(|port| format!(" --port {port}")).unwrap_or_default();
        let forward = format!("{address}:{server}");
        say(format_args!(
            "{name} is behind a bastion, so this kubeconfig works while one of these runs:\n  {}\n  ssh -N -L {} -p {} {user}@{}",
            connection.suggest(format_args!("tunnel {name}{port}")),
            shlex::try_quote(&forward)?,
            at.port,
            at.host,
        ));
    }
    print(&kubeconfig.to_yaml(&cluster_of(&provisioning))).map(|()| Answer::Yes)
}

pub fn not_published(name: &str, connection: &Connection) -> anyhow::Result<Answer> {
    let status = connection.suggest(format_args!("status {name}"));
    Answer::no(format!("no run has published a kubeconfig for {name}; see `{status}`"))
}

fn cluster_of(provisioning: &DynamicObject) -> String {
    crd::read_status::<ProvisioningStatus>(provisioning).cluster.unwrap_or_else(|| cluster_name(provisioning))
}

pub async fn published(client: &Client, provisioning: &DynamicObject) -> anyhow::Result<Option<Kubeconfig>> {
    let (key, name) = (Key::of(provisioning), kubeconfig_name(&cluster_of(provisioning)));
    let secret = Objects::of::<Secret>(client, &key.namespace).get(&name).await?;
    let own = secret.filter(|secret| owner(&secret.metadata) == Some(key));
    let bytes = own.and_then(typed::<Secret>).and_then(|secret| secret.data?.remove(KUBECONFIG_KEY));
    // Whoever can write the Secret must not get to run a program on this machine.
    let parsed = bytes.filter(|bytes| !bytes.0.is_empty()).map(|bytes| Kubeconfig::parse(&bytes.0));
    parsed.transpose().map_err(|cause| anyhow!("the kubeconfig in Secret {name} is refused: {cause}"))
}
