//! Puts the operator into a new cluster and keeps it there, in that cluster's own task.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, Secret},
};
use kube::{
    Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, WatchParams},
};
use ring::{
    rand::{SystemRandom, generate},
    signature::{Ed25519KeyPair, KeyPair},
};
use serde_json::json;
use ssh_key::{
    LineEnding, PrivateKey,
    private::{Ed25519Keypair, Ed25519PrivateKey},
    public::Ed25519PublicKey,
};
use tokio::time::{Instant, sleep, timeout};

use super::health::connect;
use crate::{
    client::{ApiResult, Objects, kind, server_minor, typed},
    crd::{Provisioning, items, keys},
    domain::{ChildState, Kubeconfig, Ssh},
    error::describe,
    jitter::jittered,
    manifests,
    planner::{child::ChildOperator, why_pod_waits},
    text::clip,
    watch::{Metadata, Watch},
};

/// An edit of the Deployment is undone at once. This is how long one of any other object may stand.
const REAPPLY: Duration = Duration::from_secs(300);
const ROUND_DEADLINE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(3);
/// Below the connection's read timeout.
const WATCH_SECONDS: u32 = 25;
/// Where the original's users keep their Provisionings, and so where the copy's SSH Secret goes.
const KEY_NAMESPACE: &str = "default";

/// Never returns. `parent` is the cluster that this operator runs in.
pub async fn keep(parent: Client, kubeconfig: &Kubeconfig, wanted: &ChildOperator, publish: impl Fn(ChildState)) {
    let mut keeper = Keeper { parent, wanted, applied: None };
    let mut has_just_failed = false;
    loop {
        let round = async {
            let child = connect(kubeconfig).await.map_err(anyhow::Error::msg)?;
            let (state, deployment) = keeper.round(&child).await?;
            anyhow::Ok((child, state, deployment))
        };
        let round = timeout(ROUND_DEADLINE, round).await.unwrap_or_else(|_| Err(anyhow::anyhow!("it does not answer")));
        let has_failed_before = std::mem::replace(&mut has_just_failed, round.is_err());
        match round {
            Ok((child, state @ ChildState::Running { .. }, Some(deployment))) => {
                publish(state);
                if timeout(REAPPLY, await_change(&child, &deployment)).await.is_ok_and(|changed| changed.is_ok()) {
                    continue;
                }
            }
            Ok((_, state, _)) => publish(state),
            Err(error) if has_failed_before => publish(ChildState::Waiting(describe(error.as_ref()))),
            // One dropped connection is no reason to report anything.
            Err(_) => {}
        }
        sleep(jittered(RETRY)).await;
    }
}

/// An object's UID and generation.
type Version = (Option<String>, Option<i64>);

struct Keeper<'a> {
    parent: Client,
    wanted: &'a ChildOperator,
    /// When everything was last applied, and the version that the Deployment then had.
    applied: Option<(Instant, Version)>,
}

impl Keeper<'_> {
    async fn round(&mut self, child: &Client) -> anyhow::Result<(ChildState, Option<DynamicObject>)> {
        let deployments = Objects::of::<Deployment>(child, manifests::NAMESPACE);
        let version = |object: &DynamicObject| (object.uid(), object.metadata.generation);
        let mut deployment = deployments.get(keys::OPERATOR).await?;
        let is_fresh = self.applied.as_ref().is_some_and(|(at, applied)| {
            at.elapsed() < REAPPLY && deployment.as_ref().map(version).as_ref() == Some(applied)
        });
        if !is_fresh && !self.is_own_cluster(child).await? {
            deployment = self.apply(child).await?;
            self.applied = deployment.as_ref().map(|deployment| (Instant::now(), version(deployment)));
        }
        let state = match &deployment {
            Some(deployment) if is_rolled_out(deployment) => {
                ChildState::Running { public_key: public_key(child).await? }
            }
            Some(deployment) => ChildState::Waiting(why_unavailable(child, deployment).await?),
            None => ChildState::Waiting(format!("it has no Deployment {}/{}", manifests::NAMESPACE, keys::OPERATOR)),
        };
        Ok((state, deployment))
    }

    /// A cluster that was moved into itself is left alone, or the operator would undo its own upgrade.
    async fn is_own_cluster(&self, child: &Client) -> ApiResult<bool> {
        let (key, uid) = &self.wanted.owner;
        let namesake = Objects::of::<Provisioning>(child, &key.namespace).get(&key.name).await?;
        Ok(namesake.is_some_and(|namesake| namesake.metadata.uid == *uid))
    }

    /// Returns the Deployment.
    async fn apply(&self, child: &Client) -> anyhow::Result<Option<DynamicObject>> {
        let mut deployment = None;
        for object in self.wanted.objects(server_minor(child).await?) {
            let object: DynamicObject = serde_json::from_value(object)?;
            let resource =
                ApiResource::from_gvk(&GroupVersionKind::try_from(object.types.clone().unwrap_or_default())?);
            let objects = Objects::new(child, &resource, &object.namespace().unwrap_or_default());
            if resource == kind::<Deployment>() {
                self.copy_pull_secrets(child).await?;
                make_ssh_secret(child).await?;
                deployment = Some(objects.apply(&object).await?.parse());
            } else {
                objects.apply(&object).await?;
            }
        }
        Ok(deployment)
    }

    async fn copy_pull_secrets(&self, child: &Client) -> ApiResult<()> {
        for name in &self.wanted.options.pull_secrets {
            let secret = Objects::of::<Secret>(&self.parent, &self.wanted.owner.0.namespace).get(name).await?;
            let Some(secret) = secret else { continue };
            let content = json!({"type": secret.data["type"], "data": secret.data["data"]});
            let copy = DynamicObject::new(name, &kind::<Secret>()).data(content);
            for namespace in [manifests::NAMESPACE, KEY_NAMESPACE] {
                Objects::of::<Secret>(child, namespace).apply(&copy).await?;
            }
        }
        Ok(())
    }
}

/// The key is kept in the new cluster alone, and one that is there is never replaced: VMs may trust it.
async fn make_ssh_secret(child: &Client) -> anyhow::Result<()> {
    let (secrets, name) = (Objects::of::<Secret>(child, KEY_NAMESPACE), Ssh::default().secret);
    if secrets.get(&name).await?.is_none() {
        let (private, public) = new_key()?;
        let content = json!({"stringData": {"id_rsa": private, "id_rsa.pub": public}});
        secrets.put(&DynamicObject::new(&name, &kind::<Secret>()).data(content)).await?;
    }
    Ok(())
}

/// The private key and the public one, as OpenSSH writes them.
fn new_key() -> anyhow::Result<(String, String)> {
    let failed = || anyhow::anyhow!("cannot make an SSH key");
    let seed: [u8; 32] = generate(&SystemRandom::new()).map_err(|_| failed())?.expose();
    let public = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|_| failed())?.public_key().as_ref().try_into()?;
    let key = PrivateKey::from(Ed25519Keypair {
        public: Ed25519PublicKey(public),
        private: Ed25519PrivateKey::from_bytes(&seed),
    });
    Ok((key.to_openssh(LineEnding::LF)?.to_string(), key.public_key().to_openssh()? + "\n"))
}

async fn public_key(child: &Client) -> ApiResult<Option<String>> {
    let secret = Objects::of::<Secret>(child, KEY_NAMESPACE).get(&Ssh::default().secret).await?;
    let bytes = secret.and_then(typed::<Secret>).and_then(|secret| secret.data?.remove("id_rsa.pub"));
    // Parsed, so that nothing but a public key can reach status.
    let key = bytes.and_then(|bytes| ssh_key::PublicKey::from_openssh(str::from_utf8(&bytes.0).ok()?.trim()).ok());
    Ok(key.and_then(|key| key.to_openssh().ok()))
}

fn is_rolled_out(deployment: &DynamicObject) -> bool {
    let count = |field: &str| deployment.data["status"][field].as_i64().unwrap_or(0);
    Some(count("observedGeneration")) >= deployment.metadata.generation
        && count("updatedReplicas") == count("replicas")
        && count("availableReplicas") > 0
}

async fn why_unavailable(child: &Client, deployment: &DynamicObject) -> ApiResult<String> {
    let pods = Objects::of::<Pod>(child, manifests::NAMESPACE);
    let pods = pods.list(&manifests::pod_selector()).await?;
    let conditions = items(&deployment.data["status"]["conditions"]);
    let refusal = conditions.iter().find(|condition| condition["type"] == "ReplicaFailure");
    let cause = pods.into_iter().filter_map(typed::<Pod>).find_map(|pod| why_pod_waits(&pod));
    let cause = cause.or_else(|| Some(clip(refusal?["message"].as_str()?, 500)));
    Ok(format!(
        "Deployment {}/{} is not rolled out{}",
        manifests::NAMESPACE,
        keys::OPERATOR,
        cause.map(|cause| format!(": {cause}")).unwrap_or_default()
    ))
}

async fn await_change(child: &Client, deployment: &DynamicObject) -> kube::Result<()> {
    let deployments = Watch::new(kind::<Deployment>(), manifests::NAMESPACE).api::<Metadata>(child);
    let params = WatchParams::default().fields(&format!("metadata.name={}", keys::OPERATOR));
    let params = params.timeout(WATCH_SECONDS).disable_bookmarks();
    loop {
        // From version 0, the first event is the Deployment as it is now.
        let mut events = deployments.watch(&params, "0").await?.boxed();
        let mut is_there = false;
        while let Some(event) = events.try_next().await? {
            match event {
                kube::api::WatchEvent::Added(now) if now.resource_version() == deployment.resource_version() => {
                    is_there = true
                }
                _ => return Ok(()),
            }
        }
        if !is_there {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Write, process::Command};

    use super::*;

    #[test]
    fn openssh_derives_the_same_public_key_from_a_new_private_one() {
        let (private, public) = new_key().unwrap();
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(private.as_bytes()).unwrap();
        let derived = Command::new("ssh-keygen").arg("-yf").arg(file.path()).output().expect("ssh-keygen is on PATH");
        assert_eq!(String::from_utf8(derived.stdout).unwrap(), public);
        assert_ne!(new_key().unwrap().1, public);
    }
}
