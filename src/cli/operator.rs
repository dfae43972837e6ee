//! Asks the management cluster what its operator sees.

use std::time::{Duration, Instant};

use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::ConfigMap},
    jiff::Timestamp,
};
use kube::{Client, ResourceExt, api::DynamicObject};
use tokio::time::sleep;

use crate::{
    client::{ApiResult, Objects},
    crd::{keys, parsed},
    error::describe,
    manifests,
    sources::operator_view::{OperatorView, VIEW_KEY},
};

/// How far our clock may be from the leader's.
const CLOCK_SLACK_SECONDS: i64 = 15;
/// An operator that has just started needs a moment to read its sources.
const LOADING_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Operator {
    /// Where the operator runs, whose leases, libvirt guests and settings are used
    #[arg(long, value_name = "NAMESPACE", default_value = manifests::NAMESPACE)]
    operator_namespace: String,
}

pub struct Asked {
    pub view: OperatorView,
    /// Why the view may lack a machine that is there.
    pub shortcoming: Option<String>,
}

impl Operator {
    /// The view of the operator that acts on this namespace, or why there is none.
    pub async fn view(&self, client: &Client, namespace: &str) -> Result<Asked, String> {
        let deadline = Instant::now() + LOADING_PATIENCE;
        loop {
            let (home, view) = self.read(client, namespace).await?;
            if !view.evidence.is_loading() || Instant::now() >= deadline {
                return Ok(Asked { shortcoming: shortcoming(client, &home, &view).await, view });
            }
            sleep(LOADING_PATIENCE / 20).await;
        }
    }

    /// The view, after the namespace that it was found in.
    async fn read(&self, client: &Client, namespace: &str) -> Result<(String, OperatorView), String> {
        let home = &self.operator_namespace;
        let mut published = published_in(client, home).await;
        if !published.as_ref().is_ok_and(|maps| !maps.is_empty()) {
            // Outside a cluster, the operator's namespace is its kubeconfig's.
            let here = published_in(client, client.default_namespace()).await;
            published = here.ok().filter(|maps| !maps.is_empty()).map_or(published, Ok);
        }
        let maps = published.map_err(|error| match error.code() {
            Some(403) => format!("you may not get the ConfigMap {home}/{}; ask for that permission", usual_name()),
            _ => describe(&error),
        })?;
        let read = |map: &DynamicObject| {
            serde_json::from_str::<OperatorView>(map.data["data"][VIEW_KEY].as_str().unwrap_or_default()).map_err(
                |error| {
                    format!("ConfigMap {} cannot be read ({error}); use the operator's release of bpa", map.name_any())
                },
            )
        };
        let views = maps.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        let is_only_one = views.len() == 1;
        let acts_here =
            |view: &OperatorView| view.namespaces.is_empty() || view.namespaces.iter().any(|it| it == namespace);
        let newest = views.into_iter().filter(|view| is_only_one || acts_here(view)).max_by_key(|view| view.written_at);
        newest.zip(maps.first().and_then(ResourceExt::namespace)).map(|(view, home)| (home, view)).ok_or_else(|| {
            format!("no operator in {home} has published them for the namespace {namespace}; run `bpa check`, or give --operator-namespace")
        })
    }
}

async fn shortcoming(client: &Client, home: &str, view: &OperatorView) -> Option<String> {
    if let Some(name) = &view.lease {
        let written = Timestamp::from_second(view.written_at).unwrap_or_default();
        let doubt = match Objects::of::<Lease>(client, home).get(name).await {
            Ok(lease) if lease.as_ref().is_some_and(is_held) => None,
            Ok(_) => Some("it is not running; run `bpa check`".into()),
            Err(error) if error.code() == Some(403) => {
                Some(format!("you may not get the Lease {home}/{name}, which shows whether it still runs"))
            }
            Err(error) => Some(format!("its Lease cannot be read: {}", describe(&error))),
        };
        if let Some(doubt) = doubt {
            return Some(format!(
                "the operator last published its leases and libvirt guests at {written}, and {doubt}"
            ));
        }
    }
    view.evidence.is_partial.then(|| "the operator has more leases than it can publish; run this in its pod".into())
}

pub fn is_held(lease: &DynamicObject) -> bool {
    let spec = &lease.data["spec"];
    let age = parsed::<Timestamp>(&spec["renewTime"]).map(|renewed| Timestamp::now().as_second() - renewed.as_second());
    let longest = spec["leaseDurationSeconds"].as_i64().unwrap_or(0) + CLOCK_SLACK_SECONDS;
    spec["holderIdentity"].is_string() && age.is_some_and(|age| age <= longest)
}

fn usual_name() -> String {
    format!("{}-view", keys::OPERATOR)
}

async fn published_in(client: &Client, namespace: &str) -> ApiResult<Vec<DynamicObject>> {
    let maps = Objects::of::<ConfigMap>(client, namespace);
    match maps.list(keys::VIEW).await {
        // A Role that names the ConfigMap allows no list.
        Err(error) if error.code() == Some(403) => maps.get(&usual_name()).await.map(Vec::from_iter),
        listed => listed,
    }
}
