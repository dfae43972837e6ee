//! Talks to an API server about untyped objects, so that one of the wrong shape cannot fail a whole call.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    Api, Client, Config, Resource,
    api::{
        ApiResource, DeleteParams, DynamicObject, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions,
    },
    client::{Body, ClientBuilder, DynBody},
    core::{Request, request},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use tower::{
    BoxError,
    timeout::{Timeout, TimeoutLayer},
    util::BoxService,
};

use crate::{crd::keys, domain::Key, raw_object::RawObject};

/// How long the server may take to start an answer; kube sets no limit. The rest of the answer has none, because a
/// watch may be silent for minutes.
pub(crate) const ANSWER_DEADLINE: Duration = Duration::from_secs(30);

type Stack = Timeout<BoxService<http::Request<Body>, http::Response<Box<DynBody>>, BoxError>>;

pub fn builder(config: Config) -> kube::Result<ClientBuilder<Stack>> {
    Ok(ClientBuilder::try_from(config)?.with_layer(&TimeoutLayer::new(ANSWER_DEADLINE)))
}

/// A call that failed. The message names the action and the object, and the cause is in `source`.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {object}")]
pub struct CallError {
    action: &'static str,
    object: String,
    source: Box<kube::Error>,
}

impl CallError {
    fn status(&self) -> Option<&kube::core::Status> {
        match &*self.source {
            kube::Error::Api(status) => Some(status),
            _ => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub(crate) fn is_namespace_terminating(&self) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        details.is_some_and(|details| details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating"))
    }

    /// Whether the object has changed since it was read. That is a reason to plan again, not a failure.
    pub fn is_conflict(&self) -> bool {
        self.status().is_some_and(|status| status.reason == "Conflict")
    }
}

pub type ApiResult<T> = Result<T, CallError>;

pub fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// The N of the server's Kubernetes 1.N.
pub async fn server_minor(client: &Client) -> ApiResult<u32> {
    let failure =
        |source| CallError { action: "read", object: "the server's version".into(), source: Box::new(source) };
    let version = client.apiserver_version().await.map_err(failure)?;
    // Some distributions write "29+". One that writes nothing is taken to be current.
    Ok(version.minor.trim_end_matches('+').parse().unwrap_or(u32::MAX))
}

/// Asks discovery whether the server has this kind. A 404 for an object could also mean that only the object is
/// missing.
pub async fn serves(client: &Client, resource: &ApiResource) -> ApiResult<bool> {
    let failure = |source| CallError {
        action: "ask for the kinds of",
        object: resource.api_version.clone(),
        source: Box::new(source),
    };
    let served = match resource.group.as_str() {
        "" => client.list_core_api_resources(&resource.version).await,
        _ => client.list_api_group_resources(&resource.api_version).await,
    };
    let served = or_none(served.map_err(failure))?;
    Ok(served.is_some_and(|served| served.resources.iter().any(|served| served.name == resource.plural)))
}

/// Converts an untyped object to its built-in type. That fails only for an object that no API server has validated.
pub fn typed<K: DeserializeOwned>(object: DynamicObject) -> Option<K> {
    let DynamicObject { metadata, mut data, .. } = object;
    data.as_object_mut()?.insert("metadata".into(), serde_json::to_value(metadata).ok()?);
    serde_json::from_value(data).ok()
}

/// One kind of object in one namespace, or in all of them if that is empty.
pub struct Objects {
    api: Api<RawObject>,
    resource: ApiResource,
    namespace: String,
}

impl Objects {
    pub fn new(client: &Client, resource: &ApiResource, namespace: &str) -> Self {
        let api = match namespace {
            "" => Api::all_with(client.clone(), resource),
            _ => Api::namespaced_with(client.clone(), namespace, resource),
        };
        Self { api, resource: resource.clone(), namespace: namespace.into() }
    }

    pub fn of<K: Resource<DynamicType = ()>>(client: &Client, namespace: &str) -> Self {
        Self::new(client, &kind::<K>(), namespace)
    }

    fn failure(&self, action: &'static str, name: &str) -> impl FnOnce(kube::Error) -> CallError {
        move |source| {
            let object = match name {
                "" => self.resource.plural.clone(),
                _ => format!("{} {}", self.resource.kind, Key::new(&self.namespace, name)),
            };
            CallError { action, object, source: Box::new(source) }
        }
    }

    /// Reads an object. Returns `None` if it does not exist, or if its kind is not served.
    pub async fn get(&self, name: &str) -> ApiResult<Option<DynamicObject>> {
        Ok(self.get_raw(name).await?.map(RawObject::parse))
    }

    pub async fn get_raw(&self, name: &str) -> ApiResult<Option<RawObject>> {
        or_none(self.api.get(name).await.map_err(self.failure("read", name)))
    }

    /// Like [`Self::get`], for a built-in kind, whose shape the server guarantees.
    pub(crate) async fn get_as<K: DeserializeOwned>(&self, name: &str) -> ApiResult<Option<K>> {
        or_none(self.request(|to| to.get(name, &GetParams::default())).await.map_err(self.failure("read", name)))
    }

    /// Lists the objects that match a label selector. The list is empty if the kind is not served.
    pub async fn list(&self, labels: &str) -> ApiResult<Vec<DynamicObject>> {
        let list = self.api.list(&ListParams::default().labels(labels)).await.map_err(self.failure("list", ""));
        Ok(or_none(list)?.into_iter().flatten().map(RawObject::parse).collect())
    }

    /// Sends an object. kube's own calls would require the body and the answer to have the same type.
    async fn send<Answer: DeserializeOwned>(
        &self,
        object: &impl Serialize,
        request: impl FnOnce(Request, Vec<u8>) -> Result<http::Request<Vec<u8>>, request::Error>,
    ) -> kube::Result<Answer> {
        let body = serde_json::to_vec(object).map_err(kube::Error::SerdeError)?;
        self.request(|to| request(to, body)).await
    }

    async fn request<Answer: DeserializeOwned>(
        &self,
        build: impl FnOnce(Request) -> Result<http::Request<Vec<u8>>, request::Error>,
    ) -> kube::Result<Answer> {
        let request = build(Request::new(self.api.resource_url())).map_err(kube::Error::BuildRequest)?;
        self.api.clone().into_client().request(request).await
    }

    /// Replaces an object that has a resourceVersion, if it is unchanged. Creates any other.
    pub async fn put(&self, object: &DynamicObject) -> ApiResult<RawObject> {
        self.put_as(object).await
    }

    /// Like [`Self::put`], for any type of object and of answer.
    pub(crate) async fn put_as<Answer: DeserializeOwned>(
        &self,
        object: &(impl Resource + Serialize),
    ) -> ApiResult<Answer> {
        let metadata = object.meta();
        let name = metadata.name.as_ref().or(metadata.generate_name.as_ref()).map_or("", String::as_str);
        match metadata.resource_version {
            Some(_) => self
                .send(object, |to, body| to.replace(name, &post(), body))
                .await
                .map_err(self.failure("update", name)),
            None => self.send(object, |to, body| to.create(&post(), body)).await.map_err(self.failure("create", name)),
        }
    }

    /// Asks what would be stored if the object were created, and creates nothing.
    pub async fn dry_run(&self, object: &DynamicObject) -> ApiResult<RawObject> {
        let name = object.metadata.name.as_deref().unwrap_or_default();
        let params = PostParams { dry_run: true, ..post() };
        self.send(object, |to, body| to.create(&params, body)).await.map_err(self.failure("create", name))
    }

    pub async fn merge(&self, name: &str, patch: Value) -> ApiResult<RawObject> {
        let params = PatchParams { field_manager: Some(keys::OPERATOR.into()), ..PatchParams::default() };
        self.api.patch(name, &params, &Patch::Merge(patch)).await.map_err(self.failure("patch", name))
    }

    /// Server-side apply: sets these fields, whoever set them before, and leaves the rest.
    pub async fn apply(&self, object: &DynamicObject) -> ApiResult<RawObject> {
        self.apply_as(object).await
    }

    /// Like [`Self::apply`], for any type of object and of answer.
    pub(crate) async fn apply_as<Answer: DeserializeOwned>(
        &self,
        object: &(impl Resource + Serialize),
    ) -> ApiResult<Answer> {
        let name = object.meta().name.as_deref().unwrap_or_default();
        let params = PatchParams::apply(keys::OPERATOR).force();
        self.request(|to| to.patch(name, &params, &Patch::Apply(object))).await.map_err(self.failure("apply", name))
    }

    /// A merge patch that applies only to the very version that was read.
    pub async fn merge_unchanged(&self, read: &ObjectMeta, mut patch: Value) -> ApiResult<RawObject> {
        patch["metadata"]["resourceVersion"] = json!(read.resource_version);
        self.merge(read.name.as_deref().unwrap_or_default(), patch).await
    }

    /// Replaces the status, unless the object has changed since it was read.
    pub async fn put_status(&self, read: &ObjectMeta, status: &impl Serialize) -> ApiResult<RawObject> {
        let name = read.name.as_deref().unwrap_or_default();
        // The server takes nothing else from this body.
        let mut body = DynamicObject::new(name, &self.resource).data(json!({"status": status}));
        body.metadata.resource_version.clone_from(&read.resource_version);
        let sent = self.send(&body, |to, body| to.replace_subresource("status", name, &post(), body));
        sent.await.map_err(self.failure("write the status of", name))
    }

    /// Deletes the very version that was read.
    pub async fn delete_unchanged(&self, read: &ObjectMeta) -> ApiResult<()> {
        let name = read.name.as_deref().unwrap_or_default();
        let unchanged = Preconditions { uid: read.uid.clone(), resource_version: read.resource_version.clone() };
        let params = DeleteParams::background().preconditions(unchanged);
        or_none(self.api.delete(name, &params).await.map_err(self.failure("delete", name))).map(drop)
    }

    /// Deletes the object if it exists and `may_delete` agrees, and never a successor of the same name.
    pub async fn delete_if(
        &self,
        name: &str,
        params: DeleteParams,
        may_delete: impl FnOnce(&ObjectMeta) -> bool,
    ) -> ApiResult<()> {
        let Some(object) = self.get_raw(name).await?.filter(|object| may_delete(&object.metadata)) else {
            return Ok(());
        };
        let params = params.preconditions(Preconditions { uid: object.metadata.uid, resource_version: None });
        or_none(self.api.delete(name, &params).await.map_err(self.failure("delete", name))).map(drop)
    }
}

fn post() -> PostParams {
    PostParams { field_manager: Some(keys::OPERATOR.into()), dry_run: false }
}

/// Turns a "not found" error into `None`.
pub fn or_none<T>(result: ApiResult<T>) -> ApiResult<Option<T>> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

#[deprecated = "renamed to `ApiResult`"]
pub type Call<T> = ApiResult<T>;
