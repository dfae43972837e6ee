//! kube's client for a provisioned cluster, for work that is rare or short.

use std::time::Duration;

use kube::{Client, Config};

use crate::{domain::Kubeconfig, error::describe, tunnel::Route};

/// A machine that loses power closes no connection, so only a watch that is renewed often notices.
pub(super) const WATCH_SECONDS: u32 = 20;
pub(super) const ANSWER_DEADLINE: Duration = Duration::from_secs(5);
/// A quiet watch says nothing until it ends, and a slow link may bring that late.
pub(super) const SILENCE_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);

pub async fn connect(kubeconfig: &Kubeconfig) -> Result<Client, String> {
    Client::try_from(config(kubeconfig).await?).map_err(|error| unusable(&error))
}

/// The client works for as long as the route is kept.
pub(crate) async fn connect_by(route: &Route, kubeconfig: &Kubeconfig) -> Result<Client, String> {
    connect(&route.reach(kubeconfig).await?).await
}

pub(super) fn unusable(error: &(dyn std::error::Error + 'static)) -> String {
    format!("the kubeconfig is unusable: {}", describe(error))
}

pub(super) async fn config(kubeconfig: &Kubeconfig) -> Result<Config, String> {
    // The parser's own error would quote the file, key and all.
    let file =
        kube::config::Kubeconfig::from_yaml(&kubeconfig.to_yaml("cluster")).or(Err("the kubeconfig is unusable"))?;
    let mut config =
        Config::from_custom_kubeconfig(file, &Default::default()).await.map_err(|error| unusable(&error))?;
    config.connect_timeout = Some(ANSWER_DEADLINE);
    config.read_timeout = Some(SILENCE_DEADLINE);
    config.proxy_url = None;
    Ok(config)
}
