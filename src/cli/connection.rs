//! kubectl's flags for choosing a cluster and a namespace.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use kube::{
    Client, Config, Resource,
    api::DynamicObject,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::client::Objects;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's own account]
    #[arg(long, value_name = "FILE", global = true)]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context
    #[arg(long, value_name = "NAME", global = true)]
    context: Option<String>,

    /// The namespace [default: the context's]
    #[arg(long, short, global = true)]
    pub namespace: Option<String>,
}

impl Connection {
    pub async fn client(&self) -> anyhow::Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await.context("no cluster to talk to; set KUBECONFIG or --kubeconfig")?,
        };
        config.connect_timeout = Some(CONNECT_DEADLINE);
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Client::try_from(config).context("cannot use the kubeconfig")
    }

    /// Whether a flag, the environment or a file names a cluster at all.
    pub async fn is_configured(&self) -> bool {
        let is_named = self.kubeconfig.is_some() || self.context.is_some();
        is_named
            || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
            || Config::infer().await.is_ok()
    }

    /// A resource that the user named, with the means to change it.
    pub async fn find<K: Resource<DynamicType = ()>>(&self, name: &str) -> anyhow::Result<(Objects, DynamicObject)> {
        let client = self.client().await?;
        let namespace = client.default_namespace();
        let objects = Objects::of::<K>(&client, namespace);
        let missing =
            || format!("there is no {} {name} in the namespace {namespace}; choose another with -n", K::kind(&()));
        let object = objects.get(name).await?.with_context(missing)?;
        Ok((objects, object))
    }
}
