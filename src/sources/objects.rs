//! Watches or lists the Kubernetes objects that [`SOURCES`] names, and puts what they say in the host index.

use anyhow::Context;
use kube::{
    Client,
    api::{DynamicObject, ListParams},
};
use tokio::task::JoinSet;

use super::{SharedIndex, SourceSettings};
pub use crate::views::sources::{ObjectSource, SOURCES};
use crate::{
    domain::{Details, Facts, HostIndex, Key, Origin, Source, SourceInstance, SourceState},
    raw_object::RawObject,
    watch::{Change, LARGE_PAGE, SMALL_PAGE, Watch},
};

impl ObjectSource {
    fn origin(&self, key: Key) -> Origin {
        Origin { kind: self.kind, key }
    }

    fn read(&self, object: RawObject) -> (Origin, (Facts, Details)) {
        let origin = self.origin(Key::of(&object));
        (origin, if (self.may_matter)(&object.metadata) { self.view(&object.parse()) } else { Default::default() })
    }

    /// One watch for each namespace that matters, or a single one over all.
    fn watches(&self, settings: &SourceSettings, provisioning_namespaces: &[String]) -> Vec<Watch> {
        let mut namespaces = match self.kind.source() {
            Source::BareMetalHost => settings.host_namespaces.clone(),
            source if source.is_vm() && !provisioning_namespaces.is_empty() => {
                [provisioning_namespaces, &settings.vm_namespaces].concat()
            }
            _ => provisioning_namespaces.to_vec(),
        };
        namespaces.sort();
        namespaces.dedup();
        if namespaces.is_empty() {
            namespaces.push(String::new());
        }
        let watches = namespaces
            .iter()
            .map(|namespace| Watch::new((self.resource)(), namespace).fields(self.fields).labels(self.labels()));
        let sized = |watch: Watch| match self.kind.source() {
            Source::BareMetalHost => watch.pages_of(LARGE_PAGE),
            Source::Lease => watch.pages_of(SMALL_PAGE),
            Source::Virtlet | Source::KubeVirt | Source::Libvirt => watch,
        };
        watches.map(sized).collect()
    }
}

pub(super) fn follow(
    client: &Client,
    settings: &SourceSettings,
    namespaces: &[String],
    shared_index: &SharedIndex,
    tasks: &mut JoinSet<()>,
) {
    for source in SOURCES {
        for watch in source.watches(settings, namespaces) {
            let (shared_index, instance) = (shared_index.clone(), SourceInstance::watch(source.kind, &watch.namespace));
            shared_index.set_state(&instance, SourceState::Syncing);
            tasks.spawn(watch.follow(client.clone(), move |change: Change<RawObject>| match change {
                Change::Put(object) => {
                    let (origin, (facts, details)) = source.read(object);
                    shared_index.put_detailed(origin, facts, details);
                }
                Change::Gone(key) => shared_index.put(source.origin(key), Facts::default()),
                Change::State(state) => shared_index.set_state(&instance, state),
            }));
        }
    }
}

/// Lists every source once. `namespaces` are those of the Provisionings; none means all.
pub async fn read_cluster(
    client: &Client,
    settings: &SourceSettings,
    namespaces: &[String],
    index: &mut HostIndex,
) -> anyhow::Result<()> {
    for source in SOURCES {
        for watch in source.watches(settings, namespaces) {
            let api = watch.api::<RawObject>(client);
            let mut params = ListParams::default().fields(source.fields).labels(source.labels()).limit(LARGE_PAGE);
            loop {
                let page = match api.list(&params).await {
                    Err(kube::Error::Api(status)) if status.code == 404 => break,
                    page => page.with_context(|| format!("cannot list {}", watch.resource.plural))?,
                };
                for (origin, (facts, details)) in page.items.into_iter().map(|object| source.read(object)) {
                    index.put_detailed(origin, facts, details);
                }
                params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
                if params.continue_token.is_none() {
                    break;
                }
            }
        }
    }
    Ok(())
}

/// Indexes an object from a file, if it is of a kind that a source reads.
pub fn read_object(object: &DynamicObject, settings: &SourceSettings, index: &mut HostIndex) {
    let key = Key::of(object);
    for source in SOURCES.iter().filter(|source| crate::crd::is_kind(object, &(source.resource)())) {
        if source
            .watches(settings, &[])
            .iter()
            .any(|watch| watch.namespace.is_empty() || watch.namespace == key.namespace)
        {
            let (facts, details) = source.view(object);
            index.put_detailed(source.origin(key.clone()), facts, details);
        }
    }
}
