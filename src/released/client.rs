//! The former names of the API client's methods.

use kube::api::DynamicObject;

use crate::{
    client::{ApiResult, Objects},
    raw_object::RawObject,
};

impl Objects {
    #[deprecated = "renamed to `get_raw`"]
    pub async fn get_lazily(&self, name: &str) -> ApiResult<Option<RawObject>> {
        self.get_raw(name).await
    }

    #[deprecated = "renamed to `dry_run`"]
    pub async fn rehearse(&self, object: &DynamicObject) -> ApiResult<RawObject> {
        self.dry_run(object).await
    }
}
