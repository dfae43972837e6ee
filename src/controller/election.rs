//! Leader election on a Lease. Every write is guarded by `resourceVersion`, and no clock is compared with another's.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{anyhow, bail};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::{Client, ResourceExt, api::DynamicObject};
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::leadership::Leadership;
use crate::{
    client::{ApiResult, Objects, kind},
    crd::keys,
    error::describe,
    watch::{Metadata, Watch},
};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Leader election")]
pub struct ElectionSettings {
    /// Act at once, with no Lease; safe only for a single operator
    #[arg(long, env = "BPA_NO_LEADER_ELECTION")]
    pub no_leader_election: bool,

    /// The Lease, in the operator's own namespace
    #[arg(long, value_name = "NAME", env = "BPA_LEASE_NAME", default_value = keys::OPERATOR)]
    pub lease_name: String,

    /// How long a leader must be silent before another replica takes over
    #[arg(long, value_name = "SECONDS", env = "BPA_LEASE_SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u32).range(3..=3600))]
    pub lease_seconds: u32,
}

pub struct Election {
    client: Client,
    settings: ElectionSettings,
    identity: String,
    leadership: Arc<Leadership>,
    /// The Lease as we last wrote it, and when we must have stopped unless it is renewed.
    held: Option<(DynamicObject, Instant)>,
}

fn holder(lease: &DynamicObject) -> Option<&str> {
    lease.data["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty())
}

impl Election {
    pub fn new(client: Client, settings: ElectionSettings, pod: Option<&str>, leadership: Arc<Leadership>) -> Self {
        // Random, since a restarted container has its pod's name and none of its predecessor's rights.
        let identity = format!("{}_{:016x}", pod.unwrap_or("bpa"), fastrand::u64(..));
        Self { client, settings, identity, leadership, held: None }
    }

    fn leases(&self) -> Objects {
        Objects::of::<Lease>(&self.client, self.client.default_namespace())
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.settings.lease_seconds.into())
    }

    /// Returns once this replica leads. `tell` gets what keeps it from standing, and `None` once nothing does.
    pub async fn acquire(&mut self, tell: impl Fn(Option<String>)) {
        if self.settings.no_leader_election {
            return self.leadership.extend(None);
        }
        let changed = Notify::new();
        let watch = Watch::new(kind::<Lease>(), self.client.default_namespace());
        let watch = watch.fields(&format!("metadata.name={}", self.settings.lease_name));
        let mut watching = pin!(watch.follow::<Metadata>(self.client.clone(), |_| changed.notify_one()));
        let (mut seen, mut trouble) = (None, None);
        loop {
            let tried = timeout(self.duration(), self.try_acquire(&mut seen)).await;
            let (cause, pause) = match tried {
                Ok(Ok(None)) => break,
                Ok(Ok(Some(rest_of_lease))) => (None, rest_of_lease),
                Ok(Err(error)) if error.code() == Some(409) => (None, self.duration() / 15),
                Ok(Err(error)) => (Some(describe(&error)), self.duration() / 5),
                Err(_) => (Some("the API server did not answer".into()), Duration::ZERO),
            };
            if let Some(cause) = cause.as_ref().filter(|_| cause != trouble) {
                tracing::warn!("cannot stand for leader: {cause}");
            }
            trouble = cause;
            tell(trouble.clone());
            tokio::select! {
                () = sleep(pause) => {}
                () = changed.notified() => {}
                () = &mut watching => {}
            }
        }
        tracing::info!("leading as {}", self.identity);
    }

    /// Returns how long another's lease has left, if we have not won. `seen` is its version, and when that first showed.
    async fn try_acquire(&mut self, seen: &mut Option<(Option<String>, Instant)>) -> ApiResult<Option<Duration>> {
        let lease = self.leases().get(&self.settings.lease_name).await?;
        let leader = lease.as_ref().and_then(holder).filter(|holder| *holder != self.identity);
        // A leader whose Lease is deleted does not know it yet.
        if leader.is_some() || lease.is_none() && seen.is_some() {
            if seen.is_none() {
                tracing::info!("standing by while {} leads", leader.unwrap_or_default());
            }
            let version = lease.as_ref().and_then(ResourceExt::resource_version);
            let since =
                seen.take().filter(|(known, _)| *known == version).map_or_else(Instant::now, |(_, since)| since);
            *seen = Some((version, since));
            let stated = lease.as_ref().and_then(|lease| lease.data["spec"]["leaseDurationSeconds"].as_u64());
            let left = stated.map_or(self.duration(), Duration::from_secs).saturating_sub(since.elapsed());
            if !left.is_zero() {
                return Ok(Some(left));
            }
        }
        self.write(lease, None).await.map(|()| None)
    }

    async fn write(&mut self, read: Option<DynamicObject>, summary: Option<String>) -> ApiResult<()> {
        // From before the write, and short of the whole lease, which leaves time for what is still on its way.
        let deadline = Instant::now() + self.duration() * 2 / 3;
        let mut lease =
            read.unwrap_or_else(|| DynamicObject::new(&self.settings.lease_name, &kind::<Lease>()).data(json!({})));
        let (is_takeover, now) = (holder(&lease) != Some(&self.identity), json!(MicroTime(Timestamp::now())));
        let spec = &mut lease.data["spec"];
        if is_takeover {
            spec["leaseTransitions"] = json!(spec["leaseTransitions"].as_i64().map_or(0, |count| count + 1));
            spec["acquireTime"] = now.clone();
        }
        spec["holderIdentity"] = json!(self.identity);
        spec["leaseDurationSeconds"] = json!(self.settings.lease_seconds);
        spec["renewTime"] = now;
        lease.labels_mut().insert(keys::MANAGED_BY.into(), keys::OPERATOR.into());
        lease.annotations_mut().insert(keys::SUMMARY.into(), summary.unwrap_or_default());
        self.held = Some((self.leases().put(&lease).await?.parse(), deadline));
        self.leadership.extend(Some(deadline));
        Ok(())
    }

    /// Returns only once the lead is lost, with the reason. Each renewal publishes `summary`.
    pub async fn renew(&mut self, summary: impl Fn() -> String) -> anyhow::Error {
        let mut pause = self.duration() / 15;
        while let Some((_, deadline)) = self.held {
            let renewal = async {
                sleep(pause).await;
                timeout(self.duration() / 5, self.renew_once(summary())).await
            };
            pause = match timeout_at(deadline, renewal).await {
                Ok(Ok(Ok(true))) => self.duration() / 5,
                Ok(Ok(Ok(false))) => return anyhow!("another replica has taken the Lease"),
                Ok(Ok(Err(error))) => {
                    tracing::warn!("{}", describe(&error));
                    self.duration() / 15
                }
                Ok(Err(_)) => Duration::ZERO,
                Err(_) => return anyhow!("the Lease was not renewed in time, so another replica may lead"),
            };
        }
        std::future::pending().await
    }

    /// Returns whether the Lease is still ours.
    async fn renew_once(&mut self, summary: String) -> ApiResult<bool> {
        let Some((known, _)) = self.held.clone().filter(|_| self.leadership.is_held()) else { return Ok(false) };
        match self.write(Some(known), Some(summary.clone())).await {
            // A renewal whose answer was lost, someone's edit, or a deletion.
            Err(error) if matches!(error.code(), Some(404 | 409)) => {}
            renewed => return renewed.map(|()| true),
        }
        match self.leases().get(&self.settings.lease_name).await? {
            Some(live) if holder(&live) != Some(&self.identity) => Ok(false),
            live => self.write(live, Some(summary)).await.map(|()| true),
        }
    }

    /// Lets the next replica lead at once.
    pub async fn release(&self) -> anyhow::Result<()> {
        if self.settings.no_leader_election {
            return Ok(());
        }
        let clear_holder = async {
            let live = self.leases().get(&self.settings.lease_name).await?;
            match live.filter(|live| holder(live) == Some(&self.identity)) {
                Some(ours) => self
                    .leases()
                    .merge_unchanged(&ours.metadata, json!({"spec": {"holderIdentity": null}}))
                    .await
                    .map(drop),
                None => Ok(()),
            }
        };
        let Ok(released) = timeout(self.duration() / 3, clear_holder).await else {
            bail!("the API server did not answer")
        };
        Ok(released?)
    }
}
