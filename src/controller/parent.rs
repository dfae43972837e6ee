//! Watches the networks of the cluster that the operator runs in. A cluster on its VMs must not overlap them.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{
    Client,
    api::{DynamicObject, TypeMeta},
};
use tokio::task::JoinSet;

use super::state::State;
use crate::{
    client::{ApiResult, Objects, kind},
    domain::{Key, Networks, SourceState},
    raw_object::RawObject,
    views::networks::{KUBEADM_CONFIG, networks_of, service_cidr_resource},
    watch::{Change, Watch},
};

fn watches() -> [Watch; 3] {
    let (namespace, name) = KUBEADM_CONFIG;
    [
        Watch::new(kind::<ConfigMap>(), namespace).fields(&format!("metadata.name={name}")),
        Watch::new(kind::<Node>(), ""),
        Watch::new(service_cidr_resource(), ""),
    ]
}

/// Fills in the object's kind first, because the items of a list of built-in objects do not have one.
fn networks(watch_kind: &kube::api::ApiResource, mut object: DynamicObject) -> Networks {
    object.types = Some(TypeMeta { api_version: watch_kind.api_version.clone(), kind: watch_kind.kind.clone() });
    networks_of(&object)
}

pub fn follow(client: &Client, state: &Arc<State>, tasks: &mut JoinSet<()>) {
    for watch in watches() {
        let (state, resource) = (state.clone(), watch.resource.clone());
        let name = Key::new(&watch.namespace, &resource.plural).to_string();
        state.set_unsynced(&name, Some("loading".into()));
        tasks.spawn(watch.follow(client.clone(), move |change: Change<RawObject>| {
            let (key, found) = match change {
                Change::Put(object) => (Key::of(&object), Some(networks(&resource, object.parse()))),
                Change::Gone(key) => (key, None),
                Change::State(SourceState::Syncing) => return,
                // The subnets can also be given as flags, so a failing watch does not block reconciles.
                Change::State(current) => {
                    if let (Some(_), SourceState::Failing(cause)) = (state.unsynced.lock().remove(&name), current) {
                        tracing::warn!("cannot watch {name} for this cluster's own subnets: {cause}");
                    }
                    return;
                }
            };
            state.set_parent_networks(Key::new(&resource.plural, key.name), found);
        }));
    }
}

/// Reads the same networks once, for `bpa plan`.
pub async fn read(client: &Client) -> ApiResult<Networks> {
    let mut all = Vec::new();
    for Watch { resource, namespace, .. } in watches() {
        let objects = Objects::new(client, &resource, &namespace);
        let found = match namespace.as_str() {
            "" => objects.list("").await,
            _ => objects.get(KUBEADM_CONFIG.1).await.map(Vec::from_iter),
        };
        match found {
            // Someone who may plan in one namespace need not be allowed to read these.
            Err(error) if error.code() == Some(403) => {
                tracing::warn!("{error}, so the plan may miss a clash of subnets")
            }
            found => all.extend(found?.into_iter().map(|object| networks(&resource, object))),
        }
    }
    Ok(all.iter().collect())
}
