//! Follows one kind of object for ever, as a plain series of changes.
//!
//! Each watch has its own task and back-off, so an absent CRD or a refusal holds up no other.

use std::{collections::HashMap, fmt::Debug, pin::pin, time::Duration};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, PartialObjectMeta},
    runtime::watcher::{self, Event, watcher},
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::{mpsc, watch},
    task::{JoinSet, yield_now},
    time::{Instant, sleep, timeout},
};

use crate::{
    domain::{Key, SourceState},
    error::describe,
    jitter::jittered,
    raw_object::RawObject,
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// Short enough that a CRD or a permission that arrives is noticed within seconds.
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// How many objects to list at a time. All watches list at once after an outage, so this sets the peak of memory.
const PAGE: u32 = 50;
/// The page size for a kind whose objects are large.
pub const SMALL_PAGE: u32 = 20;
/// The page size for the first list of a kind with thousands of small objects. That list decides the start-up time.
pub const LARGE_PAGE: u32 = 500;
/// How long one page of a list may take.
pub(crate) const LIST_DEADLINE: Duration = Duration::from_secs(90);

/// An object's metadata alone, for kinds whose changes only need to be noticed.
pub type Metadata = PartialObjectMeta<DynamicObject>;

pub enum Change<K> {
    Put(K),
    /// The object has been deleted. This is also sent for one that vanished while the watch was down.
    Gone(Key),
    State(SourceState),
}

pub struct Watch {
    pub resource: ApiResource,
    /// Empty for all namespaces.
    pub namespace: String,
    pub config: watcher::Config,
}

impl Watch {
    pub fn new(resource: ApiResource, namespace: &str) -> Self {
        Self { resource, namespace: namespace.into(), config: watcher::Config::default().page_size(PAGE) }
    }

    /// Sets the page size. One above the default applies to the first list only, to bound memory during a relist.
    pub fn pages_of(mut self, size: u32) -> Self {
        self.config = self.config.page_size(size);
        self
    }

    pub fn labels(mut self, selector: &str) -> Self {
        self.config = self.config.labels(selector);
        self
    }

    pub fn fields(mut self, selector: &str) -> Self {
        self.config = self.config.fields(selector);
        self
    }

    pub fn api<K: Watched>(&self, client: &Client) -> Api<K> {
        match self.namespace.as_str() {
            "" => Api::all_with(client.clone(), &self.resource),
            namespace => Api::namespaced_with(client.clone(), namespace, &self.resource),
        }
    }

    /// Passes every change to `on`, and lists again after each error. It never returns.
    pub async fn follow<K: Watched>(self, client: Client, on: impl FnMut(Change<K>)) {
        self.follow_on_demand(client, None, on).await;
    }

    /// The same, but a watch that has expired is not begun again while `is_needed` is false.
    pub(crate) async fn follow_on_demand<K: Watched>(
        mut self,
        client: Client,
        mut is_needed: Option<watch::Receiver<bool>>,
        mut on: impl FnMut(Change<K>),
    ) {
        let mut known = HashMap::new();
        let mut delay = FIRST_RETRY;
        on(Change::State(SourceState::Syncing));
        loop {
            let began = Instant::now();
            // Each round starts with a new list. A watch that resumed would be silent until the next event, so we could
            // not tell that it had recovered.
            let mut has_listed = false;
            let mut pass_on = |change| {
                has_listed |= matches!(change, Change::State(SourceState::Ready));
                on(change);
            };
            let ended = self.until_error(&client, &mut known, &mut pass_on).await;
            if !known.is_empty() {
                self.config.page_size = self.config.page_size.min(Some(PAGE));
            }
            if began.elapsed() > LONGEST_RETRY {
                delay = FIRST_RETRY;
            }
            match ended {
                Ended::Expired => {
                    // A list can expire too, and the operator is not ready without its first.
                    if let Some(is_needed) = is_needed.as_mut().filter(|_| has_listed) {
                        let _ = is_needed.wait_for(|is_needed| *is_needed).await;
                    }
                    on(Change::State(SourceState::Syncing));
                }
                Ended::Failed(cause) => on(Change::State(SourceState::Failing(cause))),
                Ended::NotServed => {
                    known.drain().for_each(|(key, _)| on(Change::Gone(key)));
                    on(Change::State(SourceState::Absent));
                    self.wait_for_crd(&client).await;
                }
            }
            sleep(jittered(delay)).await;
            delay = LONGEST_RETRY.min(delay * 2);
        }
    }

    /// Lists, and then watches until an error.
    ///
    /// `known` carries the objects that `on` has been given from one call to the next, so that those missing from a new
    /// list can be reported as gone. Its values say whether the current list has had each object.
    pub async fn until_error<K: Watched>(
        &self,
        client: &Client,
        known: &mut HashMap<Key, bool>,
        on: &mut impl FnMut(Change<K>),
    ) -> Ended {
        // A separate task reads the stream, so that the next page of a list is fetched while this one is handled.
        let (sender, mut events) = mpsc::channel(self.config.page_size.unwrap_or(PAGE) as usize);
        let mut source = watcher(self.api::<K>(client), self.config.clone()).map_ok(Box::new).boxed();
        let mut reader = JoinSet::new();
        reader.spawn(async move {
            while let Some(event) = source.next().await {
                let has_failed = event.is_err();
                if sender.send(event).await.is_err() || has_failed {
                    break;
                }
            }
        });
        let (mut is_listing, mut is_first_list) = (true, false);
        loop {
            let deadline = if is_listing { LIST_DEADLINE } else { Duration::MAX };
            let event = match timeout(deadline, events.recv()).await {
                Ok(Some(Ok(event))) => *event,
                Ok(None) => return Ended::Expired,
                Ok(Some(Err(error))) => return Ended::from(error),
                Err(_) => return Ended::late(),
            };
            // On one thread, the next page is asked for only while this task waits. A relist does without that, so that it
            // holds one page and not two.
            if is_listing && is_first_list {
                yield_now().await;
            }
            match event {
                Event::Init => {
                    (is_listing, is_first_list) = (true, known.is_empty());
                    known.values_mut().for_each(|is_listed| *is_listed = false);
                }
                Event::Apply(object) | Event::InitApply(object) => {
                    let (key, version) = (Key::of(&object), object.resource_version().unwrap_or_default());
                    on(Change::Put(object));
                    tracing::trace!("saw version {version} of {} {key}", self.resource.kind);
                    known.insert(key, true);
                }
                Event::Delete(object) => {
                    let key = Key::of(&object);
                    known.remove(&key);
                    on(Change::Gone(key.clone()));
                    tracing::trace!("saw the deletion of {} {key}", self.resource.kind);
                }
                Event::InitDone => {
                    is_listing = false;
                    known.extract_if(|_, is_listed| !*is_listed).for_each(|(key, _)| on(Change::Gone(key)));
                    on(Change::State(SourceState::Ready));
                    tracing::trace!("listed all {}", self.resource.plural);
                }
            }
        }
    }

    /// Returns once the CRD exists, or cannot be watched, in which case the caller polls.
    async fn wait_for_crd(&self, client: &Client) {
        let crds = Watch::new(ApiResource::erase::<CustomResourceDefinition>(&()), "")
            .fields(&format!("metadata.name={}.{}", self.resource.plural, self.resource.group));
        let mut events = pin!(watcher(crds.api::<Metadata>(client), crds.config));
        while let Some(Ok(Event::Init | Event::InitDone | Event::Delete(_))) = events.next().await {}
    }
}

/// A whole object, or its [`Metadata`].
pub trait Watched:
    Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>
    + Clone
    + DeserializeOwned
    + Debug
    + Send
    + 'static
{
}

impl Watched for RawObject {}
impl Watched for Metadata {}

/// Why a watch stopped.
pub enum Ended {
    /// The server no longer has the changes since our last event.
    Expired,
    NotServed,
    Failed(String),
}

impl Ended {
    pub(crate) fn because(error: impl std::error::Error + 'static) -> Self {
        Self::Failed(describe(&error))
    }

    pub(crate) fn late() -> Self {
        Self::Failed("the API server did not answer in time".into())
    }
}

impl From<watcher::Error> for Ended {
    fn from(error: watcher::Error) -> Self {
        use watcher::Error::*;
        match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
            WatchError(status) => kube::Error::Api(status).into(),
            NoResourceVersion => Self::Failed(error.to_string()),
        }
    }
}

impl From<kube::Error> for Ended {
    fn from(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) if status.code == 404 => Self::NotServed,
            kube::Error::Api(status) if status.code == 410 => Self::Expired,
            _ => Self::because(error),
        }
    }
}
